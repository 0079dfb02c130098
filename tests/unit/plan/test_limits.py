"""Grouping and packing stay within a site's limits, whether those are read or learnt."""

import pytest
from msgspec import structs

from swath.model.jobs import Caps, ElementState, Limits, Machine, Phase, QueueTimes
from swath.model.resources import Gpus
from swath.model.rules import parse_rule, resources_by_attempt
from swath.model.settings import Settings
from swath.plan.refusals import was_placed
from tests.unit.plan.planner import NEVER, START, Planner

GB = 1 << 30


def test_the_backends_caps_go_before_the_default_queues():
    limits = Limits(1000, queues={None: QueueTimes(most=3600)})
    (tight,) = Planner(limits, Caps(time=600), group=6, time="8m").add(6).submits()
    (wide,) = Planner(limits, Caps(), group=2, time="5h").add(2).submits()
    assert tight.request.time == 600
    assert wide.request.time > 10 * 3600


def test_the_cap_on_time_is_that_of_the_packed_request():
    def core_minutes(request):
        return Caps(time=7200 / (request.cpus or 1))

    (submit,) = Planner(caps=core_minutes, group=40, pack=4, time="10m").add(40).submits()
    assert submit.request.time == 1800
    (submit,) = Planner(caps=core_minutes, group=8, pack=8, time="1h").add(8).submits()
    assert (submit.request.cpus, submit.request.time) == (2, 3600)


@pytest.mark.parametrize("caps", [Caps(cpus=7), Caps(memory=7 * GB), Caps(gpus=3)])
def test_pack_is_lowered_to_the_caps_and_the_user_is_told_once(caps):
    planner = Planner(caps=caps, pack=8, cpus=2, memory="2G", gpus=1, array=2).add(12)
    requests = {(s.request.cpus, s.request.memory, s.request.gpus) for s in planner.submits()}
    assert requests == {(6, 6 * GB, Gpus(3))}
    assert planner.said == ["the site's limits lower pack from 8 to 3."]


def test_the_last_element_of_a_pack_still_meets_the_sites_minimum():
    (submit,) = Planner(caps=Caps(least=Machine(4, 0)), pack=8).add(1).submits()
    assert (submit.request.cpus, submit.array.pack) == (4, 1)


@pytest.mark.parametrize("seconds", [60, 300, 10**9])
@pytest.mark.parametrize("cpus", [1, 3, 64])
@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("at_submit", [False, True])
def test_any_hidden_limits_that_one_task_fits_are_learnt(seconds, cpus, size, at_submit):
    planner = Planner(time="1m", pack=16, group=64).add(1280)
    refusals = 0
    while submit := planner.decide():
        too_much = submit.request.time > seconds or (submit.request.cpus or 1) > cpus
        if len(submit.array.elements) > size or (too_much and at_submit):
            assert planner.refuse(submit)
        elif too_much:
            assert planner.block(submit)
        else:
            planner.accept(submit)
            continue
        refusals += 1
        assert refusals <= 20
    assert not planner.plan.batching.queues()
    assert not planner.state.tasks.retry_states
    assert len(planner.said) == bool(refusals)


def learnt(planner, fits, turn_down):
    """Return the last array that a site took, and how many it turned down."""
    refusals, last = 0, None
    while submit := planner.decide():
        if fits(submit):
            planner.accept(last := submit)
        else:
            assert turn_down(submit)
            refusals += 1
    return last, refusals


@pytest.mark.parametrize("how", ["refuse", "block"])
def test_only_the_part_that_is_at_fault_stays_cut(how):
    planner = Planner(time="8m", pack=4, max_jobs=3).add(120)
    last, refusals = learnt(planner, lambda s: s.request.time <= 600, getattr(planner, how))
    assert (last.request.time, last.request.cpus, refusals) == (480, 4, 1)

    planner = Planner(time="8m", pack=4, max_jobs=3).add(120)
    last, refusals = learnt(planner, lambda s: (s.request.cpus or 1) <= 2, getattr(planner, how))
    assert (last.request.time, last.request.cpus, refusals) == (840, 2, 2)


