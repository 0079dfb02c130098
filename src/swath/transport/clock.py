"""The driver tells the time and waits only through a clock, so a simulation can supply one."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from swath.transport import child


class Clock:
    """A clock tells the time, sleeps, and does in the background what may take long."""

    def __init__(self) -> None:
        self._wakes: SimpleQueue[None] = SimpleQueue()  # unlike an Event, it is reentrant

    def now(self) -> float:
        """Return a time for measuring intervals."""
        return time.monotonic()

    def time(self) -> float:
        """Return the seconds since the epoch, for records."""
        return time.time()

    def sleep(self, seconds: float) -> None:
        """Wait for that long, or until `wake` is called."""
        with suppress(Empty):
            self._wakes.get(timeout=max(seconds, 0))

    def wake(self) -> None:
        """End a sleep. It is safe from any thread, and from a signal handler."""
        if self._wakes.empty():
            self._wakes.put(None)

    def in_background(self, work: Callable[[], None]) -> Callable[[], None]:
        """Start the work, and `wake` when it is over. Return what kills the program it awaits."""

        def run() -> None:
            work()
            self.wake()

        thread = threading.Thread(target=run, name="swath-scheduler", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # at a limit on processes, which the work itself will report
            run()
        return lambda: child.kill_program_of(thread)
