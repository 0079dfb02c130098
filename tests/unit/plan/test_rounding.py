"""Similar requests share an array, and a process may limit how many of its tasks run at once."""

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from swath.model.rules import parse_rule
from swath.model.units import MIB
from tests.unit.plan.planner import Planner


def varying(rules=(), **own):
    planner = Planner()
    planner.process = structs.replace(planner.process, requests_vary=True, **own)
    planner.plan.batching._rules = [parse_rule(each, "the test") for each in rules]
    return planner


def asked(planner):
    return sorted(
        (s.array.resources.memory // MIB, len(s.array.elements)) for s in planner.submits()
    )


def test_twelve_that_differ_by_a_megabyte_are_one_array_of_the_largest():
    planner = varying()
    for n in range(12):
        planner.add(1, memory=f"{1000 + n}M")
    assert asked(planner) == [(1011, 12)]


def test_a_request_that_stands_alone_is_not_rounded():
    assert asked(varying().add(2, memory="1001M").add(1, memory="1300M")) == [(1001, 2), (1300, 1)]


def test_fixed_requests_stay_apart_since_their_specs_do_not_hold_them():
    assert asked(Planner().add(1, memory="1000M").add(1, memory="1001M")) == [(1000, 1), (1001, 1)]


def test_no_threshold_of_a_rule_is_crossed():
    planner = varying([{"over": {"memory": "1005M", "time": "1h"}, "queue": "big"}])
    for n in range(12):
        planner.add(1, memory=f"{1000 + n}M")
    assert asked(planner) == [(1005, 6), (1011, 6)]


def test_growth_does_not_add_up_over_many_looks():
    planner = varying()
    for megabytes in range(1000, 1501, 100):
        planner.add(1, memory=f"{megabytes}M").plan.batching.queues()
    assert asked(planner) == [(1200, 3), (1500, 3)]


@settings(max_examples=60)
@given(st.lists(st.tuples(*[st.integers(100, 200)] * 3, st.booleans()), min_size=1, max_size=40))
def test_each_task_leaves_once_with_enough_and_at_most_a_quarter_more(requests):
    planner = varying()
    for memory, seconds, disk, is_looked_at in requests:
        planner.add(1, memory=f"{memory}M", time=f"{seconds}s", disk=f"{disk}M")
        if is_looked_at:
            planner.plan.batching.queues()
    left = []
    for array in (submit.array for submit in planner.submits()):
        has = array.resources.memory / MIB, array.resources.time, array.resources.disk / MIB
        for task in (task for element in array.elements for task in element.tasks):
            left.append(task)
            assert all(a <= b <= 1.25 * a for a, b in zip(requests[task], has, strict=False))
    assert sorted(left) == list(range(len(requests)))


def test_a_process_with_its_own_limit_has_no_more_elements_at_work():
    planner = varying(most_at_once=3).add(30)
    (first,) = planner.submits()
    assert [len(element.tasks) for element in first.array.elements] == [10] * 3
    assert not planner.add(5).submits(now=1000)
    planner.run(first.array.elements[0], tasks=10, seconds=1, now=1001)
    assert planner.sizes(now=1002) == [1]
