"""Another tool's jobs come to this task source from any thread, and are forgotten as they end."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable
from typing import Protocol

from swath.formats import spec
from swath.model.resources import Resources
from swath.model.tasks import DriverLink, Outcome, ProcessInfo, Task, TaskSource, make_key


class Job(ABC):
    """A job is one task of a bridge. Only the driver's thread calls its methods."""

    __slots__ = ()

    @abstractmethod
    def place(self) -> tuple[ProcessInfo, int, tuple[Resources, ...]]:
        """Return its process, its index there, and its requests by attempt."""

    @abstractmethod
    def spec(self) -> spec.Spec: ...

    @abstractmethod
    def ended(self, outcome: Outcome, link: DriverLink) -> None:
        """Take its outcome. It has none if its bridge has cancelled it."""

    def started(self, host: str) -> None:
        return

    def may_leave(self) -> bool:
        """Say whether it is to be submitted, which is asked again if its element is lost."""
        return True


class Client(Protocol):
    """This is what a bridge knows of the tool that gives it jobs."""

    def more_can_come(self) -> bool: ...

    def is_done(self) -> bool:
        """Say whether all its jobs have ended. From then on it must give no more."""


class JobSource(TaskSource):
    """A job's key is its process and index, so a bridge that keeps those can take a run over."""

    follows_starts = True

    def __init__(self, client: Client) -> None:
        self._client = client
        self._lock = threading.Lock()
        self._link: DriverLink | None = None
        self._new: deque[Job] = deque()
        self._open: dict[tuple[str, int], Job] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._open)

    def add(self, job: Job) -> None:
        with self._lock:
            self._open[_name_of(job)] = job
            self._new.append(job)
            if len(self._new) == 1:
                self.wake()

    def cancel(self, job: Job) -> None:
        """End one job wherever it is, and leave the others of its group alone."""
        process, index = name = _name_of(job)
        with self._lock:
            if self._open.pop(name, None) and self._link:
                self._link.cancel(process, [index])

    def wake(self) -> None:
        if self._link:
            self._link.wake()

    def start(self, link: DriverLink) -> None:
        self._link = link

    def take(self, most: int) -> list[Task]:
        assert self._link
        with self._lock:
            jobs = [self._new.popleft() for _ in range(min(most, len(self._new)))]
        tasks = []
        for job in jobs:
            process, index, resources = job.place()
            key = make_key(process.name.encode(), b"%d" % index)
            tasks.append(Task(process, index, spec.encode(job.spec()), resources, key))
            if (process.name, index) not in self._open:  # it is still to show as cancelled
                self._link.cancel(process.name, [index])
        return tasks

    def more_can_come(self, process: str) -> bool:
        return bool(self._new) or self._client.more_can_come()

    def still_wants(self, process: str, index: int) -> bool:
        job = self._open.get((process, index))
        return bool(job and job.may_leave())

    def started(self, tasks: Iterable[tuple[str, int, str]]) -> None:
        for process, index, host in tasks:
            if job := self._open.get((process, index)):
                job.started(host)

    def finished(self, outcome: Outcome) -> None:
        assert self._link
        with self._lock:
            job = self._open.pop((outcome.process, outcome.index), None)
        if job:
            job.ended(outcome, self._link)

    def is_done(self) -> bool:
        return not self._new and self._client.is_done()


def _name_of(job: Job) -> tuple[str, int]:
    process, index, _ = job.place()
    return process.name, index
