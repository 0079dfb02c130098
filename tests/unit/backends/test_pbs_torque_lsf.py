"""The traps that PBS, Torque and LSF have in common, on their stand-ins."""

import os
import subprocess
from contextlib import suppress

import psutil
import pytest
from msgspec import structs

from swath.backends import (
    Cause,
    Dependency,
    ElementState,
    Phase,
    QueueTimes,
    Reply,
    Resources,
    SchedulerBusy,
    SchedulerError,
    SchedulerUnclear,
    Until,
    host_output,
    registry,
)
from tests.support.canned import TAG, Canned, array_job, refusal
from tests.support.standins.direct import direct
from tests.support.waiting import until

NAMES = ("pbs", "torque", "lsf")
# As the runner does, it ends quietly when it is told to.
OBEDIENT = "trap 'exit 0' TERM INT USR2; echo \"$job\" > job; while :; do sleep 0.05; done"


@pytest.fixture(params=NAMES)
def grid(request, tmp_path):
    with direct(request.param, tmp_path) as grid:
        yield grid


def phases(grid, job):
    return {index: state.phase for index, state in grid.states(job).items()}


def is_listening(script):
    """Whether the script's second shell has set its trap, after which it opens descriptor 8."""
    with suppress(psutil.NoSuchProcess):
        children = psutil.Process(script.pid).children()
        return any(file.fd == 8 for child in children for file in child.open_files())


def test_only_its_own_backend_takes_a_scheduler_for_its_own(grid):
    for name in set(NAMES) - {grid.name}:
        other = registry.open_backend(name, {})
        other.transport = grid.transport
        with pytest.raises(SchedulerError, match=r"not that of|not on the PATH"):
            other.limits()


@pytest.mark.parametrize("name", ["pbs", "torque"])
def test_grid_engines_qstat_is_not_taken_for_it(name):
    backend = registry.open_backend(name, {})
    backend.transport = Canned({"qstat": refusal('SGE 8.1.9\ninvalid option argument "--version"')})
    with pytest.raises(SchedulerError, match=r"says 'SGE 8\.1\.9'"):
        backend.limits()


@pytest.mark.on(*NAMES)
def test_auto_finds_it(site, user, monkeypatch):
    monkeypatch.setenv("PATH", user.environment["PATH"].partition(":")[0])
    assert registry.connect("auto", {}).name == site.on


def test_limits_are_the_sites(grid):
    grid.scheduler.array_size = 70
    limits = grid.connect()
    assert limits.array_size == 70
    assert limits.queues == {
        None: QueueTimes(),
        "normal": QueueTimes(),
        "short": QueueTimes(60, 600),
    }


def test_a_wrong_queue_or_time_is_refused_before_submitting(grid):
    with pytest.raises(SchedulerError, match="Did you mean 'short'"):
        grid.backend.check(Resources(queue="shrot"))
    with pytest.raises(SchedulerError, match="11m is over the 10m"):
        grid.backend.check(Resources(queue="short", time=660))


@pytest.mark.parametrize("size", [1, 2, 5])
def test_elements_count_from_zero_and_leave_one_file_and_no_mail(grid, size):
    grid.run('echo "out $index"; echo "err $index" >&2', size=size)
    lines = [f"{stream} {index}" for stream in ("err", "out") for index in range(size)]
    assert sorted(grid.output.splitlines()) == lines
    assert len(list(grid.logs.iterdir())) == 1
    assert not list(grid.scheduler.home.iterdir())
    assert not list(grid.scheduler.spool.glob("*.OU"))
    assert not grid.scheduler.mail


@pytest.mark.parametrize("grid", ["pbs", "torque"], indirect=True)
def test_a_job_has_the_callers_umask(grid):
    before = os.umask(0o027)
    try:
        grid.run("umask", size=1)
    finally:
        os.umask(before)
    assert grid.output == "0027\n"


def test_an_element_that_cannot_reach_the_store_runs_nothing(grid):
    grid.logs.rmdir()
    grid.run("touch ran", size=1)
    assert grid.last.elements[0].exit_code == 97
    assert not list(grid.scheduler.home.iterdir())


@pytest.mark.parametrize("name", ["a b:/[x]@=,+é", "-1", "", "n" * 500])
def test_any_name_is_fitted_and_still_found(grid, name):
    assert grid.submit(name=name) == grid.backend.find(TAG)


