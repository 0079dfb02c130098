"""This module remembers how the attempts of a run's tasks ended, in little memory."""

from array import array
from collections.abc import Iterable

from swath.model.tasks import Result
from swath.state.run import NEVER_MADE, EndedAttempt


class Endings:
    """This has every ended attempt. A task that simply succeeded, as most do, takes 20 bytes."""

    def __init__(self) -> None:
        self._attempts, self._seconds, self._outputs = array("I"), array("d"), array("Q")
        self.eventful: dict[int, list[tuple[int, Result]]] = {}  # all attempts of the others

    def add(self, verdicts: Iterable[EndedAttempt], count: int) -> None:
        """Remember more verdicts, of a run that has `count` tasks by now."""
        for column in (self._attempts, self._seconds, self._outputs):
            column.frombytes(bytes((count - len(column)) * column.itemsize))
        for verdict in verdicts:
            task, result = verdict.task, verdict.result
            if verdict.attempt == NEVER_MADE:
                continue
            is_plain = result.exit_code == 0 and not (result.cause or result.message)
            if is_plain and not (self._attempts[task] or task in self.eventful):
                self._attempts[task] = verdict.attempt
                self._seconds[task] = result.seconds
                self._outputs[task] = result.output
            else:
                self.eventful[task] = [*self.of(task), (verdict.attempt, result)]

    def of(self, task: int) -> list[tuple[int, Result]]:
        if task in self.eventful:
            return self.eventful[task]
        if attempt := self._attempts[task]:
            return [(attempt, Result(None, 0, self._seconds[task], "", self._outputs[task]))]
        return []
