"""A dry run is the real intake and plan with no pool, so nothing is written or submitted."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from swath.driver.adoption import Adoption
from swath.driver.intake import Intake
from swath.driver.pool import plan_for
from swath.formats import spec
from swath.formats.log import Stream
from swath.model.jobs import ArrayJob
from swath.model.tasks import Record, Task, TaskSource
from swath.plan.batching import Supply
from swath.plan.decisions import Submit
from swath.runner.archive import Archive
from swath.sites.base import JobFiles, Site
from swath.sites.script import make_header, make_job
from swath.state.run import RunState
from swath.store.layout import RunName
from swath.store.logs.outputs import OutputReader
from swath.store.spec_cache import SpecCache

TASKS_SHOWN = 10
_MOST_TASKS = 200_000
_PAUSE_SECONDS = 1.0  # input that pauses this long is not waited for


class Preview(NamedTuple):
    """A preview shows a run's first tasks and its first submission."""

    labels: list[bytes]  # of the first tasks
    tasks: int
    more_can_come: bool
    job: ArrayJob | None
    submit_command: str
    may_reuse: bool = False


class IdleLink:
    """This stands in for the driver of a source whose tasks do not run."""

    def __init__(self, site: Site) -> None:
        self.wake = site.clock.wake

    def read(self, output: int, stream: Stream) -> Iterator[bytes]:
        return iter(())

    def whole(self, output: int, stream: Stream) -> bytes:
        return b"".join(self.read(output, stream))

    def record_of(self, output: int) -> Record:
        return Record("", 0, 0)

    def call_back_unstarted(self) -> None:
        pass

    def cancel(self, process: str, indices: Collection[int]) -> None:
        pass

    def remove_stored(self, output: int, path: str, may_be_gone: bool) -> None:
        pass

    def knows(self, key: bytes) -> bool:
        return False


def preview(site: Site, source: TaskSource, stem: str) -> Preview:
    """Look at a command's first tasks. A workflow has `driver.forecast` instead."""
    clock = site.clock
    state = RunState(clock.now, has_source=True)
    volume = site.store.volume
    first: list[Task] = []

    def note(_: Site, tasks: Sequence[Task]) -> list[bytes]:
        first.extend(tasks[: TASKS_SHOWN - len(first)])
        return [b""] * len(tasks)

    specs = SpecCache(volume, state.tasks)
    adoption = Adoption(state, OutputReader(volume))
    intake = Intake(source, state, site.pools, specs, adoption, None, None, note)
    source.start(IdleLink(site))
    came_at = clock.now()
    while not source.is_done() and len(state.tasks) < _MOST_TASKS:
        if intake.pull(1000):
            came_at = clock.now()
        elif first and (
            not source.more_can_come(first[0].process.name)
            or clock.now() - came_at > _PAUSE_SECONDS
        ):
            break
        else:
            clock.sleep(0.05)
    more = any(map(source.more_can_come, state.tasks.by_process()))
    submit = plan_for(site, state, "").batching.next_array(Supply(False, lambda _: False))
    return preview_of(site, stem, first, len(state.tasks), more, submit)


def preview_of(
    site: Site, stem: str, first: Sequence[Task], count: int, more: bool, submit: Submit | None
) -> Preview:
    first = first[:TASKS_SHOWN]
    labels = [spec.decode(full).label for task in first if (full := task.full_spec())]
    if not submit:
        return Preview(labels, 0, more, None, "")
    run = RunName(stem, 1 + max((run.serial for run in site.store.runs(stem)), default=0))
    files = JobFiles(run, 1, 1, Archive().name, f"{run.folder}/manifest-1", 0)
    job = make_job(site, submit, make_header(site, run, 0, submit), files)
    may_reuse = any(task.reuse for task in first) and bool(site.store.runs())
    return Preview(labels, count, more, job, site.backend.describe(job), may_reuse)
