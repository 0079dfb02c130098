"""Tells whether a run that has not ended relies on a task's stored files.

A run journals each success that it reuses before it looks for the files, and makes them again if
they are gone. So whoever asks here just before removing them takes none from under its tasks.
"""

import threading
import time
from collections.abc import Iterator

from swath.state.entries import Attempts, Detached, End
from swath.store import journal, leases
from swath.store.layout import RunName, Store
from swath.store.leases import Life

Success = tuple[str, int]  # the path of a log, and the offset of a task's last record in it
_FRESH_SECONDS = 0.05


def reused_in(entry: Attempts) -> Iterator[Success]:
    if entry.reused:
        yield from ((entry.logs[a.log][0], a.offsets[-1]) for a in entry.attempts if a.offsets)


class _OpenRun:
    """This is what has been read so far of one run's journals."""

    def __init__(self) -> None:
        self.offsets: dict[int, int] = {}  # by journal
        self.reused: set[int] = set()  # as hashes, to be small


class OtherRuns:
    """Follows the journals of the runs that are live or wait to be adopted. Any thread may ask."""

    def __init__(self, store: Store, own: RunName | None = None) -> None:
        self._store = store
        self._passed_over = {own}
        self._open: dict[RunName, _OpenRun] = {}
        self._stale_at = 0.0
        self._lock = threading.Lock()

    def user_of(self, success: Success) -> RunName | None:
        """Return an open run that has made or reused this success."""
        with self._lock:
            if time.monotonic() >= self._stale_at:
                self._catch_up()
                fresh_seconds = max(_FRESH_SECONDS, self._store.volume.pace_seconds)
                self._stale_at = time.monotonic() + fresh_seconds
            for run, seen in self._open.items():
                if success[0].startswith(f"{run.logs}/") or hash(success) in seen.reused:
                    return run
        return None

    def look_again(self) -> None:
        self._stale_at = 0.0

    def _catch_up(self) -> None:
        store, before, self._open = self._store, self._open, {}
        for run in (each for each in store.runs() if each not in self._passed_over):
            seen = before.get(run) or _OpenRun()
            if (run not in before and self._has_no_driver(run)) or self._read_on(run, seen):
                self._passed_over.add(run)
            elif seen.offsets:
                self._open[run] = seen

    def _has_no_driver(self, run: RunName) -> bool:
        driver = leases.driver_status(self._store, run, time.time(), leases.this_host())
        return driver.life in (Life.ENDED, Life.DETACHED)

    def _read_on(self, run: RunName, seen: _OpenRun) -> bool:
        """Read what is new in a run's journals, and say whether it needs no driver any more."""
        volume, entry = self._store.volume, None
        for number in self._store.journals(run):
            start = seen.offsets.setdefault(number, 0)
            for entry, end in journal.read(volume, run.journal(number), start):
                seen.offsets[number] = end
                if isinstance(entry, Attempts):
                    seen.reused.update(map(hash, reused_in(entry)))
        return isinstance(entry, End | Detached)
