"""This module says how far an element's request may grow beyond that of one task.

The backend reads what limits it can. The others are learnt from refusals, whose words are never
parsed. The plan enlarges three things: the time, the tasks side by side, and the array. Each in
turn is cut back, deeper at every refusal. One that is refused even at its least was not the fault,
or not the only one, so it gets one more chance while the next is cut.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct, structs

from swath.model.jobs import Caps, Limits, QueueTimes
from swath.model.resources import Resources

ReadCaps = Callable[[Resources], Caps | None]  # see `Backend.caps`
Place = tuple[str | None, str | None, tuple[str, ...]]

_DEEPEST_CUT = 2**20
_LEAST_SECONDS = 60.0  # no site allows less, and an element needs time to start


def place_of(resources: Resources) -> Place:
    """Return the parts of a request that choose which of the site's limits apply."""
    return resources.queue, resources.account, resources.cluster_options


class Asked(NamedTuple):
    """This is what an array asked for, beside what one of its tasks needs."""

    task: Resources
    request: Resources  # of each element
    pack: int
    size: int
    refusals: int  # that had been learnt from by then


class _Part(Enum):
    TIME = auto()
    PACK = auto()
    SIZE = auto()


class _Learnt(Struct):
    """Refusals have shown this about one place."""

    refusals: int = 0
    time: float | None = None
    side_by_side: Resources | None = None
    size: int | None = None
    suspect: _Part | None = None
    divisor: int = 1
    cleared: set[_Part] = set()
    only_one_task: bool = False  # until that shows whether the place takes any request at all

    def lower(self, asked: Asked, grown: list[_Part]) -> None:
        if self.suspect and self.suspect not in (*grown, *self.cleared):
            self.cleared.add(self.suspect)
            self._bound(self.suspect, None)
        part = min(grown, key=lambda part: part in self.cleared)
        self.divisor = 2 * self.divisor if part is self.suspect else 2
        self.suspect = part
        self.refusals += 1
        self._bound(part, asked)

    def _bound(self, part: _Part, asked: Asked | None) -> None:
        if part is _Part.TIME:
            self.time = asked and max(
                asked.task.time or 0, (asked.request.time or 0) / self.divisor
            )
        elif part is _Part.PACK:
            self.side_by_side = asked and asked.task.side_by_side(asked.pack // self.divisor or 1)
        else:
            self.size = asked and (asked.size // self.divisor or 1)


class SiteCaps:
    """This joins the caps that one pool's backend has read with those that refusals have shown."""

    def __init__(self, limits: Limits, read: ReadCaps = lambda _: None) -> None:
        self._limits = limits
        self._read = read
        self._known: dict[Resources, Caps] = {}
        self._learnt: defaultdict[Place, _Learnt] = defaultdict(_Learnt)

    def known(self, task: Resources) -> Caps:
        """Return what the backend says of a task's request."""
        if task not in self._known:
            times = self._limits.queues.get(task.queue, QueueTimes())
            self._known[task] = self._read(task) or Caps(times.default, times.most)
        return self._known[task]

    def time(self, task: Resources) -> float:
        """Return the most time for an element. A task's own time is for the scheduler to refuse."""
        learnt = self._learnt[place_of(task)]
        tried = _LEAST_SECONDS if learnt.only_one_task else learnt.time or math.inf
        most = min(self.known(task).time or math.inf, max(tried, _LEAST_SECONDS))
        return max(task.time or 0, most)

    def pack(self, task: Resources) -> int | None:
        """Return the most such tasks that an element may ask for at once, if there is a limit."""
        caps, learnt = self.known(task), self._learnt[place_of(task)]
        counts = [tasks_within(task, caps.cpus, caps.memory, caps.gpus)]
        if most := task if learnt.only_one_task else learnt.side_by_side:
            counts.append(tasks_within(task, *amounts(most)))
        return min(filter(None, counts), default=None)

    def leaves_time(self, task: Resources, request: Resources) -> bool:
        """Say whether a larger request may still have the task's time, as core-hours are capped."""
        alone, packed = (
            self.known(structs.replace(each, time=None)).time for each in (task, request)
        )
        return (packed or math.inf) >= min(task.time or 0, alone or math.inf)

    def array_size(self, task: Resources) -> int:
        learnt = self._learnt[place_of(task)]
        return 1 if learnt.only_one_task else learnt.size or self._limits.array_size

    def allows_whole_node(self, task: Resources) -> bool:
        caps, learnt = self.known(task), self._learnt[place_of(task)]
        if learnt.only_one_task or learnt.side_by_side or not self._limits.gives_whole_nodes:
            return False
        if not (node := caps.node):
            return True
        sizes = ((caps.cpus, node.cpus), (caps.memory, node.memory), (caps.gpus, node.gpus))
        return all(most is None or most >= size for most, size in sizes)

    def asked(self, task: Resources, request: Resources, pack: int, size: int) -> Asked:
        """Note what an array asks for, in case it is refused."""
        return Asked(task, request, pack, size, self._learnt[place_of(task)].refusals)

    def lower(self, asked: Asked, *, of_element: bool = False) -> bool:
        """Learn from a refusal, and say whether there is less to ask for.

        One that is `of_element` cannot be due to the size of the array.
        """
        task, request = asked.task, asked.request
        growth = {
            _Part.TIME: (request.time or 0) > max(task.time or 0, _LEAST_SECONDS),
            _Part.PACK: asked.pack > 1 or request.whole_node,
            _Part.SIZE: asked.size > 1 and not of_element,
        }
        grown = [part for part in _Part if growth[part]]
        learnt = self._learnt[place_of(task)]
        if learnt.divisor > _DEEPEST_CUT:  # so the cuts have no effect on what is asked
            return False
        if grown and asked.refusals == learnt.refusals:  # others of its time teach nothing new
            learnt.lower(asked, grown)
        return bool(grown)

    def ask_for_one_task(self, task: Resources, *, only: bool) -> None:
        """Allow nothing but one task's own request at this task's place, or end that."""
        self._learnt[place_of(task)].only_one_task = only


def amounts(request: Resources) -> tuple[int, int, int]:
    """Return the cores, memory and GPUs of a request. It takes one core if it names none."""
    return request.cpus or 1, request.memory or 0, request.gpus.count if request.gpus else 0


def tasks_within(
    task: Resources, cpus: int | None, memory: int | None, gpus: int | None
) -> int | None:
    """Return how many such tasks fit, and at least one. Return None if no amount limits them."""
    pairs = zip((cpus, memory, gpus), amounts(task), strict=True)
    return min((max(1, has // need) for has, need in pairs if has and need), default=None)
