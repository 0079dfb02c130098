"""What the Slurm backend says and does about single nodes of a real cluster."""

from tests.support.waiting import until

SLURM = """
import sys
from swath.backends import BackendOptions, Resources
from swath.backends.slurm import Slurm
from swath.transport.shell import Shell
slurm = Slurm(BackendOptions(), Shell())
slurm.limits()
"""


def test_a_waiting_array_is_kept_off_a_node_as_well_as_the_users_own(cluster, user):
    words = ("--parsable", "--hold", "-a", "0-3", "-c", "4", "-x", "node2", "-o", "/dev/null")
    (job,) = user.run("sbatch", *words, "--wrap", "true").lines
    script = f"""{SLURM}
wants = Resources(cluster_options=("-x", "node2"))
print(*slurm.nodes_to_avoid(wants, ["node1", "node3"]))
slurm.avoid("{job}", wants, slurm.nodes_to_avoid(wants, ["node1"]))
"""
    assert user.run(user.python, "-c", script).lines == [""]  # no node would be left
    user.run("scontrol", "release", job)
    until(lambda: not cluster.queued())
    script = f"{SLURM}print(*(each.host for each in slurm.states(['{job}'])['{job}'].values()))"
    assert user.run(user.python, "-c", script).lines == ["node3 node3 node3 node3"]


def test_srun_starts_a_process_for_each_core_of_each_node(cluster):
    command = "srun sh -c 'echo $SLURMD_NODENAME $SLURM_GPUS_ON_NODE' | sort | uniq -c; :"
    options = ("--nodes", "2", "--cpus", "3", "--gpus", "1", "--cluster-options=-x node2")
    done = cluster.map(*options, command, ":::", "a")
    assert [line.split() for line in done.lines] == [["3", "node1", "1"], ["3", "node3", "1"]]


def test_a_prolog_that_fails_on_one_node_costs_the_run_nothing(cluster):
    for node, status in (("node1", 1), ("node2", 0), ("node3", 0)):
        cluster.write(node, "/etc/prolog", f"#!/bin/sh\nexit {status}\n")
    cluster.configure(Prolog="/etc/prolog")
    done = cluster.map("--group", "1", "--count", "12", "echo")
    assert done.lines == list(map(str, range(12)))
    assert "node1" in done.stderr
    assert "prolog" in done.stderr.lower()
