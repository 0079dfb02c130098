"""How the Slurm backend reads a user's options, and lays out jobs on several or whole nodes."""

import pytest

from swath.backends import Resources
from swath.backends.slurm import options


@pytest.mark.parametrize(
    "line",
    [
        *("-p long", "-plong", "--partition long", "--partition=long", "--part long"),
        *("-Hp long", "-vplong", "-p short --mail-type END -p long", "-J p -p long --no-kill"),
    ],
)
def test_an_option_is_found_in_every_spelling(line):
    assert options.read(line.split()) == {"partition": "long"}


def test_a_name_that_begins_others_is_itself():
    line = "--mem 4G --time=5 --gres-flags=x --exclusive --cluster far --tasks-per-node 2"
    assert options.read(line.split()) == {
        "mem": "4G",
        "time": "5",
        "exclusive": "",
        "clusters": "far",
        "ntasks-per-node": "2",
    }


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        *(("90", 90), ("5:01", 6), ("1:30:00", 90), ("2-3", 3060), ("1-0:30", 1470)),
        *(("1-00:00:01", 1441), ("0", None), ("UNLIMITED", None), ("", None)),
    ],
)
def test_times_are_read_as_sbatch_reads_them(text, minutes):
    assert options.minutes(text) == minutes


def test_lists_of_nodes_are_expanded():
    assert options.node_names("a[08-10,3],b,r[1-2]n[1-2]") == {
        *("a08", "a09", "a10", "a3", "b", "r1n1", "r1n2", "r2n1", "r2n2")
    }
    assert len(options.node_names("n[0-999999999][0-999999999]")) <= 100_000


def test_gpus_are_counted_by_model():
    gres = "gpu:a100:2(S:0,1),gpu:1g.5gb:7,mps:100,gpu"
    assert options.gpus_in(gres) == {"": 10, "a100": 2, "1g.5gb": 7}


@pytest.mark.parametrize(
    ("own", "layout"),
    [
        ("", {"ntasks-per-node": "8"}),
        ("--ntasks-per-node=2", {"cpus-per-task": "4"}),
        ("-c 4", {"ntasks-per-node": "2"}),
        ("-n 5", {"mincpus": "8"}),
    ],
)
def test_each_node_has_its_cores_however_the_user_lays_out_processes(own, layout):
    wants = Resources(nodes=3, cpus=8, cluster_options=tuple(own.split()))
    assert options.for_resources(wants) == {"nodes": "3", **layout}
