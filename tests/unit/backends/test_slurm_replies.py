"""The Slurm backend's commands, and what it makes of canned replies."""

import pytest
from msgspec import structs

from swath.backends import (
    BackendOptions,
    Cause,
    ElementState,
    Gpus,
    Phase,
    QueueTimes,
    Reply,
    Resources,
    SchedulerBusy,
    SchedulerError,
    SchedulerUnclear,
)
from swath.backends.slurm import Slurm
from tests.support.canned import TAG, Canned, array_job, refusal

NOTICE = "*** Scratch is temporarily read-only: try again later. Ticket 4711 timed out ***\n"
FAILED = "sbatch: error: Batch job submission failed: "
SITE = {
    "sbatch --version": "slurm 22.05.8\n",
    "scontrol show config": NOTICE + "MaxArraySize      = 1001\nMaxJobCount       = 10000\n",
    "scontrol --all": NOTICE
    + "PartitionName=main Default=YES DefaultTime=01:00:00 MaxTime=2-00:00:00\n"
    + "PartitionName=long Default=NO DefaultTime=NONE MaxTime=UNLIMITED\n",
    "sbatch": "12\n",
    "scancel": "",
    "scontrol hold": "",
    "scontrol release": "",
    "squeue": "7|0|RUNNING|0|None|\n",
}


def slurm(replies=()):
    backend = Slurm(BackendOptions(), Canned(SITE | dict(replies)))
    backend.limits()
    return backend


def test_limits_and_queues_are_discovered():
    limits = slurm().limits()
    assert (limits.array_size, limits.jobs) == (1001, 10000)
    main = QueueTimes(3600, 2 * 86400)
    assert limits.queues == {None: main, "main": main, "long": QueueTimes()}


def test_max_array_tasks_lowers_the_size():
    config = "MaxArraySize = 1001\nSchedulerParameters = defer,max_array_tasks=50\n"
    assert slurm({"scontrol show config": config}).limits().array_size == 50


@pytest.mark.parametrize(
    ("config", "words"), [("MaxArraySize = 0\n", "turned off"), (NOTICE, "no MaxArraySize")]
)
def test_a_site_without_arrays_is_refused(config, words):
    with pytest.raises(SchedulerError, match=words):
        slurm({"scontrol show config": config})


@pytest.mark.parametrize(
    ("settings", "word"),
    [
        ({"cpus": 4}, "--cpus-per-task=4"),
        ({"memory": 2**30 + 1}, "--mem=1025M"),
        ({"time": 61.0}, "--time=2"),
        ({"time": 0.5}, "--time=1"),  # 0 would mean no limit
        ({"disk": 2**31}, "--tmp=2048M"),
        ({"gpus": Gpus(2)}, "--gres=gpu:2"),
        ({"gpus": Gpus(2, "a100")}, "--gres=gpu:a100:2"),
        ({"queue": "long"}, "--partition=long"),
        ({"account": "lab"}, "--account=lab"),
        ({"priority": -5}, "--nice=5"),
        ({"cluster_options": ("--constraint=a|b",)}, "--constraint=a|b"),
        ({"size": 1}, "--array=0-0"),
        ({"throttle": 2}, "--array=0-2%2"),
        ({"folder": "/50%j"}, "--output=/50%%j/%N.out"),
    ],
)
def test_each_setting_reaches_sbatch(settings, word):
    backend = slurm()
    backend.submit(array_job())
    backend.submit(array_job(**settings))
    plain, asked = backend.transport.commands[-2:]
    assert set(asked.words) - set(plain.words) == {word}


