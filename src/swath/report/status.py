"""`swath status`."""

from datetime import datetime
from itertools import islice
from typing import Any

from swath.model.units import format_time, plural
from swath.report.text import one_line, task_name, what_happened
from swath.store.history import History, TaskState
from swath.store.store import RunName

_FAILURES_SHOWN = 5


def status_data(history: History) -> dict[str, Any]:
    """The fields of --json."""
    first, last = (history.claims[0], history.claims[-1]) if history.claims else (None, None)
    processes = {
        process: {state.name.lower(): counts[state] for state in TaskState}
        for process, counts in history.counts().items()
    }
    return {
        "name": str(history.run),
        "state": _state(history),
        "command": last and last.title,
        "backend": last and last.backend,
        "detached": history.terms is not None,
        "host": last and last.host,
        "pid": last and last.pid,
        "started": first and _timestamp(first.time),
        "ended": history.end and _timestamp(history.end.time),
        "jobs": list(history.jobs.values()),
        "tasks": {
            state.name.lower(): sum(counts[state.name.lower()] for counts in processes.values())
            for state in TaskState
        },
        "processes": processes,
    }


def describe_status(history: History) -> str:
    data = status_data(history)
    lines = [f"run {data['name']}: {data['state']}"]
    if history.claims:
        lines.append(f"  {one_line(data['command'])}")
        took = (
            f", took {format_time(history.end.time - history.claims[0].time)}"
            if history.end
            else ""
        )
        submissions = plural(len(history.jobs), "submission")
        lines.append(f"  on {data['backend']}, started {data['started']}{took}, {submissions}")
    if history.terms and not history.end:
        lines.append("  it is detached, and needs no driver")
        lines += (
            f"  it follows {'each task of ' * wait.paired}run {RunName(*wait.run)}"
            for wait in history.terms.waits
        )
        lines += (f"  it follows job:{job}" for job in history.terms.jobs)
    elif data["state"] == "running":
        lines.append(f"  its driver is pid {data['pid']} on {data['host']}")
    elif data["state"] == "abandoned":
        lines.append(
            "  its driver is gone. Run the same command again to take it over (map: with --resume)"
        )
    elif history.end and history.end.reason:
        lines += (f"  {one_line(line)}" for line in history.end.reason.splitlines())
    rows = [["process", *data["tasks"]]]
    rows += (
        [one_line(name), *(f"{n:,}" for n in counts.values())]
        for name, counts in data["processes"].items()
    )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines.append("")
    for name, *cells in rows:
        lines.append("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]))
    failed = (row for row in history.tasks() if row.state is TaskState.FAILED)
    for position, row in enumerate(islice(failed, _FAILURES_SHOWN)):
        assert row.result
        lines += [""] if not position else []
        lines.append(f"{task_name(row.process, row.source_index)} {what_happened(row.result)}")
        lines.append(f"  $ {one_line(history.label(row.task))}")
    return "\n".join(lines)


def _state(history: History) -> str:
    if history.end:
        return history.end.how
    if history.terms:
        begun = any(
            state > TaskState.QUEUED for each in history.counts().values() for state in each
        )
        return "running" if begun else "queued"
    return "running" if history.glance.looks_live else "abandoned"


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")
