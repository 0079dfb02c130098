"""Finds which of the folders in `files` a run has made, and which it was given."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from swath.store import journal
from swath.store.layout import RunName, Store
from swath.store.logs.outputs import OutputReader
from swath.store.logs.reader import Logs
from swath.store.volumes.volume import Volume

OUTPUT_FOLDER = re.compile(r"files/[0-9a-f]{2}/([0-9a-f]{16})-\d+")  # named after its execution
_NAMED = re.compile(rb"files/[0-9a-f]{2}/(?:[0-9a-f]{30}|[0-9a-f]{16}-\d+)")
_PIECE_BYTES = 4 * 1024 * 1024


def stored_folders(volume: Volume) -> list[str]:
    shards = [f"files/{name}" for name in volume.list("files") if re.fullmatch("[0-9a-f]{2}", name)]
    folders = (f"{shard}/{name}" for shard in shards for name in volume.list(shard))
    return [each for each in folders if re.fullmatch(r"files/../[0-9a-f]{16}[0-9a-f.-]+", each)]


def folders_by_execution(volume: Volume) -> dict[int, list[str]]:
    found = defaultdict(list)
    for folder in stored_folders(volume):
        if match := OUTPUT_FOLDER.fullmatch(folder):
            found[int(match[1], 16)].append(folder)
    return found


def executions_of(store: Store, run: RunName) -> set[int]:
    if not (claim := journal.read_claim(store, run)):
        return set()
    logs = Logs(store.volume, run, claim.salt, OutputReader(store.volume))
    return {event.writer.execution for event in logs.read_all()}


def output_folders(store: Store, runs: Collection[RunName]) -> dict[RunName, list[str]]:
    """Return the folders that each run's tasks made, whether the attempt won or not."""
    if not (made := folders_by_execution(store.volume)):  # so no log need be read
        return {run: [] for run in runs}
    return {
        run: [folder for each in executions_of(store, run) for folder in made.get(each, ())]
        for run in runs
    }


def input_folders(volume: Volume, run: RunName) -> Iterator[str]:
    """Yield the folders that a run's manifests name, also within a command."""
    for name in volume.list(run.folder):
        path = f"{run.folder}/{name}"
        size = volume.size(path) if name.startswith("manifest-") else 0
        for start in range(0, size, _PIECE_BYTES):
            yield from folders_named(volume.read(path, start, _PIECE_BYTES + 64))  # to cut no name


def folders_named(data: bytes) -> list[str]:
    return [name.decode() for name in _NAMED.findall(data)]
