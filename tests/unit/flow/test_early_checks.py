"""Mistakes in items and folders show before the first task, and only if they are sure."""

import os
import re
import tracemalloc
from pathlib import Path

import pytest

import swath
from swath import Channel, File, SwathError
from tests.support.bench import Bench

pytestmark = pytest.mark.usefixtures("here")


@swath.shell(output={"bam": "{sample}.bam"})
def first(sample):
    return "true"


@swath.shell
def later(reads: File, depth: int = 1):
    return "true"


@swath.shell
def gather(reads: list[File]):
    return "true"


def sheet(rows=3, **odd):
    """`odd` has the last two cells of some samples, which are numbered from 1."""
    Path("r.fq").touch()
    lines = (f"s{n},{odd.get(f's{n}', 'r.fq,')}\n" for n in range(1, rows + 1))
    Path("s.csv").write_text("sample,reads,depth\n" + "".join(lines))
    return Channel.from_table("s.csv")


def refusal(channel):
    with pytest.raises(SwathError) as raised:
        Bench(channel).take(1)
    return str(raised.value).replace(f"{os.getcwd()}/", "")


def test_every_bad_row_of_a_long_sheet_is_listed_at_once():
    rows = sheet(9000, s2="r.fq,ten", s900="a.fq,", s8999=",", s9000="b.fq,2")
    head, *lines = refusal(rows | first | later | later).splitlines()
    assert head.endswith("later: its items have 4 mistakes.")
    assert lines == [
        "  s.csv, row 2 (s2): cannot use 'ten' for depth: it is not a whole number.",
        "  s.csv, row 900 (s900): cannot use the input a.fq: No such file or directory.",
        "  s.csv, row 8999 (s8999): cannot use '' for reads: it is empty.",
        "  s.csv, row 9000 (s9000): cannot use the input b.fq: No such file or directory.",
        "Check the path; if it is not an input, pass it as a str. Nothing was submitted.",
    ]


NAMES = Channel([{"sample": "s1"}])
WAYS = {
    "map": lambda rows: rows.map(lambda row: {**row}) | first | later,
    "filter": lambda rows: rows.filter(bool) | first | later,
    "left of a join": lambda rows: (rows | first).join(NAMES | first, "sample") | later,
    "right of a join": lambda rows: (NAMES | first).join(rows, "sample") | later,
    "product": lambda rows: (NAMES | first).product(rows) | later,
    "mix": lambda rows: Channel([]).mix(rows | first) | later,
    "group_by": lambda rows: (rows | first).group_by("depth") | gather,
    "group_by and map": lambda rows: rows.group_by("sample").map(dict) | first | gather,
    "collect": lambda rows: rows.map(lambda row: row["reads"]).collect() | gather,
}


@pytest.mark.parametrize("way", WAYS)
def test_a_missing_file_is_found_for_a_step_further_on(way):
    words = refusal(WAYS[way](sheet(2500, s2499="a.fq,", s2500="b.fq,")))
    assert re.findall(r"the input (\S+):", words) == ["a.fq", "b.fq"]


def test_a_list_of_paths_and_the_keyword_of_a_step_that_waits_are_checked():
    Path("r.fq").touch()
    paths = Channel([Path("r.fq")] * 6000 + [Path("a.fq")])
    assert "later[6000]: cannot use the input a.fq" in refusal(paths | later)
    assert "later: cannot use the input b.fq" in refusal(later(reads="b.fq", depth=NAMES | first))


def test_a_column_that_a_later_step_lacks_is_named_once():
    words = refusal(sheet() | first | swath.shell(lambda bam, lane: "true"))
    assert words.count("no field for the parameter 'lane'. Its fields are: sample, reads") == 1


def test_a_row_that_may_turn_out_well_is_no_mistake():
    rows = sheet(s2="out/a.fq,")
    for channel in (
        rows.filter(lambda row: row["sample"] != "s2") | later,
        (rows | first).filter(bool) | later,
        rows | first.options(output={"reads": "new.fq"}) | later,
        rows | swath.python(lambda sample: {"reads": "r.fq"}) | later,
        rows | swath.shell(lambda reads: 'touch "$reads"') | later,
        rows | first.options(publish="out") | later,
    ):
        assert Bench(channel).take()


def test_a_function_is_called_once_for_each_item():
    seen = []
    Bench(sheet(2500).map(lambda row: seen.append(row["sample"]) or row) | later).take(1)
    assert len(seen) == len(set(seen)) == 2500


def test_a_sheet_with_only_bad_rows_is_checked_in_bounded_memory(monkeypatch):
    monkeypatch.setattr("swath.flow.early.findings._PATHS_AT_A_TIME", 10)

    def peak(count):
        channel = sheet(count, **{f"s{n}": f"{n}.fq," for n in range(count + 1)}) | later
        tracemalloc.start()
        words = refusal(channel)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert f"And {count - 1000:,} more." in words
        return peak

    assert peak(6000) < 1.2 * peak(1500)


@pytest.mark.parametrize(
    ("publish", "words"),
    [
        ("file", "cannot publish in file: it is not a folder"),
        ("file/{sample}/x", "cannot publish in file: it is not a folder"),
        ("{folder}/bam/{sample}", "cannot publish in file/bam: file is not a folder"),
        ("/proc/results", "/proc cannot be written"),
        ("out/{sample}", "row 2 (s2): cannot publish in out/s2: it is not a folder"),
        ("out/{reads}", "row 3 (s3): publish cannot use reads = '../x'"),
    ],
)
def test_a_later_steps_folder_must_be_fit_to_publish_in(publish, words):
    Path("out").mkdir()
    Path("out/s2").touch()
    Path("file").touch()
    step = swath.shell(output="x", publish=publish)(lambda sample, folder: "true")
    assert words in refusal(step(sheet(s3="../x,") | first, folder="file"))
    assert sorted(os.listdir()) == ["file", "out", "r.fq", "s.csv"]
