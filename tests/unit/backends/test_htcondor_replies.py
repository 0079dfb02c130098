"""The HTCondor backend against canned replies, for what the testbed cannot be made to say."""

import json

import pytest
from msgspec import structs

from swath.backends import (
    Cause,
    ElementState,
    Phase,
    Reply,
    Resources,
    SchedulerBusy,
    SchedulerError,
    SchedulerUnclear,
    Transfer,
)
from swath.backends.htcondor.backend import HTCondor, HTCondorOptions
from tests.support.canned import Canned, array_job, refusal

SITE = {
    "condor_submit -help": "",
    "condor_submit -terse": "7.0 - 7.2\n",
    "condor_config_val": "20000\n100000\n2147483647\ntrue\nexample.org\n",
    "condor_status": "",
    "condor_q": "",
    "condor_rm": "",
}
UNCOMMITTED = "ERROR: Failed to commit job submission into the queue.\n"


def pool(replies=(), **options):
    transport = Canned(SITE | dict(replies))
    backend = HTCondor(HTCondorOptions(**options), transport)
    backend.limits()
    transport.commands.clear()
    return backend, transport


def listing(*ads):
    return json.dumps(ads, indent=0) + "\n"


def proc(number=0, status=1, **attributes):
    return {"ClusterId": 7, "ProcId": number, "JobStatus": status, **attributes}


def state_of(ad, **options):
    backend, _ = pool({"condor_q": listing(ad)}, **options)
    return backend.states(["7"])["7"][0]


def job_with_script(**options):
    return structs.replace(array_job(**options), script_path="/store/script-1")


def description(job, replies=()):
    return pool(replies)[0].describe(job).splitlines()


@pytest.mark.parametrize(
    ("answer", "size", "jobs", "throttles"),
    [
        ("A notice.\n100\n500\n400\ntrue\nx\n", 100, 400, True),
        ("20000\n50\n2147483647\nfalse\nx\n", 50, 50, False),
        ("Not defined\n10 * 5000\n2147483647\nNot defined\nx\n", 20_000, 20_000, False),
    ],
)
def test_limits_come_from_the_schedd(answer, size, jobs, throttles):
    limits = pool({"condor_config_val": answer})[0].limits()
    assert (limits.array_size, limits.jobs, limits.throttles) == (size, jobs, throttles)


def test_a_schedd_that_is_down_does_not_count_as_answering():
    with pytest.raises(SchedulerBusy, match="Can't find address"):
        pool({"condor_config_val": refusal("Can't find address for this schedd")})


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (refusal("ERROR: Can't find address of local schedd"), SchedulerBusy),
        (refusal("ERROR: Failed to connect to local queue manager\nCEDAR:6001:"), SchedulerBusy),
        (refusal("Number of submitted jobs would exceed MAX_JOBS_SUBMITTED"), SchedulerBusy),
        (refusal("Number of submitted jobs would exceed MAX_JOBS_PER_SUBMISSION"), SchedulerBusy),
        (refusal(UNCOMMITTED), SchedulerUnclear),
        (Reply(0, "", ""), SchedulerUnclear),
        (refusal(UNCOMMITTED + "ERROR: one core only\n"), SchedulerError),
        (refusal("Failed to connect to local queue manager\nAUTHENTICATE:1003:"), SchedulerError),
        (refusal("ERROR: Parse error in expression"), SchedulerError),
    ],
)
def test_a_refusal_is_passing_unclear_or_lasting(reply, error):
    backend, _ = pool({"condor_submit -terse": reply})
    with pytest.raises(error) as raised:
        backend.submit(job_with_script())
    assert raised.type is error


def test_failed_authentication_is_passing_once_a_submission_has_worked():
    backend, transport = pool()
    backend.submit(job_with_script())
    complaint = "Failed to connect to local queue manager\nAUTHENTICATE:1003:"
    transport.replies["condor_submit -terse"] = refusal(complaint)
    with pytest.raises(SchedulerBusy):
        backend.submit(job_with_script())


def test_root_is_told_why_it_is_refused():
    backend, _ = pool({"condor_submit -terse": refusal("ERROR: Cannot allocate a cluster id")})
    with pytest.raises(SchedulerError, match="no jobs from root"):
        backend.submit(job_with_script())


