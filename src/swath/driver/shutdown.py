"""The end of a run, whatever ended it: no job stays behind, and no finished task is forgotten."""

from collections.abc import Iterable
from contextlib import suppress

from swath.driver.context import Context
from swath.driver.jobs import Jobs
from swath.driver.results import Results
from swath.driver.summary import Ending
from swath.formats.causes import Cause
from swath.model.errors import SchedulerError, StoreError
from swath.model.jobs import Phase
from swath.model.tasks import Result
from swath.model.units import plural
from swath.plan.arrays import Array
from swath.plan.ledger import EndedAttempt
from swath.store import journal

_LONGEST_WAIT_SECONDS = 120.0
_LAST_BREATH_SECONDS = 10.0  # for an element that has run all its tasks, and is ending by itself
_LATE_RECORDS_SECONDS = 5.0  # short, since a killed runner writes no last record
_PRESENT = (Phase.PENDING, Phase.RUNNING, Phase.BLOCKED)


def shut_down(context: Context, jobs: Jobs, results: Results, ending: Ending, reason: str) -> None:
    with suppress(StoreError):
        context.lease.confirm()
    try:
        left = _clear_queue(context, jobs, ending)
    except SchedulerError as error:
        if str(error) != reason:
            context.site.say(str(error))
        left = list(context.plan.arrays.values())
    if left:
        ids = ", ".join(jobs.ids.get(array.number, jobs.tags[array.number]) for array in left)
        context.site.say(
            f"could not make sure that these jobs are gone: {ids}. Cancel them by hand."
        )
    try:
        if ending != "finished":
            _keep_what_was_done(context, results, left)
        context.journal.flush(sync=True)
        if ending == "finished" or not left:  # otherwise the run stays open to adoption
            now, words = context.clock.time(), journal.printable(reason)
            context.journal.end(
                journal.End(now, ending, words, jobs.polls, results.summary.ignored)
            )
        context.site.tidy(context.lease.run, keep=[array.number for array in left])
        if not left:
            context.site.remove_secrets(context.lease.run, context.lease.number)
    except StoreError:
        if not reason:  # otherwise an error is already on its way to the user
            raise
    finally:
        if not (left or context.journal.has_ended):
            context.lease.mark_stop()


def _clear_queue(context: Context, jobs: Jobs, ending: Ending) -> list[Array]:
    """Returns the arrays that may still be there."""
    clock = context.clock
    left = list(context.plan.arrays.values())
    if left and ending == "interrupted":
        context.site.say(f"cancelling {plural(len(left), 'array')}.")
    began_at = clock.now()
    cancelled: set[Array] = set()
    grace = context.site.policy.unclear_grace
    pause = context.site.policy.cancel_pause
    while left and (waited := clock.now() - began_at) < _LONGEST_WAIT_SECONDS:
        for array in left:
            unneeded = (
                ending != "finished" or waited > _LAST_BREATH_SECONDS or _has_work_ahead(array)
            )
            if (
                unneeded
                and array not in cancelled
                and array.number in jobs.ids
                and jobs.cancel(array)
            ):
                cancelled.add(array)
        if jobs.poll():
            # Silence is believed of an array only once it is cancelled, or has nothing left to do.
            left = [
                array
                for array in context.plan.arrays.values()
                if _is_listed(array)
                or (array.number in jobs.ids and array not in cancelled and _has_work_ahead(array))
                or (array.number not in jobs.ids and clock.now() < array.submitted_at + grace)
            ]
        elif ending == "finished":  # the scheduler is silent, so the logs must do
            left = [array for array in left if array in cancelled or _has_work_ahead(array)]
        if left:
            clock.sleep(pause)
            pause = min(1.5 * pause, 5.0)
    return left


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


def _awaits_records(arrays: Iterable[Array]) -> bool:
    return any(e.live and e.begun and e.ended_at is None for a in arrays for e in a.elements)


def _keep_what_was_done(context: Context, results: Results, left: list[Array]) -> None:
    """The arrays that are `left` may still run, so their tasks stay theirs for the next driver."""
    give_up = context.clock.now() + min(context.site.store_lag(), _LATE_RECORDS_SECONDS)
    results.absorb(context.logs.read_to_end())
    while context.clock.now() < give_up and _awaits_records(context.plan.arrays.values()):
        context.clock.sleep(0.5)
        results.absorb(context.logs.read_to_end())
    if not left:
        results.absorb(context.logs.stop_waiting())
    results.pass_on_verdicts()
    ledger = context.plan.ledger
    cut_short = []
    for array in [array for array in context.plan.arrays.values() if array not in left]:
        for element in array.elements:
            output_refs = context.logs.partial_output(array.number, element.index).outputs
            for task in element.running:
                if ledger.holder(task) is element:
                    standing = ledger.standing(task)
                    result = Result(Cause.CANCELLED, output=output_refs.get(task, 0))
                    cut_short.append(EndedAttempt(task, standing.attempt, result, standing))
    results.record(cut_short)
