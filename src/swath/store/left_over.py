"""Finds the tasks that an earlier run had and this run has not reused, with their origins."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from swath.model.tasks import KEY_BYTES, NO_OUTPUT
from swath.state.entries import Attempts, Entry, Tasks
from swath.store import journal
from swath.store.layout import RunName, Store
from swath.store.logs.outputs import OutputReader
from swath.store.origins import OriginReader, Recorded


class LeftOver(NamedTuple):
    """This is a task of an earlier run, which a task that has to run now may stand in for."""

    key: bytes
    place: int
    output: int  # of its success, or NO_OUTPUT if it had none
    recorded: Recorded | None  # None if a release ran it that kept no origins


def left_over(
    store: Store,
    run: RunName,
    process: str,
    outputs: OutputReader,
    is_reused: Callable[[int], bool],
) -> Iterator[LeftOver]:
    """Yield the run's tasks of one process, but for those whose output `is_reused`."""
    runs = {each.logs: each for each in store.runs()}
    by_maker: defaultdict[RunName | None, dict[bytes, tuple[int, int]]] = defaultdict(dict)
    for key, place, output in _tasks_of(store, run, process, outputs):
        if output == NO_OUTPUT:
            by_maker[run][key] = place, output
        elif not is_reused(output):
            (log, _), _ = outputs.place(output)
            by_maker[runs.get(log.rpartition("/")[0])][key] = place, output
    by_maker.pop(None, None)  # `swath clean` has removed that run
    for maker, tasks in by_maker.items():
        assert maker
        reader = OriginReader(maker)
        for entry in _entries(store, maker):
            if isinstance(entry, Tasks) and entry.process == process:
                reader.note(entry)
                is_wanted = not tasks.keys().isdisjoint(_keys(entry))
                for recorded in reader.read(entry) if is_wanted else ():
                    if found := tasks.pop(recorded.key, None):
                        yield LeftOver(recorded.key, *found, recorded)
        yield from (LeftOver(key, *found, None) for key, found in tasks.items())


def keyed_tasks(store: Store, run: RunName) -> Iterator[tuple[int, bytes]]:
    """Yield the number and the key of each of a run's tasks."""
    for entry in _entries(store, run):
        if isinstance(entry, Tasks):
            yield from enumerate(_keys(entry), entry.first)


def _tasks_of(
    store: Store, run: RunName, process: str, outputs: OutputReader
) -> Iterator[tuple[bytes, int, int]]:
    """Yield each task's key, place and output."""
    unfinished: dict[int, tuple[bytes, int]] = {}
    for entry in _entries(store, run):
        if isinstance(entry, Tasks) and entry.process == process:
            unfinished.update(enumerate(zip(_keys(entry), entry.places, strict=True), entry.first))
        elif isinstance(entry, Attempts) and unfinished:
            logs = [outputs.log_number(*log) for log in entry.logs]
            for each in entry.attempts:
                if not each.cause and (task := unfinished.pop(each.task, None)):
                    yield *task, outputs.output_ref(logs[each.log], each.offsets)
    yield from ((*task, NO_OUTPUT) for task in unfinished.values())


def _entries(store: Store, run: RunName) -> Iterator[Entry]:
    for number in store.journals(run):
        yield from (entry for entry, _ in journal.read(store.volume, run.journal(number)))


def _keys(entry: Tasks) -> list[bytes]:
    return [entry.keys[at : at + KEY_BYTES] for at in range(0, len(entry.keys), KEY_BYTES)]
