"""Removes a run's temporary files beside the driver's loop, but none that another run uses."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from swath.model.errors import StoreError
from swath.model.faults import explaining_faults
from swath.store.leases import Lease
from swath.store.other_runs import OtherRuns, Success
from swath.store.run_files import OUTPUT_FOLDER

_AT_A_TIME = 4


class Removals:
    """Takes the stored outputs that the run needs no more. A failure only leaves a file."""

    def __init__(self, lease: Lease, say: Callable[[str], None]) -> None:
        self._volume = volume = lease.store.volume
        self._outputs = lease.outputs
        self._others = OtherRuns(lease.store, lease.run)
        self._say = say
        self._pool = ThreadPoolExecutor(_AT_A_TIME, "swath-remove")
        self._names_in = cache(lambda folder: set(volume.list(folder)))
        self._spared: list[tuple[Success, str, bool]] = []
        self._failure: StoreError | None = None

    def add(self, output: int, path: str, may_be_gone: bool) -> None:
        (log, _), offsets = self._outputs.place(output)
        with explaining_faults("cannot remove temporary files"):
            self._pool.submit(self._remove, (log, offsets[-1]), path, may_be_gone)

    def close(self, *, finish: bool) -> None:
        self._pool.shutdown(cancel_futures=not finish)
        self._others.look_again()
        spared, self._spared = self._spared, []
        for each in spared if finish else ():  # the other run may have ended meanwhile
            self._remove(*each)
        if self._failure:
            self._say(f"a temporary file stays until the next run: {self._failure}")

    def _remove(self, success: Success, path: str, may_be_gone: bool) -> None:
        if not (home := OUTPUT_FOLDER.match(path)) or ".." in path.split("/"):
            return
        shard, _, name = home[0].rpartition("/")
        try:
            # A rerun finds that all are gone with a listing of each shard, however many they are.
            if may_be_gone and name not in self._names_in(shard):
                return
            if self._others.user_of(success):
                self._spared.append((success, path, may_be_gone))
                return
            self._volume.remove_folder(path)
            if path != home[0]:  # in a bucket, a file is no folder
                self._volume.remove(path)
        except StoreError as error:
            self._failure = error
