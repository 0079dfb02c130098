"""The limits of a model site's QOS, which a user may or may not be able to read."""

import math
from dataclasses import dataclass

_REASONS = {
    "time": "QOSMaxWallDurationPerJobLimit",
    "cpus": "QOSMaxCpuPerJobLimit",
    "memory": "QOSMaxMemoryPerJob",
}


@dataclass(frozen=True)
class Qos:
    """Limits each element, and their number. One that names no time gets all there is."""

    time: float | None = None
    cpus: int | None = None
    memory: int | None = None
    jobs: int | None = None  # queued or running; an array that would pass it is refused
    is_readable: bool = False
    denies: bool = False  # otherwise an element that asks for too much is taken, and never starts

    def objection(self, resources):
        """Return the scheduler's name for the limit that a request is over, or ""."""
        for name, reason in _REASONS.items():
            if (getattr(resources, name) or 0) > (getattr(self, name) or math.inf):
                return reason
        return ""