@pytest.mark.parametrize("size", [1, 3])
def test_find_takes_only_the_whole_tag(grid, size):
    assert grid.backend.find(TAG) is None
    grid.submit(tag=f"{TAG}0", size=size)
    assert grid.backend.find(TAG) is None
    assert grid.submit(size=size) == grid.backend.find(TAG)


def test_a_sites_notice_is_not_taken_for_the_id(grid):
    grid.scheduler.notice = "Job is submitted to <7> project.\n12 days until the outage\n"
    assert phases(grid, grid.submit(size=2)) == {0: Phase.PENDING, 1: Phase.PENDING}


def test_a_full_queue_is_a_passing_refusal(grid):
    grid.connect()
    grid.scheduler.most_queued = 2
    with pytest.raises(SchedulerBusy) as caught:
        grid.submit(size=3)
    assert not isinstance(caught.value, SchedulerUnclear)


def test_a_bad_option_is_a_lasting_refusal(grid):
    with pytest.raises(SchedulerError, match=r"refused the job:\n.* option"):
        grid.submit(cluster_options=("-Z",))


@pytest.mark.parametrize("reply", [Reply(0, "Welcome\n", ""), refusal("Batch protocol error")])
def test_a_submission_without_a_clear_answer_is_unclear(grid, reply):
    grid.connect()
    grid.transport.replies.append(reply)
    with pytest.raises(SchedulerUnclear):
        grid.submit()


def test_a_server_that_is_down_never_means_that_jobs_are_gone(grid):
    job = grid.submit()
    grid.scheduler.down = True
    backend = grid.backend
    for call in (
        grid.submit,
        lambda: backend.states([job]),
        lambda: backend.find(TAG),
        lambda: backend.cancel(job),
        backend.limits,
    ):
        with pytest.raises(SchedulerBusy, match="Connection refused"):
            call()


def test_a_status_call_that_fails_in_silence_is_no_answer(grid):
    job = grid.submit()
    grid.transport.replies.append(Reply(255, "", ""))
    with pytest.raises(SchedulerBusy):
        grid.states(job)


def test_one_call_lists_all_jobs_although_some_are_forgotten(grid):
    jobs = [grid.submit(size=size) for size in (3, 2, 1)]
    del grid.scheduler.jobs[102]
    grid.scheduler.calls.clear()
    states = grid.backend.states(jobs)
    assert [sorted(states[job]) for job in jobs] == [[0, 1, 2], [], [0]]
    assert len(grid.scheduler.calls) == 1


def test_a_throttle_holds_elements_back_without_alarm(grid):
    grid.scheduler.paused = False
    states = grid.states(grid.submit("exec sleep 600", throttle=1))
    assert [states[n].phase for n in range(3)] == [Phase.RUNNING, Phase.PENDING, Phase.PENDING]
    assert not any(state.notable for state in states.values())


@pytest.mark.parametrize("size", [1, 3])
def test_a_hold_is_reported_once_for_the_job(grid, size):
    job = grid.submit(size=size)
    grid.last.held = True
    (state,) = set(grid.states(job).values())
    assert (state.phase, state.notable) == (Phase.PENDING, True)
    assert f"job {job} is held" in state.words


@pytest.mark.parametrize("grid", ["torque", "lsf"], indirect=True)
def test_cancel_takes_some_elements_in_bounded_batches_or_all_in_one_call(grid):
    job = grid.submit(size=300)
    chosen = [n for n in range(300) if n % 4 < 2]
    grid.scheduler.calls.clear()
    grid.backend.cancel(job, chosen)
    assert 1 < len(grid.scheduler.calls) < 20
    assert [n for n, phase in phases(grid, job).items() if phase is Phase.ENDED] == chosen
    grid.scheduler.calls.clear()
    grid.backend.cancel(job)
    assert len(grid.scheduler.calls) == 1
    assert not grid.scheduler.live_jobs()
    assert not grid.scheduler.mail


@pytest.mark.parametrize("size", [1, 3])
def test_cancelling_no_element_or_what_has_ended_does_nothing(grid, size):
    job = grid.submit(size=size)
    grid.backend.cancel(job, [])
    assert grid.last.count("queued") == size
    grid.backend.cancel(job, range(size))
    assert grid.last.is_over
    for _ in ("ended", "forgotten"):
        grid.backend.cancel(job)
        grid.backend.cancel(job, [0])
        grid.scheduler.jobs.clear()


