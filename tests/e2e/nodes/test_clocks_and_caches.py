"""One store, used from hosts whose clocks differ, whose caches are stale, and which are cut off."""

import os
import time

from tests.support.waiting import until

_GATED = "echo {} >> started-$HOSTNAME; until ls | grep -qx go; do sleep 0.2; done; echo {}"
JOB = ("map", "--on", "slurm", "--resume", "--name", "job", "--group", "1", "--count", "3", _GATED)
FLOW = """\
import swath
@swath.shell(output="part")
def make(n: int): return "head -c 100000 /dev/zero | tr '\\\\0' $n > part"
@swath.shell(output="copy", publish="results")
def use(whole: swath.File): return "cat $whole > copy"
def main(): return use(make(swath.Channel([1, 2, 3])).concat_files("whole"))
"""


def started(user):
    return sorted(n for path in user.folder.glob("started-*") for n in path.read_text().split())


def test_hosts_with_other_clocks_leave_a_live_run_alone_and_can_cancel_it(cluster, user):
    driver = user.start_swath(*JOB)
    cluster.skew("node2", -600)
    cluster.skew("node3", 600)
    until(lambda: len(started(user)) == 3)
    assert [user.on(host).status()["state"] for host in ("node2", "node3")] == ["running"] * 2
    assert "is live" in user.on("node3").swath(*JOB, code=2).stderr
    assert "3 cancelled" in user.on("node3").swath("cancel").stderr
    assert "swath cancel has asked" in user.finish(driver, code=130).stderr


def test_a_driver_that_is_cut_off_and_replaced_spoils_nothing_when_it_returns(cluster, user):
    first = user.start_swath(*JOB)
    until(lambda: len(started(user)) == 3)
    cluster.cut("login")
    run = user.folder / ".swath/runs/job@1"
    os.utime(run / "journal-1", (time.time() - 600,) * 2)  # as if that had been long ago
    cluster.skew("node3", -3600)
    assert user.on("node3").status()["state"] == "abandoned"
    second = user.on("node3").start_swath(*JOB)
    until((run / "journal-2").exists)
    cluster.heal("login")
    assert "another driver has taken over" in user.finish(first, code=2).stderr
    user.write("go", "")
    assert user.finish(second).lines == started(user) == ["0", "1", "2"]
    assert user.swath("logs").lines == ["0", "1", "2"]


def test_a_store_that_another_host_has_just_removed_is_made_anew(user):
    user.write("flow.py", FLOW)
    for _ in range(2):
        user.swath("run", "flow.py", "--on", "slurm", "--group", "1")
        assert user.on("node2").status()["tasks"]["done"] == 4
        copy = (user.folder / "results/copy").read_text()
        assert sorted(copy) == sorted("123" * 100_000)
        user.on("node1").run("rm", "-r", ".swath", "results")


def test_a_detached_chain_holds_under_names_that_were_just_cleaned_away(user):
    submit = ("submit", "--on", "slurm", "--count", "3", "--cluster-options=--nodelist=node1")
    for word in ("old", "new"):
        [first] = user.swath(*submit, "--name", "a", "true").lines
        user.on("node2").swath(*submit, "--name", "b", "--after-each", first, "echo", word)
        user.on("node3").swath("wait", "a", "b")
        assert user.swath("logs", "b").lines == [f"{word} {n}" for n in range(3)]
        user.on("node2").swath("clean", "--all")
