"""What is particular to HTCondor, on the real thing, where the nodes see the store."""

import json
import re
import signal

import pytest
from msgspec import structs

from swath.backends import ArrayJob, Phase, Resources, SchedulerBusy
from swath.backends.htcondor.backend import HTCondor, HTCondorOptions
from tests.support.sites.htcondor import OVER_MEMORY, Pool
from tests.support.standins.connected import UsersShell
from tests.support.waiting import until

pytestmark = pytest.mark.on("htcondor")

GATED = "echo {} >> started; until [ -e gate ] || [ ! -e started ]; do sleep 0.1; done; echo {}"
TAG = "swath-0a1b2c3d-1"


@pytest.fixture
def backend(user):
    backend = HTCondor(HTCondorOptions(), UsersShell(user))
    backend.limits()
    return backend


def waiting_array(user, size, throttle=None, **resources):
    """Its elements run until they are removed."""
    script = user.write("script", "exec sleep 600\n")
    wants, folder = Resources(**resources), str(user.folder)
    return ArrayJob("waits", TAG, size, wants, "", {}, folder, throttle, script_path=str(script))


def in_phase(backend, job, phase):
    return {n for n, state in backend.states([job])[job].items() if state.phase is phase}


def test_two_thousand_commands_on_auto_are_a_few_clusters(site, user):
    commands = "".join(f"echo line {n}\n" for n in range(2000))
    done = user.swath("map", "--on", "auto", stdin=commands.encode())
    assert done.lines == [f"line {n}" for n in range(2000)]
    status = user.status()
    assert status["backend"] == "htcondor"
    first, last = int(status["jobs"][0]), int(status["jobs"][-1])
    assert len(status["jobs"]) == last - first + 1 <= 10
    assert len(user.stored()) <= 50
    assert not site.queued()
    assert not user.run("condor_q", "-factory", "-af", "ClusterId").lines


def test_every_resource_reaches_the_job(site, user, backend):
    flags = ["--cpus=2", "--memory=300M", "--disk=20M", "--time=10m", "--priority=-5"]
    flags += ["--account=physics", "--queue=short", "--name=$(Cluster) é"]
    flags += ["""--cluster-options='+Flavour = "a b"' +MaxRuntime=$(allowed_job_duration)"""]
    command = 'cat "$_CONDOR_JOB_AD"; echo "Threads = $OMP_NUM_THREADS" # {}'
    user.environment["OMP_NUM_THREADS"] = "64"
    done = site.map(*flags, "--count", "1", command)
    ad = dict(line.split(" = ", 1) for line in done.lines)
    expected = {
        "RequestCpus": "2",
        "RequestMemory": "300",
        "RequestDisk": "20480",
        "AllowedJobDuration": "660",
        "MaxRuntime": "660",
        "JobPrio": "-5",
        "AcctGroup": '"physics"',
        "Flavour": '"a b"',
        "JobBatchName": '"$(Cluster) é"',
        "JobNotification": "0",
        "Threads": "2",
    }
    assert {name: ad.get(name) for name in expected} == expected
    assert done.stderr.count("htcondor has no use for these settings: queue") == 1
    assert "OMP_NUM" not in ad["Environment"], "other users can read that"


def test_a_memory_hold_is_a_memory_failure_and_a_retry_may_ask_for_more(site, user):
    command = "[ $SWATH_ATTEMPT{} = 20 ] && echo $SWATH_MEMORY_MB || " + OVER_MEMORY
    flags = ("--memory", "100M,110M", "--retries", "1", "--group", "1")
    done = site.map(*flags, "--count", "2", command, code=1)
    assert done.lines == ["110"]
    assert "[1] (attempt 2) ran out of memory" in done.stderr
    assert "memory usage exceeded request_memory" in done.stderr
    assert not site.queued()


def test_a_hold_for_time_is_a_time_failure(site, user):
    flags = ("--cluster-options", "allowed_job_duration=3", "--count", "1")
    done = site.map(*flags, GATED, code=None)
    assert "exceeded allowed job duration" in done.stderr
    # On a busy machine the time may be up before the task has started.
    assert "[0] ran out of time" in done.stderr or not user.lines_of("started")
    assert not site.queued()


