"""`swath debug`: picks a task from a run's history, and has the runner's code rebuild it here."""

import io
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from shlex import quote
from typing import BinaryIO

from swath.buckets import is_url
from swath.formats import spec
from swath.formats.manifest import Header, Kind
from swath.model.errors import SwathError
from swath.report.selection import Selection
from swath.report.text import one_line, task_name
from swath.runner.children import CannotStart
from swath.runner.node_store import FolderStore
from swath.runner.replica import Replica
from swath.store.history import History, TaskRow, TaskState
from swath.store.manifests import VolumeFile
from swath.store.volume import Volume


def choose_task(history: History, selection: Selection) -> TaskRow:
    """Unless one is named, the first that failed."""
    selection.check(history)
    rows = list(filter(selection.has, history.tasks()))
    failed = [row for row in rows if row.state is TaskState.FAILED]
    if selection.source_index is None:
        if not failed:
            raise SwathError(f"no such task of run {history.run} has failed. Name one with --task.")
        return failed[0]
    if len(failed) != 1 and len(processes := {row.process: None for row in rows}) > 1:
        names = ", ".join(map(one_line, processes))
        raise SwathError(f"several processes have that task. Give --process one of: {names}.")
    return (failed or rows)[-1]


def rebuild(history: History, row: TaskRow, folder: str | None, *, pdb: bool) -> Replica:
    """This process changes to the run's folder, and takes on what its `setup` exports."""
    name = task_name(row.process, row.source_index)
    if not (submitted := history.submitted(row.task)):
        why = "reused it. Name the run that ran it" if row.result else "never submitted it"
        raise SwathError(f"{name} cannot be rebuilt, since run {history.run} {why}.")
    intent, header, entry = submitted
    if pdb and header.kind is not Kind.CALL:
        raise SwathError(f"--pdb is for Python tasks, and {name} is a script. Try --shell.")
    volume = history.store.volume
    for item in spec.decode(entry.spec).inputs:
        place = (
            item.path if is_url(item.path) or os.path.isabs(item.path) else volume.locate(item.path)
        )
        if item.path and not is_url(place) and not os.path.exists(place):
            raise SwathError(f"{name} cannot be rebuilt here, since its input {place} is gone.")
    header = _for_this_host(header, history.claims[0].folder)
    with _explained(name):
        root = _empty_folder(folder)
        os.chdir(header.folder)
        os.environ["PWD"] = header.folder
        _set_up(intent.setup)
        return Replica(header, entry, _ReadingStore(volume), root)


class _ReadingStore(FolderStore):
    """It has no log to write."""

    def __init__(self, volume: Volume) -> None:
        self.root = volume.locate("")
        self._volume = volume

    def open(self, path: str) -> BinaryIO:
        if os.path.isabs(path):
            return super().open(path)
        return io.BufferedReader(VolumeFile(self._volume, path))


def _for_this_host(header: Header, callers_folder: str) -> Header:
    """Where files were transferred, its folder was the element's own."""
    folder = header.folder if os.path.isabs(header.folder) else callers_folder
    return header._replace(
        folder=folder, python_path=list(filter(os.path.isabs, header.python_path))
    )


def _empty_folder(path: str | None) -> str:
    if path is None:
        return tempfile.mkdtemp(prefix="swath-debug-")
    os.makedirs(path, 0o700, exist_ok=True)
    if os.listdir(path):
        raise SwathError(f"{path} is not empty. Give --into a new folder.")
    return os.path.abspath(path)


def _set_up(commands: Sequence[str]) -> None:
    if not commands:
        return
    lines = "".join(f"eval {quote(command)}\n" for command in commands)
    script = f"trap exit ERR\n{{\n{lines}}} >&2\nenv -0"
    done = subprocess.run(["bash", "-c", script], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    if done.returncode or not done.stdout:
        raise CannotStart(f"its setup failed here, with status {done.returncode}")
    os.environ.clear()
    for variable in done.stdout.split(b"\0"):
        name, _, value = variable.partition(b"=")
        if name:
            os.environb[name] = value


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, CannotStart) as error:
        raise SwathError(f"cannot rebuild {name}: {str(error).rstrip('.')}.") from None
