"""This module finds and closes detached runs, and marks any run or task to be cancelled."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from swath.state import entries
from swath.store import journal
from swath.store.layout import RunName, Store

# The submitter writes the first journal. Whoever first sees that all is over writes the verdicts.
_VERDICTS = 2


def terms_of(store: Store, run: RunName) -> entries.Detached | None:
    last = journal.read_last(store, run)
    return last[-1] if last and isinstance(last[-1], entries.Detached) else None


def write_verdicts(store: Store, run: RunName, verdicts: list[entries.Entry]) -> bool:
    """Close a run. Return False if a rival has closed it, whose verdicts then stand."""
    path = run.journal(_VERDICTS)
    known = journal.read(store.volume, path) if _VERDICTS in store.journals(run) else ()
    if is_open := not any(isinstance(entry, entries.End) for entry, _ in known):
        store.volume.replace(path, b"".join(map(journal.encode, verdicts)))
    return is_open


def followers(store: Store, run: RunName) -> list[RunName]:
    """Return the runs that need its success, however indirectly, the most distant first."""
    direct: dict[RunName, list[RunName]] = {}
    for other in store.runs():
        terms = terms_of(store, other)
        for wait in terms.waits if terms else ():
            direct.setdefault(RunName(*wait.run), []).append(other)
    found = [run]
    for each in found:
        found += direct.pop(each, ())
    return list(dict.fromkeys(reversed(found[1:])))


def is_end_awaited(store: Store, run: RunName) -> bool:
    """Say whether another run is to start when this one has ended, however it does."""
    everyones = (terms_of(store, other) for other in store.runs())
    return any(terms and run in terms.after_any for terms in everyones)


def ask_to_cancel(store: Store, run: RunName, driver: int) -> None:
    """Leave a mark that names a journal, so that it does not stop a later driver."""
    store.volume.create(f"{run.folder}/cancel-{driver}", [])


class Asked(NamedTuple):
    """This is what `swath cancel` has asked of one driver."""

    to_stop: bool
    tasks: list[int]  # to cancel, by their numbers in the run


def ask_to_cancel_tasks(store: Store, run: RunName, driver: int, tasks: Iterable[int]) -> None:
    for task in tasks:
        store.volume.create(f"{run.folder}/cancel-{driver}-{task}", [])


def forget_asking(store: Store, run: RunName, driver: int, tasks: Iterable[int]) -> None:
    """Remove the marks of these tasks. A driver does so to show that it has heard."""
    for task in tasks:
        store.volume.remove(f"{run.folder}/cancel-{driver}-{task}")


def asked_of(store: Store, run: RunName, driver: int) -> Asked:
    names = store.volume.list(run.folder)
    marks = filter(None, map(re.compile(f"cancel-{driver}-([0-9]+)").fullmatch, names))
    return Asked(f"cancel-{driver}" in names, [int(mark[1]) for mark in marks])
