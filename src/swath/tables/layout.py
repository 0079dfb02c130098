"""Finds the table among a sheet's rows: which are its header, titles, comments and sections."""

import re
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from swath.model.errors import SwathError, say
from swath.model.units import plural
from swath.tables.columns import fold

Cells = list[str]
Line = tuple[int, Cells]  # with its number

ROWS_EXAMINED = 50

_USUAL_NAMES = r"(sample|file)_?(id|name)?|id|name|path"
_MISSING = r"|-|\.|\?|n/?a|nan|none|null"
_NUMBER = "a number"
_PLAIN_COMMENT = re.compile(r"#(\s|#|!/|q2:)")  # the last marks a directive of QIIME 2
_SECTION = re.compile(r"\[[A-Za-z][\w -]*\]")
_COLOUR = re.compile(r"#([0-9A-Fa-f]{2}){3,4}")


class Table(NamedTuple):
    """A table holds the names of a sheet's columns and its rows of data, all as text."""

    columns: list[str]
    rows: list[tuple[str, ...]]


def is_aside(cells: Cells) -> bool:
    """Say whether a row is plainly a comment or the name of a section."""
    return bool(_PLAIN_COMMENT.match(cells[0])) or _is_section(cells)


def header_position(lines: Sequence[Line]) -> int:
    """Return the header's position. Rows with one cell filled, above a wider row, are titles."""
    wide = next((n for n, (_, cells) in enumerate(lines) if _is_wide(cells)), 0)
    below = lines[wide + 1 :]
    # One wide row among narrow ones is a ragged row, not a header.
    if not wide or 2 * sum(len(cells) > 1 for _, cells in below) <= len(below):
        return 0
    # `,sample` right above `0,A` is a header that leaves its first column without a name.
    (title_line, title), (header_line, header) = lines[wide - 1 : wide + 1]
    nameless = title_line + 1 == header_line and len(header) == 2 and not title[0]
    return wide - nameless


