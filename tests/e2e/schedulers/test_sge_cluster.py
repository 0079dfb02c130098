"""The traps of Grid Engine, on the real thing."""

import re
import shutil
import sys
from contextlib import contextmanager
from shlex import quote

import pytest
from msgspec import structs

from swath.backends import Phase, Resources, SchedulerError
from swath.backends.sge.backend import GridEngine
from swath.backends.sge.vocabulary import GridEngineOptions
from tests.support.canned import array_job
from tests.support.standins.connected import UsersShell
from tests.support.waiting import until

pytestmark = pytest.mark.on("sge")


@pytest.fixture
def backend(user):
    backend = GridEngine(GridEngineOptions(), UsersShell(user))
    backend.limits()
    return backend


def waiting_array(**resources):
    job = array_job(size=1, folder="", **resources)
    return structs.replace(job, script="#!/bin/bash\nexec sleep 600\n")


@contextmanager
def configured(site, user, change, undo):
    """With the cluster changed by a shell command, which is undone once no job is left."""
    try:
        user.run("bash", "-ec", change)
        yield
    finally:
        user.run("qdel", "-u", "*", code=None)
        until(lambda: not site.queued())
        user.run("bash", "-c", undo)


def test_two_thousand_commands_find_the_scheduler_and_come_back_in_order(site, user):
    commands = "".join(f"echo hello {n}\n" for n in range(2000))
    done = user.swath("map", "--on", "auto", stdin=commands.encode())
    assert done.lines == [f"hello {n}" for n in range(2000)]
    status = user.status()
    assert status["backend"] == "sge"
    assert len(status["jobs"]) <= 10
    assert len(user.stored()) <= 50
    assert not site.queued()


def test_memory_is_for_the_whole_task_though_it_is_asked_for_each_slot(site):
    done = site.map("--cpus", "2", "--memory", "600M", "echo $NSLOTS $PE; ulimit {}", ":::", "-v")
    assert done.lines == ["2 smp", str(600 * 1024)]


def test_a_measured_resource_such_as_free_memory_is_not_refused(site, user):
    user.write("swath.toml", '[backend.sge]\nmemory_resource = "mem_free"\n')
    assert site.map("--memory", "10M", "ulimit {}", ":::", "-v").lines == ["unlimited"]


def test_kills_for_time_and_for_memory_are_told_apart(site, user):
    done = site.map("--cluster-options", "-l h_rt=4", "sleep {}", ":::", "600", code=1)
    assert "ran out of time: qmaster enforced" in done.stderr
    # One process alone would only be refused its memory.
    user.write("hog.py", "import time\nheld = bytearray(120 << 20)\ntime.sleep(600)\n")
    command = f"for n in 1 2 3; do {sys.executable} -S {{}} & done; wait"
    done = site.map("--memory", "250M", "--time", "1h", command, ":::", "hog.py", code=1)
    assert "ran out of memory: qmaster enforced" in done.stderr


def test_eqw_is_reported_with_its_reason_and_cleared_away(site):
    done = site.map("--cluster-options", "-o /nonexistent/x", "--count", "4", "echo", code=2)
    assert """Eqw: can't open output file "/nonexistent/x": No such file""" in done.stderr
    assert not site.queued()


def test_an_element_that_exits_99_does_not_run_again(site, user):
    setup = "echo $JOB_ID.$SGE_TASK_ID >> began; [ -e once ] || { touch once; exit 99; }"
    assert site.map("--setup", setup, "echo", ":::", "a").lines == ["a"]
    assert len(set(user.lines_of("began"))) == len(user.lines_of("began")) == 2


def test_a_request_that_no_queue_suits_is_said_to_wait(site, user):
    driver = site.start_map("--cpus", "500", "echo", ":::", "a")
    assert b"no suitable queues" in driver.stderr.readline()
    driver.send_signal(2)
    user.finish(driver, code=130)
    assert not site.queued()


def test_the_callers_variables_are_hidden_and_the_schedulers_own_win(site, user):
    user.environment |= {"TOKEN": "open-sesame", "JOB_ID": "7777", "NSLOTS": "64"}
    done = site.map("echo $TOKEN $NSLOTS; qstat -j $JOB_ID # {}", ":::", "a")
    assert done.lines[0] == "open-sesame 1"
    details = "\n".join(done.lines[1:])
    assert "job_name" in details
    assert "open-sesame" not in details


