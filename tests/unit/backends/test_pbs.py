"""The traps of OpenPBS and PBS Pro alone."""

import re

import pytest

from swath.backends import Cause, ElementState, Gpus, Phase, Reply, SchedulerError, SchedulerUnclear
from tests.support.canned import TAG, refusal
from tests.support.standins.direct import direct


@pytest.fixture
def pbs(tmp_path):
    with direct("pbs", tmp_path) as pbs:
        yield pbs


def test_every_resource_reaches_the_job(pbs):
    pbs.scheduler.resource_names |= {"ngpus", "gpu_type", "scratch", "model"}
    pbs.connect(disk_resource="scratch", gpu_model_resource="gpu_type", chunk="model=rome")
    assert not pbs.backend.unsupported
    sizes = {"memory": 3 << 29, "disk": 1 << 30}  # PBS would refuse 1.5gb
    names = {"queue": "short", "account": "lab", "cluster_options": ("-P", "x")}
    pbs.submit(cpus=2, gpus=Gpus(1, "a100"), time=90.5, priority=5000, **sizes, **names)
    select = "1:ncpus=2:mem=1536mb:ngpus=1:gpu_type=a100:scratch=1024mb:model=rome"
    assert pbs.last.resources["select"] == select
    assert pbs.last.seconds == 91
    assert {"-q": "short", "-A": "lab", "-p": "1023", "-P": "x"}.items() <= pbs.last.options.items()


def test_what_only_the_site_can_name_is_never_dropped_in_silence(pbs):
    assert pbs.backend.unsupported == {"disk"}
    with pytest.raises(SchedulerError, match="Set gpu_model_resource"):
        pbs.submit(gpus=Gpus(1, "a100"))
    with pytest.raises(SchedulerError, match="Unknown resource: ngpus"):
        pbs.submit(gpus=Gpus(1))


def test_a_select_statement_of_the_users_may_not_replace_ours(pbs):
    own = ("-l", "select=1:ncpus=3")
    pbs.submit(cluster_options=own)
    assert pbs.last.resources["ncpus"] == "3"
    with pytest.raises(SchedulerError, match="chunk"):
        pbs.submit(cluster_options=own, memory=1 << 30)


def test_qsub_stays_in_the_foreground_and_publishes_no_variables(pbs):
    pbs.submit()
    assert "-f" in pbs.last.options
    assert "-V" not in pbs.last.options
    own = re.compile(pbs.backend.own_variables).fullmatch
    assert all(map(own, ["PBS_ARRAY_INDEX", "PBS_JOBID", "TMPDIR", "CUDA_VISIBLE_DEVICES"]))
    assert not any(map(own, ["PATH", "PBS_CONF_FILE"]))


@pytest.mark.parametrize(
    ("release", "throttles"),
    [("19.1.3", False), ("20.0.1", False), ("2020.1.4", False), ("22.05", True), ("2022.1", True)],
)
def test_only_newer_releases_throttle(pbs, release, throttles):
    pbs.scheduler.release = release
    assert pbs.connect().throttles is throttles


def test_a_users_limit_on_queued_jobs_is_found(pbs):
    pbs.scheduler.most_queued = 40
    assert pbs.connect().jobs == 40


@pytest.mark.parametrize("size", [1, 3])
def test_a_request_that_can_never_run_is_blocked_with_the_whole_reason(pbs, size):
    (state,) = set(pbs.states(pbs.submit(cpus=99, size=size)).values())
    assert (state.phase, state.cause) == (Phase.BLOCKED, Cause.START)
    assert state.words.endswith("ncpus (R: 99 A: 4 T: 4)")  # qstat folds this line


def test_an_array_held_for_failed_starts_is_blocked(pbs):
    job = pbs.submit()
    pbs.last.held, pbs.last.comment = True, "Job Array Held, too many failed attempts to run subjob"
    assert pbs.states(job)[0].phase is Phase.BLOCKED


@pytest.mark.parametrize(("letters", "phase"), [("ESU", Phase.RUNNING), ("WTM", Phase.PENDING)])
def test_rare_states_are_alive(pbs, letters, phase):
    job = pbs.submit()
    for element, letter in zip(pbs.last.elements, letters, strict=True):
        element.shown_as = letter
    assert {state.phase for state in pbs.states(job).values()} == {phase}


def test_history_that_is_turned_off_later_does_not_hide_live_jobs(pbs):
    pbs.scheduler.history = True
    job = pbs.submit()
    pbs.scheduler.history = False
    assert len(pbs.states(job)) == 3


def test_history_that_is_turned_on_later_is_no_error(pbs):
    job = pbs.run("true")
    pbs.scheduler.history = True
    assert pbs.states(job) == {}


def test_with_history_a_job_that_has_ended_is_listed(pbs):
    pbs.scheduler.history = True
    assert [state.phase for state in pbs.states(pbs.run("true")).values()] == [Phase.ENDED] * 3


def test_an_id_without_the_servers_name_matches_one_with_it(pbs):
    pbs.submit()
    pbs.transport.replies.append(Reply(0, "101[]\n", ""))
    assert len(pbs.states(pbs.submit())) == 3


def test_a_lost_credential_may_have_queued_the_job(pbs):
    pbs.connect()
    pbs.transport.replies.append(refusal("qsub: Invalid credential", 171))
    with pytest.raises(SchedulerUnclear):
        pbs.submit()


def test_a_record_that_is_cut_short_is_no_answer(pbs):
    job = pbs.submit()
    pbs.transport.replies.append(Reply(0, "Job Id: 101[0].node1\n    Job_Name = x", ""))
    with pytest.raises(SchedulerUnclear):
        pbs.states(job)


def test_find_asks_for_a_bounded_number_of_jobs_at_once(pbs):
    for n in range(250):
        pbs.submit(tag=f"other-{n}", size=1)
    assert pbs.submit() == pbs.backend.find(TAG)
    assert max(map(len, pbs.scheduler.calls)) < 250


def test_scattered_elements_are_all_cancelled(pbs):
    job = pbs.submit(size=9)
    pbs.backend.cancel(job, [0, 2, 4, 6, 7])
    assert [e.index for e in pbs.last.elements if e.phase == "queued"] == [1, 3, 5, 8]


def test_cancelling_all_that_is_left_takes_one_qdel_and_no_mail(pbs):
    job = pbs.submit(size=1000)
    for element in pbs.last.elements[::3]:
        element.phase = "ended"
    for _ in ("alive", "gone"):
        pbs.backend.cancel(job, [n for n in range(1000) if n % 3])
    assert pbs.last.is_over
    assert [call for call in pbs.scheduler.calls if call[0] == "qdel"] == [["qdel", job]]
    assert not pbs.scheduler.mail


def test_a_memory_kill_is_named_without_history(pbs):
    output = "7[1].node1: job killed: mem 317384kb exceeded limit 51200kb\n"
    state = pbs.backend.explain(ElementState(Phase.ENDED), "7[1].node1", output)
    assert (state.cause, state.words) == (Cause.MEMORY, output.partition(": ")[2].strip())