@pytest.mark.parametrize(
    ("code", "subcode", "reason", "cause"),
    [
        (21, 102, "memory usage exceeded request_memory", Cause.MEMORY),
        (34, 0, "Job has gone over cgroup memory limit of 128 megabytes.", Cause.MEMORY),
        (26, 0, "ResidentSetSize is over the request", Cause.MEMORY),
        (34, 104, "Job has exceeded request_disk", None),
        (26, 0, "exceeded the maximum walltime", Cause.TIME),
        (46, 0, "The job exceeded allowed job duration of 3", Cause.TIME),
        (47, 0, "The job exceeded allowed execute duration of 3", Cause.TIME),
        (6, 2, "Failed to execute '/bin/bash'", Cause.START),
        (7, 2, "Failed to open standard output", Cause.START),
        (13, 2, "Transfer input files failure: /data/memory.csv", Cause.START),
        (12, 122, "Transfer output files failure: /data/runtime", Cause.OUTPUT),
        (99, 0, "a new kind of hold", None),
    ],
)
def test_a_held_proc_is_blocked_with_its_reason_and_cause(code, subcode, reason, cause):
    ad = proc(status=5, HoldReasonCode=code, HoldReasonSubCode=subcode, HoldReason=reason)
    assert state_of(ad) == ElementState(Phase.BLOCKED, f"HTCondor held it: {reason}", cause)


@pytest.mark.parametrize(
    ("ending", "words", "cause"),
    [
        ({"ExitCode": 97}, "exit status 97", Cause.START),
        ({"ExitCode": 127}, "transfer = true", Cause.START),
        ({"ExitCode": 1}, "exit status 1", None),
        ({"ExitCode": None, "ExitSignal": 9}, "killed by signal 9", None),
    ],
)
def test_an_element_that_ended_badly_stays_to_say_how(ending, words, cause):
    reason = "The job attribute OnExitHold expression 'ExitCode =!= 0' evaluated to TRUE"
    state = state_of(proc(status=5, HoldReasonCode=3, HoldReason=reason, **ending))
    assert (state.phase, state.cause) == (Phase.BLOCKED, cause)
    assert words in state.words


@pytest.mark.parametrize("status", [2, 3, 6, 7])
def test_a_proc_that_may_still_have_processes_is_running(status):
    assert state_of(proc(status=status)).phase is Phase.RUNNING


def test_an_evicted_proc_may_start_again_only_if_it_has_left_nothing():
    assert state_of(proc(NumJobStarts=1)).cause is Cause.LOST
    assert state_of(proc(NumJobStarts=1), transfer=True).phase is Phase.PENDING


def test_one_call_lists_every_cluster_and_the_procs_to_come():
    factory = {"JobMaterializeNextProcId": 3, "TotalSubmitProcs": 5}
    ads = listing(proc(2, 2, **factory), proc(0, 2, ClusterId=8, TotalSubmitProcs=9))
    backend, transport = pool({"condor_q": "A notice [of the site]\n" + ads})
    states = backend.states(["7", "8"])
    assert {job: sorted(elements) for job, elements in states.items()} == {"7": [2, 3, 4], "8": [0]}
    assert len(transport.commands) == 1


def test_a_broken_factory_blocks_its_procs_and_goes_with_them():
    factory = {"ClusterId": 7, "JobMaterializeNextProcId": 0, "TotalSubmitProcs": 1}
    factory |= {"JobMaterializePaused": -1, "JobMaterializePauseReason": "no digest"}
    backend, transport = pool({"condor_q -factory": listing(factory)})
    state = backend.states(["7"])["7"][0]
    assert state == ElementState(Phase.BLOCKED, "HTCondor cannot make it: no digest", Cause.START)
    backend.cancel("7", [0])
    assert "JobMaterializePaused =?= -1" in transport.lines("condor_rm")[0]


@pytest.mark.parametrize(
    "reply", [refusal("Failed to fetch ads"), listing(proc(), proc(1))[:-30], listing({"A": 1})]
)
def test_a_failed_or_cut_listing_never_means_that_jobs_are_gone(reply):
    with pytest.raises(SchedulerBusy):
        pool({"condor_q": reply})[0].states(["7"])


def test_scattered_elements_are_cancelled_in_bounded_batches():
    backend, transport = pool()
    backend.cancel("7", range(0, 2000, 2))
    lines = transport.lines("condor_rm")
    assert sum(line.count("ProcId >=") for line in lines) == 1000
    assert len(lines) == 5


def test_cancelling_fails_only_if_the_jobs_may_still_be_there():
    for gone in ("Couldn't find/remove all jobs in cluster 7", "There are no jobs in the queue"):
        pool({"condor_rm": refusal(gone)})[0].cancel("7")
    with pytest.raises(SchedulerBusy):
        pool({"condor_rm": refusal("Can't find address for schedd")})[0].cancel("7")


def test_the_history_is_read_once_for_all_that_died_in_a_cluster():
    removed = listing(*(proc(n, 3, RemoveReason="over the memory limit") for n in range(50)))
    backend, transport = pool({"condor_history": removed})
    gone = ElementState(Phase.ENDED, "it vanished")
    assert {backend.explain(gone, f"7.{n}", "").cause for n in range(50)} == {Cause.MEMORY}
    assert backend.explain(gone, "7.50", "") == gone
    assert len(transport.commands) == 1


