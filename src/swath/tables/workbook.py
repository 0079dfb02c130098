"""The cells of a workbook, as text."""

import datetime
import io
import posixpath
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from xml.etree import ElementTree
from zipfile import ZipFile

from python_calamine import CalamineWorkbook, SheetVisibleEnum

from swath.model.errors import SwathError
from swath.model.units import format_size
from swath.tables.opendocument import visible_sheets

MOST_CELLS = 20_000_000


def read_workbook(data: bytes, name: str, largest_bytes: int) -> list[list[str]]:
    """The rows of its one visible table, from A1 on."""
    try:
        archive = ZipFile(io.BytesIO(data))
        if sum(part.file_size for part in archive.infolist()) > largest_bytes:
            raise SwathError(
                f"{name} unpacks to over {format_size(largest_bytes)}, which is the most that a "
                "table can be. Save its sheet as CSV."
            )
        if "content.xml" in archive.namelist():
            return _open_document(archive, name)
        if "xl/workbook.xml" in archive.namelist():
            return _excel(CalamineWorkbook.from_filelike(io.BytesIO(data)), archive, name)
    except SwathError:
        raise
    except Exception as error:  # each of zip, XML and calamine has many ways to report damage
        raise SwathError(
            f"cannot read {name} as an .xlsx workbook or an .ods one: {error}. "
            'Save it again as "CSV UTF-8".'
        ) from None
    raise SwathError(
        f"{name} is a zip archive, but no .xlsx or .ods workbook. "
        'Unpack it, or save the table as "CSV UTF-8".'
    )


def _open_document(archive: ZipFile, name: str) -> list[list[str]]:
    content = ElementTree.fromstring(archive.read("content.xml"))
    if content.find("{*}body/{*}spreadsheet") is None:
        raise ValueError("it is no spreadsheet")
    sheets = visible_sheets(content, name, MOST_CELLS, _as_text)
    widths = {title: sum(map(any, zip(*rows, strict=True))) for title, rows in sheets.items()}
    title = _only_sheet(widths, name)
    return [] if title is None else sheets[title]


def _excel(workbook: CalamineWorkbook, archive: ZipFile, name: str) -> list[list[str]]:
    visible = [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    for title in visible:
        _refuse_far_cells(archive, title, name)
    sheets = {title: workbook.get_sheet_by_name(title) for title in visible}
    chosen = _only_sheet({title: s.width for title, s in sheets.items() if s.start}, name)
    if chosen is None:
        return []
    rows = [list(map(_as_text, row)) for row in sheets[chosen].to_python(skip_empty_area=False)]
    _mend(rows, archive, chosen, name)
    return rows


def _only_sheet(widths: Mapping[str, int], name: str) -> str | None:
    """Beside a sheet of several columns, those of one column are notes."""
    sheets = [title for title in widths if widths[title] > 1] or [t for t in widths if widths[t]]
    if len(sheets) > 1:
        raise SwathError(
            f"{name} has several sheets: {', '.join(map(repr, sheets))}. "
            "Hide all but the one to use, or save that one as CSV."
        )
    return sheets[0] if sheets else None


def _refuse_far_cells(archive: ZipFile, sheet: str, name: str) -> None:
    """calamine allocates the empty cells between the filled ones, and aborts if it cannot."""
    height = width = 0
    for cell in _cells(archive, sheet):
        if len(cell) and (place := cell.get("r")):
            row, column = _position(place)
            height, width = max(height, row + 1), max(width, column + 1)
            if height * width > MOST_CELLS:
                raise SwathError(
                    f"{name}, cell {place}: with it, the sheet {sheet!r} spans {height:,} rows and "
                    f"{width:,} columns, and {MOST_CELLS:,} cells is the most. "
                    "Clear what lies far from the table."
                )


def _as_text(cell: object) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):  # every number is one, and 12 was not typed as 12.0
        digits = f"{cell:.0f}" if cell.is_integer() else f"{cell:.15g}"
        return f"{Decimal(digits):f}" if 1e-9 <= abs(cell) < 1e21 else f"{cell:.15g}"
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(cell)


def _mend(rows: list[list[str]], archive: ZipFile, sheet: str, name: str) -> None:
    """calamine reads an error or an uncalculated formula as empty, and a 7 shown as 007 as 7."""
    widths = _padded_widths(archive)
    for cell in _cells(archive, sheet):
        place, value = cell.get("r", ""), cell.findtext("{*}v")
        if cell.get("t") == "e":
            raise SwathError(f"{name}, cell {place}: it shows {value}. Mend it or clear it.")
        if not value and cell.get("t") != "str" and cell.find("{*}f") is not None:
            raise SwathError(
                f"{name}, cell {place}: its formula has no stored result. "
                "Open the workbook in a spreadsheet program, and save it again."
            )
        if place and value and cell.get("t", "n") == "n" and (width := widths.get(cell.get("s"))):
            row, column = _position(place)
            if rows[row][column].isdigit():
                rows[row][column] = rows[row][column].zfill(width)


def _padded_widths(archive: ZipFile) -> dict[str | None, int]:
    """By the number of each style whose format is only zeros."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    codes = {f.get("numFmtId"): f.get("formatCode") for f in styles.iterfind("{*}numFmts/*")}
    used = (codes.get(style.get("numFmtId")) for style in styles.iterfind("{*}cellXfs/*"))
    return {str(n): len(code) for n, code in enumerate(used) if code and not code.strip("0")}


def _cells(archive: ZipFile, sheet: str) -> Iterator[ElementTree.Element]:
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    entry = {each.get("name"): each for each in workbook.iterfind("{*}sheets/*")}[sheet]
    link = next(value for key, value in entry.items() if key.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = {each.get("Id"): each.get("Target", "") for each in links}[link]
    with archive.open(posixpath.join("/xl", target).lstrip("/")) as file:
        for _, element in ElementTree.iterparse(file):
            if element.tag.endswith("}row"):
                yield from element
                element.clear()


def _position(place: str) -> tuple[int, int]:
    """B1 is (0, 1)."""
    letters, digits, _ = re.split(r"(\d+)", place)
    column = sum((ord(c) - ord("A") + 1) * 26**n for n, c in enumerate(reversed(letters)))
    return int(digits) - 1, column - 1
