"""Measures how much of the disk each run takes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from swath.model.tasks import make_key
from swath.store import overview, run_files
from swath.store.layout import RunName, Store
from swath.store.volumes.volume import Volume

_MOST_MEASURED_AGAIN = 1000  # folders of outputs in one run; the size of more is remembered


class Extent(NamedTuple):
    """An extent counts files and their bytes."""

    files: int
    size: int  # that removing them would free
    linked: int  # the bytes of those with another hard link, such as a published one


class _Remembered(msgspec.Struct, frozen=True):
    """This is what a host remembers of a run's files, for as long as its journals stay the same."""

    executions: set[int]
    folders: bytes  # a hash of the names of those that were measured
    extent: Extent


def total(extents: Iterable[Sequence[int]]) -> Extent:
    return Extent(*map(sum, zip((0, 0, 0), *extents, strict=True)))


def extent_of(volume: Volume, paths: Iterable[str]) -> Extent:
    return total(volume.measure(list(paths)))


def extents_of_runs(
    store: Store, runs: Mapping[RunName, overview.Overview]
) -> dict[RunName, Extent]:
    """Measure each run's own folder, with the files that its tasks made."""
    volume, found = store.volume, {}
    unclaimed = run_files.folders_by_execution(volume)
    for run, own in zip(runs, volume.measure([run.folder for run in runs]), strict=True):
        has_ended = runs[run].end is not None
        outputs = _extent_of_outputs(store, run, has_ended, unclaimed) if unclaimed else (0, 0, 0)
        found[run] = total([own, outputs])
    return found


def _extent_of_outputs(
    store: Store, run: RunName, has_ended: bool, unclaimed: dict[int, list[str]]
) -> Extent:
    name = overview.cache_name(store, run, "size")
    known = overview.recall(name, _Remembered) if has_ended else None
    executions = known.executions if known else run_files.executions_of(store, run)
    folders = sorted(folder for each in executions for folder in unclaimed.pop(each, ()))
    names = make_key("\0".join(folders).encode())
    if known and known.folders == names and len(folders) > _MOST_MEASURED_AGAIN:
        return known.extent
    now = _Remembered(executions, names, extent_of(store.volume, folders))
    if has_ended and now != known:
        overview.remember(name, now)
    return now.extent