def test_each_time_limit_is_the_one_that_htcondor_enforces():
    job = job_with_script(time=90)
    assert "allowed_job_duration = 150" in description(job)
    sent = structs.replace(job, transfer=Transfer("/store/out", ["script"], [["a"]], {}))
    assert "allowed_execute_duration = 150" in description(sent)


def test_a_schedd_without_factories_gets_none():
    job = job_with_script(size=1000)
    assert "max_idle = 50" in description(job)
    without = {"condor_config_val": "20000\n100000\n100000\nfalse\nx\n"}
    assert "idle" not in str(description(job, without)).lower()


def test_a_name_cannot_add_a_line_or_a_macro():
    lines = description(job_with_script(name="a\nqueue 9 $$(Memory) $ENV(HOME)\\"))
    assert "batch_name = a_queue 9 _$(DOLLAR)(Memory) $(DOLLAR)ENV(HOME)_" in lines


@pytest.mark.parametrize("folder", ["/a\nqueue/logs", "/a$$(Memory)/logs"])
def test_a_path_that_cannot_be_written_down_is_refused(folder):
    with pytest.raises(SchedulerError, match="Choose another --store"):
        description(job_with_script(folder=folder))


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (("request_memory", "=", "5"), "name=value"),
        (("-remote", "elsewhere"), "name=value"),
        (("a=1\nqueue",), "name=value"),
        (("a=1\\",), "name=value"),
        (("Executable=/bin/sh",), "needs to set Executable"),
        (("+JobFlavour=espresso",), """'\\+JobFlavour="espresso"'"""),
    ],
)
def test_cluster_options_that_would_go_wrong_are_refused(words, complaint):
    with pytest.raises(SchedulerError, match=complaint):
        pool()[0].check(Resources(cluster_options=words))


def test_cluster_options_come_last_so_that_they_win():
    words = ("-append", "request_cpus = 3", "+Want=true", "+Size=MY.RequestCpus")
    lines = description(job_with_script(cpus=2, cluster_options=words))
    assert lines[-6:-1] == ["request_cpus = 2", *words[1:], "queue 3"]


def test_only_a_pool_that_surely_shares_no_filesystem_is_refused():
    foreign = {"condor_status": listing({"FileSystemDomain": "node1"})}
    with pytest.raises(SchedulerError, match="transfer = true"):
        pool(foreign)[0].check(Resources())
    pool(foreign, transfer=True)[0].check(Resources())
    pool({"condor_status": refusal("no collector")})[0].check(Resources())
    mixed = listing({"FileSystemDomain": "node1"}, {"FileSystemDomain": "Example.org"})
    pool({"condor_status": mixed})[0].check(Resources())


def test_sizes_have_their_units():
    lines = description(job_with_script(memory=3 << 20, disk=1 << 20))
    assert {"request_memory = 3M", "request_disk = 1024K"} <= set(lines)


@pytest.mark.parametrize(
    ("attributes", "phase", "flags"),
    [
        ({"status": 2}, Phase.RUNNING, (False, False)),
        ({"status": 7}, Phase.RUNNING, (True, False)),
        ({"status": 2, "JobDisconnectedDate": 9}, Phase.UNREACHABLE, (False, False)),
        ({"status": 1}, Phase.BLOCKED, (False, False)),
        ({"status": 1, "JobDisconnectedDate": 9}, Phase.BLOCKED, (False, True)),
    ],
)
def test_a_proc_names_its_node_and_says_what_became_of_that(attributes, phase, flags):
    name = "LastRemoteHost" if attributes["status"] == 1 else "RemoteHost"
    state = state_of(proc(NumJobStarts=1, **{name: "slot1_2@n7.lab"}, **attributes))
    assert (state.phase, state.host) == (phase, "n7.lab")
    assert (state.suspended, state.host_failed) == flags


def node(name, cpus, domain="example.org"):
    sizes = {"TotalSlotCpus": cpus, "TotalSlotMemory": 1024 * cpus}
    return {"Machine": name, "FileSystemDomain": domain, **sizes}


def test_only_nodes_that_could_run_a_request_count_for_caps_and_for_avoiding():
    nodes = listing(node("a.lab", 8), node("b.lab", 2), node("c.lab", 64, "elsewhere"))
    backend, _ = pool({"condor_status": nodes})
    assert backend.nodes_to_avoid(Resources(cpus=2), ["a"]) == ["a.lab"]
    assert not backend.nodes_to_avoid(Resources(cpus=4), ["a"])
    assert (backend.caps(Resources()).cpus, backend.caps(Resources()).memory) == (8, 8 << 30)
    assert backend.caps(Resources(cpus=9)) is None
