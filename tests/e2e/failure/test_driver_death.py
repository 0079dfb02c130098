"""The driver is killed, or has a rival."""

import os
import signal
import subprocess

import pytest

from tests.support.needs import missing
from tests.support.waiting import until

WAIT = "until [ -e gate ] || [ ! -e ran ]; do sleep 0.1; done"
GATED = ("--resume", "-j", "3", "--count", "3", f"echo {{}} >> ran; {WAIT}; echo {{}}")


@pytest.mark.on("local", "slurm")
def test_four_kills_during_300_tasks_repeat_none_and_lose_none(site, user):
    command = f"echo {{}} >> ran; [ {{}} != 299 ] || {WAIT}; echo {{}}"
    words = ("--resume", "--group", "5", "--max-jobs", "8", "--count", "300", command)
    for progress in (1, 70, 140, 210):
        driver = site.start_map(*words, stdout=subprocess.DEVNULL)
        until(lambda: len(user.lines_of("ran")) >= progress)  # noqa: B023
        driver.kill()
        assert driver.wait() == -signal.SIGKILL
    assert user.status()["state"] == "abandoned"
    user.write("gate", "")
    expected = [str(n) for n in range(300)]
    assert site.map(*words).lines == expected
    assert sorted(user.lines_of("ran"), key=int) == expected
    assert not site.queued()


def test_a_lost_terminal_leaves_the_tasks_running_and_their_results_are_collected(site, user):
    driver = site.start_map(*GATED)
    until(lambda: len(user.lines_of("ran")) == 3)
    os.killpg(driver.pid, signal.SIGHUP)
    driver.wait()
    user.write("gate", "")
    until(lambda: not site.queued())
    assert user.status()["tasks"]["done"] == 3
    done = site.map(*GATED)
    assert (done.lines, len(user.lines_of("ran"))) == (["0", "1", "2"], 3)
    assert "(0 submissions)" in done.stderr


def test_a_second_driver_is_refused_and_the_first_goes_on(site, user):
    first = site.start_map(*GATED)
    until(lambda: user.lines_of("ran"))
    assert f"pid {first.pid} on {os.uname().nodename}" in site.map(*GATED, code=2).stderr
    user.write("gate", "")
    assert user.finish(first).lines == ["0", "1", "2"]


@pytest.mark.on("slurm")
def test_a_second_login_node_is_refused_while_the_driver_lives_and_adopts_afterwards(site, user):
    if user.run("unshare", "--uts", "true", code=None).code:
        missing("the right to make a namespace with another host name")
    rename = ("unshare", "--uts", "sh", "-c", 'hostname login2 && exec "$@"', "sh")
    from_login2 = (*rename, user.python, "-m", "swath", "map", "--on", "slurm", *GATED)
    first = site.start_map(*GATED)
    until(lambda: len(user.lines_of("ran")) == 3)
    assert f"pid {first.pid} on {os.uname().nodename}" in user.run(*from_login2, code=2).stderr
    first.kill()
    second = user.start(*from_login2)
    assert b"Waiting for a sign of that driver" in second.stderr.readline()
    assert b"taking over" in second.stderr.readline()
    user.write("gate", "")
    assert user.finish(second).lines == ["0", "1", "2"]
    assert (len(user.lines_of("ran")), user.status()["host"]) == (3, "login2")