def test_of_the_callers_slurm_variables_only_the_account_and_its_kind_count():
    backend = slurm()
    environment = {"SBATCH_ACCOUNT": "lab", "SBATCH_ARRAY_INX": "1-9"}
    backend.submit(structs.replace(array_job(), environment=environment))
    command = backend.transport.commands[-1]
    assert command.set_variables == {"SBATCH_ACCOUNT": "lab"}
    for name in ("SBATCH_ARRAY_INX", "SLURM_MEM_PER_CPU", "SLURM_JOB_ID", "SQUEUE_STATES"):
        assert name.startswith(command.unset_prefixes)
    assert not "SLURM_CONF".startswith(command.unset_prefixes)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"queue": "lnog"}, "Did you mean 'long'"),
        ({"queue": "main,nope"}, "no queue 'nope'"),
        ({"time": 3 * 86400.0}, "72h is over the 48h that the default queue allows"),
    ],
)
def test_what_can_never_run_is_refused_early(settings, words):
    with pytest.raises(SchedulerError, match=words):
        slurm().check(Resources(**settings))


@pytest.mark.parametrize("options", [("-p", "long"), ("--qos=week",), ("-M", "other")])
def test_a_queues_limit_does_not_bind_a_job_sent_elsewhere(options):
    assert slurm().check(Resources(time=3 * 86400.0, cluster_options=options)) is None


@pytest.mark.parametrize(
    ("stdout", "job"), [(f"{NOTICE}12\nBye\n", "12"), ("12;other\n", "12;other")]
)
def test_the_id_is_read_among_notices(stdout, job):
    assert slurm({"sbatch": Reply(0, stdout, NOTICE)}).submit(array_job()) == job


@pytest.mark.parametrize(
    ("stderr", "kind"),
    [
        (FAILED + "Invalid partition name specified", SchedulerError),
        (FAILED + "Requested time limit is invalid", SchedulerError),
        (FAILED + "Requested node configuration is not available", SchedulerError),
        (FAILED + "Invalid job array specification", SchedulerError),
        (f"sbatch: error: QOSMaxSubmitJobPerUserLimit\n{FAILED}Job violates policy", SchedulerBusy),
        (f"sbatch: error: AssocMaxSubmitJobLimit\n{FAILED}Job violates policy", SchedulerBusy),
        (f"sbatch: error: AssocGrpSubmitJobsLimit\n{FAILED}Job violates policy", SchedulerBusy),
        (FAILED + "Resource temporarily unavailable", SchedulerBusy),
        (FAILED + "Unable to contact slurm controller (connect failure)", SchedulerBusy),
        (FAILED + "Unable to contact slurm controller (receive failure)", SchedulerUnclear),
        (FAILED + "Socket timed out on send/recv operation", SchedulerUnclear),
        (
            "sbatch: error: Slurm temporarily unable to accept job, sleeping and retrying\n"
            f"{FAILED}Socket timed out on send/recv operation",
            SchedulerUnclear,
        ),
    ],
)
def test_a_refusal_is_lasting_passing_or_unclear_whatever_the_notice_says(stderr, kind):
    with pytest.raises((SchedulerError, SchedulerBusy)) as raised:
        slurm({"sbatch": refusal(NOTICE + stderr)}).submit(array_job())
    assert raised.type is kind
    assert stderr in str(raised.value)


@pytest.mark.parametrize("reply", [NOTICE, SchedulerUnclear("sbatch gave no answer in 2m")])
def test_no_id_and_no_refusal_is_unclear(reply):
    with pytest.raises(SchedulerUnclear):
        slurm({"sbatch": reply}).submit(array_job())


def test_a_refused_priority_names_the_cure():
    with pytest.raises(SchedulerError, match="only lower"):
        slurm({"sbatch": refusal(FAILED + "Invalid --nice value")}).submit(array_job(priority=5))


def test_a_job_is_found_by_its_whole_tag():
    listing = f"{NOTICE}11|{TAG}0|run|\n12|{TAG}|run|\n"
    assert slurm({"squeue": listing}).find(TAG) == "12"
    assert slurm({"squeue": listing}).find(f"{TAG}1") is None


def test_a_job_is_found_though_the_user_set_its_comment():
    backend = slurm({"squeue": f"12|mine|run.{TAG}|\n"})
    assert f"--job-name=run.{TAG}" in backend.describe(array_job(cluster_options=("--comment=x",)))
    assert backend.find(TAG) == "12"


