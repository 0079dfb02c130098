"""Says whose each process is that has lost its parent, and so has become the runner's child."""

from __future__ import annotations

import os
from collections.abc import Collection

from . import processes

SLOT_VARIABLE = b"SWATH_SLOT"  # set where an element has several
_TASKS_VARIABLE = b"SWATH_CPUS"  # every task has it, and `setup` does not
_SETUP, _EARLIER_TASK = -1, -2


class Orphans:
    """An owner is the pid of the runner's child that started them."""

    def __init__(self) -> None:
        processes.adopt_orphans()
        self._owners = dict.fromkeys(processes.children_of(os.getpid()), _SETUP)
        self._setup_left_any = bool(self._owners)

    def of(self, owner: int, slot: bytes | None, started: Collection[int]) -> list[int]:
        """Return those that are surely the owner's. `started` are the runner's own children."""
        for pid in self.unclaimed(started):
            process = processes.look_at(pid)
            if process and process.group != owner and process.group in self._owners:
                self._owners[pid] = self._owners[process.group]
            elif process and (
                not slot or process.group == owner or processes.variable(pid, SLOT_VARIABLE) == slot
            ):
                self._owners[pid] = owner
        return [pid for pid, each in self._owners.items() if each == owner]

    def unclaimed(self, started: Collection[int]) -> list[int]:
        """Return those of some running task, whichever it is."""
        new = set(processes.children_of(os.getpid())).difference(started, self._owners)
        self._owners.update((pid, _SETUP) for pid in new if self._is_setups(pid))
        return list(new.difference(self._owners))

    def of_all_tasks(self, started: Collection[int]) -> list[int]:
        unclaimed = self.unclaimed(started)
        return unclaimed + [pid for pid, owner in self._owners.items() if owner != _SETUP]

    def disown(self, owner: int) -> None:
        """Its task is over, so they are nothing to a later one."""
        for pid in [pid for pid, each in self._owners.items() if each == owner]:
            self._owners[pid] = _EARLIER_TASK

    def forget(self, pid: int) -> None:
        self._owners.pop(pid, None)

    def _is_setups(self, pid: int) -> bool:
        return self._setup_left_any and processes.variable(pid, _TASKS_VARIABLE) is None
