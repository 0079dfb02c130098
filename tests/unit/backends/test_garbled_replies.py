"""What fuzzing found. A bad reply gives an error of swath's own, and never a wrong end."""

from types import SimpleNamespace

import pytest
from google.cloud.batch_v1 import Job

from swath.backends import Cause, Phase, SchedulerError, SchedulerUnclear
from swath.backends.registry import open_backend
from swath.model.jobs import Fate
from tests.support.canned import Canned
from tests.unit.backends.test_htcondor_replies import listing, pool, proc
from tests.unit.backends.test_sge_replies import VANISHED, grid_engine, record
from tests.unit.backends.test_slurm_replies import slurm

PBS_SITE = {
    "qstat --version": "pbs_version = 23.06\nVersion: 6.1\n",
    "qstat -B": "Server: one\n",
    "qstat -Q": "",
}


def canned(name, replies):
    backend = open_backend(name, {}, lambda _: Canned(replies))
    return backend, backend.limits()


def pbs_states(name, *lines):
    text = "Job Id: 1[0].one\n" + "".join(f"    {line}\n" for line in lines)
    return canned(name, PBS_SITE | {"qstat -f": text})[0].states(["1[].one"])["1[].one"]


def cloud(name, **answers):
    backend = open_backend(name, {})
    backend._client = SimpleNamespace(**answers)
    return backend


@pytest.mark.parametrize("last", ["999999999998", "4" * 40])
def test_an_endless_range_of_elements_is_no_answer(last):
    with pytest.raises(SchedulerUnclear, match="not a list of indices"):
        slurm({"squeue": f"12|2,4-{last}|PENDING|0|None|\n"}).states(["12"])


@pytest.mark.parametrize("name", ["pbs", "torque"])
@pytest.mark.parametrize("letters", ["", "XF", "FC"])
def test_a_state_that_is_not_one_letter_is_no_end(name, letters):
    with pytest.raises(SchedulerUnclear):
        pbs_states(name, f"job_state = {letters}")


@pytest.mark.parametrize("status", ["", "-27*", "97\x1c"])
@pytest.mark.parametrize(("name", "letter", "key"), [("pbs", "F", "E"), ("torque", "C", "e")])
def test_an_exit_status_that_is_no_number_gives_no_cause(name, letter, key, status):
    state = pbs_states(name, f"job_state = {letter}", f"{key}xit_status = {status}")[0]
    assert (state.phase, state.cause) == (Phase.ENDED, None)


@pytest.mark.parametrize("size", ["many", "-1", "0", "7²"])
def test_a_limit_that_is_no_positive_number_leaves_the_usual_one(size):
    server = f"Server: one\n    max_array_size = {size}\n    max_job_array_size = {size}\n"
    assert canned("pbs", PBS_SITE | {"qstat -B": server})[1].array_size == 10_000
    assert canned("torque", PBS_SITE | {"qstat -B": server})[1].array_size == 100_000
    parameters = f"MBD_SLEEP_TIME = 1\nMAX_JOB_ARRAY_SIZE = {size}\nMAX_USER_PRIORITY = {size}\n"
    lsf = {"bsub": "", "bparams": parameters, "bqueues": "QUEUE: a\nRUNLIMIT\n . min\n"}
    assert canned("lsf", lsf)[1].array_size == 1000
    htcondor, _ = pool({"condor_config_val": f"{size}\n{size}\n{size}\ntrue\nx\n"})
    assert htcondor.limits().array_size == 20_000


def test_grid_engine_gets_over_garbled_settings_and_accounts():
    with pytest.raises(SchedulerError, match="no max_aj_tasks"):
        grid_engine({"qconf -sconf": "max_aj_tasks 75²000\n"})
    assert grid_engine({"qconf -sq": "qname \n"}).limits().array_size
    accounts = record(1, "37  : enforced", "61..5", "-l h_rt=60")
    assert grid_engine({"qacct": accounts}).explain(VANISHED, "12.1", "").cause is Cause.TIME


@pytest.mark.parametrize(
    "text",
    [listing(proc())[1:], listing(proc(TotalSubmitProcs=10**12, JobMaterializeNextProcId=1))],
)
def test_a_listing_of_htcondor_without_a_start_or_an_end_is_no_empty_queue(text):
    with pytest.raises(SchedulerUnclear):
        pool({"condor_q": text})[0].states(["7"])


@pytest.mark.parametrize("answer", [{}, {"jobs": [{}]}, {"jobs": [{"jobId": "a"}]}])
def test_an_answer_of_aws_that_lacks_a_field_is_unclear(answer):
    backend = cloud("aws", call=lambda *_, **__: answer)
    for ask in (lambda: backend.states(["a"]), lambda: backend.look_up("a")):
        with pytest.raises(SchedulerUnclear, match="lacks"):
            ask()


def test_a_child_in_an_unknown_state_has_not_ended():
    array = {"size": 2, "statusSummary": {"RUNNING": 1}}
    parent = {"jobId": "a", "status": "PENDING", "arrayProperties": array}
    child = {"jobId": "a:0", "status": "PAUSED", "arrayProperties": {"index": 0}}
    backend = cloud("aws", call=lambda *_, **__: {"jobs": [parent]}, rows=lambda *_, **__: [child])
    assert backend.states(["a"])["a"][0].phase is Phase.PENDING


@pytest.mark.filterwarnings("ignore:Unrecognized State")
def test_a_state_that_google_adds_later_counts_as_live():
    job = Job.from_json('{"status": {"state": 99}, "taskGroups": [{"taskCount": 1}]}')
    backend = cloud("google", job=lambda _: job)
    assert backend.states(["swath-1-1"])["swath-1-1"][0].phase is Phase.PENDING
    assert backend.look_up("swath-1-1")[1] is Fate.LIVE
    with pytest.raises(SchedulerUnclear):
        cloud("google", job=lambda _: Job(name="bare")).states(["swath-1-1"])
