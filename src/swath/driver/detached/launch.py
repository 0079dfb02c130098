"""Queues all of a detached run at once, or else none of it."""

from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec import structs

from swath.driver.adoption import Adoption
from swath.driver.context import Context
from swath.driver.detached.dependencies import Predecessors
from swath.driver.intake import Shapes, specs_for_node, tasks_entry
from swath.driver.jobs import Jobs
from swath.driver.preview import IdleLink, Preview, preview_of
from swath.driver.results import Results
from swath.driver.shutdown import shut_down
from swath.driver.summary import Summary
from swath.formats import spec
from swath.formats.manifest import Budget, Chain
from swath.model.errors import SchedulerBusy, SwathError
from swath.model.jobs import Dependency, Phase, Until
from swath.model.resources import Resources
from swath.model.tasks import Task, TaskSource
from swath.model.units import format_time
from swath.plan import fixed
from swath.plan.arrays import Array
from swath.plan.decisions import Submit
from swath.sites.base import Site
from swath.store import journal

_TASKS_AT_A_TIME = 5000
_MOST_TASKS = 2_000_000  # all are in memory at once
_PATIENCE_SECONDS = 60.0
_PROCESS = "submit"


class Launch:
    """To make one is to check it. Nothing is written or queued before `run`."""

    def __init__(
        self, site: Site, source: TaskSource, predecessors: Predecessors, count: int | None
    ) -> None:
        """With a `count` of the tasks, what it rules out is refused before they are all made."""
        self._site = site
        self._source = source
        self._predecessors = predecessors
        self._error: BaseException | None = None
        self._arrays = 0
        coming = _tasks_of(site, source)
        self._tasks = tasks = list(islice(coming, 1 if count else _MOST_TASKS + 1))
        count, settings = count or len(tasks), site.settings
        if count > _MOST_TASKS:
            raise SwathError(
                f"a detached run takes at most {_MOST_TASKS:,} tasks. Use swath map for more."
            )
        _check_outputs(tasks[:1])
        predecessors.check_count(count)
        self._resources = _resources(site, tasks[0]) if tasks else Resources()
        like = predecessors.partners_cut
        self.cut = fixed.cut(count, settings, self._resources, site.limits, site.policy, like)
        site.backend.check(self.cut.request)
        if self.cut.throttle and len(self.cut.arrays) > 1 and not site.limits.chains:
            raise SwathError(f"{settings.on} cannot hold several arrays to one -j. Leave it out.")
        tasks += coming
        if self.cut.short_of_time:
            site.say(
                f"an element gets at most {format_time(self.cut.request.time or 0)}, which is less "
                "than all of its tasks and retries may take. Those that it cuts short will fail."
            )

    def interrupt(self) -> None:
        self.fail(KeyboardInterrupt())

    def fail(self, error: BaseException) -> None:
        """Safe from any thread, and from a signal handler."""
        self._error = error
        self._site.clock.wake()

    def preview(self, stem: str) -> Preview:
        submit = self._submit(0, None) if self._tasks else None
        return preview_of(self._site, stem, self._tasks, len(self._tasks), False, submit)

    def run(self, context: Context) -> None:
        jobs, before = Jobs(context), self._predecessors
        try:
            self._admit(context)
            previous = None
            for position in range(0 if before.cancel_reason else len(self.cut.arrays)):
                if position:
                    context.clock.sleep(self._site.settings.submit_rate)
                previous = self._queue(context, jobs, position, previous)
            self._raise_if_stopped()
            context.journal.end(
                journal.Detached(
                    time=context.clock.time(),
                    tasks=len(self._tasks),
                    retries=self._site.settings.retries,
                    waits=before.waits,
                    jobs=before.jobs,
                    cancel_reason=before.cancel_reason,
                )
            )
        except BaseException as error:
            results = Results(context, self._source, Adoption(), Summary(""))
            results.source_works = False
            by_hand = isinstance(error, KeyboardInterrupt)
            shut_down(context, jobs, results, "interrupted" if by_hand else "stopped", str(error))
            raise

    def _admit(self, context: Context) -> None:
        files = self._site.files_to_send
        for start in range(0, len(self._tasks), _TASKS_AT_A_TIME):
            tasks = self._tasks[start : start + _TASKS_AT_A_TIME]
            context.journal.add(tasks_entry(context, _PROCESS, tasks))
            numbers = [context.new_task(task.index) for task in tasks]
            context.spec_cache.put(numbers, [spec or b"" for spec in specs_for_node(tasks, files)])

    def _queue(
        self, context: Context, jobs: Jobs, position: int, previous: str | None
    ) -> str | None:
        """Returns the array's id, unless it had ended before that was known."""
        clock, pause = context.clock, 1.0
        give_up = clock.now() + _PATIENCE_SECONDS
        while True:
            self._raise_if_stopped()
            try:
                if self._arrays:
                    self._predecessors.refresh()
                submit = self._submit(position, previous if self._is_live(previous) else None)
                context.plan.add_array(submit.array)
                jobs.submit(submit)
                if self._was_taken(context, jobs, submit.array):
                    return jobs.ids.get(submit.array.number)
            except SchedulerBusy as error:
                context.site.say_now_and_then(f"waiting for the scheduler to answer: {error}")
            if clock.now() > give_up:
                raise SwathError(
                    "the scheduler did not take the whole run, so none of it stays queued. "
                    "If the queue is full, try later, or ask for fewer elements with --max-jobs."
                )
            clock.sleep(pause)
            pause = min(2 * pause, 15.0)

    def _is_live(self, job: str | None) -> bool:
        if not (job and self.cut.throttle):
            return False
        states = self._site.backend.states([job])[job].values()
        return any(state.phase is not Phase.ENDED for state in states)

    def _submit(self, position: int, previous: str | None) -> Submit:
        cut, groups = self.cut, self.cut.arrays[position]
        self._arrays += 1
        throttle = cut.throttle if cut.throttle and cut.throttle < len(groups) else None
        shape = (self._resources, cut.pack, throttle, False)
        array = Array(self._arrays, _PROCESS, groups, *shape, self._site.clock.now())
        after = self._predecessors.dependencies(cut.arrays, position)
        after += [Dependency(previous, Until.END)] if previous else []
        chain = Chain(self._site.settings.retries, self._predecessors.gates)
        process = structs.replace(self._tasks[0].process, name=_PROCESS)
        return Submit(array, process, cut.request, Budget(), chain, after)

    def _was_taken(self, context: Context, jobs: Jobs, array: Array) -> bool:
        """If that is unclear, it is looked for in the scheduler and the logs."""
        clock = context.clock
        give_up = clock.now() + max(self._site.policy.unclear_grace, self._site.store_lag())
        while array.number in context.plan.arrays and array.number not in jobs.ids:
            self._raise_if_stopped()
            clock.sleep(1.0)
            if not jobs.poll() or array.number in jobs.ids:
                continue
            if any(event.writer.array == array.number for event in context.logs.read_to_end()):
                return True
            if clock.now() > give_up:
                jobs.drop(array)
        return array.number in jobs.ids

    def _raise_if_stopped(self) -> None:
        if self._error:
            raise self._error


def _tasks_of(site: Site, source: TaskSource) -> Iterator[Task]:
    source.start(IdleLink(site))
    while True:
        yield from (new := source.take(_TASKS_AT_A_TIME))
        if not source.more_can_come(_PROCESS):
            return
        if not new:
            site.clock.sleep(0.05)


def _check_outputs(tasks: Sequence[Task]) -> None:
    if any(spec.decode(task.spec).outputs for task in tasks):
        raise SwathError(
            "these nodes do not see your files, and a detached run has no driver to bring "
            "stage_out back. Give it as host:path, or use swath map."
        )


def _resources(site: Site, task: Task) -> Resources:
    settings = site.settings
    if settings.on_error != "finish":
        raise SwathError(
            f"on_error = {settings.on_error} needs a driver, and a detached run has none. "
            "Give --on-error finish, or use swath map."
        )
    resources = Shapes(site).of(task).resources[: settings.retries + 1]
    if len(set(resources)) > 1:
        site.say(
            "a detached task is retried in place, so it asks for its last attempt's resources."
        )
    return resources[-1]
