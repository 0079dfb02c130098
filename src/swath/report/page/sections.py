"""This module puts the page together, section by section."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from heapq import nlargest
from importlib.resources import files
from itertools import islice
from xml.etree.ElementTree import Element, tostring

import click
from msgspec import structs

from swath.formats.causes import Cause
from swath.formats.log import Stream
from swath.model.errors import StoreError
from swath.model.tasks import Result
from swath.model.units import format_size, format_time, plural
from swath.report.left_files import describe_left
from swath.report.page.graph import graph
from swath.report.page.markup import Content, note, table, tag
from swath.report.page.timeline import timeline
from swath.report.page.usage import SLOWEST_KEPT, Usage, measure, suggestions
from swath.report.status import describe_backend_and_time
from swath.report.text import one_line, task_name, what_happened
from swath.state.tasks import TaskState
from swath.store.history import History, TaskRow
from swath.store.left_files import left_by
from swath.store.overview import Overview, overview_of
from swath.store.run_files import output_folders
from swath.store.sizes import extent_of

# With the most that escaping can add, these keep the page under 5 MB.
_MOST_IN_GRAPH = 300
_MOST_PROCESSES = 100
_MOST_SLOW = 20
_MOST_FAILED = 100
_MOST_CAUSES = 30
_EXAMPLES = 3
_OUTPUT_END_BYTES = 2000
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def render_page(history: History, now: float) -> bytes:
    overview, measured = overview_of(history), measure(history, now)
    names = list(dict.fromkeys([*history.feeders, *overview.counts]))
    feeders = {name: history.feeders.get(name, []) for name in names[:_MOST_IN_GRAPH]}
    usages = {name: measured[name] for name in names[:_MOST_PROCESSES] if name in measured}
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"swath: {history.run}"),
        tag("style", files(__package__).joinpath("style.css").read_text()),
    )
    body = tag("body", *_heading(overview))
    if len(names) > _MOST_PROCESSES:
        limits = f"the first {len(feeders)}, and the timeline and resources {_MOST_PROCESSES}"
        body.append(note(f"Of {len(names):,} processes, the graph has {limits}."))
    sections = {
        "Timeline": _timeline(history, usages, now),
        "Processes": [graph(feeders, overview.counts)] if feeders else [],
        "Failures": _failures(history),
        "Failed tasks": _failed_tasks(history, overview.total(TaskState.FAILED)),
        "Slowest tasks": _slowest_tasks(history, measured),
        "Requested and used": _resources(usages, is_workflow=bool(history.feeders)),
        "Load": _load(history, measured),
    }
    for title, parts in sections.items():
        if content := list(parts):
            body.append(tag("section", tag("h2", title), *content))
    text = tostring(tag("html", head, body, lang="en"), "unicode", method="html")
    return f"<!doctype html>\n{text}\n".encode(errors="backslashreplace")


def _heading(overview: Overview) -> Iterator[Element]:
    yield tag("h1", f"{overview.name}: {overview.state}")
    if overview.claims:
        yield tag("p", tag("code", one_line(overview.claims[-1].title, 1000)))
        yield note(describe_backend_and_time(overview))
    if overview.end and overview.end.reason:
        yield tag("pre", overview.end.reason[:_OUTPUT_END_BYTES])
    yield _figures({state.word: f"{n:,}" for state in TaskState if (n := overview.total(state))})


def _figures(values: Mapping[str, str]) -> Element:
    tiles = (tag("div", tag("b", value), name, class_=name) for name, value in values.items())
    return tag("div", *tiles, class_="figures")


def _timeline(history: History, usages: Mapping[str, Usage], now: float) -> Iterator[Element]:
    if started := {name: usage for name, usage in usages.items() if usage.starts}:
        ended = history.end.time if history.end else now
        end = max(ended, *(max(usage.ends) for usage in started.values()))
        yield timeline(started, history.claims[0].time, end)
        yield note("Tasks at work, with each lane's scale at its right. Red marks are failures.")


def _resources(usages: Mapping[str, Usage], *, is_workflow: bool) -> Iterator[Element]:
    rows = []
    for process, usage in usages.items():
        asked, cpus = usage.requests, usage.cpus
        memory = _asked_and_used((each.memory for each in asked), usage.peaks, format_size)
        time = _asked_and_used((each.time for each in asked), usage.seconds, _precise_time)
        cores = f"{'?' if cpus is None else round(cpus, 1)} of {max(r.cpus or 1 for r in asked)}"
        rows.append([one_line(process, 30), *memory, *time, cores])
    if rows:
        headings = ["memory asked", "median", "most", "time asked", "median", "most", "CPUs used"]
        yield table(["process", *headings], rows)
        yield note(
            "Use is that of successes. Memory is the peak of all a task's processes at once."
        )
    write = _as_toml if is_workflow else _as_flags
    if texts := [write(*each) for each in suggestions(usages).items()]:
        title = "Suggested for swath.toml" if is_workflow else "Suggested flags"
        basis = "the most used with a margin, or twice a limit that killed a task"
        yield tag("p", f"{title}: {basis}.")
        yield tag("div", *(tag("pre", each) for each in texts), class_="settings")


def _as_toml(process: str, settings: Mapping[str, str | int]) -> str:
    key = process if process.isascii() and process.isidentifier() else json.dumps(process)
    lines = (f"{name} = {json.dumps(value)}" for name, value in settings.items())
    return "\n".join([f"[process.{key}]", *lines])


def _as_flags(_process: str, settings: Mapping[str, str | int]) -> str:
    return " ".join(f"--{name} {value}" for name, value in settings.items())


def _asked_and_used(
    requests: Iterable[float | None], measured: Sequence[float], show: Callable[[float], str]
) -> list[Content]:
    limits = sorted(set(filter(None, requests)))
    asked = " to ".join(dict.fromkeys(map(show, limits[:1] + limits[-1:]))) or "not set"
    used = sorted(measured)
    if not used:
        return [asked, "", ""]
    most = tag("span", show(used[-1]))
    if limits:
        share = f"{min(1, used[-1] / limits[-1]):.0%}"
        most.append(tag("span", tag("span", style=f"width:{share}"), class_="bar", title=share))
    else:
        most.append(tag("span", class_="bar none"))
    return [asked, show(used[len(used) // 2]), most]


def _precise_time(seconds: float) -> str:
    return format_time(seconds) if seconds >= 1 else f"{seconds * 1000:.3g}ms"


def _failures(history: History) -> Iterator[Element]:
    groups: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for row in history.tasks(TaskState.FAILED):
        assert row.result
        groups[row.process, _kind_of(row.result)].append(row.task)
    largest_first = sorted(groups.items(), key=lambda group: -len(group[1]))
    for position, ((process, kind), tasks) in enumerate(islice(largest_first, _MOST_CAUSES)):
        title = tag("summary", f"{one_line(process)}: {plural(len(tasks), 'task')} {kind}")
        group = tag("details", title, **({"open": ""} if position < _EXAMPLES else {}))
        for task in tasks[:_EXAMPLES]:
            group.extend(list(_example(history, history.row(task))))
        yield group
    if groups:
        more = max(0, len(groups) - _MOST_CAUSES)
        hint = f"For every failure: swath logs --failed {history.run.exact}"
        yield note(f"{plural(more, 'rarer cause')} left out. " * bool(more) + hint)


def _kind_of(result: Result) -> str:
    """Name a failure's kind: an exception's class, or else what happened without its message."""
    exception = result.message.partition(":")[0] if result.cause is Cause.EXIT else ""
    if exception.isidentifier():
        return f"raised {one_line(exception, 100)}"
    return what_happened(structs.replace(result, message="")).replace("was ", "", 1)


def _example(history: History, row: TaskRow) -> Iterator[Element]:
    assert row.result
    name = task_name(row.process, row.source_index)
    yield tag("p", tag("b", name), f" {what_happened(row.result)}")
    lines = [f"$ {one_line(history.label(row.task))}"]
    for stream in (Stream.STDOUT, Stream.STDERR):
        try:
            end = history.outputs.end_of(row.result.output, stream, _OUTPUT_END_BYTES)
        except StoreError as error:
            end = str(error).encode(errors="replace")
        text = click.unstyle(end.decode(errors="replace"))
        lines += (one_line(line, _OUTPUT_END_BYTES) for line in text.splitlines()[-15:])
    yield tag("pre", "\n".join(lines))
    yield from map(note, describe_left(left_by(history.store, history.outputs, row.result)))


def _failed_tasks(history: History, total: int) -> Iterator[Element]:
    failed = {row.task: row for row in islice(history.tasks(TaskState.FAILED), _MOST_FAILED)}
    labels = dict(history.labels(failed))
    rows: Iterator[list[Content]] = (
        [
            one_line(task_name(row.process, row.source_index), 40),
            str(row.attempt),
            one_line(row.result.host, 30),
            tag(
                "div",
                one_line(what_happened(row.result)),
                tag("br"),
                tag("code", one_line(labels.get(task, ""))),
            ),
        ]
        for task, row in failed.items()
        if row.result
    )
    if failed:
        yield table(["task", "attempts", "host", "what happened"], rows, "tasks")
    if more := total - len(failed):
        yield note(f"{more:,} more failed. For all: swath status --tasks csv {history.run.exact}")


def _slowest_tasks(history: History, usages: Mapping[str, Usage]) -> Iterator[Element]:
    known = (each for u in usages.values() for *_, each in u.slowest if each.task < len(history))
    slowest = nlargest(_MOST_SLOW, known, lambda used: used.seconds or 0)
    labels = dict(history.labels({used.task for used in slowest}))
    rows: list[list[Content]] = [
        [
            one_line(task_name(*history.row(used.task)[1:3]), 40),
            _precise_time(used.seconds or 0),
            _precise_time(used.cpu_seconds or 0),
            format_size(used.peak_memory_bytes or 0),
            one_line(used.element.host if used.element else "", 30),
            tag("code", one_line(labels.get(used.task, ""))),
        ]
        for used in slowest
    ]
    if rows:
        yield table(["task", "time", "CPU time", "memory", "host", "command"], rows, "tasks")
        yield note(f"These are the longest successes, with at most {SLOWEST_KEPT} of one process.")


def _load(history: History, usages: Mapping[str, Usage]) -> Iterator[Element]:
    store, run = history.store, history.run
    extent = extent_of(store.volume, [run.folder, *output_folders(store, [run])[run]])
    elements = sum(len(history.intents[n].groups) for n in history.jobs if n in history.intents)
    figures = {"submissions": len(history.jobs), "elements": elements}
    figures["hosts"] = len({host for usage in usages.values() for host in usage.hosts})
    if history.end and history.end.polls and history.claims[-1].backend != "local":
        figures["status calls"] = history.end.polls
    figures["files"] = extent.files
    shown = {name: f"{count:,}" for name, count in figures.items()}
    yield _figures(shown | {"in the store": format_size(extent.size)})
