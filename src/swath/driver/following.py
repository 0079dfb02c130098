"""This module tells a source of its tasks' output while they run."""

from collections.abc import Sequence

from swath.model.tasks import TaskSource
from swath.state.tasks import OPEN, TaskTable
from swath.store.logs.outputs import record_ref


class Following:
    """This passes on each record of output once, from an attempt's first on."""

    def __init__(self, source: TaskSource, tasks: TaskTable) -> None:
        self._source = source
        self._tasks = tasks
        self._passed: dict[int, int] = {}  # how many records, by an unfinished attempt's first

    def __call__(self, task: int, log: int, offsets: Sequence[int], has_ended: bool) -> None:
        tasks, first = self._tasks, record_ref(log, offsets[0])
        passed = self._passed.pop(first, 0)
        if task < len(tasks) and tasks.state(task) in OPEN and tasks.shape(task):
            if not has_ended:
                self._passed[first] = max(passed, len(offsets))
            outputs = [record_ref(log, offset) for offset in offsets[passed:]]
            self._source.wrote(*tasks.name(task), outputs, has_ended=has_ended)
