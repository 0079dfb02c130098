"""Reads the one table of an .xlsx or .ods workbook, as text.

calamine reads the values of an .xlsx sheet, and one pass over its XML finds what calamine hides.
openpyxl shows it too, but refuses Excel's strict format and the styles that some programs write.
"""

import datetime
import io
import posixpath
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from zipfile import ZipFile

from python_calamine import CalamineWorkbook, SheetVisibleEnum

from swath.model.errors import SwathError
from swath.model.units import format_size

MOST_CELLS = 20_000_000
_SHOWS_AN_ERROR = "it shows {}. Mend it or clear it."
_HAS_NO_RESULT = (
    "its formula has no stored result. "
    "Open the workbook in a spreadsheet program, and save it again."
)
_OFFICE, _STYLE, _TABLE, _TEXT = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}"
    for name in ("office", "style", "table", "text")
)
_CALC = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}"
_MOST_SPACES = 1000


def read_workbook(data: bytes, name: str, largest_bytes: int) -> list[list[str]]:
    """Return the rows of the workbook's one visible table, from A1 on."""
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


def _only_sheet(widths: Mapping[str, int], name: str) -> str | None:
    """Choose the sheet to read. Beside a sheet of several columns, those of one are notes."""
    sheets = [title for title in widths if widths[title] > 1] or [t for t in widths if widths[t]]
    if len(sheets) > 1:
        raise SwathError(
            f"{name} has several sheets: {', '.join(map(repr, sheets))}. "
            "Hide all but the one to use, or save that one as CSV."
        )
    return sheets[0] if sheets else None


def _as_text(cell: object) -> str:
    """Return a cell's value as it was most likely typed."""
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):  # every number is one, and 12 was not typed as 12.0
        digits = f"{cell:.0f}" if cell.is_integer() else f"{cell:.15g}"
        return f"{Decimal(digits):f}" if 1e-9 <= abs(cell) < 1e21 else f"{cell:.15g}"
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(cell)


# .xlsx


