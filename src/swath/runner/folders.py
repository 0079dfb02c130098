"""A workflow task's folder in scratch: inputs go in, outputs come out, and it is removed."""

from __future__ import annotations

import glob
import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from ..buckets import is_url
from ..formats import spec, trees
from ..formats.spec import Item, Pattern
from .node_store import NodeStore

if TYPE_CHECKING:
    from .downloads import Downloads

_MOST_NAMES_SHOWN = 20


class OutputError(Exception):
    pass


class Scratch:
    def __init__(self, parent: str, store: NodeStore, execution: int) -> None:
        # Expanded here, since a variable such as $SLURM_TMPDIR has its value only on the node.
        parent = os.path.expanduser(os.path.expandvars(parent))
        if parent:
            os.makedirs(parent, exist_ok=True)
        self._root = os.path.abspath(tempfile.mkdtemp(prefix="swath-", dir=parent or None))
        self._store = store
        self._execution = execution
        self._downloads: Downloads | None = None
        # Making and removing a folder costs more than a short call, so one that stayed empty
        # serves again. Not so for tasks with outputs, which a straggler could add to.
        self._spare: list[str] = []

    def prepare(self, task: int, inputs: Sequence[Item]) -> str:
        folder = self._folder(task)
        if self._spare:
            os.rename(self._spare.pop(), folder)
        else:
            os.mkdir(folder)
        places = {item.path: self._store.locate(item.path) for item in inputs if item.path}
        if urls := {path: place for path, place in places.items() if is_url(place)}:
            from .downloads import Downloads

            self._downloads = self._downloads or Downloads(self._root)
            self._downloads.begin(task, urls.values())
        for item in inputs:
            target = os.path.join(folder, item.name)
            if "/" in item.name:
                os.makedirs(os.path.dirname(target), exist_ok=True)
            if self._downloads and item.path in urls:
                self._downloads.place(urls[item.path], item, target)
            elif item.length is not None:
                trees.copy_range(self._store.locate(item.path), item.start, item.length, target)
            elif item.path:
                os.symlink(self._store.locate(item.path), target)
            else:
                trees.unpack(item.packed, target)
        return folder

    def collect(self, task: int, inputs: Sequence[Item], patterns: Sequence[Pattern]) -> bytes:
        """Make the outputs safe, and describe them. Small ones are inside the description."""
        folder = self._folder(task)
        matches = match_outputs(folder, inputs, patterns)
        items = {}
        room = spec.PACKED_BYTES
        # An execution's own path, since an element may run twice.
        own_name = f"{self._execution:016x}-{task}"
        home = f"files/{(self._execution + task) % 256:02x}/{own_name}"
        lineage = patterns[0].lineage or own_name
        names = sorted({name for names in matches for name in names})
        for name in names:
            packed = trees.pack(os.path.join(folder, name), room)
            room -= len(packed or b"")
            stored = Item(name, f"{home}/{name}", lineage=lineage)
            items[name] = Item(name, packed=packed) if packed else stored
        # Links first, while what they point to is still in place.
        for name in sorted(names, key=lambda name: not os.path.islink(os.path.join(folder, name))):
            if items[name].path:
                self._store.keep(os.path.join(folder, name), items[name].path)
        return spec.encode_outputs([[items[name] for name in names] for names in matches])

    def remove(self, task: int, reusable: bool = False) -> None:
        if self._downloads:
            self._downloads.end(task)
        folder = self._folder(task)
        with suppress(OSError):
            if reusable and not os.listdir(folder) and os.access(folder, os.W_OK):
                self._spare.append(folder)
                return
        _remove_tree(folder)

    def close(self) -> None:
        _remove_tree(self._root)

    def _folder(self, task: int) -> str:
        return f"{self._root}/{task}"


def match_outputs(
    folder: str, inputs: Sequence[Item], patterns: Sequence[Pattern]
) -> list[list[str]]:
    taken = {item.name.partition("/")[0] for item in inputs}
    return [_match(folder, pattern, taken) for pattern in patterns]


def _match(folder: str, pattern: Pattern, inputs: set[str]) -> list[str]:
    paths = glob.glob(os.path.join(glob.escape(folder), pattern.glob), recursive=True)
    names = {os.path.relpath(path, folder) for path in paths if os.path.exists(path)}
    found = sorted(n for n in names if n.partition("/")[0] not in (*inputs, ".", ".."))
    if len(found) < pattern.least:
        made = [name for name in sorted(os.listdir(folder)) if name not in inputs]
        hint = " An input is never an output." if names else ""
        raise OutputError(f"no output matches {pattern.glob!r}. The task made {_list(made)}.{hint}")
    if pattern.most is not None and len(found) > pattern.most:
        raise OutputError(
            f"the output {pattern.glob!r} must match one file, but matches {_list(found)}. "
            f"Write [{pattern.glob!r}] for a list."
        )
    return found


def _list(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES_SHOWN
    shown = ", ".join(map(repr, names[:_MOST_NAMES_SHOWN])) or "no files"
    return f"{shown} and {more} more" if more > 0 else shown


def _remove_tree(path: str) -> None:
    with suppress(OSError):
        os.rmdir(path)
        return
    shutil.rmtree(path, ignore_errors=True)
    if os.path.lexists(path):  # the task made a folder read-only
        with suppress(OSError):
            os.chmod(path, 0o700)
            for top, folders, _ in os.walk(path):
                for name in folders:
                    if not os.path.islink(os.path.join(top, name)):
                        os.chmod(os.path.join(top, name), 0o700)
        shutil.rmtree(path, ignore_errors=True)
