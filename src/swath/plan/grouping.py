"""How many tasks go into an element, which ones, and how much time it asks for.

Short tasks should share an allocation and long ones have their own, yet nobody says which are
which. So the first array is a guess, spread over all the room there is. Later ones are cut by what
has been measured. Every guess is safe, because an element hands back what it cannot get to.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from swath.formats.manifest import Budget
from swath.model.jobs import Limits, QueueTimes
from swath.model.policy import Policy
from swath.model.resources import Resources
from swath.model.settings import Settings
from swath.plan.measures import ProcessStats, Queue

KILL_SECONDS = 6.0  # what ending a task at its time limit may add


class Allowance(NamedTuple):
    seconds: float | None  # what an element asks for
    budget: Budget


def deal(tasks: Sequence[int], hands: int) -> list[list[int]]:
    """Like cards, so that neighbours, which tend to be alike, part and start early.

    Each round starts one hand further on, so that no hand gets every nth task.
    """
    groups: list[list[int]] = [[] for _ in range(hands)]
    for position, task in enumerate(tasks):
        turn, seat = divmod(position, hands)
        groups[(seat + turn) % hands].append(task)
    return groups


class Grouping:
    def __init__(self, policy: Policy, limits: Limits, queue: Queue) -> None:
        self._policy = policy
        self._limits = limits
        self._queue = queue

    @property
    def aim_seconds(self) -> float:
        return max(self._policy.element_seconds, self._queue.wait_seconds)

    def size(
        self,
        settings: Settings,
        resources: Resources,
        pack: int,
        stats: ProcessStats,
        waiting: int,
        room: int,
        more_can_come: bool,
    ) -> int:
        """Tasks per element, for `waiting` tasks and room for `room` elements."""
        if settings.group:
            return settings.group
        if stats.task_seconds is None:
            # With no queue, a second round costs next to nothing, so there is no need to guess.
            return pack if self._limits.machine else max(pack, math.ceil(waiting / room))
        last_start = self.allowance(settings, resources, math.inf, False).budget.last_start_seconds
        aim = min(self.aim_seconds, last_start or math.inf)
        even_share = waiting / (room if self._limits.machine else max(self._queue.peak, 1))
        if more_can_come and not self._limits.machine:
            even_share = max(even_share, pack * self._policy.stream_seconds / stats.task_seconds)
        return max(pack, min(pack * int(aim / stats.task_seconds), math.ceil(even_share)))

    def allowance(
        self, settings: Settings, resources: Resources, rounds: float, guessed: bool
    ) -> Allowance:
        """For an element that runs `rounds` tasks one after another."""
        if rounds == 1:
            return Allowance(resources.time, Budget())
        budget = Budget()
        if not settings.group:
            budget = Budget(2 * self.aim_seconds, self._policy.stall_seconds if guessed else None)
        times = self._limits.queues.get(resources.queue, QueueTimes())
        if not resources.time:
            half = times.default and times.default / 2
            return Allowance(None, budget._replace(last_start_seconds=half))
        margin = self._policy.time_margin
        before_last = min((rounds - 1) * (resources.time + KILL_SECONDS), budget[0] or math.inf)
        most = min(times.most or math.inf, settings.max_time or math.inf)
        seconds = max(resources.time, min(before_last + resources.time + margin, most))
        # Under a tight limit a task may start without its whole time ahead of it. If the end of
        # the job then cuts it short, it runs again at no cost.
        last_start = max(
            seconds - resources.time - margin / 2, seconds / 4 if seconds >= most else 0
        )
        return Allowance(seconds, budget._replace(last_start_seconds=last_start))

    def pays_to_withdraw(
        self, stats: ProcessStats, pending: int, regrouped: int, now: float
    ) -> bool:
        """Whether `pending` guessed elements should make way for `regrouped` measured ones."""
        queue = self._queue
        if now - queue.peak_at < self._policy.plateau_seconds or not stats.elements_started:
            return False
        drain_seconds = pending * (now - stats.first_start_at) / stats.elements_started
        return (
            pending > 4 * queue.peak
            and 4 * regrouped <= pending
            and drain_seconds > queue.wait_seconds
        )
