"""Makes many small reads of far-away objects cost few requests."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO, NamedTuple

BLOCK_BYTES = 4 * 1024 * 1024
_AT_A_TIME = 8
_MOST_KEPT_BYTES = 1024 * 1024 * 1024
_MOST_BYTES_AHEAD = _MOST_KEPT_BYTES // 4


class Span(NamedTuple):
    """Bytes of an object that never changes."""

    key: str
    start: int
    end: int
    size: int  # the whole object's

    def blocks(self) -> Iterator["Span"]:
        for start in range(self.start - self.start % BLOCK_BYTES, self.end, BLOCK_BYTES):
            yield self._replace(start=start, end=min(start + BLOCK_BYTES, self.size))


class Blocks:
    """Whole blocks are fetched, and kept in a nameless temporary file until it is full.

    Not in memory: tasks are dealt like cards, so reading in order goes through all logs at once.
    """

    def __init__(self, fetch: Callable[[str, int, int], bytes]) -> None:
        """`fetch` takes a key, an offset and a size."""
        self._fetch = fetch
        self._file: IO[bytes] | None = None
        self._end = 0
        self._places: dict[Span, int] = {}
        self._lock = threading.Lock()

    def read(self, span: Span) -> bytes:
        parts = []
        for block in span.blocks():
            start, end = max(span.start, block.start), min(span.end, block.end)
            data = self._kept(block, start - block.start, end - start)
            parts.append(data or self._load(block)[start - block.start : end - block.start])
        return b"".join(parts)

    def expect(self, spans: Iterable[Span]) -> None:
        """Fetch these side by side, or the first of them if they are too much."""
        missing: dict[Span, None] = {}
        room = _MOST_BYTES_AHEAD
        for block in (block for span in spans for block in span.blocks()):
            if room > 0 and block not in self._places and block not in missing:
                missing[block] = None
                room -= block.end - block.start
        if len(missing) > 1:
            with ThreadPoolExecutor(_AT_A_TIME, "swath-read") as pool:
                list(pool.map(lambda block: len(self._load(block)), missing))

    def close(self) -> None:
        with self._lock:
            self._forget()

    def _kept(self, block: Span, offset: int, size: int) -> bytes:
        with self._lock:
            if self._file and block in self._places:
                return os.pread(self._file.fileno(), size, self._places[block] + offset)
        return b""

    def _load(self, block: Span) -> bytes:
        data = self._fetch(block.key, block.start, block.end - block.start)
        with self._lock:
            if self._end >= _MOST_KEPT_BYTES or not self._keep(block, data):
                self._forget()
                self._keep(block, data)
        return data

    def _keep(self, block: Span, data: bytes) -> bool:
        with suppress(OSError):  # a full disk costs only speed
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            if os.pwrite(self._file.fileno(), data, self._end) == block.end - block.start:
                self._places[block] = self._end
                self._end += len(data)
                return True
        return False

    def _forget(self) -> None:
        if self._file:
            self._file.close()
        self._file, self._end = None, 0
        self._places.clear()
