"""How the attempts of a run's tasks ended, in little memory."""

from array import array

from swath.model.tasks import Result


class Endings:
    """A task that simply succeeded, as most do, takes 20 bytes."""

    def __init__(self) -> None:
        self._attempts, self._seconds, self._outputs = array("I"), array("d"), array("Q")
        self.eventful: dict[int, list[tuple[int, Result]]] = {}  # all attempts of the others

    def extend(self, count: int) -> None:
        for column in (self._attempts, self._seconds, self._outputs):
            column.frombytes(bytes(count * column.itemsize))

    def add(self, task: int, attempt: int, result: Result) -> None:
        """A detached run's attempt can be told of twice: by its log, and by a verdict."""
        is_plain = not (result.cause or result.message or result.output >> 64)
        if is_plain and result.exit_code == 0 and attempt and not self.of(task):
            self._attempts[task], self._seconds[task] = attempt, result.seconds
            self._outputs[task] = result.output
        else:
            others = (e for e in self.of(task) if (e[0], e[1].output) != (attempt, result.output))
            self.eventful[task] = [*others, (attempt, result)]

    def of(self, task: int) -> list[tuple[int, Result]]:
        if task in self.eventful:
            return self.eventful[task]
        if attempt := self._attempts[task]:
            return [(attempt, Result(None, 0, self._seconds[task], "", self._outputs[task]))]
        return []
