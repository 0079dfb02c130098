"""Tables that are joined under one header, and gzip files that are cut into lines."""

import gzip
from pathlib import Path

import pytest

import swath
from swath import Channel, SwathError
from tests.support.bench import Bench, keys, results

pytestmark = pytest.mark.usefixtures("here")


def files_of(*texts):
    for n, text in enumerate(texts):
        Path(f"{n}.csv").write_bytes(text)
    return Channel([Path(f"{n}.csv") for n in range(len(texts))])


@pytest.mark.parametrize(
    ("parts", "header", "whole"),
    [
        ([b"h\n1\n", b"h\n2\n3\n"], 1, b"h\n1\n2\n3\n"),
        ([b"h\n1", b"h\n2"], 1, b"h\n1\n2\n"),
        ([b"", b"h", b"h\n", b"", b"h\n2\n"], 1, b"h\n2\n"),
        ([b"\xef\xbb\xbfh\r\n1\r\n", b"h\n2\n"], 1, b"\xef\xbb\xbfh\r\n1\r\n2\n"),
        ([b"a\nb\n1\n", b"a\nb\n\n2\n"], 2, b"a\nb\n1\n\n2\n"),
        ([b"h" * 1_500_000 + b"\n1\n"] * 2, 1, b"h" * 1_500_000 + b"\n1\n1\n"),
        ([], 1, b""),
    ],
    ids=["plain", "no last newline", "empty", "from Windows", "two lines", "long", "none"],
)
def test_one_header_is_kept(parts, header, whole):
    bench = Bench(files_of(*parts).concat_files("all.csv", header=header))
    assert bench.run()[0][0].read_bytes() == whole
    assert not bench.said


def test_a_header_that_differs_is_named_once():
    bench = Bench(Channel(["a,b\n1,2\n", "b,a\n4,3\n", "c\n"]).concat_files("all.csv", header=1))
    assert bench.run()[0][0].read_text() == "a,b\n1,2\n4,3\n"
    (said,) = bench.said
    assert "concat_files: item 2 has the header 'b,a', and the one that is kept is 'a,b'" in said


def test_a_header_is_not_cut_from_a_compressed_file():
    with pytest.raises(SwathError, match=r"item 1 \(0.csv\) is gzip data, so its header"):
        results(files_of(gzip.compress(b"h\n1\n")).concat_files("all.csv.gz", header=1))


def test_the_header_counts_in_the_key():
    parts, take = files_of(b"h\n1\n", b"h\n2\n"), swath.python(lambda file: 0)
    assert len({keys(parts.concat_files("x", header=n) | take)[0] for n in (0, 1, 2)}) == 3


@pytest.mark.parametrize("width", [1, 50_000])
def test_a_gzip_file_is_cut_into_plain_parts(width):
    lines = [b"%d" % n * width + b"\n" for n in range(5)]
    # In two members, as bgzip writes them.
    Path("r.fq.gz").write_bytes(gzip.compress(lines[0]) + gzip.compress(b"".join(lines[1:])))
    count = swath.shell(output=swath.STDOUT)(lambda file: 'echo "$file" $(cut -c1 "$file")')
    report = swath.run(Channel.from_glob("r.fq.gz").split_lines(2) | count)
    assert report.results == ["r.1.fq 0 1\n", "r.2.fq 2 3\n", "r.3.fq 4\n"]
    assert len(list(Path(".swath").rglob("r.*fq"))) == (width > 1)


def test_a_gzip_file_that_was_cut_short_gives_no_parts():
    Path("r.gz").write_bytes(gzip.compress(b"line\n" * 1000)[:-6])
    with pytest.raises(SwathError, match=r"cannot read r\.gz: .* gzip data is damaged"):
        results(Channel.from_glob("r.gz").split_lines(2))
