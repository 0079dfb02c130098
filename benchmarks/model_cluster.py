"""The real plan on a model cluster of any size, where nothing fails.

Slots are given out first come, first served. An element may start `wait` seconds after its
submission, and spends a second starting. The driver sees its records five seconds late.
"""

import heapq
import itertools
import math
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from swath.driver.intake import TASKS_AT_A_TIME
from swath.driver.pool import PollTimer
from swath.formats.log import ElementStart, TaskEnd
from swath.formats.manifest import Budget, Kind
from swath.model.jobs import ElementState, Limits, Phase
from swath.model.policy import Policy
from swath.model.resources import Resources
from swath.model.settings import Settings
from swath.model.tasks import ProcessInfo
from swath.plan.batching import Supply
from swath.plan.decisions import Submit, Withdraw
from swath.plan.plan import Plan
from swath.state import entries
from swath.state.arrays import Element
from swath.state.run import RunState
from swath.state.tasks import OPEN, Shape

# The driver's CPU for a task as it comes and as it ends, as `driver` measures them in all.
_INTAKE_SECONDS, _RESULT_SECONDS = 15e-6, 25e-6
_STARTING_SECONDS = 1.0
_LATE_SECONDS = 5.0
_SLOTS_PER_HOST = 32
_OPENS_PER_ELEMENT = 4  # the scheduler's output, the runner, the manifest and the log
_OPENS_PER_ARRAY = 3  # the manifest, the journal, and a listing that confirms the claim
_START = ElementStart(0, "node", "job")
_NO_MORE = (0, 0, 0, "", ())  # the rest of a `TaskEnd`
_PENDING, _RUNNING, _ENDED = map(ElementState, (Phase.PENDING, Phase.RUNNING, Phase.ENDED))


@dataclass
class Load:
    finish: float = 0.0
    submissions: int = 0
    elements: int = 0  # that started
    scheduler_calls: int = 0
    file_operations: int = 0  # opens and listings in the store


class _Allocation:
    """An element's whole life is known once it has its slot."""

    def __init__(self, element: Element, budget: Budget, submitted_at: float) -> None:
        self.element = element
        self.budget = budget
        self.submitted_at = submitted_at
        self.state = _PENDING
        self.times: list[float] = []  # when each task starts, and last when the element ends
        self.hands_back_at = math.inf
        self.told = 0  # how many of those times the driver has seen

    def start(self, now: float, durations: Sequence[float]) -> None:
        now += _STARTING_SECONDS
        waited = now - self.submitted_at
        late_at = now + max(self.budget.element_seconds or math.inf, waited)
        longest = max(self.budget.task_seconds or math.inf, waited)
        self.state, self.times = _RUNNING, [now]
        for task in self.element.tasks:
            if now >= late_at:
                break
            if durations[task] > longest:
                late_at = min(late_at, now + longest)
            now += durations[task]
            self.times.append(now)
        if len(self.times) <= len(self.element.tasks):
            self.hands_back_at = late_at

    def tell(self, state: RunState, durations: Sequence[float], now: float) -> float:
        """Give the state the records that it can see, and return when there are more."""
        element, times, kept = self.element, self.times, len(self.times) - 1
        visible = bisect_right(times, now - _LATE_SECONDS)
        for turn in range(self.told, visible):
            if turn:
                task = element.tasks[turn - 1]
                state.task_ended(
                    element, TaskEnd(task, 1, None, 0, durations[task], *_NO_MORE), 1, now
                )
            else:
                state.element_started(element, _START, now)
            if turn < kept:
                state.task_started(element, element.tasks[turn], now)
        self.told = visible
        if self.hands_back_at <= now - _LATE_SECONDS:
            state.handed_back(element, kept)
            self.hands_back_at = math.inf
        if visible > kept:
            state.element_ended(element, now)
            return math.inf
        return min(times[visible], self.hands_back_at) + _LATE_SECONDS


