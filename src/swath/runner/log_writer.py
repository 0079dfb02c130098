"""Turns what happens in an element into records in its host's log."""

import math
import os
from time import monotonic

from ..formats import log
from ..formats.frames import frame
from ..formats.manifest import Header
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

    def add(self, record: log.Record) -> None:
        self._unwritten.append(frame(log.encode(self.writer, self._sequence, record), self._salt))
        self._sequence += 1
        if self._store.batches:
            # Without its first start, an element that a task kills would seem never to have begun.
            first = type(record) is log.TaskStart and not self._any_task_started
            self._any_task_started |= first
            self._urgent |= first or type(record) in (log.HandBack, log.Pulse)

    def flush(self) -> None:
        if self._unwritten:
            data = b"".join(self._unwritten)
            self._unwritten.clear()
            self._store.append_to_log(data)
            if self._urgent:
                self.sync()
            elif self.sync_due == math.inf:
                self.sync_due = self._store.sync_time()

    def sync(self) -> None:
        self.flush()
        self._store.sync_log()
        self.sync_due, self._urgent = math.inf, False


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
        if whole := len(data) - len(data) % log.CHUNK_BYTES:
            for start in range(0, whole, log.CHUNK_BYTES):
                self._log(stream, data[start : start + log.CHUNK_BYTES])
            data = data[whole:]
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

    def take_tails(self) -> tuple[bytes, ...]:
        tails, self._tails, self.due = tuple(self._tails), [b""] * _STREAMS, math.inf
        return tails

    def _log(self, stream: int, data: bytes) -> None:
        self._writer.add(log.Chunk(self._task, stream, data))
        self._writer.flush()
        self.chunks += 1
