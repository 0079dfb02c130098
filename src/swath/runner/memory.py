"""Measures the memory of all of a task's processes at once, by a look now and then.

The kernel keeps only the peak of the largest process, which says too little of `a | b | c`.
"""

import time
from collections.abc import Callable, Sequence

from . import clock
from .leftovers import processes
from .leftovers.processes import LinuxProcess

PAUSE_SECONDS = 0.2  # a task that ends sooner is never looked at
_MOST_CPU_SHARE = 0.01  # of one core, for all the slots of an element
_NEGLIGIBLE = 1.05


class PeakMemory:
    """Holds the most that the processes of one slot's task have been seen to use together."""

    def __init__(self, slots: int) -> None:
        self.bytes = 0
        self._slots = slots

    def look(self, find: Callable[[], Sequence[LinuxProcess]]) -> float:
        """Add up the processes that `find` gives. Return when to look again, on `clock.now`."""
        began = time.thread_time()
        family = find()
        sizes = {each.pid: processes.resident_bytes(each.pid) for each in family}
        # A child that is about to start a program shows its parent's memory as its own.
        for pid in [each.pid for each in family if sizes[each.pid] == sizes.get(each.parent)]:
            sizes.pop(pid, None)
        self.bytes = max([self.bytes, *sizes.values()])
        # That sum counts the pages of forked workers many times, but the true one is slow to read.
        if sum(sizes.values()) > self.bytes * _NEGLIGIBLE:
            self.bytes = max(self.bytes, sum(map(processes.proportional_bytes, sizes)))
        cost = time.thread_time() - began
        return clock.now() + max(PAUSE_SECONDS, cost * self._slots / _MOST_CPU_SHARE)
