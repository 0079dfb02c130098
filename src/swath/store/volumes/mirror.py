"""Keeps what has been read of far-away files that only grow, so that it need not come again."""

import os
import tempfile
import threading
from contextlib import suppress
from typing import IO

PAGE_BYTES = 256 * 1024
_MOST_PAGES = 4096


class Mirror:
    """Each page is known from its start on, and lies in a nameless temporary file.

    Not in memory: tasks are dealt like cards, so output waits long for its turn to be printed.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._pages: dict[tuple[str, int], tuple[int, int]] = {}  # slot and length, oldest first
        self._lock = threading.Lock()

    def note(self, path: str, offset: int, data: bytes) -> None:
        """What is noted later wins, since a hole in a log may fill in."""
        with self._lock, suppress(OSError):  # a full disk costs only speed
            rest = memoryview(data)
            while rest:
                number, within = divmod(offset, PAGE_BYTES)
                piece, rest = rest[: PAGE_BYTES - within], rest[PAGE_BYTES - within :]
                offset += len(piece)
                slot, length = self._pages.get((path, number), (None, 0))
                if within <= length:
                    self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                    if slot is None:
                        slot = self._free_slot()
                        self._pages[path, number] = slot, 0
                    written = os.pwrite(self._file.fileno(), piece, slot * PAGE_BYTES + within)
                    self._pages[path, number] = slot, max(length, within + written)

    def read(self, path: str, offset: int, size: int) -> bytes:
        """As much of the start of this range as is here."""
        data = b""
        with self._lock:
            while self._file and len(data) < size:
                number, within = divmod(offset + len(data), PAGE_BYTES)
                slot, length = self._pages.get((path, number), (0, 0))
                if within >= length:
                    break
                wanted = min(size - len(data), length - within)
                data += os.pread(self._file.fileno(), wanted, slot * PAGE_BYTES + within)
        return data

    def close(self) -> None:
        with self._lock:
            if self._file:
                self._file.close()
            self._file = None
            self._pages.clear()

    def _free_slot(self) -> int:
        if len(self._pages) < _MOST_PAGES:
            return len(self._pages)
        return self._pages.pop(next(iter(self._pages)))[0]
