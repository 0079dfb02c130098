"""What a run gives back to Python, whether it was watched or detached."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from swath.driver.summary import Summary
from swath.formats.causes import Cause
from swath.model.tasks import Outcome


@dataclass(frozen=True, kw_only=True, slots=True)
class Failure:
    """A task that failed at its last attempt or, from `Run.wait`, was cancelled."""

    process: str
    index: int
    """From 0 within its process, as in `SWATH_INDEX`."""
    cause: str
    """`exit`, `memory`, `time`, `output`, `check`, `lost`, `start` or `cancelled`."""
    exit_code: int | None
    """Minus the signal's number if one killed it, and None if it never ended by itself."""
    message: str = ""
    """A Python task's exception, or the words of the runner or the scheduler."""


@dataclass(frozen=True, kw_only=True)
class Report:
    """How a run went."""

    name: str
    """The run's, for `swath status` and `swath logs`."""
    ok: bool
    """It ran to its end, and no task failed but those with `on_error="ignore"`."""
    succeeded: int
    """Tasks that ran and succeeded in this run."""
    reused: int
    failed: int
    cancelled: int
    submissions: int
    failures: list[Failure] = field(repr=False)
    """By process and index."""
    results: Any = field(repr=False, default_factory=list)
    """A channel's items in source order. For a list or dict of channels, one such for each."""


def report_of(summary: Summary, failed: Iterable[Outcome], results: Any) -> Report:
    failures = [
        Failure(
            process=each.process,
            index=each.index,
            cause=(each.result.cause or Cause.EXIT).value,
            exit_code=each.result.exit_code,
            message=each.result.message,
        )
        for each in failed
    ]
    return Report(
        name=summary.run,
        ok=summary.ok,
        succeeded=summary.succeeded,
        reused=summary.reused,
        failed=summary.failed,
        cancelled=summary.cancelled,
        submissions=summary.submissions,
        failures=sorted(failures, key=lambda failure: (failure.process, failure.index)),
        results=results,
    )
