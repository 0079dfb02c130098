"""Keeps what a failed task left in its folder, within the limits of `formats.left_files`.

Elements cannot ask each other how many failures they have kept. So each one that is kept takes one
of a few numbered claims in the run's folder, which only one element can create.
"""

import os
import tempfile
from collections.abc import Container, Iterator
from contextlib import suppress
from itertools import islice
from typing import Optional

from ...buckets import is_url
from ...formats.left_files import MOST_BYTES, MOST_FAILURES, MOST_FILES, LeftFiles, encode
from ...formats.manifest import Header
from ...formats.ownership import Guard
from ...formats.spec import Spec
from ...formats.walking import entries
from .node_store import NodeStore, home_of

_MOST_LOOKED_AT = 10 * MOST_FILES
_MOST_NAMED = 10


class FailureKeeper:
    """Moves failed tasks' files to the store, for as long as it can get a claim."""

    def __init__(self, store: NodeStore, header: Header) -> None:
        self._store = store
        self._untried = (f"{header.failure_claims}-{n + 1}" for n in range(MOST_FAILURES))

    def keep(self, task: Spec, folder: str, execution: int, number: int) -> bytes:
        """Keep all but a task's inputs, and describe them. Return nothing if it left no others."""
        inputs = {each.name for each in task.inputs} | {each.name for each in task.stage_in}
        left = self._keep(folder, inputs, f"{home_of(execution, number)}/left")
        return encode(left) if left else b""

    def _keep(self, folder: str, inputs: Container[str], path: str) -> Optional[LeftFiles]:
        if os.path.islink(folder):  # the task has put it there, and what it leads to is not ours
            return None
        files = sorted(islice(_files_in(folder, inputs), _MOST_LOOKED_AT))
        if not files:
            return None
        chosen: list[str] = []
        others, room = [], MOST_BYTES
        for _, size, name in files:
            if size <= room and len(chosen) < MOST_FILES:
                chosen.append(name)
                room -= size
            else:
                others.append(name)
        if not chosen:
            return LeftFiles(not_kept=others[:_MOST_NAMED])
        try:
            if not any(self._store.claim(each, path.encode()) for each in self._untried):
                return LeftFiles()
            kept = self._store_files(folder, chosen, path)
        except OSError as error:
            return LeftFiles(error=error.strerror or str(error))
        others += sorted(set(chosen) - set(kept))
        return LeftFiles(path if kept else "", kept, others[:_MOST_NAMED])

    def _store_files(self, folder: str, names: list[str], path: str) -> list[str]:
        own = tempfile.mkdtemp(dir=os.path.dirname(folder))
        try:
            kept = [name for name in names if _moved(f"{folder}/{name}", f"{own}/{name}")]
            if kept:
                self._store.keep(own, path, move=Guard(own).may_move(own))
            return kept
        except OSError:
            if not is_url(place := self._store.locate(path)):  # the log needs the room more
                Guard(os.path.dirname(place)).remove(place)
            raise
        finally:
            Guard(own).remove(own)


def _files_in(root: str, inputs: Container[str]) -> Iterator[tuple[int, int, str]]:
    """Yield the depth, size and name of each plain file, the outermost first. Follow no link."""
    folders = [""]
    for folder in folders:
        with suppress(OSError):
            for entry in entries(os.path.join(root, folder)):
                if (name := os.path.join(folder, entry.name)) in inputs:
                    continue
                if entry.is_file(follow_symlinks=False):
                    yield name.count("/"), entry.stat().st_size, name
                elif entry.is_dir(follow_symlinks=False) and not os.path.ismount(entry.path):
                    folders.append(name)


def _moved(source: str, target: str) -> bool:
    with suppress(OSError):  # the task may have made its folder read-only
        if os.access(source, os.R_OK):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.rename(source, target)
            return True
    return False
