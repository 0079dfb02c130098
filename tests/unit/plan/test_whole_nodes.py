"""Whole nodes are filled, whatever their size turns out to be."""

import pytest

from swath.model.jobs import Caps, Limits, Machine
from swath.plan.decisions import Withdraw
from swath.state import entries
from swath.state.tasks import RetryState
from tests.unit.plan.planner import START, Planner

GB = 1 << 30
NODE = Machine(cpus=8, memory=16 * GB, gpus=2)
EXCLUSIVE = Caps(node=NODE, whole_nodes=True, set_by={"whole_nodes": "the partition 'whole'"})


def groups(submit):
    return [len(element.tasks) for element in submit.array.elements]


def start(planner, element, pack):
    planner.state.element_started(element, START._replace(pack=pack), planner.now)


@pytest.mark.parametrize(
    ("task", "pack"), [({}, 8), ({"cpus": 2}, 4), ({"memory": "5G"}, 3), ({"gpus": 1}, 2)]
)
def test_a_node_is_dealt_what_it_holds_and_asked_for_what_one_task_needs(task, pack):
    planner = Planner(caps=Caps(node=NODE), pack="node", **task).add(24)
    (submit,) = planner.submits()
    assert (groups(submit), submit.array.pack) == ([pack] * (24 // pack), pack)
    assert (submit.request.whole_node, submit.request.cpus) == (True, task.get("cpus"))
    assert not planner.said


def test_with_no_estimate_it_deals_plenty_and_then_what_the_node_held():
    planner = Planner(pack="node", time="1h").add(24)
    (first,) = planner.submits()
    assert groups(first) == [24]
    assert first.budget.element_seconds <= 10
    assert first.request.time - first.budget.last_start_seconds >= 3600
    start(planner, first.array.elements[0], 4)
    planner.state.handed_back(first.array.elements[0], 4)
    assert list(map(groups, planner.submits())) == [[4] * 5]


def test_mixed_nodes_are_dealt_for_the_largest_until_that_is_long_past():
    planner = Planner(caps=Caps(cpus=16, node=NODE), pack="node").add(32)
    (first,) = planner.submits()
    assert groups(first) == [16, 16]
    start(planner, first.array.elements[0], 16)
    start(planner, first.array.elements[1], 8)
    (second,) = planner.add(320).submits()
    assert groups(second) == [16] * 20
    for element in second.array.elements:
        start(planner, element, 8)
    assert list(map(groups, planner.add(16).submits())) == [[8, 8]]


def test_pending_elements_are_dealt_again_if_the_nodes_prove_larger():
    planner = Planner(caps=Caps(node=NODE), pack="node").add(72)
    (first,) = planner.submits()
    start(planner, first.array.elements[0], 32)
    assert planner.decide() == Withdraw(first.array)
    planner.state.apply(entries.Withdrawn(first.array.number, list(range(1, 9))))
    (second,) = planner.submits()
    assert groups(second) == [32, 32]
    start(planner, second.array.elements[0], 32)
    assert planner.decide() is None


@pytest.mark.parametrize(("most", "packs"), [(3, [3]), (12, [6, 6]), (16, [8, 8]), (17, [8, 8])])
def test_max_running_holds_however_large_the_node_is(most, packs):
    (submit,) = Planner(caps=Caps(node=NODE), pack="node", max_running=most).add(99).submits()
    assert [submit.most_at_once] * len(submit.array.elements) == packs


def test_where_a_limit_forbids_a_whole_node_it_asks_for_what_is_allowed():
    (submit,) = Planner(caps=Caps(cpus=2, node=NODE), pack="node").add(8).submits()
    assert (submit.request.whole_node, submit.request.cpus) == (False, 2)


def test_a_refused_node_becomes_a_smaller_pack():
    planner = Planner(caps=Caps(node=NODE), pack="node").add(8)
    assert planner.block(planner.decide())
    (submit,) = planner.submits()
    assert (submit.request.whole_node, submit.request.cpus) == (False, 4)


def test_nodes_that_come_whole_anyway_are_filled_and_the_user_is_told_once():
    planner = Planner(caps=EXCLUSIVE, array=1).add(24)
    assert [(groups(s), s.request.whole_node) for s in planner.submits()] == [([8], True)] * 3
    (line,) = planner.said
    assert "the partition 'whole'" in line and "one core each" in line and "pack = 1" in line


@pytest.mark.parametrize("chosen", [{"pack": 1}, {"cpus": 5}, {"group": 1}])
def test_they_are_not_filled_against_the_users_settings(chosen):
    planner = Planner(caps=EXCLUSIVE, **chosen).add(4)
    (submit,) = planner.submits()
    assert (groups(submit), submit.request, planner.said) == ([1] * 4, submit.array.resources, [])


@pytest.mark.parametrize("chosen", [{}, {"pack": "node"}])
def test_tasks_that_died_side_by_side_run_apart(chosen):
    planner = Planner(caps=EXCLUSIVE, **chosen)
    planner.state.tasks.retry_states.update(dict.fromkeys(range(3), RetryState(apart=True)))
    apart, others = planner.add(11).submits()
    assert (groups(apart), apart.array.pack, apart.request.whole_node) == ([1] * 3, 1, False)
    assert groups(others) == [8]


def test_on_this_machine_it_changes_nothing():
    limits = Limits(1000, machine=Machine(4, GB), gives_whole_nodes=True)
    (submit,) = Planner(limits, pack="node").add(9).submits()
    assert (groups(submit), submit.array.pack, submit.request.whole_node) == ([1] * 4, 1, False)
