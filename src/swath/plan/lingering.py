"""This module decides which tasks go to elements that linger, and when those must make room.

A hand-over is an array of its own, which the scheduler never hears of. Each of its elements takes
the place of an idle one in that one's job, and holds its tasks as any element does. So they can
leave again only once it has ended, or has been confirmed dead. If the idle one's wait runs out just
then, its log says that it did not go on, and the tasks come back at once.
"""

import math
from collections import defaultdict
from collections.abc import Mapping

from msgspec import Struct, structs

from swath.formats.manifest import Budget
from swath.model.jobs import Phase
from swath.model.policy import Policy
from swath.plan.allocations import has_room_for, kind_of, last_start, linger_in
from swath.plan.avoidance import Avoidance
from swath.plan.batching import Batching
from swath.plan.decisions import Submit
from swath.plan.grouping import deal, wants_grace
from swath.state.arrays import Array, Element, PoolState, Withdrawal
from swath.state.run import RunState
from swath.state.tasks import TaskQueue

_SOON_SECONDS = 5.0  # the least that a trip through the queue is taken to cost
_PENDING_SECONDS = 10.0  # an idle element gives way to one that has stayed pending this long
_FEW_PENDING = 16  # to more than these it gives way at once


class Lingering(Struct):
    """This is the part of one pool's plan that deals with idle elements."""

    _state: RunState
    _pool: PoolState
    _policy: Policy
    _batching: Batching
    _avoidance: Avoidance
    _is_local: bool

    def hand_overs(self) -> list[Submit]:
        """Deal the tasks of one queue to idle elements, in one array for each of their jobs."""
        free = self._free()
        for queue in sorted(self._batching.queues() if free else (), key=lambda q: q.served_at):
            takers = self._suited(queue, free)[: self._batching.own_room(queue.process)]
            if takers and self._batching.pacing.most_tasks(queue):
                return self._deal(queue, takers)
        return []

    def holds(self, queue: TaskQueue) -> bool:
        """Say whether a queue does better to wait a moment for lingering elements than to leave."""
        if not queue.process.settings.linger:
            return False
        if self._suited(queue, self._free()):
            return True
        if self._is_local or self._state.now() > queue.oldest_at + self._patience:
            return False
        busy = self._suited(queue, self._busy())
        return self._is_soon_done(queue, len(queue), busy)

    def to_dismiss(self) -> list[Element]:
        """Return idle elements that keep other tasks waiting. Call it after `hand_overs`."""
        now = self._state.now()
        staying = [each for each in self._pool.idle if each.idle_until > now]
        if not staying:
            return []
        pending: defaultdict[str | None, list[Element]] = defaultdict(list)
        for element in (each for each in self._pool.elements if each.pending and each.state):
            pending[element.array.resources.queue].append(element)
        if in_the_way := [each for each in staying if _keeps_out(each, pending)]:
            return in_the_way
        leaving = [each for each in self._pool.idle if each.idle_until <= now]
        # The queues of all pools share the run's limits.
        waiting = (queue for queue in self._state.tasks.queues.values() if len(queue))
        room = self._batching.room_without
        lacking = (room(queue, self._pool.idle) - room(queue, leaving) for queue in waiting)
        return staying[: max(lacking, default=0)]

    def to_withdraw(self) -> list[Array]:
        """Return the arrays whose pending elements have tasks that idle ones would soon finish."""
        settled = self._state.now() - self._policy.plateau_seconds
        idle = [each for each in self._free() if each.idle_since < settled]
        chosen, retried = [], self._state.tasks.retry_states
        for array in self._pool.arrays.values() if idle and self._pool.peak_at < settled else ():
            is_open = array.job and array.withdrawal is Withdrawal.NOT_ASKED
            pending = [each for each in array.elements if each.pending] if is_open else []
            shape = self._state.tasks.shape(pending[0].tasks[0]) if pending else None
            if shape and array.submitted_at < settled:
                queue = TaskQueue(shape.process, array.resources, apart=False, largest_group=0)
                takers, tasks = self._suited(queue, idle), sum(each.held for each in pending)
                is_plain = not any(t in retried for each in pending for t in each.tasks)
                fits = len(pending) <= len(takers) or self._is_soon_done(queue, tasks, takers)
                chosen += [array] * (fits and is_plain)
        return chosen

    def to_cancel(self, store_lag: float) -> list[Element]:
        """Return the elements that should long have left, as on a host that hangs."""
        overdue = self._state.now() - self._policy.time_margin - store_lag
        there = (each for each in self._pool.idle if each.gone_since is None and not each.unwanted)
        return [each for each in there if each.idle_until < min(overdue, each.observed_at)]

    def wants_status(self) -> bool:
        """Say whether an idle element may be holding the place that a pending one waits for."""
        return bool(self._pool.idle) and any(each.pending for each in self._pool.elements)

    @property
    def _patience(self) -> float:
        return min(max(_SOON_SECONDS, self._pool.wait_seconds), self._policy.longest_moment)

    def _is_soon_done(self, queue: TaskQueue, tasks: int, elements: list[Element]) -> bool:
        """Say whether these elements would finish that many more tasks before others start."""
        stats = self._state.stats
        work = tasks * (stats[queue.process.name].task_seconds or 0)
        work += sum(each.held * (stats[each.array.process].task_seconds or 0) for each in elements)
        return work < self._patience * sum(each.array.pack for each in elements)

    def _deal(self, queue: TaskQueue, takers: list[Element]) -> list[Submit]:
        pack = size = min(each.array.pack for each in takers)
        if seconds := self._state.stats[queue.process.name].task_seconds:
            # Groups are small, since the next costs little, and what is left may be submitted.
            sharers = len(takers) + len(self._suited(queue, self._busy()))
            sharers += self._batching.room_without(queue, ()) * self._is_local
            share = min(math.ceil(len(queue) / sharers), pack * int(self._patience / seconds))
            size = max(pack, int(min(share, self._batching.pacing.largest_group(queue))))
        size = queue.process.settings.group or size
        takers = takers[: math.ceil(len(queue) / size)]
        groups = deal(queue.take(len(takers) * size, self._state.now()), len(takers))
        by_job: defaultdict[str, dict[Element, list[int]]] = defaultdict(dict)
        for element, group in zip(takers, groups, strict=True):
            by_job[element.array.job][element] = group
        return [self._hand_over(queue, dealt) for dealt in by_job.values()]

    def _hand_over(self, queue: TaskQueue, dealt: dict[Element, list[int]]) -> Submit:
        process, settings, policy = queue.process, queue.process.settings, self._policy
        old = next(iter(dealt)).array
        allocation = old.allocation
        assert allocation
        shape = (queue.resources, old.pack, None, False)
        rules = (callable(settings.check), settings.retries, old.pool, old.tag)
        array = Array(self._state.next_array, process.name, *shape, self._state.now(), *rules)
        array.allocation, array.lingers = allocation, True
        array.with_groups(list(dealt.values())).take_places(old.job, [e.place for e in dealt])
        for element, idle in zip(array.elements, dealt, strict=True):
            element.inherit(idle)
        self._state.add_array(array)
        latest = last_start(allocation, queue, policy)
        is_fixed = settings.group or self._is_local  # which recalls tasks instead
        has_end = wants_grace(settings) and allocation.seconds < math.inf
        return Submit(
            array,
            process,
            structs.replace(allocation.request, time=None),
            Budget(
                None if is_fixed else self._patience, None, latest if latest < math.inf else None
            ),
            most_at_once=allocation.most_at_once,
            end_seconds=allocation.seconds if has_end else None,
            linger=linger_in(allocation, settings, policy)._replace(is_handed=True),
        )

    def _suited(self, queue: TaskQueue, elements: list[Element]) -> list[Element]:
        """Return those of the elements that may run a queue's tasks."""
        # A task that has been in a death gets a job of its own, with all of that job's time.
        if not (elements and queue.process.settings.linger) or queue.apart or queue.largest_group:
            return []
        kind, fullest, now = kind_of(queue), self._batching.fullest(queue), self._state.now()
        avoided = self._avoidance.hosts_to_avoid(queue)
        return [
            element
            for element in elements
            if (allocation := element.array.allocation) and allocation.kind == kind
            if has_room_for(allocation, queue)
            if element.array.pack <= fullest.tasks and element.short_host not in avoided
            if fullest.whole_node or not allocation.request.whole_node
            # This is an estimate. The runner knows its job's age, and declines what comes too late.
            if now - (element.started_at or now) < last_start(allocation, queue, self._policy)
        ]

    def _busy(self) -> list[Element]:
        busy = (each for each in self._pool.elements if each.held and each.started_at is not None)
        return [each for each in busy if each.array.allocation and _is_sound(each)]

    def _free(self) -> list[Element]:
        """Return the idle elements that can be handed tasks, the longest idle first."""
        now, doubted = self._state.now(), self._state.hosts.doubted
        return [
            each
            for each in self._pool.idle
            if each.idle_until > now and each.array.job and _is_sound(each) and not each.held
            # A later driver would not know that it had been the holder of such a task.
            if not (doubted and any(task in doubted for task in each.tasks))
        ]


def _keeps_out(idle: Element, pending: Mapping[str | None, list[Element]]) -> bool:
    """Say whether its queue has held others back since well after it fell idle, or holds many."""
    rivals = pending.get(idle.array.resources.queue, [])
    return len(rivals) > _FEW_PENDING or any(
        each.observed_at > max(idle.idle_since, each.array.submitted_at) + _PENDING_SECONDS
        for each in rivals
    )


def _is_sound(element: Element) -> bool:
    """Say whether neither witness has anything against an element."""
    is_there = element.gone_since is None and element.ended_at is None and not element.unwanted
    state = element.state
    is_stopped = state and (state.suspended or state.phase is Phase.BLOCKED)
    return is_there and element.executions <= 1 and not is_stopped
