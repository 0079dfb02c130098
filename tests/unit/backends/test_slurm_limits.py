"""What the Slurm backend makes of a site's limits and nodes, from replies in Slurm's own form."""

import time

import pytest
from msgspec import structs

from swath.backends import (
    Cause,
    Gpus,
    Phase,
    Resources,
    SchedulerBusy,
    SchedulerError,
    SchedulerUnclear,
)
from swath.model.jobs import Machine
from swath.model.units import MIB
from swath.state.arrays import Array
from tests.support.canned import array_job, refusal
from tests.unit.backends.test_slurm_replies import FAILED, slurm

ASSOC_MGR = "scontrol --oneliner show assoc_mgr"
NODES = "scontrol --all --oneliner show nodes"
TABLE = "sacctmgr --noheader --parsable2 show"
CONFIG = {
    "MaxArraySize": 1001,
    "AccountingStorageType": "accounting_storage/slurmdbd",
    "AccountingStorageEnforce": "associations,limits,qos",
    "JobSubmitPlugins": "(null)",
    "DefMemPerCPU": 1000,
}


def node(name, cpus=8, memory=16000, more=""):
    usual = f"Gres=(null) NodeHostName={name} State=IDLE Partitions=main,whole"
    return f"NodeName={name} CPUTot={cpus} RealMemory={memory} {more} {usual}\n"


def site(*, queue="", qos="", mine="", lab="", row="||1.0||||||", config=(), replies=()):
    """The arguments are more fields of the default queue, of its QOS, and of the accounts."""
    settings = "".join(f"{key} = {value}\n" for key, value in (CONFIG | dict(config)).items())
    usual = {
        "scontrol show config": settings,
        "scontrol --all": f"PartitionName=main Default=YES MaxTime=04:00:00 {queue}\n"
        "PartitionName=whole MaxTime=UNLIMITED OverSubscribe=EXCLUSIVE\n",
        NODES: node("n1") + node("n2") + node("big", 32, 500_000, "Gres=gpu:a100:4(S:0)"),
        "sh": "ann\n\n\n\n",
        ASSOC_MGR: f"ClusterName=c Account=lab UserName= Partition= ParentAccount=root(1) {lab}\n"
        f"ClusterName=c Account=lab UserName=ann(7) Partition= DefAssoc=Yes {mine}\n"
        "ClusterName=c Account=lab UserName=ann(7) Partition=whole MaxSubmitJobs=9(0)\n"
        f"QOS=normal(1) UsageRaw=0.0 {qos} Account Limits=No Accounts User Limits=No Users\n",
        f"{TABLE} assoc": "lab|||normal\nlab|whole||normal\n",
        f"{TABLE} qos": f"normal|{row}\n",
    }
    return slurm(usual | dict(replies))


def caps(backend, line="", **resources):
    wants = Resources(cluster_options=tuple(line.split()), **resources)
    backend.check(wants)
    return backend.caps(wants)


def waiting(backend, reason, amounts="cpu=4,node=1", others="", partition="main"):
    row = f"12|0-3|PENDING|0|{reason}|n/a|0|55|{partition}|lab|normal|1:00:00|{amounts}|\n"
    backend.transport.replies["squeue"] = row + others
    return backend.states(["12"])["12"][0]


def test_the_limits_are_read_once_and_without_accounting_by_one_call():
    with_accounts, without = site(), site(config={"AccountingStorageType": "(null)"})
    for backend, count in ((with_accounts, 5), (without, 1)):
        backend.transport.commands.clear()
        for cpus in (1, 2, 3):
            caps(backend, cpus=cpus)
        assert len(backend.transport.commands) == count


