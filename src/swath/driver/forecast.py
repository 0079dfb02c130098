"""A workflow's dry run takes in all its tasks, and passes on the outputs of those it can reuse.

A task that would run gives nothing, as if it had failed, so what lies behind it is not known.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple, Protocol

from swath.driver.adoption import Adoption
from swath.driver.intake import TASKS_AT_A_TIME, Intake
from swath.driver.pool import plan_for
from swath.driver.preview import TASKS_SHOWN, IdleLink, Preview, preview_of
from swath.driver.reasons.differences import Reason
from swath.driver.reasons.finding import Causes, ReasonFinder, counted
from swath.formats import spec
from swath.formats.log import Stream
from swath.model.tasks import Outcome, Task, TaskSource
from swath.plan.batching import Supply
from swath.sites.base import Site
from swath.state.run import RunState
from swath.store.index import Index, index_path
from swath.store.logs.outputs import OutputReader
from swath.store.spec_cache import SpecCache
from swath.store.unended import IndexWithUnended, unended_run

# A generator may never end, or wait for something that only a real run brings.
_MOST_TO_RUN = 2_000_000
_LONGEST_PAUSE_SECONDS = 10.0
_NAP_SECONDS = 0.05
_MOST_COMPARED = 100_000
_REUSE, _RUN = 1, 2


class Workflow(TaskSource, Protocol):
    """This is what a dry run asks of its source, beyond what a driver does."""

    def feeders(self) -> Mapping[str, Sequence[str]]: ...

    def why_not_reusable(self, task: Task) -> str: ...

    def pass_over(self, task: Task) -> None:
        """Go on without a task that would run."""

    def is_reading(self) -> bool:
        """Say whether files are being read beside the loop, after which more tasks may come."""

    def require_held_files(self) -> None:
        """Have the temporary files that waiting tasks may take made again, where they are gone."""

    def waiting(self) -> Mapping[str, tuple[Sequence[str], int | None]]:
        """Return the unfinished processes, each with its unfinished feeders and its total."""


class ProcessForecast(NamedTuple):
    """This is what a run would do with the tasks of one process."""

    name: str
    reuse: int
    run: int
    reasons: list[str]
    waits_for: Sequence[str]  # the processes that must run before its other tasks are known
    waiting: int | None  # how many those are, if that can be told
    labels: list[bytes]  # of the first that would run


class Forecast(NamedTuple):
    """A forecast says what a run of a workflow would do."""

    processes: list[ProcessForecast]
    is_complete: bool  # otherwise the workflow had more items to give
    unended: str  # the name of a run of the same work that has not ended
    first: Preview


class _ReadingLink(IdleLink):
    """This lets a source read what earlier runs have left."""

    def __init__(self, site: Site, outputs: OutputReader, knows: Callable[[bytes], bool]) -> None:
        super().__init__(site)
        self._outputs = outputs
        self._knows = knows

    def read(self, output: int, stream: Stream) -> Iterator[bytes]:
        return self._outputs.read(output, stream)

    def whole(self, output: int, stream: Stream) -> bytes:
        return self._outputs.whole(output, stream)

    def knows(self, key: bytes) -> bool:
        return self._knows(key)


class _Tally:
    """This counts the tasks of one process. One whose file is gone is first reused, then run."""

    def __init__(self) -> None:
        self.fates = bytearray()  # by index
        self.not_reusable: Causes = Counter()
        self.labels: list[bytes] = []

    def settle(self, index: int, fate: int) -> None:
        if index >= len(self.fates):
            self.fates += bytes(index + TASKS_AT_A_TIME - len(self.fates))
        self.fates[index] = fate


def forecast(sites: Mapping[str, Site], source: Workflow, stem: str) -> Forecast:
    site = sites[""]
    with ExitStack() as stack:
        stack.callback(site.store.volume.close)
        unended = unended_run(site.store, stem, site.clock.time())
        outputs = unended.outputs if unended is not None else OutputReader(site.store.volume)
        index = None
        if site.store.exists():  # or asking for its id would make it
            path = index_path(site.store)
            if unended is None:
                index = Index(site.store, outputs, path, None)
            else:
                index = IndexWithUnended(unended, path)
            stack.enter_context(closing(index))
        dry_run = _DryRun(sites, source, outputs, index)
        is_complete = dry_run.take_in()
        name = "" if unended is None else str(unended.run)
        processes = dry_run.processes(is_complete)
        more = not is_complete or any(each.waiting != 0 for each in processes)
        return Forecast(processes, is_complete, name, dry_run.preview(stem, more))


class _DryRun:
    """This stands where the driver would, with the real intake and no journal or pool."""

    def __init__(
        self,
        sites: Mapping[str, Site],
        source: Workflow,
        outputs: OutputReader,
        index: Index | None,
    ) -> None:
        self._sites = sites
        self._site = site = sites[""]
        self._source = source
        self._state = state = RunState(site.clock.now, has_source=True)
        self._tallies: defaultdict[str, _Tally] = defaultdict(_Tally)
        self._first: list[Task] = []
        self._to_pass_over: list[Task] = []
        self._to_run = 0
        open_index = (lambda: index) if index else None
        self._finder = ReasonFinder(source, site, outputs, open_index, _MOST_COMPARED)
        specs, adoption = SpecCache(site.store.volume, state.tasks), Adoption(state, outputs)
        self._intake = Intake(
            source, state, sites, specs, adoption, None, open_index, self._note, reruns=self._finder
        )
        source.start(_ReadingLink(site, outputs, self._intake.knows))

    def take_in(self) -> bool:
        """Take tasks until the source is done, and say whether it was."""
        clock, paused = self._site.clock, 0.0
        while not self._source.is_done():
            if self._to_run >= _MOST_TO_RUN or paused > _LONGEST_PAUSE_SECONDS:
                return False
            if self._intake.pull(TASKS_AT_A_TIME):
                self._deliver()
                paused = 0.0
            elif not self._source.is_done():
                began_at = clock.now()
                clock.sleep(_NAP_SECONDS)
                paused = 0.0 if self._source.is_reading() else paused + clock.now() - began_at
        self._source.require_held_files()
        while self._intake.pull(TASKS_AT_A_TIME):
            self._deliver()
        return True

    def processes(self, is_complete: bool) -> list[ProcessForecast]:
        found, waiting = [], self._source.waiting() if is_complete else {}
        for name in self._source.feeders():
            tally = self._tallies[name]
            reuse, run = tally.fates.count(_REUSE), tally.fates.count(_RUN)
            causes = self._finder.causes(name, all_have_come=is_complete)
            waits_for, total = waiting.get(name, ((), reuse + run))
            unknown = None if total is None else total - reuse - run
            waits_for = () if unknown == 0 else waits_for
            reasons = counted(causes + tally.not_reusable)
            found.append(
                ProcessForecast(name, reuse, run, reasons, waits_for, unknown, tally.labels)
            )
        return found

    def preview(self, stem: str, more: bool) -> Preview:
        site = self._sites[pool := self._first[0].process.pool if self._first else ""]
        submit = plan_for(site, self._state, pool).batching.next_array(
            Supply(False, lambda _: False)
        )
        return preview_of(site, stem, self._first, self._to_run, more, submit)._replace(
            may_reuse=False
        )

    def _note(self, _: Site, tasks: Sequence[Task]) -> list[bytes | None]:
        """Make the spec of each task that would run, since that finds the files that are gone."""
        written = [task.full_spec() for task in tasks]
        for task, data in zip(tasks, written, strict=True):
            if data is None:
                continue
            tally = self._tallies[task.process.name]
            tally.settle(task.index, _RUN)
            if not task.reuse:
                tally.not_reusable[(Reason(self._source.why_not_reusable(task)),)] += 1
            if len(tally.labels) < TASKS_SHOWN:
                tally.labels.append(spec.decode(data).label)
                self._first.append(task)
            self._to_pass_over.append(task)
        return [data and b"" for data in written]

    def _deliver(self) -> None:
        table, source = self._state.tasks, self._source
        for ended in self._state.take_ended():
            process, index = table.name(ended.task)
            self._tallies[process].settle(index, _REUSE)
            source.finished(Outcome(process, index, ended.result, ended.attempt, True))
        table.drop_finished_pages()
        tasks, self._to_pass_over = self._to_pass_over, []
        self._to_run += len(tasks)
        for task in tasks:
            source.pass_over(task)
