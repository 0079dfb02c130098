"""Reads a sample sheet as people and spreadsheets save it. Every cell stays text."""

import csv
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from swath.model.errors import SwathError
from swath.model.units import MIB, format_size, plural
from swath.tables.columns import fold

LARGEST_BYTES = 256 * MIB
_DELIMITERS = ",\t;"
_ROWS_EXAMINED = 50
_ZIP_SIGNATURE = b"PK\x03\x04"

_Line = tuple[int, list[str]]  # its number, and its cells


class Table(NamedTuple):
    columns: list[str]
    rows: list[tuple[str, ...]]


def read_table(path: str) -> Table:
    """From CSV, TSV or .xlsx. `-` is standard input."""
    name = "standard input" if path == "-" else path
    table = _parse(_read(path, name), name)
    if sys.getfilesystemencoding() != "utf-8":  # commands and paths get its bytes in any locale
        table.rows[:] = [tuple(os.fsdecode(cell.encode()) for cell in row) for row in table.rows]
    return table


def _parse(data: bytes, name: str) -> Table:
    if data.startswith(_ZIP_SIGNATURE):
        from swath.tables.workbook import read_workbook

        rows = read_workbook(data, name, LARGEST_BYTES)
        return _table(list(_filled(enumerate(rows, 1))), f"{name}, row")
    text = _decode(data, name)
    declared = re.match(r'"?sep=([^"\r\n ])"?\r?\n', text)  # Excel's own hint
    if declared:
        text = text[declared.end() - 1 :]
    delimiter = declared[1] if declared else _delimiter(text, name)
    try:
        return _table(list(_filled(_split(text, delimiter))), f"{name}, line")
    except csv.Error as error:
        raise SwathError(f"{name}, {error}") from None


def _read(path: str, name: str) -> bytes:
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            if os.fstat(file.fileno()).st_size <= LARGEST_BYTES:  # a pipe has no size
                data = file.read(LARGEST_BYTES + 1)
                if len(data) <= LARGEST_BYTES:
                    return data
    except OSError as error:
        raise SwathError(f"cannot read {name}: {error.strerror}.") from None
    raise SwathError(
        f"{name} is over {format_size(LARGEST_BYTES)}, which is the most that a table can be. "
        "Split it."
    )


def _decode(data: bytes, name: str) -> str:
    cure = 'Save the table again as "CSV UTF-8" or as .xlsx.'
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SwathError(f"{name}, line {line}: this is not UTF-8 text. {cure}") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise SwathError(f"{name}, line {line}: this has a NUL byte, as UTF-16 does. {cure}")
    return text


def _split(text: str, delimiter: str) -> Iterator[_Line]:
    source = io.StringIO(text, newline="")
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        cause = (
            f"a cell has over {csv.field_size_limit():,} characters, or a quote is never closed"
            if "field limit" in str(error)
            else 'the quotes do not pair up. A cell in "quotes" doubles each " that it holds'
        )
        raise csv.Error(f"line {start}: {cause}.") from None


def _filled(lines: Iterable[_Line]) -> Iterator[_Line]:
    """The rows that hold anything, less the spaces around their cells."""
    for number, padded in lines:
        cells = [cell.strip(" \t\xa0") for cell in padded]
        if any(cells):
            yield number, cells


def _delimiter(text: str, name: str) -> str:
    """The one that splits the header, and under which most rows are as wide as the header."""
    scores = {}
    for delimiter in _DELIMITERS:
        lines: list[_Line] = []
        with suppress(csv.Error):  # the rows before it count, or a sound line would get the blame
            lines.extend(islice(_filled(_split(text, delimiter)), _ROWS_EXAMINED))
        lines = lines[_header_position(lines) :]
        if lines and (width := len(lines[0][1])) > 1:
            scores[delimiter] = sum(len(cells) == width for _, cells in lines)
    best = [delimiter for delimiter in scores if scores[delimiter] == max(scores.values())]
    if len(best) > 1 and "\t" not in best:
        raise SwathError(
            f"{name} could be separated by commas or by semicolons. "
            "Say which in a first line: sep=, or sep=;"
        )
    return "\t" if "\t" in best else best[0] if best else ","


def _header_position(lines: list[_Line]) -> int:
    """A title is a row with one cell filled, above the first row with several."""
    wide = next((n for n, (_, cells) in enumerate(lines) if sum(map(bool, cells)) > 1), 0)
    below = lines[wide + 1 :]
    # One wide row among narrow ones is a ragged row, not a header.
    if not wide or 2 * sum(len(cells) > 1 for _, cells in below) <= len(below):
        return 0
    # `,sample` right above `0,A` is a header that leaves its first column without a name.
    (title_line, title), (header_line, header) = lines[wide - 1 : wide + 1]
    nameless = title_line + 1 == header_line and len(header) == 2 and not title[0]
    return wide - nameless


def _table(lines: list[_Line], place: str) -> Table:
    """`place` goes before a line's number in messages."""
    if not lines:
        return Table([], [])
    (header_line, header), *body = lines[_header_position(lines) :]
    used = _used_columns(f"{place} {header_line}", header, body)
    if len(used) == 1 and _may_be_a_title(header_line, header, body):
        raise SwathError(
            f"{place} {header_line}: with one column, {header[used[0]]!r} could be its name or a "
            "title. Remove all above the column's name, and any blank row just below it."
        )
    for number, cells in body:
        if len(cells) <= used[-1] or any(cells[len(header) :]):
            raise SwathError(
                f"{place} {number}: this row has {plural(len(cells), 'cell')}, and the header on "
                f"line {header_line} has {len(header)}. Give every row each column, and put double "
                "quotes around a cell that holds the separator."
            )
        if cells == header and len(used) > 1:
            raise SwathError(f"{place} {number}: this row repeats the header. Remove it.")
    return Table([header[n] for n in used], [tuple(cells[n] for n in used) for _, cells in body])


def _may_be_a_title(number: int, cells: list[str], below: list[_Line]) -> bool:
    """It stands apart from what follows, or is the first of several comments."""
    if len(below) < 2:
        return False
    (second, next_cells), (third, _) = below[:2]
    return second - number > third - second or cells[0][:1] == next_cells[0][:1] == "#"


def _used_columns(where: str, header: list[str], body: list[_Line]) -> list[int]:
    seen: dict[str, str] = {}
    for position, column in enumerate(header):
        if not column:
            if any(position < len(cells) and cells[position] for _, cells in body):
                raise SwathError(
                    f"{where}: column {position + 1} has values, but this header gives it no "
                    "name. Name the column, or remove it."
                )
        elif fold(column) in seen:
            raise SwathError(
                f"{where}: the columns {seen[fold(column)]!r} and {column!r} have the same name. "
                "Rename one."
            )
        seen[fold(column)] = column
    return [position for position, column in enumerate(header) if column]