def test_an_evicted_element_does_not_repeat_its_finished_tasks(site, user):
    command = "echo {} >> ran; [ {} = 0 ] || { " + GATED + "; }"
    driver = site.start_map("--group", "2", "--count", "2", command)
    until(lambda: user.lines_of("started"))
    # With the driver stopped, HTCondor gets to start the element again.
    driver.send_signal(signal.SIGSTOP)
    try:
        user.run("condor_vacate_job", *site.queued())
        until(lambda: not site.queued() or user.lines_of("ran").count("0") > 1)
    finally:
        driver.send_signal(signal.SIGCONT)
    until(lambda: len(user.lines_of("started")) == 2)
    user.write("gate", "")
    assert user.finish(driver).lines == ["1"]
    assert user.lines_of("ran") == ["0", "1", "1"]
    assert not site.queued()


def test_a_sites_removal_is_explained_from_the_history(site, user):
    driver = site.start_map("--count", "1", GATED)
    until(lambda: user.lines_of("started"))
    user.run("condor_rm", "-reason", "over the wall time of this site", *site.queued())
    stderr = user.finish(driver, code=1).stderr
    assert "[0] ran out of time" in stderr
    assert "over the wall time of this site" in stderr


def test_nodes_that_do_not_see_the_store_stop_the_run_with_the_cure(site, user):
    # The testbed hides the folders of tests from a job that asks for transfer.
    flags = ("--cluster-options", "should_transfer_files=YES", "--group", "1")
    done = site.map(*flags, "--count", "3", "echo {}", code=2)
    assert "set transfer = true under [backend.htcondor]" in done.stderr
    assert not site.queued()


def test_a_failing_setup_is_reported_in_its_own_words(site, user):
    flags = ("--setup", "echo no such module >&2; false", "--group", "1")
    done = site.map(*flags, "--count", "3", "echo {}", code=2)
    assert "no such module" in done.stderr
    assert not site.queued()


def test_a_misspelt_command_is_refused_before_anything_is_submitted(site, user):
    done = site.map("--cluster-options", "reqest_memory=5", "--count", "1", "echo {}", code=2)
    assert "no use for 'reqest_memory = 5'" in done.stderr
    assert not user.status()["jobs"]


def test_a_request_that_no_node_can_meet_is_said(site, user):
    flags = ("--gpus", "a100:2", "--cpus", "2", "--cluster-options", "gpus_minimum_memory=10")
    driver = site.start_map(*flags, "--count", "1", "echo {}")
    assert b"no node in the pool has gpus = a100:2\n" in driver.stderr.readline()
    [ad] = json.loads(user.run("condor_q", "-json", *site.queued()).stdout)
    assert ad["RequestGPUs"] == 2
    names = ["NVIDIA A100-SXM4-40GB", "NVIDIA RTX A1000"]
    model = re.search(r'regexp\(.*"i"\)', ad["RequireGPUs"])[0]
    tests = [model.replace("DeviceName", f'"{name}"') for name in names]
    assert user.run("condor_q", *site.queued(), "-af", *tests).lines == ["true false"]
    driver.send_signal(2)
    user.finish(driver, code=130)
    assert not site.queued()


def test_procs_that_a_factory_has_yet_to_make_are_pending(site, user, backend):
    job = backend.submit(waiting_array(user, 5, throttle=2))
    assert backend.find(TAG) == job
    assert backend.find("swath-0a1b2c3d-2") is None
    until(lambda: in_phase(backend, job, Phase.RUNNING) == {0, 1})
    assert in_phase(backend, job, Phase.PENDING) == {2, 3, 4}
    backend.cancel(job, [0])
    until(lambda: in_phase(backend, job, Phase.RUNNING) == {1, 2})

    # Paused and with no procs, it is in no ordinary listing.
    user.run("condor_hold", "-constraint", f"ClusterId == {job} && ProcId is undefined")
    backend.cancel(job, [1, 2])
    until(lambda: not site.queued())
    assert backend.find(TAG) == job
    states = backend.states([job])[job]
    assert {n: (s.phase, s.notable) for n, s in states.items()} == dict.fromkeys(
        (3, 4), (Phase.PENDING, True)
    )
    backend.cancel(job)
    until(lambda: backend.states([job]) == {job: {}})
    backend.cancel(job)
    backend.cancel(job, [3])
    assert backend.withdraw(job) == []


