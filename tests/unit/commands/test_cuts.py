import io
import math
import re

from hypothesis import given
from hypothesis import strategies as st

from swath.commands.chunk.cuts import Cutting, cut

# Long runs too, so that lines and parts reach over the blocks in which the file is read.
PIECES = st.sampled_from([b"\n", b"\r\n", b"\0", b"\xff", b"x" * 5000, b"y\n" * 3000])
DATA = st.lists(PIECES | st.binary(max_size=9), max_size=14).map(b"".join)
RECORD_LINES = st.integers(1, 4)


def parts_of(data, cutting):
    found = list(cut(io.BytesIO(data), cutting))
    header = data[: found[0].header_bytes] if found else b""
    parts = [data[part.start :][: part.length] for part in found]
    assert header + b"".join(parts) == data
    assert header == (io.BytesIO(data).readline() if cutting.header else b"")
    assert all(parts) or header == data
    for part in parts[:-1]:
        assert part.endswith(b"\n") and part.count(b"\n") % cutting.record_lines == 0
    return parts


@given(DATA, st.integers(1, 3) | st.integers(1, 4000), RECORD_LINES, st.booleans())
def test_parts_of_so_many_lines(data, records, record_lines, header):
    lines = records * record_lines
    parts = parts_of(data, Cutting(lines=lines, record_lines=record_lines, header=header))
    counts = [len(io.BytesIO(part).readlines()) for part in parts]
    assert all(count == lines for count in counts[:-1]) and max(counts, default=0) <= lines


@given(DATA, st.integers(1, 50), RECORD_LINES, st.booleans())
def test_at_most_so_many_parts(data, chunks, record_lines, header):
    cutting = Cutting(chunks=chunks, record_lines=record_lines, header=header)
    assert len(parts_of(data, cutting)) <= chunks


@given(DATA, st.integers(1, 9000), RECORD_LINES, st.booleans())
def test_a_part_ends_with_the_record_that_reaches_its_size(data, size, record_lines, header):
    parts = parts_of(data, Cutting(size=size, record_lines=record_lines, header=header))
    for part in parts[:-1]:
        assert len(b"".join(io.BytesIO(part).readlines()[:-record_lines])) < size <= len(part)


@given(st.integers(1, 300), st.integers(1, 40))
def test_equal_lines_give_even_parts(lines, chunks):
    counts = [part.count(b"\n") for part in parts_of(b"line\n" * lines, Cutting(chunks=chunks))]
    assert len(counts) == min(lines, chunks)
    assert max(counts) == math.ceil(lines / chunks)


LINES = st.sampled_from([b">>a\n", b">a >>\r\n", b"\n", b">", b"A" * 4093 + b"\n", b"C\n" * 2047])


@given(st.lists(LINES, max_size=12).map(b"".join), st.sampled_from([b">", b">>"]))
def test_parts_begin_where_records_do(data, start):
    records = [each for each in re.split(rb"(?<=\n)(?=%s)" % start, data) if each]
    assert parts_of(data, Cutting(lines=1, record_start=start)) == records
    for cutting in (Cutting(size=5000), Cutting(chunks=3)):
        parts = parts_of(data, cutting._replace(record_start=start))
        assert all(part.startswith(start) for part in parts[1:])
    assert len(parts) <= 3
