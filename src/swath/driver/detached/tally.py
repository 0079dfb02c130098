"""What has become of each task of a detached run, from its logs and the scheduler's word.

As in the plan, the first success of a task wins, and an element with no last record counts as dead
only after a grace period. But nothing is submitted again: what a dead element held is lost.
"""

import math
import re
from collections.abc import Iterator, Mapping

from swath.driver.deaths import cause_of_death
from swath.driver.results import attempts_entry
from swath.formats import log
from swath.formats.causes import Cause
from swath.model.jobs import ElementState, Phase
from swath.model.tasks import NO_OUTPUT, Result
from swath.plan.ledger import EndedAttempt, RetryState
from swath.sites.base import Site
from swath.store import detached, journal
from swath.store.detached import Submission
from swath.store.logs.outputs import OutputReader
from swath.store.logs.reader import Event, Logs

_ATTEMPTS_PER_ENTRY = 5000
_LATE_RECORDS_SECONDS = 5.0  # after a cancel, which leaves many elements with no record at all


class Element:
    def __init__(self, array: int, index: int, tasks: list[int]) -> None:
        self.array = array
        self.index = index
        self.tasks = tasks
        self.running: dict[int, int] = {}  # the attempt of each
        self.started = self.begun = self.ended = self.removed = False
        self.listed = True
        self.gone_since = math.inf
        self.state: ElementState | None = None
        self.last_word: ElementState | None = None  # on why it was blocked or has ended

    def observe(self, state: ElementState | None, now: float) -> None:
        self.state, phase = state, state.phase if state else Phase.ENDED
        if state and not self.removed:
            self.last_word = state if phase in (Phase.BLOCKED, Phase.ENDED) else None
        self.listed = phase is not Phase.ENDED and not (phase is Phase.UNREACHABLE and self.ended)
        self.gone_since = math.inf if self.listed else min(self.gone_since, now)


