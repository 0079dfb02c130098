"""This module has a real run say why it reruns what an earlier run had finished."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from swath.driver.intake import Reruns
from swath.driver.reasons.finding import Causes, ReasonFinder, counted
from swath.model.tasks import Task
from swath.model.units import plural

MOST_COMPARED = 5000
_REASONS_SHOWN = 3


class RerunNotice(Reruns):
    """This says one line for each process that has a cause of its own to run again.

    It speaks once all the process's tasks have come, or sooner if there are very many.
    """

    def __init__(
        self,
        finder: ReasonFinder,
        feeders: Mapping[str, Sequence[str]],
        more_can_come: Callable[[str], bool],
        say: Callable[[str], None],
    ) -> None:
        self._finder = finder
        self._feeders = feeders
        self._more_can_come = more_can_come
        self._say = say
        self._running: set[str] = set()
        self._untold: dict[str, bool] = {}  # each with whether it has had its early look

    def note(self, tasks: Sequence[Task], reason: str = "") -> None:
        if (process := tasks[0].process.name) not in self._running:
            self._running.add(process)
            self._untold[process] = False
        if process in self._untold:
            self._finder.note(tasks, reason)

    def review(self) -> None:
        for process, was_looked_at in list(self._untold.items()):
            if not self._more_can_come(process):
                self._tell(process, all_have_come=True)
                del self._untold[process]
            elif not was_looked_at and self._finder.count(process) >= MOST_COMPARED:
                self._untold[process] = True
                if self._tell(process, all_have_come=False):
                    del self._untold[process]

    def _tell(self, process: str, *, all_have_come: bool) -> bool:
        follows = not self._running.isdisjoint(self._feeders[process])
        again: Causes = Counter()
        for reasons, count in self._finder.causes(process, all_have_come=all_have_come).items():
            own = tuple(r for r in reasons if r.was_finished and not (follows and r.may_follow))
            if own:
                again[own] += count
        if not again:
            return False
        is_exact = all_have_come and self._finder.count(process) <= MOST_COMPARED
        tasks = f"{'' if is_exact else 'at least '}{plural(again.total(), 'finished task')}"
        texts = counted(again)
        if (more := len(texts) - _REASONS_SHOWN) > 0:
            texts[_REASONS_SHOWN:] = [f"and {more:,} more"]
        self._say(f"{process} reruns {tasks}: {'; '.join(texts)}.")
        return True
