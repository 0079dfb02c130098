"""This module sums up what each process asked for and used, in one pass over the logs."""

import heapq
import math
import re
from array import array
from collections import defaultdict
from collections.abc import Mapping

from swath.formats.causes import Cause
from swath.model.resources import Resources
from swath.model.units import MIB
from swath.store.history import History
from swath.store.usage import AttemptUsage, read_attempts

_MEMORY_MARGIN = 1.25
_TIME_MARGIN = 2.0  # nodes differ in speed more than tasks differ from run to run
_LEAST_MEMORY = 128 * MIB
SLOWEST_KEPT = 10


class Usage:
    """A usage sums up what one process's attempts asked for and used, and when they ran."""

    def __init__(self) -> None:
        self.requests: set[Resources] = set()
        self.starts, self.ends = array("d"), array("d")  # of every attempt
        self.failed_at = array("d")
        self.hosts: set[str] = set()
        self.outgrown: dict[Cause, float] = {}  # the largest limit that a task was killed at
        self.cpu_seconds = 0.0
        self.seconds, self.peaks = array("d"), array("d")  # of successes, as is the CPU time
        self.slowest: list[tuple[float, int, AttemptUsage]] = []  # a heap of those successes

    def add(self, used: AttemptUsage, now: float) -> None:
        end = now if used.seconds is None else used.started + used.seconds
        self.starts.append(used.started)
        self.ends.append(end)
        if used.element:
            self.hosts.add(used.element.host)
        if used.succeeded:
            self.seconds.append(used.seconds or 0)
            self.peaks.append(used.peak_memory_bytes or 0)
            self.cpu_seconds += used.cpu_seconds or 0
            keep = heapq.heappush if len(self.slowest) < SLOWEST_KEPT else heapq.heappushpop
            keep(self.slowest, (used.seconds or 0, -len(self.seconds), used))
        elif used.cause:
            self.failed_at.append(end)

    def include(self, other: "Usage") -> None:
        """Add another process's usage, as far as `suggest` needs it."""
        self.requests |= other.requests
        self.cpu_seconds += other.cpu_seconds
        self.seconds += other.seconds
        self.peaks += other.peaks
        for cause, limit in other.outgrown.items():
            self.outgrown[cause] = max(self.outgrown.get(cause, 0), limit)

    @property
    def cpus(self) -> float | None:
        seconds = sum(self.seconds)
        return self.cpu_seconds / seconds if seconds else None

    def suggest(self) -> dict[str, str | int]:
        """Return settings that every success would have fitted, above any limit that killed."""
        settings: dict[str, str | int] = {}
        memory = max(self.peaks, default=0) * _MEMORY_MARGIN
        if memory := max(memory, 2 * self.outgrown.get(Cause.MEMORY, 0)):
            step = 1024 * MIB if memory > 2048 * MIB else _LEAST_MEMORY
            mebibytes = math.ceil(memory / step) * step // MIB
            settings["memory"] = f"{mebibytes}M" if mebibytes % 1024 else f"{mebibytes // 1024}G"
        seconds = max(max(self.seconds, default=0), self.outgrown.get(Cause.TIME, 0))
        if minutes := math.ceil(seconds * _TIME_MARGIN / 60):
            settings["time"] = f"{minutes}m" if minutes <= 120 else f"{math.ceil(minutes / 60)}h"
        asked = max((each.cpus or 1 for each in self.requests), default=1)
        if self.cpus is not None and (enough := max(1, math.ceil(self.cpus * 1.25))) < asked:
            settings["cpus"] = enough
        return settings


def measure(history: History, now: float) -> dict[str, Usage]:
    """Return each process's usage.

    An attempt with no last record or verdict is taken to have run until the run's end, or `now`.
    """
    usages: defaultdict[str, Usage] = defaultdict(Usage)
    for intent in history.intents.values():
        usages[intent.process].requests.add(intent.resources)
    causes = {(task, attempt): result.cause for task, attempt, result in history.failed_attempts()}
    for used in read_attempts(history):
        if source := history.intents.get(used.array):
            usage, asked = usages[source.process], source.resources
            if used.cpu_seconds is None and (cause := causes.get((used.task, used.attempt))):
                used.cause, used.seconds = cause, used.seconds or 0.0  # it died with its element
            if used.cause is Cause.MEMORY or used.cause is Cause.TIME:
                limit = asked.memory if used.cause is Cause.MEMORY else asked.time
                usage.outgrown[used.cause] = max(usage.outgrown.get(used.cause, 0), limit or 0)
            usage.add(used, history.end.time if history.end else now)
    return dict(usages)


def suggestions(usages: Mapping[str, Usage]) -> dict[str, dict[str, str | int]]:
    """Suggest settings by the names in swath.toml, where `NAME-2` has the settings of `NAME`."""
    shared: defaultdict[str, Usage] = defaultdict(Usage)
    for process, usage in usages.items():
        shared[re.sub(r"-\d+\Z", "", process)].include(usage)
    return {name: settings for name, usage in shared.items() if (settings := usage.suggest())}
