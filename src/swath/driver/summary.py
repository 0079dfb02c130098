"""This module holds how a run went, for the words that are said at its end."""

from collections import Counter
from typing import Literal, NamedTuple

from msgspec import Struct, field

from swath.formats.left_files import LeftFiles
from swath.model.tasks import Outcome

Ending = Literal["finished", "interrupted", "stopped", "cancelled"]

FAILURES_SHOWN = 5
STDERR_END_BYTES = 2000


class FailedTask(NamedTuple):
    """This is one failure, as a summary shows it."""

    task: int
    outcome: Outcome
    stderr_end: bytes
    left: LeftFiles | None = None


class Summary(Struct):
    """A summary counts the outcomes that a task source was given."""

    run: str
    ending: Ending = "finished"
    seconds: float = 0.0
    submissions: int = 0
    succeeded: int = 0  # not counting the reused
    reused: int = 0
    failed: int = 0
    ignored: int = 0  # of the failed, those with on_error = "ignore"
    cancelled: int = 0
    retries: int = 0
    first_failures: list[FailedTask] = field(default_factory=list)
    failed_on: Counter[str] = field(default_factory=Counter)  # failures, by host
    hosts: int = 0  # that ran elements, if any task failed
    has_failed_otherwise: bool = False  # as when the command of `swath wrap` has
    needs_every_task: bool = False  # otherwise its source may have cancelled some on purpose

    @property
    def ok(self) -> bool:
        whole = not (self.cancelled and self.needs_every_task)
        is_clean = self.failed == self.ignored and not self.has_failed_otherwise
        return self.ending == "finished" and is_clean and whole