@pytest.mark.parametrize("size", [5, 300], ids=["plain", "factory"])
def test_withdrawing_takes_all_that_waits_and_spares_what_runs(user, backend, size):
    job = backend.submit(waiting_array(user, size, cpus=4))
    until(lambda: in_phase(backend, job, Phase.RUNNING) == {0, 1})
    assert in_phase(backend, job, Phase.PENDING) == set(range(2, size))
    assert len(user.run("condor_q", job, "-af", "ProcId").lines) < 60
    assert backend.withdraw(job) == list(range(2, size))
    assert in_phase(backend, job, Phase.RUNNING) == {0, 1}
    assert not any(state.notable for state in backend.states([job])[job].values())
    assert set(backend.withdraw(job)) <= set(range(2, size))
    user.run("condor_release", "-all", code=None)
    backend.cancel(job, [0, 1])
    until(lambda: backend.find(TAG) is None)


def test_a_factory_keeps_more_waiting_as_more_have_started(site, user, backend):
    def made():
        return len(user.run("condor_q", job, "-af", "ProcId").lines)

    job = backend.submit(waiting_array(user, 300, cpus=1000))
    until(lambda: made() == 50)
    # Removed procs stand for started ones: 50 and 100 make 150, of which two thirds may wait.
    backend.cancel(job, range(50))
    until(lambda: made() > 90)


def test_a_full_queue_is_a_passing_refusal(user, backend):
    with Pool().configured("schedd", "MAX_JOBS_PER_OWNER", 2):
        with pytest.raises(SchedulerBusy, match="MAX_JOBS_PER_OWNER") as refusal:
            backend.submit(waiting_array(user, 3))
        assert refusal.type is SchedulerBusy
        assert backend.limits().jobs == 2


def test_a_dry_run_shows_the_description_and_writes_nothing(site, user):
    shown = site.map("--dry-run", "--memory", "1G", "--count", "3", "echo {}").stdout.decode()
    assert re.search(
        r"condor_submit .*^request_memory = 1024M\n.*^queue 3\nEND", shown, re.S | re.M
    )
    assert not list(user.folder.iterdir())


def test_a_site_that_demands_units_takes_memory_and_disk(site, user):
    user.environment["_CONDOR_SUBMIT_REQUEST_MISSING_UNITS"] = "error"
    assert site.map("--memory=200M", "--disk=1M", "echo", ":::", "a").lines == ["a"]


@pytest.mark.parametrize("options", [(), ('requirements = OpSys == "LINUX" || Cpus < 0',)])
def test_an_array_keeps_off_a_node_until_it_is_told_otherwise(user, backend, options):
    [node] = set(user.run("condor_status", "-af", "Machine").lines)
    array = waiting_array(user, 2, throttle=1, cluster_options=options)
    assert not backend.nodes_to_avoid(array.resources, [node])  # there is no other
    job = backend.submit(structs.replace(array, avoid=["other", node]))
    until(lambda: b"no match" in user.run("condor_q", job, "-af", "LastRejMatchReason").stdout)
    assert not in_phase(backend, job, Phase.RUNNING)
    backend.avoid(job, array.resources, ["other"])
    until(lambda: in_phase(backend, job, Phase.RUNNING) == {0})
    assert backend.states([job])[job][0].host == node
    backend.cancel(job, [0])
    until(lambda: in_phase(backend, job, Phase.RUNNING) == {1})  # made only after the change
    user.run("condor_suspend", f"{job}.1")
    until(lambda: backend.states([job])[job][1].suspended)
    user.run("condor_continue", f"{job}.1")
    backend.cancel(job)
    until(lambda: not backend.states([job])[job])
    backend.avoid(job, array.resources, [node])
