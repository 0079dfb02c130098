"""This module keeps what `swath wrap` knows of its jobs, and gives out ids that never repeat.

A run's book is a series of frames, each with a JSON list of records. Ids come in blocks, and a run
claims one by creating a file that holds its own name.
"""

import json
import os
import random
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from swath.formats import frames
from swath.model.errors import StoreError
from swath.store.layout import RunName, Store

_CLAIMS = "job-ids"
_BLOCK = 10_000
# Real Slurm's ids end below these. A store starts at random, so that two rarely share an id.
_FIRST_BLOCKS = range(10_000, 100_000)


class JobBook:
    """This is the book of one run."""

    def __init__(self, store: Store, run: RunName) -> None:
        self._store = store
        self._volume = store.volume
        self._run = run
        self._next = self._end = 0
        self._seen = {run.folder}

    def new_ids(self, count: int) -> int:
        """Return the first of that many ids in a row."""
        while self._end - self._next < count:
            self._volume.make_folder(_CLAIMS)
            claimed = map(int, filter(str.isdecimal, self._volume.list(_CLAIMS)))
            block = max(claimed, default=random.choice(_FIRST_BLOCKS)) + 1
            if self._volume.create(f"{_CLAIMS}/{block}", [os.fsencode(self._run.folder)]):
                self._next = self._next if self._end == block * _BLOCK else block * _BLOCK
                self._end = (block + 1) * _BLOCK
        self._next += count
        return self._next - count

    def add(self, records: list[list[Any]]) -> None:
        frame = frames.frame(json.dumps(records).encode(), 0)
        self._volume.append(f"{self._run.folder}/jobs", [frame], sync=False)

    def own(self) -> Iterator[list[Any]]:
        return self._read(self._run.folder)

    def of_earlier_runs(self) -> Iterator[list[Any]]:
        """Yield the records of the other runs with this one's name."""
        for run in self._store.runs(self._run.stem):
            yield from self._read_once(run.folder)

    def of_run_with(self, job: int) -> Iterator[list[Any]]:
        """Yield the records of the run that gave out an id, unless they have been read."""
        with suppress(StoreError):
            yield from self._read_once(os.fsdecode(self._volume.read(f"{_CLAIMS}/{job // _BLOCK}")))

    def install(self, programs: Mapping[str, bytes]) -> str:
        """Write the run's look-alike commands where nodes see them, and return their folder."""
        folder = f"{self._run.folder}/bin"
        self._volume.make_folder(folder)
        self.add([])  # by which one look-alike srun knows another
        for name, text in programs.items():
            self._volume.replace(f"{folder}/{name}", text)
            os.chmod(path := self._volume.locate(f"{folder}/{name}"), 0o700)
            if not os.access(path, os.X_OK) or os.pathsep in path:
                raise StoreError(f"{path} cannot be run from a PATH. Give another --store.")
        return self._volume.locate(folder)

    def _read_once(self, folder: str) -> Iterator[list[Any]]:
        if folder not in self._seen:
            self._seen.add(folder)
            yield from self._read(folder)

    def _read(self, folder: str) -> Iterator[list[Any]]:
        if "jobs" in self._volume.list(folder):
            for _, body in frames.scan(self._volume.read(f"{folder}/jobs"), 0):
                yield from json.loads(body)
