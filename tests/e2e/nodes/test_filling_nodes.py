"""Whole nodes of 4 cores, 4000 MB and 2 GPUs are filled, and a cap on jobs is used in full."""

from collections import Counter

import pytest


def meeting(tasks):
    """A command that ends only once that many tasks have started in its element."""
    seen = "/tmp/swath-met-$SLURM_JOB_ID"
    return (
        f"echo {{}} >>{seen}; until (($(wc -l <{seen}) >= {tasks})); do sleep 0.1; done; "
        "echo $SLURM_JOB_ID $SLURM_CPUS_ON_NODE"
    )


@pytest.mark.parametrize(
    ("flags", "at_once"),
    [(("--queue", "whole"), 4), (("--pack", "node", "--memory", "1500M"), 2)],
)
def test_a_whole_node_runs_as_many_tasks_as_fit(cluster, flags, at_once):
    done = cluster.map(*flags, "--count", "8", meeting(at_once))
    assert list(Counter(done.lines).values()) == [at_once] * (8 // at_once)
    assert {line.split()[1] for line in done.lines} == {"4"}
    assert ("gives whole nodes" in done.stderr) == ("whole" in flags)


def test_a_detached_run_fills_whole_nodes(cluster, user):
    flags = ("--on", "slurm", "--pack", "node", "--gpus", "1", "--count", "4")
    run = user.swath("submit", *flags, f"{meeting(2)} $CUDA_VISIBLE_DEVICES >seen.{{}}")
    user.swath("wait", *run.lines)
    seen = [user.lines_of(f"seen.{n}")[0].split() for n in range(4)]
    assert sorted(device for _, _, device in seen) == ["0", "0", "1", "1"]
    assert len({job for job, _, _ in seen}) == 2


def test_tasks_are_spread_over_a_cap_on_jobs(cluster):
    done = cluster.map("--cluster-options=--qos=few", "--count", "12", ": {}; echo $SLURM_JOB_ID")
    assert "takes no more for now" not in done.stderr
    assert list(Counter(done.lines).values()) == [2] * 6
