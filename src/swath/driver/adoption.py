"""Adoption: rebuilds the plan from the journals of a run's earlier drivers.

Only what those drivers decided is replayed. What their elements did is read from the logs again,
like any news, and the plan ignores what it already knows.
"""

from collections import defaultdict
from functools import cached_property

from swath.driver.context import Context
from swath.driver.jobs import Jobs
from swath.model.tasks import KEY_BYTES, Result
from swath.plan.arrays import Array, Withdrawal
from swath.plan.ledger import RetryState
from swath.store import journal


class Adoption:
    """The tasks of earlier drivers, until the source gives them again."""

    def __init__(self) -> None:
        self.finished: dict[int, tuple[int, Result, bool]] = {}  # attempt, result, whether reused
        self._by_identity: dict[tuple[bytes, int], int] = {}

    def __bool__(self) -> bool:
        return bool(self._by_identity)

    def take(self, key: bytes, place: int) -> int | None:
        """The number of the same task, or else of an equal one that stood elsewhere."""
        task = self._by_identity.pop((key, place), None)
        if task is not None:
            return task
        places = self._places.get(key)
        while task is None and places:
            task = self._by_identity.pop((key, places.pop()), None)
        return task

    def knows(self, key: bytes) -> bool:
        """Whether an earlier driver was given a task with this key, which may still be untaken."""
        return key in self._places

    def replay(self, context: Context, jobs: Jobs) -> None:
        store, run = context.site.store, context.lease.run
        for number in store.journals(run):
            if number < context.lease.number:
                for entry, _ in journal.read(store.volume, run.journal(number)):
                    self._apply(entry, context, jobs)

    @cached_property
    def _places(self) -> dict[bytes, list[int]]:
        places = defaultdict(list)
        for key, place in self._by_identity:
            places[key].append(place)
        return places

    def _apply(self, entry: journal.Entry, context: Context, jobs: Jobs) -> None:
        plan, now = context.plan, context.clock.now()
        match entry:
            case journal.Tasks():
                _know_tasks(context, entry.first + len(entry.indices))
                for n, place in enumerate(entry.places):
                    key = entry.keys[n * KEY_BYTES : (n + 1) * KEY_BYTES]
                    self._by_identity[key, place] = entry.first + n
            case journal.Intent():
                _know_tasks(context, 1 + max(map(max, entry.groups)))
                shape = (entry.resources, entry.pack, entry.throttle, entry.guessed)
                array = Array(entry.array, entry.process, entry.groups, *shape, now)
                plan.inherit(array, max(0, context.clock.time() - entry.time))
                jobs.tags[entry.array] = entry.tag
                context.checked[entry.array] = entry.checked
            case journal.Accepted() if entry.array in plan.arrays:
                jobs.ids[entry.array] = entry.job
                plan.arrays[entry.array].accepted = True
            case journal.Refused() if entry.array in plan.arrays:
                plan.drop(plan.arrays[entry.array], now)
            case journal.Withdrawing() if entry.array in plan.arrays:
                plan.arrays[entry.array].withdrawal = Withdrawal.ASKED
            case journal.Withdrawn() if entry.array in plan.arrays:
                plan.withdrawn(plan.arrays[entry.array], entry.elements, now)
            case journal.Died():
                for number, index in entry.elements:
                    if element := plan.element(number, index):
                        plan.retire(element, now)
            case journal.Attempts():
                for attempt in entry.attempts:
                    _know_tasks(context, attempt.task + 1)
                    if attempt.next:
                        plan.ledger.give_back(attempt.task, now, RetryState(*attempt.next))
                    else:
                        plan.ledger.close(attempt.task)
                        result = context.outputs.result(entry, attempt)
                        self.finished[attempt.task] = attempt.attempt, result, entry.reused


def _know_tasks(context: Context, count: int) -> None:
    for _ in range(count - len(context.indices)):
        context.new_task(0)