def _excel(workbook: CalamineWorkbook, archive: ZipFile, name: str) -> list[list[str]]:
    visible = [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    surveys = {title: _survey(archive, title, name) for title in visible}
    sheets = {
        title: workbook.get_sheet_by_name(title, load_merged_cells=False) for title in visible
    }
    chosen = _only_sheet({title: s.width for title, s in sheets.items() if s.start}, name)
    if chosen is None:
        return []
    rows = [list(map(_as_text, row)) for row in sheets[chosen].to_python(skip_empty_area=False)]
    flaw, padded = surveys[chosen]
    if flaw:
        raise SwathError(flaw)
    for row, column, digits in padded:
        if rows[row][column].isdigit():
            rows[row][column] = rows[row][column].zfill(digits)
    return rows


def _survey(archive: ZipFile, sheet: str, name: str) -> tuple[str, list[tuple[int, int, int]]]:
    """Return a complaint about the first cell with no value, and the numbers that zeros pad.

    calamine reads an error or an uncalculated formula as empty, and a 7 shown as 007 as 7. It also
    aborts if it cannot allocate the empty cells between the filled ones, so those are limited here.
    """
    digits_by_style, flaw, padded = _padded_styles(archive), "", []
    height = width = 0
    for cell in _cells(archive, sheet):
        prefix = cell.tag.removesuffix("c")  # a wildcard for the namespace is slow
        place, kind, value = cell.get("r", ""), cell.get("t", "n"), cell.findtext(f"{prefix}v")
        if kind == "e":
            flaw = flaw or f"{name}, cell {place}: {_SHOWS_AN_ERROR.format(value)}"
        elif not value and kind != "str" and cell.find(f"{prefix}f") is not None:
            flaw = flaw or f"{name}, cell {place}: {_HAS_NO_RESULT}"
        if len(cell) and place:
            row, column = _position(place)
            height, width = max(height, row + 1), max(width, column + 1)
            if height * width > MOST_CELLS:
                raise SwathError(
                    f"{name}, cell {place}: with it, the sheet {sheet!r} spans {height:,} rows and "
                    f"{width:,} columns, and {MOST_CELLS:,} cells is the most. "
                    "Clear what lies far from the table."
                )
            if value and kind == "n" and (digits := digits_by_style.get(cell.get("s"))):
                padded.append((row, column, digits))
    return flaw, padded


def _padded_styles(archive: ZipFile) -> dict[str | None, int]:
    """Return the length of each format that is only zeros, by the number of its style."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    codes = {f.get("numFmtId"): f.get("formatCode") for f in styles.iterfind("{*}numFmts/*")}
    used = (codes.get(style.get("numFmtId")) for style in styles.iterfind("{*}cellXfs/*"))
    return {str(n): len(code) for n, code in enumerate(used) if code and not code.strip("0")}


def _cells(archive: ZipFile, sheet: str) -> Iterator[Element]:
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
    """Return a cell's row and column, so that B1 is (0, 1)."""
    letters, digits, _ = re.split(r"(\d+)", place)
    column = sum((ord(c) - ord("A") + 1) * 26**n for n, c in enumerate(reversed(letters)))
    return int(digits) - 1, column - 1


# .ods, which calamine can read too, but it gives an error as an empty cell, and 007 as 7


def _open_document(archive: ZipFile, name: str) -> list[list[str]]:
    content = ElementTree.fromstring(archive.read("content.xml"))
    if content.find("{*}body/{*}spreadsheet") is None:
        raise ValueError("it is no spreadsheet")
    sheets = _visible_sheets(content, name)
    widths = {title: sum(map(any, zip(*rows, strict=True))) for title, rows in sheets.items()}
    title = _only_sheet(widths, name)
    return [] if title is None else sheets[title]


def _visible_sheets(content: Element, name: str) -> dict[str, list[list[str]]]:
    """Return the rows of each sheet from A1 on, by its title."""
    hidden = {
        style.get(f"{_STYLE}name")
        for style in content.iter(f"{_STYLE}style")
        if any(each.get(f"{_TABLE}display") == "false" for each in style)
    }
    sheets = {}
    for table in content.iterfind(f"{_OFFICE}body/{_OFFICE}spreadsheet/{_TABLE}table"):
        if table.get(f"{_TABLE}style-name", "") in hidden:
            continue
        title, filled, width = table.get(f"{_TABLE}name", ""), {}, 0
        for rows, row in _repeated(table.iter(f"{_TABLE}table-row"), "rows"):
            for columns, cell in _repeated(iter(row), "columns"):
                where = f"{name}, row {rows.start + 1}, column {columns.start + 1}"
                if text := _value(cell, where):
                    width = max(width, columns.stop)
                    if rows.stop * width > MOST_CELLS:
                        raise SwathError(
                            f"{where}: with it, the sheet {title!r} has over {MOST_CELLS:,} cells, "
                            "which is the most. Clear what lies far from the table."
                        )
                    filled[rows, columns] = text
        sheets[title] = [[""] * width for _ in range(max((r.stop for r, _ in filled), default=0))]
        for (rows, columns), text in filled.items():
            for number in rows:
                sheets[title][number][columns.start : columns.stop] = [text] * len(columns)
    return sheets


def _repeated(elements: Iterator[Element], what: str) -> Iterator[tuple[range, Element]]:
    start = 0
    for element in elements:
        stop = start + max(1, int(element.get(f"{_TABLE}number-{what}-repeated", 1)))
        yield range(start, stop), element
        start = stop


def _value(cell: Element, where: str) -> str:
    shown = "\n".join(map(_text, cell.iterfind(f"{_TEXT}p")))
    kind = cell.get(f"{_OFFICE}value-type")
    if cell.get(f"{_CALC}value-type") == "error":
        raise SwathError(f"{where}: {_SHOWS_AN_ERROR.format(shown)}")
    if cell.get(f"{_TABLE}formula") and kind is None and not len(cell):
        raise SwathError(f"{where}: {_HAS_NO_RESULT}")
    if kind in ("float", "percentage", "currency"):
        digits = _as_text(float(cell.get(f"{_OFFICE}value", "")))
        return shown if shown.lstrip("0") == digits else digits
    if kind == "date":
        return cell.get(f"{_OFFICE}date-value", shown).removesuffix("T00:00:00").replace("T", " ")
    if kind == "boolean":
        return cell.get(f"{_OFFICE}boolean-value", shown).upper()
    return shown or cell.get(f"{_OFFICE}string-value", "")


def _text(element: Element) -> str:
    if element.tag == f"{_TEXT}s":
        return " " * min(int(element.get(f"{_TEXT}c", 1)), _MOST_SPACES)
    own = {f"{_TEXT}tab": "\t", f"{_TEXT}line-break": "\n"}.get(element.tag, element.text or "")
    return own + "".join(_text(each) + (each.tail or "") for each in element)
