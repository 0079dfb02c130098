"""This module tells how runs are going or went, for one who has only their histories."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import get_args

from swath.driver.summary import FAILURES_SHOWN, STDERR_END_BYTES, Ending, FailedTask, Summary
from swath.formats.log import Stream
from swath.model.errors import StoreError
from swath.model.tasks import Outcome
from swath.state.progress import Progress, progress_of
from swath.state.tasks import TaskState
from swath.store.history import History, TaskRow
from swath.store.left_files import left_by

_ENDINGS: dict[str, Ending] = {each: each for each in get_args(Ending)}


def summarise(history: History, name: str) -> Summary:
    """Summarise a run that has ended, as its driver did."""
    if not history.end:
        raise StoreError(f"run {history.run} has been removed or damaged meanwhile.")
    counts = sum(history.counts().values(), Counter[TaskState]())
    failed = history.tasks(TaskState.FAILED)
    return Summary(
        run=name,
        ending=_ENDINGS.get(history.end.how, "stopped"),
        seconds=max(0.0, history.end.time - history.claims[0].time),
        submissions=len(history.jobs),
        succeeded=counts[TaskState.DONE],
        reused=counts[TaskState.REUSED],
        failed=counts[TaskState.FAILED],
        ignored=history.ignored,
        cancelled=counts[TaskState.CANCELLED],
        retries=history.run_state.retries,
        first_failures=[_failure(history, row) for row in islice(failed, FAILURES_SHOWN)],
        failed_on=history.failed_on(),
        hosts=history.logs.count_hosts() if counts[TaskState.FAILED] else 0,
        needs_every_task=True,
    )


def unsuccessful(history: History) -> Iterator[Outcome]:
    """Yield the tasks that failed or were cancelled."""
    return map(TaskRow.outcome, history.tasks(TaskState.FAILED, TaskState.CANCELLED))


def _failure(history: History, row: TaskRow) -> FailedTask:
    outcome = row.outcome(history.label(row.task))
    stderr = history.outputs.end_of(outcome.result.output, Stream.STDERR, STDERR_END_BYTES)
    left = left_by(history.store, history.outputs, outcome.result)
    return FailedTask(row.task, outcome, stderr, left)


def progress_of_all(runs: Sequence[History]) -> Progress:
    """Give one run a row for each process, or several runs a row each."""
    each = list(map(_progress, runs))
    if len(each) == 1:
        return each[0]
    return Progress(
        f"{each[0].run} and {len(each) - 1:,} more",
        {one.run: sum(one.counts.values(), Counter[str]()) for one in each},
        {one.run for one in each if one.growing},
        sum((one.waits for one in each), Counter[str]()),
    )


def _progress(history: History) -> Progress:
    # Only its driver knows whether more tasks will come.
    may_grow = not (history.end or history.run_state.detached)
    return progress_of(history.run_state, str(history.run), lambda _: may_grow)
