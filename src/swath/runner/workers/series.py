"""Lets a worker make many quick calls in a row, without a word from the runner between them.

The runner sends a *series* of calls, and a token for each but the first. After a call that has
succeeded and left no trace, the worker takes a token, writes a short reply, and goes on. Any other
call is the series' last, and is answered as a single one is. The runner ends a series by taking the
tokens that are left, and so knows exactly which call the worker is in. All output, and any crash or
time-out, is that call's.
"""

from __future__ import annotations

import fcntl
import os
import select
import struct
import termios
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ...formats.log import Success
from ...formats.manifest import Entry
from ...formats.spec import plain_body

TOKENS, REPLIES = 4, 5  # the worker's descriptors
MOST_CALLS = 500
_FOLLOWER = struct.Struct("<IQII")  # task, index, attempt, and the length of the body
_REPLY = struct.Struct("<QdffQI")  # tag, start, seconds, CPU seconds, peak memory, value's length
_MOST_REPLY_BYTES = 48 * 1024  # of a series, so that they fit in their pipe
_EMPTY = bytes(4)
_PATIENCE_SECONDS = 1.0  # for a reply whose token has been taken


def followers(data: bytes) -> Iterator[tuple[int, int, int, bytes]]:
    offset = 0
    while offset < len(data):
        task, index, attempt, length = _FOLLOWER.unpack_from(data, offset)
        offset += _FOLLOWER.size + length
        yield task, index, attempt, data[offset - length : offset]


class WorkersEnd:
    """Decides after each call of a series whether the worker goes on."""

    def __init__(self, tokens: int, replies: int, streams: Sequence[int]) -> None:
        self._tokens = tokens
        self._replies = replies
        self._streams = streams
        self._room = 0
        self._began = self._epoch = 0.0

    def begin(self) -> None:
        self._room, self._began = _MOST_REPLY_BYTES, time.monotonic()
        self._epoch = time.time() - self._began

    def pass_on(self, tag: int, cpu_seconds: float, peak: int, value: bytes) -> bool:
        """Reply for a call that has succeeded, unless it has to be the last."""
        self._room -= _REPLY.size + len(value)
        try:
            for stream in self._streams:
                if fcntl.ioctl(stream, termios.FIONREAD, _EMPTY) != _EMPTY:
                    return False
            if self._room < 0 or not os.read(self._tokens, 1):
                return False
        except OSError:
            return False
        began, self._began = self._began, time.monotonic()
        figures = self._epoch + began, self._began - began, cpu_seconds, peak
        os.write(self._replies, _REPLY.pack(tag, *figures, len(value)) + value)
        return True


class RunnersEnd:
    """Holds the two pipes of one worker's series."""

    def __init__(self) -> None:
        self._take, self._give = os.pipe()
        self._replies, self._workers_replies = os.pipe()
        os.set_blocking(self._take, False)
        self.for_worker = {TOKENS: self._take, REPLIES: self._workers_replies}

    def begin(self, entries: Sequence[Entry]) -> bytes:
        """Give out the tokens, and return the calls that follow the first."""
        os.write(self._give, bytes(len(entries) - 1))
        parts: list[bytes] = []
        for task, index, attempt, spec in entries[1:]:
            body = plain_body(spec)
            parts += _FOLLOWER.pack(task, index, attempt, len(body)), body
        return b"".join(parts)

    def end(self, entries: Sequence[Entry], tag: int) -> tuple[list[Success], bool]:
        """Return the calls that the worker has gone on from, and whether those are all of them."""
        count, found, data, offset = len(entries) - 1, list[Success](), b"", 0
        with suppress(BlockingIOError):
            count -= len(os.read(self._take, MOST_CALLS))
        while len(found) < count and select.select([self._replies], [], [], _PATIENCE_SECONDS)[0]:
            data += os.read(self._replies, _MOST_REPLY_BYTES)
            for task, _, attempt, _ in entries[len(found) : count]:
                if (start := offset + _REPLY.size) > len(data):
                    break
                own_tag, began, seconds, cpu, peak, length = _REPLY.unpack_from(data, offset)
                if own_tag != tag + len(found):
                    return found, False
                if start + length > len(data):
                    break
                offset = start + length
                found.append((task, attempt, began, seconds, cpu, peak, data[start:offset]))
        return found, len(found) == count

    def close(self) -> None:
        for descriptor in (self._take, self._give, self._replies, self._workers_replies):
            os.close(descriptor)