@pytest.mark.parametrize(
    ("limits", "wants", "field", "value"),
    [
        ({}, {}, "time", 4 * 3600),
        ({"qos": "MaxWallPJ=10", "mine": "MaxWallPJ=5"}, {}, "time", 600),
        ({"qos": "MaxWallPJ=600"}, {}, "time", 4 * 3600),
        ({"qos": "MaxWallPJ=600", "row": "PartitionTimeLimit||1||||||"}, {}, "time", 36_000),
        ({"mine": "MaxWallPJ=5"}, {}, "default_time", 300),
        ({"queue": "DefaultTime=00:02:00"}, {}, "default_time", 120),
        ({"qos": "MaxTRESMinsPJ=cpu=100"}, {"cpus": 4}, "time", 25 * 60),
        ({"qos": "MaxTRESMinsPJ=cpu=100"}, {"time": 1200.0}, "cpus", 5),
        ({"qos": "MaxTRESMinsPJ=cpu=500"}, {}, "cpus", 2),  # for the queue's four hours
        ({"qos": "MaxTRESPN=cpu=4"}, {"whole_node": True}, "cpus", 4),
        ({"qos": "MaxTRESPJ=cpu=12"}, {"nodes": 2}, "cpus", 6),
        ({"qos": "MaxTRESPJ=billing=3"}, {}, "cpus", 3),
        ({"mine": "MaxTRESPN=mem=2500"}, {}, "cpus", 2),  # by the default memory of a core
        ({"queue": "MaxMemPerCPU=2000 MaxCPUsPerNode=3"}, {}, "memory", 6000 * MIB),
        ({"row": "||1|cpu=6,mem=4G|||||"}, {"memory": MIB}, "memory", 4096 * MIB),
        ({"row": "||1|cpu=6|||||"}, {"cpus": 2}, "running", 3),
        ({"row": "Relative||1|cpu=6|||||"}, {}, "cpus", 32),
        ({"qos": "MaxTRESPJ=gres/gpu:a100=2"}, {"gpus": Gpus(1, "a100")}, "gpus", 2),
        ({"qos": "7={MaxJobsPU=N(0) MaxSubmitJobsPU=6(2)}"}, {}, "jobs", 6),
        ({"row": "||1|||||50|", "mine": "MaxSubmitJobs=0(0)"}, {}, "jobs", 50),
        ({"lab": "GrpSubmitJobs=40(3) MaxSubmitJobs=1(0)"}, {}, "jobs", 40),
        ({"mine": "MaxTRESPJ=cpu=4", "row": "||1|||||||2.50"}, {}, "cpus", 10),
        ({}, {"queue": "whole"}, "jobs", 9),
        ({}, {"queue": "whole,main"}, "time", 4 * 3600),
        ({}, {"queue": "whole,main", "time": 20_000.0}, "time", None),
        ({}, {"line": "-t 30"}, "time", 1800),
        ({}, {}, "node", Machine(8, 16000 * MIB)),
        ({}, {"gpus": Gpus(1)}, "node", Machine(32, 500_000 * MIB, 4)),
        ({}, {"line": "-x big"}, "cpus", 8),
        ({"qos": "MinTRESPJ=cpu=4"}, {}, "least", Machine(4, 0)),
        ({}, {"queue": "whole"}, "whole_nodes", True),
        ({}, {"line": "-p whole --exclusive"}, "whole_nodes", False),
        ({"config": {"SelectType": "select/linear"}}, {}, "whole_nodes", True),
        ({"config": {"AccountingStorageEnforce": "qos"}, "qos": "MaxWallPJ=1"}, {}, "time", 14_400),
        ({"qos": "MaxWallPJ=10"}, {"line": "-M far"}, "time", None),
    ],
)
def test_how_far_a_request_may_grow(limits, wants, field, value):
    assert getattr(caps(site(**limits), **wants), field) == value


