"""This module decides how many tasks an element runs at once, and whether it takes a whole node.

Only the runner knows what fits on the node that it got. So a whole node is dealt enough for the
largest that may come, since a smaller one hands back the rest and a larger one would lie idle.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

from msgspec import structs

from swath.model.jobs import Caps, Limits, Machine
from swath.model.resources import Resources
from swath.model.settings import WHOLE_NODE, Settings
from swath.plan.caps import SiteCaps, amounts, tasks_within
from swath.state.arrays import Array, Element

_LARGE_NODE = Machine(cpus=256, memory=0, gpus=8)
_MODEST_NODE = Machine(cpus=32, memory=0, gpus=4)
_LARGEST_TO_USUAL = 4  # one huge node in a partition should not size the groups for all
_REMEMBERED_NODES = 20


class Pack(NamedTuple):
    """An element runs this many tasks at once, or is expected to if it has a whole node."""

    tasks: int
    whole_node: bool = False
    least: int = 1  # it asks for the resources of this many, even if it has fewer

    def request(self, task: Resources) -> Resources:
        if self.whole_node:
            return structs.replace(task.side_by_side(self.least), whole_node=True)
        return task.side_by_side(max(self.tasks, self.least))


class _Watched(NamedTuple):
    most_at_once: int
    can_regroup: bool


class Packing:
    """Packing chooses the packs of one pool, and learns the sizes of its nodes."""

    def __init__(self, limits: Limits, caps: SiteCaps, say: Callable[[str], None]) -> None:
        self._limits = limits
        self._caps = caps
        self._say = say
        self._said: set[str] = set()
        self._unstarted: dict[Element, _Watched] = {}  # those that asked for whole nodes
        self._seen: defaultdict[Resources, deque[int]] = defaultdict(
            lambda: deque(maxlen=_REMEMBERED_NODES)
        )

    def choose(
        self, settings: Settings, task: Resources, at_once: int | None, *, hands_back: bool = True
    ) -> Pack:
        """Return the largest pack of such tasks, where a run may have `at_once` in all."""
        was_asked = settings.pack == WHOLE_NODE and not self._limits.machine
        if was_asked:
            task = structs.replace(task, whole_node=True)
        caps, most = self._caps.known(task), self._caps.pack(task)
        if not (was_asked or (caps.whole_nodes and not settings.is_given("pack"))):
            tasks = 1 if task.nodes else settings.pack or 1
            return self._in_time(task, Pack(min(tasks, most or tasks, at_once or tasks)))
        whole_node = self._caps.allows_whole_node(task)
        if task.nodes:
            return Pack(1, whole_node and was_asked)
        usual = caps.node and _tasks_on(caps.node, task)
        if not (whole_node and hands_back):
            tasks = usual or _tasks_on(_MODEST_NODE, task)
        elif seen := self._seen[_kind(task)]:
            tasks, most = max(seen), None
        elif usual:
            tasks = _LARGEST_TO_USUAL * usual if most else usual
        else:
            tasks = _tasks_on(_LARGE_NODE, task)
        tasks = min(tasks, most or tasks, at_once or tasks)
        if at_once:  # six at once are two nodes of three, rather than one of four
            nodes = math.ceil(at_once / tasks)
            if at_once // nodes * nodes > at_once // tasks * tasks:
                tasks = at_once // nodes
        return Pack(tasks, True) if whole_node else self._in_time(task, Pack(tasks))

    def settle(self, settings: Settings, task: Resources, pack: Pack, longest: int) -> Pack:
        """Fit a pack to the `longest` group of an array, and tell the user what may surprise."""
        caps, tasks = self._caps.known(task), min(pack.tasks, longest)
        if settings.is_given("pack"):
            most = tasks_within(task, caps.cpus, caps.memory, caps.gpus)
            if settings.pack > tasks == most and not task.nodes:
                self._say_once(f"the site's limits lower pack from {settings.pack} to {most}.")
            least = _tasks_to_reach(caps, task)
            return Pack(tasks, pack.whole_node, least if least <= settings.pack else 1)
        giver = caps.set_by.get("whole_nodes")
        if tasks > 1:
            self._say_once(
                f"{giver or 'this queue'} gives whole nodes, so tasks share them"
                f"{'' if task.cpus else ', with one core each'}. To give a task more, set cpus "
                "or memory, or pack = 1 for a node of its own."
            )
            return Pack(tasks, pack.whole_node)
        if giver and not (caps.whole_nodes or task.nodes):
            self._say_once('each element takes a whole node. To fill it, set pack = "node".')
        return Pack(1)

    def watch(self, array: Array, most_at_once: int, *, can_regroup: bool) -> None:
        """Learn from an array of whole nodes, once its elements start."""
        self._unstarted.update(dict.fromkeys(array.elements, _Watched(most_at_once, can_regroup)))

    def learn(self) -> list[Array]:
        """Note the nodes that elements got. Return the arrays that would leave such nodes idle."""
        has_news = False
        for element in [each for each in self._unstarted if each.start or not each.live]:
            fitted = element.start.pack if element.start else 0
            if fitted not in (self._unstarted.pop(element).most_at_once, 0):
                self._seen[_kind(element.array.resources)].append(fitted)
                has_news = True
        pending: defaultdict[Array, list[int]] = defaultdict(list)
        for element, watched in self._unstarted.items() if has_news else ():
            if element.pending and watched.can_regroup and not watched.most_at_once:
                pending[element.array].append(element.held)
        return [
            array
            for array, held in pending.items()
            if len(held) > 1 and 2 * max(held) <= min(self._seen[_kind(array.resources)], default=0)
        ]

    def _in_time(self, task: Resources, pack: Pack) -> Pack:
        while pack.tasks > 1 and not self._caps.leaves_time(task, pack.request(task)):
            pack = Pack(pack.tasks // 2)
        return pack

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._say(text)


def _tasks_on(node: Machine, task: Resources) -> int:
    return tasks_within(task, node.cpus, node.memory, node.gpus) or 1


def _tasks_to_reach(caps: Caps, task: Resources) -> int:
    """Return how many such tasks make up the least that the site lets an element ask for."""
    if task.nodes or not (least := caps.least):
        return 1
    pairs = zip((least.cpus, least.memory, least.gpus), amounts(task), strict=True)
    return max(1, *(math.ceil(wanted / need) for wanted, need in pairs if need))


def _kind(task: Resources) -> Resources:
    """Return what decides how many such tasks a node holds."""
    return structs.replace(task, time=None, priority=None, whole_node=False)
