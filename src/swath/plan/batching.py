"""This module decides when waiting tasks leave as an array, and when queued ones come back."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from msgspec import structs

from swath.model.jobs import Limits, Phase
from swath.model.policy import Policy, pause_at
from swath.model.rules import Rule
from swath.model.settings import Settings
from swath.model.tasks import ProcessInfo
from swath.plan.allocations import extra_seconds, kind_of, linger_in
from swath.plan.caps import ReadCaps, SiteCaps
from swath.plan.decisions import Recall, Submit
from swath.plan.grouping import Grouping, deal, end_seconds, most_seconds
from swath.plan.pacing import Pacing
from swath.plan.packing import Pack, Packing
from swath.plan.refusals import Refusals
from swath.plan.room import Room
from swath.plan.rounding import join_similar
from swath.state.arrays import Allocation, Array, Element, Withdrawal
from swath.state.run import RunState
from swath.state.tasks import TaskQueue

_INTAKE_LIMIT_PER_JOB = 1000
_LOCAL_INTAKE_LIMIT = 50_000
_LEAST_RECALL_SECONDS = 0.1
_LEAST_SHARERS = 8
_BURST_PAUSE_SECONDS = 0.5  # a longer one ends a client's burst


class Supply(NamedTuple):
    """This is what the task source says of tasks to come."""

    flowing: bool  # more are ready right now
    more_can_come: Callable[[str], bool]  # for a process


class Batching:
    """Batching gathers one pool's tasks into few arrays, since each costs the scheduler a call."""

    def __init__(
        self,
        state: RunState,
        pool: str,
        settings: Settings,
        limits: Limits,
        policy: Policy,
        caps: ReadCaps = lambda _: None,
        say: Callable[[str], None] = lambda _: None,
        rules: Sequence[Rule] = (),
    ) -> None:
        self.wants_unstarted_back = False  # the source wants back all that has not started
        self._state = state
        self._now = state.now
        self._name = pool
        self._pool = state.pools[pool]
        self._settings = settings
        self.pacing = Pacing(state, self._pool, policy)
        self._limits = limits
        self._rules = rules
        self._policy = policy
        self._caps = SiteCaps(limits, caps)
        self._packing = Packing(limits, self._caps, say)
        self._refusals = Refusals(self._caps, self._pool, say)
        self._empty = Room(settings, limits, pool=pool)
        self._grouping = Grouping(policy, self._caps, self._pool, self._empty.free_elements)
        self._began_at = self._submitted_at = self._not_before = self._now()

    def queues(self) -> list[TaskQueue]:
        """Return the queues of this pool in which tasks wait."""
        table, queues = self._state.tasks, self._state.tasks.queues
        for key in [key for key, queue in queues.items() if not len(queue)]:
            del queues[key]
        if table.has_varied_queue:
            table.has_varied_queue = False
            join_similar(table, self._rules)
        return [queue for queue in queues.values() if queue.process.pool == self._name]

    def intake_limit(self) -> int:
        """Return how many tasks may wait before the source should pause."""
        return _INTAKE_LIMIT_PER_JOB * max(self._empty.free_elements, 1000)

    def room_to_wait(self) -> int:
        return max(0, self.intake_limit() - sum(map(len, self.queues())))

    def accepted(self, now: float) -> None:
        self._submitted_at = now
        self._not_before = now + self._settings.submit_rate
        self._refusals.accepted(now)

    def refused(self, size: int) -> None:
        """Note that the scheduler did not take the latest array, but may later."""
        self._refusals.passing(size, self._now())
        self._begin_again()

    def ask_for_less(self, array: Array, words: str) -> bool:
        """Note that an array was refused for good, and say whether a smaller request is left."""
        self._begin_again()
        return self._refusals.lasting(array, words)

    def asked_too_much(self, element: Element) -> bool:
        """Say whether a dead element was kept from starting by a request that can be smaller."""
        return self._refusals.blocked(element)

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

    def next_array(
        self, supply: Supply, is_held: Callable[[TaskQueue], bool] = lambda _: False
    ) -> Submit | None:
        if self._now() < self._not_before or not (queues := self.queues()):
            return None
        room = self._room()
        # In turns, so that a later step does not wait for all of an earlier one.
        for queue in sorted(queues, key=lambda queue: queue.served_at):
            failed_starts = self._state.stats[queue.process.name].failed_starts
            may_leave = failed_starts < self._policy.most_failed_starts and not is_held(queue)
            if may_leave and (submit := self._cut(queue, room, supply)):
                return submit
        return None

    def arrays_to_withdraw(self) -> list[Array]:
        arrays = self._pool.arrays.values() if self._limits.withdraws else ()
        unasked = [a for a in arrays if a.job and a.withdrawal is Withdrawal.NOT_ASKED]
        if self.wants_unstarted_back:
            return unasked
        if underfilled := [a for a in self._packing.learn() if a in unasked]:
            return underfilled
        if ahead := self.pacing.to_withdraw(unasked):
            return ahead
        guesses: defaultdict[str, list[Element]] = defaultdict(list)
        for array in unasked:
            if array.guessed and self._state.stats[array.process].task_seconds is not None:
                guesses[array.process] += (each for each in array.elements if each.pending)
        wrong = (each for each in guesses.values() if each and self._should_regroup(each))
        return list(dict.fromkeys(element.array for pending in wrong for element in pending))

    def recall(self) -> Recall | None:
        """Return None, since only `local` can ask a running element to hand back tasks."""
        return None

    def fullest(self, queue: TaskQueue) -> Pack:
        if queue.apart or queue.process.most_at_once:
            return Pack(1)
        settings, resources = queue.process.settings, queue.resources
        return self._packing.choose(settings, resources, self._empty.tasks(resources))

    def room_without(self, queue: TaskQueue, idle: Collection[Element]) -> int:
        """Return how many elements a queue of any pool could fill, were these idle ones gone."""
        resources, settings, waiting = queue.resources, queue.process.settings, len(queue)
        if queue.process.pool == self._name:
            pack = min(self.fullest(queue).tasks, settings.group or waiting, waiting)
            known, hidden = self._refusals.known_room, self._refusals.hidden_room
            at_site = min(known(resources), hidden(resources, self._now())) + len(idle)
            free = min(self._room(idle).elements(resources, pack), at_site)
        else:  # only the run's own limits join the two pools
            pack, arrays = min(settings.pack or 1, waiting), self._state.arrays.values()
            free = Room(self._settings, Limits(1), arrays, without=idle).elements(resources, pack)
        return min(free, math.ceil(waiting / (settings.group or pack)))

    def own_room(self, process: ProcessInfo) -> int:
        """Return how many more elements a process's own limit allows. Each runs one task."""
        if not process.most_at_once:
            return sys.maxsize
        own = (each for each in self._pool.elements if each.array.process == process.name)
        return max(0, process.most_at_once - sum(bool(e.held or e.running) for e in own))

    def _begin_again(self) -> None:
        self._not_before = self._now() + self._settings.submit_rate
        for queue in self.queues():
            queue.dealt = 0  # those tasks have come back, and would count twice

    def _room(self, without: Collection[Element] = ()) -> Room:
        return Room(self._settings, self._limits, self._state.arrays.values(), self._name, without)

    def _cut(self, queue: TaskQueue, room: Room, supply: Supply) -> Submit | None:
        """Make the next array of a queue, if there is room and it should leave now."""
        process = queue.process
        resources = queue.resources
        waiting = len(queue)
        settings = process.settings
        measured = self._state.stats[process.name].task_seconds
        fullest = self.fullest(queue)
        largest_group = 1 if resources.nodes else queue.largest_group
        pack = min(fullest.tasks, settings.group or waiting, waiting)
        site_room = self._refusals.known_room(resources)
        free = min(room.elements(resources, pack), site_room, self.own_room(process))
        taken = self._refusals.hidden_room(resources, self._now())  # what it is likely to take
        if not (free and taken and (paced := self.pacing.most_tasks(queue))):
            return None
        more = supply.more_can_come(process.name)
        size = self._group_size(queue, pack, free, more)
        size = min(size, largest_group or size)
        if not settings.group:
            size = int(min(size, max(pack, self.pacing.largest_group(queue, free))))
        guessed = not (settings.group or largest_group) and measured is None
        wanted = math.ceil(min(waiting, paced) / size)
        throttle = None
        is_whole_run = not (more or self._state.arrays) and len(self._state.tasks.queues) == 1
        can_throttle = is_whole_run and settings.group and self._limits.throttles
        if (
            can_throttle
            and not process.most_at_once
            and free < min(wanted, room.free_elements, site_room)
        ):
            # The scheduler keeps `max_running`, so all can leave in one array.
            throttle, free = free, min(room.free_elements, site_room)
        largest = min(self._caps.array_size(resources), settings.array or taken, taken)
        count = min(wanted, free, largest)
        full = not guessed and waiting >= min(free, largest) * size
        # A call is worth making if all that waits fits, or if a quarter of the room is free.
        fits = min(wanted, largest) <= free and not (guessed and waiting > free * pack)
        roomy = 4 * free >= self._most_elements(queue, pack)
        if not self._should_leave(queue, full, fits or roomy, supply):
            return None
        groups = deal(queue.take(count * size, self._now()), count)
        queue.dealt = queue.dealt + count * size if count < min(wanted, free, taken) else 0
        if more and len(queue) < largest * size:
            queue.oldest_at = queue.newest_at  # what is left came last
        throttle = throttle if throttle and throttle < count else None
        return self._submit(queue, groups, fullest._replace(tasks=pack), throttle, guessed)

    def _submit(
        self,
        queue: TaskQueue,
        groups: list[list[int]],
        pack: Pack,
        throttle: int | None,
        guessed: bool,
    ) -> Submit:
        process, task, settings = queue.process, queue.resources, queue.process.settings
        longest = max(map(len, groups))
        pack = self._packing.settle(settings, task, pack, longest)
        request, rounds = pack.request(task), math.ceil(longest / pack.tasks)
        may_overflow = pack.whole_node and longest > 1
        seconds, budget = self._grouping.allowance(settings, request, rounds, guessed, may_overflow)
        shape = (task, pack.tasks, throttle, guessed)
        rules = (callable(settings.check), settings.retries, self._name)
        array = Array(self._state.next_array, process.name, *shape, self._now(), *rules)
        # Nothing follows a throttled array, and its idle elements would hold up its pending ones.
        array.lingers = bool(settings.linger) and not (self._limits.transfers or throttle)
        if array.lingers and seconds and task.time and not self._limits.machine:
            seconds += extra_seconds(settings, task.time, self._policy)
            seconds = min(seconds, most_seconds(settings, request, self._caps))
        request = structs.replace(request, time=seconds)
        self._refusals.expect(array.with_groups(groups), request)
        most_at_once = pack.tasks if pack.whole_node and self._settings.max_running else 0
        if pack.whole_node:
            is_fixed = settings.group or task.nodes or queue.largest_group
            self._packing.watch(array, most_at_once, can_regroup=not is_fixed)
        end = end_seconds(settings, task, seconds, self._limits, self._caps)
        submit = Submit(array, process, request, budget, most_at_once=most_at_once, end_seconds=end)
        if not array.lingers:
            return submit
        limit = None if self._limits.machine else seconds or self._caps.known(task).default_time
        array.allocation = Allocation(
            kind_of(queue), task, request, limit or math.inf, most_at_once
        )
        return submit._replace(linger=linger_in(array.allocation, settings, self._policy))

    def _most_elements(self, queue: TaskQueue, pack: int) -> int:
        """Return how many such elements the known limits allow at once."""
        most = self._empty.elements(queue.resources, pack)
        others = self._caps.known(queue.resources).jobs, queue.process.most_at_once
        return min(most, *(each or most for each in others))

    def _group_size(self, queue: TaskQueue, pack: int, free: int, more: bool) -> int:
        settings = queue.process.settings
        seconds = self._state.stats[queue.process.name].task_seconds
        # The arrays of one round share its tasks evenly, or each would get less than the last.
        tasks, peak = len(queue) + queue.dealt, max(self._pool.peak, 1)
        most = self._most_elements(queue, pack)
        if seconds is None:
            # Under a site's cap, the few elements that are free now would get all the tasks.
            is_capped = most == self._caps.known(queue.resources).jobs
            share = tasks / most if is_capped else len(queue) / free
            return settings.group or max(pack, math.ceil(share))
        share = tasks / min(peak, queue.process.most_at_once or peak)
        if self._grouping.is_saturated:
            share = max(
                share, self._level_share(queue, pack * self._pool.wait_seconds / seconds, free)
            )
        fitted = self._refusals.fitted(queue.resources)
        if fitted is not None and fitted < min(2 * peak, most):
            # Refusals have kept the peak down. Tasks are left for the room that may come, unless
            # their wait in the queue would outlast them.
            sharers = min(most, max(2 * fitted, _LEAST_SHARERS))
            share = min(share, max(tasks / sharers, pack * self._pool.wait_seconds / seconds))
        if more:
            share = max(share, pack * self._policy.stream_seconds / seconds)
        return self._grouping.size(settings, queue.resources, pack, seconds, share)

    def _level_share(self, queue: TaskQueue, tasks_in_a_wait: float, free: int) -> float:
        """Return the group that ends with the busy elements, which must queue again for more."""
        name = queue.process.name
        held = [e.held for e in self._pool.elements if e.held and e.array.process == name]
        work = len(queue) + sum(held) + len(held) * tasks_in_a_wait
        return min(len(queue) / free, work / (len(held) + free))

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
            age = now - self._began_at
            if queue.process.comes_in_bursts and now - queue.newest_at < _BURST_PAUSE_SECONDS:
                age *= 5  # so that each array of a long burst is about as large as all before it
            moment = pause_at(age, (policy.shortest_moment, policy.longest_moment))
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
            and self.own_room(shape.process) > 0
            and self._room(self._pool.idle).elements(element.array.resources, 1) > 0
        )
