"""A site's limits, whole nodes, checkpoints and preemption, each in a single situation."""

import math
from dataclasses import replace

import pytest

from swath.formats.causes import Cause
from swath.model.errors import SwathError
from swath.model.jobs import Limits
from tests.simulation.cluster import Traits
from tests.simulation.qos import Qos
from tests.simulation.scenario import Scenario, Step, draw
from tests.simulation.trial import Trial
from tests.simulation.work import Chore

SITE = Limits(1000, throttles=True, withdraws=True, chains=True, gives_whole_nodes=True)
HOUR = 3600
LIMITS = pytest.mark.parametrize(
    "kind",
    [{"is_readable": True}, {"denies": True}, {}],
    ids=["readable", "refusing", "pending for ever"],
)


def chores(count, seconds, process="a", **nature):
    return [Chore(f"{process}{n}", process, seconds, **nature) for n in range(count)]


def trial(work, traits=(), chances=(), **settings):
    traits = Traits(SITE, **dict(traits))
    scenario = Scenario(work, traits, settings, chances=dict(chances), oversleep_seconds=20)
    return Trial(replace(scenario, most_faults=math.inf))


def endings(done):
    return {(outcome.attempt, outcome.result.cause) for outcome in done.source.outcomes.values()}


def elements(done):
    return [element for job in done.cluster.jobs.values() for element in job.elements]


@LIMITS
def test_grouping_never_outgrows_a_limit_that_each_task_fits(kind):
    qos = Qos(time=600, cpus=2, **kind)
    done = trial(chores(96, 50), {"qos": qos}, time="9m", group=12, pack=4).run()
    assert endings(done) == {(1, None)}
    assert done.world.now < (1.3 if kind else 2) * 96 * 50 / (4 * 2)


@LIMITS
def test_what_can_never_start_is_reported_at_once(kind):
    hopeless = trial(chores(50, 50), {"qos": Qos(time=600, **kind)}, time="1h")
    with pytest.raises(SwathError, match="QOSMaxWallDurationPerJobLimit"):
        hopeless.drive()
    assert hopeless.world.now < 30
    assert not hopeless.cluster.alive


@pytest.mark.parametrize("is_readable", [True, False])
def test_a_cap_on_submitted_jobs_does_not_make_long_tasks_run_one_after_another(is_readable):
    qos = Qos(jobs=6, is_readable=is_readable)
    done = trial(chores(36, 600), {"qos": qos, "slots": 50}).run()
    assert done.world.now < 1.25 * 36 * 600 / 6


@pytest.mark.parametrize(
    ("pack", "is_readable"),
    [("node", True), ("node", False), (None, True)],
    ids=["asked for", "of unknown size", "given anyway"],
)
def test_whole_nodes_are_filled(pack, is_readable):
    site = {"cpus": (16,), "gives_only_whole_nodes": not pack, "qos": Qos(is_readable=is_readable)}
    done = trial(chores(480, 100), site, pack=pack).run()
    assert done.world.now < 1.3 * 480 * 100 / (3 * 16)


def whole_nodes_under_max_running():
    return trial(chores(60, 100), {"cpus": (16,)}, pack="node", max_running=10).run()


def test_max_running_holds_on_whole_nodes():
    assert whole_nodes_under_max_running().world.now < 2 * 60 * 100 / 10


def a_day_in_a_queue_of_four_hours(**traits):
    site = {"qos": Qos(time=4 * HOUR, is_readable=True), **traits}
    work = chores(1, 24 * HOUR, saves_every=HOUR)
    return trial(work, site, time="4h", grace="2m", checkpoint=True)


def test_a_task_goes_on_from_its_checkpoints_at_no_cost():
    done = a_day_in_a_queue_of_four_hours().run()
    assert endings(done) == {(1, None)}
    assert done.scenario.chores[0].runs == 7
    assert done.world.now < 1.02 * 24 * HOUR


def test_a_detached_task_goes_on_in_an_element_that_requeues_itself():
    work = chores(1, 2000, saves_every=100) + chores(1, 10, "b")
    site = Traits(SITE, qos=Qos(time=600, is_readable=True), can_requeue=True)
    processes = {"a": {"time": "8m", "checkpoint": True}, "b": {}}
    steps = [Step("a"), Step("b", after=["a"])]
    done = Trial(Scenario(work, site, {}, processes, steps=steps, oversleep_seconds=20)).run()
    first, follower = elements(done)
    assert len(first.executions) == 5
    assert first.chores[0].successes and follower.chores[0].successes


@pytest.mark.parametrize(("saves_every", "ending"), [(1e6, (1, None)), (math.inf, (2, Cause.LOST))])
def test_preemption_is_free_only_for_a_task_that_saves_in_its_grace(saves_every, ending):
    [chore] = work = chores(1, 3000, saves_every=saves_every)
    done = trial(work, {"preemption_grace": 30}, checkpoint=True, retries=1)

    def preempt():
        for element in (each for each in done.cluster.alive if each.is_placed):
            done.cluster.mishaps.preempt(element)
        done.world.after(300, preempt)

    done.world.after(300, preempt)
    assert endings(done.run()) == {ending}
    assert chore.runs >= (7 if ending[1] else 10)


def test_an_element_asks_for_its_tasks_grace():
    done = trial(chores(1, 1000), time="10m", grace="2m").run()
    assert endings(done) == {(1, Cause.TIME)}
    assert [each.job.seconds >= 720 and each.state.words for each in elements(done)] == [
        "COMPLETED"
    ]


def a_run_after_any_end(seed):
    work = chores(2, 100, exits_until=1) + chores(2, 10, "b")
    steps = [Step("a"), Step("b", after_any=["a"])]
    site = Traits(SITE, removes_followers=True)
    return Trial(Scenario(work, site, {}, {"a": {}, "b": {}}, steps=steps), seed).run()


def test_after_any_starts_a_run_once_another_has_failed():
    for seed in range(3):
        followers = [c for e in elements(a_run_after_any_end(seed)) for c in e.chores if c.awaits]
        assert [chore.runs for chore in followers] == [1, 1]


def seeds_that_skew_changes(seeds):
    def story(seed, skew_seconds):
        return repr(Trial(replace(draw(seed), skew_seconds=skew_seconds), seed).run().world.story)

    return (seed for seed in seeds if story(seed, 0) != story(seed, 86_400))


def test_clocks_that_are_a_day_apart_change_no_story():
    assert not list(seeds_that_skew_changes(range(25)))