@pytest.mark.parametrize(
    ("limits", "wants", "words"),
    [
        ({"mine": "MaxWallPJ=5"}, {"time": 301.0}, "6m is over the 5m that your default account"),
        ({"qos": "MaxWallPJ=5", "queue": "DefaultTime=01:00:00"}, {}, "with no time gets 1h"),
        (
            {"row": "||1|cpu=2|||||"},
            {"cpus": 4},
            r"2 cores run at once for each user \(MaxTRESPerU",
        ),
        ({"qos": "MaxTRESPN=cpu=4"}, {"queue": "whole"}, "with whole nodes this job comes to 8"),
        ({"queue": "MaxNodes=2"}, {"nodes": 3}, "allows 2 nodes for one job"),
        ({"mine": "MaxSubmitJobs=0(0)"}, {}, "'lab' may submit no job"),
        ({"lab": "GrpJobs=0(0)"}, {}, "may run no job"),
        ({"lab": "GrpTRESMins=cpu=100(100)"}, {}, "spent 100 of its budget of 100 core-minutes"),
        (
            {
                "lab": "GrpTRESMins=cpu=100(90)",
                "config": {"AccountingStorageEnforce": "limits,safe"},
            },
            {"time": 1200.0},
            "this job comes to 20 core-minutes",
        ),
    ],
)
def test_what_can_never_start_is_refused_with_its_limit(limits, wants, words):
    with pytest.raises(SchedulerError, match=words):
        caps(site(**limits), **wants)


@pytest.mark.parametrize(
    "doubt",
    [
        {"config": {"JobSubmitPlugins": "lua"}},
        {"replies": {f"{TABLE} assoc": SchedulerUnclear("sacctmgr gave no answer in 4s")}},
        {"replies": {f"{TABLE} qos": refusal("sacctmgr: error: Connection refused")}},
    ],
)
def test_in_doubt_a_limit_bounds_growth_but_refuses_nothing(doubt):
    backend = site(qos="MaxWallPJ=10", **doubt)
    assert caps(backend).time == 600
    over = caps(backend, time=900.0)
    assert (over.time, over.seems_over, caps(backend).seems_over) == (900, True, False)


def test_a_site_that_hides_everything_takes_any_request():
    hidden = refusal("slurm_load error: Access/permission denied")
    backend = site(replies=dict.fromkeys(("scontrol --all", NODES, ASSOC_MGR), hidden))
    assert caps(backend, queue="secret", time=1e6).time is None
    assert backend.nodes_to_avoid(Resources(), ["n1"]) is None


def test_a_minimum_binds_the_element_and_not_one_task():
    backend = site(qos="MinTRESPJ=cpu=4")
    caps(backend, cpus=1)
    assert backend.submit(array_job(cpus=4)) == "12"
    assert backend.submit(array_job(cluster_options=("-n4",))) == "12"
    with pytest.raises(SchedulerError, match="at least 4 cores"):
        backend.submit(array_job(cpus=3))


def test_one_job_over_a_shared_limit_never_starts_and_a_real_cap_is_a_quiet_wait():
    backend = site(row="||1|cpu=4|||||")
    capped = waiting(backend, "QOSMaxCpuPerUserLimit")
    assert (capped.phase, capped.notable) == (Phase.PENDING, False)
    over = waiting(backend, "QOSMaxCpuPerUserLimit", "cpu=5,node=1", "9|N/A|RUNNING|0|None|\n")
    assert (over.phase, over.cause, over.lasting) == (Phase.BLOCKED, Cause.START, True)
    assert "this job comes to 5 cores" in over.words


def test_a_limit_that_cannot_be_read_is_named_once_nothing_has_run_for_long(monkeypatch):
    backend, now = site(replies={ASSOC_MGR: refusal("denied")}), time.monotonic()

    def is_notable(seconds, others=""):
        monkeypatch.setattr(time, "monotonic", lambda: now + seconds)
        return waiting(backend, "QOSMaxCpuPerUserLimit", others=others).notable

    running = "9|N/A|RUNNING|0|None|\n"
    assert [is_notable(0, running), is_notable(500, running), is_notable(501)] == [False] * 3
    assert is_notable(600)


