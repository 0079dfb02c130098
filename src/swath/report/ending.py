"""This module words what is said when a run ends, and what --dry-run shows."""

import os
from collections.abc import Sequence
from shlex import join

from swath.driver.preview import Preview
from swath.driver.summary import FailedTask, Summary
from swath.model.units import format_time, plural
from swath.report.left_files import describe_left
from swath.report.text import one_line, task_name, what_happened, where_failures_lie

_STDERR_LINES = 10


def describe_ending(summary: Summary, where: Sequence[str]) -> str:
    """Sum up a run. `where` has the flags that another command needs to find it."""
    counts = {
        "done": summary.succeeded,
        "reused": summary.reused,
        "failed": summary.failed - summary.ignored,
        "failed and ignored": summary.ignored,
        "cancelled": summary.cancelled,
    }
    totals = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count) or "no tasks"
    effort = [plural(summary.submissions, "submission")]
    if summary.retries:
        effort.append(f"{summary.retries:,} {'retry' if summary.retries == 1 else 'retries'}")
    verb = "finished in" if summary.ending == "finished" else f"{summary.ending} after"
    took = format_time(summary.seconds)
    lines = [f"run {summary.run} {verb} {took}: {totals} ({', '.join(effort)})"]
    for failure in summary.first_failures:
        lines += _describe_failure(failure)
    lines += (f"  {line}" for line in where_failures_lie(summary.failed_on, summary.hosts))
    if summary.failed:
        more = summary.failed - len(summary.first_failures)
        see = join(["swath", "logs", "--failed", *where, summary.run])
        lead = f"{more:,} more failed. See all with" if more else "Whole logs"
        lines.append(f"  {lead}: {see}")
    return "\n".join(lines)


def _describe_failure(failure: FailedTask) -> list[str]:
    outcome = failure.outcome
    attempts = f" (attempt {outcome.attempt})" if outcome.attempt > 1 else ""
    stderr = failure.stderr_end.decode(errors="backslashreplace").splitlines()[-_STDERR_LINES:]
    return [
        f"  {task_name(outcome.process, outcome.index)}{attempts} {what_happened(outcome.result)}",
        f"    $ {one_line(outcome.label)}",
        *(f"    | {one_line(line)}" for line in stderr),
        *(f"    {line}" for line in describe_left(failure.left)),
    ]


def describe_preview(preview: Preview) -> bytes:
    if not preview.job:
        return b"# No tasks.\n"
    count = ("At least " if preview.more_can_come else "") + plural(preview.tasks, "task")
    listed = len(preview.labels)
    shown = "" if listed == preview.tasks else f", of which the first {listed}"
    parts = [
        f"# {count}{shown}:".encode(),
        *preview.labels,
        *[b"# Those that an earlier run finished will be reused."] * preview.may_reuse,
        f"\n# The first array has {plural(preview.job.size, 'element')}. Its job script:".encode(),
        os.fsencode(preview.job.script),
        b"# Its submit command:",
        os.fsencode(preview.submit_command),
    ]
    return b"\n".join(parts) + b"\n"
