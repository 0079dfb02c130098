"""This module words a workflow's dry run: what would be reused, what would run, and why."""

import json
import os

from swath.driver.forecast import Forecast, ProcessForecast
from swath.model.units import plural
from swath.report.ending import describe_preview
from swath.report.text import one_line, table

_REASONS_SHOWN = 5


def forecast_as_json(forecast: Forecast) -> bytes:
    processes = [
        {
            "name": each.name,
            "reuse": each.reuse,
            "run": each.run,
            "reasons": [*each.reasons, *_waits(each)],
            "waiting": each.waiting,
            "waits_for": list(each.waits_for),
            "first_tasks": [label.decode(errors="backslashreplace") for label in each.labels],
        }
        for each in forecast.processes
    ]
    return json.dumps({"processes": processes, "complete": forecast.is_complete}).encode() + b"\n"


def describe_forecast(forecast: Forecast) -> bytes:
    """The table comes last, where a long job script does not push it off the screen."""
    lines = [*_table(forecast.processes), "", _total(forecast)]
    if not forecast.is_complete:
        lines.append("The workflow had more items to give, so these counts are not all.")
    if forecast.unended:
        lines.append(
            f"Run {forecast.unended} has not ended. What it has yet to finish counts as to run."
        )
    job = describe_preview(forecast.first) + b"\n" if forecast.first.job else b""
    return job + os.fsencode("\n".join(lines) + "\n")


def _table(processes: list[ProcessForecast]) -> list[str]:
    rows, reasons = [["process", "reuse", "run", "waiting"]], ["why"]
    for each in processes:
        texts = each.reasons[:_REASONS_SHOWN]
        if more := len(each.reasons) - len(texts):
            texts.append(f"and {more:,} more, which --json lists")
        first, *others = [*texts, *_waits(each)] or [""]
        waiting = "?" if each.waiting is None else f"{each.waiting:,}"
        rows.append([one_line(each.name), f"{each.reuse:,}", f"{each.run:,}", waiting])
        rows += [[""] * 4] * len(others)
        reasons += first, *others
    lines = table(rows)
    width = len(lines[0])
    return [
        f"{line or ' ' * width}  {one_line(why)}".rstrip()
        for line, why in zip(lines, reasons, strict=True)
    ]


def _waits(process: ProcessForecast) -> list[str]:
    return [f"waiting for {', '.join(process.waits_for)}"] if process.waits_for else []


def _total(forecast: Forecast) -> str:
    processes = forecast.processes
    run, reuse = sum(each.run for each in processes), sum(each.reuse for each in processes)
    if not run and forecast.is_complete:
        return f"Nothing would run, and {plural(reuse, 'task')} would be reused."
    counts = [each.waiting for each in processes]
    behind = ""
    if None in counts:
        behind = ", then those that are waiting"
    elif waiting := sum(filter(None, counts)):
        behind = f", then up to {waiting:,} more"
    return f"{plural(run, 'task')} would run{behind}. {reuse:,} would be reused."
