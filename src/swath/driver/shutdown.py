"""This module ends a run, whatever the cause: no job stays behind, and no result is forgotten."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from msgspec import Struct

from swath.driver.calls import Steps
from swath.driver.pool import Pool
from swath.driver.summary import Summary
from swath.model.errors import SchedulerBusy, StoreError, SwathError
from swath.model.jobs import Phase
from swath.model.units import plural
from swath.sites.base import Site
from swath.state import entries
from swath.state.arrays import Array
from swath.state.run import RunState
from swath.store.journal import printable
from swath.store.leases import Lease, Replaced

_LONGEST_WAIT_SECONDS = 120.0
_HANGING_SECONDS = 2.0  # after Ctrl-C, a call that takes longer is not waited for
_LAST_BREATH_SECONDS = 10.0  # for an element that has run all its tasks, and is ending by itself
_LATE_RECORDS_SECONDS = 5.0  # short, since a killed runner writes no last record
_PRESENT = (Phase.PENDING, Phase.RUNNING, Phase.BLOCKED)


class Shutdown(Struct):
    """This cancels a run's jobs, keeps what they finished, and journals the end."""

    _site: Site  # the main one
    _pools: Sequence[Pool]
    _lease: Lease
    _state: RunState
    _pass_on: Callable[[], object]  # it must journal the verdicts that the state has reached
    _left: dict[Pool, list[Array]] = {}  # the arrays that may still be in each queue

    def run(self, summary: Summary, reason: str, is_hurried: Callable[[], bool]) -> None:
        lease, finished = self._lease, summary.ending == "finished"
        with suppress(StoreError):
            lease.confirm()
        if self._state.arrays and summary.ending == "interrupted":
            jobs = {(array.pool, array.tag) for array in self._state.arrays.values()}
            self._site.say(f"cancelling {plural(len(jobs), 'array')}.")
        self._clear_queues(finished, reason, is_hurried)
        left = [array for arrays in self._left.values() for array in arrays]
        if left:
            ids = ", ".join(dict.fromkeys(array.job or array.tag for array in left))
            self._site.say(
                f"could not make sure that these jobs are gone: {ids}. "
                f"Cancel them by hand, or with: swath cancel {lease.run}"
            )
        try:
            if not finished:
                self._keep_what_was_done(left)
            self._state.blame.settle_doubts(list(self._state.hosts.doubted), give_back=False)
            self._pass_on()
            lease.journal.flush(sync=True)
            self._tidy(left)  # first, since nobody comes back to a run that has ended
            if finished or not left:  # otherwise the run stays open to adoption
                queued = [pool for pool in self._pools if not pool.site.limits.machine]
                polls = sum(pool.polls for pool in queued or self._pools)
                now = self._site.clock.time()
                end = entries.End(now, summary.ending, printable(reason), polls, summary.ignored)
                lease.journal.end(end)
                self._state.apply(end)
        except StoreError:
            if not reason:  # otherwise an error is already on its way to the user
                raise
        finally:
            if not (left or lease.journal.has_ended):
                lease.mark_stop()

    def _clear_queues(self, finished: bool, reason: str, is_hurried: Callable[[], bool]) -> None:
        """Let each pool finish its operation, and then clear its queue beside the others."""
        pools, hangs_at = self._pools, self._state.now() + _HANGING_SECONDS
        while True:
            for pool in pools:
                is_clearing, calls = pool in self._left, pool.calls
                if not is_clearing and is_hurried() and self._state.now() >= hangs_at:
                    calls.abandon()
                try:
                    calls.advance()
                    if not (is_clearing or calls.busy):
                        calls.begin(self._clear_queue(pool, finished))
                except Replaced:
                    raise
                except SwathError as error:  # the queue is to be cleared all the same
                    if str(error) != reason:
                        self._site.say(str(error))
            if len(self._left) == len(pools) and not any(pool.calls.busy for pool in pools):
                return
            self._site.clock.sleep(min(pool.calls.seconds_to_wait() for pool in pools))

    def _clear_queue(self, pool: Pool, finished: bool) -> Steps[None]:
        clock, policy = self._site.clock, pool.site.policy
        left = self._left[pool] = list(pool.arrays.values())
        if left and not finished:
            pool.site.announce_cancel(self._lease.run, max(pool.arrays))
        with suppress(StoreError):  # or else they are cancelled
            pool.hand_overs.dismiss_all()
        began_at = clock.now()
        pause = policy.cancel_pause
        cancelled = set[Array]()

        def may_be_there(array: Array) -> bool:
            if not array.job:
                since = max(array.submitted_at, pool.unclear_at)
                return array is pool.unanswered or clock.now() < since + policy.unclear_grace
            # Silence is believed of an array only once it is cancelled, or has nothing left to do.
            return _is_listed(array) or (array not in cancelled and _has_work_ahead(array))

        while left and (waited := clock.now() - began_at) < _LONGEST_WAIT_SECONDS:
            for array in (each for each in left if each.job and each not in cancelled):
                if not finished or waited > _LAST_BREATH_SECONDS or _has_work_ahead(array):
                    try:
                        yield partial(pool.site.backend.cancel, array.job, None)
                        cancelled.update(each for each in left if each.job == array.job)
                    except SchedulerBusy as error:
                        pool.say_no_answer(error)
            if (yield from pool.poll()):
                left[:] = filter(may_be_there, pool.arrays.values())
            elif finished:  # the scheduler is silent, so the logs must do
                left[:] = [array for array in left if array in cancelled or _has_work_ahead(array)]
            if all(array is pool.unanswered and not array.job for array in left):
                return
            yield pause
            pause = min(1.5 * pause, 5.0)

    def _keep_what_was_done(self, left: list[Array]) -> None:
        """Read the last records. Arrays that are `left` keep their tasks for the next driver."""
        state = self._state
        logs = self._lease.logs
        clock = self._site.clock
        lag = max(pool.site.store_lag() for pool in self._pools)
        give_up = clock.now() + min(lag, _LATE_RECORDS_SECONDS)
        elements = [each for pool in state.pools.values() for each in pool.elements]
        state.read(logs.read_to_end())
        while clock.now() < give_up and any(e.begun and e.ended_at is None for e in elements):
            clock.sleep(0.5)
            state.read(logs.read_to_end())
        if not left:
            state.read(logs.stop_waiting())
        for element in (each for each in elements if each.running and each.array not in left):
            outputs = logs.partial_output(element.array.number, element.index)
            state.blame.cut_short(element, outputs)

    def _tidy(self, left: list[Array]) -> None:
        for pool in self._pools:
            keep = [array.number for array in left]
            if (hung := pool.unanswered) and hung in left and not hung.job:
                pool.jobs.disarm(hung)
                keep.remove(hung.number)
            pool.site.tidy(self._lease.run, keep)
            if not left:
                pool.site.remove_secrets(self._lease.run, self._lease.number)


def _is_listed(array: Array) -> bool:
    return any(e.live and e.state and e.state.phase in _PRESENT for e in array.elements)


def _has_work_ahead(array: Array) -> bool:
    return any(
        element.live
        and (
            element.held
            or element.running
            or element.started_at is None
            or (element.state and element.state.phase in (Phase.PENDING, Phase.BLOCKED))
        )
        for element in array.elements
    )
