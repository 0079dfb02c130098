"""Finds earlier successes by key. It is only a cache of the journals, and can always be rebuilt.

It lives in this host's temporary space, because SQLite on a shared filesystem loses data.
For each key and place the latest run that was given the task has the last word.
"""

import os
import sqlite3
from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import TypeVar

from swath.model.tasks import KEY_BYTES, NO_OUTPUT, Result
from swath.store import journal
from swath.store.journal import Attempts, End, Tasks
from swath.store.layout import RunName, Store
from swath.store.logs.outputs import OutputReader
from swath.transport.private import private_folder

_SCHEMA_VERSION = 1
_IN_MEMORY = ":memory:"
_UNUSABLE = (sqlite3.Error, TypeError, ValueError, OverflowError)  # SQLite checks no row's content
_SCHEMA = """
CREATE TABLE IF NOT EXISTS runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, folder TEXT UNIQUE, ended INTEGER DEFAULT 0,
    journal INTEGER DEFAULT 0, offset INTEGER DEFAULT 0);
CREATE TABLE IF NOT EXISTS logs (
    id INTEGER PRIMARY KEY, path TEXT, salt INTEGER, UNIQUE (path, salt));
CREATE TABLE IF NOT EXISTS tasks (
    key BLOB, place INTEGER, time REAL, run INTEGER, task INTEGER,
    PRIMARY KEY (key, place)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS successes (
    run INTEGER, task INTEGER, attempt INTEGER, seconds REAL, log INTEGER, offsets BLOB,
    PRIMARY KEY (run, task)) WITHOUT ROWID;
"""
_ENLIST = """
INSERT INTO tasks (key, place, time, run, task) VALUES (?, ?, ?, ?, ?)
ON CONFLICT (key, place)
DO UPDATE SET time = excluded.time, run = excluded.run, task = excluded.task
WHERE excluded.time >= time
"""
_SELECT = """
SELECT place, attempt, seconds, log, offsets FROM tasks LEFT JOIN successes USING (run, task)
WHERE key = ? AND place
"""
_T = TypeVar("_T")
_Row = tuple[int, int, float, int | None, bytes]
_SHORTER_THAN_A_RESULT = 64  # bytes, so that output_refs stay distinct when divided by it


def index_path(store: Store) -> str:
    # The host's name, in case TMPDIR is shared after all.
    return f"{private_folder()}/{store.id}-{os.uname().nodename}-{_SCHEMA_VERSION}.sqlite"


