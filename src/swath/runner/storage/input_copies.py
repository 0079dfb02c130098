"""Copies inputs to the node. One that task after task needs is copied once.

Those are the ones in a bucket, and those that a task might write to by accident.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection
from contextlib import suppress

from ...buckets import is_url
from ...formats import trees
from ...formats.checksums import Checksums, checksums_of, listing_of
from ...formats.ownership import Guard
from ...formats.spec import Item


class InputCopies:
    """Keeps each copy for as long as a running task needs it, or the one that starts next."""

    def __init__(self, scratch: str, guard: Guard) -> None:
        self._scratch = scratch
        self._guard = guard
        self._copies: dict[str, tuple[str, Checksums]] = {}  # paths, by the original's path or URL
        self._needs: dict[int, Collection[str]] = {}  # by running task

    def begin(self, task: int, originals: Collection[str]) -> None:
        """Note what a task needs, and remove what no running task needs any more."""
        self._needs[task] = originals
        for original in set(self._copies).difference(*self._needs.values()):
            self._drop(original)

    def end(self, task: int) -> None:
        self._needs.pop(task, None)

    def place(self, original: str, item: Item, target: str) -> None:
        try:
            if item.length is None:
                (trees.copy if item.copied else os.symlink)(self._provide(original, item), target)
            else:
                from ...buckets.transfer import download_range

                download_range(original, item.start, item.length, target)
        except OSError as error:
            verb = "fetch" if is_url(original) else "copy"
            raise OSError(f"cannot {verb} {original}: {error.strerror or error}") from None

    def _provide(self, original: str, item: Item) -> str:
        if original in self._copies and not _is_intact(*self._copies[original]):
            self._drop(original)
        if original not in self._copies:
            folder = tempfile.mkdtemp(prefix="input-", dir=self._scratch)
            path = os.path.join(folder, os.path.basename(original))
            if is_url(original):
                from ...buckets.transfer import download

                download(original, path)
                if item.modified_ns:
                    trees.set_modified(path, item.modified_ns)
            else:
                trees.copy(original, path)
            self._copies[original] = path, checksums_of(listing_of(path), 0)
        return self._copies[original][0]

    def _drop(self, original: str) -> None:
        with suppress(OSError):
            self._guard.remove(os.path.dirname(self._copies.pop(original)[0]))


def _is_intact(path: str, checksums: Checksums) -> bool:
    with suppress(OSError):
        return checksums_of(listing_of(path), 0) == checksums
    return False
