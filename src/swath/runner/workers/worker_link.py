"""Holds the runner's end of the pipes to one Python worker."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import count

from ...formats import fields
from ...formats.causes import Cause
from ...formats.log import Stream, Success
from ...formats.manifest import Entry, Header
from ...formats.spec import Item, Spec, decode, encode, read_values
from ..children import Sink, to_own_stderr
from ..endings import CannotStart, Ending, why_no_start
from ..launcher import Launcher
from ..storage.node_store import NodeStore
from .series import MOST_CALLS, RunnersEnd
from .worker import (
    FIRST_TAG,
    OUTPUT_UNSAFE,
    PROGRAM,
    REPLY,
    REQUEST,
    SUCCEEDED,
    WITH_SERIES,
    write_all,
)

_SPARE_VALUE_BYTES = 32 * 1024 * 1024  # of shared values that a worker keeps for later calls
_REPLY_PIPE = 2
_VALUE = int(Stream.VALUE)
_encoded = lru_cache(1)(os.fsencode)
_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


def ending_of(flags: int, cpu_seconds: float, peak_memory_bytes: int, message: bytes) -> Ending:
    """Return the ending that a reply describes."""
    if flags & SUCCEEDED:
        return Ending(None, 0, "", cpu_seconds, peak_memory_bytes)
    cause, code = (Cause.OUTPUT, 0) if flags & OUTPUT_UNSAFE else (Cause.EXIT, 1)
    return Ending(cause, code, message.decode(errors="replace"), cpu_seconds, peak_memory_bytes)


def first_request(header: Header) -> bytes:
    data = fields.join([header.program, *map(os.fsencode, header.python_path)])
    return PROGRAM.pack(len(data)) + data


def request(
    header: Header,
    tag: int,
    entry: Entry,
    task: Spec,
    folder: str,
    pipes: bytes = b"",
    values: Sequence[bytes] = (),
    more: bytes = b"",
) -> bytes:
    """Encode a call. `values` has a name and then its bytes, in turn; no bytes mean forget it."""
    outputs = extras = b""
    if task.outputs or task.check or header.keeps_stdout:
        inputs = [Item(item.name) for item in task.inputs]
        outputs = encode(task._replace(body=b"1" * header.keeps_stdout, inputs=inputs))
    if outputs or pipes or values:
        extras = fields.join([outputs, pipes, *values])
    path, body = _encoded(folder), task.body
    memory_mb = task.request_at(entry.attempt)[0] if task.requests else header.memory_mb
    numbers = entry.source_index, entry.attempt, memory_mb or 0
    parts = path, body, extras, more
    front = REQUEST.pack(tag, *numbers, *map(len, parts), header.scratch is not None)
    return b"".join((front, *parts))


class WorkerLink:
    """Starts one worker, sends it requests and pieces its replies together."""

    def __init__(
        self, launcher: Launcher, environment: Mapping[bytes, bytes], store: NodeStore, sink: Sink
    ) -> None:
        self.reply: Ending | None = None  # to the latest request, once it is whole
        self.flags = 0  # of that reply
        self.is_confused = False  # something else than that reply has come
        self.is_closed = False
        self._children = launcher.children
        self._header = header = launcher.header
        self._store = store
        self._tag = FIRST_TAG
        self._tags = count(int.from_bytes(os.urandom(7), "little"), MOST_CALLS)
        self._values: dict[str, int] = {}  # the sizes of those that it has, the latest used last
        self._new_pipes: list[int] = []
        self._sink = sink
        self._held: list[tuple[int, bytes]] = []  # what a series' last call has given so far
        self._front = b""
        self._unfinished: Ending | None = None
        self._value_bytes_left = 0
        if not header.python and header.python_version != _VERSION:
            raise CannotStart(
                f"Python tasks need Python {header.python_version}, as where they were made, but "
                f"{sys.executable} is {_VERSION}. Name another as python under [backend.NAME]."
            )
        self.python = header.python or sys.executable
        read, self._requests = os.pipe()
        # Only Linux says at a pipe's writing end whether it is empty.
        series = self._series = (
            RunnersEnd() if sys.platform == "linux" and header.pack == 1 else None
        )
        words = self.python, sys.argv[0], "worker", *[WITH_SERIES] * bool(series)
        command, more = list(map(os.fsencode, words)), series.for_worker if series else {}
        try:
            self.child = self._children.spawn(
                command, environment, self._receive, read, 3, more=more
            )
        except BlockingIOError as error:
            raise CannotStart(f"cannot start {self.python}: {why_no_start(error)}.") from None
        except OSError as error:
            raise CannotStart(
                f"cannot start {self.python}: {error.strerror}. Python tasks need swath's own "
                "interpreter on the nodes, so install swath on a filesystem that they share."
            ) from None
        finally:
            os.close(read)
        self._send(first_request(header))

    def ask(self, entry: Entry, task: Spec, folder: str, values: list[Item], sink: Sink) -> None:
        """Send a call. Raise OSError if one of the values that it shares cannot be read."""
        news = self._changes_for(values) if values else ()
        pipes = b""
        if self._new_pipes:
            pipes = b" ".join(b"/proc/%d/fd/%d" % (os.getpid(), each) for each in self._new_pipes)
        self.reply, self._sink, self._tag = None, sink, next(self._tags)
        self._send(request(self._header, self._tag, entry, task, folder, pipes, news))

    @property
    def takes_series(self) -> bool:
        return bool(self._series) and len(self.child.pipes) > _REPLY_PIPE and not self._new_pipes

    def begin_series(self, entries: Sequence[Entry], folder: str) -> int:
        """Send plain calls. Return a descriptor that can be read once the last is answered."""
        assert self._series
        self.reply, self._tag, first = None, next(self._tags), entries[0]
        self.child.sink = lambda *piece: self._held.append(piece)
        waking = self._children.hold_output(self.child, _REPLY_PIPE)
        more = self._series.begin(entries)
        self._send(request(self._header, self._tag, first, decode(first.spec), folder, more=more))
        return waking

    def end_series(self, entries: Sequence[Entry]) -> tuple[list[Success], bool]:
        """Return the calls that have succeeded, and whether the worker is surely in the next."""
        assert self._series
        successes, is_sure = self._series.end(entries, self._tag)
        self._tag += len(successes)
        self.is_confused = not is_sure
        return successes, is_sure

    def go_on_with(self, sink: Sink) -> None:
        """Treat the last call of a series as a single one from now on."""
        self._sink, self.child.sink = sink, self._receive
        while self._held:
            self._receive(*self._held.pop(0))
        self._children.drain(self.child)

    def has_answered(self) -> bool:
        return self.reply is not None or self.is_confused

    def detach(self) -> None:
        """Keep what is printed between calls out of any task's output."""
        self._sink = to_own_stderr

    def renew_streams(self) -> None:
        """Leave the worker's present streams to the processes that a call left behind."""
        self._close_new_pipes()
        self._new_pipes = self._children.replace_streams(self.child, to_own_stderr)

    def close(self) -> None:
        """Tell the worker to end."""
        if not self.is_closed:
            self.is_closed = True
            self._close_new_pipes()
            os.close(self._requests)
            if self._series:
                self._series.close()

    def _close_new_pipes(self) -> None:
        while self._new_pipes:
            os.close(self._new_pipes.pop())

    def _changes_for(self, values: list[Item]) -> list[bytes]:
        """Return the values that the worker lacks, and the names of those that it is to forget."""
        news = read_values((i for i in values if i.name not in self._values), self._store.open)
        self._values.update(zip(map(bytes.decode, news[::2]), map(len, news[1::2])))
        for item in values:
            self._values[item.name] = self._values.pop(item.name)
        spare = list(self._values)[: -len(values)]
        while spare and sum(map(self._values.__getitem__, spare)) > _SPARE_VALUE_BYTES:
            del self._values[spare[0]]
            news += [spare.pop(0).encode(), b""]
        return news

    def _send(self, data: bytes) -> None:
        try:
            write_all(self._requests, data)
        except BrokenPipeError:  # its death is noticed like any child's
            return

    def _receive(self, pipe: int, data: bytes) -> None:
        if pipe != _REPLY_PIPE:
            self._sink(pipe, data)
            return
        if self.is_confused:
            return
        if self._unfinished is None:
            self._front += data
            if len(self._front) < REPLY.size:
                return
            tag, self.flags, cpu, peak, message_bytes, value_bytes = REPLY.unpack_from(self._front)
            self.is_confused = tag != self._tag or self.reply is not None
            end = REPLY.size + message_bytes
            if self.is_confused or len(self._front) < end:
                return
            self._unfinished = ending_of(self.flags, cpu, peak, self._front[REPLY.size : end])
            self._value_bytes_left = value_bytes
            data, self._front = self._front[end:], b""
        if data:
            self._sink(_VALUE, data)
            self._value_bytes_left -= len(data)
        self.is_confused = self._value_bytes_left < 0
        if not self._value_bytes_left:
            self.reply, self._unfinished = self._unfinished, None
            if self._new_pipes:
                self._close_new_pipes()