@pytest.mark.parametrize(
    ("reason", "cause"), [("time", Cause.TIME), ("memory", Cause.MEMORY), ("owner", None)]
)
def test_the_scheduler_says_why_it_killed(grid, reason, cause):
    grid.scheduler.history = True
    grid.scheduler.paused = False
    job = grid.submit(OBEDIENT, size=1)
    until((grid.scheduler.home / "job").exists)
    grid.scheduler.kill(grid.last, grid.last.elements[0], reason)
    grid.wait()
    state = grid.states(job)[0]
    assert (state.phase, state.cause) == (Phase.ENDED, cause)


def test_a_script_that_could_not_start_says_so(grid):
    grid.scheduler.history = True
    assert grid.states(grid.run("exit 97", size=1))[0].cause is Cause.START


@pytest.mark.parametrize("grid", ["pbs", "lsf"], indirect=True)
def test_a_time_limit_is_named_even_if_the_scheduler_has_forgotten_the_job(grid):
    grid.scheduler.paused = False
    grid.submit(OBEDIENT, size=1)
    path = grid.scheduler.home / "job"
    job_in_script = until(lambda: path.exists() and path.read_text().strip())
    until(lambda: is_listening(grid.last.elements[0].process))
    grid.scheduler.kill(grid.last, grid.last.elements[0], "time")
    grid.wait()
    vanished = ElementState(Phase.ENDED)
    assert grid.backend.explain(vanished, job_in_script, grid.output).cause is Cause.TIME
    assert grid.backend.explain(vanished, job_in_script[1:], grid.output) == vanished


@pytest.mark.parametrize("name", ["pbs", "torque", "lsf"])
@pytest.mark.parametrize("until", [Until.SUCCESS, Until.PARTNER])
def test_a_forgotten_jobs_follower_is_neither_lost_nor_left_in_the_queue(tmp_path, name, until):
    """A predecessor can be forgotten between the look at it and its follower's submission."""
    with direct(name, tmp_path) as site:
        forgotten = site.submit()
        site.scheduler.jobs.clear()
        job = structs.replace(array_job(), detached=True, after=[Dependency(forgotten, until)])
        with pytest.raises(SchedulerBusy):
            site.backend.submit(job)
        assert not site.scheduler.live_jobs()


def test_a_queue_that_cluster_options_choose_has_its_own_caps(grid):
    wants = Resources(cluster_options=("-q", "short"))
    caps = grid.backend.caps(wants)
    assert (caps.default_time, caps.time, caps.set_by["time"]) == (60, 600, "the queue 'short'")
    assert grid.backend.caps(Resources()).time is None
    with pytest.raises(SchedulerError, match="over the 10m that the queue 'short' allows"):
        grid.submit(time=601, cluster_options=wants.cluster_options)
    with pytest.raises(SchedulerError, match="Did you mean 'short'"):
        grid.submit(cluster_options=("-q", "shrot"))


def test_a_time_in_cluster_options_is_all_that_an_element_gets(grid):
    words = ("-W", "1:30") if grid.name == "lsf" else ("-l", "walltime=1:30:00")
    caps = grid.backend.caps(Resources(cluster_options=words))
    assert (caps.default_time, caps.time) == (5400, 5400)


def test_a_running_element_names_its_host_and_says_when_it_is_suspended(grid):
    grid.scheduler.paused = False
    job = grid.submit("sleep 600", size=2)
    grid.last.elements[1].shown_as = "SSUSP" if grid.name == "lsf" else "S"
    states = [(s.phase, s.host, s.suspended) for s in grid.states(job).values()]
    assert states == [(Phase.RUNNING, "node1", False), (Phase.RUNNING, "node1", True)]


def test_output_reaches_a_folder_that_shows_only_once_its_parent_is_listed(tmp_path):
    job = array_job(folder=str(tmp_path / "logs"))
    script = host_output.redirected(structs.replace(job, script="#!/bin/bash\necho hi\n"))
    stale = 'ls() { [ "$1" != "$PWD/" ] || mkdir logs; }\n'
    subprocess.run(["bash", "-c", stale + script], cwd=tmp_path, check=True)
    assert [path.read_text() for path in tmp_path.glob("logs/*.out")] == ["hi\n"]
