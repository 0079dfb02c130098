"""`swath submit`, `wait` and `cancel` as people type them, and on runs that have a driver."""

import pytest

from tests.support.chains import GATED
from tests.support.waiting import until


def test_standard_input_is_read_only_when_asked_for(user):
    user.swath("submit", "cat; echo once", stdin=b"a\nb\n")
    user.swath("wait")
    assert user.swath("logs").lines == ["once"]
    user.swath("submit", "echo", "::::", "-", stdin=b"a\nb\n")
    user.swath("wait")
    assert user.swath("logs").lines == ["a", "b"]


@pytest.mark.on("lsf")
def test_a_dry_run_shows_the_dependency_and_another_scheduler_is_refused(site, user):
    site.scheduler.paused = True
    [first] = user.swath("submit", "--on", "lsf", "--count", "2", "echo").lines
    before = sorted(user.stored())
    words = ("--after-each", first, "--count", "2", "echo")
    assert b"-w 'ended(101[*])'" in user.swath("submit", "--on", "lsf", "--dry-run", *words).stdout
    assert "is on lsf" in user.swath("submit", *words, code=2).stderr
    assert sorted(user.stored()) == before and site.queued() == ["101"]


def test_cancel_stops_a_live_driver_and_its_jobs(site, user):
    driver = site.start_map("--count", "3", GATED + " # {}")
    until(lambda: site.notes("started"))
    assert (
        "is not detached"
        in user.swath("submit", "--after", user.status()["name"], "true", code=2).stderr
    )
    assert "3 cancelled" in user.swath("cancel").stderr
    assert "swath cancel has asked" in user.finish(driver, code=130).stderr
    assert not site.queued()


def test_cancel_ends_the_jobs_of_a_dead_driver(site, user):
    driver = site.start_map("-j", "2", "--count", "2", GATED + " # {}")
    until(lambda: len(site.notes("started")) == 2)
    driver.kill()
    driver.wait()
    assert "lost its driver" in user.swath("wait", code=2).stderr
    assert "2 cancelled" in user.swath("cancel").stderr
    assert not site.queued()
    assert "had already ended" in user.swath("cancel").stderr