def test_a_job_is_found_on_the_cluster_that_it_was_sent_to():
    backend = slurm({"squeue": "", "squeue --clusters=far": f"CLUSTER: far\n12|{TAG}|run|\n"})
    backend.check(Resources(cluster_options=("--clusters=far",)))
    assert backend.find(TAG) == "12;far"


def test_one_call_lists_every_array():
    listing = (
        f"{NOTICE}12|0|RUNNING|0|None|\n12|2,4-8:2%5|PENDING|0|JobArrayTaskLimit|\n"
        "13|0|COMPLETED|0|None|\n13|N/A|CANCELLED|0|None|\n99|0|RUNNING|0|None|\n"
    )
    backend = slurm({"squeue": listing})
    states = backend.states(["12", "13", "14"])
    assert {job: list(each) for job, each in states.items()} == {
        "12": [0, 2, 4, 6, 8],
        "13": [0],
        "14": [],
    }
    assert len(backend.transport.lines("squeue")) == 1
    assert backend.transport.commands[-1].set_variables == {"SLURM_BITSTR_LEN": "0"}


@pytest.mark.parametrize(
    ("row", "phase", "cause", "notable"),
    [
        ("PENDING|0|Priority", Phase.PENDING, None, False),
        ("PENDING|0|QOSMaxJobsPerUserLimit", Phase.PENDING, None, False),
        ("PENDING|0|JobHeldAdmin", Phase.PENDING, None, True),
        ("PENDING|0|InvalidAccount", Phase.PENDING, None, True),
        ("PENDING|0|QOSMaxWallDurationPerJobLimit", Phase.BLOCKED, Cause.START, False),
        ("PENDING|0|launch failed requeued held", Phase.BLOCKED, Cause.START, False),
        ("PENDING|0|DependencyNeverSatisfied", Phase.BLOCKED, Cause.START, False),
        ("SPECIAL_EXIT|0|JobHeldUser", Phase.BLOCKED, None, False),
        ("COMPLETING|0|None", Phase.RUNNING, None, False),
        ("A_NEW_STATE|0|None", Phase.RUNNING, None, False),
        ("TIMEOUT|15|TimeLimit", Phase.ENDED, Cause.TIME, False),
        ("OUT_OF_MEMORY|253|OutOfMemory", Phase.ENDED, Cause.MEMORY, False),
        ("NODE_FAIL|0|NodeDown", Phase.ENDED, Cause.LOST, False),
        ("PREEMPTED|0|None", Phase.ENDED, Cause.LOST, False),
        (f"FAILED|{97 << 8}|NonZeroExitCode", Phase.ENDED, Cause.START, False),
        ("FAILED|97:0|NonZeroExitCode", Phase.ENDED, Cause.START, False),
        ("FAILED|4021|JobLaunchFailure", Phase.ENDED, Cause.START, False),
        ("FAILED|0:53|RaisedSignal:53(Real-time signal 19)", Phase.ENDED, Cause.START, False),
        ("FAILED|9|JobLaunchFailure", Phase.ENDED, None, False),
        ("FAILED|768|NonZeroExitCode", Phase.ENDED, None, False),
        ("COMPLETED|0|None|n1|0||||||cpu=1|2025-01-01T00:00:00", Phase.ENDED, Cause.LOST, False),
        ("COMPLETED|0|None|n1|0||||||cpu=1|N/A", Phase.ENDED, None, False),
        ("PENDING|0|QOSMinGRES", Phase.BLOCKED, Cause.START, False),
        ("PENDING|0|AssocMaxMemPerNode", Phase.BLOCKED, Cause.START, False),
        ("PENDING|0|JobHoldMaxRequeue", Phase.BLOCKED, Cause.START, False),
        ("RESV_DEL_HOLD|0|Reservation x was deleted", Phase.BLOCKED, Cause.START, False),
        ("PENDING|0|Reservation", Phase.PENDING, None, False),
        ("PENDING|0|job requeued in held state", Phase.PENDING, None, True),
        ("PENDING|0|A site's own words|n/a|0|0", Phase.PENDING, None, True),
        ("PENDING|0|Nodes required for job are DOWN, DRAINED", Phase.PENDING, None, True),
        ("PENDING|0|AssocGrpBillingMinutes", Phase.PENDING, None, True),
        ("PENDING|0|AssocGrpCPURunMinutesLimit", Phase.PENDING, None, False),
    ],
)
def test_states_and_causes(row, phase, cause, notable):
    state = slurm({"squeue": f"12|0|{row}|\n"}).states(["12"])["12"][0]
    assert (state.phase, state.cause, state.notable) == (phase, cause, notable)