def test_a_lesson_holds_for_other_tasks_but_only_in_its_own_queue():
    planner = Planner(group=4).add(8, time="8m")
    learnt(planner, lambda s: s.request.time <= 1200, planner.block)
    planner.add(4, time="7m").add(4, time="7m", queue="long")
    same, other = planner.submits()
    assert same.request.time <= 1200 < other.request.time


def test_arrays_that_were_blocked_together_are_one_lesson():
    planner = Planner(pack=16, group=16, array=1).add(64)
    assert all([planner.block(submit) for submit in planner.submits()])  # noqa: C419
    assert {submit.request.cpus for submit in planner.submits()} == {8}


def test_a_request_that_is_wrong_in_itself_ends_the_run_at_the_second_call():
    planner = Planner(time="8m", pack=4, grace="1m").add(9000)
    assert planner.refuse(planner.decide())
    own = planner.decide()
    assert (own.request, len(own.array.elements)) == (own.array.resources, 1)
    assert not planner.refuse(own)
    assert not planner.said


def test_a_blocked_request_of_one_task_is_a_failed_start():
    planner = Planner(time="8m").add(5)
    assert not planner.block(planner.decide())


def test_an_element_that_a_node_turned_away_teaches_nothing():
    planner = Planner(time="8m", group=4).add(8)
    assert not planner.block(planner.decide(), structs.replace(NEVER, host="node1"))
    (submit,) = planner.submits()
    states = {0: ElementState(Phase.RUNNING), 1: NEVER}
    planner.state.observe({submit.array: states}, 0, lags=False)
    assert not planner.plan.batching.asked_too_much(submit.array.elements[1])


@pytest.mark.parametrize("lasting", [False, True])
def test_a_request_that_has_run_before_is_cut_only_if_the_scheduler_is_sure(lasting):
    planner = Planner(pack=4, group=4).add(4)
    (first,) = planner.submits()
    planner.run(first.array.elements[0], 4, 1, now=0)
    state = ElementState(Phase.BLOCKED, "its prolog failed", lasting=lasting)
    assert planner.block(planner.add(4).decide(), state) == lasting


def test_a_cap_on_jobs_holds_for_its_own_queue_only():
    planner = Planner(caps=lambda wants: Caps(jobs=None if wants.queue else 6))
    capped, free = planner.add(36).add(36, queue="open").submits()
    assert [len(element.tasks) for element in capped.array.elements] == [6] * 6
    assert len(free.array.elements) == 36
    assert planner.add(5).submits(now=1000) == []


def test_the_last_free_element_under_a_cap_gets_only_its_share():
    planner = Planner(caps=Caps(jobs=6)).add(5, memory="1G")
    planner.submits()
    (submit,) = planner.add(36).submits(now=1000)
    assert [len(element.tasks) for element in submit.array.elements] == [6]


def under_a_cap(planner, room, seconds):
    """Run tasks of equal length where `room` gives the cap at each time.

    Return the finish, the largest group and the number of refusals.
    """
    ends, now, largest, refusals = {}, 0, 0, 0
    while planner.plan.batching.queues() or ends:
        for element in [each for each, at in ends.items() if at <= now]:
            del ends[element]
            for task in element.tasks:
                planner.finish(element, task, seconds)
            planner.state.retire([element])
        while submit := planner.decide(now):
            if len(ends) + len(submit.array.elements) > room(now):
                planner.refuse_for_now(submit)
                refusals += 1
                continue
            planner.accept(submit)
            for element in submit.array.elements:
                planner.state.element_started(element, START, now)
                ends[element] = now + seconds * len(element.tasks)
                largest = max(largest, len(element.tasks))
        now += 1
    return now, largest, refusals


@pytest.mark.parametrize("caps", [Caps(jobs=6), None])
def test_tasks_are_spread_over_a_cap_on_jobs(caps):
    finish, largest, refusals = under_a_cap(Planner(caps=caps).add(36), lambda _: 6, 5)
    assert largest <= 6
    assert finish <= 50
    assert refusals <= (0 if caps else 10)


