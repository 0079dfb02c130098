"""The part of the conformance suite that is about detached runs."""

import pytest

from tests.support import sites
from tests.support.chains import GATED, Chains
from tests.support.waiting import until

everywhere = pytest.mark.on(*sites.NAMES)
# Google Batch has no dependencies.
with_dependencies = pytest.mark.on(*(name for name in sites.NAMES if name != "google"))
# AWS Batch can wait only for a success.
with_any_end = pytest.mark.on(*(name for name in sites.NAMES if name not in sites.CLOUDS))
# On HTCondor a supervisor outlives its followers by a moment.
EMPTY_AT_ONCE = set(sites.NAMES) - {"htcondor"}


@pytest.fixture
def chains(site):
    yield Chains(site)
    (site.board / "gate").touch()


def run_the_chain_in_which_task_2_fails(chains, *flags):
    site = chains.site
    first = chains.submit(f"{GATED}; echo unpacked > common")
    work = "[ -e common ] && [ {} != 2 ] && echo {} >> worked"
    second = chains.submit(work, "--after", first, "--count", "6", *flags)
    follow = "grep -qx {} worked && echo {} >> followed || echo early >> followed"
    third = chains.submit(follow, "--after-each", second, "--count", "6")
    status = site.user.status(third)
    assert (status["state"], status["tasks"]["queued"]) == ("queued", 6)
    chains.open_the_gate()
    return second, third


def assert_only_follower_2_is_cancelled(chains, second, third):
    told = chains.site.user.swath("wait", second, third, code=1).stderr
    assert "5 done, 1 failed" in told and "submit[2] failed with exit code 1" in told
    assert "5 done, 1 cancelled" in told and f"task 2 of run {second} did not succeed" in told
    assert sorted(chains.site.notes("followed")) == ["0", "1", "3", "4", "5"]


def lower_the_array_limit(site, size):
    """Returns the flags that do it where the site has no such limit."""
    if not site.limit_arrays:
        return "--array", str(size)
    site.limit_arrays(size)
    return ()


@pytest.mark.on("slurm", "sge")
@pytest.mark.parametrize(("group", "limit"), [("auto", None), ("3", None), ("auto", 4)])
def test_only_the_follower_of_a_failure_is_cancelled(site, user, chains, group, limit):
    flags = lower_the_array_limit(site, limit) if limit else ()
    second, third = run_the_chain_in_which_task_2_fails(chains, "--group", group, *flags)
    assert_only_follower_2_is_cancelled(chains, second, third)
    assert not site.queued()
    assert len(user.status(third)["jobs"]) == (2 if limit else 1)


@with_dependencies
def test_groups_above_the_array_limit_run_and_leave_the_queue_with_nobody_waiting(site, chains):
    flags = lower_the_array_limit(site, 2)
    second, third = run_the_chain_in_which_task_2_fails(chains, "--group", "2", *flags)
    until(lambda: not site.queued())
    assert_only_follower_2_is_cancelled(chains, second, third)
    assert len(site.user.status(third)["jobs"]) == 2


@with_dependencies
def test_all_that_follows_a_failed_job_leaves_the_queue_by_itself(site, user, chains):
    first = chains.submit(f"{GATED}; exit 3")
    second = chains.submit("echo {} >> ran", "--after", first, "--count", "2")
    third = chains.submit("echo {} >> ran", "--after-each", second, "--count", "2")
    chains.open_the_gate()
    until(lambda: not site.queued())
    assert user.status(third)["tasks"]["cancelled"] == 2
    assert "2 cancelled" in user.swath("wait", third, code=1).stderr
    assert not site.notes("ran")


@everywhere
def test_tasks_are_retried_in_place_and_followed_long_after_their_end(site, user, chains):
    flaky = "echo {} $SWATH_ATTEMPT; [ {} = 0 ] || [ {}$SWATH_ATTEMPT = 12 ] || exit 99"
    first = chains.submit(flaky, "--retries", "1", "--count", "3")
    assert "[2] (attempt 2) failed with exit code 99" in user.swath("wait", code=1).stderr
    assert user.swath("logs").lines == ["0 1", "1 2", "2 2"]
    assert len(user.status()["jobs"]) == 1
    chains.submit("echo {}", "--after-each", first, "--count", "3")
    assert "2 done, 1 cancelled" in user.swath("wait", code=1).stderr
    assert user.swath("logs").lines == ["0", "1"]


@with_dependencies
def test_cancelling_a_run_cancels_its_followers(site, user, chains):
    first = chains.submit(GATED, "--count", "2")
    second = chains.submit("echo {} >> ran", "--after-each", first, "--count", "2")
    third = chains.submit("echo last >> ran", "--after", second)
    until(lambda: site.notes("started"))
    user.swath("cancel", first)
    assert not site.queued() if site.on in EMPTY_AT_ONCE else until(lambda: not site.queued())
    assert [user.status(run)["state"] for run in (first, second, third)] == ["cancelled"] * 3
    assert not site.notes("ran")


