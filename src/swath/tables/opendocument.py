"""Reads the cells of an .ods workbook as text.

calamine can read one too, but gives an error as an empty cell, and 007 as 7.
"""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from swath.model.errors import SwathError
from swath.tables.cells import HAS_NO_RESULT, MOST_CELLS, SHOWS_AN_ERROR, as_text

_OFFICE, _STYLE, _TABLE, _TEXT = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}"
    for name in ("office", "style", "table", "text")
)
_CALC = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}"
_MOST_SPACES = 1000


def visible_sheets(content: Element, name: str) -> dict[str, list[list[str]]]:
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
        raise SwathError(f"{where}: {SHOWS_AN_ERROR.format(shown)}")
    if cell.get(f"{_TABLE}formula") and kind is None and not len(cell):
        raise SwathError(f"{where}: {HAS_NO_RESULT}")
    if kind in ("float", "percentage", "currency"):
        digits = as_text(float(cell.get(f"{_OFFICE}value", "")))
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
