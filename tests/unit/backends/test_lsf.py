"""The traps of LSF and OpenLava alone."""

import pytest
from msgspec import structs

from swath.backends import (
    Cause,
    Gpus,
    Phase,
    Reply,
    Resources,
    SchedulerBusy,
    SchedulerError,
    SchedulerUnclear,
)
from swath.model.errors import SwathError
from tests.support.canned import TAG, array_job
from tests.support.standins.direct import direct

GIB = 1 << 30


@pytest.fixture
def lsf(tmp_path):
    with direct("lsf", tmp_path) as lsf:
        yield lsf


@pytest.fixture(params=["ibm", "openlava"])
def either(lsf, request):
    lsf.scheduler.is_openlava = request.param == "openlava"
    return lsf


def test_every_resource_reaches_the_job(lsf):
    lsf.scheduler.most_priority = 100
    names = {"queue": "short", "account": "lab", "priority": 7}
    lsf.submit(cpus=4, memory=2 * GIB, disk=GIB, gpus=Gpus(2, "a100"), time=61, throttle=2, **names)
    assert lsf.last.options == {
        "-J": f"run.{TAG}[1-3]%2",
        "-o": "/dev/null",
        "-n": "4",
        "-R": "span[hosts=1] rusage[mem=2048MB:tmp=1024MB]",
        "-M": "2048MB",
        "-W": "2",
        "-gpu": "num=2:j_exclusive=yes:gmodel=a100",
        "-q": "short",
        "-P": "lab",
        "-sp": "57",
        "-rn": "",
    }
    assert not lsf.backend.unsupported


@pytest.mark.parametrize(
    ("settings", "limit", "reservation"),
    [
        ({"memory_limit": "slot"}, "1536MB", "6144MB"),
        ({"memory_reservation": "slot"}, "6144MB", "1536MB"),
        ({"memory_unit": "KB"}, "6291456", "6144"),
        ({"memory_unit": "MB"}, "6144", "6144"),
        ({"memory_unit": "GB", "memory_limit": "slot"}, "2", "6"),
    ],
)
def test_memory_follows_the_sites_settings(lsf, settings, limit, reservation):
    lsf.connect(**settings)
    lsf.submit(cpus=4, memory=6 * GIB)
    assert lsf.last.options["-M"] == limit
    assert lsf.last.options["-R"].endswith(f"rusage[mem={reservation}]")


def test_gpus_are_not_multiplied_where_reservations_are(lsf):
    lsf.connect(memory_reservation="slot")
    lsf.submit(cpus=4, gpus=Gpus(1))
    assert lsf.last.options["-gpu"].startswith("num=1/host:")


def test_a_wrong_setting_is_named(lsf):
    with pytest.raises(SwathError, match="memory_limit"):
        lsf.connect(memory_limit="core")


def test_openlava_gets_bare_numbers_and_says_what_it_cannot_express(lsf):
    lsf.scheduler.is_openlava = True
    lsf.submit(memory=GIB, gpus=Gpus(1), priority=3)
    assert (lsf.last.options["-M"], lsf.last.options["-R"]) == ("1048576", "rusage[mem=1024]")
    assert lsf.backend.unsupported == {"gpus", "priority"}


@pytest.mark.parametrize(("priority", "sent"), [(None, None), (-999, "1"), (999, "100")])
def test_priority_is_sent_only_on_request_and_within_range(lsf, priority, sent):
    lsf.scheduler.most_priority = 100
    lsf.submit(priority=priority)
    assert lsf.last.options.get("-sp") == sent


@pytest.mark.parametrize("variable", ["BSUB_QUIET", "BSUB_STDERR"])
def test_the_callers_variables_do_not_hide_the_id(lsf, variable):
    lsf.transport.environment[variable] = "1"
    assert lsf.submit() == "101"


def test_quoted_text_is_no_directive(lsf):
    lsf.run("echo 'a\n#BSUB -q none\n'", size=1)
    assert lsf.output == "a\n#BSUB -q none\n\n"


@pytest.mark.on("lsf")
def test_tasks_get_the_callers_functions_and_none_of_our_variables(site, user):
    user.environment["BASH_FUNC_module%%"] = "() { echo loaded $1; }"
    assert site.map("module {}$LSB_NTRIES", ":::", "bwa").lines == ["loaded bwa"]


