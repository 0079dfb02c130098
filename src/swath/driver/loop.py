"""The driver's loop joins a task source, the run's state and its pools.

    source --tasks--> intake --> state --> plan --decisions--> pool --> backend
       ^                         |   ^                                    |
       '--outcomes-- results <---'   '------ records <-- logs <-- runners

All of this happens on one thread, which sleeps only on its clock, so a simulation can run it step
for step. A scheduler's calls are made in the background (`driver.calls`).
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import compress
from operator import not_
from typing import TYPE_CHECKING

from swath.driver.adoption import Adoption
from swath.driver.cancelling import Cancelling
from swath.driver.checkpoints import Checkpoints
from swath.driver.intake import EarlierSuccesses, Intake, Reruns, specs_for_node
from swath.driver.pool import Pool, ToRead
from swath.driver.results import Results
from swath.driver.shutdown import Shutdown
from swath.driver.summary import Ending, Summary
from swath.formats.log import Stream
from swath.model.errors import StoreError, SwathError
from swath.model.tasks import Record, TaskSource
from swath.model.units import plural
from swath.plan.batching import Supply
from swath.plan.decisions import Submit
from swath.sites.base import Site
from swath.state.progress import Progress, progress_of
from swath.state.run import RunState
from swath.state.tasks import OPEN, TaskState
from swath.store.leases import Lease, Replaced
from swath.store.spec_cache import SpecCache

if TYPE_CHECKING:
    from swath.store.removals import Removals

_FIRST_POLL_SECONDS = 5.0  # how long adoption waits for the scheduler before it reads the logs


class Driver:
    """A driver takes one run to its end. It is also the `DriverLink` of its task source."""

    def __init__(
        self,
        sites: Mapping[str, Site],
        lease: Lease,
        source: TaskSource,
        open_index: Callable[[], EarlierSuccesses] | None,
        reruns: Reruns | None = None,
    ) -> None:
        """Make a pool for each of `sites`, which share one store. The main one has the name ""."""
        site = sites[""]
        self.state = state = RunState(site.clock.now, has_source=True, policy=site.policy)
        self.summary = Summary(str(lease.run))
        self.after_step: Callable[[], None] = lambda: None
        state.reports_starts, lease.logs.in_bulk = source.follows_starts, True
        self._site = site
        self._clock = site.clock
        self._lease = lease
        self._source = source
        self._sites = sites
        self._specs = specs = SpecCache(lease.store.volume, state.tasks)
        self._pools: dict[str, Pool] = {}
        for name in sites:
            self._pool(name)
        self._adoption = adoption = Adoption(state, lease.outputs)
        checkpoints = Checkpoints(site, lease)
        self._results = Results(
            source, state, lease, specs, adoption, self.summary, site, checkpoints
        )
        self._intake = Intake(
            source,
            state,
            sites,
            specs,
            adoption,
            lease.journal.add,
            open_index,
            specs_for_node,
            checkpoints,
            reruns,
        )
        self._interrupted = self._hurried = False
        self._error: Exception | None = None
        self._removals: Removals | None = None  # of temporary files
        self._cancelling = Cancelling(state, lease, self._pools)

    @property
    def lease(self) -> Lease:
        return self._lease

    def wake(self) -> None:
        self._clock.wake()

    def read(self, output: int, stream: Stream) -> Iterator[bytes]:
        return self._lease.outputs.read(output, stream)

    def whole(self, output: int, stream: Stream) -> bytes:
        return self._lease.outputs.whole(output, stream)

    def record_of(self, output: int) -> Record:
        log, offsets = self._lease.outputs.place(output)
        return Record(*log, offsets[-1] if offsets else 0)

    def call_back_unstarted(self) -> None:
        for pool in self._pools.values():
            pool.plan.batching.wants_unstarted_back = True
        self.wake()

    def cancel(self, process: str, indices: Collection[int]) -> None:
        self._cancelling.by_source.append((process, indices))
        self.wake()

    def cancel_for_user(self, tasks: Collection[int]) -> None:
        """End the tasks with these numbers. Unlike with `cancel`, the source gets outcomes."""
        self._cancelling.by_user.extend(tasks)
        self.wake()

    def knows(self, key: bytes) -> bool:
        return self._intake.knows(key)

    def remove_stored(self, output: int, path: str, may_be_gone: bool) -> None:
        if not self._removals:
            from swath.store.removals import Removals

            self._removals = Removals(self._lease, self._site.say)
        self._removals.add(output, path, may_be_gone)

    def interrupt(self, *, hurry: bool = True) -> None:
        """End the run as Ctrl-C does. It is safe from any thread, and from a signal handler.

        Unless in a `hurry`, it waits even for a scheduler's command that hangs.
        """
        self._interrupted, self._hurried = True, hurry
        self.wake()

    def fail(self, error: Exception) -> None:
        """End the run with an error from another thread."""
        self._error = error
        self.wake()

    def progress(self) -> Progress:
        """Say how far the run has got. Call it only from `after_step`."""
        return progress_of(self.state, self.summary.run, self._source.more_can_come)

    def catch_up(self) -> None:
        """Pass on all that the logs show by now. Call it only from `after_step`."""
        self.state.read(self._lease.logs.read_to_end())
        self._results.pass_on()
        self.wake()

    def run(self) -> Summary:
        began_at = self._clock.now()
        self._adoption.replay(self._lease, self._pool, self._clock, self._source.forced())
        try:
            ending = self._loop()
        except Replaced:
            raise  # the jobs are the other driver's now
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            self._results.source_works = self._results.source_checks = False
            self._hurried |= isinstance(error, KeyboardInterrupt)
            ending = "interrupted" if isinstance(error, KeyboardInterrupt) else "stopped"
            self._end(ending, str(error), began_at)
            raise
        self._end(ending, "", began_at)
        return self.summary

    def _pool(self, name: str) -> Pool:
        """Return a pool. An earlier driver may have left jobs in one that no process now uses."""
        if name not in self._pools:
            self._pools[name] = Pool(name, self._sites[name], self._lease, self.state, self._specs)
        return self._pools[name]

    def _loop(self) -> Ending:
        pools = self._pools.values()
        for pool in pools:
            pool.site.backend.on_change(pool.nudge)
        self._source.start(self)
        if self._lease.number > 1:
            self._take_over()
        while True:
            if self._error:
                raise self._error
            if self._interrupted:
                return "interrupted"
            try:
                busy = self._step()
                if self._source.is_done():
                    return "finished"
            except (StoreError, Replaced):
                raise
            except SwathError as mistake:
                if self._source.outlasts_mistakes() and self._has_tasks_out():
                    self._finish_running_tasks(mistake)
                    if self._interrupted:
                        return "interrupted"
                raise
            if self._results.must_stop:
                return "stopped"
            self.after_step()
            if not busy:
                self._clock.sleep(min(pool.seconds_to_read() for pool in pools))

    def _finish_running_tasks(self, mistake: SwathError) -> None:
        """Start nothing more, and keep what the nodes finish, so that a rerun can reuse it."""
        results, pools = self._results, self._pools.values()
        results.source_works = False
        self.call_back_unstarted()
        for pool in pools:
            pool.plan.may_give_up = False
        self._site.say(str(mistake))
        self._site.say(
            "waiting for the tasks that have begun, so that the next run reuses them. "
            "Ctrl-C cancels them."
        )
        while self._has_tasks_out() and not (results.must_stop or self._interrupted or self._error):
            if not self._step():
                self.after_step()
                self._clock.sleep(min(pool.seconds_to_read() for pool in pools))

    def _has_tasks_out(self) -> bool:
        return any(each.held for pool in self.state.pools.values() for each in pool.elements)

    def _take_over(self) -> None:
        state, pools, any_array = self.state, self._pools.values(), bool(self.state.arrays)
        for pool in pools:
            pool.hand_overs.dismiss_all()  # only their own driver knew what they are fit for
            pool.calls.begin(pool.poll())
        give_up = self._clock.now() + _FIRST_POLL_SECONDS
        while any(pool.calls.busy for pool in pools) and not self._hurried:
            if self._clock.now() > give_up:
                break
            self._clock.sleep(min(pool.calls.seconds_to_wait() for pool in pools))
            for pool in pools:
                pool.calls.advance()
        state.read(self._lease.logs.read_to_end())
        # A damaged journal may have lost an array. Its records must not pass for a new one's.
        highest = max(self._lease.logs.highest_array, self._pools[""].jobs.highest_written())
        state.next_array = max(state.next_array, highest + 1)
        for pool in (each for each in pools if not each.calls.busy):
            pool.plan.settle()
        if any_array:
            live = plural(sum(array.live for array in state.arrays.values()), "element")
            self._site.say(f"taking over run {self._lease.run}, with {live} still to settle.")

    def _step(self) -> bool:
        """Do what is due, and say whether there may be more to do at once."""
        results, pools = self._results, self._pools.values()
        for pool in pools:
            pool.calls.advance()
            results.pass_on()
        news = self._watch()
        for pool in pools:
            pool.plan.hosts.review()
        self._cancelling.give_verdicts()
        results.pass_on()
        if self.state.untold:
            self._cancelling.tell_elements()
        if results.source_works and not results.must_stop:
            news |= self._intake.pull(min(pool.plan.batching.room_to_wait() for pool in pools))
            results.pass_on()
        supply = Supply(self._intake.flowing, self._source.more_can_come)
        for pool in pools:
            if not (results.must_stop or self._interrupted) and pool.serve_idle(self._is_wanted):
                news = True
                results.pass_on()
            if not (results.must_stop or self._interrupted) and (decision := pool.decide(supply)):
                news = True
                if not isinstance(decision, Submit) or self._is_wanted(decision):
                    pool.calls.begin(pool.carry_out(decision))
                results.pass_on()
        self._lease.journal.flush()
        for pool in pools if news else ():
            pool.timer.news_at = self._clock.now()
        return news or self._lease.logs.behind

    def _watch(self) -> bool:
        wish = max([pool.watch() for pool in self._pools.values()])
        if wish is ToRead.NONE:
            return False
        self._lease.logs.forget_all_but(self.state.arrays)
        return self.state.read(self._lease.logs.read(everywhere=wish is ToRead.ALL))

    def _is_wanted(self, submit: Submit) -> bool:
        """Say whether all its tasks are. If not, it is given up, to be cut again without those."""
        is_ending = not self._results.source_works
        elements = submit.array.elements if submit.process.cancellable or is_ending else []
        unwanted = tasks = [task for each in elements for task in each.tasks]
        if tasks and not is_ending:
            wanted = self._source.still_wanted(self.state.tasks.names(tasks))
            unwanted = [] if all(wanted) else list(compress(tasks, map(not_, wanted)))
        if unwanted:
            self.state.retire(elements)
            self.state.cancel(unwanted)
        return not unwanted

    def _end(self, ending: Ending, reason: str, began_at: float) -> None:
        summary = self.summary
        pools = list(self._pools.values())
        summary.ending = ending
        shutdown = Shutdown(self._site, pools, self._lease, self.state, self._results.pass_on)
        try:
            shutdown.run(summary, reason, lambda: self._hurried)
        finally:
            if self._removals:
                self._removals.close(finish=not self._hurried)
            summary.cancelled = self.state.tasks.total(*OPEN, TaskState.CANCELLED, given_only=True)
            summary.hosts = len(
                {host for each in self.state.hosts.records.values() for host in each}
            )
            summary.retries = self.state.retries
            summary.submissions = sum(pool.submissions for pool in pools)
            summary.seconds = self._clock.now() - began_at
