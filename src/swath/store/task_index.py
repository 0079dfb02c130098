"""Finds one task of a run, with its origin and its spec, without reading the whole run.

Each run that `swath why` meets gets a SQLite file beside the index of keys. It is only a cache of
the run's journals, logs and manifests.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cache, lru_cache
from typing import Any, BinaryIO, NamedTuple

from msgspec import msgpack, structs

from swath.formats.manifest import Header, ManifestError, Slice
from swath.formats.spec import Spec, decode
from swath.model.origins import Input, Origin, unpack
from swath.model.tasks import KEY_BYTES, Record
from swath.state.entries import Attempts, End, Intent, Tasks
from swath.store import journal
from swath.store.history import open_stored
from swath.store.layout import RunName, Store
from swath.store.logs.outputs import OutputReader
from swath.store.logs.reader import Logs
from swath.store.overview import cache_name
from swath.store.usage import attempts_in
from swath.transport.private import private_folder

_VERSION = "tasks-2"
_SCHEMA = """
PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF; PRAGMA cache_size = -64000;
CREATE TABLE logs (id INTEGER PRIMARY KEY, path TEXT, salt INTEGER);
CREATE TABLE tasks (
    task INTEGER PRIMARY KEY, process TEXT, source_index INTEGER, key BLOB, place INTEGER,
    batch INTEGER);
CREATE TABLE batches (id INTEGER PRIMARY KEY, end INTEGER, origins BLOB, shared INTEGER);
CREATE TABLE shared (id INTEGER PRIMARY KEY, origin BLOB);
CREATE TABLE joined (key BLOB PRIMARY KEY, origin BLOB);
CREATE TABLE intents (array INTEGER PRIMARY KEY, intent BLOB);
CREATE TABLE specs (task INTEGER PRIMARY KEY, array INTEGER, element INTEGER, offset INTEGER);
CREATE TABLE winners (task INTEGER PRIMARY KEY, log INTEGER, offset INTEGER);
CREATE TABLE successes (
    log INTEGER, offset INTEGER, task INTEGER, attempt INTEGER, host TEXT, job TEXT, started REAL,
    seconds REAL, chunks BLOB, PRIMARY KEY (log, offset)) WITHOUT ROWID;
"""
_INDEXES = """
CREATE INDEX by_path ON logs (path);
CREATE INDEX by_key ON tasks (key); CREATE INDEX by_place ON tasks (process, place);
"""
# CROSS keeps SQLite to this order of tables, in which it scans none.
_WINNERS = """
SELECT {}, path, salt, offset
FROM tasks CROSS JOIN winners USING (task) CROSS JOIN logs ON logs.id = log
"""
_SUCCESS = """
SELECT task, process, source_index, attempt, host, job, started, seconds, chunks
FROM logs CROSS JOIN successes ON log = logs.id CROSS JOIN tasks USING (task)
WHERE path = ? AND salt = ? AND offset = ?
"""


class Success(NamedTuple):
    """A success is the attempt at a task that gave its result."""

    task: int
    process: str
    source_index: int
    attempt: int
    host: str
    job: str
    started: float
    seconds: float
    offsets: list[int]  # of its records


class TaskIndex:
    """Answers questions about the tasks of one run. Those of an ended run are indexed only once."""

    def __init__(self, store: Store, run: RunName) -> None:
        self._store = store
        self._run = run
        self._path = f"{private_folder()}/{cache_name(store, run, _VERSION)}.sqlite"
        self._unpack = lru_cache(64)(self._unpacked)
        self._slice = lru_cache(16)(self._open_slice)
        self._database = (
            sqlite3.connect(self._path) if os.path.exists(self._path) else self._build_anew()
        )

    def success_at(self, record: Record) -> Success | None:
        for *fields, chunks in self._ask(_SUCCESS, *record):
            return Success._make([*fields, [*msgpack.decode(chunks), record.offset]])
        return None

    def with_key(self, key: bytes) -> list[tuple[int, Record]]:
        """Return the tasks with this key that succeeded or were reused, the latest first."""
        rows = self._ask(_WINNERS.format("task") + "WHERE key = ? ORDER BY task DESC", key)
        return [(task, Record(*rest)) for task, *rest in rows]

    def of_process(self, process: str, place: int | None, most: int | None) -> list[Record]:
        """Return the results of a process's task at this place, or else of its first tasks."""
        query = _WINNERS.format("max(task)") + "WHERE process = ? AND place BETWEEN ? AND ?"
        places = (0, 2**63 - 1) if place is None else (place, place)
        rows = self._ask(f"{query} GROUP BY place LIMIT ?", process, *places, most or -1)
        return [Record(*rest) for _, *rest in rows]

    def origins(self, task: int) -> list[Origin]:
        """Return what a task shares with its process, and then its own. Early runs have neither."""
        query = "SELECT batch, end, shared FROM tasks JOIN batches ON id = batch WHERE task = ?"
        for batch, end, shared in self._ask(query, task):
            own = self._unpack("SELECT origins FROM batches WHERE id = ?", batch)
            if end - task <= len(own):
                query = "SELECT origin FROM shared WHERE id = ?"
                return [*self._unpack(query, shared), own[task - end]]
        return []

    def joined_from(self, key: bytes) -> list[Input] | None:
        """Return the members of the joined file with this key, if there is one."""
        origins = self._unpack("SELECT origin FROM joined WHERE key = ?", key)
        return origins[0].inputs if origins else None

    def submitted(self, task: int) -> tuple[Intent, Header, Spec] | None:
        """Return a task as it was last submitted, unless its manifest is damaged."""
        for array, element, offset in self._ask(
            "SELECT array, element, offset FROM specs WHERE task = ?", task
        ):
            with suppress(ManifestError):
                intent, file, group = self._slice(array, element)
                file.seek(offset)
                if (entry := group.next_entry()).task == task:
                    return intent, group.header, decode(entry.spec)
        return None

    def _open_slice(self, array: int, element: int) -> tuple[Intent, BinaryIO, Slice]:
        ((data,),) = self._ask("SELECT intent FROM intents WHERE array = ?", array)
        intent = msgpack.decode(data, type=Intent)
        file = open_stored(self._store.volume, intent.manifest)
        return intent, file, Slice(file, intent.offset, element)

    def _unpacked(self, query: str, value: object) -> list[Origin]:
        return [origin for (data,) in self._ask(query, value) for origin in unpack(data)]

    def _ask(self, query: str, *values: object) -> list[Any]:
        try:
            return self._database.execute(query, values).fetchall()
        except sqlite3.DatabaseError:
            self._database = self._build_anew()
            return self._database.execute(query, values).fetchall()

    def _build_anew(self) -> sqlite3.Connection:
        """Build it in memory if the run can still change, or if the disk is full."""
        store, run, draft = self._store, self._run, f"{self._path}.{os.getpid()}"
        last = journal.read_last(store, run, max(store.journals(run), default=1))
        if last and isinstance(last[-1], End):
            try:
                with suppress(OSError, sqlite3.Error):
                    os.makedirs(os.path.dirname(draft), 0o700, exist_ok=True)
                    with closing(sqlite3.connect(draft)) as database:
                        _Builder(store, run, database).build()
                    os.rename(draft, self._path)
                    return sqlite3.connect(self._path)
            finally:
                with suppress(OSError):
                    os.unlink(draft)
        _Builder(store, run, database := sqlite3.connect(":memory:")).build()
        return database


