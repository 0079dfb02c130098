"""Reads a sample sheet as people and spreadsheets save it. Every cell stays text."""

import csv
import io
import os
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from swath.model.errors import SwathError
from swath.tables.columns import fold

_DELIMITERS = {",": "commas", "\t": "tabs", ";": "semicolons"}
_LARGEST_BYTES = 1024**3
_ROWS_EXAMINED = 50

_Line = tuple[int, list[str]]  # its number, and its cells


class Table(NamedTuple):
    columns: list[str]
    rows: list[tuple[str, ...]]


def read_table(path: str) -> Table:
    """`-` is standard input."""
    name = "standard input" if path == "-" else path
    text = _read_text(path, name)
    declared = re.match(r'"?sep=(.)"?\r?\n', text)  # Excel's own hint
    if declared:
        text = text[declared.end() - 1 :]
    delimiter = declared[1] if declared else _delimiter(text, name)
    try:
        lines = list(_lines(text, delimiter))
    except csv.Error as error:
        raise SwathError(f"{name}, {error}. Check the quotes there.") from None
    if not lines:
        return Table([], [])
    (header_line, header), *body = lines[_header_position(lines) :]
    used = _used_columns(name, header_line, header, body)
    for number, cells in body:
        if len(cells) <= used[-1] or any(cells[len(header) :]):
            raise SwathError(
                f"{name}, line {number}: this row has {len(cells)} cells, and the header on line "
                f"{header_line} has {len(header)}. Give every row each column, and put a cell with "
                f"{_DELIMITERS.get(delimiter, 'delimiters')} in it in double quotes."
            )
    return Table([header[n] for n in used], [tuple(cells[n] for n in used) for _, cells in body])


def _read_text(path: str, name: str) -> str:
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            if file.seekable() and os.fstat(file.fileno()).st_size > _LARGEST_BYTES:
                raise SwathError(f"{name} is over 1 GB, which is the most that a table can be.")
            text = file.read().decode("utf-8-sig")
    except OSError as error:
        raise SwathError(f"cannot read {name}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SwathError(
            f'{name}, line {line}: this is not UTF-8 text. Save the table again as "CSV UTF-8".'
        ) from None
    if "\0" in text:
        raise SwathError(f'{name} has NUL bytes. Save the table again as "CSV UTF-8".')
    return text


def _lines(text: str, delimiter: str) -> Iterator[_Line]:
    """The rows that hold anything."""
    source = io.StringIO(text, newline="")
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
    start = 1
    try:
        for cells in reader:
            cells = [cell.strip(" \t\xa0") for cell in cells]
            if any(cells):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {start}: {error}") from None


def _delimiter(text: str, name: str) -> str:
    """The one that splits the header, and under which most rows are as wide as the header."""
    scores = {}
    for delimiter in _DELIMITERS:
        try:
            lines = list(islice(_lines(text, delimiter), _ROWS_EXAMINED))
        except csv.Error:
            continue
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
    first_wide = next((n for n, (_, cells) in enumerate(lines) if sum(map(bool, cells)) > 1), 0)
    below = lines[first_wide + 1 :]
    # One wide row among narrow ones is a ragged row, not a header.
    mostly_wide = 2 * sum(len(cells) > 1 for _, cells in below) > len(below)
    return first_wide if mostly_wide else 0


def _used_columns(name: str, line: int, header: list[str], body: list[_Line]) -> list[int]:
    seen: dict[str, str] = {}
    for position, column in enumerate(header):
        if not column and any(position < len(cells) and cells[position] for _, cells in body):
            raise SwathError(
                f"{name}, line {line}: column {position + 1} has values but no name. Name it."
            )
        if column and fold(column) in seen:
            raise SwathError(
                f"{name}, line {line}: the columns {seen[fold(column)]!r} and {column!r} have the "
                "same name. Rename one."
            )
        seen[fold(column)] = column
    return [position for position, column in enumerate(header) if column]
