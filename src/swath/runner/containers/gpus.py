"""Works out how an engine gives a container the GPUs of its task, and no others.

A scheduler may confine a job to some devices, and then numbers those from 0. Docker's daemon, and
Podman under systemd, start a container outside that confinement, where the numbers mean other GPUs.
"""

from __future__ import annotations

import glob
import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import NamedTuple

_CUDA = "CUDA_VISIBLE_DEVICES"
_DEVICES = "/dev"
_QUERY_SECONDS = 60.0  # a driver that is not kept loaded takes seconds for each GPU


class GpuAccess(NamedTuple):
    """These options go to the engine, and these variables replace the task's own."""

    options: list[str]
    variables: dict[str, str]


def gpu_access(engine: str, environment: Mapping[str, str]) -> GpuAccess:
    """Return what `engine` needs for the GPUs that a task's `environment` names."""
    maker = _maker(environment)
    if engine not in ("docker", "podman"):  # it stays in the job, and shows all of /dev
        return GpuAccess({"nvidia": ["--nv"], "amd": ["--rocm"]}.get(maker, []), {})
    if maker != "nvidia":
        return GpuAccess(_device_options(engine, maker), {})
    own = _nvidia_names(environment.get(_CUDA))
    if engine == "podman":  # whose list of devices may lack their UUIDs
        return GpuAccess(["--device=nvidia.com/gpu=all"], {_CUDA: ",".join(own)} if own else {})
    if not own:
        return GpuAccess(["--gpus=all"], {})
    numbers = ",".join(map(str, range(len(own))))
    return GpuAccess([f'--gpus="device={",".join(own)}"'], {_CUDA: numbers})  # a field of CSV


def _maker(environment: Mapping[str, str]) -> str:
    """Go by the node's devices first, since Slurm by default sets every maker's variable."""
    if os.path.exists(f"{_DEVICES}/nvidiactl") and _CUDA in environment:
        return "nvidia"
    if os.path.exists(f"{_DEVICES}/kfd") and not os.path.exists(f"{_DEVICES}/nvidiactl"):
        return "amd"
    makers = {_CUDA: "nvidia", "ROCR_VISIBLE_DEVICES": "amd", "ZE_AFFINITY_MASK": "intel"}
    return next((maker for name, maker in makers.items() if name in environment), "nvidia")


def _device_options(engine: str, maker: str) -> list[str]:
    """Pass the devices that the job may open, which then have the same numbers inside."""
    paths = [f"{_DEVICES}/kfd"] * (maker == "amd")
    paths += filter(_may_open, sorted(glob.glob(f"{_DEVICES}/dri/renderD*")))
    groups = {str(os.stat(path).st_gid) for path in paths if os.path.exists(path)}
    return [
        *(f"--device={path}" for path in paths),
        *(f"--group-add={g}" for g in (sorted(groups) if engine == "docker" else ["keep-groups"])),
    ]


def _may_open(path: str) -> bool:
    with suppress(OSError):  # a cgroup refuses only this, and not `os.access`
        os.close(os.open(path, os.O_RDWR))
        return True
    return False


def _nvidia_names(visible: str | None) -> list[str]:
    """Return names for these GPUs that hold on the whole node, or none if they are unknown."""
    known = _nvidia_uuids() or _slurms_numbers()
    if visible is None:
        return list(known.values())
    names = []
    for each in visible.split(","):
        if each.startswith(("GPU-", "MIG-")):  # HTCondor gives only the start of a UUID
            names.append(next((uuid for uuid in known.values() if uuid.startswith(each)), each))
        elif each in known:
            names.append(known[each])
        else:
            return []
    return names


@cache
def _nvidia_uuids() -> dict[str, str]:
    """Return the UUID of each GPU that this job can reach, by its number here."""
    query = ["nvidia-smi", "--query-gpu=index,uuid", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError):
        reply = subprocess.run(query, capture_output=True, check=True, timeout=_QUERY_SECONDS)
        rows = (line.partition(",") for line in reply.stdout.decode(errors="replace").splitlines())
        return {number.strip(): uuid.strip() for number, _, uuid in rows if uuid}
    return {}


def _slurms_numbers() -> dict[str, str]:
    """Return the node's number for each of the job's GPUs, by its number here."""
    here, on_node = (os.environ.get(name, "").split(",") for name in (_CUDA, "SLURM_JOB_GPUS"))
    return dict(zip(here, on_node)) if len(here) == len(on_node) and all(here + on_node) else {}
