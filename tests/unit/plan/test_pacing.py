"""A temporary process stays close to its followers, on a site that starts jobs in their order."""

from collections import deque

import pytest
from msgspec import structs

from swath.model.jobs import Limits
from swath.model.rules import resources_by_attempt
from swath.plan.decisions import Submit, Withdraw
from swath.state import entries
from swath.state.tasks import Shape
from tests.unit.plan.planner import START, Planner

SAMPLES, SLOTS = 400, 10


def play(followers, *, wait_rounds=0, is_barrier=False, **settings):
    """Run `p` and then `q` in rounds of 600 s. Return the most files, the rounds and the arrays."""
    planner = Planner(Limits(1000, withdraws=True), **settings)
    planner.process = structs.replace(planner.process, followers=frozenset(followers))
    consumer = structs.replace(planner.process, name="q", followers=frozenset())
    shape = Shape(consumer, resources_by_attempt(planner.settings, ()))
    state, queue, running = planner.add(SAMPLES).state, deque(), []
    made = used = most = rounds = arrays = 0

    def decide(now):
        nonlocal arrays
        while decision := planner.decide(now):
            array = decision.array
            if isinstance(decision, Submit):
                planner.accept(decision)
                queue.extend((rounds + wait_rounds, each) for each in array.elements)
                arrays += 1
            else:
                assert isinstance(decision, Withdraw)
                pending = [each.index for each in array.elements if each.pending]
                state.apply(entries.Withdrawn(array.number, pending))

    while used < SAMPLES:
        for second in range(0, 50, 5):
            decide(600 * rounds + second)
            while queue and queue[0][0] <= rounds and len(running) < SLOTS:
                if (element := queue.popleft()[1]).live:
                    state.element_started(element, START, planner.now)
                    state.task_started(element, element.tasks[0], planner.now)
                    running.append(element)
        rounds += 1
        planner.now = 600 * rounds
        for element in list(running):
            (task,) = element.running
            planner.finish(element, task, 600)
            if element.array.process == "q":
                used += 1
            elif (made := made + 1) == SAMPLES or not is_barrier:
                new = state.tasks.add("q", range(made if is_barrier else 1), given=True)
                state.tasks.set_shapes(new, [shape] * len(new))
            most = max(most, made - used)
            if element.held:
                state.task_started(element, element.tasks[-element.held], planner.now)
            else:
                running.remove(element)
                state.retire([element])
        assert rounds < 1000, "it is stuck"
    return most, rounds, arrays


@pytest.mark.parametrize("settings", [{}, {"max_running": SLOTS}, {"max_jobs": 200}])
def test_few_files_exist_at_once_and_the_run_takes_no_longer(settings):
    most, rounds, _ = play("q", **settings)
    assert most <= 5 * SLOTS
    assert rounds == 2 * SAMPLES // SLOTS


def test_without_temporary_the_consumers_wait_behind_all():
    assert play("")[0] == SAMPLES


def test_a_long_wait_in_the_queue_makes_the_stretches_longer():
    most, rounds, _ = play("q", wait_rounds=5)
    assert most <= SAMPLES / 2
    assert rounds <= play("", wait_rounds=5)[1] + 2 * 5  # two more waits, and not one a stretch


def test_nothing_is_withdrawn_for_a_follower_that_needs_all():
    assert play("q", is_barrier=True) == play("", is_barrier=True)
