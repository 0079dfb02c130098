"""This module picks a task for `swath debug`, and has the runner's code rebuild it."""

import os
from typing import BinaryIO

from swath.api.places import expander, open_place
from swath.buckets import is_url
from swath.formats import spec
from swath.formats.manifest import Kind
from swath.model.configuration import Configuration
from swath.model.errors import SwathError
from swath.report.selection import Selection
from swath.report.text import one_line, task_name
from swath.runner.archive import Archive
from swath.runner.debug import DebugTask, Order, prepare
from swath.runner.endings import CannotStart
from swath.runner.storage.node_store import NodeStore
from swath.state.tasks import TaskState
from swath.store.history import History, Submitted, TaskRow, open_stored
from swath.store.volumes.volume import Volume


def choose_task(history: History, selection: Selection) -> TaskRow:
    """Return the task that is named, or else the first that failed."""
    selection.check(history)
    failed = list(filter(selection.has, history.tasks(TaskState.FAILED)))
    if selection.source_index is None:
        if not failed:
            raise SwathError(f"{selection.none_of(history)} has failed. Name one with --task.")
        return failed[0]
    rows = list(filter(selection.has, history.tasks()))
    if len(failed) != 1 and len(processes := {row.process: None for row in rows}) > 1:
        names = ", ".join(map(one_line, processes))
        raise SwathError(f"several processes have that task. Give --process one of: {names}.")
    return (failed or rows)[-1]


def _submitted(history: History, row: TaskRow, pdb: bool) -> Submitted:
    name = task_name(row.process, row.source_index)
    if not (submitted := history.submitted(row.task)):
        why = "has a damaged journal or manifest" if row.result else "never submitted it"
        if row.state is TaskState.REUSED:
            why = "reused it. Name the run that ran it"
        raise SwathError(f"{name} cannot be rebuilt, since run {history.run} {why}.")
    if pdb and submitted.header.kind is not Kind.CALL:
        raise SwathError(f"--pdb is for Python tasks, and {name} is a script. Try --shell.")
    return submitted


def debug_on_host(
    configuration: Configuration,
    history: History,
    row: TaskRow,
    folder: str | None,
    *,
    shell: bool,
    pdb: bool,
) -> int:
    """Debug a task on the login node, where its files and programs are. Return the exit status."""
    intent, element, _, _ = _submitted(history, row, pdb)
    store, _, login = open_place(configuration)
    assert login
    archive = Archive()
    store.install(archive)
    python = configuration.backends.get(history.claims[0].backend, {}).get("python", "python3")
    order = Order(
        store=store.volume.locate(""),
        manifest=intent.manifest,
        offset=intent.offset,
        element=element,
        task=row.task,
        setup=intent.setup,
        folder=login.folder,
        python=expander(login)("python", python),
        into=folder,
        shell=shell,
        pdb=pdb,
    )
    return login.run_python([store.volume.locate(archive.name), "debug", order.as_word()])


def rebuild(history: History, row: TaskRow, folder: str | None, *, pdb: bool) -> DebugTask:
    """Rebuild a task here. This process enters the run's folder and takes `setup`'s exports."""
    name = task_name(row.process, row.source_index)
    intent, _, header, entry = _submitted(history, row, pdb)
    volume = history.store.volume
    for item in spec.decode(entry.spec).inputs:
        place = (
            item.path if is_url(item.path) or os.path.isabs(item.path) else volume.locate(item.path)
        )
        if item.path and not is_url(place) and not os.path.exists(place):
            raise SwathError(f"{name} cannot be rebuilt here, since its input {place} is gone.")
    # Where files were transferred, the header's folder was the element's own.
    start = header.folder if os.path.isabs(header.folder) else history.claims[0].folder
    python_path = list(filter(os.path.isabs, header.python_path))
    header = header._replace(folder=start, python_path=python_path)
    try:
        root = prepare(header.folder, intent.setup, folder)
        return DebugTask(header, entry, _VolumeStore(volume), root)
    except (OSError, CannotStart) as error:
        raise SwathError(f"cannot rebuild {name}: {str(error).rstrip('.')}.") from None


class _VolumeStore(NodeStore):
    """This store lets a rebuilt task read stored files through the driver's volume."""

    def __init__(self, volume: Volume) -> None:
        super().__init__(volume.locate(""))
        self._volume = volume

    def open(self, path: str) -> BinaryIO:
        if os.path.isabs(path):
            return super().open(path)
        return open_stored(self._volume, path)
