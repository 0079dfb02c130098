"""What the two clouds' backends do alike, through their real SDKs."""

import json
import os
import sys
from pathlib import Path

import pytest

from swath.backends import Cause, Phase, SchedulerBusy, SchedulerError
from swath.model.jobs import Fate
from tests.support.standins.cloud import Refusal
from tests.support.standins.cloud_direct import direct
from tests.support.waiting import until

SUBMIT = {"aws": "submit_job", "google": "create_job"}
LOOK = {"aws": "describe_jobs", "google": "get_job"}
CANCEL = {"aws": "terminate_job", "google": "cancel_job"}
LIST = {"aws": "list_jobs", "google": "list_tasks"}


@pytest.fixture(params=["aws", "google"])
def batch(request, tmp_path):
    with direct(request.param, tmp_path) as each:
        yield each


def phases(batch, job):
    return [state.phase for _, state in sorted(batch.states(job).items())]


@pytest.mark.parametrize("size", [1, 3])
def test_each_element_runs_with_its_index_and_sees_nothing_of_the_driver(batch, size):
    hidden = f"ls {sys.executable} {Path(__file__)} 2>/dev/null"
    job = batch.run(f'echo "$index ${{SECRET-}}${{SWATH_SCRIPT-}}Ref::x é"; {hidden}; true', size)
    assert [e.output for e in batch.last.elements] == [f"{n} Ref::x é\n" for n in range(size)]
    assert "of the caller" not in json.dumps(batch.last.request)
    assert phases(batch, job) == [Phase.ENDED] * size


def test_the_largest_array_is_taken_and_no_larger(batch):
    size = batch.connect().array_size
    assert len(batch.states(batch.submit(size=size))) == size
    with pytest.raises(SchedulerError, match=str(size)):
        batch.submit(size=size + 1)
    batch.cloud.jobs.clear()


def test_states_come_from_every_page_and_are_listed_only_when_counts_change(batch):
    job = batch.submit(size=2500)
    elements = batch.last.elements
    for element in elements[:1100]:
        batch.cloud.end(element, 0)
    for element in elements[1100:2300]:
        batch.cloud.kill(element, "spot")
    elements[-2].status = "RUNNING"
    states = batch.states(job)
    assert [n for n in range(2500) if states[n].cause is Cause.LOST] == list(range(1100, 2300))
    waiting = [Phase.PENDING] * 198
    assert phases(batch, job) == [Phase.ENDED] * 2300 + waiting + [Phase.RUNNING, Phase.PENDING]
    assert LIST[batch.name] not in batch.calls_of(lambda: batch.states(job))
    batch.cloud.end(elements[-2], 0)
    assert phases(batch, job)[2300:] == [*waiting, Phase.ENDED, Phase.PENDING]


def test_many_arrays_cost_few_calls_and_an_unknown_one_has_no_elements(batch):
    jobs = [batch.submit(size=2) for _ in range(101)]
    states = {}
    calls = batch.calls_of(lambda: states.update(batch.backend.states(jobs)))
    assert [len(states[job]) for job in jobs] == [2] * 101
    assert len(calls) <= 4
    del batch.cloud.jobs[jobs[0]]
    assert list(map(len, batch.backend.states(jobs).values())) == [0] + [2] * 100
    batch.backend.cancel(jobs[0])


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize(
    ("reason", "cause"), [("spot", Cause.LOST), ("memory", Cause.MEMORY), ("time", Cause.TIME)]
)
def test_a_kill_gets_its_cause(batch, size, reason, cause):
    job = batch.submit(size=size)
    batch.cloud.kill(batch.last.elements[0], reason)
    assert (batch.states(job)[0].phase, batch.states(job)[0].cause) == (Phase.ENDED, cause)


def test_elements_that_could_not_start_quote_their_output_from_one_look_at_the_logs(batch):
    job = batch.run("echo swath: there is no python3 here >&2; exit 97")
    calls = batch.calls_of(lambda: batch.states(job))
    assert sum("log" in call for call in calls) == 1
    for state in batch.states(job).values():
        assert state.cause is Cause.START
        assert state.words == "exit status 97\n  swath: there is no python3 here"


def test_a_user_who_may_not_read_the_logs_is_told_where_they_are(batch):
    denied = Refusal(403, "AccessDeniedException", "no")
    batch.cloud.mishaps = {"get_log_events": [denied], "list_log_entries": [denied]}
    words = batch.states(batch.run("exit 97", size=1))[0].words
    assert {"aws": "CloudWatch: /aws/batch/job", "google": "gcloud logging"}[batch.name] in words


