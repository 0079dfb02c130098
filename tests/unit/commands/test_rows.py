"""Tables whose cells have line breaks, and outputs that may or may not have a header."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swath.commands.chunk.cuts import Cutting, cut
from swath.commands.chunk.merging import END, OneHeader
from swath.commands.chunk.rows import one_line_a_row
from swath.formats.log import Stream

CELLS = st.text('a\n\r",;\\ ', max_size=5)
TABLES = st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=8)
CUTTINGS = st.sampled_from([{"lines": 1}, {"chunks": 3}, {"size": 9, "record_lines": 2}])


def written(rows, delimiter=","):
    csv.writer(text := io.StringIO(newline=""), delimiter=delimiter).writerows(rows)
    return text.getvalue().encode()


@given(TABLES, st.sampled_from(",;\t"), CUTTINGS)
def test_parts_hold_whole_rows(rows, delimiter, how):
    header = ("first\nname", "n")
    data, found = written([header, *rows], delimiter), []
    for part in cut(io.BytesIO(data), Cutting(header=True, **how)):
        text = (data[: part.header_bytes] + data[part.start :][: part.length]).decode()
        first, *rest = map(tuple, csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))
        assert first == header and len(rest) == how.get("lines", len(rest))
        found += rest
    assert found == rows


@given(TABLES, st.integers(1, 9))
def test_rows_are_the_same_wherever_a_read_ends(rows, size):
    data = written([("a", "b"), *rows])
    pieces = [data[:5], *(data[at : at + size] for at in range(5, len(data), size))]
    joined = b"".join(one_line_a_row(pieces))
    assert (len(joined), joined.count(b"\n")) == (len(data), len(rows) + 1)
    assert joined == b"".join(one_line_a_row([data]))


@pytest.mark.parametrize(
    ("data", "rows"),
    [
        (b'a,b\n1,5" disk\n2,3" disk\n', 3),
        (b'a\tb\n1\t"never closed\n2\tx\n', 3),
        (b'a\tb\n1\t"one\n2\t"other\n', 3),
        (b'a,b\n1, "x\ny" \n', 2),
        (b'a,b\n1,"say \\"x\\"!\ny"\n', 2),
        (b'"a" "b"\n"x\ny" 1\n', 2),
        (b'\xef\xbb\xbf"a\nb",c\n1,2\n', 2),
    ],
)
def test_only_quotes_around_a_cell_join_lines(data, rows):
    assert b"".join(one_line_a_row([data])).count(b"\n") == rows


def merged(*outputs):
    def read(ticket, stream):
        return (bytes([byte]) for byte in outputs[ticket].encode())

    reader = OneHeader(read, lambda: iter([b"id,score\n" + b"1,2\n" * 6]))
    tickets = [*range(len(outputs)), END]
    return b"".join(piece for n in tickets for piece in reader.read(n, Stream.STDOUT)).decode()


@pytest.mark.parametrize(
    "outputs",
    [
        ("yes\nno\n", "yes\n", "no\nyes\n"),
        ("yes\nyes\nno\n", "yes\n"),
        ("3\n4\n", "3\n5\n"),
        ("ok\n", "", "ok\n"),
        ("score,1\nid,2\n", "score,1\nid,3\n", "score,2\n"),
    ],
)
def test_an_output_with_no_header_loses_no_row(outputs, capsys):
    assert merged(*outputs) == "".join(outputs)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("header", ["id,score\n", "ID\tlabel\r\n", 'id,"two\nlines"\n'])
def test_a_header_that_names_a_column_is_kept_once(header, capsys):
    assert merged("", header, f"{header}a\n", "b\n", f"{header}c\n") == f"{header}a\nb\nc\n"
    assert not capsys.readouterr().err


def test_a_row_that_could_be_either_is_kept_and_that_is_said(capsys):
    assert merged(*["yes\nno\n"] * 3) == "yes\nno\n" * 3
    assert "starts with 'yes', which is kept as data" in capsys.readouterr().err


def test_a_header_of_the_commands_own_is_kept_once_and_that_is_said(capsys):
    assert merged("label\na\n", "label\nb\n") == "label\na\nb\n"
    assert "starts with 'label', so it is taken for a header" in capsys.readouterr().err
