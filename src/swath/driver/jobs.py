"""All of the driver's dealings with the backend."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

from swath.driver.context import Context
from swath.driver.deaths import cause_of_death
from swath.formats.causes import Cause
from swath.formats.log import ElementStart
from swath.formats.manifest import Entry
from swath.model.errors import SchedulerBusy, SchedulerError, SchedulerUnclear
from swath.model.jobs import ArrayJob, ElementState, Phase
from swath.plan.arrays import Array, Element
from swath.plan.decisions import Submit
from swath.runner.archive import Archive
from swath.sites.base import JobFiles
from swath.sites.script import environment_script, make_header, make_job
from swath.store import journal

_BEYOND_DOUBT = (Cause.START, Cause.MEMORY, Cause.TIME)


class Jobs:
    def __init__(self, context: Context) -> None:
        self.submissions = 0
        self.polls = 0
        self.tags: dict[int, str] = {}  # by array number, as are the ids
        self.ids: dict[int, str] = {}
        self._context = context
        self._site = context.site
        self._backend = context.site.backend
        self._plan = context.plan
        self._repaired_runner = False

    def submit(self, submit: Submit) -> None:
        context, array = self._context, submit.array
        try:
            job = self._prepare(submit)
        except BaseException:
            self.drop(array)
            raise
        try:
            self._accept(array, self._backend.submit(job))
        except SchedulerUnclear as error:
            context.site.say_now_and_then(
                f"a submission had no clear result, so swath looks for it: {error}"
            )
            self._plan.batching.refused(job.size, context.clock.now())
        except SchedulerBusy as error:
            self.drop(array)
            context.site.say_now_and_then(
                f"waiting, since the scheduler takes no more for now: {error}"
            )
            self._plan.batching.refused(job.size, context.clock.now())
        except SchedulerError:
            self.drop(array)
            raise
        context.journal.flush()

    def _prepare(self, submit: Submit) -> ArrayJob:
        """Store all that the job needs, and all that a later driver needs to find it."""
        context, array = self._context, submit.array
        run, salt = context.lease.run, context.lease.salt
        local = self._site.policy.shares_manifest
        # Here arrays are many and small, so they share a file.
        manifest = f"{run.folder}/manifest-{'local' if local else array.number}"
        groups = [list(element.tasks) for element in array.elements]
        header = make_header(self._site, run, salt, submit)
        offset = context.spec_cache.write_manifest(
            manifest,
            header,
            groups,
            lambda task: (context.indices[task], self._plan.ledger.standing(task).attempt),
            sync=not local,
        )
        files = JobFiles(run, context.lease.number, array.number, self._runner, manifest, offset)
        self._environment  # noqa: B018
        self._site.tidy(run, self._plan.arrays)
        standing, get = self._plan.ledger.standing, context.spec_cache.get
        entries = [
            (Entry(t, context.indices[t], standing(t).attempt, get(t)) for t in group)
            for group in groups
        ]
        job = self._site.send(make_job(self._site, submit, header, files), header, files, entries)
        self.tags[array.number] = job.tag
        context.checked[array.number] = callable(submit.process.settings.check)
        context.journal.add(
            journal.Intent(
                time=context.clock.time(),
                array=array.number,
                tag=job.tag,
                process=array.process,
                groups=groups,
                resources=array.resources,
                pack=array.pack,
                throttle=array.throttle,
                guessed=array.guessed,
                checked=context.checked[array.number],
                manifest=manifest,
                offset=offset,
                setup=[journal.printable(line) for line in submit.process.settings.setup],
            )
        )
        context.journal.flush(sync=True)
        context.lease.confirm()
        return job

    def poll(self) -> bool:
        """Tell the plan what the scheduler says. False if it did not answer."""
        asked_at = self._context.clock.now()
        arrays = self._plan.arrays
        try:
            for number, array in arrays.items():
                if number not in self.ids and (found := self._backend.find(self.tags[number])):
                    self._accept(array, found)
            jobs = [self.ids[number] for number in arrays if number in self.ids]
            self.polls += bool(jobs)
            states = self._backend.states(jobs) if jobs else {}
        except SchedulerBusy as error:
            self._report(error)
            return False
        self._plan.observed({n: states.get(self.ids.get(n, ""), {}) for n in arrays}, asked_at)
        for words in {s.words for listed in states.values() for s in listed.values() if s.notable}:
            self._context.site.say_now_and_then(
                f"jobs are waiting, and the scheduler says: {words}"
            )
        return True

    def withdraw(self, array: Array) -> bool:
        context = self._context
        # First, because a driver that died halfway would leave the elements held for ever.
        context.journal.add(journal.Withdrawing(array.number))
        context.journal.flush(sync=True)
        context.lease.confirm()
        try:
            indices = list(self._backend.withdraw(self.ids[array.number]))
        except SchedulerBusy as error:
            self._report(error)
            return False
        context.journal.add(journal.Withdrawn(array.number, indices))
        self._plan.withdrawn(array, indices, context.clock.now())
        return True

    def recall(self, element: Element) -> None:
        if job := self.ids.get(element.array.number):
            self._backend.recall(job, element.index)

    def cancel(self, array: Array, indices: list[int] | None = None) -> bool:
        try:
            if array.number in self.ids:
                self._backend.cancel(self.ids[array.number], indices)
        except SchedulerBusy as error:
            self._report(error)
            return False
        return True

    def make_sure_of(self, dead: Iterable[Element]) -> bool:
        """Cancel any that may live on or be requeued, before their tasks move on."""
        self._context.lease.confirm()
        doubtful: defaultdict[Array, list[int]] = defaultdict(list)
        for element in dead:
            state = element.state
            if not (state and state.phase is Phase.ENDED and state.cause in _BEYOND_DOUBT):
                doubtful[element.array].append(element.index)
        return all(self.cancel(array, indices) for array, indices in doubtful.items())

    def explain(
        self, element: Element, start: ElementStart | None, outputs: Mapping[str | None, str]
    ) -> ElementState:
        """Why it died. `outputs` has the scheduler's output by host."""
        output = outputs[start and start.host]
        return cause_of_death(self._site, element.state, start, bool(element.begun), output)

    def highest_prepared(self) -> int:
        """Of the arrays that have a manifest of their own, and so may be in a queue."""
        names = self._site.store.volume.list(self._context.lease.run.folder)
        numbers = (name.removeprefix("manifest-") for name in names)
        return max(map(int, filter(str.isdecimal, numbers)), default=0)

    def repair_runner(self) -> bool:
        """True if its archive was damaged and is now whole. Only once, so that a run still ends."""
        store, archive = self._site.store, Archive()
        if self._repaired_runner or not store.install(archive):
            return False
        self._repaired_runner = True
        return store.has_whole(archive)

    @cached_property
    def _runner(self) -> str:
        archive = Archive()
        self._site.store.install(archive)
        return archive.name

    @cached_property
    def _environment(self) -> str:
        lease = self._context.lease
        path = lease.run.environment(lease.number)
        if (own_variables := self._backend.own_variables) is not None:
            script = environment_script(self._site.environment, own_variables)
            self._site.script_volume.make_folder(lease.run.folder)
            self._site.script_volume.create(path, [script])
        return path

    def _accept(self, array: Array, job: str) -> None:
        self.submissions += 1
        self.ids[array.number] = job
        self._context.journal.add(journal.Accepted(array.number, job))
        self._plan.accepted(array, self._context.clock.now())

    def drop(self, array: Array) -> None:
        self._context.journal.add(journal.Refused(array.number))
        self._plan.drop(array, self._context.clock.now())

    def _report(self, error: SchedulerBusy) -> None:
        self._context.site.say_now_and_then(f"waiting for the scheduler to answer: {error}")
