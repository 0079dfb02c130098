"""This module writes one row for each task, as CSV or JSON Lines."""

import csv
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import TextIO

import msgspec

from swath.state.tasks import TaskState
from swath.store.history import History
from swath.store.usage import DecidingAttempts

_FORMULA_STARTS = frozenset("=+-@\t\r\n")


class _Row(msgspec.Struct, gc=False):
    """A row describes one task. Its fields are the columns, which users rely on."""

    process: str
    index: int
    state: str
    cause: str | None = None
    exit_code: int | None = None
    attempts: int = 0
    host: str | None = None
    job: str | None = None
    started: str | None = None
    ended: str | None = None
    seconds: float | None = None
    cpu_seconds: float | None = None
    peak_memory_bytes: int | None = None
    message: str | None = None
    command: str | None = None


def write_json_lines(history: History, file: TextIO) -> None:
    file.writelines(f"{msgspec.json.encode(row).decode()}\n" for row in _rows(history))


def write_csv(history: History, file: TextIO) -> None:
    writer = csv.writer(file)
    writer.writerow(_Row.__struct_fields__)
    writer.writerows(map(_cells, _rows(history)))


def _cells(row: _Row) -> list[object]:
    """Return a row's cells. What a spreadsheet would run as a formula gets a quote before it."""
    return [
        f"'{cell}" if type(cell) is str and cell[:1] in _FORMULA_STARTS else cell
        for cell in msgspec.structs.astuple(row)
    ]


def _rows(history: History) -> Iterator[_Row]:
    attempts_used = DecidingAttempts(history)
    labels: list[str | None] = [None] * len(history)
    for number, label in history.labels(range(len(history))):
        labels[number] = label
    for task in history.tasks():
        row = _Row(task.process, task.source_index, task.state.word, attempts=task.attempt)
        row.command = labels[task.task]
        if (result := task.result) and task.state is not TaskState.RUNNING:
            row.cause, row.exit_code = result.cause and result.cause.value, result.exit_code
            row.message = result.message or None
            row.seconds = None if result.exit_code is None else round(result.seconds, 4)
        if used := attempts_used.get(task.task):
            row.attempts = max(row.attempts, used.attempt)
            row.started = _timestamp(used.started)
            if used.element:
                row.host, row.job = used.element.host, used.element.job
            if used.seconds is not None:
                row.seconds = round(used.seconds, 4)
                row.ended = _timestamp(used.started + used.seconds)
            row.cpu_seconds = used.cpu_seconds and round(used.cpu_seconds, 4)
            row.peak_memory_bytes = used.peak_memory_bytes
        yield row


def _timestamp(seconds: float) -> str:
    """Format a time as `isoformat` does, at a fraction of its cost."""
    whole, milliseconds = divmod(int(seconds * 1000), 1000)
    return f"{_second(whole)}.{milliseconds:03}+00:00"


@lru_cache(4096)
def _second(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}"
