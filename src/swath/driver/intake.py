"""Takes tasks from the source, and finds out which are new, inherited or already done."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Protocol

from msgspec import structs

from swath.driver.context import Context, Site
from swath.driver.inheritance import Inheritance
from swath.driver.results import Results
from swath.model.resources import Resources
from swath.model.tasks import Process, Result, Task, TaskSource
from swath.plan.ledger import Shape, Verdict
from swath.store import journal

_TASKS_AT_A_TIME = 5000


class EarlierSuccesses(Protocol):
    def take(self, wanted: Sequence[tuple[bytes, int]]) -> list[tuple[int, Result] | None]: ...


class Shapes:
    """One shape for equal tasks. Each is checked against the site when it is first seen."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._known: dict[tuple[Process, tuple[Resources, ...]], Shape] = {}
        self._unsaid = set(site.backend.unsupported)

    def of(self, task: Task) -> Shape:
        key = (task.process, task.resources)
        shape = self._known.get(key)
        if shape is None:
            shape = self._known[key] = Shape(*key)
            for resources in task.resources:
                self._check(resources)
        return shape

    def _check(self, resources: Resources) -> None:
        self._site.backend.check(resources)
        given = [name for name, value in structs.asdict(resources).items() if value]
        if ignored := [name for name in given if name in self._unsaid]:
            self._unsaid.difference_update(ignored)
            self._site.say(
                f"{self._site.settings.on} has no use for these settings: {', '.join(ignored)}"
            )


class Intake:
    def __init__(
        self,
        context: Context,
        source: TaskSource,
        results: Results,
        inheritance: Inheritance,
        earlier: Callable[[], EarlierSuccesses],
    ) -> None:
        self.flowing = False
        self._context = context
        self._source = source
        self._results = results
        self._inheritance = inheritance
        self._earlier = earlier
        self._shapes = Shapes(context.site)

    def pull(self) -> bool:
        """True if any task came."""
        context = self._context
        most = (
            0 if context.shelf.is_full else min(_TASKS_AT_A_TIME, context.plan.batching.appetite())
        )
        tasks = self._source.take(most) if most else ()
        self.flowing = bool(most) and len(tasks) >= most
        new = [task for task in tasks if not self._inherit(task)] if self._inheritance else tasks
        for (process, _), batch in groupby(new, lambda task: (task.process, bool(task.key))):
            self._admit(process, list(batch))
        return bool(tasks)

    def _admit(self, process: Process, tasks: list[Task]) -> None:
        context, ledger, now = self._context, self._context.plan.ledger, self._context.clock.now()
        wanted = [(task.key, task.place) for task in tasks if task.reuse]
        found = iter(self._earlier().take(wanted) if wanted else ())
        successes = [next(found) if task.reuse else None for task in tasks]
        # Every shape is checked before any is journalled, so that a refusal hides no success.
        shapes = [
            None if s else self._shapes.of(task) for task, s in zip(tasks, successes, strict=True)
        ]
        context.journal.add(
            journal.Tasks(
                time=context.clock.time(),
                first=len(context.indices),
                process=process.name,
                indices=[task.index for task in tasks],
                keys=b"".join(task.key for task in tasks),
                places=[task.place for task in tasks if task.key],
            )
        )
        numbers, specs, reused = [], [], []
        for task, shape, success in zip(tasks, shapes, successes, strict=True):
            number = context.new_task(task.index)
            if shape:
                ledger.claim(number, shape, now)
                numbers.append(number)
                specs.append(task.spec)
            elif success:
                ledger.close(number)
                reused.append(Verdict(number, *success, None))
        context.shelf.put(numbers, specs)
        self._results.record(reused, reused=True)
        for number, attempt, result, _ in reused:
            self._results.deliver(number, process, attempt, result, reused=True)

    def _inherit(self, task: Task) -> bool:
        context = self._context
        number = self._inheritance.take(task.key, task.place) if task.key else None
        if number is None:
            return False
        context.indices[number] = task.index
        context.shelf.put([number], [task.spec])
        if finished := self._inheritance.finished.pop(number, None):
            attempt, result, reused = finished
            self._results.deliver(number, task.process, attempt, result, reused=reused)
        else:
            context.plan.ledger.claim(number, self._shapes.of(task), context.clock.now())
            self._results.claimed(number)
        return True
