"""This module passes the state's verdicts on: into the journal first, and then to the source."""

from collections.abc import Sequence
from operator import attrgetter

from msgspec import Struct, structs

from swath.driver.adoption import Adoption
from swath.driver.checkpoints import Checkpoints
from swath.driver.summary import FAILURES_SHOWN, STDERR_END_BYTES, FailedTask, Summary
from swath.formats import spec
from swath.formats.causes import Cause
from swath.formats.log import Stream
from swath.formats.manifest import Kind
from swath.model.errors import SwathError
from swath.model.tasks import Outcome, TaskSource
from swath.sites.base import Site
from swath.state.run import EndedAttempt, RunState
from swath.store.leases import Lease
from swath.store.left_files import left_by
from swath.store.replay import journal_verdicts
from swath.store.spec_cache import SpecCache

_CAUSE_OF = attrgetter("result.cause")
_FOLDER_MISSING = (
    "a node does not see this folder, so tasks run in an empty one there. "
    "What they print or return comes back, but files that they write do not."
)


class Results(Struct):
    """This asks the source to check successes, and gives it each task's one outcome."""

    _source: TaskSource
    _state: RunState
    _lease: Lease
    _specs: SpecCache
    _adoption: Adoption
    _summary: Summary
    _site: Site
    _checkpoints: Checkpoints
    must_stop: bool = False  # a task with on_error = "stop" has failed
    source_works: bool = True  # until it raises
    source_checks: bool = True  # even after that, while tasks are left to finish

    def pass_on(self) -> None:
        """Deal with all that the state has learnt since the last call."""
        state = self._state
        self._tell_of_starts()
        to_judge = list(filter(state.tasks.shape, state.unjudged)) if self.source_checks else []
        try:
            state.judge(to_judge, self._objection)
        except SwathError:
            if self.source_works:  # otherwise the run is ending for an earlier mistake
                raise
        verdicts = journal_verdicts(state, self._lease)
        if to_judge:  # no log says what a check found
            self._lease.journal.flush(sync=True)
        if ready := self._adoption.hold_back(verdicts):
            self._deliver(ready)
        state.tasks.drop_finished_pages()

    def _tell_of_starts(self) -> None:
        state = self._state
        started, state.started = state.started, {}
        if started and self.source_works:
            given = filter(state.tasks.shape, started)
            self._source.started((*state.tasks.name(t), started[t].short_host) for t in given)
        while state.without_folder:
            shape = state.tasks.shape(state.without_folder.pop().tasks[0])
            # Nobody expects a call on a cloud to find the caller's folder.
            if not (shape and shape.process.kind is Kind.CALL and self._site.backend.bucket_scheme):
                self._site.say_now_and_then(_FOLDER_MISSING)

    def _objection(self, ended: EndedAttempt) -> str | None:
        outcome = Outcome(*self._state.tasks.name(ended.task), ended.result, ended.attempt)
        return self._source.objection(outcome)

    def _deliver(self, verdicts: Sequence[EndedAttempt]) -> None:
        summary = self._summary
        numbers = [ended.task for ended in verdicts]
        named = zip(self._state.tasks.names(numbers), verdicts, strict=True)
        every = [Outcome(*name, e.result, e.attempt, e.reused) for name, e in named]
        outcomes = []
        if min(numbers) >= self._adoption.count and not any(map(_CAUSE_OF, verdicts)):
            reused = sum([ended.reused for ended in verdicts])
            summary.reused += reused
            summary.succeeded += len(verdicts) - reused
            outcomes, every = every, []
        for ended, outcome in zip(verdicts, every, strict=False):
            if ended.task < self._adoption.count:
                outcome = structs.replace(outcome, inherited=True)
            if not (cause := ended.result.cause):
                summary.reused += ended.reused
                summary.succeeded += not ended.reused
                outcomes.append(outcome)
            elif cause is not Cause.CANCELLED:
                outcomes.append(self._failure(ended.task, outcome))
            elif ended.result.message:  # on who asked for it, if that was not its source
                summary.needs_every_task = True
                outcomes.append(structs.replace(outcome, label=self._label(ended.task)))
        self._checkpoints.remove(ended.task for ended in verdicts if not ended.result.cause)
        self._specs.discard([ended.task for ended in verdicts if not ended.reused])
        if self.source_works:
            self._source.all_finished(outcomes)

    def _label(self, task: int) -> str:
        return spec.decode(self._specs.get(task)).label.decode(errors="backslashreplace")

    def _failure(self, task: int, outcome: Outcome) -> Outcome:
        """Count a failure, and return its outcome with the task's label."""
        summary, shape = self._summary, self._state.tasks.shape(task)
        assert shape, "only a task that the source has given is delivered"
        outcome = structs.replace(outcome, label=self._label(task))
        summary.failed += 1
        summary.failed_on[outcome.result.host] += 1
        summary.ignored += shape.process.settings.on_error == "ignore"
        self.must_stop |= shape.process.settings.on_error == "stop"
        shown = summary.first_failures
        if len(shown) < FAILURES_SHOWN or task < shown[-1].task:
            store, outputs = self._lease.store, self._lease.outputs
            stderr = outputs.end_of(outcome.result.output, Stream.STDERR, STDERR_END_BYTES)
            left = left_by(store, outputs, outcome.result, check=False)
            shown[:] = sorted([*shown, FailedTask(task, outcome, stderr, left)])[:FAILURES_SHOWN]
        return outcome
