"""This module has the table of a run's tasks, and the only code that changes a task's state.

`TRANSITIONS` lists every change, and `TaskTable.move` makes them. `state.run.RunState` says which
event is which move. A move from a state that the table does not list does nothing, so a task that
has ended ignores news that comes late or twice.

An open task also has one holder:

    a `TaskQueue` (waiting)  ->  an element (queued, running)  ->  none, once it has ended
       ^-----------------------------'  handed back, withdrawn, lost or retried

Two kinds wait with no holder: one that is known only from a journal, and so has no shape until a
source gives it again, and one whose attempt is set aside to be judged.

A task costs some fifty bytes, in pages that a driver drops once all their tasks have ended.
"""

from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from enum import Enum, IntEnum, auto
from functools import cached_property
from itertools import compress, count
from typing import NamedTuple

from msgspec import Struct

from swath.model.resources import Resources
from swath.model.tasks import ProcessInfo
from swath.state.arrays import Element

PAGE_SIZE = 1024


class TaskState(IntEnum):
    """A task is in one of these states. Those from `DONE` on are final, but for `RECOVER`."""

    WAITING = 0
    QUEUED = 1
    RUNNING = 2
    DONE = 3
    REUSED = 4
    FAILED = 5
    CANCELLED = 6

    @cached_property
    def word(self) -> str:
        return self.name.lower()


class Move(IntEnum):
    """A move is something that can happen to a task."""

    SUBMIT = 0
    START = auto()
    STOP = auto()
    RETURN = auto()
    SET_ASIDE = auto()
    SUCCEED = auto()
    REUSE = auto()
    FAIL = auto()
    CANCEL = auto()
    RECOVER = auto()


class Holder(Enum):
    """A move leaves a task with one of these holders."""

    SAME = auto()
    ELEMENT = auto()
    QUEUE = auto()
    NONE = auto()


OPEN = (TaskState.WAITING, TaskState.QUEUED, TaskState.RUNNING)
UNSUCCESSFUL = (TaskState.FAILED, TaskState.CANCELLED)

TRANSITIONS = {  # from, to, and who holds the task then
    Move.SUBMIT: (OPEN, TaskState.QUEUED, Holder.ELEMENT),
    Move.START: (OPEN, TaskState.RUNNING, Holder.SAME),
    Move.STOP: (OPEN, TaskState.WAITING, Holder.SAME),  # its element ended, for a cause yet unknown
    Move.RETURN: (OPEN, TaskState.WAITING, Holder.QUEUE),
    Move.SET_ASIDE: (OPEN, TaskState.WAITING, Holder.NONE),  # until its attempt is judged
    Move.SUCCEED: (OPEN, TaskState.DONE, Holder.NONE),
    Move.REUSE: (OPEN, TaskState.REUSED, Holder.NONE),
    Move.FAIL: (OPEN, TaskState.FAILED, Holder.NONE),
    Move.CANCEL: (OPEN, TaskState.CANCELLED, Holder.NONE),
    Move.RECOVER: (UNSUCCESSFUL, TaskState.DONE, Holder.NONE),  # a detached element ran again
}

# Enums are slow to look up, compare and index by, and every task makes several moves.
_STATES = tuple(TaskState)
_DONE = int(TaskState.DONE)
_SAME, _ELEMENT, _QUEUE = Holder.SAME, Holder.ELEMENT, Holder.QUEUE
_RULES = {move: (bytes(old), int(new), holder) for move, (old, new, holder) in TRANSITIONS.items()}


class Shape(Struct, frozen=True):
    """A shape is all that the plan knows of a task. Very many tasks share one."""

    process: ProcessInfo
    resources: tuple[Resources, ...]  # by attempt; the last repeats


class RetryState(NamedTuple):
    """This says how a task's next attempt is to be made, after those that it has had."""

    attempt: int = 1
    losses: int = 0
    apart: bool = False  # it died beside others, so it is not packed again
    largest_group: int = 0  # if not 0, it caps its next group, since the last died without a log


