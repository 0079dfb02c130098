"""How a run went, as the driver counts it."""

from collections import Counter
from typing import Literal, NamedTuple

from msgspec import Struct, field

from swath.model.tasks import Outcome

Ending = Literal["finished", "interrupted", "stopped", "cancelled"]

FAILURES_SHOWN = 5
STDERR_END_BYTES = 2000


class Failure(NamedTuple):
    task: int
    outcome: Outcome
    stderr_end: bytes


class Summary(Struct):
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
    outcomes: Counter[tuple[str, str]] = field(default_factory=Counter)  # by process and state
    first_failures: list[Failure] = field(default_factory=list)
    needs_every_task: bool = False  # otherwise its source may have cancelled some on purpose

    @property
    def ok(self) -> bool:
        whole = not (self.cancelled and self.needs_every_task)
        return self.ending == "finished" and self.failed == self.ignored and whole