def test_a_cancel_is_one_call_and_ends_running_and_waiting_elements(batch, tmp_path):
    job = batch.submit(f"touch {tmp_path}/started; sleep 600", size=6)
    batch.start()
    until((tmp_path / "started").exists)
    assert batch.calls_of(lambda: batch.backend.cancel(job)) == [CANCEL[batch.name]]
    until(lambda: phases(batch, job) == [Phase.ENDED] * 6)
    assert not batch.cloud.queued()
    batch.backend.cancel(job)


def test_cancelling_what_has_ended_spares_the_rest_and_the_rest_goes_in_one_call(batch):
    job = batch.submit(size=4)
    batch.cloud.kill(batch.last.elements[1], "spot")
    batch.states(job)
    assert not batch.calls_of(lambda: batch.backend.cancel(job, [1]))
    batch.connect()
    calls = batch.calls_of(lambda: batch.backend.cancel(job, [0, 2, 3]))
    assert calls.count(CANCEL[batch.name]) == 1
    assert not batch.cloud.queued()


def test_a_job_is_found_by_its_whole_tag_whatever_its_name(batch):
    name = "1 é'\" $(x) *:[1-2]" * 20
    job = batch.submit(name=name, tag="swath-0a1b2c3d-12")
    assert batch.backend.find("swath-0a1b2c3d-12") == job
    assert batch.backend.find("swath-0a1b2c3d-1") is None


def test_a_lost_reply_leaves_one_job_that_can_be_found(batch):
    batch.cloud.mishaps[SUBMIT[batch.name]] = ["lost"]
    with pytest.raises(SchedulerBusy) as raised:
        batch.submit()
    assert type(raised.value).__name__ == "SchedulerUnclear"
    assert [batch.backend.find("swath-0a1b2c3d-1")] == list(batch.cloud.jobs)


def test_throttling_is_waited_out_by_the_sdk(batch):
    slow_down = Refusal(429, "TooManyRequestsException", "Too Many Requests")
    batch.cloud.mishaps[SUBMIT[batch.name]] = [slow_down]
    assert [batch.submit()] == list(batch.cloud.jobs)
    assert batch.cloud.calls.count(SUBMIT[batch.name]) == 2


@pytest.mark.parametrize("mishap", ["lost", Refusal(500, "ServerException", "Internal error")])
def test_a_status_call_that_fails_says_nothing_of_the_elements(batch, mishap):
    os.environ["AWS_MAX_ATTEMPTS"] = "1"
    job = batch.submit()
    batch.cloud.kill(batch.last.elements[0], "spot")
    for operation in (LOOK[batch.name], LIST[batch.name]):
        batch.cloud.mishaps[operation] = [mishap]
        with pytest.raises(SchedulerBusy):
            batch.states(job)
    assert phases(batch, job) == [Phase.ENDED, Phase.PENDING, Phase.PENDING]


def test_with_no_driver_the_cloud_runs_again_what_was_lost_and_nothing_else(batch, tmp_path):
    once = f"{tmp_path}/once"
    job = batch.submit(f"mkdir {once} && exec sleep 600; exit 3", size=1, detached=True)
    batch.start()
    until(Path(once).exists)
    batch.cloud.kill(batch.last.elements[0], "spot")
    batch.wait()
    assert batch.last.elements[0].attempt == 2
    assert batch.states(job)[0].words.startswith("exit status 3")


def test_any_job_can_be_looked_up(batch):
    live, good, bad = (batch.submit(size=1) for _ in range(3))
    batch.cloud.end(batch.cloud.jobs[good].elements[0], 0)
    batch.cloud.end(batch.cloud.jobs[bad].elements[0], 1)
    fates = [batch.backend.look_up(job)[1] for job in (live, good, bad, "none")]
    assert fates == [Fate.LIVE, Fate.SUCCEEDED, Fate.FAILED, Fate.UNKNOWN]


def test_a_dry_run_changes_nothing(batch):
    job = batch.job(cpus=2)
    assert not batch.calls_of(lambda: batch.backend.describe(job))
    assert job.tag in batch.backend.describe(job)


def test_a_script_that_is_not_text_is_refused(batch):
    with pytest.raises(SchedulerError, match="only UTF-8"):
        batch.submit(os.fsdecode(b"echo \xff"))


def test_without_the_extra_the_message_gives_the_command(batch, monkeypatch):
    monkeypatch.delitem(sys.modules, f"swath.backends.{batch.name}.client", raising=False)
    monkeypatch.setitem(sys.modules, {"aws": "boto3", "google": "google.auth"}[batch.name], None)
    with pytest.raises(SchedulerError, match=rf"pip install 'swath\[{batch.name}\]'"):
        batch.connect()
