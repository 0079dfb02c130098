"""Finds the GPUs that a process was given, and shares them out by each maker's variables."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress

from ..formats.environment import GPU_VARIABLES

_CUDA = "CUDA_VISIBLE_DEVICES"
_AMD_FIRST = "ROCR_VISIBLE_DEVICES"  # there, the other variables count within what this one leaves
_AMD_OTHERS = ("HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", _CUDA)
_AMD_NODES = "sys/class/kfd/kfd/topology/nodes"
_NONE = ("", "-1", "NoDevFiles", "none", "void")  # these hide every device after them


class Devices:
    """These are the GPUs that an environment names or, if it names none, those of the machine."""

    def __init__(self, environment: Mapping[str, str], root: str = "/") -> None:
        self._is_amd = os.path.exists(f"{root}dev/kfd")
        lists = {name: _split(environment[name]) for name in GPU_VARIABLES if name in environment}
        if lists.get(_CUDA) != [] or self._is_amd:  # a scheduler may empty other makers' variables
            lists = {name: each for name, each in lists.items() if each} or lists
        if not lists:
            lists = _of_machine(environment, root)
        inner = next((lists[name] for name in _AMD_OTHERS if name in lists), None)
        if self._is_amd and inner and (outer := lists.get(_AMD_FIRST)) and len(inner) < len(outer):
            chosen = [int(n) for n in inner if n.isdecimal() and int(n) < len(outer)]
            lists[_AMD_FIRST] = [outer[n] for n in chosen]
        self._lists = lists
        count = min(map(len, lists.values()), default=0)
        self.names = (lists.get(_AMD_FIRST) or next(iter(lists.values()), []))[:count]

    def variables(self, positions: Iterable[int]) -> dict[str, str]:
        """Return the variables that leave a task only the GPUs at these positions of `names`."""
        chosen = list(positions)
        shares = {name: ",".join(each[n] for n in chosen) for name, each in self._lists.items()}
        if self._is_amd and _AMD_FIRST in shares:
            from_zero = ",".join(map(str, range(len(chosen))))
            return {**dict.fromkeys(shares, from_zero), _AMD_FIRST: shares[_AMD_FIRST]}
        return shares


def _split(text: str) -> list[str]:
    names = [*map(str.strip, text.split(",")), ""]
    return names[: next(n for n, name in enumerate(names) if name in _NONE)]


def _of_machine(environment: Mapping[str, str], root: str) -> dict[str, list[str]]:
    nvidia = sum(n.startswith("nvidia") and n[6:].isdecimal() for n in _names_in(f"{root}dev"))
    amd = 0
    for node in _names_in(root + _AMD_NODES):
        with suppress(OSError), open(f"{root}{_AMD_NODES}/{node}/gpu_id") as file:
            amd += file.read().strip() != "0"  # which is a CPU's
    granted = environment.get("SLURM_GPUS_ON_NODE", "")
    count = int(granted) if granted.isdecimal() else nvidia or amd
    names = (_AMD_FIRST, *_AMD_OTHERS) if amd and not nvidia else (_CUDA,)
    return {name: list(map(str, range(count))) for name in names}


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
