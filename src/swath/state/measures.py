"""This module keeps what a run has learnt about the tasks of one process."""

import math
from collections import Counter
from collections.abc import Sequence

_REMEMBERED_TASKS = 1000
_SHORTEST_TASK_SECONDS = 1e-5


class ProcessStats:
    """This has one process's task times and failed starts, which size its next groups."""

    def __init__(self) -> None:
        self.task_seconds: float | None = None  # the mean of about the last thousand
        self.startup_seconds = 0.0  # from submission to the first task, for the latest element
        self.elements_started = 0
        self.first_start_at = math.inf
        self.progress_at = -math.inf  # when a task last started or ended
        self.failed_starts = 0  # elements that died since then, without starting a task
        self.failed_start_words = ""
        self.cannot_start = False  # the last of those died of what any other would
        self.fails_everywhere = False  # so the times of failures are the process's own
        self.setup_seconds = 0.0  # the longest that an element was seen running before it started
        self._failed_on_hosts: Counter[int] = Counter()  # failed starts on known hosts, by array
        self._excused: set[int] = set()  # the arrays whose failed starts did not count
        self._tasks = 0

    def progress(self, now: float) -> None:
        self.progress_at = now
        if self.failed_starts or self._excused:
            self.failed_starts = 0
            self.cannot_start = False
            self._failed_on_hosts.clear()
            self._excused.clear()

    def start_failed(self, array: int, words: str, *, lasting: bool, host_is_known: bool) -> None:
        self.failed_starts += 1
        self.failed_start_words = words
        self.cannot_start = lasting
        self._failed_on_hosts[array] += host_is_known

    def excuse(self, array: int, most: float) -> bool:
        """Say whether the failed starts of one more array may go uncounted, so that a run ends."""
        if most < math.inf:
            self._excused.add(array)
        return len(self._excused) <= most

    def excuse_hosts(self, most: float) -> None:
        """Stop counting the failed starts on known hosts, which will now be avoided."""
        while self._failed_on_hosts:
            array, count = self._failed_on_hosts.popitem()
            self.failed_starts -= count * self.excuse(array, most)

    def tasks_ended(self, seconds: Sequence[float], now: float) -> None:
        self.progress(now)
        self._tasks = min(self._tasks + len(seconds), _REMEMBERED_TASKS)
        mean, weight = self.task_seconds or 0.0, min(len(seconds) / self._tasks, 1)
        mean += (sum(seconds) / len(seconds) - mean) * weight
        self.task_seconds = max(mean, _SHORTEST_TASK_SECONDS)

    def task_ended(self, seconds: float, now: float) -> None:
        self.progress(now)
        self._tasks += self._tasks < _REMEMBERED_TASKS
        mean = self.task_seconds or 0.0
        self.task_seconds = max(mean + (seconds - mean) / self._tasks, _SHORTEST_TASK_SECONDS)