@pytest.mark.parametrize("caps", [Caps(jobs=6), None])
def test_room_that_the_users_other_jobs_leave_is_found_and_used(caps):
    planner = Planner(caps=caps).add(60)
    finish, _, _ = under_a_cap(planner, lambda now: 1 if now < 40 else 6, 10)
    assert finish <= 260  # one after another, they take 600


def test_a_hidden_cap_is_tried_once_a_minute_and_is_kept_full():
    finish, _, refusals = under_a_cap(Planner().add(60), lambda _: 20, 600)
    assert finish <= 1850
    assert refusals <= 15 + finish / 60


def test_one_passing_refusal_is_soon_forgotten():
    planner = Planner().add(1000)
    planner.refuse_for_now(planner.decide())
    assert planner.sizes(now=0.5) == []
    assert planner.sizes(now=1) + planner.sizes(now=2) == [500, 499, 1]


@pytest.mark.parametrize(
    ("caps", "chosen", "seconds", "end"),
    [
        (Caps(), {"time": "1h"}, 3600, None),
        (Caps(), {"time": "1h", "grace": "2m"}, 3780, 3780),
        (Caps(), {"time": "1h", "grace": "5s"}, 3665, 3665),
        (Caps(), {"time": "1h", "checkpoint": True}, 3665, 3665),
        (Caps(time=3600), {"time": "1h", "grace": "2m"}, 3600, 3600),
        (Caps(), {"time": "1h", "max_time": "1h", "grace": "2m"}, 3600, 3600),
        (Caps(default_time=900), {"grace": "2m"}, None, 900),
    ],
)
def test_a_lone_task_gets_its_grace(caps, chosen, seconds, end):
    (submit,) = Planner(caps=caps, **chosen).add(1).submits()
    assert (submit.request.time, submit.end_seconds) == (seconds, end)


def test_a_guessed_limit_takes_nothing_from_a_tasks_own_time():
    planner = Planner(time="8m", grace="2m").add(1)
    last, _ = learnt(planner, lambda s: s.request.time <= 600, planner.block)
    assert (last.request.time, last.end_seconds) == (480, None)


def test_no_limit_under_a_minute_is_guessed():
    planner = Planner(time="1s", grace="20s", pack=4).add(4)
    times = []
    learnt(planner, lambda s: times.append(s.request.time) or s.array.pack == 1, planner.block)
    assert min(times) == 60


def test_an_element_that_has_run_to_its_end_shows_that_its_request_is_allowed():
    assert was_placed(ElementState(Phase.ENDED, "COMPLETED"))
    assert not was_placed(NEVER)


def test_every_task_of_a_group_gets_its_grace():
    (submit,) = Planner(time="10m", grace="5m", group=3).add(3).submits()
    assert submit.request.time >= 3 * 900
    assert 2 * 900 <= submit.budget.last_start_seconds <= submit.request.time - 900


@pytest.mark.parametrize("chosen", [{}, {"group": 4}, {"pack": 4}, {"pack": "node"}])
def test_a_task_on_several_nodes_has_an_element_to_itself(chosen):
    caps = Caps(node=Machine(8, GB), whole_nodes=True)
    planner = Planner(caps=caps, nodes=2, cpus=2, time="1m", max_jobs=3, **chosen).add(9)
    (submit,) = planner.submits()
    assert [len(element.tasks) for element in submit.array.elements] == [1] * 3
    assert (submit.request.nodes, submit.request.cpus, submit.request.time) == (2, 2, 60)
    assert submit.request.whole_node == (chosen == {"pack": "node"})


def test_rules_test_and_set_nodes():
    rules = [
        parse_rule({"over": {"cpus": 8}, "nodes": 2, "cpus": 8}, "first"),
        parse_rule({"over": {"nodes": 1}, "queue": "mpi"}, "second"),
    ]
    (large,), (small,) = (resources_by_attempt(Settings(cpus=(n,)), rules) for n in (16, 8))
    assert (large.nodes, large.queue, small.nodes, small.queue) == (2, "mpi", None, None)
