"""Commands on hosts whose clocks differ. Here a host is a name and a shifted `time.time`."""

import json
import os
import time

import pytest

from tests.support.waiting import until

_ELSEWHERE = """\
import runpy, sys, time
import swath.store.leases, swath.store.volumes.folder as folder
host, skew, dates = sys.argv[1:4]
del sys.argv[1:4]
true = time.time
time.time = lambda: true() + int(skew)
time.time_ns = lambda: int(time.time() * 1e9)
swath.store.leases.this_host = lambda: host
folder.has_one_clock = lambda _: dates == "by the store"
runpy.run_module("swath", run_name="__main__")
"""
_UNTIL_GO = "echo {} >> started; until [ -e go ]; do sleep 0.1; done"
GATED = ("map", "--resume", "--name", "job", _UNTIL_GO, ":::", "1")
DAY = 86400
either_way = pytest.mark.parametrize("skew", [DAY, -DAY])


def start(user, host, skew, *words, dates="by the store"):
    return user.start(user.python, "-c", _ELSEWHERE, host, str(skew), dates, *words)


def run(user, host, skew, *words, code=0, dates="by the store"):
    return user.finish(start(user, host, skew, *words, dates=dates), code=code)


def state(user, skew, dates="by the store"):
    return json.loads(run(user, "other", skew, "status", "--json", dates=dates).stdout)["state"]


def date_back(user, seconds):
    for path in user.stored():
        os.utime(path, (time.time() - seconds,) * 2)


@pytest.fixture
def driver(user):
    driver = start(user, "login", 0, *GATED)
    until(lambda: user.lines_of("started"))
    yield driver
    user.write("go", "")


@either_way
def test_a_live_run_is_left_alone(user, driver, skew):
    assert state(user, skew) == state(user, skew, dates="by each host") == "running"
    run(user, "other", skew, "wait", "--timeout", "1s", code=124)
    assert "it has not ended" in run(user, "other", skew, "clean", "job", code=1).lines[0]
    assert "is live" in run(user, "other", skew, *GATED, code=2).stderr
    user.write("go", "")
    user.finish(driver)


def test_a_driver_whose_hosts_clock_is_set_back_is_still_known_there(user):
    driver = start(user, "login", -DAY, *GATED)
    until(lambda: user.lines_of("started"))
    assert "is live" in run(user, "login", 0, *GATED, code=2).stderr
    user.write("go", "")
    user.finish(driver)


@either_way
def test_the_stores_clock_tells_that_a_driver_is_long_dead(user, driver, skew):
    driver.kill()
    driver.wait()
    date_back(user, 600)
    assert state(user, skew) == "abandoned"
    assert "lost its driver" in run(user, "other", skew, "wait", code=2).stderr


def test_without_that_clock_a_dead_driver_is_awaited_once(user, driver):
    driver.kill()
    driver.wait()
    assert state(user, -DAY, dates="by each host") == "abandoned"
    never_sleeps = "import swath.transport.clock as c; c.Clock.sleep = None\n" + _ELSEWHERE
    done = user.run(user.python, "-c", never_sleeps, "other", str(-DAY), "", "status", "--all")
    assert "abandoned" in done.lines[1]


def test_the_latest_run_is_the_one_that_began_last(user):
    for name, skew in (("c", DAY), ("b", 0), ("a", -DAY)):
        run(user, "login", skew, "map", "--name", name, "true", ":::", "1")
        assert user.status()["name"] == name
    assert [line.split()[0] for line in user.swath("status", "--all").lines[1:]] == ["c", "b", "a"]


def test_the_result_that_was_made_last_is_reused(user):
    words = ("cat {}", ":::", "file")
    for text, skew in (("earlier", DAY), ("later", 0)):
        user.write("file", text)
        run(user, "login", skew, "map", *words)
    user.write("file", "not run again")
    assert user.swath("map", "--resume", *words).stdout == b"later"


@either_way
@pytest.mark.parametrize("command", ["map", "submit"])
def test_clean_takes_a_runs_age_from_the_store(user, skew, command):
    run(user, "login", skew, command, "--name", "job", "true", ":::", "1")
    user.swath("wait")
    words = ("clean", "--json", "--dry-run", "--older-than", "1h")
    assert json.loads(run(user, "other", -skew, *words).stdout)["removed"] == []
    date_back(user, 7200)
    if command == "submit":  # as if somebody had only just looked
        (user.folder / ".swath/runs/job@1/journal-2").touch()
    assert json.loads(run(user, "other", -skew, *words).stdout)["removed"] == ["job@1"]
