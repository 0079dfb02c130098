"""The runner's end of the pipes to one Python worker."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from ..formats import fields
from ..formats.log import Stream
from ..formats.manifest import Header
from .children import CannotStart, Children, Sink
from .worker import REPLY, REQUEST

_REPLY_PIPE = 2
_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


class Reply(NamedTuple):
    succeeded: bool
    cpu_seconds: float
    peak_memory_bytes: int
    message: str


class WorkerLink:
    def __init__(
        self, children: Children, header: Header, environment: Mapping[bytes, bytes]
    ) -> None:
        self.reply: Reply | None = None  # to the latest request, once it is whole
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
        except OSError as error:
            raise CannotStart(
                f"cannot start {self.python}: {error.strerror}. Python tasks need swath's own "
                "interpreter on the nodes, so install swath on a filesystem that they share."
            ) from None
        finally:
            os.close(read)
        self.send([header.program, *map(os.fsencode, header.python_path)], _to_own_stderr)

    def send(self, request: list[bytes], sink: Sink) -> None:
        self.reply = None
        self._sink = sink
        data = fields.join(request)
        with suppress(BrokenPipeError):  # its death is noticed like any child's
            self._requests.write(REQUEST.pack(len(data)))
            self._requests.write(data)
            self._requests.flush()

    def has_replied(self) -> bool:
        return self.reply is not None

    def detach(self) -> None:
        """What threads of a finished call still print belongs to no task."""
        self._sink = _to_own_stderr

    def close(self) -> None:
        with suppress(BrokenPipeError):
            self._requests.close()

    def _receive(self, pipe: int, data: bytes) -> None:
        if pipe != _REPLY_PIPE:
            self._sink(pipe, data)
            return
        if self._unfinished is None:
            self._front += data
            if len(self._front) < REPLY.size:
                return
            succeeded, cpu, peak, message_bytes, value_bytes = REPLY.unpack_from(self._front)
            end = REPLY.size + message_bytes
            if len(self._front) < end:
                return
            message = self._front[REPLY.size : end].decode()
            self._unfinished = Reply(succeeded, cpu, peak, message)
            self._value_bytes_left = value_bytes
            data, self._front = self._front[end:], b""
        if data:
            self._sink(Stream.VALUE, data)
            self._value_bytes_left -= len(data)
        if not self._value_bytes_left:
            self.reply, self._unfinished = self._unfinished, None


def _to_own_stderr(_pipe: int, data: bytes) -> None:
    with suppress(OSError):
        os.write(2, data)
