"""This module lays out `swath why`, as text and as JSON."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple, TextIO

from swath.formats.manifest import Kind
from swath.model.units import format_time
from swath.report.text import one_line, task_name
from swath.store.layout import RunName
from swath.store.tracing import Inputs, Ran, Traced

MOST_SHOWN = 50  # of a process's tasks and of a task's inputs, unless JSON is asked for
_LONGEST_LINE = 2000
_CHANGES = {
    "unchanged": "It has not changed since.",
    "touched": "Its time has CHANGED since, though its size has not.",
    "changed": "It has CHANGED since.",
    "removed": "It has been REMOVED since.",
}
_NO_ORIGIN = "were not recorded by the release of swath that ran it"


class Answer(NamedTuple):
    """This is what is known of one published file."""

    path: str
    folder: str | None  # the published one that it came with
    process: str
    change: str
    tasks: Iterable[Traced]  # the one that made it comes first
    gap: str  # why no task is known, or that some are left out
    names: Mapping[RunName, str]


def write_json(answer: Answer, file: TextIO) -> None:
    """Write one object, with a line for each task. There may be too many to hold at once."""
    fields = {
        "file": answer.path,
        "folder": answer.folder,
        "process": answer.process,
        "state": answer.change,
        "changed": answer.change != "unchanged",
        "note": answer.gap or None,
    }
    file.write(json.dumps(fields).removesuffix("}") + ', "tasks": [')
    for position, traced in enumerate(answer.tasks):
        file.write(f"{',' * bool(position)}\n  {json.dumps(_task_data(traced, answer.names))}")
    file.write("\n]}\n")


def _task_data(traced: Traced, names: Mapping[RunName, str]) -> dict[str, Any]:
    def reference(ran: Ran) -> dict[str, Any]:
        success = ran.success
        return {"run": names[ran.run], "process": success.process, "index": success.source_index}

    def listed(inputs: Inputs) -> list[dict[str, Any]]:
        return [
            {"name": each.name}
            | ({"path": each.path} if each.path else {})
            | ({"joined_from": listed(each.members)} if each.members else {})
            | ({} if each.path or each.members else {"task": each.maker and reference(each.maker)})
            for each in inputs.first
        ]

    success = traced.ran.success
    started = datetime.fromtimestamp(success.started).astimezone()
    return reference(traced.ran) | {
        "attempt": success.attempt,
        "host": success.host,
        "job": success.job,
        "started": started.isoformat(timespec="milliseconds"),
        "seconds": round(success.seconds, 4),
        "command": traced.claim.title,
        "call": traced.call,
        "variables": traced.variables,
        "script": traced.script,
        "project_scripts": traced.named_scripts,
        **_surroundings(traced),
        "inputs": traced.inputs and listed(traced.inputs),
        "after": [reference(ran) if ran else {"process": name} for name, ran in traced.after],
    }


def _surroundings(traced: Traced) -> dict[str, Any]:
    if not traced.submitted:
        return dict.fromkeys(["container", "conda", "python", "setup", "env"])
    intent, header = traced.submitted
    is_call = header.kind is Kind.CALL
    return {
        "container": header.container and header.container.image,
        "conda": intent.conda and intent.conda[0],
        "python": header.python_version if is_call else None,
        "setup": intent.setup,
        "env": header.env,
    }


def describe_why(answer: Answer) -> str:
    what = one_line(_near(answer.path), _LONGEST_LINE)
    if answer.folder:
        what += f" came with the folder {one_line(_near(answer.folder), _LONGEST_LINE)}, which"
    maker = f"the process {one_line(answer.process)}"
    if tasks := list(answer.tasks):
        maker = _name(tasks[0].ran, answer.names, None)
    lines = [f"{what} was published by {maker}.", _CHANGES[answer.change]]
    scripts: dict[tuple[str, str | None], Traced] = {}
    for traced in tasks:
        first = scripts.setdefault((traced.ran.success.process, traced.script), traced)
        lines += ["", _name(traced.ran, answer.names, None)]
        for title, texts in _facts(traced, first, answer.names).items():
            for position, text in enumerate(texts):
                lines.append(f"  {'' if position else title:<10} {one_line(text, _LONGEST_LINE)}")
    lines += ["", answer.gap] * bool(answer.gap)
    runs = {traced.ran.run: traced.claim.title for traced in tasks}
    lines += [""] * bool(runs)
    lines += (f"run {answer.names[run]}: {one_line(title, 1000)}" for run, title in runs.items())
    return "\n".join(map(str.rstrip, lines))


def _facts(traced: Traced, first: Traced, names: Mapping[RunName, str]) -> dict[str, list[str]]:
    """Return lines by their title. `first` is the first task of its process with that script."""
    run, success = traced.ran
    started = datetime.fromtimestamp(success.started).isoformat(" ", "seconds")
    ran = [
        started,
        f"for {format_time(success.seconds)}",
        f"on {success.host or 'an unknown host'}",
    ]
    ran += [f"in job {success.job}"] * bool(success.job and traced.claim.backend != "local")
    ran += [f"at attempt {success.attempt}"] * (success.attempt > 1)
    facts = {"ran": [" ".join(ran)]}
    for name, value in _surroundings(traced).items():
        if name == "env" and value:
            value = [f"{variable}={text}" for variable, text in value.items()]
        facts[name] = [value] if isinstance(value, str) else value or []
    if not traced.submitted:
        facts["script"] = ["is not known, since its manifest is damaged"]
    elif traced.submitted[1].kind is Kind.CALL:
        facts["call"] = [traced.call]
    facts["variables"] = traced.variables.splitlines()
    if traced.script is not None:
        facts["script"] = [f"| {line}" for line in traced.script.split("\n")]
        if first is not traced and len(facts["script"]) > 1:
            facts["script"] = [f"as that of {_name(first.ran, names, run)}"]
    facts["uses"] = list(map(_near, traced.named_scripts))
    facts["inputs"] = list(_inputs(traced.inputs, names, run)) if traced.inputs else [_NO_ORIGIN]
    makers = [each.maker for each in traced.inputs.first] if traced.inputs else []
    facts["after"] = [
        _name(ran, names, run) if ran else f"the tasks of {process}"
        for process, ran in traced.after
        if not (ran and ran in makers)
    ]
    return facts


def _inputs(inputs: Inputs, names: Mapping[RunName, str], run: RunName) -> Iterator[str]:
    for each in inputs.first:
        if each.path:
            yield f"{each.name}: your file {_near(each.path)}"
        elif each.members:
            yield f"{each.name}: joined from" + " text" * (not each.members.total)
            yield from (f"  {line}" for line in _inputs(each.members, names, run))
        elif each.maker:
            yield f"{each.name}: from {_name(each.maker, names, run)}"
        else:
            yield f"{each.name}: from a task whose record is lost"
    if more := inputs.total - len(inputs.first):
        yield f"and {more:,} more"


def _name(ran: Ran, names: Mapping[RunName, str], known: RunName | None) -> str:
    name = task_name(ran.success.process, ran.success.source_index)
    return name if ran.run == known else f"{name} of run {names[ran.run]}"


def _near(path: str) -> str:
    return path.removeprefix(os.path.join(os.getcwd(), ""))
