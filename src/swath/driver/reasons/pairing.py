"""This module pairs each task that has to run with the earlier one that it takes the place of.

Tasks have no names, and a row that is added moves all those after it. So the candidates are only
the earlier tasks that this run has not reused, and the surest sign of being the same task wins.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from swath.driver.reasons.differences import ARGUMENT, takes_from_tasks
from swath.model.tasks import NO_OUTPUT
from swath.store.left_over import LeftOver
from swath.store.origins import Recorded

_Signs = Sequence[Hashable]  # the surest first
_SIGNS_OF_ANY_TASK = 2  # the others go by arguments, where all tasks may have the same `out.bam`


class Pairing:
    """This holds the tasks that have no earlier version yet, by their places."""

    def __init__(self, tasks: dict[int, Recorded]) -> None:
        self.single = tasks
        self.at_same_place: dict[int, LeftOver] = {}  # the latest run's that have no partner
        self.has_unrecorded = False  # the latest run has some with no origin and no partner

    def pair(
        self, earlier: Iterable[LeftOver], *, is_latest: bool
    ) -> Iterator[tuple[Recorded, LeftOver]]:
        """Yield the pairs that one run's tasks give."""
        signs = {place: _signs(task.key, place, task) for place, task in self.single.items()}
        for place, task in () if is_latest else self.single.items():
            if takes_from_tasks(task.own):
                signs[place] = signs[place][:_SIGNS_OF_ANY_TASK]
        wanted = Counter(sign for each in signs.values() for sign in each)
        by_sign: defaultdict[Hashable, list[LeftOver]] = defaultdict(list)
        for task_then in earlier:
            for sign in _signs(task_then.key, task_then.place, task_then.recorded):
                if sign in wanted and len(by_sign[sign]) < len(signs):
                    by_sign[sign].append(task_then)
            if is_latest and task_then.output != NO_OUTPUT:
                self.has_unrecorded |= not (task_then.recorded or task_then.key in wanted)
                if task_then.recorded and task_then.place in signs:
                    self.at_same_place[task_then.place] = task_then
        paired = set[bytes]()
        for rank in range(max(map(len, signs.values()), default=0)):
            for place in [each for each in self.single if rank < len(signs[each])]:
                candidates = by_sign.get(signs[place][rank], [])
                while candidates and candidates[-1].key in paired:
                    candidates.pop()
                if candidates:
                    paired.add((partner := candidates.pop()).key)
                    if self.at_same_place.get(partner.place) is partner:
                        del self.at_same_place[partner.place]
                    yield self.single.pop(place), partner

    def pair_by_place(self) -> Iterator[tuple[Recorded, LeftOver]]:
        """Yield the pairs whose arguments differ. It holds only once all reuse is known."""
        for place in [each for each in self.single if each in self.at_same_place]:
            yield self.single.pop(place), self.at_same_place[place]


def _signs(key: bytes, place: int, task: Recorded | None) -> _Signs:
    if not task:
        return [key]
    arguments = frozenset(each for each in task.own.parts.items() if each[0].startswith(ARGUMENT))
    inputs = tuple([each.digest for each in task.own.inputs])
    return key, (arguments, inputs), (arguments, place), arguments
