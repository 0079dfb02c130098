"""Sample sheets, as people and spreadsheets save them."""

import datetime
import io
import re
import zipfile

import openpyxl
import pytest

from swath.model.errors import SwathError
from swath.tables import reading
from swath.tables.columns import fold
from swath.tables.reading import read_table

HEADER = ["sample", "read_one"]
ROWS = [("007", "café.fq"), ("B2", "x y.fq")]

SAME_TABLE = {
    "clean": "sample,read_one\n007,café.fq\nB2,x y.fq\n",
    "byte order mark": "\ufeffsample,read_one\n007,café.fq\nB2,x y.fq\n",
    "CRLF": "sample,read_one\r\n007,café.fq\r\nB2,x y.fq\r\n",
    "CR": "sample,read_one\r007,café.fq\rB2,x y.fq\r",
    "no last newline": "sample,read_one\n007,café.fq\nB2,x y.fq",
    "semicolons": "sample;read_one\n007;café.fq\nB2;x y.fq\n",
    "tabs": "sample\tread_one\n007\tcafé.fq\nB2\tx y.fq\n",
    "declared separator": "sep=|\r\nsample|read_one\n007|café.fq\nB2|x y.fq\n",
    "quotes": '"sample";"read_one"\n"007";"café.fq"\n"B2";"x y.fq"\n',
    "spaces around cells": 'sample , read_one\n007, "café.fq"\n B2 ,x y.fq\xa0\n',
    "blank rows": "\nsample,read_one\n\n007,café.fq\n  \nB2,x y.fq\n\n",
    "rows of separators": ",\nsample,read_one\n007,café.fq\n,\nB2,x y.fq\n,\n",
    "empty columns": ",sample,read_one,,\n,007,café.fq,,\n,B2,x y.fq,,\n",
    "title": "Batch 2\n\nsample,read_one\n007,café.fq\nB2,x y.fq\n",
    "padded titles": "Batch 2, May;\nby the lab;\nsample;read_one\n007;café.fq\nB2;x y.fq\n",
    "headers as typed": " SAMPLE ,Read  One\n007,café.fq\nB2,x y.fq\n",
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "sheet"
        if isinstance(content, openpyxl.Workbook):
            content.save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        columns, rows = read_table(str(path))
        return [fold(column) for column in columns], rows

    return read


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


@pytest.mark.parametrize("form", SAME_TABLE)
def test_a_sheet_reads_like_a_clean_one(read, form):
    assert read(SAME_TABLE[form]) == (HEADER, ROWS)


def test_quoted_cells_hold_separators_quotes_and_newlines(read):
    assert read('a,b\n"1,2;3","say ""x""\nnow"\n')[1] == [("1,2;3", 'say "x"\nnow')]


def test_one_column_needs_no_separator(read):
    assert read("sample\na;b\nc\n") == (["sample"], [("a;b",), ("c",)])


@pytest.mark.parametrize("content", ["#id\nA\nB\n", "#id\nA\n\nB\n", "#id\r\r\nA\r\r\nB\r\r\n"])
def test_one_column_may_have_blank_rows(read, content):
    assert read(content) == (["#id"], [("A",), ("B",)])


def test_accents_in_files_reach_tasks_unchanged_in_any_locale(user):
    user.environment |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    user.write("swath.toml", 'env = { A = "né" }\nsetup = "export B=où"')
    user.write("t.csv", "année,reads\nété,é.fq\n")
    user.write("é.fq", "ACGT")
    command = "echo $A $B {année} $(cat {reads})"
    assert user.swath("map", "--table", "t.csv", command).lines == ["né où été ACGT"]
    user.write(
        "flow.py",
        "import swath\n"
        "@swath.shell(echo=True)\n"
        "def show(reads: swath.File): return 'echo $reads $(cat $reads)'\n"
        "def main(): return swath.Channel.from_table('t.csv') | show\n",
    )
    assert user.swath("run", "flow.py").lines == ["é.fq ACGT"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n\n3\n", "line 4: this row has 1 cell, and the header on line 1 has 2"),
        ("a,b\n1,2\n3,4,5\n", "line 3: this row has 3 cells"),
        ("a\n1\n2,3\n4\n", "line 3: this row has 2 cells"),
        ("a,b\n1,2\na,b\n3,4\n", "line 3: this row repeats the header"),
        ("Sample ID,sample_id\n1,2\n", "line 1: the columns 'Sample ID' and 'sample_id' have the"),
        ("a,,c\n1,2,3\n", "line 1: column 2 has values, but this header gives it no name"),
        (",a\n0,x\n1,y\n", "line 1: column 1 has values"),
        ('"a";"b"\n"1";"2"\n"3;4\n', "line 3: the quotes do not pair up"),
        ("Batch 2\n\nsample\nA\nB\n", "line 1: with one column, 'Batch 2' could be its name or"),
        ("# May\n# by the lab\nsample\nA\n", "line 1: with one column, '# May' could be"),
        ("a,b;c\n1,2;3\n", "by commas or by semicolons"),
        ("a,b\n1,café\n".encode("cp1252"), "line 2: this is not UTF-8"),
        ("a,b\n".encode("utf-16"), "line 1: this is not UTF-8"),
        ("a,b\n".encode("utf-16-le"), "line 1: this has a NUL byte"),
        (b"PK\x03\x04 cut short", "as an .xlsx workbook"),
        pytest.param("a,b\n1," + "x" * 140_000, "line 2: a cell has over 131,072", id="long cell"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_place_and_cause(read, content, message):
    with pytest.raises(SwathError, match=f"sheet.*{message}"):
        read(content)


def test_a_huge_table_is_refused_unread(tmp_path):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(reading.LARGEST_BYTES + 1)
    with pytest.raises(SwathError, match="over 256 MB"):
        read_table(file.name)


def test_a_workbook_counts_by_its_unpacked_size(read, monkeypatch):
    monkeypatch.setattr(reading, "LARGEST_BYTES", 50_000)
    with pytest.raises(SwathError, match="unpacks to over"):
        read(workbook(*[[f"{n}" + "x" * 1000] for n in range(100)]))


def test_a_workbook_reads_like_a_clean_sheet(read):
    rows = [[None, *row] for row in (["Batch 2"], [], ["Sample", "Read one"], ROWS[0], [], ROWS[1])]
    book = workbook(*rows)
    book.create_sheet("Notes", 0).append(["Ask the lab first."])
    book.create_sheet("Empty")
    hidden = book.create_sheet("Lookup")
    hidden.append(["#N/A", "b"])
    hidden.sheet_state = "hidden"
    assert read(book) == (HEADER, ROWS)


@pytest.mark.parametrize(
    ("cell", "number_format", "text"),
    [
        (12, "General", "12"),
        (7, "000", "007"),
        (123456789012345, "General", "123456789012345"),
        (1.1 * 3, "General", "3.3"),
        (0.00001, "General", "0.00001"),
        (6.02e23, "General", "6.02e+23"),
        (True, "General", "TRUE"),
        (datetime.date(2024, 3, 1), "dd/mm/yyyy", "2024-03-01"),
        (datetime.timedelta(hours=30), "[h]:mm:ss", "30:00:00"),
    ],
)
def test_a_workbooks_cells_become_text(read, cell, number_format, text):
    book = workbook()
    book.active["AB1"], book.active["AB2"] = "a", cell
    book.active["AB2"].number_format = number_format
    assert read(book)[1] == [(text,)]


@pytest.mark.parametrize(
    ("cell", "message"), [("#N/A", "it shows #N/A"), ("=1+1", "its formula has no stored result")]
)
def test_a_cell_without_a_value_is_not_taken_for_an_empty_one(read, cell, message):
    with pytest.raises(SwathError, match=f"cell B2: {message}"):
        read(workbook(HEADER, ["x", cell]))


@pytest.mark.parametrize("places", [["XFD1048576"], ["XFD1", "A1048576"]])
@pytest.mark.parametrize("on_the_tables_sheet", [True, False])
def test_a_stray_cell_at_a_sheets_far_end_is_named(read, places, on_the_tables_sheet):
    book = workbook(HEADER, *ROWS)
    sheet = book.active if on_the_tables_sheet else book.create_sheet("Notes")
    for place in places:
        sheet[place] = " "
    with pytest.raises(SwathError, match=f"cell {places[-1]}: .* 1,048,576 rows and 16,384 col"):
        read(book)


def test_a_far_cell_that_has_only_a_format_does_not_count(read):
    book = workbook(HEADER, *ROWS)
    book.active["XFD1048576"].number_format = "000"
    assert read(book) == (HEADER, ROWS)


def test_a_workbook_with_two_tables_is_refused(read):
    book = workbook(HEADER, *ROWS)
    book.create_sheet("Old").append(HEADER)
    with pytest.raises(SwathError, match="several sheets: 'Sheet', 'Old'"):
        read(book)


def edited(book, pattern, replacement):
    """Return the workbook's bytes, as a program that writes other XML would save them."""
    book.save(plain := io.BytesIO())
    changes = 0
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile(data := io.BytesIO(), "w") as new:
        for part in old.namelist():
            text, count = re.subn(pattern, replacement, old.read(part).decode())
            new.writestr(part, text)
            changes += count
    assert changes
    return data.getvalue()


OTHER_XML = {
    "strict": (
        r"schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006/",
        r"purl.oclc.org/ooxml/\1/",
    ),
    "an empty fill": (r"<fill>.*?</fill>", "<fill/>"),
    "an unknown font family": (r'family val="2"', 'family val="34"'),
    "rows out of order": (r'(<row r="2".*?</row>)(<row r="3".*?</row>)', r"\2\1"),
    "wrong dimensions": (r'dimension ref="A1:B3"', 'dimension ref="A1"'),
}


@pytest.mark.parametrize("form", OTHER_XML)
def test_a_workbook_from_another_program_is_read_and_checked_alike(read, form):
    book = workbook(HEADER, (7, ROWS[0][1]), ROWS[1])
    book.active["A2"].number_format = "000"
    assert read(edited(book, *OTHER_XML[form])) == (HEADER, ROWS)
    book.active["B3"] = "=1+1"
    with pytest.raises(SwathError, match="cell B3: its formula has no stored result"):
        read(edited(book, *OTHER_XML[form]))


def test_an_error_among_the_notes_beside_the_table_does_no_harm(read):
    book = workbook(HEADER, *ROWS)
    book.create_sheet("Notes", 0).append(["#N/A"])
    assert read(book) == (HEADER, ROWS)
