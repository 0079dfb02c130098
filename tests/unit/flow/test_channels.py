"""Sources and operators, one by one."""

import threading
from pathlib import Path

import pytest

import swath
from swath import Channel, File
from tests.support.bench import Bench, results
from tests.support.waiting import until


@swath.python
def double(x):
    if x < 0:
        raise ValueError(x)
    return 2 * x


@swath.python
def passes(ok=True):
    assert ok


def test_a_later_step_starts_while_an_earlier_one_still_runs():
    bench = Bench(Channel([1, 2]) | double | double)
    first, second = bench.take()
    assert not bench.source.more_can_come("double")
    bench.end(second)
    assert [(task.process.name, task.index) for task in bench.take()] == [("double-2", 1)]
    assert bench.source.more_can_come("double-2")
    bench.end(first)
    bench.take()
    assert not bench.source.more_can_come("double-2")
    assert bench.run() == [[4, 8]]


def test_a_source_is_read_only_as_far_as_tasks_are_wanted():
    seen = []
    Bench(Channel(range(10**9)).map(lambda n: seen.append(n) or n) | double).take(10)
    assert 10 <= len(seen) <= 1000


def test_a_source_pauses_while_its_step_waits_for_a_keyword():
    seen = []

    @swath.python
    def add(x, y): ...

    items = Channel(range(10**9)).map(lambda n: seen.append(n) or n)
    bench = Bench(add(items, y=double(x=1)))
    for _ in range(12):
        bench.take()
    assert len(bench.out) == 1
    assert len(seen) < 60_000


def test_a_generator_that_waits_holds_up_no_task():
    go_on = threading.Event()

    def slowly():
        yield 1
        go_on.wait()
        yield 2

    bench = Bench(Channel(slowly()) | double)
    bench.end(until(bench.take)[0])
    go_on.set()
    bench.end(until(bench.take)[0])
    until(lambda: bench.take() or bench.source.is_done())
    assert bench.source.results() == [[2, 4]]


def test_a_batch_leaves_as_soon_as_all_before_it_is_known():
    bench = Bench((Channel([1, 2, 3]) | double).batch(2).map(sum) | double)
    first, second, _ = bench.take()
    bench.end(second)
    assert not bench.take()
    bench.end(first)
    assert len(bench.take()) == 1
    assert bench.run() == [[12, 12]]


def test_a_group_leaves_as_soon_as_it_has_its_size():
    rows = [
        {"k": "a", "n": "2", "v": 1},
        {"k": "b", "n": "1", "v": 2},
        {"k": "a", "n": "2", "v": 3},
    ]
    bench = Bench((Channel(rows) | passes).group_by("k", size="n") | passes)
    bench.end(bench.take()[1])
    assert len(bench.take()) == 1
    assert bench.run() == [[{"k": "a", "n": "2", "v": [1, 3]}, {"k": "b", "n": "1", "v": [2]}]]


def test_a_gather_waits_for_a_failed_task_unless_that_is_ignored():
    items = Channel([1, -1, 3])
    bench = Bench((items | double).collect(), (items | double.options(on_error="ignore")).collect())
    assert bench.run() == [[], [[2, 6]]]
    assert "collect holds back its items, since a task before it failed" in bench.said[0]


@pytest.mark.parametrize("on_error", ["finish", "ignore"])
def test_a_partner_lost_to_a_failure_is_no_mistake_in_a_join(on_error):
    left = Channel([{"k": 1, "ok": False}, {"k": 2, "ok": True}]) | passes.options(
        on_error=on_error
    )
    right = Channel([{"k": 2, "r": "b"}, {"k": 1, "r": "a"}])
    assert results(left.join(right, "k")) == [{"k": 2, "ok": True, "r": "b"}]


def test_an_outer_join_fills_in_none():
    left, right = Channel([{"k": 1, "l": "a"}]), Channel([{"k": 2, "r": "b"}])
    assert results(left.join(right, "k", outer=True)) == [
        {"k": 1, "l": "a", "r": None},
        {"k": 2, "l": None, "r": "b"},
    ]


def test_product_merges_dicts_and_pairs_the_rest():
    assert results(Channel([{"a": 1}]).product(Channel([{"b": 2}]))) == [{"a": 1, "b": 2}]
    assert results(Channel([1, 2]).product(Channel(["x"]))) == [(1, "x"), (2, "x")]


def test_flatten_of_a_field_keeps_the_others():
    assert results(Channel([{"s": "a", "v": [1, 2]}, {"s": "b", "v": None}]).flatten("v")) == [
        {"s": "a", "v": 1},
        {"s": "a", "v": 2},
    ]


def test_one_consumer_does_not_see_what_another_does_to_an_item():
    rows = Channel([{"a": 1}])
    changed = rows.map(lambda row: row.update(a=2) or row)
    assert Bench(changed, rows.map(dict)).run() == [[{"a": 2}], [{"a": 1}]]


