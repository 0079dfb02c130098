"""Submits a chain of detached runs, watches and cancels them, and checks every promise."""

import math
from dataclasses import dataclass, replace

from swath.formats.causes import Cause
from swath.model.errors import SchedulerBusy, StoreError, SwathError
from swath.model.rules import resources_by_attempt
from swath.store.layout import RunName
from tests.simulation.detaching import Process, View
from tests.simulation.work import Source
from tests.simulation.world import Killed

_MOST_SUBMITS = 3
_MOST_TRIES = 40
_LONGEST_SECONDS = 100_000
_LATE_RECORDS_SECONDS = 5.0  # how long they are awaited after a cancel
_REFUSALS = ("scheduler is down", "reply is lost", "submission is slow", "submit hangs")


@dataclass(eq=False)
class Run:
    """Holds what the user knows of one queued run."""

    name: RunName
    process: str
    chores: list
    predecessors: list["Run"]
    cancelled_at: float = math.inf
    view: View | None = None  # of its end


class ChainUser:
    """Types `submit`, `status`, `wait` and `cancel`, any of which may die or be refused."""

    def __init__(self, stage):
        self.runs = {}  # by process
        self._stage = stage
        self._world = stage.world
        self._random = stage.world.random
        self._launches = 0
        self._waits = 0  # under way, one within the other

    def run(self):
        stage = self._stage
        for step in stage.scenario.steps:
            if not any(self._submit(step) for _ in range(_MOST_SUBMITS)):
                break
            while self._random.random() < 0.5:
                self._pass_the_time()
        for _ in range(2):  # the second finds only what the first has recorded
            self._insist(self._wait, list(self.runs.values()), _LONGEST_SECONDS)
        for run in self.runs.values():
            assert run.view, "the run does not end"

    # Commands

    def _submit(self, step):
        """Return True if the run is queued."""
        stage, scenario, world = self._stage, self._stage.scenario, self._world
        after, partner = [self.runs[name] for name in step.after], self.runs.get(step.after_each)
        after_any = [self.runs[name].name for name in step.after_any]
        chores = self._new_chores(step, after, partner, after_any)
        settings = scenario.settings(step.process)
        source = Source(world, chores, {step.process: settings})
        process, interrupts = Process(stage, settings), world.faults["ctrl-c"]
        world.tell("swath submit", step)
        stage.said.clear()
        try:
            process.submit(
                source, len(chores), [r.name for r in after], partner and partner.name, after_any
            )
        except Killed:
            stage.maybe_reboot()
            self._clear_away(process.run)
        except (SwathError, KeyboardInterrupt) as error:
            if isinstance(error, KeyboardInterrupt) and world.faults["ctrl-c"] == interrupts:
                raise
            world.tell("error", repr(error))
            self._check_refusal(error)
            if stage.was_warned:
                self._clear_away(process.run)
            elif process.run:
                stage.check_queue(process.run.folder)
                if not world.faults["store is full"]:
                    stage.check_tidy(process.run.folder)
        else:
            predecessors = [*after, partner] if partner else after
            self.runs[step.process] = Run(process.run, step.process, chores, predecessors)
            return True
        world.run_for(world.up_to(600))
        return False

    def _new_chores(self, step, after, partner, after_any):
        """Each try is another run, which knows nothing of the successes of an earlier one."""
        self._launches += 1
        own = [chore for chore in self._stage.scenario.chores if chore.process == step.process]
        whole = [chore for run in after for chore in run.chores]
        chores = [
            replace(
                chore,
                name=f"{chore.name}.{self._launches}",
                needs=[*whole, partner.chores[index]] if partner else whole,
                awaits=[run.folder for run in after_any],
                successes=[],
                spoilt=[],
            )
            for index, chore in enumerate(own)
        ]
        self._stage.referee.chores.update((chore.name, chore) for chore in chores)
        return chores

    def _clear_away(self, name):
        """Cancel what a submitter has left that could not finish."""
        if name:
            self._insist(self._cancel, name)

    def _pass_the_time(self):
        world, runs = self._world, list(self.runs.values())
        chosen, what = self._random.choice(runs), self._random.random()
        if what < 0.3:
            world.run_for(world.up_to(1000))
        elif what < 0.55:
            self._try(self._status, chosen)
        elif what < 0.9:
            self._try(self._wait, self._random.choice([[chosen], runs]), world.up_to(1000))
        else:
            doomed = [chosen]
            for run in runs:
                doomed += [run] * any(each in doomed for each in run.predecessors)
            for run in doomed:
                run.cancelled_at = min(run.cancelled_at, world.now)
            self._insist(self._cancel, chosen.name)
            for run in doomed:
                self._stage.check_queue(run.name.folder)

    def _status(self, process, run):
        self._world.tell("swath status", run.name)
        view = process.status(run.name)
        self._check_successes(run, view)
        if view.is_closed:
            self._check_end(run, view)

    def _wait(self, process, runs, timeout):
        def between_looks():
            if self._waits < 2 and self._random.random() < 0.03:  # in another terminal
                self._pass_the_time()
                self._stage.commands.lifetime = process.lifetime

        self._world.tell("swath wait", *(run.name for run in runs))
        self._waits += 1
        try:
            views = process.wait([run.name for run in runs], timeout, between_looks)
        except TimeoutError:
            return
        finally:
            self._waits -= 1
        for run, view in zip(runs, views, strict=True):
            self._check_successes(run, view)
            self._check_end(run, view)

    def _cancel(self, process, name):
        self._world.tell("swath cancel", name)
        try:
            process.cancel(name)
        except SwathError as error:
            if "never began" not in str(error):
                raise
        self._stage.check_queue(name.folder)

    def _try(self, command, *arguments):
        """Return False if the command died, or told the user to try again."""
        stage = self._stage
        try:
            command(Process(stage, stage.settings), *arguments)
        except Killed:
            stage.maybe_reboot()
            return False
        except SwathError as error:
            self._world.tell("error", error)
            passing = ("No space", "cancel again", "Try again later")
            assert any(words in str(error) for words in passing), error
            assert self._world.faults, f"it gave up: {error}"
            return False
        return True

    def _insist(self, command, *arguments):
        for _ in range(_MOST_TRIES):
            if self._try(command, *arguments):
                return
            self._world.run_for(self._world.up_to(600))
        raise AssertionError("the run does not end")

    # Promises

    def _check_refusal(self, error):
        traits, faults = self._stage.scenario.traits, self._world.faults
        if isinstance(error, StoreError):
            assert "No space" in str(error), error
        elif "no task can start" in str(error):
            # With no host named, one held for a failed start looks like one that is refused.
            assert traits.limits.transfers and not traits.names_hosts, error
            assert any(host.has_misbehaved for host in self._stage.cluster.hosts), error
        elif isinstance(error, SwathError):
            assert isinstance(error, SchedulerBusy) or "whole run" in str(error), error
            can_fill = traits.limits.jobs or traits.qos.jobs
            assert can_fill or any(map(faults.get, _REFUSALS)), f"it gave up: {error}"

    def _check_successes(self, run, view):
        assert len(view.verdicts) == len(run.chores), f"run {run.name} has other tasks"
        for chore, verdict in zip(run.chores, view.verdicts, strict=True):
            if verdict and not verdict.cause:
                assert chore.successes, f"{chore.name} is a false success"
                printed = verdict.printed
                assert printed == chore.output(verdict.attempt), f"{chore.name} printed {printed}"

    def _check_end(self, run, view):
        self._world.tell("over", run.name, *(v and (v.cause or "ok") for v in view.verdicts))
        self._stage.check_queue(run.name.folder)
        if run.view and run.view.is_closed and view.is_closed:
            assert view == run.view, f"run {run.name} has a second outcome"
        if view.is_closed:
            self._stage.check_tidy(run.name.folder)
        if view.is_closed or not run.view:
            run.view = view
        for chore, verdict in zip(run.chores, view.verdicts, strict=True):
            assert verdict, f"{chore.name} has no outcome"
            if verdict.cause:
                self._check_failure(run, chore, verdict)

    def _check_failure(self, run, chore, verdict):
        cause, elements = verdict.cause, self._elements_of(chore)
        assert not self._must_count(chore), f"{chore.name} has succeeded, and is called {cause}"
        if any(element.is_written_off for element in elements):
            return
        settings = self._stage.scenario.settings(run.process)
        granted = resources_by_attempt(settings, ())[: settings.retries + 1][-1]
        fates = [chore.fate(n + 1, granted) for n in range(settings.retries + 1)]
        spoilt = {number for number, _ in chore.spoilt}
        fates = [Cause.EXIT if n in spoilt else fate for n, fate in enumerate(fates, 1)]
        if all(fates) and cause is fates[-1] and verdict.attempt == len(fates) and chore.runs:
            return
        if any(e.has_run_out for element in elements for e in element.executions):
            return  # no driver is there to give it another element
        assert cause is not Cause.EXIT, f"{chore.name} is blamed for an exit"
        if run.cancelled_at < math.inf and (cause is Cause.CANCELLED or chore.successes):
            return
        if cause is Cause.CANCELLED and not all(map(self._must_count, chore.needs)):
            return
        died = any(_died(element) for element in elements)
        assert died, f"{chore.name} is called {cause}, though nothing happened to it"

    def _must_count(self, chore):
        """Say whether it has a success that no watcher may miss.

        A cancel waits only a moment for records, since killed elements write no last one. What
        waits for a success that was missed is called cancelled, even if it has run on the receipt.
        """
        cancelled_at = self.runs[chore.process].cancelled_at
        return any(
            each.binds
            and each.visible_at < max(cancelled_at, each.at + _LATE_RECORDS_SECONDS)
            and not each.execution.element.is_written_off
            for each in chore.successes
        ) and all(map(self._must_count, chore.needs))

    def _elements_of(self, chore):
        jobs = self._stage.cluster.jobs.values()
        return [element for job in jobs for element in job.elements if chore in element.chores]


def _died(element):
    last = element.executions[-1] if element.executions else None
    return not (last and last.is_complete) or last.has_requeued_itself  # and never ran again
