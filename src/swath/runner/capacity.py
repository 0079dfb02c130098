"""Finds out how much of this machine a process may use, and how many tasks fit into that."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from ..formats.manifest import Header
from .gpus import Devices

_MIB = 1024 * 1024
_MOST_CPUS = ("NSLOTS", "NCPUS")  # Grid Engine and PBS hold a job to these
_ON_A_NODE = ("SLURM_CPUS_ON_NODE", "SGE_JOB_SPOOL_DIR", "PBS_JOBID")


def tasks_that_fit(header: Header, environment: Mapping[str, str], root: str = "/") -> int:
    """Return how many of the header's tasks to run at once, which is at least one."""
    gpus = len(Devices(environment, root).names) if header.gpus else 0
    if not header.whole_node:  # it was given its cores and memory, but perhaps fewer GPUs
        return max(1, min(header.pack, gpus // header.gpus)) if gpus else header.pack
    # A batch script itself may be bound to fewer.
    cpus = _number(environment, "SLURM_CPUS_ON_NODE") or _cpus(environment, root)
    counts = [cpus // header.cpus, header.most_at_once or math.inf]
    if header.memory_mb:
        counts.append(_memory_mb(environment, cpus, root) // header.memory_mb)
    if header.gpus:
        counts.append(gpus // header.gpus)
    return max(1, int(min(counts)))


def cpus_and_memory(environment: Mapping[str, str], root: str = "/") -> tuple[int, int]:
    """Return the cores and bytes that affinity, cgroups and any allocation leave this process."""
    if not any(name in environment for name in _ON_A_NODE):
        environment = {}  # a login shell may have a job's variables, or a user's of the same name
    cpus = min(_number(environment, "SLURM_CPUS_ON_NODE") or math.inf, _cpus(environment, root))
    granted = _number(environment, "SLURM_CPUS_ON_NODE") or cpus
    return max(1, int(cpus)), int(_memory_mb(environment, granted, root) * _MIB)


def _cpus(environment: Mapping[str, str], root: str) -> float:
    affinity = getattr(os, "sched_getaffinity", None)
    limits: list[float] = [len(affinity(0)) if affinity else os.cpu_count() or 1]
    limits += filter(None, (_number(environment, name) for name in _MOST_CPUS))
    for folder in _control_groups("cpu", root):
        names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        with suppress(ValueError):  # it has no limit
            quota, period = map(int, " ".join(_text(f"{folder}/{n}") for n in names).split())
            limits += [quota / period] * (quota > 0)
    return min(limits)


def _memory_mb(environment: Mapping[str, str], cpus: float, root: str) -> float:
    given = _number(environment, "SLURM_MEM_PER_NODE") or (
        _number(environment, "SLURM_MEM_PER_CPU") * cpus
    )
    limits = [given or os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / _MIB]
    for folder in _control_groups("memory", root):
        texts = (_text(f"{folder}/{name}") for name in ("memory.max", "memory.limit_in_bytes"))
        limits += (int(text) / _MIB for text in texts if text.isdigit())
    return min(limits)


def _control_groups(controller: str, root: str) -> Iterator[str]:
    """Yield the folder of this process's cgroup and those above it, since all their limits hold."""
    for controllers, path in re.findall(r"(?m)^\d+:([^:]*):(.*)", _text(f"{root}proc/self/cgroup")):
        if not controllers or controller in controllers.split(","):
            top, parts = f"{root}sys/fs/cgroup/{controller if controllers else ''}", path.split("/")
            yield from (top + "/".join(parts[:depth]) for depth in range(len(parts), 0, -1))


def _number(environment: Mapping[str, str], name: str) -> int:
    text = environment.get(name, "")
    return int(text) if text.isdecimal() else 0


def _text(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read().strip()
    except OSError:
        return ""