class ModelCluster:
    def __init__(
        self,
        durations: Sequence[float],
        slots: int,
        wait: float = 30.0,
        max_jobs: int = 1000,
        arrival_gap: float = 0.0,
        has_costs: bool = False,
    ) -> None:
        self.load = Load()
        self._durations = durations
        self._wait = wait
        self._arrival_gap = arrival_gap
        self._has_costs = has_costs
        self._now = 0.0
        self._free_at = [0.0] * slots
        self._queue: deque[_Allocation] = deque()
        self._ending: list[tuple[float, int, _Allocation]] = []
        self._untold: list[tuple[float, int, _Allocation]] = []
        self._order = itertools.count()
        self._arrays: dict[int, list[_Allocation]] = {}
        settings = Settings(max_jobs=max_jobs)
        limits = Limits(array_size=1000, withdraws=True)
        self._shape = Shape(ProcessInfo("task", settings, Kind.COMMAND), (Resources(),))
        self._state = RunState(lambda: self._now, has_source=True)
        self._plan = Plan(self._state, "", settings, limits, Policy(), lambda: _LATE_SECONDS)
        self._hosts = math.ceil(slots / _SLOTS_PER_HOST)
        self._timer = PollTimer(Policy(), None, 0, 0)

    def run(self) -> Load:
        tasks, timer, read_at = self._state.tasks, self._timer, 0.0
        while len(tasks) < len(self._durations) or tasks.total(*OPEN):
            self._schedule()
            news = self._take_tasks()
            if self._now >= read_at:
                news |= self._watch()
            more = len(tasks) < len(self._durations)
            supply = Supply(more and not self._arrival_gap, lambda _, more=more: more)
            while decision := self._plan.decide(supply):
                news = True
                self._carry_out(decision)
            if news:
                timer.news_at = self._now
            pause = timer.seconds_to_read(self._now, self._hosts, bool(tasks.queues))
            read_at = self._now + max(pause, 1e-6)
            if self._has_costs and more and self._plan.batching.room_to_wait():
                continue  # the real loop goes straight on too
            next_task_at = len(tasks) * self._arrival_gap
            self._now = min(read_at, next_task_at) if more and self._arrival_gap else read_at
        return self.load

    def _take_tasks(self) -> bool:
        tasks, arrived = self._state.tasks, len(self._durations)
        if self._arrival_gap:
            arrived = min(arrived, int(self._now / self._arrival_gap) + 1)
        count = min(arrived - len(tasks), self._plan.batching.room_to_wait())
        if self._has_costs:
            count = min(count, TASKS_AT_A_TIME)
            self._now += count * _INTAKE_SECONDS
        numbers = tasks.add("task", range(len(tasks), len(tasks) + count), given=True)
        tasks.set_shape(numbers, self._shape)
        return count > 0

    def _schedule(self) -> None:
        while self._queue:
            first = self._queue[0]
            start = max(self._free_at[0], first.submitted_at + self._wait)
            if first.state is _PENDING and start > self._now:
                break
            if self._queue.popleft().state is _PENDING:
                first.start(start, self._durations)
                heapq.heapreplace(self._free_at, first.times[-1])
                heapq.heappush(self._ending, (first.times[-1], next(self._order), first))
                heapq.heappush(self._untold, (start + _LATE_SECONDS, next(self._order), first))
                self.load.finish = max(self.load.finish, first.times[-1])
                self.load.elements += 1
                self.load.file_operations += _OPENS_PER_ELEMENT
        while self._ending and self._ending[0][0] <= self._now:
            heapq.heappop(self._ending)[2].state = _ENDED

    def _watch(self) -> bool:
        state, now, due = self._state, self._now, []
        self._timer.read_at = now
        if state.arrays and self._timer.time_to_poll(now, self._plan.wants_status):
            self.load.scheduler_calls += 1
            self._timer.polled_at = now
            states = {
                array: dict(enumerate(each.state for each in self._arrays[number]))
                for number, array in state.arrays.items()
            }
            state.observe(states, now, lags=False)
            self._plan.batching.polled(now)
        busy_hosts = min(self._hosts, len(self._ending))
        self.load.file_operations += 2 + busy_hosts  # the listing, the journal, and their logs
        while self._untold and self._untold[0][0] <= now:
            due.append(heapq.heappop(self._untold))
        for _, order, allocation in due:
            if not allocation.element.live:
                continue
            if (more_at := allocation.tell(state, self._durations, now)) < math.inf:
                heapq.heappush(self._untold, (more_at, order, allocation))
        self._now += len(state.take_ended()) * _RESULT_SECONDS * self._has_costs
        state.started.clear()
        state.tasks.drop_finished_pages()
        return bool(due)

    def _carry_out(self, decision: object) -> None:
        if isinstance(decision, Submit):
            array = decision.array
            allocations = [_Allocation(e, decision.budget, self._now) for e in array.elements]
            self._arrays[array.number] = allocations
            self._queue += allocations
            self._state.apply(entries.Accepted(array.number, "job"))
            self._plan.batching.accepted(self._now)
            self.load.submissions += 1
            self.load.scheduler_calls += 1
            self.load.file_operations += _OPENS_PER_ARRAY
            return
        assert isinstance(decision, Withdraw), decision
        pending = [a for a in self._arrays[decision.array.number] if a.state is _PENDING]
        for allocation in pending:
            allocation.state = _ENDED
        self.load.scheduler_calls += 3  # hold, list and cancel
        indices = [allocation.element.index for allocation in pending]
        self._state.apply(entries.Withdrawn(decision.array.number, indices))
