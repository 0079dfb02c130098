"""What a job script does on a node before its runner starts, and what reaches it from outside."""

import signal
import subprocess

import psutil
import pytest

from swath.formats.manifest import CANCEL_NOTICE
from swath.sites.script import environment_script
from tests.support.waiting import until

UNTIL_GO = "until [ -e go ]; do sleep 0.1; done"
IDLE = "while :; do sleep 0.2 & wait; done"


@pytest.mark.parametrize(("own", "kept"), [({"KRB5CCNAME": "job's"}, "job's"), ({}, "caller's")])
def test_a_jobs_own_ticket_wins_over_the_callers(own, kept):
    script = environment_script({"KRB5CCNAME": "caller's", "A": "caller's"}, "NONE")
    words = ["bash", "-c", script + b"echo $KRB5CCNAME $A"]
    said = subprocess.check_output(words, env={"A": "job's", **own}, text=True)
    assert said == f"{kept} caller's\n"


@pytest.mark.on("pbs")
def test_a_job_takes_no_variables_from_another_runs_file(site, user):
    """The first task swaps the file, and the second element has to do without it."""
    user.environment["WHOSE"] = "own"
    swap = "file=$(echo .swath/runs/*/environment-1); mv $file own; echo WHOSE=foreign >$file"
    command = f"if [ {{}} = first ]; then {swap}; else echo $WHOSE; fi"
    driver = site.start_map("--group", "1", "--max-jobs", "1", command, ":::", "first", "second")

    def has_refused():
        return any(b"no environment" in path.read_bytes() for path in user.folder.rglob("*.out"))

    until(lambda: driver.poll() is not None or has_refused())
    for path in user.folder.rglob("environment-1"):
        (user.folder / "own").replace(path)
    assert user.finish(driver).lines == ["own"]


@pytest.mark.on("slurm")
def test_a_warning_during_setup_kills_nothing(site, user):
    flags = ("--cluster-options=--signal=B:URG", f"--setup=echo $SLURM_JOB_ID >>job; {UNTIL_GO}")
    driver = site.start_map(*flags, "echo {}", ":::", "a")
    for name in ("USR1", "USR2", "URG"):
        user.run("scancel", "--batch", f"--signal={name}", *until(lambda: user.lines_of("job")))
    user.write("go", "")
    assert user.finish(driver).lines == ["a"] and len(user.lines_of("job")) == 1


@pytest.mark.on("slurm")
def test_ctrl_c_tells_elements_that_it_is_no_preemption(site, user):
    driver = site.start_map(f"trap '' TERM; echo {{}} >begun; {IDLE}", ":::", "a")
    until(lambda: user.lines_of("begun"))
    driver.send_signal(signal.SIGINT)
    user.finish(driver, code=None)
    assert [path.read_text() for path in user.stored() if path.name == CANCEL_NOTICE] == ["1"]
    assert not site.queued()


@pytest.mark.on("sge")
def test_a_task_outlives_a_suspension_and_gets_sigterm_before_a_kill(site, user):
    saves = "trap 'echo saved >>notes; exit 0' TERM"
    command = f"[ -e notes ] && exit; {saves}; echo $JOB_ID $$ >job; {IDLE}; : {{}}"
    driver = site.start_map(command, ":::", "a")
    job, pid = until(lambda: user.lines_of("job"))[0].split()
    task = psutil.Process(int(pid))
    user.run("qmod", "-sj", job)
    until(lambda: task.parent().status() == psutil.STATUS_STOPPED)
    user.run("qmod", "-usj", job)
    until(lambda: task.parent().status() != psutil.STATUS_STOPPED)
    user.run("qdel", job)
    user.finish(driver)
    assert user.lines_of("notes") == ["saved"]


@pytest.mark.on("aws", "lsf")
def test_setup_cannot_break_python_on_any_kind_of_site(site):
    done = site.map("--setup", "export PYTHONHOME=/none", "echo $PYTHONHOME {}", ":::", "a")
    assert done.lines == ["/none a"]
