"""This module queues all of a detached run at once, or else none of it."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby, islice

from msgspec import structs

from swath.driver.calls import Steps
from swath.driver.checkpoints import Checkpoints, outlasts_elements, warn_of_last_element
from swath.driver.detached.dependencies import Predecessors
from swath.driver.detached.fitting import Fitting
from swath.driver.detached.resuming import Reused
from swath.driver.intake import TASKS_AT_A_TIME, Shapes, specs_for_node, tasks_entry
from swath.driver.pool import Pool
from swath.driver.preview import IdleLink, Preview, preview_of
from swath.driver.shutdown import Shutdown
from swath.driver.summary import Summary
from swath.formats import spec
from swath.formats.manifest import Budget, Chain
from swath.model.errors import SchedulerBusy, SwathError
from swath.model.jobs import Dependency, Phase, Until
from swath.model.resources import Resources
from swath.model.tasks import Task, TaskSource
from swath.plan import fixed
from swath.plan.decisions import Submit
from swath.sites.base import Site
from swath.state import entries
from swath.state.arrays import Array
from swath.state.run import RunState
from swath.store.leases import Lease
from swath.store.logs.reader import Logs
from swath.store.replay import journal_verdicts
from swath.store.spec_cache import SpecCache

_MOST_TASKS = 2_000_000  # all are in memory at once
_PATIENCE_SECONDS = 60.0
_PROCESS = "submit"


class Launch:
    """A launch submits a whole detached run. The constructor only validates, and writes nothing."""

    def __init__(
        self, site: Site, source: TaskSource, predecessors: Predecessors, count: int | None
    ) -> None:
        """Check the run. What a known `count` rules out is refused before all tasks are made."""
        self._site = site
        self._predecessors = predecessors
        self._error: BaseException | None = None
        self._state = RunState(site.clock.now, has_source=False)
        coming = _tasks_of(site, source)
        self._tasks = tasks = list(islice(coming, 1 if count else _MOST_TASKS + 1))
        count, settings = count or len(tasks), site.settings
        if count > _MOST_TASKS:
            raise SwathError(
                f"a detached run takes at most {_MOST_TASKS:,} tasks. Use swath map for more."
            )
        _check_outputs(tasks[:1])
        predecessors.check_count(count)
        if tasks and tasks[0].reuse:
            tasks += coming
        self.reused = reused = Reused(site, tasks)
        to_run = [task for task in range(count) if task not in reused] if reused else range(count)
        self._resources = _resources(site, tasks[0]) if tasks else Resources()
        like = predecessors.partners_cut
        longest = settings.checkpoint and not outlasts_elements(site)
        terms = (to_run, settings, self._resources, site.limits, site.policy, like)
        self._fitting = Fitting(site, partial(fixed.cut, *terms, longest=longest))
        if self.cut.throttle and len(self.cut.arrays) > 1 and not site.limits.chains:
            raise SwathError(f"{settings.on} cannot hold several arrays to one -j. Leave it out.")
        tasks += coming
        if settings.checkpoint:
            warn_of_last_element(site, self.cut.request.time)
        self._fitting.tell()

    @property
    def cut(self) -> fixed.Cut:
        return self._fitting.cut

    def interrupt(self) -> None:
        self.fail(KeyboardInterrupt())

    def fail(self, error: BaseException) -> None:
        """Stop the launch. It is safe from any thread, and from a signal handler."""
        self._error = error
        self._site.clock.wake()

    def preview(self, stem: str) -> Preview:
        submit = self._submit(0, None) if self.cut.arrays else None
        tasks = [task for task in self._tasks if task.index not in self.reused]
        preview = preview_of(self._site, stem, tasks, len(tasks), False, submit)
        return preview._replace(may_reuse=False)

    def run(self, lease: Lease) -> None:
        site = self._site
        before = self._predecessors
        specs = SpecCache(site.store.volume, self._state.tasks)
        pool = Pool("", site, lease, self._state, specs)
        try:
            self._admit(lease, specs)
            if self.cut.arrays and not before.cancel_reason:
                first = partial(self._queue, pool, lease.logs, 0, "")
                waits = bool(before.dependencies(self.cut.arrays, 0))
                job = self._fitting.queue_first(pool, first, self._raise_if_stopped, waits=waits)
                for position in range(1, len(self.cut.arrays)):
                    site.clock.sleep(site.settings.submit_rate)
                    job = self._queue(pool, lease.logs, position, job)
            self._raise_if_stopped()
            terms = entries.Detached(
                time=site.clock.time(),
                tasks=len(self._tasks),
                retries=site.settings.retries,
                waits=before.waits,
                jobs=before.jobs,
                cancel_reason=before.cancel_reason,
                after_any=[other.run for other in before.runs_to_end],
                after_any_jobs=before.jobs_to_end,
            )
            lease.journal.end(terms)
        except BaseException as error:
            by_hand = isinstance(error, KeyboardInterrupt)
            pass_on = partial(journal_verdicts, self._state, lease)
            summary = Summary("", "interrupted" if by_hand else "stopped")
            shutdown = Shutdown(site, [pool], lease, self._state, pass_on)
            shutdown.run(summary, str(error), lambda: by_hand)
            raise

    def _admit(self, lease: Lease, specs: SpecCache) -> None:
        checkpoints = Checkpoints(self._site, lease, detached=True)
        for first in range(0, len(self._tasks), TASKS_AT_A_TIME):
            tasks = self._tasks[first : first + TASKS_AT_A_TIME]
            entry = tasks_entry(self._site.clock.time(), first, _PROCESS, tasks)
            lease.journal.add(entry)
            numbers = self._state.tasks.add(_PROCESS, entry.indices, given=True)
            self.reused.enter(numbers, self._state, lease)
            for is_reused, group in groupby(tasks, lambda task: task.index in self.reused):
                if not is_reused:
                    self._write_specs(list(group), specs, checkpoints)

    def _write_specs(self, tasks: list[Task], specs: SpecCache, checkpoints: Checkpoints) -> None:
        """Write the specs of tasks whose numbers follow one another."""
        written = [data or b"" for data in specs_for_node(self._site, tasks)]
        numbers = range(tasks[0].index, tasks[-1].index + 1)
        specs.put(numbers, checkpoints.for_new(numbers[0], tasks, written))

    def _queue(self, pool: Pool, logs: Logs, position: int, previous: str) -> str:
        """Queue one array and return its id, or "" if it had ended before that was known."""
        clock, pause = self._site.clock, 1.0
        give_up = clock.now() + _PATIENCE_SECONDS
        while True:
            self._raise_if_stopped()
            try:
                is_live = pool.calls.wait_for(self._look_again(previous), self._raise_if_stopped)
                submit = self._submit(position, previous if is_live else None)
                self._state.add_array(submit.array)
                pool.calls.wait_for(pool.submit(submit), self._raise_if_stopped)
                if self._was_taken(pool, logs, submit.array):
                    return submit.array.job
            except SchedulerBusy as error:
                pool.say_no_answer(error)
            if clock.now() > give_up:
                raise SwathError(
                    "the scheduler did not take the whole run, so none of it stays queued. "
                    "If the queue is full, try later, or ask for fewer elements with --max-jobs."
                )
            clock.sleep(pause)
            pause = min(2 * pause, 15.0)

    def _look_again(self, job: str) -> Steps[bool]:
        """Refresh what the run waits for, and say whether the next array must wait for `job`."""
        if self._state.next_array > 1:
            yield self._predecessors.refresh
        for _ in range(2 if job and self.cut.throttle else 0):  # one answer may be false
            states = yield partial(self._site.backend.states, [job])
            if any(state.phase is not Phase.ENDED for state in states[job].values()):
                return True
        return False

    def _submit(self, position: int, previous: str | None) -> Submit:
        cut, groups = self.cut, self.cut.arrays[position]
        throttle = cut.throttle if cut.throttle and cut.throttle < len(groups) else None
        retries = self._site.settings.retries
        shape = (self._resources, cut.pack, throttle, False)
        array = Array(self._state.next_array, _PROCESS, *shape, self._state.now(), retries=retries)
        after = self._predecessors.dependencies(cut.arrays, position)
        after += [Dependency(previous, Until.END)] if previous else []
        chain = Chain(retries, self._predecessors.gates)
        process = structs.replace(self._tasks[0].process, name=_PROCESS)
        submit = Submit(array.with_groups(groups), process, cut.request, Budget(), chain, after)
        return submit._replace(most_at_once=cut.most_at_once, end_seconds=cut.end_seconds)

    def _was_taken(self, pool: Pool, logs: Logs, array: Array) -> bool:
        """Say whether the array was queued. If that is unclear, ask the scheduler and the logs."""
        site, clock = self._site, self._site.clock
        give_up = clock.now() + max(site.policy.unclear_grace, site.store_lag())
        while array.live and not array.job:
            self._raise_if_stopped()
            clock.sleep(1.0)
            # The logs first: only what had started before the search can have ended unseen.
            read_at = clock.now()
            self._state.read(logs.read_to_end())
            if not pool.calls.wait_for(pool.poll(), self._raise_if_stopped) or array.job:
                continue
            if any(element.start for element in array.elements):
                return True
            if read_at > give_up:
                pool.record(entries.Refused(array.number))
        return bool(array.job)

    def _raise_if_stopped(self) -> None:
        if self._error:
            raise self._error


def _tasks_of(site: Site, source: TaskSource) -> Iterator[Task]:
    source.start(IdleLink(site))
    while True:
        yield from (new := source.take(TASKS_AT_A_TIME))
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
