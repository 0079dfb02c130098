"""How many tasks fit into a node, and which GPUs each slot gets."""

import os

import pytest

from swath.formats.manifest import Budget, Header, Kind
from swath.runner.capacity import cpus_and_memory, tasks_that_fit
from swath.runner.gpus import Devices

HEADER = Header(
    1, 2, 3.0, Kind.COMMAND, "/", None, {}, 1, None, 0, None, 1, Budget(), None, "", [], b""
)
GIB = 2**30
V1 = {"proc/self/cgroup": "5:cpu,cpuacct:/job/step\n4:memory:/job/step\n0::/\n"}
V2 = {"proc/self/cgroup": "0::/job/step\n"}
GROUPS = "sys/fs/cgroup"
CUDA, ROCR, HIP = (f"{maker}_VISIBLE_DEVICES" for maker in ("CUDA", "ROCR", "HIP"))
NVIDIA = {"dev/nvidia0": "", "dev/nvidia1": "", "dev/nvidiactl": ""}
AMD = {"dev/kfd": ""} | {
    f"sys/class/kfd/kfd/topology/nodes/{n}/gpu_id": f"{n * 1234}\n" for n in range(3)
}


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
        ({"gpus": 1}, {}, NVIDIA, 2),
    ],
)
def test_the_scarcest_resource_decides(tmp_path, monkeypatch, wants, variables, files, fit):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    header = HEADER._replace(whole_node=True, **wants)
    assert tasks_that_fit(header, variables, machine_with(tmp_path, files)) == fit


def machine_with(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return f"{root}/"


@pytest.mark.parametrize(("listed", "fit"), [("0,1,2,3,4,5", 3), ("0,1,2,3", 2), ("0", 1), ("", 3)])
def test_a_pack_waits_for_gpus_if_it_got_too_few(tmp_path, listed, fit):
    header = HEADER._replace(gpus=2, pack=3)
    assert tasks_that_fit(header, {CUDA: listed}, f"{tmp_path}/") == fit


@pytest.mark.parametrize(
    ("variables", "files", "cpus", "memory"),
    [
        ({}, {**V2, f"{GROUPS}/job/cpu.max": "250000 100000"}, 2, None),
        ({}, {**V2, f"{GROUPS}/job/cpu.max": "50000 100000"}, 1, None),
        ({}, {**V2, f"{GROUPS}/job/step/memory.max": str(GIB)}, 64, GIB),
        ({"SLURM_CPUS_ON_NODE": "4", "SLURM_MEM_PER_CPU": "256"}, {}, 4, GIB),
        ({"SLURM_CPUS_ON_NODE": "128"}, {}, 64, None),
        ({"PBS_JOBID": "1", "NCPUS": "3"}, {}, 3, None),
        ({"NCPUS": "3", "SLURM_MEM_PER_NODE": "5"}, {}, 64, None),
    ],
)
def test_local_keeps_to_what_it_was_given(tmp_path, monkeypatch, variables, files, cpus, memory):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    memory = memory or os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    assert cpus_and_memory(variables, machine_with(tmp_path, files)) == (cpus, memory)


@pytest.mark.parametrize("name", [CUDA, ROCR, HIP, "ZE_AFFINITY_MASK"])
def test_each_makers_gpus_are_shared_out(tmp_path, name):
    assert Devices({name: "4, 5,6,7"}, f"{tmp_path}/").variables([2, 3]) == {name: "6,7"}


@pytest.mark.parametrize(
    ("variables", "files", "names"),
    [
        ({}, {}, []),
        ({}, NVIDIA, ["0", "1"]),
        ({}, AMD, ["0", "1"]),
        ({CUDA: ""}, NVIDIA, []),
        ({CUDA: "-1"}, NVIDIA, []),
        ({CUDA: "NoDevFiles"}, NVIDIA, []),
        ({CUDA: "1,-1,0"}, NVIDIA, ["1"]),
        ({CUDA: "GPU-a,GPU-b", ROCR: ""}, NVIDIA, ["GPU-a", "GPU-b"]),
        ({"SLURM_GPUS_ON_NODE": "1"}, NVIDIA, ["0"]),
        ({ROCR: "4,5,6", HIP: "2,0"}, AMD, ["6", "4"]),
    ],
)
def test_only_the_gpus_that_were_given_count(tmp_path, variables, files, names):
    assert Devices(variables, machine_with(tmp_path, files)).names == names


def test_on_an_amd_node_other_variables_count_within_the_slots_own_gpus(tmp_path):
    root = machine_with(tmp_path, AMD)
    assert Devices({ROCR: "0,1", CUDA: "0,1"}, root).variables([1]) == {ROCR: "1", CUDA: "0"}
    assert Devices({}, root).variables([1]).items() > {ROCR: "1", HIP: "0", CUDA: "0"}.items()