@pytest.mark.parametrize(
    "reply",
    [
        refusal("slurm_load_jobs error: Socket timed out on send/recv operation"),
        SchedulerUnclear("squeue gave no answer in 2m"),
        "12|0,2-7,9-14,7...%5|PENDING|0|None|\n",
        "12|0|RUNN",
    ],
)
def test_a_doubtful_listing_never_means_gone(reply):
    with pytest.raises(SchedulerBusy):
        slurm({"squeue": reply}).states(["12"])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("StepId=31.batch exceeded memory limit (312 > 104), being killed", Cause.MEMORY),
        ("Detected 1 oom-kill event(s) in StepId=31.batch.", Cause.MEMORY),
        ("Detected 1 oom_kill event in StepId=31.batch.", Cause.MEMORY),
        ("*** JOB 31 ON n1 CANCELLED AT 2025-01-01T00:00:00 DUE TO TIME LIMIT ***", Cause.TIME),
        ("*** JOB 31 ON n1 CANCELLED AT 2025-01-01T00:00:00 ***", None),
        ("StepId=310.batch exceeded memory limit (312 > 104), being killed", None),
    ],
)
def test_the_hosts_output_tells_why_this_element_died(line, cause):
    failed = ElementState(Phase.ENDED, "FAILED")
    assert slurm().explain(failed, "31", f"slurmstepd: error: {line}\n").cause is cause


def test_cancelling_takes_one_call_or_bounded_batches():
    backend = slurm()
    backend.cancel("12;far")
    backend.cancel("12", [3, 1, 2, 7])
    backend.cancel("12", range(0, 2400, 2))
    whole, some, *many = backend.transport.lines("scancel")
    assert (whole, some) == ("scancel --clusters=far 12", "scancel 12_[1-3,7]")
    assert [line.count(",") + 1 for line in many] == [500, 500, 200]


def test_cancelling_what_has_ended_is_no_error_but_silence_is():
    slurm({"scancel": refusal("scancel: error: Invalid job id specified")}).cancel("12")
    with pytest.raises(SchedulerBusy):
        slurm({"scancel": refusal("scancel: error: Socket timed out")}).cancel("12")


def test_withdrawing_holds_first_and_names_only_what_waited():
    ended = "12_0: Job has already finished\n"
    listing = "12|1|RUNNING|0|None|\n12|2-3|PENDING|0|JobHeldUser|\n"
    backend = slurm({"scontrol hold": refusal(ended), "squeue": listing})
    assert backend.withdraw("12") == [2, 3]
    programs = [command.words[0] for command in backend.transport.commands[-4:]]
    assert programs == ["scontrol", "squeue", "scancel", "scontrol"]
    assert backend.transport.lines("scontrol")[-1] == "scontrol release 12"

    again = refusal("12_1: No error\n(null): No error\n")  # after a driver that died halfway
    assert slurm({"scontrol hold": again, "squeue": listing}).withdraw("12") == [2, 3]

    unheld = slurm({"scontrol hold": refusal(ended + "12_2-3: Access/permission denied\n")})
    with pytest.raises(SchedulerBusy):
        unheld.withdraw("12")
    assert not unheld.transport.lines("scancel")


@pytest.mark.parametrize("said", ["scancel: error: denied", "error: denied"])
def test_a_failed_command_is_named_once(said):
    with pytest.raises(SchedulerBusy, match=r"^scancel: error: denied$"):
        slurm({"scancel": refusal(said)}).cancel("12")
