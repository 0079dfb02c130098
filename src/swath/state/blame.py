"""This module says what a failure or a death costs each task, and whether the task runs again.

A task pays only for what it did. So an attempt is free if a neighbour, its element's time limit or
a bad host ended it, or if it saved a checkpoint before it was cut off. Losses have a budget of
their own, and cost retries only after that.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from swath.formats import log
from swath.formats.causes import Cause
from swath.model.jobs import ElementState
from swath.model.policy import Policy
from swath.model.tasks import NO_OUTPUT, Result
from swath.state.arrays import Element, Withdrawal
from swath.state.hosts import Standing
from swath.state.tasks import OPEN, Move, RetryState, Shape

if TYPE_CHECKING:
    from swath.state.run import RunState

_CUT_OFF = (Cause.TIME, Cause.LOST)  # a task goes on from its checkpoint after these


class Blame(Struct):
    """This is the part of a run's state that gives the verdicts on attempts that went wrong."""

    _state: "RunState"
    _policy: Policy

    def attempt_failed(
        self, element: Element, end: log.TaskEnd, result: Result, *, has_saved: bool
    ) -> None:
        """Judge a failure that the task's holder has logged."""
        state, task = self._state, end.task
        result = structs.replace(result, host=element.short_host)
        if has_saved and result.cause in _CUT_OFF:
            self._retry(task, result)
        elif element.array.places and result.cause is Cause.LOST:
            self._retry_in_own_job(task, result)
        elif state.detached:
            self._fail_in_place(end, result, state.detached.retries)
        else:
            if element.record and result.cause is not Cause.LOST:
                state.hosts.task_failed(element.record, task, end.attempt, end.seconds)
            self.fail(task, result, None if state.has_driver else element.array.retries)

    def fail(self, task: int, result: Result, retries: int | None = None) -> None:
        """Charge an attempt to a task.

        `retries` stands in for the setting while the task has no shape. With neither, it must wait.
        """
        state, hosts = self._state, self._state.hosts
        before, after = state.tasks.retry_state(task), None
        if shape := state.tasks.shape(task):
            retries = shape.process.settings.retries
        if retries is None:
            state.set_aside(task, before.attempt, result, from_holder=True)
            return
        record = hosts.latest(task) if result.cause is not Cause.LOST else None
        if result.cause is Cause.LOST and before.losses < self._policy.most_losses:
            after = before._replace(losses=before.losses + 1)
        elif record and record.standing is Standing.BAD and hosts.give_back(task):
            after = before
        elif before.attempt <= retries or (hosts.owes(task) and hosts.give_back(task)):
            after = before._replace(attempt=before.attempt + 1)
        elif record and shape and self._is_worth_doubting(shape):
            hosts.doubt(record, task, result, state.now())
            state.tasks.move([task], Move.SET_ASIDE)
            return
        state.end_attempt(task, before.attempt, result, after)

    def settle_doubts(self, tasks: Iterable[int], *, give_back: bool) -> None:
        """End the wait of last failures: they count, or their tasks run again at no cost."""
        state = self._state
        for task in tasks:
            result, before = state.hosts.end_doubt(task), state.tasks.retry_state(task)
            if state.tasks.state(task) in OPEN:
                after = before if give_back and state.hosts.give_back(task) else None
                state.end_attempt(task, before.attempt, result, after)

    def died(
        self,
        element: Element,
        how: ElementState,
        outputs: Mapping[int, int],
        lost_records: Callable[[Element, Cause], bool],
    ) -> None:
        """Share out the blame for a death. `outputs` refers to what its tasks had written."""
        state, array, host = self._state, element.array, element.short_host
        cause = self._cause_of(element, how)
        if lost_records(element, cause) and not element.unwanted:
            self._blame_without_log(element, Result(cause, message=how.words, host=host))
        pack = (element.start and element.start.pack) or array.pack
        # The host may be to blame if the scheduler saw it end, and no cause is known.
        is_plain = element.state and not (how.cause or element.may_be_cancelled)
        for task in state.tasks.held_by(element, element.running):
            result = Result(cause, None, 0.0, how.words, outputs.get(task, NO_OUTPUT), host)
            before = state.tasks.retry_state(task)
            others_did_it = cause is Cause.TIME and element.running[task] >= pack
            if element.unwanted or others_did_it or (task in element.saved and cause in _CUT_OFF):
                self._retry(task, result)
                continue
            if array.places and cause is Cause.TIME:
                self._retry_in_own_job(task, result)
                continue
            # The host may kill what it runs. But of several tasks, one may have killed the rest.
            if element.record and is_plain and len(element.running) == 1:
                seconds = max(0.0, (element.gone_since or 0) - element.task_at)
                state.hosts.task_failed(element.record, task, before.attempt, seconds)
            if how.cause not in _CUT_OFF and len(element.running) > 1:
                self._retry(task, result, before._replace(apart=True))
            else:
                self.fail(task, result)
        expected = not array.job or array.withdrawal is Withdrawal.ASKED or element.unwanted
        expected |= bool(array.places)  # its job has shown that it can start
        if element.held and not (expected or element.begun):
            # An earlier driver may have cancelled it, or its log may only come back at its end.
            was_watched = array.number > state.last_inherited
            is_sure = how.cause is Cause.START or (
                was_watched and not lost_records(element, Cause.START)
            )
            is_sure &= element.executions <= 1 and not element.may_be_cancelled
            self._start_failed(element, how, is_sure and not self._is_one_of_many(element, how))

    def cut_short(self, element: Element, outputs: Mapping[int, int]) -> None:
        """Keep the output of the tasks that were running when the run was ended."""
        for task in self._state.tasks.held_by(element, element.running):
            self._retry(task, Result(Cause.CANCELLED, output=outputs.get(task, NO_OUTPUT)))

    def _cause_of(self, element: Element, how: ElementState) -> Cause:
        # If it ran twice, it is unknown which execution died.
        if how.cause not in (Cause.MEMORY, Cause.TIME) or element.executions > 1:
            return Cause.LOST
        return Cause.LOST if how.cause is Cause.TIME and self._may_have_hung(element) else how.cause

    def _may_have_hung(self, element: Element) -> bool:
        """Say whether the scheduler's time ran out because the runner itself was stuck."""
        pulse, tasks = element.array.pulse_seconds, self._state.tasks
        if not pulse or element.ended_at is not None:
            return False
        # A runner that works ends a task at its own `time`. That is doubted only once.
        is_new = not (element.running and all(tasks.retry_state(t).losses for t in element.running))
        silent = (element.gone_since or 0) - element.active_at
        return silent > 3 * pulse or (is_new and element.array.resources.time is not None)

    def _is_one_of_many(self, element: Element, how: ElementState) -> bool:
        """Say whether its time ran out just as that of other hosts' elements, as in a stall."""
        return how.cause is Cause.TIME and any(
            each.state and each.state.cause is Cause.TIME and each.short_host != element.short_host
            for each in self._state.pools[element.array.pool].gone
        )

    def _start_failed(self, element: Element, how: ElementState, is_sure: bool) -> None:
        state, array = self._state, element.array
        stats = state.stats[array.process]
        lasting = bool(element.state and element.state.lasting)
        if how.cause is Cause.LOST and stats.excuse(array.number, self._policy.most_excused_arrays):
            return
        has_host = state.pools[array.pool].watches_hosts and bool(element.short_host)
        is_known = has_host and is_sure and not lasting
        if is_known:
            state.hosts.cannot_start(state.record_of(element), how.words, state.now())
        if stats.progress_at < array.submitted_at:
            is_named = not has_host or element.short_host in how.words
            words = how.words if is_named else f"on {element.short_host}: {how.words}"
            stats.start_failed(array.number, words, lasting=lasting, host_is_known=is_known)

    def _blame_without_log(self, element: Element, result: Result) -> None:
        """Blame a task that was alone. Any other is retried in a smaller group, which will tell."""
        tasks = self._state.tasks.held_by(element)
        # A power of ten, so that the tasks of many such elements can share an array.
        smaller = 10 ** (len(str(len(tasks) // 2)) - 1)
        for task in tasks:
            if len(tasks) == 1:
                self.fail(task, result)
            else:
                largest = 1 if task in element.running else smaller
                after = self._state.tasks.retry_state(task)._replace(largest_group=largest)
                self._retry(task, result, after)

    def _fail_in_place(self, end: log.TaskEnd, result: Result, retries: int) -> None:
        """Follow the runner of a detached run, which makes the retries by itself."""
        again = end.cause not in (None, Cause.CANCELLED) and end.attempt <= retries
        if end.cause is Cause.CANCELLED:  # it never ran
            result = structs.replace(result, exit_code=None)
        after = RetryState(end.attempt + 1) if again else None
        self._state.end_attempt(end.task, end.attempt, result, after)

    def _retry(self, task: int, result: Result, after: RetryState | None = None) -> None:
        """Have a task run again at no cost."""
        after = after or self._state.tasks.retry_state(task)
        self._state.end_attempt(task, after.attempt, result, after)

    def _retry_in_own_job(self, task: int, result: Result) -> None:
        """Charge nothing for the end of a job whose time earlier groups had used up."""
        self._retry(task, result, self._state.tasks.retry_state(task)._replace(largest_group=1))

    def _is_worth_doubting(self, shape: Shape) -> bool:
        """A failure that is to stop the run waits only if other hosts are known to take part."""
        process = shape.process
        hosts = self._state.hosts.records[process.name]
        return process.settings.on_error != "stop" or len(hosts) > 1