class TableFinder(NamedTuple):
    """Picks the header and the rows of data from one sheet, and refuses what is ambiguous."""

    place: str  # goes before a line's number in messages
    starts_with_a_quote: Callable[[int], bool] = lambda number: False

    def table(self, lines: list[Line]) -> Table:
        lines = self._from_the_header(self._data_section(lines))
        if not lines:
            return Table([], [])
        header_line, header = lines[0]
        body = self._less_comments(header, lines[1:])
        self._check_header(header_line, header, body)
        used = self._used_columns(header_line, header, body)
        if len(used) == 1:
            self._check_only_column(header_line, header[used[0]], body)
        for number, cells in body:
            if len(cells) <= used[-1] or any(cells[len(header) :]):
                raise self._error(
                    number,
                    f"this row has {plural(len(cells), 'cell')}, and the header on line "
                    f"{header_line} has {len(header)}. Give every row each column, and put double "
                    "quotes around a cell that holds the separator.",
                )
            if cells == header and len(used) > 1:
                raise self._error(number, "this row repeats the header. Remove it.")
        if len(body) > 1:
            self._tell_of_odd_rows(body, used[0])
        return Table([header[n] for n in used], [tuple(row[n] for n in used) for _, row in body])

    def _data_section(self, lines: list[Line]) -> list[Line]:
        """Return the data of a sheet in [sections], as Illumina's are. Any other is left whole."""
        starts = [n for n, (_, c) in enumerate(lines) if c[0][:1] == "[" and _is_section(c)]
        if not starts:
            return lines
        sections = [lines[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]
        names = [section[0][1][0] for section in sections]
        chosen = [n for n, name in enumerate(names) if re.search(r"[\[_ ]data\]", name.lower())]
        if not (any(_is_wide(cells) for _, cells in lines) or (chosen and starts[0] == 0)):
            return lines  # they are the values of its one column
        is_at_top = not any(_is_wide(c) and not is_aside(c) for _, c in lines[: starts[0]])
        if is_at_top and (len(chosen) == 1 or len(sections) == 1):
            return sections[chosen[0] if chosen else 0][1:]
        raise self._error(
            lines[starts[0]][0],
            f"this sheet has sections ({', '.join(names[:10])}), and it is unclear which rows are "
            "the tasks. Keep only their header and rows.",
        )

    def _from_the_header(self, lines: list[Line]) -> list[Line]:
        """Drop what lies above the header. A line that starts with # may be the header: #CHROM."""
        unmarked = [line for line in lines if not line[1][0].startswith("#")]
        if len(unmarked) == len(lines):
            return lines[header_position(lines) :]
        if not unmarked:
            lines = [line for line in lines if not is_aside(line[1])]
            return lines[header_position(lines) :]
        first, *below = unmarked[header_position(unmarked) :][:ROWS_EXAMINED]
        start, rows = lines.index(first), [cells for _, cells in below]
        rivals = [n for n in range(start) if _could_head(lines[n][1], first[1])]
        if not rivals:
            return lines[start:]
        tight = [n for n in rivals if not is_aside(lines[n][1])]
        rival = tight[0] if tight else rivals[-1]
        number, cells = lines[rival]
        if not (tight or _is_wide(cells) or _is_wide(first[1])):
            raise self._name_or_title(lines[rivals[0]][0], lines[rivals[0]][1][0])
        if not _is_like_a_header(first[1], rows):
            if tight or _is_like_data(first[1], rows) or _files_like_those_below(first[1], rows):
                return lines[rival:]
        elif not tight or len(cells) != len(first[1]):
            return lines[start:]
        raise self._error(
            number,
            f"{cells[0]!r} could start a comment or the header. Start a comment with ##, and a "
            "header with no #.",
        )

    def _less_comments(self, header: Cells, body: list[Line]) -> list[Line]:
        """Drop the comments. A row that starts with # may instead have a value such as #FF0000."""
        first = next(n for n, name in enumerate(header) if name)

        def lead(cells: Cells) -> str:
            return cells[0] or "".join(cells[first : first + 1])

        marked = [line for line in body if lead(line[1]).startswith("#")]
        if not marked:
            return body
        all_marked = len(marked) == len(body)
        # Among such names as XY1235, #AB1234 need not be a colour.
        has_codes = any(re.match(r"(?!#)\w*\d", lead(cells)) for _, cells in body)
        comments, values = set(), []
        for number, cells in marked:
            is_a_row = _is_wide(cells) or not _is_wide(header)
            if _PLAIN_COMMENT.match(lead(cells)) and not is_a_row:
                comments.add(number)
            elif self.starts_with_a_quote(number):
                continue
            elif _PLAIN_COMMENT.match(lead(cells)):
                comments.add(number)
            elif _COLOUR.fullmatch(lead(cells)) and not has_codes:
                continue
            elif all_marked and (is_a_row or len(cells) == len(header)):
                values.append(number)
            elif not _fits(cells, header) and not any("\n" in cell for cell in cells):
                comments.add(number)
            else:
                raise self._error(
                    number,
                    f"{lead(cells)!r} could be a value, or start a row that is commented out. "
                    "For a comment, put a space after the #. For a value, put double quotes around "
                    "it, or in a workbook put another column first.",
                )
        if values:
            self._note(values[0], "every row starts with #, so these are values, not comments.")
        whole = (n for n, c in marked if _width(c) == _width(header) and c[0][:4] != "#q2:")
        if rows := [number for number in whole if number in comments]:
            self._note(rows[0], "this row is left out as a comment, as is any like it.")
        return [line for line in body if line[0] not in comments]

    def _check_header(self, number: int, header: Cells, body: list[Line]) -> None:
        rows = [cells for _, cells in body[:ROWS_EXAMINED]]
        has_a_rival = rows and _is_like_a_header(rows[0], rows[1:], surely=True)
        is_doubtful = has_a_rival and not _has_a_usual_name(header)
        if is_doubtful and not all(map(str.isidentifier, filter(None, header))):
            raise self._error(
                body[0][0],
                f"this row looks like the header, and line {number} like a title. Start a title "
                "with ##. If this row is data, move it further down.",
            )
        if _is_like_data(header, rows):
            raise self._error(
                number,
                f"the first row must be a header, but {', '.join(header[:3])!r} looks like data. "
                "Add a line above it that names the columns, or give these other names.",
            )
        if is_doubtful or (_files_like_those_below(header, rows) and not _has_a_usual_name(header)):
            self._note(number, f"{', '.join(header[:3])!r} is taken as the header, and is no task.")

    def _tell_of_odd_rows(self, body: list[Line], first: int) -> None:
        """Warn of rows that look like comments, units or totals. `first` is the first column."""
        top, *below = (cells for _, cells in body[:ROWS_EXAMINED])
        marked = [number for number, cells in body if cells[first].startswith(("//", ";", "%"))]
        if 0 < len(marked) < len(body):
            self._note(marked[0], "this row is a task. To make it a comment, start it with ##.")
        if not top[first] and all(cells[first] for cells in below):
            self._note(body[0][0], "this may be a row of units, but is a task.")
        if re.fullmatch(r"(grand_)?(totals?|sum):?", fold(body[-1][1][first])):
            self._note(body[-1][0], "this may be a row of totals, but is a task.")

    def _check_only_column(self, number: int, name: str, body: list[Line]) -> None:
        cells = ["".join(cells) for _, cells in islice(body, ROWS_EXAMINED)]
        if len(body) > 1 and body[0][0] - number > body[1][0] - body[0][0]:  # it stands apart
            raise self._name_or_title(number, name)
        if cells and "|" in name and all("|" in cell for cell in cells):
            raise self._error(number, "if | separates the columns, say so in a first line: sep=|")
        if cells and " " in name and {len(cell.split()) for cell in cells} == {len(name.split())}:
            self._note(
                number,
                f"{name!r} is one column. Separate several with commas, tabs or two spaces.",
            )

    def _used_columns(self, number: int, header: Cells, body: list[Line]) -> list[int]:
        seen: dict[str, str] = {}
        for position, column in enumerate(header):
            if not column:
                if any(position < len(cells) and cells[position] for _, cells in body):
                    raise self._error(
                        number,
                        f"column {position + 1} has values, but this header gives it no name. "
                        "Name the column, or remove it.",
                    )
            elif fold(column) in seen:
                raise self._error(
                    number,
                    f"the columns {seen[fold(column)]!r} and {column!r} have the same name. "
                    "Rename one.",
                )
            seen[fold(column)] = column
        return [position for position, column in enumerate(header) if column]

    def _name_or_title(self, number: int, name: str) -> SwathError:
        return self._error(
            number,
            f"with one column, {name!r} could be its name or a title or comment. Remove all above "
            "the column's name, and any blank row just below it.",
        )

    def _error(self, number: int, text: str) -> SwathError:
        return SwathError(f"{self.place} {number}: {text}")

    def _note(self, number: int, text: str) -> None:
        say(f"{self.place} {number}: {text}")


def _is_wide(cells: Cells) -> bool:
    return sum(map(bool, cells)) > 1


def _width(cells: Cells) -> int:
    return max(n for n, cell in enumerate(cells, 1) if cell)


def _fits(cells: Cells, header: Cells) -> bool:
    return _width(cells) <= len(header) <= len(cells)


def _is_section(cells: Cells) -> bool:
    return bool(_SECTION.fullmatch(cells[0])) and not any(cells[1:])


def _could_head(cells: Cells, row: Cells) -> bool:
    """Say whether a line that starts with # could be the header of this row."""
    if not re.match(r"#(?!#|!/|q2:)", cells[0]) or not any([cells[0][1:], *cells[1:]]):
        return False
    if _is_wide(cells) and not is_aside(cells):
        return True
    return _width(row) <= _width(cells) <= len(row) and (_is_wide(cells) or not _is_wide(row))


# Whether a row is like those below it, or like their header


def _is_like_a_header(cells: Cells, below: list[Cells], *, surely: bool = False) -> bool:
    """Say whether a row has a usual column name, or words above numbers and files.

    With `surely`, the row must have both.
    """
    kinds = _shared_kinds(cells, below)
    words = [_kind(cell) is None and not re.fullmatch(_MISSING, fold(cell)) for cell, _ in kinds]
    signs = _has_a_usual_name(cells), bool(words) and all(words)
    return all(signs) if surely else any(signs)


def _is_like_data(cells: Cells, below: list[Cells]) -> bool:
    """Say whether a row names a file as those below do, or differs from the next only in digits."""
    if _has_a_usual_name(cells):
        return False
    if not below:
        return all(_kind(cell) not in (None, _NUMBER) and cell.islower() for cell in cells)
    for cell in _files_like_those_below(cells, below):  # R names a column like tumor.bam
        if re.search(r"[\d/]", cell) or any(other in cell for other in cells if other != cell):
            return True
    own, following = ([re.sub(r"-?\d[\d.]*", "0", c) for c in row] for row in (cells, below[0]))
    return own == following and cells != below[0]


def _files_like_those_below(cells: Cells, below: list[Cells]) -> Cells:
    return [cell for cell, kind in _shared_kinds(cells, below) if _kind(cell) == kind != _NUMBER]


def _has_a_usual_name(cells: Cells) -> bool:
    return any(re.fullmatch(_USUAL_NAMES, fold(cell)) for cell in cells)


def _shared_kinds(cells: Cells, below: list[Cells]) -> list[tuple[str, str]]:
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
