"""Results that are published as hard links, and large files that must not hold up a run."""

import errno
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

import swath
from swath import Channel, File
from swath.flow.results import contents, copying
from swath.formats import checksums

pytestmark = pytest.mark.usefixtures("here")
SIZE = 70_000  # too much to travel in a log


def making(mode="link", output="d/a", publish="out"):
    @swath.shell(output=output, publish=publish, publish_mode=mode)
    def make(size=SIZE):
        return 'mkdir d; head -c "$size" /dev/zero > d/a; echo b > d/b'

    return make


@swath.python
def first_byte(file: File, again: int):
    return file.read_bytes()[0]


def stored():
    [path] = Path(".swath/files").rglob("a")
    return path


@pytest.mark.parametrize("output", ["d/a", "d"])
def test_a_link_is_the_stored_file_itself_and_survives_clean(output):
    swath.run(making(output=output)())
    assert stored().samefile("out/d/a")
    assert swath.run(making(output=output)()).reused == 1
    assert not list(Path("out").rglob(".swath*"))
    subprocess.run([sys.executable, "-m", "swath", "clean", "--all"], check=True)
    assert not list(Path(".swath/files").rglob("a"))
    assert Path("out/d/a").read_bytes() == bytes(SIZE)


def test_a_change_of_mode_holds_for_what_was_published_before():
    for mode in ("copy", "link", "copy"):
        swath.run(making(mode)())
        assert stored().samefile("out/d/a") == (mode == "link")
        assert Path("out/d/a").read_bytes() == bytes(SIZE)


def test_another_filesystem_gets_a_copy_and_only_once():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        assert os.stat(folder).st_dev != os.stat(".").st_dev
        swath.run(making(publish=folder)())
        before = os.stat(f"{folder}/d/a")
        swath.run(making(publish=folder)())
        assert os.stat(f"{folder}/d/a").st_ino == before.st_ino
        assert Path(f"{folder}/d/a").read_bytes() == bytes(SIZE)


@pytest.mark.parametrize("output", ["d/a", "d"])
@pytest.mark.parametrize("keeps", ["nothing", "size", "size and time"])
def test_an_edited_link_is_never_reused(keeps, output):
    def run(again):
        made = making(output=output)()
        files = made if output == "d/a" else made.map(lambda folder: File(Path(folder, "a")))
        return swath.run(first_byte(files, again=again)).results

    run(1)
    before = os.stat("out/d/a")
    with open("out/d/a", "r+b") as file:
        file.write(b"x" * (SIZE + 1 if keeps == "nothing" else 1))
    if keeps == "size and time":
        os.utime("out/d/a", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run(2) == [0]
    assert Path("out/d/a").read_bytes() == bytes(SIZE)


@pytest.mark.parametrize("change", [os.utime, lambda path: os.chmod(path, 0o640)])
def test_a_link_that_may_have_been_edited_is_read_beside_the_loop(change, monkeypatch):
    swath.run(making()())
    readers, content_of = [], checksums.content_of

    def read(*arguments):
        readers.append(threading.current_thread())
        return content_of(*arguments)

    monkeypatch.setattr(checksums, "content_of", read)
    assert swath.run(making()()).reused == 1
    assert not readers
    change("out/d/a")
    assert swath.run(making()()).succeeded == 0
    assert len(readers) == 1
    assert readers[0] is not threading.current_thread()


def test_an_interrupt_ends_the_reading_of_a_touched_result(monkeypatch):
    began, pieces_of, finished = threading.Event(), contents.pieces_of, []

    def slowly(path, stopping):
        began.set()
        assert stopping.wait(60)
        yield from pieces_of(path, stopping)
        finished.append(path)

    def interrupt(_):
        assert began.wait(60)
        raise KeyboardInterrupt

    swath.run(making()())
    os.utime("out/d/a")
    monkeypatch.setattr(contents, "pieces_of", slowly)
    with pytest.raises(KeyboardInterrupt):
        swath.run([making()(), first_byte(file=File("out/d/a"), again=0).map(interrupt)])
    assert not finished


def test_later_tasks_run_while_a_copy_is_under_way(monkeypatch):
    later_ended, copy = threading.Event(), copying.copy

    def slow_copy(*arguments):
        assert later_ended.wait(60)
        copy(*arguments)

    monkeypatch.setattr(copying, "copy", slow_copy)
    later = making("copy", "d/b")(first_byte(making("copy")(), again=0))
    assert swath.run(later.map(lambda _: later_ended.set())).ok
    assert Path("out/d/a").read_bytes() == bytes(SIZE)


def test_an_interrupt_ends_a_copy_and_leaves_no_part_of_it(monkeypatch):
    copying_began, copy = threading.Event(), copying.copy

    def slow_copy(source, target, stopping):
        copying_began.set()
        assert stopping.wait(60)
        copy(source, target, stopping)

    def no_reflink(*_):
        raise OSError(errno.EOPNOTSUPP, "no reflinks")

    def interrupt(_):
        assert copying_began.wait(60)
        raise KeyboardInterrupt

    monkeypatch.setattr(copying, "copy", slow_copy)
    monkeypatch.setattr(copying.fcntl, "ioctl", no_reflink)
    with pytest.raises(KeyboardInterrupt):
        swath.run(making("copy")(Channel([SIZE])).map(interrupt))
    assert os.listdir("out/d") == []
