"""Judges whether a row is like those below it, or like their header."""

import re

from swath.tables.columns import fold

ROWS_EXAMINED = 50

_USUAL_NAMES = r"(sample|file)_?(id|name)?|id|name|path"
_MISSING = r"|-|\.|\?|n/?a|nan|none|null"
_NUMBER = "a number"


def is_like_a_header(cells: list[str], below: list[list[str]], *, surely: bool = False) -> bool:
    """Say whether a row has a usual column name, or words above numbers and files.

    With `surely`, the row must have both.
    """
    kinds = _shared_kinds(cells, below)
    words = [_kind(cell) is None and not re.fullmatch(_MISSING, fold(cell)) for cell, _ in kinds]
    signs = has_a_usual_name(cells), bool(words) and all(words)
    return all(signs) if surely else any(signs)


def is_like_data(cells: list[str], below: list[list[str]]) -> bool:
    """Say whether a row names a file as those below do, or differs from the next only in digits."""
    if has_a_usual_name(cells):
        return False
    if not below:
        return all(_kind(cell) not in (None, _NUMBER) and cell.islower() for cell in cells)
    for cell in files_like_those_below(cells, below):  # R names a column like tumor.bam
        if re.search(r"[\d/]", cell) or any(other in cell for other in cells if other != cell):
            return True
    own, following = ([re.sub(r"-?\d[\d.]*", "0", c) for c in row] for row in (cells, below[0]))
    return own == following and cells != below[0]


def files_like_those_below(cells: list[str], below: list[list[str]]) -> list[str]:
    return [cell for cell, kind in _shared_kinds(cells, below) if _kind(cell) == kind != _NUMBER]


def has_a_usual_name(cells: list[str]) -> bool:
    return any(re.fullmatch(_USUAL_NAMES, fold(cell)) for cell in cells)


def _shared_kinds(cells: list[str], below: list[list[str]]) -> list[tuple[str, str]]:
    """Return each cell above a column whose values are all of one kind, with that kind."""
    found = []
    for position, cell in enumerate(cells):
        values = (row[position] for row in below if position < len(row))
        kinds = {_kind(value) for value in values if not re.fullmatch(_MISSING, fold(value))}
        if len(kinds) == 1 and (kind := kinds.pop()):
            found.append((cell, kind))
    return found


def _kind(cell: str) -> str | None:
    if re.fullmatch(r"[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?", cell):
        return _NUMBER
    if re.match(r"(~|\.{0,2})/.|\w+://", cell):
        return "a path"
    ending = re.search(r"\S(\.[A-Za-z]\w{0,6})\Z", cell)
    return ending and ending[1]
