"""This module decides how many tasks go into an element, which ones, and its time limit.

Short tasks should share an allocation and long ones have their own, yet nobody says which are
which. So the first array is a guess, spread over all the room there is. Later ones are cut by what
has been measured. Every guess is safe, because an element hands back what it cannot get to.
"""

import math
from collections.abc import Sequence

from msgspec import Struct

from swath.formats.manifest import Budget
from swath.model.jobs import Limits
from swath.model.policy import Policy
from swath.model.resources import Resources
from swath.model.settings import Settings
from swath.plan.caps import SiteCaps
from swath.state.arrays import PoolState
from swath.state.measures import ProcessStats

_NEARLY_ALL = 0.9
_KILL_SECONDS = 1.0  # what ending a task may take after its grace
_ROOM_SECONDS = 10.0  # the least for an element's own start and end
_SURPLUS_SECONDS = 10.0  # how long a node keeps the tasks that were meant for a larger one


def turn_seconds(settings: Settings, time: float) -> float:
    """Return how long a task can hold its slot."""
    return time + settings.grace + _KILL_SECONDS


def wants_grace(settings: Settings) -> bool:
    """Say whether tasks count on their `grace`, so that the scheduler's limit must not cut it."""
    return settings.checkpoint or settings.is_given("grace")


def lone_seconds(settings: Settings, time: float, policy: Policy) -> float:
    """Return the time that an element of one task would like."""
    return time + settings.grace + policy.time_margin if wants_grace(settings) else time


def most_seconds(settings: Settings, task: Resources, caps: SiteCaps) -> float:
    """Return the most time that an element of such tasks may ask for."""
    return max(task.time or 0, min(caps.time(task), settings.max_time or math.inf))


def end_seconds(
    settings: Settings, task: Resources, seconds: float | None, limits: Limits, caps: SiteCaps
) -> float | None:
    """Return the limit of an element that asks for `seconds`, if its runner has to mind that."""
    if limits.machine or not wants_grace(settings):
        return None
    # A limit that was only guessed from refusals must not take away from a task's own time.
    known = min(caps.known(task).time or math.inf, settings.max_time or math.inf)
    if task.time and seconds and seconds < min(known, task.time + settings.grace + _ROOM_SECONDS):
        return None
    return seconds or caps.known(task).default_time


def deal(tasks: Sequence[int], hands: int) -> list[list[int]]:
    """Deal like cards, so that neighbours, which tend to be alike, part and start early.

    Each round starts one hand further on, so that no hand gets every nth task.
    """
    if hands == 1:
        return [list(tasks)]
    groups: list[list[int]] = [[] for _ in range(hands)]
    for position, task in enumerate(tasks):
        turn, seat = divmod(position, hands)
        groups[(seat + turn) % hands].append(task)
    return groups


class Grouping(Struct):
    """Grouping sizes one pool's groups by its queue wait and by the times of its tasks."""

    _policy: Policy
    _caps: SiteCaps
    _pool: PoolState
    _most_elements: float = math.inf  # queued or running

    @property
    def is_saturated(self) -> bool:
        """Say whether no successor can queue while an element runs, so each wait idles a slot."""
        return self._pool.peak >= _NEARLY_ALL * self._most_elements

    @property
    def aim_seconds(self) -> float:
        policy, wait = self._policy, self._pool.wait_seconds
        aim = max(policy.element_seconds, wait)
        if not self.is_saturated:
            return aim
        return max(aim, min(policy.waits_per_group * wait, policy.longest_aim))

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
        self,
        settings: Settings,
        resources: Resources,
        rounds: float,
        guessed: bool,
        may_overflow: bool = False,
    ) -> tuple[float | None, Budget]:
        """Return the time to ask for, and how to spend it, for `rounds` tasks in a row.

        A group `may_overflow` if its node may run fewer at once than was expected.
        """
        time, most = resources.time, most_seconds(settings, resources, self._caps)
        if rounds == 1 and not may_overflow:
            return time and min(lone_seconds(settings, time, self._policy), most), Budget()
        if settings.group:
            budget = Budget()
        elif rounds == 1:
            budget = Budget(_SURPLUS_SECONDS)
        else:
            budget = Budget(2 * self.aim_seconds, self._policy.stall_seconds if guessed else None)
        if not time:
            default = self._caps.known(resources).default_time
            return None, budget._replace(last_start_seconds=default and default / 2)
        margin = self._policy.time_margin
        before_last = min(
            (rounds + may_overflow - 1) * turn_seconds(settings, time),
            budget.element_seconds or math.inf,
        )
        last = time + (settings.grace if wants_grace(settings) else 0)
        seconds = min(before_last + last + margin, most)
        # Under a tight limit a task may start without its whole time ahead of it. If the end of
        # the job then cuts it short, it runs again at no cost.
        last_start = max(seconds - last - margin / 2, seconds / 4 if seconds >= most else 0)
        return seconds, budget._replace(last_start_seconds=last_start)

    def pays_to_withdraw(
        self, stats: ProcessStats, pending: int, regrouped: int, now: float
    ) -> bool:
        """Say whether `pending` guessed elements should make way for `regrouped` measured ones."""
        pool = self._pool
        # If as many again have started without raising the peak, less of a wait proves it.
        plateau = self._policy.plateau_seconds / (
            4 if stats.elements_started >= 2 * pool.peak else 1
        )
        if now - pool.peak_at < plateau or not stats.elements_started:
            return False
        drain_seconds = pending * (now - stats.first_start_at) / stats.elements_started
        return (
            pending > 4 * pool.peak
            and 4 * regrouped <= pending
            and drain_seconds > pool.wait_seconds
        )
