"""When waiting tasks leave as an array, and when queued ones are called back."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from msgspec import structs

from swath.model.jobs import Limits
from swath.model.policy import Policy
from swath.model.settings import Settings
from swath.plan.arrays import Array, Element, Withdrawal
from swath.plan.decisions import Submit
from swath.plan.grouping import Grouping, deal
from swath.plan.ledger import TaskQueue, TaskTable
from swath.plan.measures import ProcessStats, Queue
from swath.plan.room import Room

_LOCAL_INTAKE_LIMIT = 50_000
_INTAKE_LIMIT_PER_JOB = 1000
_LONGEST_BACKOFF_SECONDS = 60.0
_LEAST_RECALL_SECONDS = 0.1


class Supply(NamedTuple):
    """What the task source says of tasks to come."""

    flowing: bool  # more are ready right now
    more_can_come: Callable[[str], bool]  # for a process


class Batching:
    def __init__(
        self, settings: Settings, limits: Limits, policy: Policy, ledger: TaskTable, now: float
    ) -> None:
        self.queue = Queue()
        self.stats_by_process: defaultdict[str, ProcessStats] = defaultdict(ProcessStats)
        self.held_back_by_max_jobs = False
        self._settings = settings
        self._limits = limits
        self._policy = policy
        self._ledger = ledger
        self._grouping = Grouping(policy, limits, self.queue)
        self._empty = Room(settings, limits)
        self._began_at = self._submitted_at = self._not_before = now
        self._backoff_seconds = 0.0
        self._array_size = limits.array_size

    def intake_limit(self) -> int:
        """How many more tasks may wait before the source should pause."""
        grid = _INTAKE_LIMIT_PER_JOB * max(self._empty.jobs, 1000)
        return max(
            0, (_LOCAL_INTAKE_LIMIT if self._limits.machine else grid) - self._ledger.waiting
        )

    def accepted(self, now: float) -> None:
        self._submitted_at = now
        self._not_before = now + self._settings.submit_rate
        self._backoff_seconds /= 2
        self._array_size = min(2 * self._array_size, self._limits.array_size)

    def refused(self, size: int, now: float) -> None:
        # A limit on a user's jobs that we cannot see would refuse the same size for ever.
        self._array_size = max(1, size // 2)
        if self._array_size == 1 or self._backoff_seconds < 4:
            self._backoff_seconds = min(
                max(1.0, 2 * self._backoff_seconds), _LONGEST_BACKOFF_SECONDS
            )
        self._not_before = now + max(self._backoff_seconds, self._settings.submit_rate)

    def seen_running(self, elements: int, arrays: Collection[Array], now: float) -> None:
        """By the scheduler's word."""
        self.queue.allocated(elements, now)
        if elements >= self._settings.max_jobs:
            self.held_back_by_max_jobs = bool(self._ledger.waiting) or any(
                (element.held - array.pack)
                * (self.stats_by_process[array.process].task_seconds or 0)
                > array.pack * self._policy.stream_seconds
                for array in arrays
                if array.guessed  # so more room would have made its groups smaller
                for element in array.elements
            )

    def next_array(
        self, number: int, arrays: Collection[Array], supply: Supply, now: float
    ) -> Submit | None:
        lanes = self._ledger.lanes
        for key in [key for key, lane in lanes.items() if not len(lane)]:
            del lanes[key]
        if now < self._not_before or not lanes:
            return None
        room = Room(self._settings, self._limits, arrays)
        # In turns, so that a later step does not wait for all of an earlier one.
        for lane in sorted(lanes.values(), key=lambda lane: lane.served_at):
            if (
                self.stats_by_process[lane.process.name].failed_starts
                >= self._policy.most_failed_starts
            ):
                continue
            if submit := self._cut(number, lane, room, arrays, supply, now):
                return submit
        return None

    def _cut(
        self,
        number: int,
        lane: TaskQueue,
        room: Room,
        arrays: Collection[Array],
        supply: Supply,
        now: float,
    ) -> Submit | None:
        settings, resources, waiting = lane.process.settings, lane.resources, len(lane)
        stats = self.stats_by_process[lane.process.name]
        pack = min(
            lane.pack, settings.group or waiting, self._empty.tasks(resources) or waiting, waiting
        )
        free = room.elements(resources, pack)
        if not free:
            return None
        more = supply.more_can_come(lane.process.name)
        # A recalled element's core is about to be free. With no share left for it, the tasks would
        # be recalled again at once, and go back and forth.
        sharers = free
        if self._limits.machine:
            sharers += sum(e.live and e.recalled for array in arrays for e in array.elements)
        # The arrays of one top-up share its tasks evenly, or each would get less than the last.
        shared = waiting if stats.task_seconds is None else waiting + lane.dealt
        size = self._grouping.size(settings, resources, pack, stats, shared, sharers, more)
        size = min(size, lane.largest_group or size)
        guessed = not (settings.group or lane.largest_group) and stats.task_seconds is None
        wanted = math.ceil(waiting / size)
        throttle = None
        alone = not arrays and len(self._ledger.lanes) == 1
        if (
            settings.group
            and alone
            and not more
            and self._limits.throttles
            and free < min(wanted, room.jobs)
        ):
            throttle, free = free, room.jobs  # the scheduler keeps `max_running`, in one array
        largest = min(self._array_size, settings.array or self._array_size)
        count = min(wanted, free, largest)
        if not self._limits.machine:
            full = not guessed and waiting >= min(free, largest) * size
            company = more or (lane.has_retries and _can_still_fail(lane.process.name, arrays))
            if not (full or self._has_waited(lane, company, supply, now)):
                return None
            worth_a_call = (
                lane.dealt
                or (min(wanted, largest) <= free and not (guessed and waiting > free * pack))
                or 4 * free >= self._empty.elements(resources, pack)
                or now - self._submitted_at >= self._grouping.aim_seconds
            )
            if not worth_a_call:
                return None
        groups = deal(lane.take(count * size, now), count)
        lane.dealt = lane.dealt + count * size if count < min(wanted, free) else 0
        if more and len(lane) < largest * size:
            lane.oldest_at = lane.newest_at  # what is left came last
        longest = max(map(len, groups))
        pack = min(pack, longest)
        seconds, budget = self._grouping.allowance(
            settings, resources, math.ceil(longest / pack), guessed
        )
        if throttle and throttle >= count:
            throttle = None
        array = Array(number, lane.process.name, groups, resources, pack, throttle, guessed, now)
        request = structs.replace(resources.side_by_side(pack), time=seconds)
        return Submit(array, lane.process, request, budget)

    def _has_waited(self, lane: TaskQueue, more: bool, supply: Supply, now: float) -> bool:
        policy = self._policy
        if not more or not self.intake_limit():
            return True
        moment = min(
            max((now - self._began_at) / 10, policy.shortest_moment), policy.longest_moment
        )
        return now - lane.oldest_at >= (policy.longest_moment if supply.flowing else moment)

    def arrays_to_withdraw(self, arrays: Collection[Array], now: float) -> Iterator[Array]:
        guesses: defaultdict[str, list[Array]] = defaultdict(list)
        for array in arrays:
            if array.guessed and array.accepted and array.withdrawal is Withdrawal.NOT_ASKED:
                guesses[array.process].append(array)
        for process, candidates in guesses.items():
            stats = self.stats_by_process[process]
            if stats.task_seconds is None:
                continue
            pending = [e for array in candidates for e in array.elements if e.pending]
            shape = self._ledger.shape(pending[0].tasks[0]) if pending else None
            if shape:
                tasks, first = sum(element.held for element in pending), pending[0].array
                size = self._grouping.size(
                    shape.process.settings, first.resources, first.pack, stats, tasks, 1, False
                )
                if self._grouping.pays_to_withdraw(
                    stats, len(pending), math.ceil(tasks / size), now
                ):
                    yield from dict.fromkeys(element.array for element in pending)

    def element_to_recall(self, arrays: Collection[Array], now: float) -> Element | None:
        """One whose unstarted tasks could be running on a core that is idle."""
        room = Room(self._settings, self._limits, arrays)
        best, most_unstarted = None, 0
        for array in arrays:
            stats = self.stats_by_process[array.process]
            if not room.elements(array.resources, 1):
                continue
            for element in array.elements:
                unstarted = element.held - len(element.running)
                if element.recalled or not element.running or unstarted <= most_unstarted:
                    continue
                shape = self._ledger.shape(element.tasks[-1])
                at_stake = max(now - element.active_at, unstarted * (stats.task_seconds or 0) / 2)
                cost = max(_LEAST_RECALL_SECONDS, stats.startup_seconds)
                if shape and not shape.process.settings.group and at_stake > cost:
                    best, most_unstarted = element, unstarted
        return best


def _can_still_fail(process: str, arrays: Collection[Array]) -> bool:
    """Failures trickle in, and each should not become an array of its own."""
    return any(e.held for array in arrays if array.process == process for e in array.elements)
