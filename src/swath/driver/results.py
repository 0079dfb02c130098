"""From records in the logs to events in the plan, and from its verdicts to journal and source."""

from collections.abc import Iterable

from msgspec import structs

from swath.driver.adoption import Adoption
from swath.driver.context import Context
from swath.driver.summary import FAILURES_SHOWN, STDERR_END_BYTES, Failure, Summary
from swath.formats import log, spec
from swath.formats.causes import Cause
from swath.formats.manifest import Kind
from swath.model.tasks import NO_OUTPUT, Outcome, ProcessInfo, Result, TaskSource
from swath.plan.ledger import EndedAttempt
from swath.store import journal
from swath.store.logs.outputs import OutputReader
from swath.store.logs.reader import Event

_FOLDER_MISSING = (
    "a node does not see this folder, so tasks run in an empty one there. "
    "What they print or return comes back, but files that they write do not."
)


class Results:
    def __init__(
        self, context: Context, source: TaskSource, adoption: Adoption, summary: Summary
    ) -> None:
        self.must_stop = False  # a task with on_error = "stop" has failed
        self.source_works = True  # until it raises
        self._context = context
        self._plan = context.plan
        self._source = source
        self._adoption = adoption
        self.summary = summary
        self._has_checked = False
        self._unchecked: dict[int, list[Event]] = {}  # successes of tasks that are yet to be given

    def absorb(self, events: Iterable[Event]) -> bool:
        """True if there were any."""
        plan, now = self._plan, self._context.clock.now()
        any_came = False
        for event in events:
            any_came = True
            writer, record, _ = event
            if writer.array not in self._context.checked:  # a replaced driver's
                continue
            if type(record) is log.TaskEnd:
                self._task_ended(event, record, now)
            elif element := plan.element(writer.array, writer.element):
                if type(record) is log.TaskStart:
                    plan.task_started(element, record.task, now)
                elif type(record) is log.ElementStart:
                    plan.element_started(element, now)
                    if record.folder_missing and not self._is_call_on_a_cloud(element.tasks[0]):
                        self._context.site.say_now_and_then(_FOLDER_MISSING)
                elif type(record) is log.HandBack:
                    plan.handed_back(element, record.kept, now)
                elif type(record) is log.ElementEnd:
                    plan.element_ended(element, now)
                else:
                    element.active_at = now
        return any_came

    def claimed(self, task: int) -> None:
        self.absorb(self._unchecked.pop(task, ()))

    def _is_call_on_a_cloud(self, task: int) -> bool:
        """Nobody expects those to find the caller's folder."""
        shape, backend = self._plan.ledger.shape(task), self._context.site.backend
        return bool(backend.bucket_scheme and shape and shape.process.kind is Kind.CALL)

    def pass_on_verdicts(self) -> None:
        ledger = self._plan.ledger
        verdicts, ledger.verdicts = ledger.verdicts, []
        self.record(verdicts)
        if self._has_checked:  # no log says what the check found
            self._has_checked = False
            self._context.journal.flush(sync=True)
        for task, attempt, result, runs_again in verdicts:
            shape = ledger.shape(task)
            if runs_again:
                self.summary.retries += 1
            elif shape:
                self.deliver(task, shape.process, attempt, result)
            else:
                self._adoption.finished[task] = attempt, result, False

    def record(self, verdicts: list[EndedAttempt], *, reused: bool = False) -> None:
        if verdicts:
            self._context.journal.add(attempts_entry(self._context.outputs, verdicts, reused))

    def deliver(
        self, task: int, process: ProcessInfo, attempt: int, result: Result, *, reused: bool = False
    ) -> None:
        context, summary = self._context, self.summary
        outcome = Outcome(process.name, context.indices[task], result, attempt, reused)
        if result.cause:
            label = spec.decode(context.spec_cache.get(task)).label.decode(
                errors="backslashreplace"
            )
            outcome = structs.replace(outcome, label=label)
            self._count_failure(task, process, outcome)
        elif reused:
            summary.reused += 1
        else:
            summary.succeeded += 1
        state = "failed" if result.cause else "reused" if reused else "done"
        summary.outcomes[process.name, state] += 1
        context.spec_cache.discard(task)
        if self.source_works:
            self._source.finished(outcome)

    def _count_failure(self, task: int, process: ProcessInfo, outcome: Outcome) -> None:
        summary = self.summary
        summary.failed += 1
        summary.ignored += process.settings.on_error == "ignore"
        self.must_stop |= process.settings.on_error == "stop"
        shown = summary.first_failures
        if len(shown) < FAILURES_SHOWN or task < shown[-1].task:
            read_end = self._context.outputs.end_of
            stderr = read_end(outcome.result.output, log.Stream.STDERR, STDERR_END_BYTES)
            shown[:] = sorted([*shown, Failure(task, outcome, stderr)])[:FAILURES_SHOWN]

    def _task_ended(self, event: Event, end: log.TaskEnd, now: float) -> None:
        plan, writer = self._plan, event.writer
        element = plan.element(writer.array, writer.element)
        result = Result(end.cause, end.exit_code, end.seconds, end.message, event.output)
        if event.output == NO_OUTPUT:
            result = Result(Cause.LOST, message="part of its output never reached the store")
        elif (
            not end.cause
            and self._context.checked[writer.array]
            and not plan.ledger.is_done(end.task)
        ):
            shape = plan.ledger.shape(end.task)
            if not shape or not self.source_works:
                self._unchecked.setdefault(end.task, []).append(event)
                if element:
                    plan.set_aside(element, end.task, now)
                return
            index = self._context.indices[end.task]
            self._has_checked = True
            objection = self._source.objection(
                Outcome(shape.process.name, index, result, end.attempt)
            )
            if objection is not None:
                result = structs.replace(result, cause=Cause.CHECK, message=objection)
        plan.task_ended(element, end.task, end.attempt, result, now)


def attempts_entry(
    outputs: OutputReader, verdicts: Iterable[EndedAttempt], reused: bool = False
) -> journal.Attempts:
    logs: dict[tuple[str, int], int] = {}
    attempts = []
    for task, attempt, result, standing in verdicts:
        path_and_salt, offsets = outputs.place(result.output)
        attempts.append(
            journal.Attempt(
                task,
                attempt,
                logs.setdefault(path_and_salt, len(logs)),
                list(offsets),
                result.seconds,
                result.exit_code,
                result.cause,
                result.message and journal.printable(result.message),
                standing,
            )
        )
    return journal.Attempts(list(logs), attempts, reused)