class _Builder:
    """Fills an empty database in one pass over a run's journals, manifests and logs."""

    def __init__(self, store: Store, run: RunName, database: sqlite3.Connection) -> None:
        self._store = store
        self._run = run
        self._database = database
        self._shared: dict[str, int] = {}  # the latest, by process
        self._log_id = cache(lambda log: self._add("logs", None, *log))

    def build(self) -> None:
        store, run = self._store, self._run
        self._database.executescript(_SCHEMA)
        for number in store.journals(run):
            for entry, _ in journal.read(store.volume, run.journal(number)):
                if isinstance(entry, Tasks) and entry.keys:
                    self._add_tasks(entry)
                elif isinstance(entry, Attempts):
                    self._add_winners(entry)
                elif isinstance(entry, Intent):
                    without_groups = msgpack.encode(structs.replace(entry, groups=[]))
                    self._add("intents", entry.array, without_groups)
                    self._add_all("specs", 4, self._specs(entry))
        if claim := journal.read_claim(store, run):
            self._add_all("successes", 9, self._successes(claim.salt))
        self._database.executescript(_INDEXES)

    def _add_tasks(self, entry: Tasks) -> None:
        process, batch = entry.process, None
        if origins := entry.origins:
            if origins.shared:
                self._shared[process] = self._add("shared", None, origins.shared)
            self._add_all("joined", 2, iter(origins.joined.items()))
            end = entry.first + len(entry.indices)
            batch = self._add("batches", None, end, origins.tasks, self._shared.get(process))
        keys = (entry.keys[at : at + KEY_BYTES] for at in range(0, len(entry.keys), KEY_BYTES))
        tasks = enumerate(zip(entry.indices, keys, entry.places, strict=True), entry.first)
        self._add_all("tasks", 6, ((task, process, *rest, batch) for task, rest in tasks))

    def _add_winners(self, entry: Attempts) -> None:
        logs = list(map(self._log_id, entry.logs))
        won = (each for each in entry.attempts if each.offsets and not each.cause)
        self._add_all("winners", 3, ((each.task, logs[each.log], each.offsets[-1]) for each in won))

    def _specs(self, intent: Intent) -> Iterator[tuple[int, ...]]:
        file = open_stored(self._store.volume, intent.manifest)
        for element in range(len(intent.groups)):
            with suppress(ManifestError):
                group = Slice(file, intent.offset, element)
                for _ in range(group.count):
                    offset = file.tell()
                    yield group.next_entry().task, intent.array, element, offset

    def _successes(self, salt: int) -> Iterator[tuple[object, ...]]:
        outputs = OutputReader(self._store.volume)
        for used in attempts_in(Logs(self._store.volume, self._run, salt, outputs)):
            if used.succeeded and used.output:
                log, (*chunks, offset) = outputs.place(used.output)
                where = (used.element.host, used.element.job) if used.element else ("", "")
                figures = used.task, used.attempt, *where, used.started, used.seconds
                yield self._log_id(log), offset, *figures, msgpack.encode(chunks)

    def _add(self, table: str, *row: object) -> int:
        return self._database.execute(_insert(table, len(row)), row).lastrowid or 0

    def _add_all(self, table: str, columns: int, rows: Iterator[tuple[object, ...]]) -> None:
        self._database.executemany(_insert(table, columns), rows)


def _insert(table: str, columns: int) -> str:
    # A later driver may have found a damaged journal, and given its numbers to other tasks.
    return f"INSERT OR REPLACE INTO {table} VALUES ({', '.join('?' * columns)})"
