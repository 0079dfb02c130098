"""Preemption, warnings, a stalled filesystem and stale names, on the five hosts."""

import time

from tests.support.clusters.nodes import NODES
from tests.support.waiting import until

ON_NODE1 = "--cluster-options=--nodelist=node1"
IDLE = "while :; do sleep 0.2 & wait; done"


def test_preempted_tasks_save_within_the_grace_time_and_are_lost(cluster, user):
    cluster.partition("spare", GraceTime=600)  # so only the first warning can end them
    user.write(
        "task",
        "[ -e begun-$1 ] && exec cat saved-$1\n"
        "trap 'sleep 3 && echo from $1 >saved-$1; echo half; exit 0' TERM\n"
        f"touch begun-$1; {IDLE}\n",
    )
    flags = ("--queue", "spare", "--group", "1", ON_NODE1)
    driver = cluster.start_map(*flags, "{} bash task {}", ":::", "env", "srun")
    until(lambda: len(list(user.folder.glob("begun-*"))) == 2)
    cluster.preempt()
    assert user.finish(driver).lines == ["from env", "from srun"]


def test_a_step_gets_its_warning_and_its_grace_before_the_tasks_own_limit(cluster, user):
    user.write(
        "task",
        f"trap 'echo warned >>got' USR1\ntrap 'sleep 1; echo saved >>got; exit 0' TERM\n{IDLE}\n",
    )
    flags = ("--time", "8s", "--grace", "1m", "--cluster-options=--signal=B:USR1@2")
    done = cluster.map(*flags, "srun bash {}; true", ":::", "task", code=1)
    assert "ran out of time" in done.stderr
    assert user.lines_of("got") == ["warned", "saved"]


def test_a_signal_for_the_steps_reaches_a_task_that_has_none(cluster, user):
    command = f"trap 'echo warned {{}}; exit 0' USR2; echo $SLURM_JOB_ID >job; {IDLE}"
    driver = cluster.start_map("--cluster-options=--signal=USR2", command, ":::", "a")
    cluster.admin("scancel", "--signal=USR2", *until(lambda: user.lines_of("job")))
    assert user.finish(driver).lines == ["warned a"]


def test_a_stall_is_not_charged_to_a_task_that_waits_for_the_filesystem(cluster, user):
    command = "touch begun; until cat go 2>/dev/null; do sleep 0.2; done; echo {}"
    driver = cluster.start_map("--time", "10s", command, ":::", "a")
    until((user.folder / "begun").exists)
    cluster.cut(*NODES)
    time.sleep(11)  # the stall
    user.write("go", "")
    cluster.heal(*NODES)
    assert user.finish(driver).lines == ["a"]


def test_a_removed_runs_name_can_be_used_again_at_once(cluster, user):
    flags = ("--name", "job", ON_NODE1)
    cluster.map(*flags, "echo {} >>old", ":::", "a")
    user.run("rm", "-r", ".swath")
    assert cluster.map(*flags, "echo new {}", ":::", "a").lines == ["new a"]
    assert user.lines_of("old") == ["a"]


def test_a_detached_task_is_warned_at_once_and_is_still_requeued(cluster, user):
    cluster.partition("spare", GraceTime=4)
    command = f"cat saved && exit; trap 'echo {{}} >saved; exit 0' TERM; touch begun; {IDLE}"
    flags = ("--on", "slurm", "--queue", "spare", ON_NODE1)
    (run,) = user.swath("submit", *flags, command, ":::", "a").lines
    until((user.folder / "begun").exists)
    cluster.preempt()
    until(cluster.start_requeued)
    user.swath("wait", run)
    assert user.lines_of("saved") == ["a"]
    steps = cluster.admin("sacct", "-nP", "-o", "JobName,State").splitlines()
    assert [step for step in steps if step.startswith("swath-signals")][-1].endswith("COMPLETED")
