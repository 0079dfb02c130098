"""This module follows one log that may be torn, or have holes that fill in later."""

from msgspec import Struct

from swath.formats import frames
from swath.formats.log import MAX_FRAME_BYTES
from swath.store.volumes.volume import Volume

_BLOCK_BYTES = 2 * MAX_FRAME_BYTES

Frames = list[tuple[int, bytes]]  # offset and body


class Tail(Struct):
    """A tail knows how far one log has been read, and which gaps may yet be filled."""

    _volume: Volume
    _path: str
    _salt: int
    behind: bool = False  # whether the last read stopped short of the end
    _offset: int = 0
    _gaps: list[tuple[int, int]] = []

    @property
    def next_block(self) -> tuple[str, int, int]:
        return self._path, self._offset, _BLOCK_BYTES

    def read_on(self) -> Frames:
        """Return the intact frames in the next block. What follows the last one is read again."""
        start, gaps = self._offset, len(self._gaps)
        data = self._volume.read(*self.next_block)
        self.behind = len(data) == _BLOCK_BYTES
        found, self._offset = self._sift(data, start, start + len(data))
        if self.behind and self._offset < (cannot_start := start + len(data) - MAX_FRAME_BYTES):
            # No frame from there is still unfinished.
            self._gaps.append((self._offset, cannot_start))
            self._offset = cannot_start
        elif 0 < gaps < len(self._gaps):  # or a writer all of whose records are late seems silent
            return self.revisit_gaps() + found
        return found

    def revisit_gaps(self) -> Frames:
        found = []
        gaps, self._gaps = self._gaps, []
        for start, end in gaps:
            # A frame that starts in a gap may reach beyond it.
            data = self._volume.read(self._path, start, end - start + MAX_FRAME_BYTES)
            filled, reached = self._sift(data, start, end)
            found += filled
            if reached < end:
                self._gaps.append((reached, end))
        return found

    def _sift(self, data: bytes, start: int, end: int) -> tuple[Frames, int]:
        """Return the frames that begin before `end`, and where the last stops. Note the gaps."""
        found, skipped = (
            frames.unbroken(data, self._salt, start) if end >= start + len(data) else ([], 0)
        )
        reached = start = start + skipped
        for offset, body in frames.scan(data[skipped:], self._salt):
            offset += start
            if offset >= end:
                break
            if offset > reached:
                self._gaps.append((reached, offset))
            found.append((offset, body))
            reached = offset + frames.HEADER_BYTES + len(body)
        return found, reached