def test_default_options_and_directives_change_nothing_that_swath_relies_on(site, user, home):
    user.write(".sge_request", "-cwd -b y -terse -m ea -S /bin/false -j n\n")
    (home / ".sge_qstat").write_text("-s p -u nobody\n")
    user.environment["HOME"] = str(home)
    command = "qstat -s a -j $JOB_ID > details; sleep {}"
    driver = site.start_map("--setup", ":\n#$ -q nowhere", command, ":::", "600")
    until(lambda: any("scheduling info" in line for line in user.lines_of("details")))
    assert not any(line.startswith("mail_options") for line in user.lines_of("details"))
    driver.send_signal(2)
    user.finish(driver, code=130)
    (home / ".sge_qstat").unlink()
    assert not site.queued()
    assert {path.name for path in user.folder.iterdir()} == {".sge_request", ".swath", "details"}


def test_a_job_whose_submission_timed_out_is_found_and_not_submitted_again(site, user):
    real = shutil.which("qsub", path=user.environment["PATH"])
    words = "error: failed receiving gdi request response for mid=1"
    lossy = f"#!/bin/sh\n{real} \"$@\" >> submitted\necho '{words}' >&2\nexit 1\n"
    user.write("bin/qsub", lossy).chmod(0o755)
    user.environment["PATH"] = f"{user.folder}/bin:{user.environment['PATH']}"
    assert site.map("sleep 2; echo", ":::", "a").lines == ["a"]
    submitted = re.findall(r"job-array (\d+)", "\n".join(user.lines_of("submitted")))
    assert user.status()["jobs"] == submitted


def test_no_more_tasks_run_at_once_than_were_allowed(site, user):
    command = "echo 1 >> steps; sleep 0.3; echo -1 >> steps # {}"
    site.map("-j", "2", "--group", "1", "--count", "6", command)
    steps = [int(line) for line in user.lines_of("steps")]
    assert len(steps) == 12
    assert max(sum(steps[:end]) for end in range(12)) <= 2


def test_an_array_keeps_off_a_host_until_it_is_told_otherwise(user, backend):
    array = waiting_array(time=600, cluster_options=("-l", "h=local*"))
    assert backend.nodes_to_avoid(array.resources, ["localhost"]) == ()  # there is no other
    job = backend.submit(structs.replace(array, avoid=["localhost"]))
    assert "no suitable queues" in backend.states([job])[job][0].words
    backend.avoid(job, array.resources, ["other"])
    until(lambda: backend.states([job])[job][0].phase is Phase.RUNNING)
    assert backend.states([job])[job][0].host == "localhost"
    assert b"h_rt=600" in user.run("qstat", "-j", job).stdout
    user.run("qmod", "-sj", job)
    assert backend.states([job])[job][0].suspended
    user.run("qmod", "-usj", job)


def test_a_group_that_a_quota_would_keep_waiting_is_refused(site, user, backend):
    user.write("quota", "{\nname test\nenabled TRUE\nlimit users {*} to slots=2\n}\n")
    with configured(site, user, "qconf -Arqs quota", "qconf -drqs test"):
        backend.check(Resources(cpus=2))
        with pytest.raises(SchedulerError, match=r"several tasks together \(-pe smp 4\)"):
            backend.submit(waiting_array(cpus=4))
        assert not site.queued()


def test_a_whole_node_is_all_the_slots_of_an_exclusive_host(site, user, backend):
    change = """qconf -sc > before; { cat before; echo own own BOOL EXCL YES YES 0 0; } > after
        qconf -Mc after; qconf -aattr exechost complex_values own=true localhost"""
    undo = "qconf -dattr exechost complex_values own=true localhost; qconf -Mc before"
    with configured(site, user, change, undo):
        script = f"#!/bin/bash\necho $NSLOTS $(ulimit -v) > {quote(str(user.folder))}/size\n"
        array = waiting_array(whole_node=True, cpus=2, memory=400 << 20)
        backend.submit(structs.replace(array, script=script))
        until(lambda: user.lines_of("size"))
        slots = backend.caps(Resources()).cpus
        assert user.lines_of("size") == [f"{slots} {slots * 200 * 1024}"]
