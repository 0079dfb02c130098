"""This module lays out the findings of `swath doctor` for people."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from swath.model.settings import DEFINITIONS
from swath.model.units import format_size, format_time, plural
from swath.report.text import one_line

Row = tuple[str, str]

_BY_KIND: dict[str, Callable[[Any], str]] = {
    "SIZE": format_size,
    "TIME": format_time,
    "RATE": lambda seconds: f"one in {format_time(seconds)}",
    "BOOL": lambda value: str(value).lower(),
}
_CAPS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "time": ("most time", format_time),
    "default_time": ("time if none is given", format_time),
    "cpus": ("most cores on a node", "{:,}".format),
    "memory": ("most memory on a node", format_size),
    "gpus": ("most GPUs on a node", "{:,}".format),
    "jobs": ("elements in the queue", "{:,}".format),
    "running": ("elements running", "{:,}".format),
}


def describe_findings(findings: dict[str, Any]) -> str:
    site, job = findings["site"], findings["job"]
    schedulers = (
        (name, "answers" if each["answers"] else f"no: {each['reason']}")
        for name, each in findings["schedulers"].items()
    )
    sections = [_section("Schedulers", schedulers)]
    if site:
        sections.append(_section(f"Limits of {site['backend']}", _limits(site)))
    if site and site["caps"] and (rows := list(_caps(site["caps"]))):
        sections.append(_section("Limits of the chosen queue, account and options", rows))
    sections.append(_section("Settings", _settings(findings)))
    if job and job["ok"]:
        sections.append(_section(f"A job ran on {job['host']}", _node(job, findings["store"])))
    if problem := findings["problem"] or (job.get("problem") if job else site["refusal"]):
        title = "The job failed" if job else "This would be refused" if site else "Problem"
        lines = (f"  {one_line(line, 1000)}" for line in problem.splitlines())
        sections.append("\n".join([title, *lines]))
    return "\n\n".join(sections)


def _section(title: str, rows: Iterable[Row]) -> str:
    rows = [(one_line(name), one_line(text, 1000)) for name, text in rows]
    width = max(len(name) for name, _ in rows)
    return "\n".join([one_line(title), *(f"  {name:{width}}  {text}" for name, text in rows)])


def _limits(site: dict[str, Any]) -> Iterator[Row]:
    if machine := site["machine"]:
        yield "machine", _size(machine)
    yield "elements in an array", f"{site['array_size']:,}"
    if site["jobs"]:
        yield "elements in the queue", f"{site['jobs']:,}"
    for queue in site["queues"]:
        most, default = queue["most_seconds"], queue["default_seconds"]
        text = f"at most {format_time(most)}" if most else "no time limit"
        if default and default != most:
            text += f"; {format_time(default)} if no time is given"
        yield f"queue {queue['name']}" if queue["name"] else "default queue", text
    if site["unsupported"]:
        yield "has no use for", ", ".join(site["unsupported"])


def _caps(caps: dict[str, Any]) -> Iterator[Row]:
    def row(field: str, label: str, text: str) -> Row:
        who = caps["set_by"].get(field)
        return label, f"{text}  ({who})" if who else text

    for field, (label, show) in _CAPS.items():
        if caps[field] is not None:
            yield row(field, label, show(caps[field]))
    if caps["node"]:
        yield row("node", "most common node", _size(caps["node"]))
    if caps["whole_nodes"] or "whole_nodes" in caps["set_by"]:
        yield row("whole_nodes", "whole nodes", "each element gets one")
    yield from (("also", note) for note in caps["notes"])


def _size(machine: dict[str, int]) -> str:
    gpus = [plural(machine["gpus"], "GPU")] if machine["gpus"] else []
    return ", ".join([plural(machine["cpus"], "core"), format_size(machine["memory"]), *gpus])


def _settings(findings: dict[str, Any]) -> Iterator[Row]:
    for name, setting in findings["settings"].items():
        if setting["from"] or setting["value"]:
            value = _show(setting["value"], DEFINITIONS[name].metavar)
            yield name, f"{value}  ({', then '.join(setting['from']) or 'default'})"
    if site := findings["site"]:
        for name, value in site["options"].items():
            if value:
                yield name, f"{_show(value, '')}  ([backend.{site['backend']}])"


def _show(value: Any, kind: str) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(_show(each, kind) for each in value) or "none"
    if value is None:
        return "auto"
    return _BY_KIND.get("BOOL" if isinstance(value, bool) else kind, str)(value)


def _node(job: dict[str, Any], store: str) -> Iterator[Row]:
    yield "store", f"{store}: its results came back"
    yield "python", f"{job['python']}, version {job['python_version']}"
    free = job["scratch_free_bytes"]
    yield "scratch", job["scratch"] + (f", {format_size(free)} free" if free is not None else "")
    if job["python_tasks"]:
        yield "Python tasks", "can run: the node has swath, in the same version of Python"
    else:
        yield "Python tasks", "cannot run: the nodes need swath, in the same version of Python"