def test_view_prints_and_passes_on(capsys):
    assert results(Channel([1, "two\n"]).view().view(lambda item: f"<{item!r}>")) == [1, "two\n"]
    assert capsys.readouterr().out == "1\n<1>\ntwo\n<'two\\n'>\n"


def test_a_glob_is_sorted_and_expands_braces(here):
    for name in ("b_2.fq", "a_1.fq", "a_3.fq"):
        Path(name).touch()
    assert results(Channel.from_glob("*_{2,1}.fq")) == [File("a_1.fq"), File("b_2.fq")]


def test_a_tables_paths_start_at_the_table_and_its_text_is_converted(here):
    Path("data").mkdir()
    Path("data/r.fq").touch()
    Path("data/s.csv").write_text("\ufeffSample ID;R1;Mate;Depth;Lanes\r\n007;r.fq;;;1,2\r\n")
    seen = {}

    @swath.shell
    def show(sample_id: str, R1: File, mate: File | None, lanes: list[int], depth: float = 1.5):
        seen.update(sample_id=sample_id, r1=R1, mate=mate, lanes=lanes, depth=depth)
        return "true"

    rows = Channel.from_table("data/s.csv")
    Bench(rows.filter(lambda row: row["Sample ID"] == row["sample_id"]) | show).take()
    assert seen == {
        "sample_id": "007",
        "r1": File("data/r.fq"),
        "mate": None,
        "lanes": [1, 2],
        "depth": 1.5,
    }


@pytest.mark.parametrize("data", [b"", b"1\r\n\xff\n3", b"x" * 70_000 + b"\n2\n3\n4\n"])
def test_splitting_and_concatenating_give_the_file_back(here, data):
    Path("in.txt").write_bytes(data)
    parts = Channel([Path("in.txt")]).split_lines(2)
    pieces, (whole,) = Bench(parts, parts.concat_files("all.txt")).run()
    assert [piece.name for piece in pieces] == ["in.1.txt", "in.2.txt"] * bool(data)
    assert b"".join(Path(piece).read_bytes() for piece in pieces) == data
    assert (whole.name, whole.read_bytes(), Path(whole).read_bytes()) == ("all.txt", data, data)


@pytest.mark.parametrize(("on_error", "gathered"), [("finish", []), ("ignore", [[]])])
def test_a_process_whose_keyword_failed_does_not_run(on_error, gathered):
    add = swath.python(lambda x, y: x + y)
    bench = Bench(add(Channel([1]), y=double.options(on_error=on_error)(x=-1)).collect())
    assert bench.run() == [gathered]
    assert "does not run, since the task behind y failed" in bench.said[0]


def test_a_tables_paths_start_at_its_root_whatever_else_has_their_names(here):
    for folder in ("sheets", "reads", "."):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, "r.fq").write_text(folder)
    Path("sheets/s.csv").write_text("sample,reads\na,r.fq\n")
    seen = []

    @swath.shell
    def show(reads: File):
        seen.append(reads.read_text())
        return "true"

    rows = Channel.from_table("sheets/s.csv", root="reads")
    bench = Bench(rows | show, rows.map(lambda row: File(row["reads"])) | show)
    bench.take()
    assert (seen, bench.said) == (["reads", "reads"], [])
    with pytest.raises(swath.SwathError, match="root must be a folder, and 'raeds' is none"):
        Channel.from_table("sheets/s.csv", root="raeds")


PATIENTS = Channel([{"p": 2, "age": 20}, {"p": 1, "age": 10}, {"p": 3, "age": 30}])
SAMPLES = Channel([{"p": 1, "s": "a"}, {"p": 2, "s": "b"}, {"p": 1, "s": "c"}])


@pytest.mark.parametrize("first", [0, -1])
def test_a_join_pairs_one_with_many_on_either_side_whatever_the_timing(first):
    patients, samples = PATIENTS | passes, SAMPLES | passes
    joined = [
        left.join(right, "p", many=True, outer=True).map(lambda item: (item["age"], item["s"]))
        for left, right in [(patients, samples), (samples, patients)]
    ]
    assert Bench(*joined).run(choose=lambda tasks: tasks[first]) == [
        [(20, "b"), (10, "a"), (10, "c"), (30, None)],
        [(10, "a"), (20, "b"), (10, "c"), (30, None)],
    ]


@pytest.mark.parametrize(
    ("other", "words"),
    [(Channel([{"p": 1}] * 2), "p=1 comes twice in both"), (PATIENTS, "p=3 has no partner")],
)
def test_a_join_with_many_still_wants_one_partner_for_each(other, words):
    with pytest.raises(swath.SwathError, match=words):
        results(SAMPLES.join(other, "p", many=True))
