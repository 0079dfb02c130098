"""Finds an element's own files in the store, although its node may have others in its cache.

A run's name can come again once the run has been removed, and a network filesystem remembers names,
missing files and sizes for a minute. So the job script says which run and array it belongs to.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from posixpath import dirname, join

from ..formats.environment import JOB_VARIABLE
from ..formats.manifest import CANCEL_NOTICE, Entry, ManifestError, Slice
from ..formats.notices import HandOver
from . import clock
from .storage.node_store import NodeStore

_PAUSE_SECONDS = 0.5


class OwnJob:
    """Holds what the job script says of its job, and reads what the store has of it."""

    def __init__(self, manifest: str, log_folder: str) -> None:
        words = os.environ.pop(JOB_VARIABLE, "").split()
        self._salt, self._array, self._driver, age, self.patience = map(int, words or "00000")
        self._is_named = bool(words)
        self._manifest = manifest
        self._folder = dirname(log_folder)  # the run's
        self.began_at = time.monotonic() - age  # before `setup`

    def open_manifest(self, store: NodeStore, offset: int, index: int) -> Slice:
        """Return the element's slice of its own job's manifest, as soon as the node shows that."""
        give_up = time.monotonic() + self.patience
        self._reopen = partial(self.open_manifest, store, offset, index)
        while True:
            try:
                return self._proven(Slice(store.open(self._manifest), offset, index))
            except (OSError, ManifestError):
                if time.monotonic() >= give_up:
                    raise
            from ..formats.lagging import refresh

            refresh(dirname(store.root), store.locate(self._manifest))
            time.sleep(_PAUSE_SECONDS)

    def open_handed(self, store: NodeStore, handed: HandOver) -> Slice:
        """Return the group that was handed to the element, whose array is then the job's."""
        self._manifest, self._array = handed.manifest, handed.array
        return self.open_manifest(store, handed.offset, handed.element)

    def entries(self, group: Slice) -> Iterator[Entry]:
        """Yield the slice's entries. One that is cut short or has a hole may yet be filled in."""
        given, give_up = 0, math.inf
        while given < group.count:
            try:
                for position in range(group.count):
                    entry = group.next_entry()
                    if position == given:
                        given += 1
                        yield entry
            except ManifestError:
                give_up = min(give_up, time.monotonic() + self.patience)
                if time.monotonic() >= give_up:
                    raise
                time.sleep(_PAUSE_SECONDS)
                group = self._reopen()

    def queue_seconds(self, store: NodeStore) -> float:
        """Return how long the element waited to start, or 0 if the store cannot tell.

        The driver wrote the manifest as it submitted, and adds to its journal every few seconds.
        So one clock has dated both files, be it the driver's or the file server's.
        """
        journal = join(self._folder, f"journal-{self._driver}")
        with suppress(OSError):
            if not store.batches:
                age = _changed_at(store, journal) - _changed_at(store, self._manifest)
                return max(0.0, age - (time.monotonic() - self.began_at))
        return 0.0

    def wait_for_store(self, store: NodeStore) -> None:
        """Ask the store's server something small, so that the clock notices if it has stalled."""
        began = clock.begin_wait()
        with suppress(OSError):
            if not store.batches:
                os.statvfs(store.root)
        clock.end_wait(began)

    def is_cancelled(self, store: NodeStore) -> bool:
        with suppress(OSError, ValueError), store.open(join(self._folder, CANCEL_NOTICE)) as file:
            return int(file.read()) >= self._array
        return False

    def _proven(self, group: Slice) -> Slice:
        if self._is_named and (group.header.salt, group.header.array) != (self._salt, self._array):
            raise ManifestError(
                "it belongs to another run of this name, which this node may still have in its "
                "cache. Run again in a minute, or with another --name"
            )
        return group


def _changed_at(store: NodeStore, path: str) -> float:
    with store.open(path) as file:  # unlike a look at its name, this asks the server
        return os.fstat(file.fileno()).st_mtime
