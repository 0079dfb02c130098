"""How many tasks fit into a node, and which GPUs each slot gets."""

import os

import pytest

from swath.formats.manifest import Budget, Header, Kind
from swath.runner.capacity import tasks_that_fit
from swath.runner.gpus import listed_devices, share_of

HEADER = Header(
    1, 2, 3.0, Kind.COMMAND, "/", None, {}, 1, None, 0, None, 1, Budget(), None, "", [], b""
)
GIB = 2**30
V1 = {"proc/self/cgroup": "5:cpu,cpuacct:/job/step\n4:memory:/job/step\n0::/\n"}
V2 = {"proc/self/cgroup": "0::/job/step\n"}
GROUPS = "sys/fs/cgroup"


@pytest.mark.parametrize(
    ("wants", "variables", "files", "fit"),
    [
        ({}, {}, {}, 64),
        ({"cpus": 5}, {}, {}, 12),
        ({"cpus": 100}, {}, {}, 1),
        ({"most_at_once": 7}, {}, {}, 7),
        ({}, {"SLURM_CPUS_ON_NODE": "128"}, {}, 128),
        ({}, {"NSLOTS": "8"}, {}, 8),
        ({}, {"NCPUS": "six"}, {}, 64),
        ({}, {}, {**V2, f"{GROUPS}/job/cpu.max": "400000 100000"}, 4),
        ({}, {}, {**V2, f"{GROUPS}/job/cpu.max": "max 100000"}, 64),
        (
            {},
            {},
            {
                **V1,
                f"{GROUPS}/cpu/job/cpu.cfs_quota_us": "300000",
                f"{GROUPS}/cpu/job/cpu.cfs_period_us": "100000",
                f"{GROUPS}/cpu/cpu.cfs_quota_us": "-1",
                f"{GROUPS}/cpu/cpu.cfs_period_us": "100000",
            },
            3,
        ),
        ({"memory_mb": 1000}, {"SLURM_MEM_PER_NODE": "5500"}, {}, 5),
        ({"memory_mb": 1000}, {"SLURM_MEM_PER_CPU": "500", "SLURM_CPUS_ON_NODE": "4"}, {}, 2),
        ({"memory_mb": 100}, {}, {**V2, f"{GROUPS}/job/memory.max": str(GIB)}, 10),
        ({"memory_mb": 100}, {}, {**V1, f"{GROUPS}/memory/memory.limit_in_bytes": str(GIB)}, 10),
        ({"gpus": 2}, {"ROCR_VISIBLE_DEVICES": "0,1,2,3,4"}, {}, 2),
        ({"gpus": 1}, {}, {"dev/nvidia0": "", "dev/nvidia1": "", "dev/nvidiactl": ""}, 2),
    ],
)
def test_the_scarcest_resource_decides(tmp_path, monkeypatch, wants, variables, files, fit):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert tasks_that_fit(HEADER._replace(**wants), variables, f"{tmp_path}/") == fit


@pytest.mark.parametrize(
    "name", ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"]
)
def test_each_makers_gpus_are_shared_out(name):
    devices = listed_devices({name: "4, 5,6,7"})
    assert share_of(1, 2, 2, devices, "/none") == {name: "6,7"}
    assert share_of(1, 2, 3, devices, "/none") == {}


def test_on_an_amd_node_other_variables_count_within_the_slots_own_gpus():
    devices = listed_devices({"ROCR_VISIBLE_DEVICES": "0,1", "CUDA_VISIBLE_DEVICES": "0,1"})
    expected = {"ROCR_VISIBLE_DEVICES": "1", "CUDA_VISIBLE_DEVICES": "0"}
    assert share_of(1, 1, 2, devices, os.devnull) == expected
