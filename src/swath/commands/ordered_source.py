"""This module holds the base of the task sources of `map` and `chunk`."""

from abc import abstractmethod
from array import array
from typing import Generic, TypeVar

from swath.commands.printer import Printer
from swath.model.conda import Conda
from swath.model.feed import Feed
from swath.model.tasks import Outcome, ProcessInfo, Task, TaskSource

_T = TypeVar("_T")

UNFINISHED = -1


class OrderedSource(TaskSource, Generic[_T]):
    """An ordered source makes a task of each item of a feed, and prints their outputs in order."""

    _process: ProcessInfo

    def __init__(self, feed: Feed[_T], ordered: bool = True) -> None:
        self._feed = feed
        self._ordered = ordered
        self._printer = Printer()
        self._taken = 0
        self._finished = 0
        self._dropped = 0  # the first tasks, whose outputs are printed and forgotten
        self._outputs = array("q")  # of the tasks after those
        self._printed = 0  # among these

    def environments(self) -> list[tuple[str, Conda]]:
        return [("", self._process.conda)] if self._process.conda else []

    def take(self, most: int) -> list[Task]:
        items, first = self._feed.take(most), self._taken
        self._taken += len(items)
        if self._ordered:
            self._outputs.extend([UNFINISHED] * len(items))
        return [self._task(index, item) for index, item in enumerate(items, first)]

    def more_can_come(self, process: str) -> bool:
        return not self._feed.exhausted

    def is_done(self) -> bool:
        self._printer.raise_if_broken()
        return self._feed.exhausted and self._finished == self._taken

    def _print_in_turn(self, outcome: Outcome) -> None:
        """Note a task's output, and print all outputs that no unfinished task now stands before."""
        outputs = self._outputs
        outputs[outcome.index - self._dropped] = outcome.result.output
        while self._printed < len(outputs) and outputs[self._printed] != UNFINISHED:
            self._printer.print(outputs[self._printed])
            self._printed += 1
        if 2 * self._printed >= len(outputs):  # no sooner, since this moves all the others
            del outputs[: self._printed]
            self._dropped += self._printed
            self._printed = 0

    @abstractmethod
    def _task(self, index: int, item: _T) -> Task: ...
