"""What swath reads of a real site's limits, and what it says of a request that can never start."""

import json
import signal

import pytest

from tests.support.waiting import until


def caps(user, *flags):
    user.write("swath.toml", 'on = "slurm"')
    return json.loads(user.swath("doctor", "--json", *flags).stdout)["site"]["caps"]


def shadow(user, program, script):
    """Give the user a script in place of the real program, which it finds as $real."""
    as_root = '[ "$(id -u)" != 0 ] || exec $real "$@"'
    path = user.write(
        f"bin/{program}", f"#!/bin/sh\nreal=/usr/bin/{program}\n{as_root}\n{script}\n"
    )
    path.chmod(0o755)
    user.environment["PATH"] = f"{path.parent}:{user.environment['PATH']}"


def test_each_limit_comes_from_the_first_that_sets_it_also_where_data_is_private(cluster, user):
    cluster.qos("ofqueue", MaxWall=30, MaxTRESPerNode="cpu=6")
    cluster.qos("usual", MaxWall=20, MaxSubmitJobsPerUser=7)
    cluster.qos("stronger", MaxWall=40, Flags="OverPartQOS")
    cluster.limit_user(DefaultQOS="usual", MaxWall=5, MaxSubmitJobs=3, MaxJobs=2)
    cluster.partition("ruled", QOS="ofqueue")
    cluster.hide()

    found = caps(user, "--queue", "ruled")
    assert [found[name] for name in ("time", "cpus", "jobs", "running")] == [1800, 6, 7, 2]
    assert [found["set_by"][name] for name in ("time", "jobs", "running")] == [
        "the QOS 'ofqueue' of the queue 'ruled'",
        "the QOS 'usual'",
        "your default account 'lab'",
    ]
    user.environment["SBATCH_QOS"] = "stronger"
    found = caps(user, "--cluster-options=-pruled")
    assert (found["time"], found["jobs"]) == (2400, 3)
    # Slurm agrees: a job that takes all of it runs.
    options = ("--queue", "ruled", "--time", "40m", "--cpus", "6")
    assert cluster.map(*options, "echo", ":::", "a").lines == ["a"]


def test_a_parents_budget_is_named_before_anything_is_submitted(cluster, user):
    cluster.account("child", Parent="spent")
    last = cluster.queued(states="all")
    said = cluster.map("--account", "child", "echo", ":::", "a", code=2).stderr
    assert "the parent account 'spent' has spent 0 of its budget" in said
    assert set(cluster.queued(states="all")) <= set(last)


@pytest.mark.parametrize(
    ("limit", "option", "words"),
    [
        ({"MaxTRESPerUser": "cpu=2"}, "--cpus=4", "lets 2 cores run at once for each user"),
        ({"MinTRESPerJob": "cpu=4"}, "--cpus=1", "demands at least 4 cores"),
    ],
)
def test_without_the_database_the_reason_for_waiting_ends_the_run(
    cluster, user, limit, option, words
):
    cluster.qos("odd", **limit)
    shadow(user, "sacctmgr", "exit 1")
    said = cluster.map(option, "--cluster-options=-q odd", "echo", ":::", "a", code=2).stderr
    assert "Slurm will never start it (QOSM" in said
    assert words in said
    assert not cluster.queued()


def test_so_it_does_for_a_detached_run_before_submit_returns(cluster, user):
    shadow(user, "sacctmgr", "exit 1")
    options = ("--on", "slurm", "--cluster-options=--qos=large", "--count", "2")
    assert "at least 4 cores" in user.swath("submit", *options, "echo", code=2).stderr
    assert not cluster.queued()


def test_an_account_that_may_submit_nothing_is_found_out_with_no_limit_to_read(cluster, user):
    shadow(user, "scontrol", 'case "$*" in *assoc_mgr*) exit 1; esac; exec $real "$@"')
    said = cluster.map("--account", "none", "--count", "9", "echo", code=2).stderr
    assert "AssocMaxSubmitJobLimit" in said
    assert "--account" in said


def test_a_cap_on_running_cores_is_waited_out_in_silence(cluster):
    cluster.qos("two", MaxTRESPerUser="cpu=2")
    options = ("--quiet", "--cluster-options=--qos=two", "--cpus=2", "--group=1", "--count=3")
    done = cluster.map(*options, "echo")
    assert (done.lines, done.stderr) == (["0", "1", "2"], "")


def test_a_full_controller_is_named_and_no_job_is_doubled(cluster, user):
    cluster.forget()
    cluster.fill_controller()
    with open(user.folder / "err", "w") as err:
        driver = cluster.start_map("--quiet", "echo {} >> ran", ":::", "a", stderr=err)
    until(lambda: "controller is full" in (user.folder / "err").read_text())
    driver.send_signal(signal.SIGSTOP)  # or it would submit to a controller that is restarting
    cluster.forget()
    driver.send_signal(signal.SIGCONT)
    user.finish(driver)
    assert user.lines_of("ran") == ["a"]


def test_a_withdrawal_leaves_no_hold_on_the_running_element(cluster, user):
    script = """
from swath.backends import BackendOptions
from swath.backends.slurm import Slurm
from swath.transport.shell import Shell
import sys
slurm = Slurm(BackendOptions(), Shell())
slurm.limits()
print(slurm.withdraw(sys.argv[1]), slurm.withdraw(sys.argv[1]))
"""
    words = ("--parsable", "-o", "/dev/null", "-a", "0-2", "-c", "8", "--wrap", "sleep 250")
    (job,) = user.run("sbatch", *words).lines
    until(lambda: cluster.queued(states="running"))
    assert user.run(user.python, "-c", script, job).lines == ["[1, 2] []"]
    ((state, priority),) = map(str.split, cluster.queued("%T %Q"))
    assert state == "RUNNING"
    assert int(priority) > 0
