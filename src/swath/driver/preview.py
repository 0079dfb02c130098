"""--dry-run: what the first submission would be. Nothing is written or submitted."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from swath.driver.intake import Shapes
from swath.formats import spec
from swath.formats.log import Stream
from swath.model.jobs import ArrayJob
from swath.model.tasks import Task, TaskSource
from swath.plan.batching import Supply
from swath.plan.decisions import Submit
from swath.plan.plan import Plan
from swath.runner.archive import Archive
from swath.sites.base import JobFiles, Site
from swath.sites.script import make_header, make_job
from swath.store.layout import RunName

_TASKS_SHOWN = 10
_MOST_TASKS = 200_000
_PAUSE_SECONDS = 1.0  # input that pauses this long is not waited for


class StepPreview(NamedTuple):
    name: str
    feeders: Sequence[str]
    tasks: int  # that are known
    more_can_come: bool


class Preview(NamedTuple):
    labels: list[bytes]  # of the first tasks
    tasks: int
    more_can_come: bool
    job: ArrayJob | None
    submit_command: str
    may_reuse: bool = False
    steps: Sequence[StepPreview] = ()  # of a workflow


class IdleLink:
    def __init__(self, site: Site) -> None:
        self.wake = site.clock.wake

    def read(self, output: int, stream: Stream) -> Iterator[bytes]:
        return iter(())

    def call_back_unstarted(self) -> None:
        pass

    def knows(self, key: bytes) -> bool:
        return False


def preview(
    site: Site, source: TaskSource, stem: str, feeders: Mapping[str, Sequence[str]]
) -> Preview:
    clock, shapes = site.clock, Shapes(site)
    plan = Plan(site.settings, site.limits, site.policy, site.store_lag, clock.now())
    source.start(IdleLink(site))
    first: list[Task] = []
    counts = Counter[str]()
    came_at = clock.now()
    while not source.is_done() and len(plan.ledger) < _MOST_TASKS:
        tasks = source.take(1000)
        first += tasks[: _TASKS_SHOWN - len(first)]
        counts.update(task.process.name for task in tasks)
        for task in tasks:
            plan.ledger.claim(plan.ledger.new_task(), shapes.of(task), clock.now())
        if tasks:
            came_at = clock.now()
        elif first and (
            not source.more_can_come(first[0].process.name)
            or clock.now() - came_at > _PAUSE_SECONDS
        ):
            break
        else:
            clock.sleep(0.05)
    steps = [
        StepPreview(name, upstream, counts[name], source.more_can_come(name))
        for name, upstream in feeders.items()
    ]
    more = any(map(source.more_can_come, feeders or counts))
    decisions = plan.decide(Supply(False, lambda _: False), clock.now())
    submit = next((each for each in decisions if isinstance(each, Submit)), None)
    return preview_of(site, stem, first, len(plan.ledger), more, submit)._replace(steps=steps)


def preview_of(
    site: Site, stem: str, first: Sequence[Task], count: int, more: bool, submit: Submit | None
) -> Preview:
    first = first[:_TASKS_SHOWN]
    labels = [spec.decode(full).label for task in first if (full := task.full_spec())]
    if not submit:
        return Preview(labels, 0, more, None, "")
    run = RunName(stem, 1 + max((run.serial for run in site.store.runs(stem)), default=0))
    files = JobFiles(run, 1, 1, Archive().name, f"{run.folder}/manifest-1", 0)
    job = make_job(site, submit, make_header(site, run, 0, submit), files)
    may_reuse = any(task.reuse for task in first) and bool(site.store.runs())
    return Preview(labels, count, more, job, site.backend.describe(job), may_reuse)
