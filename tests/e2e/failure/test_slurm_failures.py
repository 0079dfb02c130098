"""Real Slurm kills, cancels, requeues and restarts."""

import os
import signal
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest

from tests.support.needs import missing
from tests.support.waiting import until

pytestmark = pytest.mark.on("slurm")

# Two elements of three tasks. Each waits in its second task, which notes its job.
MIDWAY = (
    *("--group", "3", "--count", "6"),
    "echo {} >> ran; case {} in 2|3) echo {} ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID >> jobs; "
    "until [ -e gate ] || [ ! -e ran ]; do sleep 0.1; done; esac; echo {} $SWATH_ATTEMPT",
)
ALL_AT_FIRST_ATTEMPT = [f"{n} 1" for n in range(6)]
# Takes 400 MB, and keeps it until it is killed unless it was given as much.
HOG = f"""{sys.executable} -c 'import sys, time
data = b"x" * 400 * 2**20
time.sleep(600 * (int(sys.argv[1]) < 400))' $SWATH_MEMORY_MB"""


def start_and_wait_midway(site, user):
    driver = site.start_map(*MIDWAY)
    until(lambda: len(user.lines_of("jobs")) == 2)
    return driver, dict(map(str.split, user.lines_of("jobs")))


def test_two_tasks_killed_for_memory_get_more_and_their_neighbours_run_once(site, user):
    command = f"echo {{}} >> ran; case {{}} in 7|25) {HOG}; esac; echo $SWATH_MEMORY_MB; : {{}}"
    flags = ("--group", "20", "--memory", "150M,1G", "--retries", "1", "--count", "40")
    done = site.map(*flags, command)
    assert done.lines == ["1024" if n in (7, 25) else "150" for n in range(40)]
    assert Counter(user.lines_of("ran")) == {str(n): 1 + (n in (7, 25)) for n in range(40)}


def test_a_memory_kill_is_named_in_slurms_own_words(site):
    logged = "until grep -qs 'so far' .swath/runs/*/logs/*.log; do sleep 0.1; done"
    command = f"echo so far; {logged}; {HOG}; : {{}}"
    done = site.map("--memory", "150M", "--count", "1", command, code=1)
    assert "ran out of memory" in done.stderr
    assert "exceeded memory limit" in done.stderr
    assert done.lines == ["so far"]


@pytest.mark.parametrize("blow", [("scancel",), ("scontrol", "requeue")], ids=" ".join)
def test_an_element_that_is_taken_away_repeats_only_the_task_that_was_running(site, user, blow):
    driver, jobs = start_and_wait_midway(site, user)
    user.run(*blow, jobs["2"])
    until(lambda: len(user.lines_of("jobs")) == 3)
    user.write("gate", "")
    assert user.finish(driver).lines == ALL_AT_FIRST_ATTEMPT
    assert sorted(user.lines_of("ran")) == list("0122345")
    assert not site.queued()


def test_a_restart_of_the_controller_loses_nothing(site, user):
    pid_file = Path(user.environment["SLURM_CONF"]).with_name("slurmctld.pid")
    if os.getuid():
        missing("root, to restart slurmctld")
    driver, _ = start_and_wait_midway(site, user)
    controller = psutil.Process(int(pid_file.read_text()))
    controller.send_signal(signal.SIGTERM)
    try:
        until(lambda: not pid_file.exists() or not controller.is_running())
        assert b"waiting for the scheduler to answer" in driver.stderr.readline()
    finally:
        os.spawnvpe(os.P_WAIT, "sh", ["sh", "-c", "slurmctld >/dev/null 2>&1"], user.environment)
    user.write("gate", "")
    assert user.finish(driver).lines == ALL_AT_FIRST_ATTEMPT
    assert sorted(user.lines_of("ran")) == list("012345")
    until(lambda: not site.queued())
