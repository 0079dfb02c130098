"""This module defines what a run gives back to Python, whether it was watched or detached."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from swath.driver.summary import Summary
from swath.formats.causes import Cause
from swath.model.tasks import Outcome


@dataclass(frozen=True, kw_only=True, slots=True)
class Failure:
    """A failure is a task that failed at its last attempt or, from `Run.wait`, was cancelled."""

    process: str
    index: int
    """The index counts from 0 within its process, as in `SWATH_INDEX`."""
    cause: str
    """It is `exit`, `memory`, `time`, `output`, `check`, `lost`, `start` or `cancelled`."""
    exit_code: int | None
    """It is minus the signal's number if one killed the task, and None if it did not end itself."""
    message: str = ""
    """This is a Python task's exception, or the words of the runner or the scheduler."""


@dataclass(frozen=True, kw_only=True)
class Report:
    """A report says how a run went."""

    name: str
    """This is the run's name, for `swath status` and `swath logs`."""
    ok: bool
    """The run reached its end, and no task failed but those with `on_error="ignore"`."""
    succeeded: int
    """This many tasks ran and succeeded in this run."""
    reused: int
    failed: int
    cancelled: int
    submissions: int
    failures: list[Failure] = field(repr=False)
    """The failures are sorted by process and index."""
    results: Any = field(repr=False, default_factory=list)
    """These are a channel's items in source order, or a list or dict of such for several."""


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
