"""Works out which runs may go and which files go with them, and then removes those."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from swath.model.errors import StoreError, SwathError
from swath.store import claims, detached, journal
from swath.store.claims import Life
from swath.store.logs import Logs
from swath.store.outputs import Outputs
from swath.store.store import RunName, Store
from swath.store.volume import Volume

_OUTPUT = re.compile(r"files/[0-9a-f]{2}/([0-9a-f]{16})-\d+")  # named after its execution
_OUTPUT_IN_A_MANIFEST = re.compile(_OUTPUT.pattern.encode())
_PIECE_BYTES = 4 * 1024 * 1024


class Extent(NamedTuple):
    files: int
    size: int


class Removal(NamedTuple):
    run: RunName | None  # None for the files that all runs shared
    folders: list[str]
    extent: Extent


def extent_of(volume: Volume, paths: Iterable[str]) -> Extent:
    files = size = 0
    unvisited = list(paths)
    while unvisited:
        path, names = unvisited.pop(), []
        with suppress(StoreError):  # it is no folder
            names = volume.list(path)
        unvisited += (f"{path}/{name}" for name in names)
        with suppress(StoreError):  # it is an empty folder
            if not names:
                size += volume.size(path)
                files += 1
    return Extent(files, size)


def ended_before(store: Store, run: RunName, time: float) -> bool:
    """For a run that has not ended: whether it was last heard of before then."""
    numbers = store.journals(run)
    last = journal.read_last(store.volume, run.journal(numbers[-1])) if numbers else []
    timed = journal.End | journal.Detached | journal.Beat | journal.Claim
    return all(entry.time < time for entry in last if isinstance(entry, timed))


def output_folders(store: Store, runs: Collection[RunName]) -> dict[RunName, list[str]]:
    """The folders in `files` that each run's tasks made, whether their attempt won or not."""
    by_execution = defaultdict(list)
    for folder in _stored_folders(store.volume):
        if match := _OUTPUT.fullmatch(folder):
            by_execution[int(match[1], 16)].append(folder)
    return {
        run: [folder for each in _executions(store, run) for folder in by_execution.get(each, ())]
        if by_execution
        else []
        for run in runs
    }


class Cleaning:
    def __init__(self, store: Store, chosen: Collection[RunName], time: float) -> None:
        self.kept: dict[RunName, str] = {}  # of the chosen, with the reason
        self.removals: list[Removal] = []
        self._store = store
        self._time = time
        self._journals = _journals_of(store)
        self._runs = list(self._journals)
        self._doomed = set(chosen)
        self._spare_the_open()
        self._folders = output_folders(store, self._doomed)
        self._spare_the_used()
        for run in sorted(self._doomed):
            self._plan(run, [*self._folders[run], run.folder])
        if self._doomed and self._doomed.issuperset(self._runs):
            owned = {folder for removal in self.removals for folder in removal.folders}
            if shared := [each for each in _stored_folders(store.volume) if each not in owned]:
                self._plan(None, shared)

    def carry_out(self) -> None:
        if not self.removals:
            return
        store, volume = self._store, self._store.volume
        now = _journals_of(store)
        if newcomers := [run for run in now if now[run] != self._journals.get(run)]:
            raise SwathError(
                f"run {min(newcomers)} has just changed, so nothing is removed. Try again."
            )
        # First what makes their results known, so that no later run is promised what is going.
        for run in self._doomed:
            for number in now[run]:
                volume.remove(run.journal(number))
        store.renew_id()
        for removal in self.removals:
            for folder in removal.folders:
                volume.remove_folder(folder)
            if removal.run and store.desk is not volume:
                store.desk.remove_folder(removal.run.folder)

    def _plan(self, run: RunName | None, folders: list[str]) -> None:
        self.removals.append(Removal(run, folders, extent_of(self._store.volume, folders)))

    def _spare(self, runs: Iterable[RunName], reason: str) -> list[RunName]:
        spared = sorted(self._doomed.intersection(runs))
        self._doomed.difference_update(spared)
        self.kept.update(dict.fromkeys(spared, reason))
        return spared

    def _spare_the_open(self) -> None:
        here = claims.this_host()
        seen = {run: claims.glance(self._store, run, self._time, here) for run in self._runs}
        for run, glance in seen.items():
            if glance.life is Life.DEAD and glance.journal:
                self._spare([run], "its driver is gone, but it may have jobs. Cancel it first")
            elif glance.life not in (Life.ENDED, Life.DEAD):
                self._spare([run], "it has not ended")
        for run, glance in seen.items():
            if glance.life in (Life.LIVE, Life.UNSURE) and (
                not glance.claim or glance.claim.reuses
            ):
                self._spare(self._runs, f"run {run} is live, and may yet reuse its results")
            elif glance.life is Life.DETACHED and (terms := detached.terms_of(self._store, run)):
                self._spare((RunName(*wait.run) for wait in terms.waits), f"run {run} waits for it")

    def _spare_the_used(self) -> None:
        keepers = [run for run in self._runs if run not in self._doomed]
        while keepers and self._doomed:
            keeper = keepers.pop()
            keepers += self._spare(self._used_by(keeper), f"run {keeper} uses its results")

    def _used_by(self, keeper: RunName) -> set[RunName]:
        volume = self._store.volume
        log_folders = {
            path.rpartition("/")[0]
            for number in self._store.journals(keeper)
            for entry, _ in journal.read(volume, keeper.journal(number))
            if isinstance(entry, journal.Attempts)
            for path, _ in entry.logs
        }
        inputs = set()
        if any(self._folders.values()):  # a stored file can be given to any task by its path
            inputs = {path.decode() for path in _outputs_named_in_manifests(volume, keeper)}
        return {
            run
            for run in self._doomed
            if run.logs in log_folders or not inputs.isdisjoint(self._folders[run])
        }


def _journals_of(store: Store) -> dict[RunName, list[int]]:
    return {run: store.journals(run) for run in store.runs()}


def _stored_folders(volume: Volume) -> list[str]:
    shards = [f"files/{name}" for name in volume.list("files") if re.fullmatch("[0-9a-f]{2}", name)]
    folders = (f"{shard}/{name}" for shard in shards for name in volume.list(shard))
    return [each for each in folders if re.fullmatch(r"files/../[0-9a-f]{16}[0-9a-f.-]+", each)]


def _executions(store: Store, run: RunName) -> set[int]:
    if not (claim := journal.read_claim(store.volume, run.journal(1))):
        return set()
    logs = Logs(store.volume, run, claim.salt, Outputs(store.volume))
    return {event.writer.execution for event in logs.read_all()}


def _outputs_named_in_manifests(volume: Volume, run: RunName) -> Iterator[bytes]:
    for name in volume.list(run.folder):
        path = f"{run.folder}/{name}"
        for start in range(
            0, volume.size(path) if name.startswith("manifest-") else 0, _PIECE_BYTES
        ):
            data = volume.read(path, start, _PIECE_BYTES + 64)  # so that none lies across a cut
            yield from (match[0] for match in _OUTPUT_IN_A_MANIFEST.finditer(data))
