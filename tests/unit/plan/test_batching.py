"""The plan alone: events and the time in, decisions out."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swath.model.jobs import ElementState, Limits, Machine, Phase, QueueTimes
from swath.plan.decisions import Recall, Withdraw
from swath.plan.grouping import deal
from swath.state import entries
from tests.unit.plan.planner import START, Planner


@given(st.integers(1, 500), st.integers(1, 40))
def test_dealing_is_fair_and_keeps_the_order_within_a_hand(count, hands):
    groups = deal(range(count), hands)
    assert sorted(task for group in groups for task in group) == list(range(count))
    assert all(group == sorted(group) for group in groups)
    assert max(map(len, groups)) - min(map(len, groups)) <= 1


def test_no_hand_gets_every_nth_task():
    assert all(len({task % 10 for task in group}) == 10 for group in deal(range(100), 10))


def test_only_equal_requests_share_an_array():
    planner = Planner(group=1).add(3, memory="1G").add(2, memory="2G").add(4, memory="1024M")
    shapes = [(len(s.array.elements), s.request.memory >> 30) for s in planner.submits()]
    assert shapes == [(7, 1), (2, 2)]


@pytest.mark.parametrize(
    ("limits", "settings", "sizes"),
    [
        (Limits(10), {}, [10, 10, 5]),
        (Limits(10), {"array": 12}, [10, 10, 5]),
        (Limits(1000), {"array": 12}, [12, 12, 1]),
        (Limits(1000), {"max_jobs": 7}, [7]),
        (Limits(1000, jobs=6), {"max_jobs": 7}, [6]),
        (Limits(1000), {"max_running": 4}, [4]),
    ],
)
def test_arrays_are_cut_to_every_limit(limits, settings, sizes):
    assert Planner(limits, group=1, **settings).add(25).sizes() == sizes


def test_a_top_up_is_the_same_however_many_arrays_it_takes():
    def groups(array_size):
        planner = Planner(Limits(array_size), max_jobs=40).add(2000)
        first = [e for submit in planner.submits() for e in submit.array.elements]
        sizes = [len(element.tasks) for element in first]
        for element in first:
            planner.run(element, 20, 1, now=50)
        for element in first:
            planner.state.retire([element])
        return sizes, [len(e.tasks) for s in planner.submits(50) for e in s.array.elements]

    assert groups(array_size=4) == groups(array_size=40) == ([50] * 40, [30] * 40)


def test_a_scheduler_that_throttles_gets_all_in_one_array():
    (submit,) = Planner(group=1, max_running=4).add(25).submits()
    assert (len(submit.array.elements), submit.array.throttle) == (25, 4)


def test_a_full_array_leaves_at_once_and_a_partial_one_after_a_moment():
    planner = Planner(group=1, array=10).add(13)
    assert planner.sizes(now=0, more=True) == [10]
    assert planner.sizes(now=0.9, more=True) == []
    assert planner.sizes(now=1, more=True) == [3]


def test_the_moment_grows_with_the_age_of_the_run_up_to_half_a_minute():
    planner = Planner().add(1, now=1000)
    assert planner.sizes(now=1029, more=True) == []
    assert planner.sizes(now=1030, more=True) == [1]


def test_unmeasured_tasks_spread_over_all_the_room_and_can_be_handed_back():
    (submit,) = Planner(max_jobs=100).add(1000).submits()
    assert {len(element.tasks) for element in submit.array.elements} == {10}
    assert (submit.budget.element_seconds, submit.budget.task_seconds) == (300, 60)


def test_pack_multiplies_the_request():
    (submit,) = Planner(group=8, pack=4, cpus=2, memory="1G").add(16).submits()
    assert (len(submit.array.elements), submit.request.cpus, submit.request.memory) == (
        2,
        8,
        4 << 30,
    )


def test_a_group_asks_for_no_more_time_than_the_queue_allows():
    limits = Limits(1000, queues={None: QueueTimes(most=3600)})
    (submit,) = Planner(limits, group=100, time="10m").add(100).submits()
    assert submit.request.time == 3600
    assert submit.budget.last_start_seconds <= 3000


def test_what_is_handed_back_leaves_again_at_its_first_attempt():
    planner = Planner(max_jobs=2).add(10)
    (first,) = planner.submits()
    stuck, quick = first.array.elements
    planner.state.element_started(stuck, START, 1)
    planner.now = 61
    planner.state.handed_back(stuck, 1)
    planner.run(quick, 5, 0.1, 61)
    planner.state.observe({first.array: {0: ElementState(Phase.RUNNING)}}, 62, lags=False)
    (second,) = planner.submits(now=62)
    assert list(second.array.elements[0].tasks) == list(stuck.tasks[1:])
    assert not planner.plan.batching.queues()
    assert {planner.state.tasks.retry_state(task).attempt for task in stuck.tasks} == {1}


@pytest.mark.parametrize(("seconds", "withdraws"), [(0.01, True), (600, False)])
def test_pending_guesses_are_regrouped_once_and_only_if_the_tasks_are_short(seconds, withdraws):
    planner = Planner().add(10_000)
    (first,) = planner.submits()
    for element in first.array.elements[:8]:
        planner.run(element, 1, seconds, now=1)
    assert planner.decide(now=2) is None  # more elements may yet start
    assert planner.decide(now=4) == (Withdraw(first.array) if withdraws else None)
    if withdraws:
        planner.state.apply(entries.Withdrawn(first.array.number, list(range(8, 1000))))
        assert [element.live for element in first.array.elements[:9]] == [True] * 8 + [False]
        assert planner.sizes(now=4) == [8]
        assert planner.decide(now=100) is None


def test_what_a_recalled_element_hands_back_is_shared_with_the_core_that_it_frees():
    planner = Planner(Limits(1000, machine=Machine(cpus=2, memory=2**30))).add(2000)
    state = planner.state
    state.stats["p"].task_ended(0.001, 0)
    (submit,) = planner.submits()
    fast, slow = submit.array.elements
    planner.run(fast, 1000, 0.001, now=1)
    state.element_started(slow, START, 1)
    state.task_started(slow, slow.tasks[0], 1)
    states = {0: ElementState(Phase.ENDED), 1: ElementState(Phase.RUNNING)}
    state.observe({submit.array: states}, 3, lags=False)
    assert planner.decide(3) == Recall(slow)
    state.handed_back(slow, 1)
    assert [len(each.tasks) for each in planner.submits(3)[0].array.elements] == [500]
