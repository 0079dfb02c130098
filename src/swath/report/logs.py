"""This module prints tasks' output for `swath logs`."""

import sys
import time
from collections.abc import Callable, Iterable
from typing import BinaryIO

from swath.formats import log
from swath.formats.log import Stream
from swath.model.errors import StoreError, SwathError
from swath.model.tasks import Result
from swath.report.left_files import describe_left
from swath.report.selection import Selection
from swath.report.text import one_line, task_name, what_happened
from swath.state.tasks import TaskState
from swath.store.history import History, TaskRow
from swath.store.left_files import left_by
from swath.store.logs.reader import Logs

_PAUSE_PER_RELOAD = 10  # times what the last one took


class LogPrinter:
    """A log printer sends each stream of a task to the same one of ours, and headings to stderr."""

    def __init__(self, tasks: Selection, attempt: int | None, failed: bool) -> None:
        stdout, stderr = sys.stdout.buffer, sys.stderr.buffer
        self._streams = {Stream.STDOUT.value: stdout, Stream.STDERR.value: stderr}
        self._tasks = tasks
        self._attempt = attempt
        self._failed = failed
        self._heads_all_output = stdout.isatty() and stderr.isatty()  # a person is reading
        self._last_file = stdout
        self._mid_line = False
        self._labels: dict[int, str] = {}
        self._last_headed: tuple[int, int] | None = None

    def print_stored(self, history: History) -> None:
        """Print the chosen attempts as the logs have them now, in the order of their tasks."""
        self._tasks.check(history)
        found, damage = False, None
        failures = {t for t, _, _ in history.failed_attempts() if self._tasks.has(history.row(t))}
        self._labels = dict(history.labels(failures))
        only_failed = self._failed and not self._attempt
        rows = history.tasks(TaskState.FAILED) if only_failed else history.tasks()
        for row in filter(self._tasks.has, rows):
            attempts = history.attempts(row.task)
            if self._attempt is not None:
                attempts = [each for each in attempts if each[0] == self._attempt]
            for attempt, result, is_over in attempts if self._attempt else attempts[-1:]:
                found = True
                if result.cause or not self._failed:
                    try:
                        self._print_attempt(history, row, attempt, result, is_over)
                    except StoreError as error:  # the others are still worth having
                        damage = damage or error
        self._last_file.flush()
        if damage:
            raise damage
        if self._attempt and not found:
            raise SwathError(f"none of these tasks has had an attempt {self._attempt}.")
        if self._failed and not found:
            self._tell(f"{self._tasks.none_of(history)} has failed")

    def follow(self, history: History, reload: Callable[[], History]) -> None:
        """Print all attempts as their output comes, until the run can bring no more."""
        if history.end or not (history.claims and history.driver_status.claim):
            self.print_stored(history)
            return
        if history.feeders:
            Selection(self._tasks.process).check(history)
        if history.state == "abandoned" and history.is_under_way:
            self._tell("the run has lost its driver, so this may not end by itself")
        volume, began_at = history.store.volume, time.monotonic()
        logs = Logs(volume, history.run, history.claims[0].salt, history.outputs, with_data=True)
        attempts: dict[tuple[log.Writer, int], int] = {}
        told: set[tuple[int, int]] = set()
        reload_at, took = began_at, 0.0
        while True:
            is_last = not history.is_under_way
            for writer, record, output in logs.read_all() if is_last else logs.read_to_end():
                if not isinstance(record, log.TaskStart | log.Chunk | log.TaskEnd):
                    continue
                if record.task >= len(history):
                    history = reload()
                if record.task >= len(history) or not self._tasks.has(history.row(record.task)):
                    continue
                row = history.row(record.task)
                if isinstance(record, log.TaskStart):
                    attempts[writer, record.task] = record.attempt
                elif isinstance(record, log.Chunk):
                    attempt = attempts.get((writer, record.task), 1)
                    self._print_news(row, attempt, [(record.stream, record.data)])
                else:
                    attempts.pop((writer, record.task), None)
                    self._print_news(row, record.attempt, enumerate(record.tails))
                    if record.cause:
                        told.add((record.task, record.attempt))
                        result = Result(record.cause, record.exit_code, 0, record.message, output)
                        self._print_failure(history, row, record.attempt, result)
            self._last_file.flush()
            if is_last:
                break
            age = time.monotonic() - began_at
            time.sleep(max(min(0.1 + age / 100, 2), len(logs) / 200, volume.pace_seconds))
            if (now := time.monotonic()) >= reload_at:
                history = reload()
                before, took = took, time.monotonic() - now
                # The quicker of two, since one may have waited for a store that stalled.
                reload_at = now + max(min(age / 10, 60), min(before, took) * _PAUSE_PER_RELOAD)
        for row in filter(self._tasks.has, history.tasks(TaskState.FAILED)):
            if row.result and (row.task, row.attempt) not in told:  # it died with its element
                self._print_failure(history, row, row.attempt, row.result)
        self._tasks.check(history)

    def _print_attempt(
        self, history: History, row: TaskRow, attempt: int, result: Result, is_over: bool
    ) -> None:
        if result.cause or not is_over:
            unended = "is running" if row.state is TaskState.RUNNING else "was cut short"
            self._head(row, attempt, what_happened(result) if is_over else unended)
            if label := self._labels.get(row.task) or history.label(row.task):
                self._tell(f"$ {one_line(label)}")
        self._print_output(row, attempt, history.outputs.pieces(result.output))
        if result.cause:
            for line in describe_left(left_by(history.store, history.outputs, result)):
                self._tell(line)

    def _print_news(self, row: TaskRow, attempt: int, pieces: Iterable[tuple[int, bytes]]) -> None:
        if not self._failed and self._attempt in (None, attempt):
            self._print_output(row, attempt, pieces)

    def _print_failure(self, history: History, row: TaskRow, attempt: int, result: Result) -> None:
        if self._attempt not in (None, attempt):
            return
        if self._failed:
            self._print_attempt(history, row, attempt, result, True)
        else:
            self._head(row, attempt, what_happened(result))

    def _print_output(
        self, row: TaskRow, attempt: int, pieces: Iterable[tuple[int, bytes]]
    ) -> None:
        for stream, data in pieces:
            if data and stream in self._streams:
                if self._heads_all_output and self._last_headed != (row.task, attempt):
                    self._head(row, attempt, "")
                self._write(self._streams[stream], data)

    def _head(self, row: TaskRow, attempt: int, words: str) -> None:
        self._last_headed = row.task, attempt
        name = task_name(row.process, row.source_index) + f" (attempt {attempt})" * (attempt > 1)
        self._tell(f"{name} {words}".rstrip())

    def _tell(self, line: str) -> None:
        stderr = self._streams[Stream.STDERR]
        self._write(stderr, b"\n" * self._mid_line + f"==> {line}\n".encode())
        stderr.flush()

    def _write(self, file: BinaryIO, data: bytes) -> None:
        if file is not self._last_file:  # keeps their order where both lead to one place
            self._last_file.flush()
            self._last_file = file
        file.write(data)
        if self._heads_all_output or file is self._streams[Stream.STDERR]:
            self._mid_line = not data.endswith(b"\n")
