"""This module takes tasks from the source, and finds which are new, inherited or already done."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress, groupby
from operator import attrgetter
from typing import Protocol

from msgspec import Struct, structs

from swath.driver.adoption import Adoption
from swath.driver.checkpoints import Checkpoints, check_site
from swath.driver.moved_results import names_former_folder
from swath.formats import spec
from swath.model.errors import SchedulerError, SwathError
from swath.model.resources import Resources
from swath.model.settings import WHOLE_NODE, Settings
from swath.model.tasks import ProcessInfo, Result, Task, TaskSource
from swath.model.units import MIB
from swath.sites.base import Site
from swath.state import entries
from swath.state.run import EndedAttempt, RunState
from swath.state.tasks import Shape
from swath.store.spec_cache import SpecCache

TASKS_AT_A_TIME = 5000
_SENT_AT_A_TIME = 4
_MOVED = "its result names the project's former folder"


class EarlierSuccesses(Protocol):
    """This finds what earlier runs have finished. See `store.index.Index`."""

    def take(self, wanted: Sequence[tuple[bytes, int]]) -> Sequence[tuple[int, Result] | None]: ...

    def knows(self, key: bytes) -> bool: ...


class Reruns(Protocol):
    """This finds out why tasks run again. See `driver.reasons`."""

    def note(self, tasks: Sequence[Task], reason: str = "") -> None:
        """Take tasks of one process that have to run, with the reason if it is known already."""

    def review(self) -> None:
        """Hear that a batch has been taken in."""
        return


class Shapes:
    """This gives equal tasks one shape, and checks each against the site when it is first seen."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._known: dict[tuple[ProcessInfo, tuple[Resources, ...]], Shape] = {}
        self._unsaid = set(site.backend.unsupported)
        if not site.nodes_see_the_store:
            self._unsaid.add("linger")

    def of(self, task: Task) -> Shape:
        key = (task.process, task.resources)
        shape = self._known.get(key)
        if shape is None:
            if task.process.settings.checkpoint:
                check_site(self._site)
            for resources in task.resources:
                self._check(resources, task.process.settings)
            shape = self._known[key] = Shape(*key)
        return shape

    def of_all(self, tasks: Sequence[Task]) -> list[Shape]:
        """Return the shapes of one process's tasks, which mostly share their very request."""
        if len({id(task.resources) for task in tasks}) == 1:
            return [self.of(tasks[0])] * len(tasks)
        return list(map(self.of, tasks))

    def _check(self, resources: Resources, settings: Settings) -> None:
        limits, on = self._site.limits, self._site.settings.on
        if resources.nodes and not limits.spans_nodes:
            raise SwathError(
                f"{on} cannot give one task {resources.nodes} nodes. Leave out nodes, or choose a "
                "scheduler that can, as with --on slurm."
            )
        for name, count in {"pack": settings.pack, "group": settings.group}.items():
            if resources.nodes and (count or 1) > 1:
                raise SwathError(
                    f"a task on {resources.nodes} nodes has an element to itself, so {name} cannot "
                    f"be {count}. Leave out {name}, or set it to 1."
                )
        wants_node = settings.pack == WHOLE_NODE and not limits.machine
        if wants_node and not limits.gives_whole_nodes:
            raise SwathError(
                f"swath cannot ask {on} for a whole node. Give pack the number of tasks that fit "
                "on one, as in --pack 8."
            )
        self._site.backend.check(resources)
        if wants_node:
            self._site.backend.check(structs.replace(resources, whole_node=True))
        elif settings.pack > 1 and limits.gives_whole_nodes:
            with suppress(SchedulerError):  # only so that it reads how large the nodes are
                self._site.backend.check(structs.replace(resources, whole_node=True))
        given = [name for name, value in structs.asdict(resources).items() if value]
        given += ["linger"] * bool(settings.linger)
        if ignored := [name for name in given if name in self._unsaid]:
            self._unsaid.difference_update(ignored)
            self._site.say(
                f"{self._site.settings.on} has no use for these settings: {', '.join(ignored)}"
            )


