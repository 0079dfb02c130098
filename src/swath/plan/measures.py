"""What a run has learnt about the queue and its tasks."""

import math

_REMEMBERED_TASKS = 1000
_SHORTEST_TASK_SECONDS = 1e-5


class ProcessStats:
    """Of one process."""

    def __init__(self) -> None:
        self.task_seconds: float | None = None  # the mean of about the last thousand
        self.startup_seconds = 0.0  # from submission to the first task, for the latest element
        self.elements_started = 0
        self.first_start_at = math.inf
        self.progress_at = -math.inf  # when a task last started or ended
        self.failed_starts = 0  # elements that died since then, without starting a task
        self.failed_start_words = ""
        self.cannot_start = False  # the last of those died of what any other would
        self._tasks = 0

    def progress(self, now: float) -> None:
        self.progress_at = now
        self.failed_starts = 0
        self.cannot_start = False

    def task_took(self, seconds: float) -> None:
        self._tasks = min(self._tasks + 1, _REMEMBERED_TASKS)
        mean = self.task_seconds or 0.0
        self.task_seconds = max(mean + (seconds - mean) / self._tasks, _SHORTEST_TASK_SECONDS)


class Queue:
    def __init__(self) -> None:
        self.peak = 0  # of allocated elements
        self.peak_at = math.inf
        self._shortest_wait = math.inf

    @property
    def wait_seconds(self) -> float:
        return 0.0 if self._shortest_wait == math.inf else self._shortest_wait

    def waited(self, seconds: float) -> None:
        self._shortest_wait = min(self._shortest_wait, seconds)

    def allocated(self, elements: int, now: float) -> None:
        if elements > self.peak:
            self.peak, self.peak_at = elements, now
