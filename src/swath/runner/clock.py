"""Tells the time that counts against tasks, which leaves out suspensions and stalls of the store.

No system call reports either. But the runner looks at this clock several times a second, so a long
gap between two looks means that it was stopped or kept waiting.
"""

import math
from time import monotonic

LONGEST_SLEEP_SECONDS = 0.25  # for whoever relies on this clock
_GAP_SECONDS = 0.5  # less is only a busy machine
_CHARGE_SECONDS = 0.1  # of each gap, so that the clock goes on however slow the store is


class _Clock:
    """A process has one such clock, which is for its main thread."""

    def __init__(self) -> None:
        self._looked_at = monotonic()
        self._sleep_seconds = 0.0
        self._gaps = 0.0
        self._gaps_in_waits = 0.0
        self._suspended = 0.0
        self._held_at = math.inf

    def now(self) -> float:
        """Return the time by which limits and patience are measured."""
        real = monotonic()
        if self._held_at < real:
            self._gaps += real - max(self._held_at, self._looked_at)
        elif (late := real - self._looked_at - self._sleep_seconds) > _GAP_SECONDS:
            self._gaps += late - _CHARGE_SECONDS
        self._looked_at = real
        return real - self._gaps

    def worked(self) -> float:
        """Return the time by which work is measured. Unlike `now`, it counts a long copy."""
        self.now()
        return self._looked_at - self._gaps_in_waits

    def allocated(self) -> float:
        """Return the time by which a scheduler limits a job. Only a suspension stops it."""
        return min(monotonic(), self._held_at) - self._suspended

    def stalled_seconds(self) -> float:
        return max(0.0, self._gaps_in_waits - self._suspended)

    def begin_wait(self, sleep_seconds: float = 0.0) -> float:
        """Note that a sleep or a small call to the store begins. The result is for `end_wait`."""
        self.now()
        self._sleep_seconds = sleep_seconds
        return self._gaps

    def end_wait(self, gaps_before: float) -> None:
        self.now()
        self._sleep_seconds = 0.0
        self._gaps_in_waits += self._gaps - gaps_before

    def hold(self, *_: object) -> None:
        """Stand still until `go_on`, since SIGTSTP stops the tasks but not their runner."""
        self._held_at = min(self._held_at, monotonic())

    def go_on(self, *_: object) -> None:
        self._suspended += monotonic() - min(self._looked_at, self._held_at)
        self._held_at = math.inf


_clock = _Clock()
now, worked, hold, go_on = _clock.now, _clock.worked, _clock.hold, _clock.go_on
allocated, stalled_seconds = _clock.allocated, _clock.stalled_seconds
begin_wait, end_wait = _clock.begin_wait, _clock.end_wait
