"""The traps of OpenPBS and PBS Pro alone."""

import re

import pytest
from msgspec import structs

from swath.backends import (
    Cause,
    ElementState,
    Gpus,
    Phase,
    Reply,
    Resources,
    SchedulerError,
    SchedulerUnclear,
)
from swath.model.jobs import Dependency, Machine, Until
from tests.support.canned import TAG, array_job, refusal
from tests.support.standins.direct import direct
from tests.support.standins.pbs_family import USER

GIB = 1 << 30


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
def test_a_request_that_no_present_node_fits_waits_with_the_whole_reason(pbs, size):
    (state,) = set(pbs.states(pbs.submit(cpus=99, size=size)).values())
    assert (state.phase, state.notable) == (Phase.PENDING, True)
    assert "ncpus (R: 99 A: 4 T: 4). Unless the site adds nodes" in state.words  # qstat folds it


@pytest.mark.on("pbs")
def test_a_job_that_can_never_run_does_once_the_cluster_has_grown(site, user):
    driver = site.start_map("--cpus", "99", "echo", ":::", "a")
    assert b"Can Never Run" in driver.stderr.readline()
    [job] = site.scheduler.live_jobs()
    job.comment = ""
    assert user.finish(driver).lines == ["a"]
    assert len(site.scheduler.jobs) == 1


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


def test_a_task_on_several_nodes_gets_a_chunk_on_each(pbs):
    pbs.submit(nodes=3, cpus=2, memory=GIB)
    assert pbs.last.resources["select"] == "3:ncpus=2:mem=1024mb"
    assert pbs.last.resources["place"] == "scatter"
    pbs.submit(nodes=2, cluster_options=("-l", "place=scatter:excl"))
    assert (pbs.last.resources["select"], pbs.last.resources["place"]) == ("2", "scatter:excl")
    with pytest.raises(SchedulerError, match="Add scatter to it"):
        pbs.submit(nodes=2, cluster_options=("-l", "place=pack"))


@pytest.mark.parametrize(
    ("wants", "settings", "select"),
    [
        ({}, {}, "1:ncpus=3:mem=8191mb"),
        ({"memory": 9 * GIB}, {}, "1:ncpus=4:mem=65536mb"),
        ({"gpus": Gpus(1)}, {}, "1:ncpus=4:mem=65536mb:ngpus=4"),
        ({}, {"chunk": "model=rome"}, "1:ncpus=4:mem=65536mb:model=rome"),
        ({"queue": "short"}, {}, "1:ncpus=2:mem=1024mb"),
        ({"cpus": 99}, {}, "1:ncpus=99"),
    ],
)
def test_a_whole_node_is_all_of_the_usual_one_that_suits(pbs, wants, settings, select):
    pbs.scheduler.resource_names |= {"ngpus", "model"}
    pbs.scheduler.nodes = [
        {"ncpus": 4, "mem": "64gb", "ngpus": 4, "model": "milan,rome"},
        {"ncpus": 3, "mem": "8388608kb"},
        {"ncpus": 3, "mem": "8388500kb"},
        {"ncpus": 3},
        {"ncpus": 2, "mem": "1gb", "queue": "short"},
    ]
    pbs.connect(**settings)
    pbs.submit(whole_node=True, **wants)
    assert (pbs.last.resources["select"], pbs.last.resources["place"]) == (select, "exclhost")


def test_nodes_are_listed_only_for_a_whole_one(pbs):
    pbs.submit()
    assert ["pbsnodes", "-a"] not in pbs.scheduler.calls
    pbs.submit(whole_node=True)
    assert pbs.backend.caps(Resources(whole_node=True)).node == Machine(4, 8 * GIB)


@pytest.mark.parametrize(
    ("limit", "options", "most"),
    [
        ("[u:PBS_GENERIC=9]", (), 9),
        (f"[u:{USER}=20],[u:PBS_GENERIC=9]", (), 20),
        ("[u:somebody=2],[o:PBS_ALL=30]", (), 30),
        ("[p:lab=5],[u:PBS_GENERIC=9]", (), 9),
        ("[p:lab=5],[u:PBS_GENERIC=9]", ("-P", "lab"), 5),
    ],
)
def test_limits_on_a_user_or_project_hold_in_their_own_queue(pbs, limit, options, most):
    pbs.scheduler.limits["short"] = {"max_queued": limit, "max_run_res.ncpus": limit}
    wants = Resources(cluster_options=("-q", "short", *options))
    pbs.backend.check(wants)
    asked = len(pbs.scheduler.calls)
    assert (pbs.backend.caps(wants).jobs, pbs.backend.caps(wants).cpus) == (most, most)
    assert pbs.backend.caps(Resources()).jobs is None
    assert len(pbs.scheduler.calls) == asked


def test_a_failure_early_in_a_chain_does_not_remove_what_waits_for_any_end(pbs):
    def after(job, until):
        return pbs.queue(structs.replace(array_job(folder=""), after=[Dependency(job, until)]))

    after(after(pbs.submit("false"), Until.SUCCESS), Until.END)
    last = pbs.last
    pbs.run("true")
    assert all(element.succeeded for element in last.elements)


def test_a_request_that_only_several_nodes_together_could_meet_is_said_to_wait(pbs):
    pbs.scheduler.nodes = [{"ncpus": 4}, {"ncpus": 5}]
    busy, too_large = (pbs.states(pbs.submit(cpus=cpus))[0] for cpus in (5, 6))
    assert (busy.notable, too_large.notable) == (False, True)
    assert too_large.words.startswith("no node is large enough for select=1:ncpus=6")
    assert pbs.scheduler.calls.count(["pbsnodes", "-a"]) == 1


def test_the_largest_node_caps_a_pack_but_never_refuses_a_task(pbs):
    pbs.backend.check(Resources(whole_node=True))  # which has the nodes read
    assert pbs.backend.caps(Resources()).cpus == 4
    pbs.submit(cpus=99)
