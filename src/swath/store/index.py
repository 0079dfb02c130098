"""The index finds earlier successes by key. It is a cache of the journals, and can be rebuilt.

It lives in this host's temporary space, because SQLite on a shared filesystem loses data.
For each key and place the latest run that was given the task has the last word.
"""

import os
import sqlite3
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import TypeVar

from swath.model.tasks import KEY_BYTES, NO_OUTPUT, Result
from swath.state.entries import Attempts, Claim, End, Tasks
from swath.store import journal, turns
from swath.store.layout import RunName, Store
from swath.store.logs.outputs import OutputReader
from swath.transport.private import private_folder

_SCHEMA_VERSION = 3
_IN_MEMORY = ":memory:"
_UNUSABLE = (sqlite3.Error, TypeError, ValueError, OverflowError)  # SQLite checks no row's content
_SCHEMA = """
CREATE TABLE IF NOT EXISTS runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, folder TEXT UNIQUE, ended INTEGER DEFAULT 0,
    journal INTEGER DEFAULT 0, offset INTEGER DEFAULT 0);
CREATE TABLE IF NOT EXISTS logs (
    id INTEGER PRIMARY KEY, path TEXT, salt INTEGER, UNIQUE (path, salt));
CREATE TABLE IF NOT EXISTS tasks (
    key BLOB, place INTEGER, turn REAL, run INTEGER, task INTEGER,
    PRIMARY KEY (key, place)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS successes (
    run INTEGER, task INTEGER, attempt INTEGER, seconds REAL, log INTEGER, offsets BLOB,
    PRIMARY KEY (run, task)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS processes (
    name TEXT, run INTEGER, turn REAL, PRIMARY KEY (name, run)) WITHOUT ROWID;
"""
_ENLIST = """
INSERT INTO tasks (key, place, turn, run, task) VALUES (?, ?, ?, ?, ?)
ON CONFLICT (key, place)
DO UPDATE SET turn = excluded.turn, run = excluded.run, task = excluded.task
WHERE excluded.turn >= turn
"""
# A whole batch is put in `wanted`, and answered by one join.
_WANTED = "CREATE TEMP TABLE wanted (key BLOB, place INTEGER)"
_JOIN = """
SELECT wanted.rowid - 1, tasks.place, attempt, seconds, log, offsets
FROM wanted CROSS JOIN tasks ON tasks.key = wanted.key AND tasks.place {}
LEFT JOIN successes USING (run, task) ORDER BY wanted.rowid
"""
_AT_THAT_PLACE = _JOIN.format("= wanted.place")
_AT_NEXT_PLACES = _JOIN.format(
    "IN (SELECT place FROM tasks WHERE key = wanted.key AND place > wanted.place "
    "ORDER BY place LIMIT ?)"
)
_T = TypeVar("_T")
_Row = tuple[int, int, int, float, int | None, bytes]  # it begins with its position in the batch
_Success = tuple[int, Result]
_SHORTER_THAN_A_RESULT = 64  # bytes, so that output_refs stay distinct when divided by it


def index_path(store: Store) -> str:
    # The host's name, in case TMPDIR is shared after all.
    return f"{private_folder()}/{store.id}-{os.uname().nodename}-{_SCHEMA_VERSION}.sqlite"