class Index:
    """Each success is handed out once, so that equal tasks in one run each get their own."""

    def __init__(self, store: Store, outputs: OutputReader, path: str, own_run: RunName) -> None:
        self._store = store
        self._outputs = outputs
        self._path = path
        self._own_run = own_run
        self._database = sqlite3.connect(_IN_MEMORY)
        self._names_in = cache(lambda folder: set(store.volume.list(folder)))
        self._taken: dict[int, int] = {}  # a sparse set of output_refs, as pages of bits
        self._scanned: dict[bytes, int] = {}  # for each key, the place up to which all are taken
        self._logs: dict[int, int | None] = {}  # our numbers for the index's; None if it is gone
        try:
            self._open(path)
        except _UNUSABLE:
            self._rebuild()

    def take(self, wanted: Sequence[tuple[bytes, int]]) -> list[tuple[int, Result] | None]:
        """For each key and place, the attempt that succeeded and its result."""
        return self._ask(lambda: self._take_all(wanted))

    def knows(self, key: bytes) -> bool:
        """Whether an earlier run was given a task with this key."""
        query = "SELECT 1 FROM tasks WHERE key = ? LIMIT 1"
        return bool(self._ask(lambda: self._database.execute(query, (key,)).fetchone()))

    def close(self) -> None:
        self._database.close()

    def _ask(self, question: Callable[[], _T]) -> _T:
        try:
            return question()
        except _UNUSABLE:
            self._rebuild()
            return question()

    def _take_all(self, wanted: Sequence[tuple[bytes, int]]) -> list[tuple[int, Result] | None]:
        if self._empty:
            return [None] * len(wanted)
        with self._database:
            self._database.execute("BEGIN")
            exact = [self._database.execute(f"{_SELECT} = ?", pair).fetchone() for pair in wanted]
            if self._store.volume.pace_seconds:
                self._outputs.expect(self._output_ref(row) for row in exact if row)
            found = [self._take(row) if row else None for row in exact]
            # A task that only moved, because values were added before it, is still the same task.
            for position, (key, _) in enumerate(wanted):
                if not found[position] and not (exact[position] and exact[position][3] is None):
                    found[position] = self._take_any(key)
        return found

    def _take_any(self, key: bytes) -> tuple[int, Result] | None:
        query = f"{_SELECT} > ? ORDER BY place"
        for passed, row in enumerate(
            self._database.execute(query, (key, self._scanned.get(key, -1)))
        ):
            if passed:
                self._scanned[key] = row[0]
            if found := self._take(row):
                return found
        return None

    def _output_ref(self, row: _Row) -> int:
        """NO_OUTPUT if it has no success, or its log is gone."""
        *_, log, packed = row
        if log is None:
            return NO_OUTPUT
        if log not in self._logs:
            query = "SELECT path, salt FROM logs WHERE id = ?"
            path, salt = self._database.execute(query, (log,)).fetchone()
            folder, _, name = path.rpartition("/")
            exists = name in self._names_in(folder)
            self._logs[log] = self._outputs.log_number(path, salt) if exists else None
        if (own_number := self._logs[log]) is None:
            return NO_OUTPUT
        return self._outputs.output_ref(own_number, array("Q", packed))

    def _take(self, row: _Row) -> tuple[int, Result] | None:
        output_ref, (_, attempt, seconds, *_) = self._output_ref(row), row
        if output_ref == NO_OUTPUT or not self._outputs.is_readable(output_ref):
            return None
        page, bit = divmod(output_ref // _SHORTER_THAN_A_RESULT, 1024)
        taken = self._taken.get(page, 0)
        self._taken[page] = taken | 1 << bit
        return None if taken >> bit & 1 else (attempt, Result(None, 0, seconds, "", output_ref))

    def _rebuild(self) -> None:
        """In memory, since its disk may be full. The next run makes a new file."""
        with suppress(OSError):
            os.unlink(self._path)
        self._logs.clear()
        self._open(_IN_MEMORY)

    def _open(self, path: str) -> None:
        self._database.close()
        self._database = sqlite3.connect(path, timeout=600, isolation_level=None)
        self._database.executescript(
            f"PRAGMA synchronous = OFF; PRAGMA cache_size = -32000; {_SCHEMA}"
        )
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            runs = {run.folder: run for run in self._store.runs() if run != self._own_run}
            for run_id, folder in self._database.execute("SELECT id, folder FROM runs").fetchall():
                if folder not in runs:
                    self._database.execute("DELETE FROM runs WHERE id = ?", (run_id,))
                    self._forget(run_id)
            self._database.executemany("INSERT OR IGNORE INTO runs (folder) VALUES (?)", zip(runs))
            unfinished = "SELECT id, folder, journal, offset FROM runs WHERE NOT ended"
            for run_id, folder, number, offset in self._database.execute(unfinished).fetchall():
                self._catch_up(run_id, runs[folder], number, offset)
        self._empty = not self._database.execute("SELECT 1 FROM successes LIMIT 1").fetchone()

    def _forget(self, run_id: int) -> None:
        self._database.execute("DELETE FROM tasks WHERE run = ?", (run_id,))
        self._database.execute("DELETE FROM successes WHERE run = ?", (run_id,))

    def _catch_up(self, run_id: int, run: RunName, number: int, offset: int) -> None:
        ended, numbers = False, self._store.journals(run)
        # A later driver may have found a damaged journal, and given its numbers to other tasks.
        if number and numbers[-1:] != [number]:
            self._forget(run_id)
            number = 0
        for later in numbers:
            if later > number:
                number, offset = later, 0
            if later == number:
                for entry, end in journal.read(self._store.volume, run.journal(number), offset):
                    offset = end
                    ended = isinstance(entry, End)
                    if isinstance(entry, Tasks):
                        self._enlist(run_id, entry)
                    elif isinstance(entry, Attempts):
                        self._record(run_id, entry)
        self._database.execute(
            "UPDATE runs SET ended = ?, journal = ?, offset = ? WHERE id = ?",
            (ended, number, offset, run_id),
        )

    def _enlist(self, run_id: int, entry: Tasks) -> None:
        rows = (
            (
                entry.keys[n * KEY_BYTES : (n + 1) * KEY_BYTES],
                place,
                entry.time,
                run_id,
                entry.first + n,
            )
            for n, place in enumerate(entry.places)
        )
        self._database.executemany(_ENLIST, rows)

    def _record(self, run_id: int, entry: Attempts) -> None:
        self._database.executemany(
            "INSERT OR IGNORE INTO logs (path, salt) VALUES (?, ?)", entry.logs
        )
        query = "SELECT id FROM logs WHERE path = ? AND salt = ?"
        logs = [self._database.execute(query, log).fetchone()[0] for log in entry.logs]
        rows = (
            (run_id, a.task, a.attempt, a.seconds, logs[a.log], array("Q", a.offsets).tobytes())
            for a in entry.attempts
            if not a.cause
        )
        self._database.executemany(
            "INSERT OR IGNORE INTO successes VALUES (?, ?, ?, ?, ?, ?)", rows
        )
