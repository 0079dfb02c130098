"""Reads a sample sheet as people and spreadsheets save it. Every cell stays text."""

import csv
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice

from swath.model.errors import SwathError
from swath.model.units import MIB, format_size
from swath.tables.layout import ROWS_EXAMINED, Line, Table, TableFinder, header_position, is_aside
from swath.tables.opening import Unpacked, format_of, name_of, open_input

LARGEST_BYTES = 256 * MIB
_DELIMITERS = ",\t;"
_ZIP_SIGNATURE = b"PK\x03\x04"
_LINE_END = r"\r\n|\r|\n"
_CURE = 'Save the table as "CSV UTF-8" or as .xlsx.'
_OTHER_TEXTS = {  # by how they start
    "JSON": r"""\{\s*["'}]|\[\s*[\[{"\]]|\[\s*\n""",
    "HTML or XML": r"(?i:<(!doctype|!--|\?xml|html|head|meta|body|div|table)\b)",
    "YAML": r"(?>(#.*+\s++)*)(---\r?\n|- +[\w-]+: |[\w-]+: *\r?\n(#.*\n)* *(- | [\w-]+:))",
    "Markdown, or a drawn table": (
        r'```|([^"\n]*+\n){0,9}? *+(\|?[ :]*+[-=]{2,}+[ :]*+[|+]|\+[-=]{2})[-=+|: ]*+\r?\n'
    ),
    "RTF or LaTeX": r"\{\\rtf|\\(begin|documentclass)\b",
    "a pointer to a file in Git LFS": r"version https://git-lfs",
}


def read_table(path: str) -> Table:
    """Read separated text or a workbook, which may be compressed. `-` is standard input."""
    name = name_of(path)
    table = _parse(_read(path, name), name)
    if sys.getfilesystemencoding() != "utf-8":  # commands and paths get its bytes in any locale
        table.rows[:] = [tuple(os.fsdecode(cell.encode()) for cell in row) for row in table.rows]
    return table


def _parse(data: bytes, name: str) -> Table:
    if data.startswith(_ZIP_SIGNATURE):
        from swath.tables.workbook import read_workbook

        rows = read_workbook(data, name, LARGEST_BYTES)
        return TableFinder(f"{name}, row").table(list(_filled(enumerate(rows, 1))))
    text = _decode(data, name)
    for kind, start in _OTHER_TEXTS.items():
        if re.match(start, text[:4096].lstrip()):
            raise SwathError(f"{name} is {kind}, which swath does not read. {_CURE}")
    declared = re.match(r'"?sep=([^"\r\n ])"?\r?\n', text)  # Excel's own hint
    if declared:
        text = text[declared.end() - 1 :]
    typed = cache(lambda: re.split(_LINE_END, text))
    finder = TableFinder(f"{name}, line", lambda n: typed()[n - 1].lstrip().startswith('"'))
    if not declared and (lines := _aligned(text, name)):
        return finder.table(lines)
    delimiter = declared[1] if declared else _delimiter(text, name)
    try:
        return finder.table(list(_filled(_split(text, delimiter))))
    except csv.Error as error:
        raise SwathError(f"{name}, {error}") from None


def _read(path: str, name: str) -> bytes:
    with open_input(path) as file:
        content, data = Unpacked(file, name), io.BytesIO()
        found = format_of(content.head)
        if found and not (content.head.startswith(_ZIP_SIGNATURE) or "UTF-16" in found[0]):
            raise SwathError(f"{name} is {found[0]}, which swath does not read. {_CURE}")
        if os.fstat(file.fileno()).st_size <= LARGEST_BYTES:  # a pipe has no size
            for piece in content.pieces:
                if data.tell() + data.write(piece) > LARGEST_BYTES:
                    break
            else:
                return data.getvalue()
    raise SwathError(
        f"{name} is over {format_size(LARGEST_BYTES)}, which is the most that a table can be. "
        "Split it."
    )


def _decode(data: bytes, name: str) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SwathError(f"{name}, line {line}: this is not UTF-8 text. {_CURE}") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise SwathError(f"{name}, line {line}: this has a NUL byte, as UTF-16 does. {_CURE}")
    return text


def _split(text: str, delimiter: str) -> Iterator[Line]:
    def source() -> Iterator[str]:
        """A quote in a comment must not open a cell, which would take in the rows below."""
        for number, line in enumerate(io.StringIO(text, newline=""), 1):
            is_comment = number == start and '"' in line and is_aside([line.lstrip()])
            yield line.replace('"', "") if is_comment else line

    reader = csv.reader(source(), delimiter=delimiter, skipinitialspace=True, strict=True)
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


def _filled(lines: Iterable[Line]) -> Iterator[Line]:
    """Yield the rows that hold anything, less the spaces around their cells."""
    for number, padded in lines:
        cells = [cell.strip(" \t\xa0") for cell in padded]
        if any(cells):
            yield number, cells


def _delimiter(text: str, name: str) -> str:
    """Return the delimiter that splits the header, and makes most rows as wide as the header."""
    scores = {}
    for delimiter in _DELIMITERS:
        lines: list[Line] = []
        rows = (line for line in _filled(_split(text, delimiter)) if not is_aside(line[1]))
        with suppress(csv.Error):  # the rows before it count, or a sound line would get the blame
            lines.extend(islice(rows, ROWS_EXAMINED))
        lines = lines[header_position(lines) :]
        if lines and (width := len(lines[0][1])) > 1:
            scores[delimiter] = sum(len(cells) == width for _, cells in lines)
    best = [delimiter for delimiter in scores if scores[delimiter] == max(scores.values())]
    if len(best) > 1 and "\t" not in best:
        raise SwathError(
            f"{name} could be separated by commas or by semicolons. "
            "Say which in a first line: sep=, or sep=;"
        )
    return "\t" if "\t" in best else best[0] if best else ","


def _aligned(text: str, name: str) -> list[Line]:
    """Return the rows of a table that spaces line up, or nothing for any other."""
    typed = ((n, line.strip()) for n, line in enumerate(io.StringIO(text, newline=""), 1))
    lines = ((n, line) for n, line in typed if line.strip("-= ") and not is_aside([line]))
    rows = list(islice(lines, ROWS_EXAMINED))
    if len(rows) < 2 or re.search(f'[{_DELIMITERS}"]', rows[0][1]):
        return []
    gapped = [line for _, line in rows if "  " in line]
    is_separated_otherwise = any("\t" in line or '"' in line for line in gapped)
    if 2 * len(gapped) < len(rows) or is_separated_otherwise or " " not in rows[0][1]:
        return []
    rows += lines
    for gap in (r" {2,}", r" +"):
        split = [(number, re.split(gap, line)) for number, line in rows]
        odd = next((number for number, cells in split if len(cells) != len(split[0][1])), 0)
        if not odd:
            return split
    if "  " not in rows[0][1]:
        return []
    raise SwathError(
        f"{name}, line {odd}: spaces seem to separate the columns, but this row has another number "
        "of cells than the first. Separate the columns with commas or tabs."
    )
