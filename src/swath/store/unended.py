"""Finds what a run has finished since its driver died, without taking that run over."""

from collections import defaultdict
from collections.abc import Sequence

from swath.model.tasks import Result
from swath.state.tasks import TaskState
from swath.store import leases
from swath.store.history import History
from swath.store.index import Index
from swath.store.layout import Store
from swath.store.left_over import keyed_tasks


def unended_run(store: Store, stem: str, time: float) -> History | None:
    """Return the latest run of this work, if it is live or waits to be adopted."""
    for run in store.runs(stem)[-1:]:
        if leases.driver_status(store, run, time, leases.this_host()).life is not leases.Life.ENDED:
            return History(store, run, time)
    return None


class IndexWithUnended(Index):
    """This index also hands out the successes that are in one run's logs and in no journal yet."""

    def __init__(self, history: History, path: str) -> None:
        super().__init__(history.store, history.outputs, path, None)
        self._logged: defaultdict[bytes, list[tuple[int, Result]]] = defaultdict(list)
        for task, key in keyed_tasks(history.store, history.run):
            # A live driver may have journalled more tasks since the history was read.
            row = history.row(task) if task < len(history) else None
            if row and row.state is TaskState.DONE and row.result:
                self._logged[key].append((row.attempt, row.result))

    def take(self, wanted: Sequence[tuple[bytes, int]]) -> list[tuple[int, Result] | None]:
        found = super().take(wanted)
        return [each or self._logged_for(key) for each, (key, _) in zip(found, wanted, strict=True)]

    def _logged_for(self, key: bytes) -> tuple[int, Result] | None:
        successes = self._logged.get(key, ())
        return next((each for each in successes if self._take_once(each[1].output)), None)