@pytest.mark.parametrize(("lab", "notable"), [("GrpTRES=cpu=100(100)", False), ("", True)])
def test_so_is_an_accounts_limit_unless_it_is_known_to_fit(monkeypatch, lab, notable):
    backend, now = site(lab=lab), time.monotonic()
    waiting(backend, "AssocGrpCpuLimit")
    monkeypatch.setattr(time, "monotonic", lambda: now + 500)
    assert waiting(backend, "AssocGrpCpuLimit").notable is notable


def test_a_budget_that_recovers_is_named_and_waited_for():
    config = {"PriorityDecayHalfLife": "7-00:00:00"}
    backend = site(lab="GrpTRESMins=cpu=100(101)", config=config)
    caps(backend)
    state = waiting(backend, "AssocGrpCPUMinutesLimit")
    assert (state.phase, state.notable) == (Phase.PENDING, True)
    assert "spent 101" in state.words


def test_a_reason_that_holds_in_one_of_two_queues_is_only_a_wait():
    backend = site(queue="MaxTime=00:30:00")
    assert waiting(backend, "PartitionTimeLimit").lasting
    assert waiting(backend, "PartitionTimeLimit", partition="main,whole").phase is Phase.PENDING


@pytest.mark.parametrize(
    ("queue", "kind"), [("", SchedulerError), ("7|0|PENDING|0|x|", SchedulerBusy)]
)
def test_a_cap_that_refuses_a_users_only_job_lasts(queue, kind):
    capped = refusal(f"sbatch: error: AssocMaxSubmitJobLimit\n{FAILED}Job violates policy")
    with pytest.raises(kind, match="AssocMaxSubmitJobLimit"):
        slurm({"sbatch": capped, "squeue": queue}).submit(array_job())
    with pytest.raises(SchedulerBusy):  # a smaller array would pass
        slurm({"sbatch": capped, "squeue": queue, "sbatch --test-only": ""}).submit(array_job())


def test_a_request_that_no_node_meets_is_pointed_to_the_queues_that_do():
    nodes = node("n1") + node("big", 32, more="Partitions=large")
    backend = site(replies={NODES: nodes, "sbatch": refusal(f"{FAILED}More processors requested")})
    caps(backend, cpus=9)
    with pytest.raises(SchedulerError, match=r"1 node, with 8 cores.* one of: large"):
        backend.submit(array_job(cpus=9))


@pytest.mark.parametrize(
    ("limits", "memory", "word"),
    [
        ({}, None, "--mem=0M"),
        ({}, 1000 * MIB, "--mem=0M"),
        ({}, 20_000 * MIB, "--mem=500000M"),
        ({"queue": "MaxMemPerNode=12000"}, None, "--mem=12000M"),
    ],
)
def test_a_whole_node_comes_with_all_the_memory_that_is_allowed(limits, memory, word):
    backend = site(**limits)
    caps(backend)
    words = backend.describe(array_job(whole_node=True, memory=memory)).split()
    assert "--exclusive" in words
    assert [each for each in words if each.startswith("--mem")] == [word]


NAMED = (
    node("a", more="NodeHostName=alpha.example.org")
    + node("b", more="NodeHostName=10.0.0.2 AvailableFeatures=fast")
    + node("c", more="State=MIXED+DRAIN Reason=Prolog error [root@2025-01-01T00:00:00]")
    + node("d", 2, more="State=IDLE+POWERED_DOWN")
)


@pytest.mark.parametrize(
    ("hosts", "wants", "names"),
    [
        (["alpha", "stranger"], {}, ["a"]),
        (["alpha", "b"], {}, ["a", "b"]),
        (["alpha", "b"], {"cpus": 4}, []),
        (["alpha"], {"cpus": 4, "nodes": 2}, []),
        (["alpha"], {"cluster_options": ("-x", "b,d")}, []),
        (["b"], {"cluster_options": ("-Cfast",)}, []),
        (["alpha"], {"cluster_options": ("-w", "a")}, []),
        (["alpha"], {"cluster_options": ("--reservation=only_a",)}, []),
    ],
)
def test_hosts_are_avoided_only_if_another_node_can_run_the_request(hosts, wants, names):
    no_nodes = refusal("allocation failure: Requested node configuration is not available")
    backend = site(replies={NODES: NAMED, "sbatch --test-only": no_nodes})
    assert list(backend.nodes_to_avoid(Resources(**wants), hosts)) == names


