"""Single situations, with no chance faults, whose cost or message is promised."""

import copy
import itertools
import math
from collections import Counter

import pytest

from swath.formats.causes import Cause
from swath.model.errors import SchedulerError, SwathError
from swath.model.jobs import Limits
from swath.store.notices import NoticeBoard
from tests.simulation.cluster import Traits
from tests.simulation.disk import Mount
from tests.simulation.qos import Qos
from tests.simulation.scenario import Scenario
from tests.simulation.trial import Trial
from tests.simulation.work import Chore

SITE = Limits(1000, throttles=True, withdraws=True)
GB = 1 << 30


def chores(count, seconds=1.0, process="a"):
    return [Chore(f"{process}{n}", process, seconds) for n in range(count)]


def trial(work, traits=(), chances=(), **settings):
    traits = Traits(SITE, **dict(traits))
    return Trial(Scenario(work, traits, settings, chances=dict(chances), most_faults=math.inf))


def causes(done):
    outcomes = done.source.outcomes.items()
    return {chore.name: outcome.result.cause for chore, outcome in outcomes if outcome.result.cause}


def test_a_broken_setup_stops_the_run_before_it_burns_through_the_queue():
    broken = trial(chores(5000), {"setup_is_broken": True}, group=1, max_jobs=20)
    with pytest.raises(SwathError, match="module: command not found"):
        broken.drive()
    assert sum(len(job.elements) for job in broken.cluster.jobs.values()) <= 40
    assert not broken.cluster.alive


def test_a_task_that_kills_its_element_costs_its_neighbours_nothing():
    work = chores(20)
    work[7].memory = 2 * GB
    done = trial(work, group=20, memory="1G").run()
    assert causes(done) == {"a7": Cause.MEMORY}
    assert {chore.runs for chore in work} == {1}


def test_tasks_that_died_side_by_side_are_retried_apart_before_one_is_blamed():
    work = chores(4, seconds=10)
    work[2].memory, work[2].seconds = 2 * GB, 1
    done = trial(work, group=4, pack=4, memory="1G").run()
    assert causes(done) == {"a2": Cause.MEMORY}
    assert {outcome.attempt for outcome in done.source.outcomes.values()} == {1}
    assert {
        e.header.pack for job in list(done.cluster.jobs.values())[1:] for e in job.elements
    } == {1}


def test_retries_leave_as_arrays_of_their_own_shape_under_the_cap():
    work = chores(30)
    for chore in work[::10]:
        chore.memory = 2 * GB
    settings = {"group": 1, "memory": "1G,8G", "max_memory": "3G", "retries": 1}
    done = trial(work, {"slots": 30}, **settings).run()
    requests = [e.header.memory_mb for job in done.cluster.jobs.values() for e in job.elements]
    assert requests == [1024] * 30 + [3072] * 3
    assert not causes(done)


def test_failures_that_trickle_in_are_retried_in_few_arrays():
    work = [Chore(f"a{n}", "a", seconds=300 + n, exits_until=1) for n in range(150)]
    done = trial(work, {"slots": 150}, group=1, retries=1).run()
    assert not causes(done)
    assert len(done.cluster.jobs) <= 7


def test_lost_tasks_have_a_budget_of_their_own():
    done = trial(chores(1, seconds=100), chances={"node crashes": 1}, retries=0).run()
    assert causes(done) == {"a0": Cause.LOST}
    assert done.scenario.chores[0].runs == 6


def test_a_full_queue_is_waited_out_and_said_once():
    done = trial(chores(200), {"qos": Qos(jobs=10)}, group=1).run()
    assert not causes(done)
    assert sum("QOSMaxSubmitJobPerUserLimit" in text for text in done.said) == 1


def test_a_lasting_refusal_ends_the_run_at_once_and_clears_the_queue():
    refused = trial(chores(20, seconds=1000), group=1, array=10)
    submit = refused.commands.submit

    def submit_only_once(job):
        if refused.cluster.jobs:
            raise SchedulerError("Invalid account")
        return submit(job)

    refused.commands.submit = submit_only_once
    with pytest.raises(SchedulerError, match="Invalid account"):
        refused.drive()
    assert refused.world.now < 10
    assert refused.cluster.jobs and not refused.cluster.alive