class Intake(Struct):
    """The intake enters a source's tasks in the run's state, a batch at a time."""

    _source: TaskSource
    _state: RunState
    _sites: Mapping[str, Site]
    _specs: SpecCache
    _adoption: Adoption
    _journal: Callable[[entries.Entry], None] | None  # a dry run has none
    _earlier: Callable[[], EarlierSuccesses] | None
    _write_specs: Callable[[Site, Sequence[Task]], Sequence[bytes | None]]
    _checkpoints: Checkpoints | None = None  # nor does it have these
    reruns: Reruns | None = None
    flowing: bool = False
    _shapes: dict[str, Shapes] = {}  # by pool
    _postponed: dict[tuple[bytes, int], int] = {}  # inherited tasks that cannot run yet

    def __post_init__(self) -> None:
        self._shapes = {name: Shapes(site) for name, site in self._sites.items()}

    def pull(self, room: int) -> bool:
        """Take up to `room` tasks, and say whether any came."""
        most = 0 if self._specs.is_full else min(TASKS_AT_A_TIME, room)
        new = tasks = self._source.take(most) if most else ()
        self.flowing = bool(most) and len(tasks) >= most
        if self._adoption or self._postponed:
            new = [task for task in tasks if not self._inherit(task)]
        for process, batch in groupby(new, attrgetter("process")):
            alike = list(batch)
            if len({not task.key for task in alike}) == 1:
                self._admit(process, alike)
                continue
            for _, part in groupby(alike, lambda task: not task.key):
                self._admit(process, list(part))
        if self.reruns:
            self.reruns.review()
        return bool(tasks)

    def knows(self, key: bytes) -> bool:
        return self._adoption.knows(key) or bool(self._earlier and self._earlier().knows(key))

    def _admit(self, process: ProcessInfo, tasks: list[Task]) -> None:
        done, successes, to_run = self._sort_out(tasks)
        # Every shape and spec is made before any is journalled, so that a refusal hides no success.
        shapes = self._shapes[process.pool].of_all(to_run)  # first, to send nothing in vain
        if self.reruns and to_run:
            self.reruns.note(to_run)
        written = self._write_specs(self._sites[process.pool], to_run)
        specs: Sequence[bytes] = [data for data in written if data is not None]
        if len(specs) < len(to_run):
            are_ready = [data is not None for data in written]
            to_run, shapes = list(compress(to_run, are_ready)), list(compress(shapes, are_ready))
        if not (admitted := done + to_run):
            return
        table = self._state.tasks
        if self._checkpoints:
            specs = self._checkpoints.for_new(len(table) + len(done), to_run, specs)
        if self._journal:
            entry = tasks_entry(self._sites[""].clock.time(), len(table), process.name, admitted)
            if to_run:
                entry = structs.replace(entry, origins=self._source.origins(to_run))
            self._journal(entry)
        numbers = table.add(process.name, [task.index for task in admitted], given=True)
        reused = zip(numbers, successes, strict=False)
        self._state.end_attempts([EndedAttempt(n, *found, None, True) for n, found in reused])
        if shapes and shapes.count(shapes[0]) == len(shapes):
            table.set_shape(numbers[len(done) :], shapes[0])
        else:
            table.set_shapes(numbers[len(done) :], shapes)
        self._specs.put(numbers[len(done) :], specs)

    def _sort_out(
        self, tasks: list[Task]
    ) -> tuple[list[Task], list[tuple[int, Result]], list[Task]]:
        """Return the tasks that earlier runs have finished, their successes, and the others."""
        wanted = [(task.key, task.place) for task in tasks if task.reuse]
        if not (wanted and self._earlier and any(found := self._earlier().take(wanted))):
            return [], [], tasks
        earlier = iter(found)
        successes = [next(earlier) if task.reuse else None for task in tasks]
        if (site := self._sites[""]).project.former:
            is_wrong = partial(names_former_folder, site=site, outputs=self._adoption.outputs)
            for n, success in enumerate(successes):
                if success and is_wrong(success[1]):
                    successes[n] = None
                    if self.reruns:
                        self.reruns.note([tasks[n]], _MOVED)
        to_run = [task for task, success in zip(tasks, successes, strict=True) if not success]
        return list(compress(tasks, successes)), list(filter(None, successes)), to_run

    def _inherit(self, task: Task) -> bool:
        """Say whether an earlier driver had this task, which then goes on where it was."""
        adoption = self._adoption
        identity = (task.key, task.place)
        pool = task.process.pool
        number = self._postponed.pop(identity, None)
        if number is None and task.key:
            number = adoption.take(*identity)
        if number is None or adoption.is_spoilt(number, self._sites[""]):
            return False
        ended = adoption.verdicts.get(number)
        if not ended or ended.result.cause:
            if (data := self._write_specs(self._sites[pool], [task])[0]) is None:
                self._postponed[identity] = number
                return True
            if self._checkpoints:
                data = self._checkpoints.for_inherited(number, task, data)
            self._specs.put(range(number, number + 1), [data])
        elif self._checkpoints:
            self._checkpoints.note_success(number, task)
        shape = Shape(task.process, task.resources) if ended else self._shapes[pool].of(task)
        self._state.tasks.give(number, task.process.name, task.index)
        self._state.tasks.set_shapes([number], [shape])
        if (holder := self._state.tasks.holder(number)) and number in holder.running:
            self._state.started[number] = holder
        if ended:
            adoption.released.append(adoption.verdicts.pop(number))
        return True


def tasks_entry(time: float, first: int, process: str, tasks: Sequence[Task]) -> entries.Tasks:
    """Build the journal entry that gives these tasks the numbers from `first` on."""
    return entries.Tasks(
        time=time,
        first=first,
        process=process,
        indices=[task.index for task in tasks],
        keys=b"".join([task.key for task in tasks]),
        places=[task.place for task in tasks if task.key],
    )


def _with_requests(data: bytes, task: Task) -> bytes:
    own = [(each.memory and math.ceil(each.memory / MIB), each.time) for each in task.resources]
    return spec.encode(spec.decode(data)._replace(requests=own))


def specs_for_node(site: Site, tasks: Sequence[Task]) -> list[bytes | None]:
    """Write the specs of one process's tasks, with their inputs where a node can get them."""
    written = [task.write_spec() if task.write_spec else task.spec for task in tasks]
    if tasks and tasks[0].process.requests_vary:
        written = [data and _with_requests(data, t) for t, data in zip(tasks, written, strict=True)]
    if not (files := site.files_to_send):
        return written

    def with_inputs_sent(data: bytes) -> bytes:
        whole = spec.decode(data)
        return spec.encode(whole._replace(inputs=list(map(files.for_task, whole.inputs))))

    from concurrent.futures import ThreadPoolExecutor

    ours = {
        position: data
        for position, data in enumerate(written)
        if data and any(os.path.isabs(item.path) for item in spec.decode(data).inputs)
    }
    with ThreadPoolExecutor(_SENT_AT_A_TIME, "swath-send") as pool:
        for position, data in zip(ours, pool.map(with_inputs_sent, ours.values()), strict=True):
            written[position] = data
    return written
