"""This module finds where to cut a file into whole lines or records, without holding it all."""

import os
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from swath.commands.chunk.rows import one_line_a_row

_SMALLEST_READ, _LARGEST_READ = 4096, 1024 * 1024


class Cutting(NamedTuple):
    """A cutting says how large parts are, by exactly one of `lines`, `chunks` and `size`."""

    lines: int | None = None
    chunks: int | None = None
    size: int | None = None
    record_lines: int = 1
    header: bool = False  # it is a table, in which a row counts as a line
    record_start: bytes = b""  # a part ends only before a line that starts so


class Part(NamedTuple):
    """A part is the range of the input's bytes that one task gets."""

    header_bytes: int  # the start of the file, which every part gets first
    start: int
    length: int


class _Rows:
    """This reader shows a table with one line a row. It seeks back only within its last block."""

    def __init__(self, file: BinaryIO) -> None:
        file.seek(0)
        self._blocks = one_line_a_row(iter(lambda: file.read(_LARGEST_READ), b""))
        self._block = b""
        self._start = self._at = 0

    def seek(self, offset: int) -> None:
        self._at = offset

    def read(self, size: int) -> bytes:
        while self._at >= self._start + len(self._block) and (block := next(self._blocks, b"")):
            self._start, self._block = self._start + len(self._block), block
        data = self._block[self._at - self._start : self._at - self._start + size]
        self._at += len(data)
        return data


def cut(whole: BinaryIO, cutting: Cutting) -> Iterator[Part]:
    """Yield a file's parts. None is empty, but for the one of a file that has only a header."""
    total = whole.seek(0, os.SEEK_END)
    file = _Rows(whole) if cutting.header else whole
    start = header = _after_lines(file, 0, 1) if cutting.header else 0
    if header and header == total:
        yield Part(header, header, 0)
    parts_left = cutting.chunks or 0
    while start < total:
        if cutting.lines:
            end = _after_lines(file, start, cutting.lines)
        else:
            least = cutting.size or -((start - total) // parts_left)
            end = _after_record(file, start, min(start + least, total) - 1, cutting.record_lines)
            parts_left -= 1
        if cutting.record_start:
            end = _next_record(whole, end, cutting.record_start)
        if not start < end <= total:
            raise OSError(0, "it changed while it was read")
        yield Part(header, start, end - start)
        start = end


def _after_record(file: BinaryIO | _Rows, start: int, inside: int, record_lines: int) -> int:
    """Return the end of the record that holds the byte at `inside`. One begins at `start`."""
    lines_before = 0
    if record_lines > 1:
        file.seek(start)
        while start < inside and (block := file.read(min(_LARGEST_READ, inside - start))):
            lines_before += block.count(b"\n")
            start += len(block)
    return _after_lines(file, inside, record_lines - lines_before % record_lines)


def _next_record(file: BinaryIO, line: int, start: bytes) -> int:
    """Return the offset of the first line from `line` on that starts so, or the end of the file."""
    mark, size = b"\n" + start, _SMALLEST_READ
    offset = file.seek(line - 1)
    while len(block := file.read(size + len(mark))) >= len(mark):
        if (found := block.find(mark)) >= 0:
            return offset + found + 1
        offset = file.seek(offset + len(block) - len(start))
        size = min(2 * size, _LARGEST_READ)
    return offset + len(block)


def _after_lines(file: BinaryIO | _Rows, offset: int, count: int) -> int:
    """Return the offset after `count` more lines, or the end of the file if that comes first."""
    file.seek(offset)
    size = _SMALLEST_READ
    while block := file.read(size):
        found = block.count(b"\n")
        if found >= count:
            return offset + _after_newline(block, count)
        count -= found
        offset += len(block)
        size = min(2 * size, _LARGEST_READ)
    return offset


def _after_newline(block: bytes, number: int) -> int:
    """Return the offset after the nth LF. Counting in halves is far quicker than finding each."""
    low, high = 0, len(block)
    while high - low > 1:
        middle = (low + high) // 2
        found = block.count(b"\n", low, middle)
        if found >= number:
            high = middle
        else:
            low, number = middle, number - found
    return high
