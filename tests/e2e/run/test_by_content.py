"""With `cache="content"`, the user's files count by what is in them."""

import os
import shutil
import threading
from pathlib import Path

import pytest

import swath
from swath import Channel, File, SwathError
from swath.flow.keys import by_content

pytestmark = pytest.mark.usefixtures("here")


@swath.shell(output=swath.STDOUT)
def show(file: File, extra: File | None = None):
    return 'find -L "$file" ${extra:+"$extra"} -type f | sort | xargs cat'


def run(channel, cache="content"):
    report = swath.run(channel, cache=cache, quiet=True)
    return report.succeeded, report.results


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def touch(name):
    os.utime(name, ns=(0, os.stat(name).st_mtime_ns + 1))


@pytest.fixture
def read(monkeypatch):
    """The names of the files that were hashed, none of them on the driver's own thread."""
    names, pieces_of = [], by_content.pieces_of

    def noting(path, stopping):
        assert threading.current_thread() is not threading.main_thread()
        names.append(os.path.relpath(path))
        return pieces_of(path, stopping)

    monkeypatch.setattr(by_content, "pieces_of", noting)
    return names


@pytest.mark.parametrize(
    "workflow",
    [
        lambda top: show(Channel([File(f"{top}/d/a")])),
        lambda top: show(file=File(f"{top}/d/a")),
        lambda top: show(Channel([File(f"{top}/d")])),
        lambda top: show(Channel([File(f"{top}/d/a")]).concat_files("all")),
        lambda top: show(Channel([File(f"{top}/d/a")]).split_lines(5)),
    ],
    ids=["item", "keyword", "folder", "joined", "split"],
)
def test_only_other_content_runs_a_task_again(workflow):
    write("data/d/a", "one")
    assert run(workflow("data")) == (1, ["one"])
    touch("data/d/a")
    assert run(workflow("data")) == (0, ["one"])
    shutil.copytree("data", "copy", copy_function=shutil.copy)
    assert run(workflow("copy")) == (0, ["one"])
    write("data/d/a", "two")
    assert run(workflow("data")) == (1, ["two"])
    write("data/d/a", "one")
    assert run(workflow("data")) == (0, ["one"])


@pytest.mark.parametrize("held", ["d/a", "d"])
def test_a_held_path_counts_by_content_too(held, read):
    path = Path(held).absolute()

    @swath.python
    def text(n):
        return (next(path.iterdir()) if path.is_dir() else path).read_text()

    write("d/a", "one")
    assert run(text(Channel([1, 2])), cache=True) == run(text(Channel([3, 4]))) == (2, ["one"] * 2)
    touch("d/a")
    assert run(text(Channel([1, 3]))) == (0, ["one"] * 2)
    write("d/a", "two")
    assert run(text(Channel([1]))) == (1, ["two"])
    assert read == ["d/a"] * 3


def test_each_file_is_read_once_for_its_size_and_time(read):
    def workflow():
        return show(Channel([File("d/a"), File("d"), File("d/b")]), extra=File("shared"))

    for name in ("d/a", "d/b", "shared"):
        write(name, name)
    run(workflow())
    assert sorted(read) == ["d/a", "d/b", "shared"]
    read.clear()
    touch("d/b")
    assert run(workflow())[0] == run(workflow())[0] == 0
    assert read == ["d/b"]


def test_turning_it_on_or_off_runs_nothing_again():
    write("a", "same")
    write("b", "same")
    caches = (True, "content", True)
    assert [run(show(Channel.from_glob("[ab]")), each)[0] for each in caches] == [2, 0, 0]


def test_a_file_that_is_renamed_in_a_folder_counts():
    write("d/a", "1")
    write("d/b", "2")
    run(show(file=File("d")))
    os.rename("d/a", "d/c")
    assert run(show(file=File("d"))) == (1, ["21"])


def test_a_task_that_asks_where_its_input_is_counts_that_too():
    @swath.shell(output=swath.STDOUT)
    def where(file: File):
        return 'basename "$(dirname "$(realpath "$file")")"'

    for folder in ("one", "two"):
        write(f"{folder}/a", "same")
        assert run(where(file=File(f"{folder}/a"))) == (1, [f"{folder}\n"])


def test_an_edit_during_a_run_leaves_no_wrong_result_for_the_earlier_content():
    @swath.shell(output=swath.STDOUT)
    def late(file: File):
        return 'sh -c "${EDIT-}" _ "$file"; cat "$file"'

    write("a", "one")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EDIT", 'printf edited > "$1"')
        assert run(late(file=File("a"))) == (1, ["edited"])
    write("a", "one")
    assert run(late(file=File("a"))) == (1, ["one"])


def test_other_tasks_run_and_results_keep_their_order_while_a_file_is_read(monkeypatch):
    other_ended, pieces_of = threading.Event(), by_content.pieces_of

    def slowly(path, stopping):
        assert path.endswith("small") or other_ended.wait(60)
        return pieces_of(path, stopping)

    monkeypatch.setattr(by_content, "pieces_of", slowly)
    write("large", "1")
    write("small", "2")
    shown = show(Channel([File("large"), File("small")]))
    assert run(shown.map(lambda text: other_ended.set() or text).batch(1)) == (2, [["1"], ["2"]])


def test_a_missing_file_is_named():
    with pytest.raises(SwathError, match=r"cannot use the input .*absent"):
        run(show(Channel([File("absent")])))
