"""Makes a readable file of whatever gives ranges of bytes: an object, or a file of any store."""

import io
from collections.abc import Callable
from typing import Any

_MOST_BYTES = 8 * 1024 * 1024  # in one request


class RangedFile(io.RawIOBase):
    """Reads and seeks like a file, by asking a function for each range of bytes."""

    def __init__(self, read: Callable[[int, int], bytes], size: Callable[[], int]) -> None:
        """`read` takes an offset and a length, and gives fewer bytes only at the end."""
        self._read = read
        self._size = size
        self._offset = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            offset += self._size()
        self._offset = offset + (self._offset if whence == io.SEEK_CUR else 0)
        return self._offset

    def readinto(self, buffer: Any) -> int:
        data = self._next(min(len(buffer), _MOST_BYTES))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        pieces = [self._next(_MOST_BYTES)]
        while len(pieces[-1]) == _MOST_BYTES:
            pieces.append(self._next(_MOST_BYTES))
        return b"".join(pieces)

    def _next(self, length: int) -> bytes:
        data = self._read(self._offset, length)
        self._offset += len(data)
        return data
