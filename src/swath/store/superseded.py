"""Works out which stored files only superseded runs have used, and then removes those.

A workflow is the runs that share a name. A run is superseded once a later run of its workflow has
done all the work. Its journals and logs stay, so a file that is needed after all is made again.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby

from swath.formats.log import Stream
from swath.model.errors import StoreError
from swath.state import entries
from swath.state.tasks import TaskState
from swath.store import journal, leases, run_files, turns
from swath.store.cleaning import Removal, refuse_other_folder
from swath.store.history import History
from swath.store.layout import RunName, Store
from swath.store.leases import Life
from swath.store.other_runs import OtherRuns, Success, reused_in
from swath.store.sizes import Extent, extent_of

_SHARED = "shared files"


class Superseded:
    """Plans the removal of the chosen runs' stored files, but for those that a current run uses.

    The constructor only reads the store. `carry_out` removes.
    """

    removed: Collection[RunName] = ()  # no run goes whole

    def __init__(self, store: Store, chosen: Collection[RunName], time: float) -> None:
        refuse_other_folder(store)
        self.kept: dict[RunName, str] = {}  # of the chosen that are not the latest, with the reason
        self.removals: list[Removal] = []
        self._store = store
        self._time = time
        self._runs = store.runs()
        here = leases.this_host()
        seen = {run: leases.driver_status(store, run, time, here) for run in self._runs}
        self._open = {run for run in seen if seen[run].journal and seen[run].life is not Life.ENDED}
        self._successes: dict[str, Success] = {}  # that made each folder, unless its attempt lost
        if old := [run for run in self._superseded(chosen) if run in chosen]:
            self._plan(old)

    def carry_out(self) -> None:
        others, planned, self.removals = OtherRuns(self._store), self.removals, []
        for removal in planned:
            if removal.name == _SHARED and self._store.runs() != self._runs:
                continue  # a new run may have found them, and would not say so
            spared = set()
            for folder in removal.folders:
                if (success := self._successes.get(folder)) and others.user_of(success):
                    spared.add(folder)
                else:
                    removal.volume.remove_folder(folder)
            if spared:
                left = extent_of(removal.volume, spared)
                gone = Extent(*(a - b for a, b in zip(removal.extent, left, strict=True)))
                removal = removal._replace(extent=gone)
            self.removals.append(removal)

    def _superseded(self, chosen: Collection[RunName]) -> Iterator[RunName]:
        stems = {run.stem for run in chosen}
        for stem, named in groupby(self._runs, lambda run: run.stem):
            if len(runs := list(named)) < 2 or stem not in stems:
                continue
            runs.sort(key=partial(turns.latest_turn, self._store), reverse=True)
            if not (runs := list(filter(self._is_workflow, runs))):
                continue
            latest, *earlier = runs
            shortfall = self._shortfall(latest)
            reason = f"the later run {latest} {shortfall}"
            for run in earlier:
                if not shortfall and run not in self._open:
                    yield run
                    continue
                if run in chosen:
                    self.kept[run] = reason if shortfall else "it has not ended"
                shortfall = shortfall and self._shortfall(run)

    def _entries(self, run: RunName) -> Iterator[entries.Entry]:
        for number in self._store.journals(run):
            yield from (entry for entry, _ in journal.read(self._store.volume, run.journal(number)))

    def _is_workflow(self, run: RunName) -> bool:
        telling = (e for e in self._entries(run) if isinstance(e, entries.Graph | entries.Tasks))
        return isinstance(next(telling, None), entries.Graph)

    def _shortfall(self, run: RunName) -> str:
        """Say why a run has not shown all that its workflow needs, or return nothing."""
        if run in self._open:
            return "has not ended"
        history = History(self._store, run, self._time)
        if history.is_partial:
            return "ran only a part, with --until"
        if history.state != "finished":
            return f"was {history.state}"
        return "" if history.went_well else "had failures"

    def _plan(self, old: list[RunName]) -> None:
        volume = self._store.volume
        current = set(self._runs).difference(old)
        reused = set(self._reused_by(current))
        # A stored file can also be given to any task by its path.
        needed = {folder for run in current for folder in run_files.input_folders(volume, run)}
        made = run_files.output_folders(self._store, old)
        for run in old:
            needed.update(self._needed_for(run, reused, bool(made[run])))
        plans = {run.exact: made[run] for run in sorted(old)}
        if not self._open:
            given = {folder for run in old for folder in run_files.input_folders(volume, run)}
            plans[_SHARED] = [each for each in given if not run_files.OUTPUT_FOLDER.fullmatch(each)]
        for name, folders in plans.items():
            if unused := sorted(set(folders) - needed):
                self.removals.append(Removal(name, volume, unused, extent_of(volume, unused)))

    def _reused_by(self, runs: Iterable[RunName]) -> Iterator[Success]:
        for run in filter(self._is_workflow, runs):
            for entry in self._entries(run):
                if isinstance(entry, entries.Attempts):
                    yield from reused_in(entry)

    def _needed_for(self, run: RunName, reused: set[Success], has_outputs: bool) -> Iterator[str]:
        """Yield the folders that a run's reused tasks made or took. Note who made the others."""
        history, tasks = History(self._store, run, self._time), set()
        for row in history.tasks(TaskState.DONE):
            assert row.result
            (log, _), offsets = history.outputs.place(row.result.output)
            success, folders = (log, offsets[-1] if offsets else 0), []
            with suppress(StoreError):  # no run can reuse a damaged record
                record = history.outputs.read(row.result.output, Stream.FILES)
                folders = run_files.folders_named(b"".join(record)) if has_outputs else []
            if success in reused:
                tasks.add(row.task)
                yield from folders
            else:
                self._successes.update(dict.fromkeys(folders, success))
        for entry in history.manifest_entries(tasks):
            yield from run_files.folders_named(entry.spec)
