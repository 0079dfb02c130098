"""The plan's one entrance. The driver reports events, then asks what to do.

Events may come late, twice, or from an element whose tasks have long moved on. Two rules make that
harmless: the first success of a task wins, wherever it comes from; and a failure counts only if it
is of the task's current attempt, and no other element has taken the task on.
"""

from collections.abc import Callable, Iterable, Mapping

from swath.formats.causes import Cause
from swath.model.jobs import ElementState, Limits, Phase
from swath.model.policy import Policy
from swath.model.settings import Settings
from swath.model.tasks import Result
from swath.plan.arrays import Array, Element, Withdrawal
from swath.plan.batching import Batching, Supply
from swath.plan.decisions import ConfirmDead, Decision, GiveUp, Recall, Withdraw
from swath.plan.ledger import TaskTable


class Plan:
    def __init__(
        self,
        settings: Settings,
        limits: Limits,
        policy: Policy,
        store_lag: Callable[[], float],
        now: float,
    ) -> None:
        """`store_lag` gives how late a record can become visible to the driver."""
        self.ledger = TaskTable(policy.most_losses)
        self.batching = Batching(settings, limits, policy, self.ledger, now)
        self.arrays: dict[int, Array] = {}  # those with a live element
        self._limits = limits
        self._policy = policy
        self._store_lag = store_lag
        self._next_array = 1
        self._gone: dict[Element, None] = {}  # by the scheduler's word, but not yet settled
        self._allocated: set[Element] = set()
        self._calling_back = False

    # What became of submissions

    def add_array(self, array: Array) -> None:
        self.arrays[array.number] = array
        self._next_array = array.number + 1
        for element in array.elements:
            self.ledger.hold(element)

    def inherit(self, array: Array, age: float) -> None:
        """An earlier driver submitted it, that long ago."""
        self.add_array(array)
        self.batching.accepted(array.submitted_at - age)
        # Whatever ended its elements while nobody watched need not end new ones.
        self.batching.stats_by_process[array.process].progress(array.submitted_at)

    def leave_unused(self, number: int) -> None:
        """No new array gets this number or a lower one."""
        self._next_array = max(self._next_array, number + 1)

    def accepted(self, array: Array, now: float) -> None:
        array.accepted = True
        self.batching.accepted(now)

    def drop(self, array: Array, now: float) -> None:
        """It never reached the scheduler."""
        for element in array.elements:
            self.retire(element, now)

    def withdrawn(self, array: Array, indices: Iterable[int], now: float) -> None:
        array.withdrawal = Withdrawal.DONE
        for index in indices:
            if array.elements[index].started_at is None:
                self.retire(array.elements[index], now)

    # What the logs say

    def element(self, array: int, index: int) -> Element | None:
        found = self.arrays.get(array)
        return found.elements[index] if found and found.elements[index].live else None

    def element_started(self, element: Element, now: float) -> None:
        element.active_at = now
        element.running.clear()  # those were an earlier execution's
        element.begun = 0
        element.ended_at = None
        element.executions += 1
        if element.started_at is None:
            element.started_at = now
            self._allocated.add(element)
            self.batching.queue.waited(now - element.array.submitted_at)
            self.batching.queue.allocated(len(self._allocated), now)
            stats = self.batching.stats_by_process[element.array.process]
            stats.elements_started += 1
            stats.first_start_at = min(stats.first_start_at, now)

    def task_started(self, element: Element, task: int, now: float) -> None:
        stats = self.batching.stats_by_process[element.array.process]
        stats.progress(now)
        if not element.begun:
            stats.startup_seconds = now - element.array.submitted_at
        element.active_at = now
        element.running[task] = element.begun
        element.begun += 1

    def task_ended(
        self, element: Element | None, task: int, attempt: int, result: Result, now: float
    ) -> None:
        if element:
            element.active_at = now
            element.running.pop(task, None)
            stats = self.batching.stats_by_process[element.array.process]
            stats.progress(now)
            stats.task_took(result.seconds)
        if self.ledger.is_done(task):
            return
        if not result.cause:
            self.ledger.succeed(task, attempt, result)
        elif holder := self.ledger.holder(task):
            if holder is element:
                self.ledger.fail(task, result, now)
        elif attempt == self.ledger.standing(task).attempt and result.cause is not Cause.LOST:
            self.ledger.fail(task, result, now)

    def set_aside(self, element: Element, task: int, now: float) -> None:
        """It has ended, but cannot be judged until the source gives it again."""
        element.running.pop(task, None)
        self._give_back(element, [task], now)

    def handed_back(self, element: Element, kept: int, now: float) -> None:
        self._give_back(element, element.tasks[kept:], now)

    def element_ended(self, element: Element, now: float) -> None:
        element.ended_at = now
        self._allocated.discard(element)

    # What the scheduler says

    def observed(self, states: Mapping[int, Mapping[int, ElementState]], asked_at: float) -> None:
        """`states` has an entry for each array that the scheduler was asked about."""
        running = 0
        for number, listed in states.items():
            for element in self.arrays[number].elements:
                if not element.live:
                    continue
                element.observe(listed.get(element.index), asked_at, self._limits.lags)
                if element.gone_since is not None:
                    self._gone[element] = None
                    continue
                self._gone.pop(element, None)
                running += element.state is not None and element.state.phase is Phase.RUNNING
        self.batching.seen_running(running, self.arrays.values(), asked_at)

    def died(
        self,
        element: Element,
        state: ElementState,
        outputs: Mapping[int, int],
        now: float,
        *,
        lost_records: Callable[[Element, Cause], bool],
    ) -> None:
        """Share out the blame. `outputs` has the output_refs to what its running tasks had written.

        If its records were `batched`, the last of them died with it, unless it could end its log.
        """
        array = element.array
        cause = Cause.LOST  # also if it ran twice, since then it is unknown which execution died
        if state.cause in (Cause.MEMORY, Cause.TIME) and element.executions <= 1:
            cause = state.cause
        if lost_records(element, cause):
            self._blame_without_log(element, Result(cause, message=state.words), now)
        running = {
            t: turn for t, turn in element.running.items() if self.ledger.holder(t) is element
        }
        for task, turn in running.items():
            result = Result(cause, message=state.words, output=outputs.get(task, 0))
            if cause is Cause.TIME and turn >= array.pack:
                self.ledger.retry_for_free(task, result, now)  # those before it used up the time
            elif cause is not Cause.TIME and len(element.running) > 1:
                self.ledger.retry_for_free(task, result, now, apart=True)
            else:
                self.ledger.fail(task, result, now)
        stats = self.batching.stats_by_process[array.process]
        expected = not array.accepted or array.withdrawal is Withdrawal.ASKED
        if element.held and not expected and stats.progress_at < array.submitted_at:
            stats.failed_starts += 1
            stats.failed_start_words = state.words
            stats.cannot_start = bool(element.state and element.state.lasting)
        self.retire(element, now)

    def retire(self, element: Element, now: float) -> None:
        """It no longer counts against the limits, and its unfinished tasks wait again."""
        if not element.live:
            return
        if element.held:
            self._give_back(element, element.tasks, now)
        element.live = False
        self._gone.pop(element, None)
        self._allocated.discard(element)
        element.array.live -= 1
        if not element.array.live:
            del self.arrays[element.array.number]

    # What to do

    def call_back_unstarted(self) -> None:
        self._calling_back = True

    def settle(self, now: float) -> None:
        """Free the room of elements that are gone and have nothing left to answer for."""
        for element in [element for element in self._gone if element.is_over()]:
            self.retire(element, now)

    def wants_status(self, now: float) -> bool:
        """Whether a status call now would let something go on."""
        if any(e.needs_second_look(at) and at <= now for e, at in self._deadlines()):
            return True
        blocked = bool(self.ledger.lanes)
        return any(
            element.live and element.ended_at is not None and (blocked or element.held)
            for array in self.arrays.values()
            for element in array.elements
        )

    def decide(self, supply: Supply, now: float) -> list[Decision]:
        self.settle(now)
        dead = [e for e, at in self._deadlines() if at <= now and not e.needs_second_look(at)]
        decisions: list[Decision] = [ConfirmDead(dead)] if dead else []
        if reason := self._reason_to_give_up():
            return [GiveUp(reason)]
        arrays = self.arrays.values()
        if self._limits.withdraws:
            wanted_back = (
                arrays if self._calling_back else self.batching.arrays_to_withdraw(arrays, now)
            )
            for array in wanted_back:
                if array.accepted and array.withdrawal is Withdrawal.NOT_ASKED:
                    array.withdrawal = Withdrawal.ASKED
            decisions += (Withdraw(a) for a in arrays if a.withdrawal is Withdrawal.ASKED)
        if decisions and isinstance(decisions[-1], Withdraw):
            return decisions  # what comes back should leave together with what waits
        if submit := self.batching.next_array(self._next_array, arrays, supply, now):
            self.add_array(submit.array)
            decisions.append(submit)
        elif self._limits.machine:
            decisions += self._recalls(now)
        return decisions

    def _recalls(self, now: float) -> list[Recall]:
        if self._calling_back:
            elements = [e for a in self.arrays.values() for e in a.elements if e.running]
        else:
            chosen = self.batching.element_to_recall(self.arrays.values(), now)
            elements = [chosen] if chosen else []
        recalls = [Recall(element) for element in elements if not element.recalled]
        for recall in recalls:
            recall.element.recalled = True
        return recalls

    def _deadlines(self) -> Iterable[tuple[Element, float]]:
        for element in self._gone:
            if not element.is_over():
                yield element, element.dead_at(self._policy, self._store_lag())

    def _reason_to_give_up(self) -> str | None:
        for process, stats in self.batching.stats_by_process.items():
            # While some elements work, the fault may be one node's: submission only pauses.
            if (
                stats.cannot_start or stats.failed_starts >= self._policy.most_failed_starts
            ) and not any(
                element.running and element.array.process == process for element in self._allocated
            ):
                if stats.cannot_start:
                    return f"no task of {process} can start: {stats.failed_start_words}"
                return (
                    f"{stats.failed_starts} elements in a row ended before they could start "
                    f"a task of {process}. The last one: {stats.failed_start_words}"
                )
        return None

    def _blame_without_log(self, element: Element, result: Result, now: float) -> None:
        """Where records die with their element, only a task that was alone is known."""
        tasks = [task for task in element.tasks if self.ledger.holder(task) is element]
        # A power of ten, so that the tasks of many such elements can share an array.
        smaller = 10 ** (len(str(len(tasks) // 2)) - 1)
        for task in tasks:
            if len(tasks) == 1:
                self.ledger.fail(task, result, now)
            else:
                self.ledger.suspect(task, result, 1 if task in element.running else smaller, now)

    def _give_back(self, element: Element, tasks: Iterable[int], now: float) -> None:
        for task in tasks:
            if self.ledger.holder(task) is element:
                self.ledger.give_back(task, now)
