"""Takes tasks from the source, and finds out which are new, inherited or already done."""

import os
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Protocol

from msgspec import structs

from swath.driver.adoption import Adoption
from swath.driver.context import Context
from swath.driver.results import Results
from swath.formats import spec as specs
from swath.model.resources import Resources
from swath.model.tasks import ProcessInfo, Result, StoredFiles, Task, TaskSource
from swath.plan.ledger import EndedAttempt, Shape
from swath.sites.base import Site
from swath.store import journal

_TASKS_AT_A_TIME = 5000
_SENT_AT_A_TIME = 4


class EarlierSuccesses(Protocol):
    def take(self, wanted: Sequence[tuple[bytes, int]]) -> list[tuple[int, Result] | None]: ...

    def knows(self, key: bytes) -> bool: ...


class Shapes:
    """One shape for equal tasks. Each is checked against the site when it is first seen."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._known: dict[tuple[ProcessInfo, tuple[Resources, ...]], Shape] = {}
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
        adoption: Adoption,
        earlier: Callable[[], EarlierSuccesses],
    ) -> None:
        self.flowing = False
        self._context = context
        self._source = source
        self._results = results
        self._adoption = adoption
        self._earlier = earlier
        self._shapes = Shapes(context.site)
        self._files = context.site.files_to_send
        self._postponed: dict[tuple[bytes, int], int] = {}  # inherited tasks that cannot run yet

    def pull(self) -> bool:
        """True if any task came."""
        context = self._context
        most = (
            0
            if context.spec_cache.is_full
            else min(_TASKS_AT_A_TIME, context.plan.batching.intake_limit())
        )
        tasks = self._source.take(most) if most else ()
        self.flowing = bool(most) and len(tasks) >= most
        new = tasks
        if self._adoption or self._postponed:
            new = [task for task in tasks if not self._inherit(task)]
        for (process, _), batch in groupby(new, lambda task: (task.process, bool(task.key))):
            self._admit(process, list(batch))
        return bool(tasks)

    def knows(self, key: bytes) -> bool:
        return self._adoption.knows(key) or self._earlier().knows(key)

    def _admit(self, process: ProcessInfo, tasks: list[Task]) -> None:
        context, ledger, now = self._context, self._context.plan.ledger, self._context.clock.now()
        wanted = [(task.key, task.place) for task in tasks if task.reuse]
        earlier = iter(self._earlier().take(wanted) if wanted else ())
        successes = [next(earlier) if task.reuse else None for task in tasks]
        # Every shape and spec is made before any is journalled, so that a refusal hides no success.
        done = [(task, found) for task, found in zip(tasks, successes, strict=True) if found]
        to_run = [task for task, found in zip(tasks, successes, strict=True) if not found]
        shapes = list(map(self._shapes.of, to_run))  # first, so that nothing is sent in vain
        described = zip(to_run, shapes, specs_for_node(to_run, self._files), strict=True)
        new = [(task, shape, spec) for task, shape, spec in described if spec is not None]
        admitted = [task for task, _ in done] + [task for task, _, _ in new]
        if not admitted:
            return
        context.journal.add(tasks_entry(context, process.name, admitted))
        reused = [
            EndedAttempt(context.new_task(task.index), *success, None) for task, success in done
        ]
        for verdict in reused:
            ledger.close(verdict.task)
        numbers = [context.new_task(task.index) for task, _, _ in new]
        for number, (_, shape, _) in zip(numbers, new, strict=True):
            ledger.claim(number, shape, now)
        context.spec_cache.put(numbers, [spec for _, _, spec in new])
        self._results.record(reused, reused=True)
        for number, attempt, result, _ in reused:
            self._results.deliver(number, process, attempt, result, reused=True)

    def _inherit(self, task: Task) -> bool:
        context, identity = self._context, (task.key, task.place)
        number = self._postponed.pop(identity, None)
        if number is None and task.key:
            number = self._adoption.take(*identity)
        if number is None:
            return False
        context.indices[number] = task.index
        finished = self._adoption.finished.get(number)
        if finished and not context.outputs.is_readable(finished[1].output):
            return False  # so it runs again, as a new task
        if not finished or finished[1].cause:
            if (spec := specs_for_node([task], self._files)[0]) is None:
                self._postponed[identity] = number
                return True
            context.spec_cache.put([number], [spec])
        if finished:
            attempt, result, reused = self._adoption.finished.pop(number)
            self._results.deliver(number, task.process, attempt, result, reused=reused)
        else:
            context.plan.ledger.claim(number, self._shapes.of(task), context.clock.now())
            self._results.claimed(number)
        return True


def tasks_entry(context: Context, process: str, tasks: Sequence[Task]) -> journal.Tasks:
    """For those that get the next numbers."""
    return journal.Tasks(
        time=context.clock.time(),
        first=len(context.indices),
        process=process,
        indices=[task.index for task in tasks],
        keys=b"".join([task.key for task in tasks]),
        places=[task.place for task in tasks if task.key],
    )


def specs_for_node(tasks: Sequence[Task], files: StoredFiles | None) -> list[bytes | None]:
    """With their inputs where a node can get them. `files` is given if nodes do not see ours."""
    written = [task.full_spec() for task in tasks]
    if not files:
        return written

    def with_inputs_sent(data: bytes) -> bytes:
        whole = specs.decode(data)
        return specs.encode(whole._replace(inputs=list(map(files.for_task, whole.inputs))))

    from concurrent.futures import ThreadPoolExecutor

    ours = {
        position: data
        for position, data in enumerate(written)
        if data and any(os.path.isabs(item.path) for item in specs.decode(data).inputs)
    }
    with ThreadPoolExecutor(_SENT_AT_A_TIME, "swath-send") as pool:
        for position, data in zip(ours, pool.map(with_inputs_sent, ours.values()), strict=True):
            written[position] = data
    return written
