"""Time and waiting, behind an interface so that a simulation can supply its own."""

import time
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Protocol


class Clock(Protocol):
    def now(self) -> float:
        """For measuring intervals."""

    def time(self) -> float:
        """Seconds since the epoch, for records."""

    def sleep(self, seconds: float) -> None:
        """For that long, or until `wake` is called."""

    def wake(self) -> None:
        """Safe from any thread, and from a signal handler."""


class SystemClock:
    def __init__(self) -> None:
        self._wakes: SimpleQueue[None] = SimpleQueue()  # unlike an Event, it is reentrant

    def now(self) -> float:
        return time.monotonic()

    def time(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        with suppress(Empty):
            self._wakes.get(timeout=max(seconds, 0))

    def wake(self) -> None:
        if self._wakes.empty():
            self._wakes.put(None)
