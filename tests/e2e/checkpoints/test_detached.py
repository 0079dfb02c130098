"""With no driver, an element lets its tasks go on, and requeues itself when its time is up."""

import pytest

from tests.e2e.checkpoints.steps import NEEDS_THREE, homes
from tests.support.waiting import until


def submit(site, *words):
    return site.user.swath("submit", "--on", site.on, *words).lines[0]


def held_back(user):
    """The requeued elements, which Slurm would keep waiting for two minutes."""
    listing = user.run("squeue", "-h", "-t", "PD", "-O", "JobArrayID,RestartCnt,Reason")
    return {(row[0], row[1]) for row in map(str.split, listing.lines) if row[2] == "BeginTime"}


def test_a_task_goes_on_in_place(site, user):
    run = submit(site, "--checkpoint", "--time", "3s", NEEDS_THREE, ":::", "a")
    follower = submit(site, "--after", run, "touch followed")
    user.swath("wait", run, follower)
    assert "a after 1 1" in user.swath("logs", run).lines
    until(lambda: not homes(user))


@pytest.mark.on("slurm")
def test_an_element_requeues_itself_and_repeats_no_task_that_has_ended(site, user):
    # The element gets a minute, which has room for one attempt with this grace, but not for two.
    flags = ("--checkpoint", "--time", "30s", "--max-time", "1m", "--grace", "45s", "--group", "3")
    command = (
        "echo {} ${SLURM_RESTART_COUNT:-0} >> ran; case {} in good) ;; bad) exit 1;; *) "
        'cd "$SWATH_CHECKPOINT"; [ -e half ] || { touch half; sleep 600; }; esac'
    )
    run = submit(site, *flags, command, ":::", "good", "bad", "long")
    follower = submit(site, "--after-each", run, "--count", "3", "echo {} >> followed")
    waiting = user.start_swath("wait", run, follower)
    hurried = set()
    while waiting.poll() is None:
        until(lambda: waiting.poll() is not None or held_back(user) - hurried)
        for job, restarts in held_back(user) - hurried:
            hurried.add((job, restarts))
            # Not now: a node refuses a job in the very second in which it has ended it.
            user.run("scontrol", "update", f"JobId={job}", "StartTime=now+3")
    user.finish(waiting, code=1)
    assert [line.split()[0] for line in user.lines_of("ran")] == ["good", "bad", "long", "long"]
    assert user.lines_of("ran")[-1] != "long 0"
    assert sorted(user.lines_of("followed")) == ["0", "2"]


@pytest.mark.on("pbs")
def test_where_it_cannot_requeue_itself_the_user_is_told_first(site, user):
    words = ("submit", "--on", "pbs", "--checkpoint", "--time", "1h", "--dry-run", "true")
    assert "an element cannot requeue itself on pbs" in user.swath(*words).stderr
