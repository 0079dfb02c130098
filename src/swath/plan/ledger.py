"""Where every task stands, at a few bytes each, and what a failed attempt costs it.

A task is in exactly one place:

    waiting in a lane  ->  held by an element  ->  done
            ^-------------------'  handed back, withdrawn, lost or retried

A driver that adopts a run learns of tasks from the journal before its source gives them again.
Until then such a task has no shape, and is parked instead of waiting.
"""

from array import array
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from swath.formats.causes import Cause
from swath.model.resources import Resources
from swath.model.tasks import ProcessInfo, Result
from swath.plan.arrays import Element


class Shape(Struct, frozen=True):
    """All that the plan knows of a task. Very many tasks share one."""

    process: ProcessInfo
    resources: tuple[Resources, ...]  # by attempt; the last repeats


class RetryState(NamedTuple):
    attempt: int = 1
    losses: int = 0
    apart: bool = False  # it died beside others, so it is not packed again
    largest_group: int = 0  # if not 0: it may have killed a larger one, which left no log


_UNTRIED = RetryState()


class EndedAttempt(NamedTuple):
    """An attempt is over."""

    task: int
    attempt: int
    result: Result
    next: RetryState | None  # None if that was the last


class TaskQueue:
    """The waiting tasks that could share an array."""

    def __init__(
        self, process: ProcessInfo, resources: Resources, pack: int, largest_group: int
    ) -> None:
        self.process = process
        self.resources = resources
        self.pack = pack
        self.largest_group = largest_group
        self.oldest_at = self.newest_at = 0.0
        self.served_at = float("-inf")
        self.has_retries = False
        self.dealt = 0  # in the arrays so far of a top-up that needs more than one
        self._tasks = array("I")
        self._in_order = True
        self._removed: set[int] = set()

    def __len__(self) -> int:
        return len(self._tasks) - len(self._removed)

    def __iter__(self) -> Iterator[int]:
        return (task for task in self._tasks if task not in self._removed)

    def add(self, task: int, now: float) -> None:
        if not len(self):
            self.oldest_at = now
        self.newest_at = now
        if task in self._removed:
            self._removed.remove(task)
            return
        if self._tasks and task < self._tasks[-1]:
            self._in_order = False
        self._tasks.append(task)

    def remove(self, task: int) -> None:
        self._removed.add(task)

    def take(self, count: int, now: float) -> "array[int]":
        """The first tasks in source order."""
        if self._removed or not self._in_order:
            self._tasks = array("I", sorted(self))
            self._removed.clear()
            self._in_order = True
        taken = self._tasks[:count]
        del self._tasks[:count]
        self.served_at = now
        return taken


class TaskTable:
    def __init__(self, most_losses: int) -> None:
        self.lanes: dict[
            tuple[ProcessInfo, Resources, int, int], TaskQueue
        ] = {}  # none is empty for long
        self.verdicts: list[EndedAttempt] = []
        self.open = 0  # tasks that the source has given and that are not done
        self._most_losses = most_losses
        self._shapes: list[Shape | None] = []
        self._holders: list[Element | None] = []
        self._done = bytearray()
        self._standings: dict[int, RetryState] = {}
        self._unjudged: dict[int, Result] = {}

    def __len__(self) -> int:
        return len(self._done)

    @property
    def waiting(self) -> int:
        return sum(map(len, self.lanes.values()))

    def new_task(self) -> int:
        self._shapes.append(None)
        self._holders.append(None)
        self._done.append(False)
        return len(self._done) - 1

    def claim(self, task: int, shape: Shape, now: float) -> None:
        self._shapes[task] = shape
        self.open += 1
        if not self._holders[task]:
            self._lane(task, shape).add(task, now)
        if task in self._unjudged:
            self.fail(task, self._unjudged.pop(task), now)

    def shape(self, task: int) -> Shape | None:
        return self._shapes[task]

    def standing(self, task: int) -> RetryState:
        return self._standings.get(task, _UNTRIED)

    def is_done(self, task: int) -> bool:
        return bool(self._done[task])

    def holder(self, task: int) -> Element | None:
        return self._holders[task]

    def hold(self, element: Element) -> None:
        """The tasks must have left their lane."""
        for task in element.tasks:
            if holder := self._holders[task]:
                holder.held -= 1
            self._holders[task] = element
        element.held = len(element.tasks)

    def give_back(self, task: int, now: float, standing: RetryState | None = None) -> None:
        self._let_go(task)
        if standing:
            self._standings[task] = standing
        if shape := self._shapes[task]:
            self._lane(task, shape).add(task, now)

    def close(self, task: int) -> None:
        """Done, wherever it was."""
        self.open -= self._shapes[task] is not None
        self._let_go(task)
        self._done[task] = True
        self._standings.pop(task, None)
        self._unjudged.pop(task, None)

    def succeed(self, task: int, attempt: int, result: Result) -> None:
        self.verdicts.append(EndedAttempt(task, attempt, result, None))
        self.close(task)

    def retry_for_free(self, task: int, result: Result, now: float, *, apart: bool = False) -> None:
        """An attempt was cut short through no known fault of the task's."""
        standing = self.standing(task)
        self._retry(task, result, standing._replace(apart=apart or standing.apart), now)

    def suspect(self, task: int, result: Result, largest_group: int, now: float) -> None:
        """It or another of its group was at fault, and smaller groups will tell which."""
        self._retry(task, result, self.standing(task)._replace(largest_group=largest_group), now)

    def fail(self, task: int, result: Result, now: float) -> None:
        shape = self._shapes[task]
        if not shape:  # how many retries it has is not known yet
            self._let_go(task)
            self._unjudged[task] = result
            return
        standing = self.standing(task)
        attempt, losses = standing.attempt, standing.losses
        if result.cause is Cause.LOST and losses < self._most_losses:
            self._retry(task, result, standing._replace(losses=losses + 1), now)
        elif result.cause is not Cause.LOST and attempt <= shape.process.settings.retries:
            self._retry(task, result, standing._replace(attempt=attempt + 1), now)
        else:
            self.verdicts.append(EndedAttempt(task, attempt, result, None))
            self.close(task)

    def _retry(self, task: int, result: Result, standing: RetryState, now: float) -> None:
        self.verdicts.append(EndedAttempt(task, self.standing(task).attempt, result, standing))
        self.give_back(task, now, standing)
        if shape := self._shapes[task]:
            self._lane(task, shape).has_retries = True

    def _let_go(self, task: int) -> None:
        if holder := self._holders[task]:
            holder.held -= 1
            self._holders[task] = None
        elif shape := self._shapes[task]:
            self._lane(task, shape).remove(task)

    def _lane(self, task: int, shape: Shape) -> TaskQueue:
        attempt, _, apart, largest_group = self._standings.get(task, _UNTRIED)
        resources = shape.resources[min(attempt, len(shape.resources)) - 1]
        key = (shape.process, resources, 1 if apart else shape.process.settings.pack, largest_group)
        lane = self.lanes.get(key)
        if lane is None:
            lane = self.lanes[key] = TaskQueue(*key)
        return lane
