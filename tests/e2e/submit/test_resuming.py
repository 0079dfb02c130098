"""`swath submit --resume` queues only what has not succeeded."""

import pytest

from tests.support.chains import GATED, Chains
from tests.support.waiting import until

NEEDS_MEMORY = "echo {} >> ran; [ $(({} % 3)) != 1 -o $SWATH_MEMORY_MB = 200 ] && echo made {}"


@pytest.mark.on("local", "slurm", "htcondor")
def test_failures_go_again_with_more_memory_and_followers_see_every_success(site, user):
    chains = Chains(site)
    first = chains.submit(NEEDS_MEMORY, "--count", "6", "--memory", "100M")
    follow = ("echo {} >> followed", "--count", "6", "--resume", "--after-each")
    user.swath("wait", first, chains.submit(*follow, first), code=1)

    again = chains.submit(NEEDS_MEMORY, "--count", "6", "--memory", "200M", "--resume")
    each = chains.submit(*follow, again)
    fresh = chains.submit("echo {} >> fresh", "--count", "6", "--after-each", again)
    last = chains.submit("echo last >> fresh", "--after", again)
    told = user.swath("wait", again, each, fresh, last).stderr

    assert told.count("2 done, 4 reused") == 2
    assert sorted(site.notes("ran")) == list("01123445")
    assert sorted(site.notes("followed")) == list("012345")
    assert sorted(site.notes("fresh")) == [*"012345", "last"]
    assert user.swath("logs", again).lines == [f"made {n}" for n in range(6)]


def test_a_run_that_nobody_waited_for_counts_and_a_whole_success_queues_nothing(user):
    words = ("submit", "--resume", "--count", "3", "echo {} >> ran")
    user.swath(*words)
    until(lambda: "nothing left to queue" in user.swath(*words, code=None).stderr)
    assert "3 reused" in user.swath("wait").stderr
    before = sorted(user.stored())
    assert "3 tasks succeeded earlier" in user.swath("submit", "--dry-run", *words[1:]).stderr
    assert sorted(user.lines_of("ran")) == list("012") and sorted(user.stored()) == before


def test_tasks_that_are_still_queued_are_not_queued_twice(user):
    [run] = user.swath("submit", GATED).lines
    assert f"swath wait {run}" in user.swath("submit", "--resume", GATED, code=2).stderr
    user.swath("submit", "--resume", "echo other")
    user.write("gate", "")
    user.swath("wait", run)
    assert len(user.lines_of("started")) == 1


def test_receipts_of_reused_tasks_are_in_a_bucket_too(bucket, user):
    user.write("swath.toml", f'store = "{bucket.url}/store"')
    script = """
import swath
work = "[ {} != 70 -o -e mended ]"
assert not swath.submit(work, count=100, group=50).wait().ok
open("mended", "w").close()
again = swath.submit(work, count=100, resume=True)
print(swath.submit("echo", after=again).wait().ok, again.status()["tasks"]["reused"])
"""
    assert user.run(user.python, "-c", script).lines == ["True 99"]
