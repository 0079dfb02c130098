"""This module gathers the tasks that found no success to reuse, and works out why."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from msgspec import structs

from swath.driver.intake import Reruns, tasks_entry
from swath.driver.reasons.differences import Reason, differences
from swath.driver.reasons.pairing import Pairing
from swath.model.tasks import NO_OUTPUT, Task, TaskSource
from swath.model.units import plural
from swath.sites.base import Site
from swath.state.entries import Tasks
from swath.store.layout import RunName
from swath.store.left_over import LeftOver, left_over
from swath.store.logs.outputs import OutputReader
from swath.store.origins import OriginReader, Recorded

Causes = Counter[tuple[Reason, ...]]  # the tasks that run for each set of reasons

_RUNS_SEARCHED = 3
_NEW = Reason("new", was_finished=False)
_UNFINISHED = Reason("an earlier run did not finish it", was_finished=False)
_LOST = Reason("its stored result is gone")
_UNRECORDED = Reason("changed or new: an earlier swath kept no record to tell", may_follow=True)
_NOT_COMPARED = Reason("changed or new: too many to compare", was_finished=False)


class EarlierRuns(Protocol):
    """This knows what earlier runs had, and what has been reused. See `store.index.Index`."""

    def runs_with(self, process: str) -> Sequence[RunName]: ...

    def is_taken(self, output_ref: int) -> bool: ...


class _Misses:
    """These are the tasks of one process that could have been reused, and were not."""

    def __init__(self, runs: Sequence[RunName]) -> None:
        self.runs = runs  # that had the process, the latest first
        self.known: Causes = Counter()  # those that need no comparison
        self.count = 0  # of the others
        self.described: list[Tasks] = []  # the first of them, with their origins
        self.is_noted = bytearray()  # by index, since one that had to wait comes again


class ReasonFinder(Reruns):
    """This compares up to `most` tasks of each process with those of the latest runs."""

    def __init__(
        self,
        source: TaskSource,
        site: Site,
        outputs: OutputReader,
        index: Callable[[], EarlierRuns] | None,
        most: int,
    ) -> None:
        self._source = source
        self._site = site
        self._outputs = outputs
        self._index = index
        self._most = most
        self._misses: dict[str, _Misses] = {}

    def note(self, tasks: Sequence[Task], reason: str = "") -> None:
        if not (tasks := [task for task in tasks if task.reuse]):  # the source knows about those
            return
        if (process := tasks[0].process.name) not in self._misses:
            runs = self._index().runs_with(process) if self._index else ()
            self._misses[process] = _Misses(runs[:_RUNS_SEARCHED])
        misses = self._misses[process]
        misses.is_noted += bytes(max(0, 1 + max(t.index for t in tasks) - len(misses.is_noted)))
        tasks = [task for task in tasks if not misses.is_noted[task.index]]
        for task in tasks:
            misses.is_noted[task.index] = True
        if reason:
            misses.known[(Reason(reason),)] += len(tasks)
            return
        if misses.runs and (first := tasks[: max(0, self._most - misses.count)]):
            origins = self._source.origins_to_compare(first)
            entry = tasks_entry(0, misses.count, process, first)
            misses.described.append(structs.replace(entry, origins=origins))
        misses.count += len(tasks)

    def count(self, process: str) -> int:
        return self._misses[process].count if process in self._misses else 0

    def causes(self, process: str, *, all_have_come: bool) -> Causes:
        """Until all have come, an earlier task may yet be reused, so only sure pairs count."""
        if not (misses := self._misses.get(process)):
            return Counter()
        if not misses.runs:
            return Counter({(_NEW,): misses.count})
        pairing = Pairing(dict(_unpacked(misses.described)))
        causes: Causes = Counter({(_NOT_COMPARED,): misses.count - len(pairing.single)})
        pairs = self._pairs(process, pairing, misses.runs, all_have_come)
        causes.update(self._reasons(*pair) for pair in pairs)
        causes[(_UNRECORDED if pairing.has_unrecorded else _NEW,)] += len(pairing.single)
        return causes + misses.known

    def _pairs(
        self, process: str, pairing: Pairing, runs: Sequence[RunName], all_have_come: bool
    ) -> Iterator[tuple[Recorded, LeftOver]]:
        assert self._index
        for run in runs:
            if pairing.single:
                tasks = left_over(
                    self._site.store, run, process, self._outputs, self._index().is_taken
                )
                yield from pairing.pair(tasks, is_latest=run == runs[0])
        if all_have_come:
            yield from pairing.pair_by_place()

    def _reasons(self, now: Recorded, then: LeftOver) -> tuple[Reason, ...]:
        if then.output == NO_OUTPUT:
            return (_UNFINISHED,)
        if then.key == now.key:  # if it can be read, this run has more such tasks than the last
            return (_NEW if self._outputs.is_readable(then.output) else _LOST,)
        assert then.recorded
        return differences(now, then.recorded, self._site.project)


def counted(causes: Causes) -> list[str]:
    """Word each reason, the commonest first, with its tasks unless it holds for all."""
    counts: Counter[str] = Counter()
    for reasons, count in causes.items():
        counts.update(dict.fromkeys((reason.text for reason in reasons), count))
    total = causes.total()
    return [t if n == total else f"{t} ({plural(n, 'task')})" for t, n in counts.most_common()]


def _unpacked(entries: Sequence[Tasks]) -> Iterator[tuple[int, Recorded]]:
    reader = OriginReader(RunName("", 0))
    for entry in entries:
        reader.note(entry)
        yield from zip(entry.places, reader.read(entry), strict=True)
