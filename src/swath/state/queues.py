"""This module keeps waiting tasks in order, among those that could share an array."""

from array import array
from collections.abc import Iterator

from swath.model.resources import Resources
from swath.model.tasks import ProcessInfo


class TaskQueue:
    """A queue has the waiting tasks of one process that make the same request."""

    def __init__(
        self, process: ProcessInfo, resources: Resources, pack: int, largest_group: int
    ) -> None:
        self.process = process
        self.resources = resources
        self.pack = pack
        self.largest_group = largest_group
        self.oldest_at = self.newest_at = 0.0
        self.served_at = float("-inf")
        self.has_retries = False
        self.dealt = 0  # tasks that have left in this round, if it needs several arrays
        self._tasks = array("I")
        self._in_order = True
        self._removed: set[int] = set()

    def __len__(self) -> int:
        return len(self._tasks) - len(self._removed)

    def __iter__(self) -> Iterator[int]:
        return (task for task in self._tasks if task not in self._removed)

    def add(self, task: int, now: float) -> None:
        if not len(self):
            self.oldest_at = now
        self.newest_at = now
        if task in self._removed:
            self._removed.remove(task)
            return
        if self._tasks and task < self._tasks[-1]:
            self._in_order = False
        self._tasks.append(task)

    def remove(self, task: int) -> None:
        self._removed.add(task)

    def take(self, count: int, now: float) -> "array[int]":
        """Remove the first tasks in source order, which must go straight into an array."""
        if self._removed or not self._in_order:
            self._tasks = array("I", sorted(self))
            self._removed.clear()
            self._in_order = True
        taken = self._tasks[:count]
        del self._tasks[:count]
        self.served_at = now
        return taken
