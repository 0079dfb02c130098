"""This module leaves one header in the output of `swath chunk --header`, and drops nothing else."""

import re
from collections.abc import Callable, Iterator
from itertools import chain

from msgspec import Struct

from swath.commands.chunk.rows import first_row, one_line_a_row
from swath.commands.printer import Read
from swath.formats.log import Stream
from swath.model.errors import say

END = -2  # the output that follows the last part's

_NUMBER = re.compile(rb"[-+]?[\d.]+(e[-+]?\d+)?%?")


class OneHeader(Struct):
    """Reads the parts' outputs in order, less each first row that repeats the header.

    The first row of all is a header if it names the input's columns. Otherwise it is one only if
    every output starts with it and has it nowhere else, and the rows are not simply one for each
    part or each row of input. So outputs wait until that is known.
    """

    _read: Read
    _read_input: Callable[[], Iterator[bytes]]
    _row: bytes | None = None
    _is_header: bool | None = None  # None while it is in doubt
    _first: int = END  # the output that has that row
    _waiting: list[tuple[int, int]] = []  # outputs, with the length of their first rows

    def read(self, output: int, stream: Stream) -> Iterator[bytes]:
        if output == END:
            return self._settle() if stream is Stream.STDOUT else iter(())
        if stream is not Stream.STDOUT or self._is_header is False:
            return self._read(output, stream)
        row = first_row(self._read(output, stream))
        if row == b"":
            return iter(())
        bare = row and row.removesuffix(b"\n")
        if self._row is None:
            self._row, self._first = bare or b"", output
            self._is_header = self._judge(bare, output) if bare else False
        elif row and bare == self._row and self._is_header:
            return self._after(output, len(row))
        elif row and bare == self._row and not self._recurs(output):
            self._waiting.append((output, len(row)))
            return iter(())
        elif self._is_header is None:
            self._is_header = False
            waiting, self._waiting = [*self._waiting, (output, 0)], []
            return chain.from_iterable(self._after(each, 0) for each, _ in waiting)
        return self._read(output, stream)

    def _judge(self, row: bytes, output: int) -> bool | None:
        own, given = _words(row), _words(first_row(self._read_input()) or b"")
        numbers = {word for word in own - given if _NUMBER.fullmatch(word)}
        if own & given and not numbers:
            return True
        return False if numbers == own or self._recurs(output) else None

    def _recurs(self, output: int) -> bool:
        wanted, tail = b"\n%s\n" % self._row, b""
        for piece in chain(self._read(output, Stream.STDOUT), [b"\n"]):
            if wanted in (tail := tail[-len(wanted) :] + piece):
                return True
        return False

    def _settle(self) -> Iterator[bytes]:
        if not self._waiting:
            return iter(())
        outputs = [self._first, *(output for output, _ in self._waiting)]
        rows = sum(_count_rows(self._after(output, 0)) for output in outputs)
        shown = (self._row or b"")[:80].decode(errors="replace").strip()
        if rows in (len(outputs), _count_rows(self._read_input()) - 1):  # one a part, or one a row
            self._waiting = [(output, 0) for output in outputs[1:]]
            if rows > len(outputs):
                say(
                    f"every part's output starts with {shown!r}, which is kept as data, since "
                    "that gives a row for each row of input. If it is a header, have it name "
                    "one of the input's columns."
                )
        else:
            say(
                f"every part's output starts with {shown!r}, so it is taken for a header and is "
                "kept once. If it is data, have the command print a header first."
            )
        return chain.from_iterable(self._after(*each) for each in self._waiting)

    def _after(self, output: int, skipped: int) -> Iterator[bytes]:
        for piece in self._read(output, Stream.STDOUT):
            yield piece[skipped:]
            skipped = max(0, skipped - len(piece))


def _count_rows(pieces: Iterator[bytes]) -> int:
    count, last = 0, b"\n"
    for piece in one_line_a_row(pieces):
        count, last = count + piece.count(b"\n"), piece[-1:]
    return count + (last != b"\n")


def _words(row: bytes) -> set[bytes]:
    return set(re.split(rb'[\s,;|"]+', row.removeprefix(b"\xef\xbb\xbf").lower())) - {b""}
