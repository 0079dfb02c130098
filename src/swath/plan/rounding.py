"""This module lets tasks with similar requests share a queue, and so an array.

A shared queue asks for the most memory, time and disk that any of its tasks does. So it crosses no
cap or limit that they all keep, and a request that stands alone stays as it is. Each task's spec
has its own request, which is what the runner shows it and holds it to.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from msgspec import structs

from swath.model.resources import Resources
from swath.model.rules import Rule
from swath.state.tasks import TaskQueue, TaskTable

_ROUNDED = ("memory", "time", "disk")
_MOST_GROWTH = 1.25


def is_near(least: Resources, most: Resources, names: Sequence[str] = _ROUNDED) -> bool:
    """Say whether a task that asks for `least` wastes no more than a quarter in `most`."""
    pairs = ((getattr(least, name) or 0, getattr(most, name) or 0) for name in names)
    return all(low <= high <= low * _MOST_GROWTH for low, high in pairs)


def join_similar(table: TaskTable, rules: Sequence[Rule]) -> None:
    kinds: defaultdict[Hashable, list[TaskQueue]] = defaultdict(list)
    for queue in table.queues.values():
        if queue.process.requests_vary and len(queue):
            kinds[_kind_of(queue, rules)].append(queue)
    for queues in kinds.values():
        while len(fewer := _join_neighbours(table, queues)) < len(queues):
            queues = fewer


def _join_neighbours(table: TaskTable, queues: list[TaskQueue]) -> list[TaskQueue]:
    kept: list[TaskQueue] = []
    for queue in sorted(queues, key=lambda each: _amounts(each.least)):
        for n in reversed(range(len(kept))):
            least = _joined(kept[n].least, queue.least, smaller=True)
            most = _joined(kept[n].resources, queue.resources, smaller=False)
            if is_near(least, most) and table.can_join(kept[n], queue, most):
                kept[n] = table.join(kept[n], queue, least, most)
                break
        else:
            kept.append(queue)
    return kept


def _kind_of(queue: TaskQueue, rules: Sequence[Rule]) -> Hashable:
    """Return what must be equal: all that is not rounded, and the side of each rule's threshold."""
    wants = queue.resources
    limits = (each for rule in rules for each in rule.over.items() if each[0] in _ROUNDED)
    sides = tuple((getattr(wants, name) or 0) > limit for name, limit in limits)
    fixed = structs.replace(wants, **dict.fromkeys(_ROUNDED))
    return queue.process, queue.apart, queue.largest_group, fixed, sides


def _amounts(request: Resources) -> list[float]:
    return [getattr(request, name) or 0 for name in _ROUNDED]


def _joined(one: Resources, other: Resources, *, smaller: bool) -> Resources:
    chosen = map(min if smaller else max, _amounts(one), _amounts(other))
    return structs.replace(one, **{n: a or None for n, a in zip(_ROUNDED, chosen, strict=True)})
