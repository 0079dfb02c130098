"""Says when an element is to start no more tasks, and when to end those that still run."""

from __future__ import annotations

import math
import time

from ..formats.manifest import Header
from . import clock
from .own_job import OwnJob
from .storage.node_store import NodeStore

_ENDING_SECONDS = 3.0  # that an element needs after its tasks' grace


class Timetable:
    """Holds an element's budget against the time that it has worked, and its job's limit."""

    def __init__(self, header: Header, job: OwnJob, store: NodeStore) -> None:
        element_seconds, task_seconds, last_start = (
            math.inf if seconds is None else seconds for seconds in header.budget
        )
        self._element_seconds, self._task_seconds = element_seconds, task_seconds
        self._job = job
        self._store = store
        self._began_at = clock.worked()
        is_handed = bool(header.linger and header.linger.is_handed)
        self._knows_queue = is_handed or not header.signals  # these have waited in none
        # These two are by `clock.allocated`, since the scheduler's limit goes on in a stall.
        self._cut_at = _cut_at(header, job.began_at)
        self._last_start_at = min(self._cut_at, job.began_at + last_start)

    def is_late(self, earliest_start: float) -> bool:
        """Say whether to hand back. `earliest_start` is that of the tasks that are running."""
        if clock.allocated() >= self._last_start_at:
            return True
        now = clock.worked()
        if (
            now < self._began_at + self._element_seconds
            and now < earliest_start + self._task_seconds
        ):
            return False
        if self._knows_queue:
            return True
        waited, self._knows_queue = self._job.queue_seconds(self._store), True
        self._element_seconds = max(self._element_seconds, waited)
        self._task_seconds = max(self._task_seconds, waited)
        return self.is_late(earliest_start)

    def is_over(self) -> bool:
        """Say whether running tasks must get SIGTERM now, to have their grace within the job."""
        return clock.allocated() >= self._cut_at

    def has_stalled(self) -> bool:
        return clock.stalled_seconds() > _ENDING_SECONDS


def _cut_at(header: Header, began_at: float) -> float:
    if header.end_seconds is None or (header.chain and header.checkpoint):  # that sees to it itself
        return math.inf
    end_at = time.monotonic() + header.end_seconds
    return max(end_at - header.grace_seconds - _ENDING_SECONDS, (began_at + end_at) / 2)
