"""What a second run does again."""

import os
import shutil
from pathlib import Path

import pytest

import swath
from swath import STDOUT, Channel, SwathError
from swath.store.volumes.folder import Folder

pytestmark = pytest.mark.usefixtures("here")


def counts(channel, **settings):
    report = swath.run(channel, **settings)
    return report.succeeded, report.reused


@swath.shell(output="large")
def first(n):
    return 'yes "$n" | head -c 100000 > large || test -s large'


@swath.shell(output="large")
def second(file):
    return 'cp "$file" large'


@swath.shell(output=STDOUT)
def third(file, size=1):
    return 'head -c "$size" "$file"'


def test_only_what_depends_on_a_changed_input_runs_again():
    for name in "ab":
        Path(name).write_text(name)
    channel = Channel.from_glob("[ab]") | second | third
    assert counts(channel) == (4, 0)
    again = swath.run(channel, memory="100M")
    assert (again.results, again.reused, again.submissions) == (["a", "b"], 4, 0)
    Path("b").write_text("changed")
    assert counts(channel) == (2, 2)
    assert counts(channel, fresh=True) == (4, 0)


def test_equal_tasks_each_run_and_tasks_that_only_moved_do_not():
    roll = swath.shell(output=STDOUT)(lambda n: "od -An -N8 -x /dev/urandom")
    before = swath.run(Channel([1, 1, 2]) | roll).results
    after = swath.run(Channel([0, 1, 1, 2, 1]) | roll)
    assert (after.succeeded, after.reused) == (2, 3)
    assert len(set(after.results)) == 5 and set(before) < set(after.results)


def test_a_process_without_cache_runs_each_time_and_so_does_what_takes_its_files():
    channel = Channel([1]) | first.options(cache=False) | third
    assert counts(channel) == counts(channel) == (2, 0)


def test_what_took_a_file_runs_again_once_that_has_been_made_afresh():
    files = Channel([1]) | first
    swath.run(files | third)
    swath.run(files, fresh=True)
    assert counts(files | third) == (1, 1)


def test_a_result_whose_record_is_damaged_is_not_reused():
    said = Channel(["kept", "torn"]) | swath.shell(output=STDOUT)(lambda word: "echo $word")
    swath.run(said, max_running=1)
    (log,) = Path(".swath").rglob("*.log")
    log.write_bytes(log.read_bytes().replace(b"torn", bytes(4)))
    again = swath.run(said)
    assert (again.results, again.reused) == (["kept\n", "torn\n"], 1)


def test_a_rerun_reads_the_store_in_blocks_and_not_for_each_task(monkeypatch):
    channel = Channel(range(1000)) | swath.python(lambda n: -n)
    swath.run(channel)
    reads = []
    for name in ("read", "reread", "size", "list"):
        method = getattr(Folder, name)
        monkeypatch.setattr(Folder, name, lambda *a, call=method: reads.append(a) or call(*a))
    assert counts(channel) == (0, 1000)
    assert len(reads) < 50


def test_a_helper_that_is_edited_twice_in_a_second_is_not_run_stale(user):
    user.write(
        "w.py",
        """\
import multiprocessing, swath, helper

def square(n):
    return helper.FACTOR * n * n

@swath.python
def work(n):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.map(square, [n])

def main():
    return work(n=3).view()
""",
    )
    user.environment.pop("PYTHONDONTWRITEBYTECODE", None)
    helper = user.write("helper.py", "FACTOR = 1")
    os.utime(helper, (1000.1, 1000.1))
    assert user.swath("run", "w.py").lines == ["[9]"]
    os.utime(next(user.folder.rglob("helper.*.pyc")), (1000.3, 1000.3))
    os.utime(user.write("helper.py", "FACTOR = 2"), (1000.5, 1000.5))
    assert user.swath("run", "w.py").lines == ["[18]"]


def test_a_stored_file_is_made_again_only_when_it_is_needed():
    files = Channel([1, 2]) | first | second
    assert counts(files | third) == (6, 0)
    shutil.rmtree(".swath/files")
    assert counts(files | third) == (0, 6)
    needed = swath.run(third(files, size=3))
    assert (needed.results, needed.succeeded) == (["1\n1", "2\n2"], 6)
    assert counts([third(files, size=3), files | third]) == (0, 8)


@pytest.mark.parametrize(
    "use",
    [
        lambda: Channel([1]) | first,
        lambda: (Channel([1]) | first).map(lambda file: len(file.read_bytes())),
        lambda: (Channel([1]) | first).concat_files("all"),
        lambda: (Channel([1]) | first.options(publish="out")).map(lambda file: 0),
    ],
    ids=["returned", "opened", "concatenated", "published"],
)
def test_so_it_is_when_the_driver_needs_it(use):
    swath.run(use())
    shutil.rmtree(".swath/files")
    report = swath.run(use())
    assert (report.succeeded, len(report.results)) == (1, 1)
    assert any(Path(".swath/files").rglob("large"))


def test_a_file_that_cannot_be_made_again_holds_back_what_needs_it(here):
    @swath.shell(output="large")
    def once(marker):
        return 'mkdir "$marker"; head -c 100000 /dev/zero > large'

    files = once(marker=str(here / "marker")) | second
    swath.run(files)
    shutil.rmtree(".swath/files")
    report = swath.run((files | third).collect())
    assert (report.results, [failure.process for failure in report.failures]) == ([], ["once"])


def test_an_exception_in_map_stops_the_run_and_what_had_finished_is_reused():
    said = Channel([1, 2]) | swath.shell(output=STDOUT)(lambda n: "echo $n")
    with pytest.raises(SwathError, match="ZeroDivisionError") as raised:
        swath.run(said.map(lambda text: 1 / (int(text) - 2)), max_running=1)
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
    assert counts(said.map(int)) == (0, 2)


def test_a_reused_result_is_of_the_scripts_own_class(user):
    user.write(
        "script.py",
        """\
import asyncio, dataclasses, functools, swath

@dataclasses.dataclass
class Point:
    x: int

@functools.cache
def factorial(n):
    return n * factorial(n - 1) if n else 1

@swath.python
def move(point):
    return Point(point.x + factorial(1))

async def as_in_a_notebook():
    return swath.run(swath.Channel([Point(1)]) | move)

report = asyncio.run(as_in_a_notebook())
print(report.results == [Point(2)], report.reused)
""",
    )
    # With -c, as in a notebook, no file holds the functions.
    command = (user.python, "-c", "exec(open('script.py').read())")
    assert [user.run(*command).lines for _ in range(2)] == [["True 0"], ["True 1"]]
