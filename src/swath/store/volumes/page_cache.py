"""The volumes of remote stores keep what they have read here, so that it need not come again."""

import os
import sys
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from typing import IO

MOST_BYTES = 1024 * 1024 * 1024


class PageCache:
    """Keeps pages of remote files in a nameless temporary file, which is used as a ring.

    A page is known from its start up to some length, so a file may grow. The pages are not kept in
    memory because tasks are dealt like cards: reading in order goes through all logs at once, and
    output waits long for its turn. Any thread may call.
    """

    def __init__(self, page_bytes: int) -> None:
        self._page_bytes = page_bytes
        self._file: IO[bytes] | None = None
        # From a name and a page's number to its place and length, oldest first.
        self._pages: OrderedDict[tuple[Hashable, int], tuple[int, int]] = OrderedDict()
        self._end = 0  # like the places, it counts on from lap to lap
        self._lock = threading.RLock()

    def keep(self, name: Hashable, offset: int, data: bytes, file_size: int = sys.maxsize) -> None:
        """Keep these bytes in place of earlier ones, since a hole in a log may fill in.

        With `file_size`, which must never change for a name, a short page takes only its own room.
        """
        rest = memoryview(data)
        with self._lock:
            while piece := rest[: self._page_bytes - offset % self._page_bytes]:
                if not self._write(name, offset, piece, file_size):  # a full disk costs only speed
                    self.clear()
                    self._write(name, offset, piece, file_size)
                offset, rest = offset + len(piece), rest[len(piece) :]

    def read(self, name: Hashable, offset: int, size: int) -> bytes:
        """Return as much of the start of this range as is kept."""
        data = b""
        with self._lock:
            while self._file and len(data) < size:
                number, within = divmod(offset + len(data), self._page_bytes)
                place, length = self._pages.get((name, number), (0, 0))
                if within >= length:
                    break
                wanted = min(size - len(data), length - within)
                data += os.pread(self._file.fileno(), wanted, place % MOST_BYTES + within)
        return data

    def clear(self) -> None:
        with self._lock:
            if self._file:
                self._file.close()
            self._file, self._end = None, 0
            self._pages.clear()

    def _write(self, name: Hashable, offset: int, piece: memoryview, file_size: int) -> bool:
        """Write within one page, unless that would leave a gap. Return False if the disk fails."""
        number, within = divmod(offset, self._page_bytes)
        place, length = self._pages.get((name, number), (0, 0))
        if within > length:
            return True
        if not length:
            place = self._reserve(min(self._page_bytes, file_size - offset))
        with suppress(OSError):
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            if os.pwrite(self._file.fileno(), piece, place % MOST_BYTES + within) == len(piece):
                self._pages[name, number] = place, max(length, within + len(piece))
                return True
        return False

    def _reserve(self, size: int) -> int:
        """Return the place for a new page, and drop the old pages that lie there."""
        if self._end % MOST_BYTES + size > MOST_BYTES:
            self._end += -self._end % MOST_BYTES
        self._end += size
        while self._pages and next(iter(self._pages.values()))[0] < self._end - MOST_BYTES:
            self._pages.popitem(last=False)
        return self._end - size
