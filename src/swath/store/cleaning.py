"""Works out which runs may go and which files go with them, and then removes those."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from swath.formats import frames
from swath.model.errors import SwathError
from swath.state import entries
from swath.store import checkpoints, detached, journal, leases
from swath.store.conda import environments_in
from swath.store.layout import RunName, Store
from swath.store.leases import Life
from swath.store.run_files import OUTPUT_FOLDER, input_folders, output_folders, stored_folders
from swath.store.sizes import Extent, extent_of
from swath.store.volumes.volume import Volume

# All that swath writes in a run's folder, and in its folder of logs.
_RUNS_OWN = re.compile(
    r"logs|scratch|bin|jobs|segments|modules(-\d+)?\.zip(\.\w+)?|manifest-local|notices(\.\w+)?"
    r"|(journal|manifest|environment|cancel|stopped|failed|script|outgoing|driver)-\d+\b.*|\.nfs\w+"
)
_LOGS_OWN = re.compile(r".*\.(log|out|done)|segments|\.nfs\w+")


class Removal(NamedTuple):
    """A removal lists folders that go together, under the name that the user is shown."""

    name: str
    volume: Volume
    folders: list[str]
    extent: Extent


def refuse_other_folder(store: Store) -> None:
    if store.runs() and not store.exists():
        raise SwathError(
            f"{store} is not a store, so nothing is removed. Name the right one with --store."
        )


class Cleaning:
    """Plans the removal of the chosen runs, and spares those that are open, used or not swath's.

    The constructor only reads the store. `carry_out` removes.
    """

    def __init__(self, store: Store, chosen: Collection[RunName], time: float) -> None:
        self.kept: dict[RunName, str] = {}  # of the chosen, with the reason
        self.removals: list[Removal] = []
        self._store = store
        self._time = time
        self._journals = _journals_of(store)
        self._runs = list(self._journals)
        self._to_remove = set(chosen)
        refuse_other_folder(store)
        self._spare_the_foreign()
        self._spare_the_open()
        self._folders = output_folders(store, self._to_remove)
        self._spare_the_used()
        for run in sorted(self._to_remove):
            self._plan(run.exact, store.volume, [*self._folders[run], run.folder])
        if self._to_remove and not self._open:
            self._plan("shared files", store.volume, self._unneeded_shared_files())
        self._plan_checkpoints()
        if self._to_remove.issuperset(self._runs) and (made := environments_in(store.volume)):
            self._plan("conda environments", store.volume, made)
        if store.cache:
            all_go = self._to_remove.issuperset(self._runs)
            copies = store.cache.list("") if all_go else [run.folder for run in self._to_remove]
            self._plan("copies on this machine", store.cache, copies)

    @property
    def removed(self) -> list[RunName]:
        return sorted(self._to_remove)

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
        for run in self._to_remove:
            for number in now.get(run, ()):  # another cleaning may have been faster
                volume.remove(run.journal(number))
        if self._to_remove:
            store.renew_id()
        for removal in self.removals:
            for folder in removal.folders:
                removal.volume.remove_folder(folder)
        if self._to_remove:  # last, when there is room again
            store.withhold_names(self._to_remove)

    def _plan(self, name: str, volume: Volume, folders: list[str]) -> None:
        self.removals.append(Removal(name, volume, folders, extent_of(volume, folders)))

    def _plan_checkpoints(self) -> None:
        """Remove those of removed runs, those that were given up, and those with no key to find."""
        volume = self._store.volume
        homes = checkpoints.homes_in(volume)
        runs = checkpoints.runs_by_salt(self._store) if homes else {}
        # An open run whose claim cannot be read could own any.
        any_unknown = not self._open.issubset(runs.values())
        unusable = []
        for home in homes:
            standing = checkpoints.standing_of(volume, home)
            if standing.foreign:
                continue
            if not standing.owner:
                goes = runs.get(home.first_owner.salt) not in self._open
            elif run := runs.get(standing.owner.salt):
                goes = run in self._to_remove or not (home.key or run in self._open)
            else:
                goes = not any_unknown
            if goes:
                unusable.append(home.path)
        if unusable:
            # Each file once, though a link in its home leads to it too.
            parts = (f"{home}/{name}" for home in unusable for name in volume.list(home))
            extent = extent_of(volume, (each for each in parts if not each.endswith("/now")))
            self.removals.append(Removal("checkpoints", volume, unusable, extent))

    def _unneeded_shared_files(self) -> list[str]:
        """Return the gathered or sent inputs that no kept run needs. Any run may share these."""
        volume = self._store.volume
        owned = {folder for folders in self._folders.values() for folder in folders}
        others = set(stored_folders(volume)) - owned
        if keepers := set(self._runs) - self._to_remove:
            others = {folder for folder in others if not OUTPUT_FOLDER.fullmatch(folder)}
            others &= {folder for run in self._to_remove for folder in input_folders(volume, run)}
            others -= {folder for run in keepers if others for folder in input_folders(volume, run)}
        return sorted(others)

    def _spare(self, runs: Iterable[RunName], reason: str) -> list[RunName]:
        spared = sorted(self._to_remove.intersection(runs))
        self._to_remove.difference_update(spared)
        self.kept.update(dict.fromkeys(spared, reason))
        return spared

    def _spare_the_foreign(self) -> None:
        """Spare each run whose folder holds the user's own files, or is not a run's at all."""
        volume = self._store.volume
        for run in sorted(self._to_remove):
            names = [name for name in volume.list(run.folder) if not _RUNS_OWN.fullmatch(name)]
            logs = volume.list(run.logs)
            names += [f"logs/{name}" for name in logs if not _LOGS_OWN.fullmatch(name)]
            if logs and not self._journals.get(run) and not _has_records(volume, run, logs):
                names.append(f"logs/{logs[0]}")
            if names:
                self._spare([run], f"it holds {names[0]}, which swath did not put there")

    def _spare_the_open(self) -> None:
        here = leases.this_host()
        seen = {run: leases.driver_status(self._store, run, self._time, here) for run in self._runs}
        self._open = {
            run for run, each in seen.items() if each.journal and each.life is not Life.ENDED
        }
        for run, driver in seen.items():
            if driver.life is Life.DEAD and driver.journal:
                self._spare([run], "its driver is gone, but it may have jobs. Cancel it first")
            elif driver.life not in (Life.ENDED, Life.DEAD):
                self._spare([run], "it has not ended")
        for run, driver in seen.items():
            if driver.life in (Life.LIVE, Life.UNSURE) and (
                not driver.claim or driver.claim.reuses
            ):
                self._spare(self._runs, f"run {run} is live, and may yet reuse its results")
            elif driver.life is Life.DETACHED and (terms := detached.terms_of(self._store, run)):
                self._spare((RunName(*wait.run) for wait in terms.waits), f"run {run} waits for it")

    def _spare_the_used(self) -> None:
        keepers = [run for run in self._runs if run not in self._to_remove]
        while keepers and self._to_remove:
            keeper = keepers.pop()
            keepers += self._spare(self._used_by(keeper), f"run {keeper} uses its results")

    def _used_by(self, keeper: RunName) -> set[RunName]:
        volume = self._store.volume
        log_folders = {
            path.rpartition("/")[0]
            for number in self._store.journals(keeper)
            for entry, _ in journal.read(volume, keeper.journal(number))
            if isinstance(entry, entries.Attempts)
            for path, _ in entry.logs
        }
        inputs = set()
        if any(self._folders.values()):  # a stored file can be given to any task by its path
            inputs = set(input_folders(volume, keeper))
        return {
            run
            for run in self._to_remove
            if run.logs in log_folders or not inputs.isdisjoint(self._folders[run])
        }


def _has_records(volume: Volume, run: RunName, logs: Iterable[str]) -> bool:
    """Say whether the logs are swath's. A cleaning that was cut short leaves such a run."""
    starts = (volume.read(f"{run.logs}/{name}", 0, len(frames.MARKER)) for name in logs)
    return any(start == frames.MARKER for start in starts)


def _journals_of(store: Store) -> dict[RunName, list[int]]:
    return {run: store.journals(run) for run in store.runs()}
