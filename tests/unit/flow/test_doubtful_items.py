"""Items that could be misread or dropped without a word."""

import gzip
import os
from pathlib import Path

import pytest

import swath
from swath import Channel, File, SwathError
from tests.support.bench import Bench, keys, results

pytestmark = pytest.mark.usefixtures("here")


@swath.python
def call(sample, control, threads=4):
    return sample, control, threads


@swath.python(on_error="ignore")
def fail_two(n):
    assert n != 2


def test_an_outer_join_with_an_empty_sheet_fills_in_its_columns():
    Path("controls.csv").write_text("sample,control\n")
    controls = Channel.from_table("controls.csv").filter(bool)
    joined = Channel([{"sample": "a"}]).join(controls, "sample", outer=True)
    assert results(joined) == [{"sample": "a", "control": None}]


def test_where_the_empty_sides_fields_are_unknown_what_is_asked_for_is_none():
    joined = Channel([{"sample": "a"}]).join(Channel([]), "sample", outer=True)
    noted = joined | swath.python(lambda sample: {"seen": True})
    bench = Bench(noted | call, joined.map(lambda item: item["control"]))
    assert bench.run() == [[("a", None, 4)], [None]]
    assert "the right channel is empty" in bench.said[0]


def test_what_an_ignored_failure_leaves_short_or_alone_is_named():
    lanes = Channel([{"patient": "AB"[n // 2], "n": n} for n in range(4)])
    bench = Bench((lanes | fail_two).group_by("patient", size=2))
    bench.run()
    assert "short of the size, after a failure that was ignored: patient='B'" in bench.said[0]
    bench = Bench((lanes | fail_two).join(lanes, "n"))
    bench.run()
    assert "drops 1 item without a partner, after a failure that was ignored: n=2" in bench.said[0]


def test_a_chain_of_channels_may_be_of_any_length():
    mixed = mapped = Channel([0])
    for n in range(1, 1200):
        mixed, mapped = mixed.mix(Channel([n] * (n % 100 == 0))), mapped.map(lambda x: x + 1)
    assert results(mixed.batch(50)) == [list(range(0, 1200, 100))]
    pairs = (mapped | swath.python(lambda n: n)).product(Channel(["a", ""]))
    assert results(pairs) == [(1199, "a"), (1199, "")]


def test_a_cell_that_is_made_a_file_means_the_one_that_exists():
    os.mkdir("data")
    Path("data/samples.csv").write_text("sample,reads\nA,a.fq\n")
    cells = Channel.from_table("data/samples.csv").map(lambda row: row["reads"])
    for path in ("data/a.fq", "a.fq"):
        Path(path).touch()
        assert results(cells.map(File)) == [File(path)]
        Path(path).unlink()
    Path("a.fq").touch()
    Path("data/a.fq").touch()
    with pytest.raises(SwathError, match=r"'a\.fq' could mean"):
        results(cells.map(File))
    bench = Bench(cells.map(Path) | swath.python(lambda file: 0))
    bench.take()
    assert "there is another beside the sheet" in bench.said[0]


@pytest.mark.parametrize("make", [File, Path, str])
def test_a_web_address_is_no_file(make):
    @swath.python
    def count(file: File):
        pass

    address = "https://example.org/a.fq"
    with pytest.raises(SwathError, match=f"{address} is a web address"):
        keys(count(file=make(address)))
    with pytest.raises(SwathError, match="is a web address"):
        Channel.from_glob(address)


def test_an_empty_subfolder_counts_in_its_folders_key():
    os.makedirs("images/cat")
    channel = swath.python(lambda folder: 0)(folder=File("images"))
    before = keys(channel)
    os.mkdir("images/dog")
    assert keys(channel) != before


def test_a_binary_file_is_not_cut_into_lines_whatever_it_is_called():
    Path("reads.bgz").write_bytes(gzip.compress(b"BAM\1\n"))
    with pytest.raises(SwathError, match=r"reads\.bgz is a BAM or CRAM file, so it has no lines"):
        results(Channel.from_glob("reads.bgz").split_lines(1))
