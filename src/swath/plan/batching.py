"""This module decides when waiting tasks leave as an array, and when queued ones come back."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from msgspec import structs

from swath.model.jobs import Limits, Phase
from swath.model.policy import Policy, pause_at
from swath.model.settings import Settings
from swath.plan.decisions import Recall, Submit
from swath.plan.grouping import Grouping, deal
from swath.plan.room import Room
from swath.state.arrays import Array, Element, Withdrawal
from swath.state.run import RunState
from swath.state.tasks import TaskQueue

_INTAKE_LIMIT_PER_JOB = 1000
_LOCAL_INTAKE_LIMIT = 50_000
_LEAST_RECALL_SECONDS = 0.1
_LONGEST_BACKOFF_SECONDS = 60.0


class Supply(NamedTuple):
    """This is what the task source says of tasks to come."""

    flowing: bool  # more are ready right now
    more_can_come: Callable[[str], bool]  # for a process


class Batching:
    """Batching gathers one pool's tasks into few arrays, since each costs the scheduler a call."""

    def __init__(
        self, state: RunState, pool: str, settings: Settings, limits: Limits, policy: Policy
    ) -> None:
        self.wants_unstarted_back = False  # the source wants back all that has not started
        self._state = state
        self._now = state.now
        self._name = pool
        self._pool = state.pools[pool]
        self._settings = settings
        self._limits = limits
        self._policy = policy
        self._grouping = Grouping(policy, limits, self._pool)
        self._empty = Room(settings, limits)
        self._began_at = self._submitted_at = self._not_before = self._now()
        self._backoff_seconds = 0.0
        self._array_size = limits.array_size

    def queues(self) -> list[TaskQueue]:
        """Return the queues of this pool in which tasks wait."""
        queues = self._state.tasks.queues
        for key in [key for key, queue in queues.items() if not len(queue)]:
            del queues[key]
        return [queue for queue in queues.values() if queue.process.pool == self._name]

    def intake_limit(self) -> int:
        """Return how many tasks may wait before the source should pause."""
        return _INTAKE_LIMIT_PER_JOB * max(self._empty.free_elements, 1000)

    def room_to_wait(self) -> int:
        return max(0, self.intake_limit() - sum(map(len, self.queues())))

    def accepted(self, now: float) -> None:
        self._submitted_at = now
        self._not_before = now + self._settings.submit_rate
        self._backoff_seconds /= 2
        self._array_size = min(2 * self._array_size, self._limits.array_size)

    def refused(self, size: int) -> None:
        # A limit on a user's jobs that we cannot see would refuse the same size for ever.
        self._array_size = max(1, size // 2)
        if self._array_size == 1 or self._backoff_seconds < 4:
            self._backoff_seconds = min(
                max(1.0, 2 * self._backoff_seconds), _LONGEST_BACKOFF_SECONDS
            )
        self._not_before = self._now() + max(self._backoff_seconds, self._settings.submit_rate)

    def polled(self, now: float) -> bool:
        """Measure what the scheduler lets run. Say whether only `max_jobs` holds tasks back."""
        elements, stats = self._pool.elements, self._state.stats
        running = sum(bool(e.state and e.state.phase is Phase.RUNNING) for e in elements)
        self._pool.seen_running(running, now)
        return running >= self._settings.max_jobs and (
            bool(self.queues())
            or any(
                (e.held - e.array.pack) * (stats[e.array.process].task_seconds or 0)
                > e.array.pack * self._policy.stream_seconds
                for e in elements
                if e.array.guessed  # so more room would have made its groups smaller
            )
        )

    def next_array(self, supply: Supply) -> Submit | None:
        if self._now() < self._not_before or not (queues := self.queues()):
            return None
        room = self._room()
        # In turns, so that a later step does not wait for all of an earlier one.
        for queue in sorted(queues, key=lambda queue: queue.served_at):
            failed_starts = self._state.stats[queue.process.name].failed_starts
            if failed_starts < self._policy.most_failed_starts and (
                submit := self._cut(queue, room, supply)
            ):
                return submit
        return None

    def arrays_to_withdraw(self) -> list[Array]:
        arrays = self._pool.arrays.values() if self._limits.withdraws else ()
        unasked = [a for a in arrays if a.job and a.withdrawal is Withdrawal.NOT_ASKED]
        if self.wants_unstarted_back:
            return unasked
        guesses: defaultdict[str, list[Element]] = defaultdict(list)
        for array in unasked:
            if array.guessed and self._state.stats[array.process].task_seconds is not None:
                guesses[array.process] += (each for each in array.elements if each.pending)
        wrong = (each for each in guesses.values() if each and self._should_regroup(each))
        return list(dict.fromkeys(element.array for pending in wrong for element in pending))

    def recall(self) -> Recall | None:
        """Return None, since only `local` can ask a running element to hand back tasks."""
        return None

    def _room(self) -> Room:
        return Room(self._settings, self._limits, self._state.arrays.values(), self._name)

    def _cut(self, queue: TaskQueue, room: Room, supply: Supply) -> Submit | None:
        """Make the next array of a queue, if there is room and it should leave now."""
        process = queue.process
        resources = queue.resources
        waiting = len(queue)
        settings = process.settings
        measured = self._state.stats[process.name].task_seconds
        pack = min(
            queue.pack, settings.group or waiting, self._empty.tasks(resources) or waiting, waiting
        )
        free = room.elements(resources, pack)
        if not free:
            return None
        more = supply.more_can_come(process.name)
        size = self._group_size(queue, pack, free, more)
        size = min(size, queue.largest_group or size)
        guessed = not (settings.group or queue.largest_group) and measured is None
        wanted = math.ceil(waiting / size)
        throttle = None
        is_whole_run = not (more or self._state.arrays) and len(self._state.tasks.queues) == 1
        can_throttle = is_whole_run and settings.group and self._limits.throttles
        if can_throttle and free < min(wanted, room.free_elements):
            # The scheduler keeps `max_running`, so all can leave in one array.
            throttle, free = free, room.free_elements
        largest = min(self._array_size, settings.array or self._array_size)
        count = min(wanted, free, largest)
        full = not guessed and waiting >= min(free, largest) * size
        # A call is worth making if all that waits fits, or if a quarter of the room is free.
        fits = min(wanted, largest) <= free and not (guessed and waiting > free * pack)
        roomy = 4 * free >= self._empty.elements(resources, pack)
        if not self._should_leave(queue, full, fits or roomy, supply):
            return None
        groups = deal(queue.take(count * size, self._now()), count)
        queue.dealt = queue.dealt + count * size if count < min(wanted, free) else 0
        if more and len(queue) < largest * size:
            queue.oldest_at = queue.newest_at  # what is left came last
        longest = max(map(len, groups))
        pack = min(pack, longest)
        seconds, budget = self._grouping.allowance(
            settings, resources, math.ceil(longest / pack), guessed
        )
        shape = (resources, pack, throttle if throttle and throttle < count else None, guessed)
        rules = (callable(settings.check), settings.retries, self._name)
        array = Array(self._state.next_array, process.name, *shape, self._now(), *rules)
        request = structs.replace(resources.side_by_side(pack), time=seconds)
        return Submit(array.with_groups(groups), process, request, budget)

    def _group_size(self, queue: TaskQueue, pack: int, free: int, more: bool) -> int:
        settings = queue.process.settings
        seconds = self._state.stats[queue.process.name].task_seconds
        if seconds is None:
            return settings.group or max(pack, math.ceil(len(queue) / free))
        # The arrays of one round share its tasks evenly, or each would get less than the last.
        share = (len(queue) + queue.dealt) / max(self._pool.peak, 1)
        if more:
            share = max(share, pack * self._policy.stream_seconds / seconds)
        return self._grouping.size(settings, queue.resources, pack, seconds, share)

    def _should_leave(self, queue: TaskQueue, full: bool, has_room: bool, supply: Supply) -> bool:
        """Say whether an array has waited long enough for company, and is worth a call."""
        policy, process = self._policy, queue.process.name
        now = self._now()
        # Failures trickle in, and each should not become an array of its own.
        company = supply.more_can_come(process) or (
            queue.has_retries
            and any(each.held and each.array.process == process for each in self._pool.elements)
        )
        if company and not full and self.room_to_wait():
            moment = pause_at(now - self._began_at, (policy.shortest_moment, policy.longest_moment))
            if now - queue.oldest_at < (policy.longest_moment if supply.flowing else moment):
                return False
        is_due = now - self._submitted_at >= self._grouping.aim_seconds
        return bool(queue.dealt) or has_room or is_due

    def _should_regroup(self, pending: list[Element]) -> bool:
        first = pending[0].array
        tasks = sum(element.held for element in pending)
        stats = self._state.stats[first.process]
        shape = self._state.tasks.shape(pending[0].tasks[0])
        if not (shape and stats.task_seconds):
            return False
        share = tasks / max(self._pool.peak, 1)
        size = self._grouping.size(
            shape.process.settings, first.resources, first.pack, stats.task_seconds, share
        )
        return self._grouping.pays_to_withdraw(
            stats, len(pending), math.ceil(tasks / size), self._now()
        )


class LocalBatching(Batching):
    """This adapts batching to this machine, where there is no queue to spare.

    It starts whatever fits at once, and has a busy element hand back when a core is idle.
    """

    def intake_limit(self) -> int:
        return _LOCAL_INTAKE_LIMIT

    def recall(self) -> Recall | None:
        busy = [each for each in self._pool.elements if each.running and not each.recalled]
        if not self.wants_unstarted_back:
            busy = [each for each in busy if self._is_worth_recalling(each)]
        if not busy:
            return None
        chosen = max(busy, key=lambda element: element.held - len(element.running))
        chosen.recalled = True
        return Recall(chosen)

    def _group_size(self, queue: TaskQueue, pack: int, free: int, more: bool) -> int:
        # A recalled element's core is about to be free. With no share left for it, the tasks would
        # be recalled again at once, and go back and forth.
        sharers = free + sum(element.recalled for element in self._pool.elements)
        settings = queue.process.settings
        stats = self._state.stats[queue.process.name]
        if stats.task_seconds is None:  # a second round costs next to nothing, so do not guess
            return settings.group or pack
        share = (len(queue) + queue.dealt) / sharers
        return self._grouping.size(settings, queue.resources, pack, stats.task_seconds, share)

    def _should_leave(self, queue: TaskQueue, full: bool, has_room: bool, supply: Supply) -> bool:
        return True

    def _is_worth_recalling(self, element: Element) -> bool:
        """Say whether its unstarted tasks could be running on a core that is idle."""
        unstarted = element.held - len(element.running)
        own = self._state.stats[element.array.process]
        shape = self._state.tasks.shape(element.tasks[-1])
        at_stake = max(self._now() - element.active_at, unstarted * (own.task_seconds or 0) / 2)
        return (
            unstarted > 0
            and shape is not None
            and not shape.process.settings.group
            and at_stake > max(_LEAST_RECALL_SECONDS, own.startup_seconds)
            and self._room().elements(element.array.resources, 1) > 0
        )
