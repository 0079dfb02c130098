"""This module finds which tasks of a new detached run have succeeded in earlier runs."""

from collections.abc import Iterator, Sequence
from contextlib import closing

from swath.driver.intake import TASKS_AT_A_TIME
from swath.model.errors import SwathError
from swath.model.tasks import KEY_BYTES, Task
from swath.sites.base import Site
from swath.state import entries
from swath.state.run import EndedAttempt, RunState
from swath.store import journal, leases
from swath.store.index import Index, index_path
from swath.store.layout import RunName, Store
from swath.store.logs.outputs import OutputReader
from swath.store.receipts import add_receipts
from swath.store.replay import attempts_entry


class Reused:
    """These are the earlier successes that stand for tasks of a detached run, by their numbers."""

    def __init__(self, site: Site, tasks: Sequence[Task]) -> None:
        self._outputs = OutputReader(site.store.volume)
        self._verdicts: dict[int, EndedAttempt] = {}
        if tasks and tasks[0].reuse and site.store.runs():
            self._look_up(site.store, tasks)
            _refuse_if_under_way(site, {task.key for task in tasks if task.index not in self})

    def __contains__(self, task: int) -> bool:
        return task in self._verdicts

    def __len__(self) -> int:
        return len(self._verdicts)

    def enter(self, numbers: Sequence[int], state: RunState, lease: leases.Lease) -> None:
        """Give those of these tasks that are reused their verdicts, and receipts for followers."""
        if verdicts := [self._verdicts[number] for number in numbers if number in self]:
            state.end_attempts(verdicts)
            lease.journal.add(attempts_entry(state.take_ended(), self._outputs))
            add_receipts(lease.store.volume, lease.run, [each.task for each in verdicts])

    def _look_up(self, store: Store, tasks: Sequence[Task]) -> None:
        with closing(Index(store, self._outputs, index_path(store), None)) as index:
            for first in range(0, len(tasks), TASKS_AT_A_TIME):
                wanted = [(each.key, each.place) for each in tasks[first : first + TASKS_AT_A_TIME]]
                for number, found in enumerate(index.take(wanted), first):
                    if found:
                        self._verdicts[number] = EndedAttempt(number, *found, reused=True)


def _refuse_if_under_way(site: Site, keys: set[bytes]) -> None:
    for run in site.store.runs() if keys else ():
        driver = leases.driver_status(site.store, run, site.clock.time(), leases.this_host())
        if driver.life is not leases.Life.ENDED and not keys.isdisjoint(_keys_of(site.store, run)):
            wait = f"Wait for it with `swath wait {run}`, or end" if not driver.is_lost else "End"
            raise SwathError(
                f"run {run} has some of these tasks and has not ended, so they could run twice. "
                f"{wait} it with `swath cancel {run}`."
            )


def _keys_of(store: Store, run: RunName) -> Iterator[bytes]:
    for number in store.journals(run):
        for entry, _ in journal.read(store.volume, run.journal(number)):
            keys = entry.keys if isinstance(entry, entries.Tasks) else b""
            yield from (keys[at : at + KEY_BYTES] for at in range(0, len(keys), KEY_BYTES))
