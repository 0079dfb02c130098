"""Names the reasons for which an attempt at a task can fail."""

from enum import Enum

# The exit status of an element that certainly ran no task. Grid Engine claims 99 and 100.
COULD_NOT_START = 97


class Cause(str, Enum):
    """A cause says why an attempt failed. Logs store its position here, so new ones go last."""

    EXIT = "exit"  # a non-zero status, a signal or an exception
    MEMORY = "memory"
    TIME = "time"
    OUTPUT = "output"  # a declared output is missing, or could not be kept
    CHECK = "check"
    LOST = "lost"  # preemption, or a node that failed
    START = "start"
    CANCELLED = "cancelled"

    def __str__(self) -> str:
        return self.value
