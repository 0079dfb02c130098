"""This module lays out `swath status`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from shlex import join
from typing import Any

from swath.model.units import format_size, format_time, plural
from swath.report.text import one_line, table, task_name, what_happened, where_failures_lie
from swath.state.tasks import TaskState
from swath.store.layout import RunName
from swath.store.overview import Overview
from swath.store.sizes import Extent

_STATES = [state.word for state in TaskState]


def status_data(overview: Overview) -> dict[str, Any]:
    """Return the fields of --json."""
    first, last = (overview.claims[0], overview.claims[-1]) if overview.claims else (None, None)
    return {
        "name": overview.name,
        "state": overview.state,
        "command": last and last.title,
        "backend": last and last.backend,
        "detached": overview.terms is not None,
        "host": last and last.host,
        "pid": last and last.pid,
        "started": first and _timestamp(first.time),
        "ended": overview.end and _timestamp(overview.end.time),
        "jobs": overview.jobs,
        "tasks": {state.word: overview.total(state) for state in TaskState},
        "ignored": overview.ignored,
        "retries": overview.retries,
        "processes": overview.counts,
    }


def describe_status(overview: Overview, where: Sequence[str]) -> str:
    """Describe a run. `where` has the flags that other commands need to find it."""
    lines = [f"run {overview.name}: {overview.state}"]
    if overview.claims:
        lines += [
            f"  {one_line(overview.claims[-1].title)}",
            f"  {describe_backend_and_time(overview)}",
        ]
    lines += (f"  {line}" for line in _circumstances(overview))
    rows = (
        [one_line(name), *(f"{counts[state]:,}" for state in _STATES)]
        for name, counts in overview.counts.items()
    )
    lines += ["", *table([["process", *_STATES], *rows])]
    if overview.first_failures:
        lines.append("")
        for failure in overview.first_failures:
            name = task_name(failure.process, failure.index)
            lines += [f"{name} {what_happened(failure.result)}", f"  $ {one_line(failure.label)}"]
        if more := overview.total(TaskState.FAILED) - len(overview.first_failures):
            lines.append(f"{more:,} more failed.")
        lines += where_failures_lie(Counter(overview.failed_on), overview.hosts)
        run = join([*where, overview.name])
        lines += [
            "",
            f"Their output:  swath logs --failed {run}",
            f"Try the first: swath debug {run}",
        ]
    return "\n".join(lines)


def describe_backend_and_time(overview: Overview) -> str:
    started, end = overview.claims[0].time, overview.end
    backends = " and ".join([overview.claims[-1].backend, *overview.claims[-1].pools])
    parts = [f"on {backends}", f"started {_local_time(started)}"]
    parts += [f"took {format_time(max(0, end.time - started))}"] if end else []
    return ", ".join([*parts, plural(len(overview.jobs), "submission")])


def runs_data(
    overviews: Mapping[RunName, Overview], extents: Mapping[RunName, Extent]
) -> list[dict[str, Any]]:
    """Return the list of --all --json."""
    return [
        status_data(each) | {"bytes": extents[run].size, "linked_bytes": extents[run].linked}
        for run, each in overviews.items()
    ]


def describe_runs(overviews: Mapping[RunName, Overview], extents: Mapping[RunName, Extent]) -> str:
    rows = [
        ["run", "state", "started", "on", "tasks", "done", "reused", "failed", "size", "linked"]
    ]
    titles = ["command"]
    for run, each in overviews.items():
        claim = each.claims[0] if each.claims else None
        counts = [each.total(state) for state in TaskState]
        shown = (f"{n:,}" for n in (sum(counts), *counts[TaskState.DONE : TaskState.FAILED + 1]))
        setting = [_local_time(claim.time), claim.backend] if claim else ["", ""]
        sizes = format_size(extents[run].size), format_size(extents[run].linked)
        rows.append([one_line(each.name), each.state, *setting, *shown, *sizes])
        titles.append(one_line(claim.title, 40) if claim else "")
    if not any(each.linked for each in extents.values()):
        rows = [row[:-1] for row in rows]
    return "\n".join(map("  ".join, zip(table(rows, left=4), titles, strict=True)))


def _circumstances(overview: Overview) -> Iterator[str]:
    if overview.end:
        yield from map(one_line, overview.end.reason.splitlines())
        if overview.ignored:
            yield f"it ignored {plural(overview.ignored, 'failure')}, as on_error says"
    elif terms := overview.terms:
        yield "it is detached, and needs no driver"
        for wait in terms.waits:
            yield f"it follows {'each task of ' * wait.paired}run {RunName(*wait.run)}"
        yield from (f"it follows job:{job}" for job in terms.jobs)
        yield from (f"it follows the end of run {RunName(*run)}" for run in terms.after_any)
        yield from (f"it follows the end of job:{job}" for job in terms.after_any_jobs)
    elif overview.state == "abandoned":
        yield "its driver is gone, or cut off from the store"
        yield "Run the same command again to take it over (map: with --resume)"
    elif overview.claims:
        yield f"its driver is pid {overview.claims[-1].pid} on {overview.claims[-1].host}"


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")


def _local_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).isoformat(" ", "minutes")