def test_poll_and_submit_rate_hold_across_processes():
    work = chores(40, seconds=20)
    for chore, follower in zip(work, chores(40, seconds=20, process="b"), strict=True):
        chore.follower = follower
    work += [chore.follower for chore in work]
    limits = {"poll": "45s", "submit_rate": "2/min", "max_jobs": 6, "group": 2}
    done = Trial(Scenario(work, Traits(SITE), limits, {"a": {}, "b": {}})).run()
    last_outcome_at = max(time for time, what, *_ in done.world.story if what == "outcome")
    polls = [time for time in done.commands.polled_at if time < last_outcome_at]
    assert len(polls) > 5 and len(done.commands.submitted_at) > 5
    assert min(b - a for a, b in itertools.pairwise(polls)) >= 45
    assert min(b - a for a, b in itertools.pairwise(done.commands.submitted_at)) >= 30


def hang_first_submit(commands, world, seconds):
    """Return a list that gets the times at which the hang begins and ends."""
    submit, times = commands.submit, []

    def submit_late(job):
        commands.submit = submit
        times.append(world.now)
        world.run_for(seconds)
        times.append(world.now)
        return submit(job)

    commands.submit = submit_late
    return times


def outcome_times(done, process):
    told = (line for line in done.world.story if line[1] == "outcome")
    return [time for time, _, name, *_ in told if name.startswith(process)]


def test_one_pool_finishes_its_tasks_while_the_submit_of_another_hangs():
    work = chores(1, process="b") + [Chore(f"a{n}", "a", 2, arrives_at=5) for n in range(12)]
    processes = {"a": {"group": 1, "array": 2}, "b": {}}
    both = Trial(Scenario(work, Traits(SITE), {"max_jobs": 5}, processes, second=Traits(SITE)))
    hang = hang_first_submit(both.pools["second"], both.world, 100)
    both.run()
    began_at, ended_at = hang
    assert not causes(both)
    assert len([at for at in outcome_times(both, "a") if began_at < at < ended_at]) == 12
    assert len([at for at in both.commands.submitted_at if began_at < at < ended_at]) >= 4
    assert min(outcome_times(both, "b")) > ended_at
    assert len(both.pools["second"].submitted_at) == 1


@pytest.mark.parametrize("store", ["transfer", "bucket"])
def test_a_task_that_kills_its_element_and_its_records_is_still_singled_out(store):
    work = chores(40, seconds=0.1)
    work[27].memory = 2 * GB
    site = Traits(Limits(1000, transfers=store == "transfer"))
    for seed in range(5):  # the runner may or may not get to send its last batch
        fresh = copy.deepcopy(work)
        scenario = Scenario(fresh, site, {"group": 40, "memory": "1G"}, in_bucket=store == "bucket")
        done = Trial(scenario, seed).run()
        assert causes(done) == {"a27": Cause.MEMORY}
        assert {outcome.attempt for outcome in done.source.outcomes.values()} == {1}


def test_results_arrive_and_progress_is_drawn_while_a_submit_hangs():
    done = trial(chores(2, seconds=20) + chores(3, seconds=30)[2:], group=1, array=2)
    world, submit, steps = done.world, done.commands.submit, []

    def submit_then_hang(job):
        done.commands.submit = submit
        hangs.append(hang_first_submit(done.commands, world, 60))
        done.source.link.after_step = lambda: steps.append(world.now)
        return submit(job)

    hangs, done.commands.submit = [], submit_then_hang
    done.run()
    [(began_at, ended_at)] = hangs
    assert len([at for at in outcome_times(done, "a") if began_at < at < began_at + 30]) == 2
    during = [began_at, *(at for at in steps if began_at < at < ended_at), ended_at]
    assert max(b - a for a, b in itertools.pairwise(during)) <= 5


def test_ctrl_c_does_not_wait_for_a_submit_that_hangs_and_its_array_runs_nothing():
    stopped = trial(chores(4), group=1)
    world = stopped.world

    def reach_the_queue_late(job):
        stopped.cluster.enqueue(job, delay=60).shown_at = world.now + 60
        world.after(10, stopped.source.link.interrupt)
        world.run_for(120)

    stopped.commands.submit = reach_the_queue_late
    stopped.drive()
    assert stopped.summary.ending == "interrupted"
    assert 10 < world.now < 15
    assert stopped.was_warned
    world.run_for(600)
    assert stopped.cluster.jobs and not stopped.cluster.alive
    assert not any(chore.runs for chore in stopped.scenario.chores)


