"""Finds out how many tasks fit into the node that an element was given."""

from __future__ import annotations

import glob
import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from ..formats.manifest import Header
from .gpus import listed_devices

_MIB = 1024 * 1024
_MOST_CPUS = ("NSLOTS", "NCPUS")  # Grid Engine and PBS hold a job to these


def tasks_that_fit(header: Header, environment: Mapping[str, str], root: str = "/") -> int:
    """Return how many of the header's tasks to run at once, which is at least one."""
    cpus = _cpus(environment, root)
    counts = [cpus // header.cpus, header.most_at_once or math.inf]
    if header.memory_mb:
        counts.append(_memory_mb(environment, cpus, root) // header.memory_mb)
    if header.gpus:
        counts.append(count_gpus(environment, root) // header.gpus)
    return max(1, int(min(counts)))


def count_gpus(environment: Mapping[str, str], root: str = "/") -> int:
    if listed := listed_devices(environment):
        return min(map(len, listed.values()))
    own = _number(environment, "SLURM_GPUS_ON_NODE")
    return own or len(glob.glob(f"{glob.escape(root)}dev/nvidia[0-9]*"))


def _cpus(environment: Mapping[str, str], root: str) -> float:
    if given := _number(environment, "SLURM_CPUS_ON_NODE"):
        return given  # the batch script itself may be bound to fewer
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
