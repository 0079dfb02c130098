"""The runner's end of the pipes to one Python worker."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from ..formats import fields, shared, spec
from ..formats.causes import Cause
from ..formats.log import Stream
from ..formats.manifest import Header
from ..formats.spec import Item, Spec
from .children import CannotStart, Children, Sink, why_no_start
from .launcher import Ending
from .node_store import NodeStore
from .worker import FIRST_TAG, OUTPUT_UNSAFE, REPLY, REQUEST, SUCCEEDED

_SPARE_VALUE_BYTES = 32 * 1024 * 1024  # of shared values that a worker keeps for later calls
_REPLY_PIPE = 2
_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


class Reply(NamedTuple):
    flags: int  # see `worker`
    cpu_seconds: float
    peak_memory_bytes: int
    message: str

    def ending(self) -> Ending:
        cause, code = (None, 0) if self.flags & SUCCEEDED else (Cause.EXIT, 1)
        if self.flags & OUTPUT_UNSAFE:
            cause, code = Cause.OUTPUT, 0
        return Ending(cause, code, self.message, self.cpu_seconds, self.peak_memory_bytes)


class Call(NamedTuple):
    """What a worker is asked to do."""

    folder: str
    source_index: bytes
    attempt: bytes
    task: Spec
    keeps_stdout: bool

    def request(self, tag: bytes, pipes: bytes = b"", values: Sequence[bytes] = ()) -> list[bytes]:
        """`values` has a name and then its bytes, in turn. Empty bytes say to forget it."""
        task, outputs = self.task, b""
        parts = [tag, os.fsencode(self.folder), self.source_index, self.attempt, task.body]
        if task.outputs or task.check or self.keeps_stdout:
            inputs = [item._replace(packed=b"") for item in task.inputs]
            outputs = spec.encode(task._replace(body=b"1" * self.keeps_stdout, inputs=inputs))
        return [*parts, outputs, pipes, *values] if outputs or pipes or values else parts


class WorkerLink:
    def __init__(
        self, children: Children, header: Header, environment: Mapping[bytes, bytes]
    ) -> None:
        self.reply: Reply | None = None  # to the latest request, once it is whole
        self.is_confused = False  # something else than that reply has come
        self.is_closed = False
        self._children = children
        self._tag = FIRST_TAG
        self._serials = count(int.from_bytes(os.urandom(7), "little"))
        self._values: dict[str, int] = {}  # the sizes of those that it has, the latest used last
        self._new_pipes: list[int] = []
        self._sink: Sink = _to_own_stderr
        self._front = b""
        self._unfinished: Reply | None = None
        self._value_bytes_left = 0
        if not header.python and header.python_version != _VERSION:
            raise CannotStart(
                f"Python tasks need Python {header.python_version}, as where they were made, but "
                f"{sys.executable} is {_VERSION}. Name another as python under [backend.NAME]."
            )
        self.python = header.python or sys.executable
        read, write = os.pipe()
        self._requests = open(write, "wb")  # noqa: SIM115
        command = [os.fsencode(word) for word in (self.python, sys.argv[0], "worker")]
        try:
            self.child = children.spawn(command, environment, self._receive, read, pipes=3)
        except BlockingIOError as error:
            raise CannotStart(f"cannot start {self.python}: {why_no_start(error)}.") from None
        except OSError as error:
            raise CannotStart(
                f"cannot start {self.python}: {error.strerror}. Python tasks need swath's own "
                "interpreter on the nodes, so install swath on a filesystem that they share."
            ) from None
        finally:
            os.close(read)
        self._send([header.program, *map(os.fsencode, header.python_path)])

    def ask(self, call: Call, values: Sequence[Item], store: NodeStore, sink: Sink) -> None:
        """Raises OSError if one of the values that it shares cannot be read."""
        news = self._news_of(values, store) if values else ()
        pipes = b""
        if self._new_pipes:
            pipes = b" ".join(b"/proc/%d/fd/%d" % (os.getpid(), each) for each in self._new_pipes)
        self.reply, self._sink = None, sink
        self._tag = next(self._serials).to_bytes(8, "little")
        self._send(call.request(self._tag, pipes, news))

    def has_answered(self) -> bool:
        return self.reply is not None or self.is_confused

    def detach(self) -> None:
        """What is printed between calls belongs to no task."""
        self._sink = _to_own_stderr

    def renew_streams(self) -> None:
        """Leave its present streams to the processes that a call left behind."""
        self._close_new_pipes()
        self._new_pipes = self._children.replace_streams(self.child, _to_own_stderr)

    def close(self) -> None:
        """Tell it to end."""
        self.is_closed = True
        self._close_new_pipes()
        with suppress(BrokenPipeError):
            self._requests.close()

    def _close_new_pipes(self) -> None:
        while self._new_pipes:
            os.close(self._new_pipes.pop())

    def _news_of(self, values: Sequence[Item], store: NodeStore) -> list[bytes]:
        news = shared.read_values((i for i in values if i.name not in self._values), store.open)
        self._values.update(zip(map(bytes.decode, news[::2]), map(len, news[1::2])))
        for item in values:
            self._values[item.name] = self._values.pop(item.name)
        spare = list(self._values)[: -len(values)]
        while spare and sum(map(self._values.__getitem__, spare)) > _SPARE_VALUE_BYTES:
            del self._values[spare[0]]
            news += [spare.pop(0).encode(), b""]
        return news

    def _send(self, request: list[bytes]) -> None:
        data = fields.join(request)
        try:
            self._requests.write(REQUEST.pack(len(data)))
            self._requests.write(data)
            self._requests.flush()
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
            if self.reply or not self._tag.startswith(self._front[: len(self._tag)]):
                self.is_confused = True
            if self.is_confused or len(self._front) < REPLY.size:
                return
            _, flags, cpu, peak, message_bytes, value_bytes = REPLY.unpack_from(self._front)
            end = REPLY.size + message_bytes
            if len(self._front) < end:
                return
            message = self._front[REPLY.size : end].decode(errors="replace")
            self._unfinished = Reply(flags, cpu, peak, message)
            self._value_bytes_left = value_bytes
            data, self._front = self._front[end:], b""
        if data:
            self._sink(Stream.VALUE, data)
            self._value_bytes_left -= len(data)
        self.is_confused = self._value_bytes_left < 0
        if not self._value_bytes_left:
            self.reply, self._unfinished = self._unfinished, None
            if self._new_pipes:
                self._close_new_pipes()


def _to_own_stderr(_pipe: int, data: bytes) -> None:
    with suppress(OSError):
        os.write(2, data)