def test_nodes_to_avoid_join_the_users_own():
    backend = site(replies={"scontrol update": refusal("Job is no longer pending execution")})
    job = structs.replace(array_job(cluster_options=("-x", "n[7-9]")), avoid=["a", "b"])
    assert backend.describe(job).endswith("'--exclude=n[7-9],a,b'")
    backend.avoid("12", job.resources, ["a"])
    assert backend.transport.lines("scontrol")[-1].endswith("JobId=12 ExcNodeList=n[7-9],a")


def test_an_element_is_on_the_host_that_its_node_stands_for():
    rows = "12|0|SUSPENDED|0|None|a|\n12|1|NODE_FAIL|0|NodeDown|b|\n12|2|PENDING|0|None|n/a|\n"
    states = site(replies={NODES: NAMED, "squeue": rows}).states(["12"])["12"].values()
    assert [(each.host, each.suspended, each.host_failed) for each in states] == [
        ("alpha.example.org", True, False),
        ("b", False, True),
        ("", False, False),
    ]


@pytest.mark.parametrize(
    ("row", "host", "cause"),
    [
        ("CANCELLED|0|None|c|0|5", "c", Cause.START),
        ("PENDING|0|launch failed requeued held|n/a|1|0", "c", Cause.START),
        ("CANCELLED|0|None|b|0|5", "b", None),
    ],
)
def test_a_failed_prolog_is_its_nodes_fault(row, host, cause):
    backend = site(replies={NODES: NAMED, "squeue": f"12|0|{row}|\n"})
    state = backend.states([backend.submit(array_job())])["12"][0]
    assert (state.host, state.cause, state.lasting) == (host, cause, False)


def test_an_element_that_was_requeued_says_so():
    rows = (
        "12|0|PENDING|0|BeginTime|n/a|1|5|\n12|1|COMPLETED|0|None|n1|2|\n12|2|PENDING|0|None|n/a|0|"
    )
    states = site(replies={"squeue": rows}).states(["12"])["12"].values()
    assert [each.requeued for each in states] == [True, True, False]


@pytest.mark.parametrize(
    ("kind", "queue", "row", "relays"),
    [
        ("none", "GraceTime=60", "|00:01:00|1||||||", False),
        ("partition_prio", "GraceTime=60 PreemptMode=CANCEL", "|00:00:00|1||||||", True),
        ("partition_prio", "GraceTime=60 PreemptMode=OFF", "|00:00:00|1||||||", False),
        ("qos", "GraceTime=0", "|00:01:00|1||||||", True),
        ("qos", "GraceTime=0", "|00:00:00|1||||||", False),
    ],
)
def test_only_a_job_with_a_grace_time_listens_for_its_preemption(kind, queue, row, relays):
    config = {"PreemptType": f"preempt/{kind}", "SLURM_VERSION": "23.11.1", "KillWait": "30 sec"}
    backend = site(queue=queue, row=row, config=config)
    caps(backend)
    assert bool(backend.signals(Resources()).relay) is relays


@pytest.mark.parametrize(("detached", "phase"), [(False, Phase.BLOCKED), (True, Phase.PENDING)])
def test_only_a_driver_gives_up_a_requeued_element(detached, phase):
    array = Array(1, "map", Resources(), 1, None, False, 0.0, may_requeue=detached)
    (element,) = array.with_groups([[0]]).elements
    listing = {"squeue": "12|0|PENDING|0|JobHeldUser|n/a|1|0|\n"}
    element.observe(site(replies=listing).states(["12"])["12"][0], 0.0, lags=False)
    assert (element.state.phase, element.state.host_failed) == (phase, not detached)
