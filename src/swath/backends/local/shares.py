"""This module gives each element on this machine its own slot numbers and GPUs.

An element carries its share in a variable, so a later driver can read which are taken.
"""

import os
from collections.abc import Iterable
from itertools import count, islice
from typing import NamedTuple

from swath.formats.environment import SHARE_VARIABLE
from swath.model.jobs import ArrayJob
from swath.runner.gpus import Devices


class Share(NamedTuple):
    """A share is what one element holds while it lives."""

    slots: list[str]
    gpus: list[str]
    variables: dict[str, str]


def next_share(job: ArrayJob, taken: Iterable[Share]) -> Share:
    """Return the lowest slots and the first GPUs that the run's other elements do not hold."""
    others = list(taken)
    busy = {slot for each in others for slot in each.slots}
    slots = list(islice((n for n in map(str, count(1)) if n not in busy), job.pack))
    gpus: list[str] = []
    variables = {}
    if (wanted := job.resources.gpus) and (devices := Devices(job.environment)).names:
        ours = {name for each in others for name in each.gpus}
        free = [n for n, name in enumerate(devices.names) if name not in ours]
        if len(free) < wanted.count:
            raise RuntimeError("no GPU is free")
        # Other runs are spared where that is possible. Waiting for one could last for ever.
        theirs = [name for each in _all_shares() for name in each.gpus]
        chosen = sorted(sorted(free, key=lambda n: theirs.count(devices.names[n]))[: wanted.count])
        gpus, variables = [devices.names[n] for n in chosen], devices.variables(chosen)
    return Share(slots, gpus, variables | {SHARE_VARIABLE: f"{','.join(slots)} {','.join(gpus)}"})


def share_of(pid: int) -> Share:
    """Return the share of another driver's element. Any other process has an empty one."""
    import psutil

    try:
        slots, _, gpus = psutil.Process(pid).environ().get(SHARE_VARIABLE, "").partition(" ")
    except psutil.Error:
        slots = gpus = ""
    return Share(slots.split(","), gpus.split(","), {})


def _all_shares() -> list[Share]:
    import psutil

    return [share_of(pid) for pid in psutil.pids() if session_of(pid) == pid]


def session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except OSError:
        return None
