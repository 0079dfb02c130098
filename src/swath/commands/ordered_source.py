"""This module holds the base of the task sources of `map` and `chunk`."""

from abc import abstractmethod
from array import array
from typing import Generic, TypeVar

from swath.commands.printer import Printer
from swath.model.feed import Feed
from swath.model.tasks import Outcome, Task, TaskSource

_T = TypeVar("_T")

UNFINISHED = -1


class OrderedSource(TaskSource, Generic[_T]):
    """An ordered source makes a task of each item of a feed, and prints their outputs in order."""

    def __init__(self, feed: Feed[_T]) -> None:
        self._feed = feed
        self._printer = Printer()
        self._outputs = array("q")  # by task
        self._finished = 0
        self._printed = 0

    def take(self, most: int) -> list[Task]:
        items = self._feed.take(most)
        first = len(self._outputs)
        self._outputs.extend([UNFINISHED] * len(items))
        return [self._task(index, item) for index, item in enumerate(items, first)]

    def more_can_come(self, process: str) -> bool:
        return not self._feed.exhausted

    def is_done(self) -> bool:
        self._printer.raise_if_broken()
        return self._feed.exhausted and self._finished == len(self._outputs)

    def _print_in_turn(self, outcome: Outcome) -> None:
        """Note a task's output, and print all outputs that no unfinished task now stands before."""
        outputs = self._outputs
        outputs[outcome.index] = outcome.result.output
        while self._printed < len(outputs) and outputs[self._printed] != UNFINISHED:
            self._printer.print(outputs[self._printed])
            self._printed += 1

    @abstractmethod
    def _task(self, index: int, item: _T) -> Task: ...
