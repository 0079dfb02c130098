"""The loop.

    source --tasks--> intake --> plan --decisions--> jobs --> backend
       ^                          ^                            |
       '--outcomes-- results <----'--- records <-- logs <-- runners

It has one thread and sleeps only on its clock, so a simulation can run it step for step.
"""

import math
from collections.abc import Callable, Iterator

from swath.driver.adoption import Adoption
from swath.driver.context import Context
from swath.driver.intake import EarlierSuccesses, Intake
from swath.driver.jobs import Jobs
from swath.driver.poll_timer import PollTimer
from swath.driver.progress import Progress, take_stock
from swath.driver.results import Results
from swath.driver.shutdown import shut_down
from swath.driver.summary import Ending, Summary
from swath.formats.log import Stream
from swath.model.errors import SwathError
from swath.model.jobs import Phase
from swath.model.tasks import TaskSource
from swath.model.units import plural
from swath.plan.arrays import Element
from swath.plan.batching import Supply
from swath.plan.decisions import ConfirmDead, Decision, GiveUp, Recall, Submit, Withdraw
from swath.store import journal
from swath.store.leases import Replaced

_AFTER_NO_ANSWER_SECONDS = 5.0


class Driver:
    """Drives one run to its end. It is also the `DriverLink` of its task source."""

    def __init__(
        self, context: Context, source: TaskSource, earlier: Callable[[], EarlierSuccesses]
    ) -> None:
        self.summary = Summary(str(context.lease.run))
        self.after_step: Callable[[], None] = lambda: None
        self._context = context
        self._clock = context.clock
        self._plan = context.plan
        self._source = source
        self._adoption = Adoption()
        self._jobs = Jobs(context)
        self._results = Results(context, source, self._adoption, self.summary)
        self._intake = Intake(context, source, self._results, self._adoption, earlier)
        self._timer = PollTimer(context)
        self._interrupted = False
        self._error: Exception | None = None
        self._no_commands_until = -math.inf

    def wake(self) -> None:
        self._clock.wake()

    def read(self, output: int, stream: Stream) -> Iterator[bytes]:
        return self._context.outputs.read(output, stream)

    def call_back_unstarted(self) -> None:
        self._plan.call_back_unstarted()
        self.wake()

    def knows(self, key: bytes) -> bool:
        return self._intake.knows(key)

    def interrupt(self) -> None:
        """As Ctrl-C does. Safe from any thread, and from a signal handler."""
        self._interrupted = True
        self.wake()

    def fail(self, error: Exception) -> None:
        """End the run with an error from another thread."""
        self._error = error
        self.wake()

    def progress(self) -> Progress:
        """Only from `after_step`."""
        return take_stock(self._plan, self.summary, self._source)

    def run(self) -> Summary:
        began_at = self._clock.now()
        self._adoption.replay(self._context, self._jobs)
        try:
            ending = self._loop()
        except Replaced:
            raise  # the jobs are the other driver's now
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            self._results.source_works = False
            interrupted = isinstance(error, KeyboardInterrupt)
            self._end("interrupted" if interrupted else "stopped", str(error), began_at)
            raise
        self._end(ending, "", began_at)
        return self.summary

    def _loop(self) -> Ending:
        context = self._context
        context.site.backend.on_change(self._timer.nudge)
        self._source.start(self)
        if context.lease.number > 1:
            self._take_over()
        while True:
            if self._error:
                raise self._error
            if self._interrupted:
                return "interrupted"
            busy = self._step()
            if self._source.is_done():
                return "finished"
            if self._results.must_stop:
                return "stopped"
            self.after_step()
            if not busy:
                self._clock.sleep(self._timer.seconds_to_read(self._clock.now()))

    def _take_over(self) -> None:
        context, any_array = self._context, bool(self._plan.arrays)
        self._jobs.poll()
        self._results.absorb(context.logs.read_to_end())
        # A damaged journal may have lost an array. Its records must not pass for a new one's.
        self._plan.leave_unused(max(context.logs.highest_array, self._jobs.highest_prepared()))
        self._plan.settle(self._clock.now())
        if any_array:
            live = plural(sum(array.live for array in self._plan.arrays.values()), "element")
            context.site.say(f"taking over run {context.lease.run}, with {live} still to settle.")

    def _step(self) -> bool:
        """True if there may be more to do at once."""
        context = self._context
        news = self._watch()
        self._results.pass_on_verdicts()
        if not self._results.must_stop:
            news |= self._intake.pull()
            self._results.pass_on_verdicts()
        if (
            not (self._results.must_stop or self._interrupted)
            and self._clock.now() >= self._no_commands_until
        ):
            supply = Supply(self._intake.flowing, self._source.more_can_come)
            for decision in self._plan.decide(supply, self._clock.now()):
                news = True
                if not self._carry_out(decision):
                    self._no_commands_until = self._clock.now() + _AFTER_NO_ANSWER_SECONDS
        context.journal.flush()
        if self._plan.batching.held_back_by_max_jobs:
            self._plan.batching.held_back_by_max_jobs = False
            context.site.say_now_and_then(
                "tasks are waiting only because of max_jobs. Raise it to go faster."
            )
        if news:
            self._timer.had_news(self._clock.now())
        return news or context.logs.behind

    def _watch(self) -> bool:
        now = self._clock.now()
        if not self._timer.time_to_read(now) or not self._plan.arrays:
            return False
        # The scheduler first: all that an ended element wrote is then there to be read.
        everywhere = self._timer.time_to_poll(now) and self._jobs.poll() and self._misses_records()
        return self._results.absorb(self._context.logs.read(everywhere=everywhere))

    def _misses_records(self) -> bool:
        return any(
            element.live and element.started_at is None and not element.pending
            for array in self._plan.arrays.values()
            for element in array.elements
        )

    def _carry_out(self, decision: Decision) -> bool:
        """False if the scheduler did not answer."""
        match decision:
            case Submit():
                if not self._drop_unwanted(decision):
                    self._jobs.submit(decision)
            case Withdraw():
                return self._jobs.withdraw(decision.array)
            case Recall():
                self._jobs.recall(decision.element)
            case ConfirmDead():
                return self._confirm_dead(decision.elements)
            case GiveUp():
                raise SwathError(decision.reason)
        return True

    def _drop_unwanted(self, submit: Submit) -> bool:
        """True if the array had to be given up, to be cut again without them."""
        if not submit.process.cancellable:
            return False
        tasks = [task for element in submit.array.elements for task in element.tasks]
        name, indices = submit.process.name, self._context.indices
        unwanted = [task for task in tasks if not self._source.still_wants(name, indices[task])]
        for task in unwanted:
            self._plan.ledger.close(task)
            self._context.spec_cache.discard(task)
        if unwanted:
            self.summary.cancelled += len(unwanted)
            self._plan.drop(submit.array, self._clock.now())
        return bool(unwanted)

    def _confirm_dead(self, dead: list[Element]) -> bool:
        logs = self._context.logs
        if not self._jobs.make_sure_of(dead):
            return False
        self._results.absorb(logs.read_to_end())
        names = [(element.array.number, element.index) for element in dead]
        self._results.absorb(logs.stop_waiting(names))
        remains = [logs.partial_output(*name) for name in names]
        if not all(element.begun for element in dead) and self._jobs.repair_runner():
            for element in dead:  # so that new elements get their chance
                self._plan.batching.stats_by_process[element.array.process].progress(
                    self._clock.now()
                )
        hosts = {start and start.host for start, _ in remains}
        outputs = {host: logs.scheduler_output(host) for host in hosts}
        for element, (start, output_refs) in zip(dead, remains, strict=True):
            state = self._jobs.explain(element, start, outputs)
            if element.state and element.state.phase is Phase.BLOCKED and element.held:
                self._context.site.say_now_and_then(
                    f"clearing away a stuck element: {element.state.words}"
                )
            self._plan.died(
                element,
                state,
                output_refs,
                self._clock.now(),
                lost_records=self._context.site.lost_records,
            )
        self._results.pass_on_verdicts()
        self._context.journal.add(journal.Died(names))
        return True

    def _end(self, ending: Ending, reason: str, began_at: float) -> None:
        self.summary.ending = ending
        try:
            shut_down(self._context, self._jobs, self._results, ending, reason)
        finally:
            self.summary.cancelled += self._plan.ledger.open
            self.summary.submissions = self._jobs.submissions
            self.summary.seconds = self._clock.now() - began_at