class Index:
    """An index hands out each success once, so that equal tasks in a run each get their own."""

    def __init__(
        self, store: Store, outputs: OutputReader, path: str, own_run: RunName | None
    ) -> None:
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

    def take(self, wanted: Sequence[tuple[bytes, int]]) -> list[_Success | None]:
        """Return, for each key and place, the attempt that succeeded and its result."""
        return self._ask(lambda: self._take_all(wanted))

    def knows(self, key: bytes) -> bool:
        """Say whether an earlier run was given a task with this key."""
        query = "SELECT 1 FROM tasks WHERE key = ? LIMIT 1"
        return bool(self._ask(lambda: self._database.execute(query, (key,)).fetchone()))

    def runs_with(self, process: str) -> list[RunName]:
        """Return the earlier runs that were given tasks of this process, the latest first."""
        query = (
            "SELECT folder FROM processes JOIN runs ON id = run WHERE name = ? ORDER BY turn DESC"
        )
        rows = self._ask(lambda: self._database.execute(query, (process,)).fetchall())
        return [self._runs[folder] for (folder,) in rows if folder in self._runs]

    def is_taken(self, output_ref: int) -> bool:
        page, bit = divmod(output_ref // _SHORTER_THAN_A_RESULT, 1024)
        return bool(self._taken.get(page, 0) >> bit & 1)

    def close(self) -> None:
        self._database.close()

    def _ask(self, question: Callable[[], _T]) -> _T:
        try:
            return question()
        except _UNUSABLE:
            self._rebuild()
            return question()

    def _take_all(self, wanted: Sequence[tuple[bytes, int]]) -> list[_Success | None]:
        found: list[_Success | None] = [None] * len(wanted)
        if self._empty:
            return found
        rows = self._join(_AT_THAT_PLACE, wanted)
        if self._store.volume.pace_seconds:
            self._outputs.expect(map(self._output_ref, rows))
        for row in rows:
            found[row[0]] = self._take(row)
        if all(found):
            return found
        # A task that only moved, because values were added before it, is still the same task.
        unsuccessful = {row[0] for row in rows if row[4] is None}
        missing: dict[bytes, list[int]] = {}
        for position in reversed(range(len(wanted))):
            if not found[position] and position not in unsuccessful:
                missing.setdefault(wanted[position][0], []).append(position)
        for position, success in self._take_moved(missing):
            found[position] = success
        return found

    def _take_moved(self, missing: dict[bytes, list[int]]) -> Iterator[tuple[int, _Success]]:
        """Give the positions that want each key its untaken successes, from any place."""
        after = {key: self._scanned.get(key, -1) for key in missing}
        most = 1 + max(map(len, missing.values()), default=0)
        while asked := list(after.items()):
            after = {}
            for n, group in groupby(self._join(_AT_NEXT_PLACES, asked, most), itemgetter(0)):
                key, rows = asked[n][0], sorted(group)
                for row in rows:
                    if not missing[key]:
                        break
                    if len(rows) > 1:
                        self._scanned[key] = row[1]
                    if success := self._take(row):
                        yield missing[key].pop(), success
                if missing[key] and len(rows) == most:
                    after[key] = rows[-1][1]
            most *= 2

    def _join(self, query: str, wanted: Sequence[tuple[bytes, int]], *limit: int) -> list[_Row]:
        with self._database:
            self._database.execute("BEGIN")
            self._database.execute("DELETE FROM wanted")
            self._database.executemany("INSERT INTO wanted VALUES (?, ?)", wanted)
            return self._database.execute(query, limit).fetchall()

    def _output_ref(self, row: _Row) -> int:
        """Return NO_OUTPUT if the row has no success, or its log is gone."""
        log, packed = row[4], row[5]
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

    def _take(self, row: _Row) -> _Success | None:
        output_ref = self._output_ref(row)
        attempt, seconds = row[2:4]
        if output_ref == NO_OUTPUT or not self._take_once(output_ref):
            return None
        return attempt, Result(None, 0, seconds, "", output_ref)

    def _take_once(self, output_ref: int) -> bool:
        if not self._outputs.is_readable(output_ref):
            return False
        page, bit = divmod(output_ref // _SHORTER_THAN_A_RESULT, 1024)
        taken = self._taken.get(page, 0)
        self._taken[page] = taken | 1 << bit
        return not taken >> bit & 1

    def _rebuild(self) -> None:
        """Rebuild it in memory, since its disk may be full. The next run makes a new file."""
        with suppress(OSError):
            os.unlink(self._path)
        self._logs.clear()
        self._open(_IN_MEMORY)

    def _open(self, path: str) -> None:
        self._database.close()
        self._database = sqlite3.connect(path, timeout=600, isolation_level=None)
        self._database.executescript(
            "PRAGMA synchronous = OFF; PRAGMA cache_size = -32000; PRAGMA temp_store = MEMORY;"
            f"{_SCHEMA} {_WANTED}"
        )
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            runs = {run.folder: run for run in self._store.runs() if run != self._own_run}
            self._runs = runs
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
        self._database.execute("DELETE FROM processes WHERE run = ?", (run_id,))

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
                turn = turns.turn_of(journal.read_claim(self._store, run, number)) if offset else 0
                for entry, end in journal.read(self._store.volume, run.journal(number), offset):
                    offset = end
                    ended = isinstance(entry, End)
                    if isinstance(entry, Claim):
                        turn = turns.turn_of(entry)
                    elif isinstance(entry, Tasks):
                        self._enlist(run_id, entry, turn or entry.time)
                    elif isinstance(entry, Attempts):
                        self._record(run_id, entry)
        self._database.execute(
            "UPDATE runs SET ended = ?, journal = ?, offset = ? WHERE id = ?",
            (ended, number, offset, run_id),
        )

    def _enlist(self, run_id: int, entry: Tasks, turn: float) -> None:
        rows = (
            (
                entry.keys[n * KEY_BYTES : (n + 1) * KEY_BYTES],
                place,
                turn,
                run_id,
                entry.first + n,
            )
            for n, place in enumerate(entry.places)
        )
        self._database.executemany(_ENLIST, rows)
        self._database.execute(
            "INSERT OR REPLACE INTO processes VALUES (?, ?, ?)", (entry.process, run_id, turn)
        )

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
