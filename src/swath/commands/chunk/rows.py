"""This module tells the ends of a table's rows from the line breaks within its quoted cells."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

LONGEST_CELL_BYTES = 64 * 1024 * 1024
LONGEST_HEADER_BYTES = 16 * 1024 * 1024
_SEPARATORS = rb",;|\t"
# It repeats a choice and never goes back. Before Python 3.11.5, as on Debian 12, *+ goes on from
# the wrong place unless the last choice fails at once.
_REPEATED = rb"(?:%s|(?!))*+"


def one_line_a_row(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Give the same bytes, with a space for each LF in a quoted cell.

    A quote counts only around a whole cell, so that 5" or a stray one joins no rows.
    """
    pieces = iter(pieces)
    first = next(pieces, b"")
    has_separator = re.match(rb"[^\n]*[%s]" % _SEPARATORS, first)
    cells = _cells_with_breaks(_SEPARATORS if has_separator else _SEPARATORS + b" ")
    held = bytearray(b"\n")  # the last byte that was given, and a cell that is still open
    wanted = 0
    for piece in chain([first], pieces, [None]):
        held += b"\n" if piece is None else piece
        if piece is not None and len(held) < wanted:
            continue
        done = 1
        while (match := cells.match(held, done)) and match["cell"]:
            start, done = match.span("cell")
            if done < len(held):
                held[start:done] = held[start:done].replace(b"\n", b" ")
            elif piece is None or done - start > LONGEST_CELL_BYTES:
                done = start + 1
            else:
                done = start
                break
        else:
            done = len(held) - (piece is None)
        if done > 1:
            yield bytes(held[1:done])
            del held[: done - 1]
        wanted = 2 * len(held)  # or a long cell would be searched anew with each piece


def _cells_with_breaks(separators: bytes) -> re.Pattern[bytes]:
    """Match up to the next quoted cell that has an LF, or that the data ends in."""
    opening = rb'(?<![^%s\n \xbf])"' % separators  # the last ends a byte order mark
    closing = rb'" *?(?=[%s\r\n])' % separators
    in_one_line = opening + _REPEATED % rb'[^"\n]++|""' + closing
    # A quote within it is doubled, or as Spark and MySQL have it, follows a backslash.
    doubled, escaped = _REPEATED % rb'[^"]++|""', _REPEATED % rb'[^"\\]++|\\.?'
    cell = opening + rb'(?:%s|%s)(?:%s|(?:" *)?\Z)' % (doubled, escaped, closing)
    before = _REPEATED % (rb'[^"]++|%s|(?!%s)"' % (in_one_line, cell))
    return re.compile(before + rb"(?P<cell>%s)?" % cell, re.S)


def first_row(pieces: Iterable[bytes]) -> bytes | None:
    """Return the first row with any LF, or None if it is over `LONGEST_HEADER_BYTES`."""
    seen, length = bytearray(), 0

    def kept() -> Iterator[bytes]:
        for piece in pieces:
            seen.extend(piece)
            yield piece

    for piece in one_line_a_row(kept()):
        line, end, _ = piece.partition(b"\n")
        length += len(line + end)
        if end or length > LONGEST_HEADER_BYTES:
            break
    return bytes(seen[:length]) if length <= LONGEST_HEADER_BYTES else None
