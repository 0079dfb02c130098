"""This module decides how many tasks go into an element, which ones, and its time limit.

Short tasks should share an allocation and long ones have their own, yet nobody says which are
which. So the first array is a guess, spread over all the room there is. Later ones are cut by what
has been measured. Every guess is safe, because an element hands back what it cannot get to.
"""

import math
from collections.abc import Sequence

from msgspec import Struct

from swath.formats.manifest import Budget
from swath.model.jobs import Limits, QueueTimes
from swath.model.policy import Policy
from swath.model.resources import Resources
from swath.model.settings import Settings
from swath.state.arrays import PoolState
from swath.state.measures import ProcessStats

KILL_SECONDS = 6.0  # what ending a task at its time limit may add


def deal(tasks: Sequence[int], hands: int) -> list[list[int]]:
    """Deal like cards, so that neighbours, which tend to be alike, part and start early.

    Each round starts one hand further on, so that no hand gets every nth task.
    """
    groups: list[list[int]] = [[] for _ in range(hands)]
    for position, task in enumerate(tasks):
        turn, seat = divmod(position, hands)
        groups[(seat + turn) % hands].append(task)
    return groups


class Grouping(Struct):
    """Grouping sizes one pool's groups by its queue wait and by the times of its tasks."""

    _policy: Policy
    _limits: Limits
    _pool: PoolState

    @property
    def aim_seconds(self) -> float:
        return max(self._policy.element_seconds, self._pool.wait_seconds)

    def size(
        self, settings: Settings, resources: Resources, pack: int, task_seconds: float, share: float
    ) -> int:
        """Return the tasks for each element: enough for the aim, and no more than its `share`."""
        if settings.group:
            return settings.group
        _, budget = self.allowance(settings, resources, math.inf, False)
        aim = min(self.aim_seconds, budget.last_start_seconds or math.inf)
        return max(pack, min(pack * int(aim / task_seconds), math.ceil(share)))

    def allowance(
        self, settings: Settings, resources: Resources, rounds: float, guessed: bool
    ) -> tuple[float | None, Budget]:
        """Return the time to ask for, and how to spend it, for `rounds` tasks in a row."""
        if rounds == 1:
            return resources.time, Budget()
        budget = Budget()
        if not settings.group:
            budget = Budget(2 * self.aim_seconds, self._policy.stall_seconds if guessed else None)
        times = self._limits.queues.get(resources.queue, QueueTimes())
        if not resources.time:
            half = times.default and times.default / 2
            return None, budget._replace(last_start_seconds=half)
        margin = self._policy.time_margin
        before_last = min(
            (rounds - 1) * (resources.time + KILL_SECONDS), budget.element_seconds or math.inf
        )
        most = min(times.most or math.inf, settings.max_time or math.inf)
        seconds = max(resources.time, min(before_last + resources.time + margin, most))
        # Under a tight limit a task may start without its whole time ahead of it. If the end of
        # the job then cuts it short, it runs again at no cost.
        last_start = max(
            seconds - resources.time - margin / 2, seconds / 4 if seconds >= most else 0
        )
        return seconds, budget._replace(last_start_seconds=last_start)

    def pays_to_withdraw(
        self, stats: ProcessStats, pending: int, regrouped: int, now: float
    ) -> bool:
        """Say whether `pending` guessed elements should make way for `regrouped` measured ones."""
        pool = self._pool
        if now - pool.peak_at < self._policy.plateau_seconds or not stats.elements_started:
            return False
        drain_seconds = pending * (now - stats.first_start_at) / stats.elements_started
        return (
            pending > 4 * pool.peak
            and 4 * regrouped <= pending
            and drain_seconds > pool.wait_seconds
        )