@pytest.mark.parametrize("victim", [1, 3], ids=["running", "yet to start"])
def test_a_cancelled_task_ends_soon_and_costs_its_neighbours_nothing(victim):
    work = chores(5, seconds=100)
    done = trial(work, group=5, retries=0)
    done.world.after(150, lambda: done.source.cancel(work[victim]))
    done.run()
    assert done.source.outcomes.keys() == {*work} - {work[victim]}
    assert not causes(done)
    assert (work[victim].runs, work[victim].successes) == (victim == 1, [])
    assert work[0].runs == work[4].runs == 1
    assert done.summary.cancelled == 1


def test_the_tasks_beside_a_cancelled_one_run_on():
    work = chores(6, seconds=1000)
    done = trial(work, group=6, pack=3, retries=0)
    done.world.after(200, lambda: done.source.cancel(work[1]))
    done.world.after(300, lambda: done.source.cancel(work[5]))
    done.run()
    assert [chore.runs for chore in work] == [1, 1, 1, 1, 1, 0]
    assert [bool(chore.successes) for chore in work] == [True, False, True, True, True, False]
    assert work[3].successes[0].at < 1300 and done.summary.submissions == 1


def test_the_next_driver_tells_of_a_cancel_that_the_last_one_only_journalled(monkeypatch):
    work = chores(2, seconds=1000)
    done = trial(work, group=2, pack=2)
    post = NoticeBoard.post

    def die_first(*_):
        monkeypatch.setattr(NoticeBoard, "post", post)
        done.commands.lifetime.kill()
        done.commands.lifetime.sleep(1)

    done.maybe_reboot = lambda: None
    monkeypatch.setattr(NoticeBoard, "post", die_first)
    done.world.after(200, lambda: done.source.cancel(work[0]))
    assert done.run().source.outcomes.keys() == {work[1]}
    assert NoticeBoard.post is post and not work[0].successes and work[1].runs == 1


def test_the_next_driver_cancels_the_element_of_a_task_that_was_cancelled():
    work = chores(2, seconds=1000)
    done = trial(work, group=1)
    cancel = done.commands.cancel

    def die_first(job, elements):
        done.commands.cancel = cancel
        done.world.run_for(1)  # in which the driver journals its step
        done.commands.lifetime.kill()

    done.maybe_reboot = lambda: None
    done.commands.cancel = die_first
    done.world.after(10, lambda: done.source.cancel(work[0]))
    assert done.run().source.outcomes.keys() == {work[1]}
    assert not work[0].successes


def test_status_calls_do_not_grow_with_tasks_and_back_off_to_a_minute():
    few, many = (trial(chores(n, 3600), {"slots": n}, group=1).run() for n in (2, 100))
    assert len(many.commands.polled_at) <= len(few.commands.polled_at) + 5 < 60 + 60


def test_store_calls_do_not_grow_with_the_tasks_that_wait(monkeypatch):
    calls = Counter()

    def counting(call):
        def counted(*args, **options):
            calls[count] += waiting.world.now < 3000
            return call(*args, **options)

        return counted

    for name in ("list", "size", "read", "append"):
        monkeypatch.setattr(Mount, name, counting(getattr(Mount, name)))
    for count in (4, 400):
        waiting = trial(chores(count), {"queue_seconds": 3600}, max_jobs=4)
        waiting.world.up_to = lambda most: most  # so each element waits the whole hour
        waiting.run()
    assert 0 < calls[400] <= calls[4] < 3000 / 2


@pytest.mark.parametrize("group", [1, "auto"])
@pytest.mark.parametrize(
    ("tasks", "slots", "is_said"), [(30, 4, True), (30, 2, False), (3, 4, False)]
)
def test_it_is_said_when_only_max_jobs_holds_a_run_back(group, tasks, slots, is_said):
    done = trial(chores(tasks, 20), {"slots": slots}, group=group, max_jobs=3).run()
    assert any("only because of max_jobs" in text for text in done.said) == is_said


def test_jobs_that_were_cancelled_while_no_driver_watched_do_not_stop_the_next():
    done = trial(chores(10), {"queue_seconds": 1e4}, group=1)
    submit = done.commands.submit

    def submit_then_die_and_cancel(job):
        done.commands.submit = submit
        done.commands.cancel(submit(job))
        done.commands.lifetime.kill()

    done.commands.submit = submit_then_die_and_cancel
    assert len(done.run().source.outcomes) == 10
    assert len(done.cluster.jobs) == 2
