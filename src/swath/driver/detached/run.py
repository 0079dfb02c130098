"""This module is the policy by which a detached run's state comes to its end without a driver.

The state is the same fold as a driver's, and an element is dead by the same rules. But nothing is
submitted again: what a dead element held is lost, or cancelled if it could never have run.
"""

import re
from collections.abc import Callable, Mapping
from functools import cache

from msgspec import structs

from swath.driver.deaths import cause_of_death
from swath.formats.causes import Cause
from swath.model.jobs import ElementState, Phase
from swath.model.tasks import NO_OUTPUT, Result
from swath.sites.base import Site
from swath.state import entries
from swath.state.arrays import Element
from swath.state.run import EndedAttempt
from swath.state.tasks import OPEN, UNSUCCESSFUL
from swath.store import detached
from swath.store.history import History

_LATE_RECORDS_SECONDS = 5.0  # after a cancel, which leaves many elements with no record at all


class DetachedRun:
    """This follows one detached run through its logs and the scheduler's word."""

    def __init__(self, site: Site, history: History, terms: entries.Detached) -> None:
        self.site = site
        self.history = history
        self.run = history.run
        self.terms = terms
        self.predecessors: list[tuple[DetachedRun, bool]] = []  # each with whether it is paired
        self.cancel_reason = terms.cancel_reason  # why none of its tasks can run
        self.cancelled = False
        self.recorded = history.is_closed  # its verdicts are in a journal
        self._state = history.run_state
        self._state.now = site.clock.now
        self._last_words: dict[Element, ElementState | None] = {}  # which a scheduler may forget
        if self.cancel_reason:
            result = Result(Cause.CANCELLED, message=self.cancel_reason)
            verdicts = [EndedAttempt(task, 1, result) for task in self._state.tasks.in_states(OPEN)]
            self._state.end_attempts(verdicts)

    @property
    def intents(self) -> list[entries.Intent]:
        """Return the arrays that were queued."""
        return [each for n, each in self.history.intents.items() if n not in self.history.refused]

    @property
    def jobs(self) -> list[str]:
        """Return the ids of the arrays that are not yet known to be over."""
        return [array.job for array in self._state.arrays.values() if array.job]

    @property
    def unsettled(self) -> list[Element]:
        return self._state.pools[""].elements

    def why_cancelled(self, task: int) -> str:
        """Return why a task can never run, or "" while it still may."""
        for other, paired in self.predecessors:
            if other.is_unsuccessful(task if paired else None):
                return f"{f'task {task} of ' * paired}run {other.run} did not succeed"
        return self.cancel_reason

    def is_unsuccessful(self, task: int | None) -> bool:
        """Say whether that task, or else any, will never succeed."""
        if task is None:
            return bool(self._state.tasks.total(*UNSUCCESSFUL) or self.cancel_reason)
        state = self._state.tasks.state(task)
        return bool(self.why_cancelled(task)) if state in OPEN else state in UNSUCCESSFUL

    def update(self, states: Mapping[str, Mapping[int, ElementState]]) -> None:
        """Take in what the scheduler has just said, and then what the logs say."""
        state, now = self._state, self.site.clock.now()
        self.cancelled = detached.asked_of(self.site.store, self.run, 1).to_stop
        state.read(self.history.logs.read_to_end())
        by_array = {array: states.get(array.job, {}) for array in state.arrays.values()}
        state.observe(by_array, now, self.site.limits.lags)
        for element in self.unsettled:
            if element.state and not element.cancelled:
                is_last = element.state.phase in (Phase.BLOCKED, Phase.ENDED)
                self._last_words[element] = element.state if is_last else None
        self.settle(now, patient=True)

    def settle(self, now: float, *, patient: bool) -> None:
        """Judge what has left the queue. Unless `patient`, the verdicts are only likely.

        `now` is from before the logs were read, as a store that stalls makes what was read old.
        """
        state = self._state
        logs = self.history.logs
        gone = (element for element in self.unsettled if not is_listed(element))
        over = [element for element in gone if not patient or self._is_dead(element, now)]
        state.read(logs.stop_waiting([(each.array.number, each.index) for each in over]))
        scheduler_output = cache(logs.scheduler_output)
        for element in (each for each in over if each.held):
            state.end_attempts(self._verdicts(element, scheduler_output))
        state.retire(over)
        if not (state.arrays or state.end):
            cut_short = self.cancelled and state.tasks.total(*UNSUCCESSFUL)
            time = max(self.terms.time, state.logged_at)
            state.apply(entries.End(time, "cancelled" if cut_short else "finished"))
        self.history.note_verdicts()

    def _is_dead(self, element: Element, now: float) -> bool:
        lag = self.site.store_lag()
        tasks = self._state.tasks.held_by(element)
        if is_in_doubt(element):
            return False
        if self.cancelled and now >= (element.gone_since or 0) + min(lag, _LATE_RECORDS_SECONDS):
            return True
        return now >= element.dead_at(self.site.policy, lag) or all(map(self.why_cancelled, tasks))

    def _verdicts(
        self, element: Element, scheduler_output: Callable[[str | None], str]
    ) -> list[EndedAttempt]:
        tasks = self._state.tasks
        verdicts = []
        death = None
        outputs = self.history.logs.partial_output(element.array.number, element.index)
        for task in tasks.held_by(element):
            reason = self.why_cancelled(task)
            output = outputs.get(task, NO_OUTPUT)
            if reason or self.cancelled:
                result = Result(Cause.CANCELLED, message=reason, output=output)
            else:
                death = death or self._death(element, scheduler_output(element.host))
                share = _share_of(death, element, task, output)
                result = structs.replace(share, host=element.short_host)
            verdicts.append(EndedAttempt(task, tasks.retry_state(task).attempt, result))
        return verdicts

    def _death(self, element: Element, output: str) -> ElementState:
        word = self._last_words.get(element)
        if not (element.start or (word and word.cause) or re.search("(?m)^swath: ", output)):
            return self.site.unheard_of
        state = cause_of_death(self.site, element, word, output)
        cause = state.cause if element.begun else state.cause or Cause.START
        return ElementState(state.phase, state.words.replace("\n  ", "; "), cause)


def is_listed(element: Element) -> bool:
    """Say whether the scheduler still has an element, or cannot tell and its log has no end."""
    phase = element.state and element.state.phase
    is_unknown = phase is Phase.UNREACHABLE and element.ended_at is None
    return element.gone_since is None or phase is Phase.BLOCKED or is_unknown


def is_in_doubt(element: Element) -> bool:
    """Say whether only one answer, which may be false, says that an element is gone."""
    log_agrees = element.ended_at is not None and not element.held
    return element.gone_since == element.last_seen_gone_at and not (log_agrees or element.cancelled)


def _share_of(death: ElementState, element: Element, task: int, output: int) -> Result:
    if not element.begun:
        return Result(death.cause, message=death.words)
    if task not in element.running:
        return Result(Cause.LOST, message=f"its element ended before its turn: {death.words}")
    cause = death.cause if death.cause in (Cause.MEMORY, Cause.TIME) else Cause.LOST
    return Result(cause, message=death.words, output=output)
