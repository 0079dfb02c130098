"""Reads the notices that an element's driver has left in the store."""

from __future__ import annotations

import time
from collections import deque
from contextlib import suppress
from posixpath import dirname, join

from ..formats import notices
from . import clock
from .storage.node_store import NodeStore

_PAUSE_SECONDS = (1.0, 30.0)
_LEAST_PAUSE_IN_A_BUCKET_SECONDS = 5.0
_SHARE_OF_AGE = 0.05
_SECONDS_PER_ELEMENT = 0.01  # so that a whole array makes at most a hundred looks a second
_MOST_ADDRESSED = 2000


class Notices:
    """Follows a run's file of notices, and remembers what has to outlast a look."""

    def __init__(self, store: NodeStore, salt: int, offset: int) -> None:
        self.cancelled: set[tuple[int, int]] = set()  # arrays and tasks
        self.last_dismissed = 0  # no element of the arrays up to this one is to linger
        # The latest arrays and elements that had news, whom this one may yet have to wake.
        self.addressed: deque[tuple[int, int]] = deque(maxlen=_MOST_ADDRESSED)
        self._store = store
        self._path = join(dirname(store.logs), notices.FILE)
        self._salt = salt
        self._offset = offset
        self._began_at = self._due = time.monotonic()

    def look(self) -> list[notices.Notice]:
        """Return the notices that are new, whichever element they are for."""
        news, size = notices.parse(self._read(self._offset), self._salt)
        self._offset += size
        for notice in news:
            if notice.kind == notices.CANCEL:
                self.cancelled.update((notice.array, task) for task in notice.payload)
            elif notice.element is not None:
                self.addressed.append((notice.array, notice.element))
            elif notice.kind == notices.LEAVE:
                self.last_dismissed = max(self.last_dismissed, notice.array)
        return news

    def look_if_due(self, elements: int) -> None:
        """Look ever more rarely, and the more rarely the more `elements` its array has."""
        if (now := time.monotonic()) >= self._due:
            self.look()
            least, most = _PAUSE_SECONDS
            least = _LEAST_PAUSE_IN_A_BUCKET_SECONDS if self._store.batches else least
            age = now - self._began_at
            pause = max(least, age * _SHARE_OF_AGE, elements * _SECONDS_PER_ELEMENT)
            self._due = time.monotonic() + min(pause, most)

    def _read(self, offset: int) -> bytes:
        data, began = b"", clock.begin_wait()
        with suppress(OSError):  # most runs have none, and the next look may fare better
            data = self._store.read_news(self._path, offset)
        clock.end_wait(began)
        return data