_UNTRIED = RetryState()


class TaskQueue:
    """A queue has the waiting tasks of one process that make the same request, or similar ones."""

    def __init__(
        self, process: ProcessInfo, resources: Resources, apart: bool, largest_group: int
    ) -> None:
        self.process = process
        self.resources = resources
        self.least = resources  # that any of its tasks asks for, if it has been joined with others
        self.apart = apart  # its tasks are not to be packed
        self.largest_group = largest_group
        self.oldest_at = self.newest_at = 0.0
        self.served_at = float("-inf")
        self.has_retries = False
        self.dealt = 0  # tasks that have left in this round, if it needs several arrays
        self._tasks = array("I")
        self._in_order = True
        self._removed: set[int] = set()

    @property
    def key(self) -> tuple[ProcessInfo, Resources, bool, int]:
        return self.process, self.resources, self.apart, self.largest_group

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

    def extend(self, newer: range) -> None:
        """Add tasks whose numbers follow that of the one that was added last."""
        self._tasks.extend(newer)

    def remove(self, task: int) -> None:
        self._removed.add(task)

    def take(self, count: int, now: float) -> "array[int]":
        """Remove the first tasks in source order, which must go straight into an array."""
        if self._removed or not self._in_order:
            self._tasks = array("I", sorted(self))
            self._removed.clear()
            self._in_order = True
        taken = self._tasks[:count]
        del self._tasks[:count]
        self.served_at = now
        return taken


class Counts(Struct):
    """This counts a process's tasks by state: those that a source has given, or the others."""

    process: str
    given: bool
    by_state: list[int]


class Page:
    """A page has the columns of neighbouring tasks."""

    def __init__(self) -> None:
        self.states = bytearray()
        self.indices = array("Q")  # within their processes
        self.counts: list[Counts] = []
        self.shapes: list[Shape | None] = []
        self.holders: list[Element | TaskQueue | None] = []
        self.unfinished = PAGE_SIZE  # rows yet to end, plus inherited ones yet to be given

    @cached_property
    def specs(self) -> tuple[list[object], "array[int]", "array[int]"]:
        """Return the columns in which a `SpecCache` keeps each spec's home, offset and length."""
        return [None] * PAGE_SIZE, array("Q", [0]) * PAGE_SIZE, array("Q", [0]) * PAGE_SIZE