class Tally:
    def __init__(self, site: Site, submission: Submission) -> None:
        self.site = site
        self.submission = submission
        self.predecessors: list[tuple[Tally, bool]] = []  # each with whether tasks are paired
        self.cancel_reason = submission.terms.cancel_reason  # why none of its tasks can run
        self.cancelled = False
        self.verdicts: dict[int, EndedAttempt] = {}
        self.unsettled: list[Element] = []
        self.recorded = False  # its verdicts are in a journal
        self._failed_attempts: list[EndedAttempt] = []
        self._any_unsuccessful = False
        self._last_time = submission.terms.time
        self._outputs = OutputReader(site.store.volume)
        self._logs = Logs(site.store.volume, submission.run, submission.claim.salt, self._outputs)
        for entry in detached.read_verdicts(site.store, submission.run):
            self.recorded |= isinstance(entry, journal.End)
            if isinstance(entry, journal.Attempts):
                for each in entry.attempts:
                    if not each.next:
                        self._judge(each.task, each.attempt, self._outputs.result(entry, each))
        if self.recorded:
            return
        self.unsettled = [
            Element(intent.array, index, tasks)
            for intent in submission.intents
            for index, tasks in enumerate(intent.groups)
        ]
        for task in range(submission.terms.tasks) if self.cancel_reason else ():
            self._judge(task, 1, Result(Cause.CANCELLED, message=self.cancel_reason))

    @property
    def jobs(self) -> list[str]:
        arrays, ids = {element.array for element in self.unsettled}, self.submission.ids
        return [job for array, job in ids.items() if array in arrays]

    def why_cancelled(self, task: int) -> str:
        """Empty while it may still run."""
        for other, paired in self.predecessors:
            if other.is_unsuccessful(task if paired else None):
                return f"{f'task {task} of ' * paired}run {other.submission.run} did not succeed"
        return self.cancel_reason

    def is_unsuccessful(self, task: int | None) -> bool:
        """Whether that task, or else any, will never succeed."""
        if task is None:
            return self._any_unsuccessful or bool(self.cancel_reason)
        verdict = self.verdicts.get(task)
        return bool(verdict.result.cause if verdict else self.why_cancelled(task))

    def update(self, states: Mapping[str, Mapping[int, ElementState]]) -> None:
        """The scheduler is asked first, since all that an ended element wrote is then there."""
        now = self.site.clock.now()
        self.cancelled = detached.is_asked_to_cancel(self.site.store, self.submission.run, 1)
        self._absorb(self._logs.read_to_end())
        for element in self.unsettled:
            listed = states.get(self.submission.ids.get(element.array, ""), {})
            element.observe(listed.get(element.index), now)
        self.settle(patient=True, now=now)

    def settle(self, *, patient: bool, now: float = 0.0) -> None:
        """Unless `patient`, no record is waited for, so the verdicts are only likely."""
        over = [
            element
            for element in self.unsettled
            if not (element.listed or (patient and now < element.gone_since + self._grace(element)))
        ]
        self._absorb(self._logs.stop_waiting([(e.array, e.index) for e in over]))
        outputs: dict[str | None, str] = {}
        for element in over:
            self._settle(element, outputs)
        settled = set(over)
        self.unsettled = [element for element in self.unsettled if element not in settled]

    def entries(self) -> list[journal.Entry]:
        """The verdicts so far, as a driver would have journalled them."""
        verdicts = [v for v in self._failed_attempts if v.task in self.verdicts]
        verdicts += self.verdicts.values()
        entries: list[journal.Entry] = [
            attempts_entry(self._outputs, verdicts[start : start + _ATTEMPTS_PER_ENTRY])
            for start in range(0, len(verdicts), _ATTEMPTS_PER_ENTRY)
        ]
        if self.unsettled:
            return entries
        cut_short = self.cancelled and self._any_unsuccessful
        return [*entries, journal.End(self._last_time, "cancelled" if cut_short else "finished")]

    def _absorb(self, events: Iterator[Event]) -> None:
        elements = {(element.array, element.index): element for element in self.unsettled}
        for writer, record, output in events:
            if not (element := elements.get((writer.array, writer.element))):
                continue
            if isinstance(record, log.ElementStart):
                element.started, element.ended, element.running = True, False, {}
            elif isinstance(record, log.TaskStart):
                element.begun, element.running[record.task] = True, record.attempt
            elif isinstance(record, log.TaskEnd):
                element.running.pop(record.task, None)
                self._task_ended(record, output)
            elif isinstance(record, log.ElementEnd):
                element.ended = True
            if isinstance(record, log.ElementEnd | log.TaskStart):
                self._last_time = max(self._last_time, record.time)

    def _task_ended(self, end: log.TaskEnd, output: int) -> None:
        code = None if end.cause is Cause.CANCELLED else end.exit_code
        result = Result(end.cause, code, end.seconds, end.message, output)
        if output == NO_OUTPUT:
            result = Result(Cause.LOST, message="part of its output never reached the store")
        if end.cause in (None, Cause.CANCELLED) or end.attempt > self.submission.terms.retries:
            self._judge(end.task, end.attempt, result)
        else:
            again = RetryState(end.attempt + 1)
            self._failed_attempts.append(EndedAttempt(end.task, end.attempt, result, again))

    def _judge(self, task: int, attempt: int, result: Result) -> None:
        earlier = self.verdicts.get(task)
        if not earlier or (earlier.result.cause and not result.cause):
            self.verdicts[task] = EndedAttempt(task, attempt, result, None)
            if earlier:
                self._any_unsuccessful = any(v.result.cause for v in self.verdicts.values())
            self._any_unsuccessful |= bool(result.cause)

    def _grace(self, element: Element) -> float:
        site, word = self.site, element.last_word
        open_tasks = (task for task in element.tasks if task not in self.verdicts)
        if element.ended or site.limits.machine or all(map(self.why_cancelled, open_tasks)):
            return 0.0
        if word and word.cause is Cause.START:
            return 0.0
        if self.cancelled:
            return min(site.store_lag(), _LATE_RECORDS_SECONDS)
        if word:
            return site.policy.ended_grace + site.store_lag()
        return max(site.policy.absent_grace, site.store_lag())

    def _settle(self, element: Element, outputs: dict[str | None, str]) -> None:
        start, output_refs = self._logs.partial_output(element.array, element.index)
        death = None
        for task in element.tasks:
            if task in self.verdicts:
                continue
            reason, output = self.why_cancelled(task), output_refs.get(task, NO_OUTPUT)
            if reason or self.cancelled:
                result = Result(Cause.CANCELLED, message=reason, output=output)
            else:
                death = death or self._death(element, start, outputs)
                result = _share_of(death, task in element.running, element.begun, output)
            self._judge(task, element.running.get(task, 1), result)

    def _death(
        self, element: Element, start: log.ElementStart | None, outputs: dict[str | None, str]
    ) -> ElementState:
        host = start and start.host
        if host not in outputs:
            outputs[host] = self._logs.scheduler_output(host)
        word = element.last_word
        if start or (word and word.cause) or re.search("^swath: ", outputs[host], re.MULTILINE):
            state = cause_of_death(self.site, word, start, element.begun, outputs[host])
            cause = state.cause if element.begun else state.cause or Cause.START
            return ElementState(state.phase, state.words.replace("\n  ", "; "), cause)
        return self.site.unheard_of


def _share_of(death: ElementState, was_running: bool, begun: bool, output: int) -> Result:
    if not begun:
        return Result(death.cause, message=death.words)
    if not was_running:
        return Result(Cause.LOST, message=f"its element ended before its turn: {death.words}")
    cause = death.cause if death.cause in (Cause.MEMORY, Cause.TIME) else Cause.LOST
    return Result(cause, message=death.words, output=output)