@with_any_end
def test_after_any_follows_a_failure_a_cancel_and_a_run_that_never_started(site, user, chains):
    failing = chains.submit(f"{GATED}; echo failing >> order; exit 3")
    doomed = chains.submit("echo doomed >> order", "--after", failing)
    last = chains.submit("echo last >> order", "--after-any", doomed, "--after-any", failing)
    endless = chains.submit("echo x >> endless; while [ -e endless ]; do sleep 0.1; done")
    tidy = chains.submit("echo tidy >> tidied", "--after-any", endless)
    assert f"it follows the end of run {doomed}" in user.swath("status", last).stdout.decode()
    chains.open_the_gate()
    user.swath("wait", last)
    assert site.notes("order") == ["failing", "last"]
    until(lambda: site.notes("endless"))
    assert not site.notes("tidied")
    user.swath("cancel", endless)
    user.swath("wait", tidy)
    assert site.notes("tidied") == ["tidy"]


@everywhere
def test_after_any_follows_what_is_already_over(site, user, chains):
    failed = chains.submit("exit 3")
    user.swath("wait", code=1)
    never_queued = chains.submit("true", "--after", failed)
    chains.submit("echo ran", "--after-any", failed, "--after-any", never_queued)
    user.swath("wait")
    assert user.swath("logs").lines == ["ran"]


@pytest.mark.on(*sites.CLOUDS)
def test_after_any_is_refused_with_a_cure_where_it_cannot_wait(site, user, chains):
    first = chains.submit(GATED)
    refusal = user.swath("submit", "--on", site.on, "--after-any", first, "true", code=2)
    assert "once swath wait has returned" in refusal.stderr
    assert len(user.swath("status", "--all").lines) == 2


@pytest.mark.on("slurm", "sge", "htcondor", "lsf")
def test_a_follower_starts_while_other_predecessors_still_run(site, chains):
    first = chains.submit(f"[ {{}} = 0 ] || {{ {GATED}; }}", "--count", "2")
    chains.submit("echo {} >> followed", "--after-each", first, "--count", "2")
    assert until(lambda: site.notes("followed")) == ["0"]
    chains.open_the_gate()
    site.user.swath("wait")
    assert site.notes("followed") == ["0", "1"]


@pytest.mark.on(*(name for name in sites.NAMES if name not in ("local", *sites.CLOUDS)))
def test_a_run_can_follow_jobs_that_swath_did_not_submit(site, user, chains):
    good, bad = (chains.submit_by_hand(f"{GATED}; exit {code}") for code in (0, 3))
    follows_good = chains.submit("echo good >> ran", "--after", good)
    follows_bad = chains.submit("echo bad >> ran", "--after", bad)
    follows_end = chains.submit("echo end >> ended", "--after-any", bad)
    user.swath("wait", "--on", site.on, "--timeout", "0.1s", good, code=124)
    assert not site.notes("ran") and not site.notes("ended")
    chains.open_the_gate()
    user.swath("wait", follows_good, follows_end)
    user.swath("wait", follows_bad, code=1)
    assert site.notes("ran") == ["good"]
    if site.on != "pbs":  # which by default forgets a job as it ends
        assert "succeeded" in user.swath("wait", "--on", site.on, good).stderr
        assert "failed" in user.swath("wait", "--on", site.on, bad, code=1).stderr
    refusal = user.swath("submit", "--on", site.on, "--after", "job:9999999", "true", code=2)
    assert "knows no job:9999999" in refusal.stderr


@pytest.mark.on("htcondor")
def test_a_chain_holds_where_nodes_see_no_store(site, user, chains):
    user.write("swath.toml", "[backend.htcondor]\ntransfer = true\n")
    first = chains.submit("[ {} != 1 ]", "--count", "4", "--group", "2")
    chains.submit("echo {}", "--after-each", first, "--count", "4")
    assert "3 done, 1 cancelled" in user.swath("wait", code=1).stderr
    assert user.swath("logs").lines == ["0", "2", "3"]
    assert not [path for path in user.stored() if path.name.startswith(("outgoing", "environ"))]


@pytest.mark.on("htcondor")
def test_a_chain_holds_between_clusters_whose_procs_are_made_late(site, user, chains):
    first = chains.submit("[ {} != 1 ] && echo {} >> worked", "--count", "4", "-j", "2")
    chains.submit("grep -x {} worked", "--after-each", first, "--count", "4", "-j", "1")
    until(lambda: not site.queued())
    assert "3 done, 1 cancelled" in user.swath("wait", code=1).stderr
