"""What one bad node in twenty costs, and what must never be taken for a bad node."""

import math
from random import Random

import pytest

from swath.formats.causes import Cause
from tests.simulation.bad_nodes import (
    TROUBLES,
    Load,
    chores_of,
    cost_of,
    large_trial,
    twenty_nodes,
)

# Smaller than the benchmark's, which leaves less time to make up for a loss.
SHORT, LONG = Load(1600, 40), Load(300, 600)


# The benchmark `bad_nodes` has every trouble with each load and each way to avoid a node.
@pytest.mark.parametrize(
    ("trouble", "load", "can_avoid"),
    [
        ("lacks the shared folder", SHORT, False),
        ("fails in `setup`", LONG, True),
        ("fails every task at once", LONG, False),
        ("fails every task near its end", SHORT, True),
        ("fails the tasks of one process", SHORT, True),
        ("begins to fail tasks midway", LONG, True),
        ("loses the shared folder midway", SHORT, True),
        ("hangs from the start", SHORT, False),
        ("hangs midway", SHORT, True),
        ("hangs midway, under `time`", LONG, True),
        ("crashes midway", SHORT, True),
    ],
)
def test_one_bad_node_in_twenty_fails_no_task_and_costs_little_time(trouble, load, can_avoid):
    cost = cost_of(TROUBLES[trouble], load, can_avoid=can_avoid)
    assert not cost.failed
    if TROUBLES[trouble].flaw:
        assert any("main-node00" in text for text in cost.said)
    if can_avoid:  # it takes what it can until the next status call, and no more
        assert cost.elements_there <= 100
    assert cost.ratio <= 1.1


def last_task_ended_at(done):
    return max(time for time, _, what, *_ in done.world.story if what == "TaskEnd")


def avoided(done):
    jobs = done.cluster.jobs.values()
    return {host for job in jobs for host in (*job.avoid, *job.elements[0].header.avoid)}


@pytest.mark.parametrize(("seconds", "retries"), [(0.2, 0), (0.2, 1), (100, 0)])
def test_a_command_that_is_broken_everywhere_blames_no_node_and_ends_at_once(seconds, retries):
    work = chores_of(Load(300, seconds))
    for chore in work:
        chore.exits_until = math.inf
    done = large_trial(work, twenty_nodes(), retries=retries).run()
    assert done.summary.failed == len(work)
    assert {chore.runs for chore in work} == {retries + 1}
    assert not any("main-node" in text for text in done.said)
    assert done.world.now < last_task_ended_at(done) + 15


@pytest.mark.parametrize("is_early", [True, False], ids=["at once", "at the end"])
@pytest.mark.parametrize(("share", "slots_per_host"), [(0.05, 16), (0.3, 2)])
def test_a_command_that_is_flaky_everywhere_blames_no_node(share, slots_per_host, is_early):
    work, random = chores_of(Load(500, 200), 1), Random("flakes 1")
    flaky = [chore for chore in work if random.random() < share]
    for chore in flaky:
        chore.flakes_after = 0.2 if is_early else chore.seconds
    done = large_trial(work, twenty_nodes(slots_per_host=slots_per_host), 1).run()
    assert done.summary.failed == len(flaky)
    assert {chore.runs for chore in work} == {1}
    assert not avoided(done)
    assert done.world.now < last_task_ended_at(done) + 15


def test_a_broken_command_still_stops_its_run_within_seconds():
    work = chores_of(Load(300, 1))
    for chore in work:
        chore.exits_until = math.inf
    done = large_trial(work, twenty_nodes(), on_error="stop").run()
    first_failure_at = min(time for time, _, what, *_ in done.world.story if what == "TaskEnd")
    assert done.summary.ending == "stopped"
    assert done.world.now < first_failure_at + 30


def assert_nothing_was_lost(done):
    assert {(chore.runs, len(chore.successes)) for chore in done.scenario.chores} == {(1, 1)}
    assert not done.summary.failed and not done.summary.retries and not avoided(done)


@pytest.mark.parametrize(("hosts", "for_drivers"), [(1, True), (2, False), (20, False), (20, True)])
def test_a_stall_of_all_nodes_costs_no_task_anything(hosts, for_drivers):
    done = large_trial(chores_of(Load(6 * hosts, 300)), twenty_nodes(hosts, lag_seconds=60))
    done.world.after(400, lambda: done.disk.stall(1800, for_drivers=for_drivers))
    assert_nothing_was_lost(done.run())
    assert done.world.now > 2200


@pytest.mark.parametrize("settings", [{}, {"grace": "30s"}], ids=["plain", "with grace"])
@pytest.mark.parametrize("seconds", [100, 1800])
def test_a_stall_that_uses_up_the_time_of_elements_costs_no_retry(seconds, settings):
    done = large_trial(chores_of(Load(40, 200)), twenty_nodes(), time="5m", group=1, **settings)
    done.world.after(60, lambda: done.disk.stall(seconds, for_drivers=True))
    outcomes = done.run().source.outcomes.values()
    assert {(outcome.attempt, outcome.result.cause) for outcome in outcomes} == {(1, None)}
    assert not avoided(done)


def test_elements_whose_time_runs_out_in_a_stall_before_they_start_spare_the_nodes():
    done = large_trial(chores_of(Load(240, 60)), twenty_nodes(), time="2m", group=1)
    done.world.after(60, lambda: done.disk.stall(300, for_drivers=True))
    assert not done.run().summary.failed
    assert len(avoided(done)) <= 1  # one that times out alone looks just like a node that hangs


@pytest.mark.parametrize(("elements", "time"), [(1, None), (40, "10m")])
def test_a_suspension_costs_no_task_anything(elements, time):
    done = large_trial(chores_of(Load(400, 300)), twenty_nodes(lag_seconds=60), time=time)

    def suspend():
        for element in [each for each in done.cluster.alive if each.is_placed][:elements]:
            done.cluster.mishaps.suspend(element, 2000)

    done.world.after(400, suspend)
    assert_nothing_was_lost(done.run())
    assert not any("silent" in text for text in done.said)


def test_the_task_of_a_crashed_node_leaves_again_as_soon_as_the_scheduler_knows():
    work = chores_of(Load(2, 2000))[:1]
    done = large_trial(work, twenty_nodes(queue_seconds=0, lag_seconds=120))
    done.world.after(300, done.cluster.mishaps.crash, done.cluster.hosts[0], 30, math.inf)
    done.run()
    assert {(chore.runs, chore.cut_short) for chore in work} == {(2, 1)}
    assert max(done.commands.submitted_at) < 330 + 60  # it is told by the next status call
    assert Cause.LOST not in {outcome.result.cause for outcome in done.source.outcomes.values()}
