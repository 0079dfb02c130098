"""Says whose each process is that has lost its parent, and so has become the runner's child."""

from __future__ import annotations

import os
from collections.abc import Collection

from . import processes

SLOT_VARIABLE = b"SWATH_SLOT"  # set where an element has several
_TASKS_VARIABLE = b"SWATH_CPUS"  # every task has it, unlike `setup` and a container's engine
_FOREIGN, _EARLIER_TASK = -1, -2


class Orphans:
    """Keeps the owner of each orphan, which is the pid of the runner's child that started it.

    A foreign one comes from `setup` or from a container's engine, and belongs to no task.
    """

    def __init__(self) -> None:
        processes.adopt_orphans()
        self._owners = dict.fromkeys(processes.children_of(os.getpid()), _FOREIGN)
        self.any_foreign = bool(self._owners)

    def of(self, owner: int, slot: bytes | None, started: Collection[int]) -> list[int]:
        """Return the orphans that are surely the owner's. `started` are the runner's children."""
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
        """Return the orphans of running tasks whose owner is not yet known."""
        new = set(processes.children_of(os.getpid())).difference(started, self._owners)
        self._owners.update((pid, _FOREIGN) for pid in new if self._is_foreign(pid))
        return list(new.difference(self._owners))

    def of_all_tasks(self, started: Collection[int]) -> list[int]:
        unclaimed = self.unclaimed(started)
        return unclaimed + [pid for pid, owner in self._owners.items() if owner != _FOREIGN]

    def disown(self, owner: int) -> None:
        """Keep the orphans of a task that is over from counting as a later task's."""
        for pid in [pid for pid, each in self._owners.items() if each == owner]:
            self._owners[pid] = _EARLIER_TASK

    def forget(self, pid: int) -> None:
        self._owners.pop(pid, None)

    def _is_foreign(self, pid: int) -> bool:
        return self.any_foreign and processes.variable(pid, _TASKS_VARIABLE) is None