class TaskTable:
    """The table knows each task's state and holder, by the number that it has in its run."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self.pages: dict[int, Page] = {}
        self.queues: dict[tuple[ProcessInfo, Resources, bool, int], TaskQueue] = {}
        self.counts: dict[tuple[str, bool], Counts] = {}
        self.retry_states: dict[int, RetryState] = {}  # of the few that have one
        self.has_varied_queue = False  # a new one that may be like another, until the plan looks
        self._length = 0
        self._finished_pages: list[int] = []

    def __len__(self) -> int:
        return self._length

    def add(self, process: str, indices: Sequence[int], *, given: bool) -> range:
        """Number new tasks, which wait. Unless `given`, they are known only from a journal."""
        first, counts = self._length, self._counts(process, given)
        counts.by_state[TaskState.WAITING] += len(indices)
        while (start := self._length - first) < len(indices):
            number, row = divmod(self._length, PAGE_SIZE)
            page = self.pages[number] = self.pages[number] if row else Page()
            part = indices[start : start + PAGE_SIZE - row]
            page.indices.extend(part)
            page.states += bytes(len(part))
            page.counts += [counts] * len(part)
            page.shapes += [None] * len(part)
            page.holders += [None] * len(part)
            page.unfinished += 0 if given else len(part)
            self._length += len(part)
        return range(first, self._length)

    def give(self, task: int, process: str, index: int) -> None:
        """Note that a source has given again a task that was known only from a journal."""
        page, row = self.find(task)
        page.counts[row].by_state[page.states[row]] -= 1
        page.counts[row] = self._counts(process, True)
        page.indices[row] = index
        page.counts[row].by_state[page.states[row]] += 1
        self._finish(page, task)

    def set_shapes(self, tasks: Iterable[int], shapes: Iterable[Shape]) -> None:
        """Say what these tasks ask for. Those that wait can then join a queue."""
        now = self._now()
        for task, shape in zip(tasks, shapes, strict=True):
            page, row = self.pages[task // PAGE_SIZE], task % PAGE_SIZE
            page.shapes[row] = shape
            if page.states[row] < _DONE and page.holders[row] is None:
                page.holders[row] = self._enqueue(task, shape, now)

    def set_shape(self, tasks: range, shape: Shape) -> None:
        """Do as `set_shapes` for tasks that have just been added, and are all alike."""
        if not tasks:
            return
        queue = self._enqueue(tasks[0], shape, self._now())
        queue.extend(tasks[1:])
        for page, rows in self.spans(tasks):
            page.shapes[rows] = [shape] * (rows.stop - rows.start)
            page.holders[rows] = [queue] * (rows.stop - rows.start)

    def spans(self, tasks: range) -> Iterator[tuple[Page, slice]]:
        """Yield each page that has some of these tasks, with their rows."""
        for first in range(
            tasks.start - tasks.start % PAGE_SIZE, tasks.stop if tasks else 0, PAGE_SIZE
        ):
            rows = slice(max(tasks.start - first, 0), min(tasks.stop - first, PAGE_SIZE))
            yield self.pages[first // PAGE_SIZE], rows

    def move(self, tasks: Iterable[int], move: Move, element: Element | None = None) -> None:
        """Make a transition. For `SUBMIT`, the tasks must have been taken from their queue."""
        sources, target, holder = _RULES[move]
        page_of, retry_states = self.pages.get, self.retry_states
        for task in tasks:
            page, row = page_of(task // PAGE_SIZE), task % PAGE_SIZE
            if page is None or (old := page.states[row]) not in sources:
                continue
            page.states[row], by_state = target, page.counts[row].by_state
            by_state[old] -= 1
            by_state[target] += 1
            if holder is _SAME:
                continue
            left, page.holders[row] = page.holders[row], element
            if type(left) is Element:
                left.held -= 1
            elif type(left) is TaskQueue and holder is not _ELEMENT:
                left.remove(task)
            if element:
                element.held += 1
            elif holder is _QUEUE and (shape := page.shapes[row]):
                page.holders[row] = self._enqueue(task, shape, self._now())
            elif old < _DONE <= target:
                if retry_states:
                    retry_states.pop(task, None)
                if page.unfinished > 1:  # as nearly always, which spares a call
                    page.unfinished -= 1
                else:
                    self._finish(page, task)

    def can_join(self, one: TaskQueue, other: TaskQueue, request: Resources) -> bool:
        """Say whether no third queue has that request. If one has, it takes them both in turn."""
        return self.queues.get((one.process, request, *one.key[2:]), one) in (one, other)

    def join(
        self, one: TaskQueue, other: TaskQueue, least: Resources, most: Resources
    ) -> TaskQueue:
        """Make one queue of two, which asks for `most`."""
        small, large = sorted((one, other), key=len)
        newest_at = max(small.newest_at, large.newest_at)
        for task in small:
            page, row = self.find(task)
            page.holders[row] = large
            large.add(task, newest_at)
        del self.queues[small.key], self.queues[large.key]
        large.least, large.resources = least, most
        large.oldest_at = min(small.oldest_at, large.oldest_at)
        large.has_retries |= small.has_retries
        return self.queues.setdefault(large.key, large)

    def drop_finished_pages(self) -> None:
        while self._finished_pages:
            del self.pages[self._finished_pages.pop()]

    def find(self, task: int) -> tuple[Page, int]:
        """Return a task's page and its row there."""
        return self.pages[task // PAGE_SIZE], task % PAGE_SIZE

    def state(self, task: int) -> TaskState:
        """Return a task's state. One whose page was dropped has ended, and counts as done."""
        page = self.pages.get(task // PAGE_SIZE)
        return _STATES[page.states[task % PAGE_SIZE] if page else _DONE]

    def holder(self, task: int) -> Element | None:
        page = self.pages.get(task // PAGE_SIZE)
        holder = page.holders[task % PAGE_SIZE] if page else None
        return holder if type(holder) is Element else None

    def held_by(self, element: Element, tasks: Iterable[int] | None = None) -> list[int]:
        """Return those of these tasks, or of its group, that are still the element's business."""
        tasks = element.tasks if tasks is None else tasks
        return [task for task in tasks if self.holder(task) is element] if element.held else []

    def has_all(self, element: Element, tasks: Sequence[int]) -> bool:
        """Say whether an element holds all of these tasks, of which none comes twice."""
        try:
            pages = self.pages
            holders = [pages[task // PAGE_SIZE].holders[task % PAGE_SIZE] for task in tasks]
        except LookupError:
            return False
        return holders.count(element) == len(set(tasks)) == len(tasks)

    def names(self, tasks: Iterable[int]) -> list[tuple[str, int]]:
        pages = self.pages
        return [
            (
                (page := pages[task // PAGE_SIZE]).counts[task % PAGE_SIZE].process,
                page.indices[task % PAGE_SIZE],
            )
            for task in tasks
        ]

    def shape(self, task: int) -> Shape | None:
        page = self.pages.get(task // PAGE_SIZE)
        return page.shapes[task % PAGE_SIZE] if page else None

    def name(self, task: int) -> tuple[str, int]:
        """Return a task's process, and its index there."""
        page, row = self.find(task)
        return page.counts[row].process, page.indices[row]

    def retry_state(self, task: int) -> RetryState:
        return self.retry_states.get(task, _UNTRIED)

    def in_states(self, states: Collection[TaskState]) -> Iterator[int]:
        wanted = bytes(state in states for state in range(256))
        for number, page in self.pages.items():
            yield from compress(count(number * PAGE_SIZE), page.states.translate(wanted))

    def total(self, *states: TaskState, given_only: bool = False) -> int:
        chosen = (each for each in self.counts.values() if each.given or not given_only)
        return sum(each.by_state[state] for each in chosen for state in states)

    def by_process(self, *, given_only: bool = False) -> dict[str, Counter[TaskState]]:
        """Count the tasks. With `given_only`, the others count just while an element has them."""
        found: dict[str, Counter[TaskState]] = {}
        for each in self.counts.values():
            for state in _STATES if each.given or not given_only else OPEN[1:]:
                if each.by_state[state]:
                    found.setdefault(each.process, Counter())[state] += each.by_state[state]
        return found

    def _counts(self, process: str, given: bool) -> Counts:
        return self.counts.setdefault((process, given), Counts(process, given, [0] * len(_STATES)))

    def _finish(self, page: Page, task: int) -> None:
        page.unfinished -= 1
        if not page.unfinished:
            self._finished_pages.append(task // PAGE_SIZE)

    def _enqueue(self, task: int, shape: Shape, now: float) -> TaskQueue:
        retry_state = self.retry_states.get(task)
        attempt, _, apart, largest_group = retry_state or _UNTRIED
        resources = shape.resources[min(attempt, len(shape.resources)) - 1]
        key = (shape.process, resources, apart, largest_group)
        queue = self.queues.get(key)
        if queue is None:
            queue = self.queues[key] = TaskQueue(*key)
            self.has_varied_queue |= shape.process.requests_vary
        queue.has_retries |= retry_state is not None
        queue.add(task, now)
        return queue
