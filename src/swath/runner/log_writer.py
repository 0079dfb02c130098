"""Turns what happens in an element into records in its host's log."""

from __future__ import annotations

import _thread
import math
import os
from contextlib import suppress
from time import monotonic, sleep, time

from ..formats import log
from ..formats.frames import frame
from ..formats.manifest import Header
from . import clock
from .leftovers import processes
from .storage.node_store import NodeStore

_STREAMS = len(log.Stream)
_STDERR = int(log.Stream.STDERR)
_OUTPUT_DELAY_SECONDS = 0.1  # short, since what waits is lost if the element is killed
_OUTPUT_INTERVAL_SECONDS = 1.0  # so that a chatty task costs few records


class LogWriter:
    """Numbers and frames an element's records, and appends them to the log.

    Records wait for `flush`, so that one task's end and the next one's start are one write.
    """

    def __init__(self, store: NodeStore, header: Header, element: int) -> None:
        self.writer = log.Writer(int.from_bytes(os.urandom(8), "little"), header.array, element)
        self.sync_due = math.inf
        self._store = store
        self._salt = header.salt
        self._sequence = 0
        self._any_task_started = False
        self._urgent = False
        self._unwritten: list[bytes] = []
        self._pulse_seconds = header.pulse_seconds or math.inf
        self._pulse_at = math.inf
        self._lock = _thread.RLock()
        self._error: OSError | None = None  # that the thread met

    def add(self, record: log.Record) -> None:
        with self._lock:
            body = log.encode(self.writer, self._sequence, record)
            self._unwritten.append(frame(body, self._salt))
            self._sequence += 1
        if self._store.batches:
            # Without its first start, an element that a task kills would seem never to have begun.
            first = type(record) is log.TaskStart and not self._any_task_started
            self._any_task_started |= first
            self._urgent |= first or type(record) in (log.HandBack, log.Pulse)

    def add_successes(self, successes: list[log.Success]) -> None:
        with self._lock:
            bodies, salt = log.encode_successes(self.writer, self._sequence, successes), self._salt
            self._unwritten += [frame(body, salt) for body in bodies]
            self._sequence += len(bodies)

    def flush(self) -> None:
        if self._unwritten or self._error:
            began = clock.begin_wait()
            self._write(sync=self._urgent)
            clock.end_wait(began)

    def sync(self) -> None:
        began = clock.begin_wait()
        self._write(sync=True)
        clock.end_wait(began)

    def end(self, stop_signal: int) -> None:
        with self._lock:
            self._pulse_seconds = math.inf
            self.add(log.ElementEnd(time(), stop_signal))
            self.sync()

    def go_on(self, array: int, element: int) -> None:
        """End this element's records, and begin those of the one that takes its place."""
        with self._lock:
            self.add(log.ElementEnd(time(), 0, goes_on=True))
            self.writer = log.Writer(self.writer.execution, array, element)
            self._sequence, self._any_task_started = 0, False

    def pulse_if_silent(self) -> None:
        if monotonic() >= self._pulse_at:
            began = clock.begin_wait()
            self._pulse()
            clock.end_wait(began)

    def pulse_in_background(self) -> None:
        """Keep pulses coming during the runner's own long work, such as copying an output."""
        if self._pulse_at < math.inf:
            processes.keep_threads_small()
            with suppress(RuntimeError):  # threads count as processes
                _thread.start_new_thread(self._keep_pulsing, ())

    def _keep_pulsing(self) -> None:
        try:
            while (pulse_at := self._pulse_at) < math.inf:
                sleep(max(0, pulse_at - monotonic()))
                self._pulse()
        except OSError as error:
            self._error = error

    def _pulse(self) -> None:
        with self._lock:
            if monotonic() >= self._pulse_at:
                self.add(log.Pulse(time()))
                self._write(sync=True)

    def _write(self, *, sync: bool) -> None:
        with self._lock:
            if self._error:
                raise self._error
            if data := b"".join(self._unwritten):
                self._unwritten.clear()
                self._store.append_to_log(data)
                self._pulse_at = monotonic() + self._pulse_seconds
            if sync:
                self._store.sync_log()
                self.sync_due, self._urgent = math.inf, False
            elif self.sync_due == math.inf:
                self.sync_due = self._store.sync_time()


class TaskOutput:
    """Logs a task's streams. A little waits for its last record; more is logged as it comes."""

    def __init__(self, writer: LogWriter, task: int) -> None:
        self.chunks = 0
        self.latest_error = b""  # the latest piece of that stream, after the end of the one before
        self.due = math.inf  # when what is waiting must be logged
        self._flushed_at = -math.inf
        self._tails = [b""] * _STREAMS
        self._writer = writer
        self._task = task

    def write(self, stream: int, data: bytes) -> None:
        if stream == _STDERR:
            self.latest_error = self.latest_error[-1024:] + data
        data = self._tails[stream] + data
        if len(data) >= log.CHUNK_BYTES // 2:  # all of it, so that the next piece needs no joining
            for start in range(0, len(data), log.CHUNK_BYTES):
                self._log(stream, data[start : start + log.CHUNK_BYTES])
            data = b""
        self._tails[stream] = data
        if self.due == math.inf:
            soon = monotonic() + _OUTPUT_DELAY_SECONDS
            allowed = self._flushed_at + _OUTPUT_INTERVAL_SECONDS
            self.due = soon if soon > allowed else allowed

    def flush(self) -> None:
        for stream, data in enumerate(self._tails):
            if data:
                self._log(stream, data)
                self._tails[stream] = b""
        self.due, self._flushed_at = math.inf, monotonic()

    @property
    def has_printed(self) -> bool:
        return bool(self.chunks or self._tails[0] or self._tails[1])

    def take_tails(self) -> tuple[bytes, ...]:
        tails, self._tails, self.due = tuple(self._tails), [b""] * _STREAMS, math.inf
        return tails

    def _log(self, stream: int, data: bytes) -> None:
        self._writer.add(log.Chunk(self._task, stream, data))
        self._writer.flush()
        self.chunks += 1