def test_only_done_and_exit_are_final(either):
    phases = {
        **dict.fromkeys(("PEND", "PSUSP", "WAIT", "PROV"), Phase.PENDING),
        **dict.fromkeys(("RUN", "USUSP", "SSUSP"), Phase.RUNNING),
        **dict.fromkeys(("UNKWN", "ZOMBI"), Phase.UNREACHABLE),
        **dict.fromkeys(("DONE", "EXIT"), Phase.ENDED),
    }
    job = either.submit(size=len(phases))
    for element, name in zip(either.last.elements, phases, strict=True):
        element.shown_as = name
    assert [state.phase for state in either.states(job).values()] == list(phases.values())


@pytest.mark.parametrize("status", [0, 255])
def test_nothing_found_goes_by_the_text(either, status):
    either.scheduler.not_found_status = status
    assert either.backend.find(TAG) is None
    assert either.states("7") == {}
    either.transport.replies.append(Reply(status, "", "LSF is down. Please wait ...\n"))
    with pytest.raises(SchedulerBusy):
        either.states("7")


def test_a_job_that_has_ended_is_found(either):
    assert either.run("true") == either.backend.find(TAG)


@pytest.mark.parametrize(
    "row",
    ["7[2]|2|RUN|2*n1:n2|-|-", "7[2]    alice   RUN   normal  login  2*n1:n2  a[2] Dec 25 10:52"],
)
def test_an_id_may_carry_the_index(lsf, row):
    lsf.connect()
    lsf.transport.replies.append(Reply(0, f"Welcome\n{row}\n", ""))
    state = lsf.states("7")[1]
    assert (state.phase, state.host) == (Phase.RUNNING, "n1")


def test_a_row_that_cannot_be_read_is_no_answer(lsf):
    lsf.connect()
    lsf.transport.replies.append(Reply(0, "7 RUN\n", ""))
    with pytest.raises(SchedulerUnclear):
        lsf.states("7")


@pytest.mark.parametrize(("reason", "failed"), [("TERM_PREEMPT", False), ("TERM_ZOMBIE", True)])
def test_preemption_and_a_failed_host_are_losses(lsf, reason, failed):
    lsf.connect()
    lsf.transport.replies.append(Reply(0, f"7|1|EXIT|n1|130|{reason}: words\n", ""))
    state = lsf.states("7")[0]
    assert (state.cause, state.host, state.host_failed) == (Cause.LOST, "n1", failed)


def test_a_task_on_several_nodes_has_its_cores_on_each(lsf):
    lsf.submit(nodes=2, cpus=2, memory=GIB)
    options = lsf.last.options
    assert (options["-n"], options["-M"]) == ("4", "2048MB")
    assert options["-R"] == "span[ptile=2] rusage[mem=1024MB]"


def test_a_queues_limits_on_slots_and_memory_are_caps(lsf):
    limits = "\n TASKLIMIT\n 1 2 3\n\n FILELIMIT MEMLIMIT SWAPLIMIT\n  900 K    1.5 G    9 G\n"
    lsf.scheduler.queue_text["normal"] = limits
    caps = lsf.backend.caps(Resources())
    assert (caps.cpus, caps.memory) == (3, 1.5 * GIB)
    with pytest.raises(SchedulerError, match="cpus = 4 is over the 3 that the default queue"):
        lsf.submit(cpus=4)


def test_hosts_are_avoided_beside_the_users_own_demands(lsf):
    lsf.scheduler.hosts |= {"node2.lab": "closed_Full"}
    wants = {"cpus": 2, "cluster_options": ("-R", "select[avx]")}
    assert lsf.backend.nodes_to_avoid(Resources(**wants), ["node2"]) == ["node2.lab"]
    job = lsf.queue(structs.replace(array_job(**wants), avoid=["node2.lab"]))
    assert lsf.last.options["-R"] == "select[hname!='node2.lab'] span[hosts=1] select[avx]"
    lsf.backend.avoid(job, Resources(**wants), ["a", "b"])
    assert lsf.last.options["-R"] == "select[hname!='a' && hname!='b'] span[hosts=1] select[avx]"


@pytest.mark.parametrize(
    "wants",
    [
        {"queue": "short"},
        {"nodes": 2},
        {"cluster_options": ("-m", "node1 node3")},
        {"cluster_options": ("-R", "select[hname!=node2]")},
    ],
)
def test_no_host_is_avoided_if_no_other_would_do(lsf, wants):
    lsf.scheduler.hosts |= {"node2": "ok", "node3": "unavail"}
    lsf.scheduler.queue_text["short"] = "HOSTS:  node1+2 node3\n"
    assert lsf.backend.nodes_to_avoid(Resources(), ["node1"]) == ["node1"]
    assert lsf.backend.nodes_to_avoid(Resources(**wants), ["node1"]) == []
