"""This module says what a lingering element asks the scheduler for, and which tasks fit into it."""

from collections.abc import Hashable

from msgspec import structs

from swath.formats.manifest import Linger
from swath.model.policy import Policy
from swath.model.settings import Settings
from swath.plan.rounding import is_near
from swath.state.arrays import Allocation
from swath.state.tasks import TaskQueue

_LEAST_EXTRA_SECONDS = 1800.0


def kind_of(queue: TaskQueue) -> Hashable:
    """Return what the job itself settles, and so must be equal for tasks that share one."""
    settings = queue.process.settings
    around = settings.setup, queue.process.conda, settings.container, settings.container_options
    return structs.replace(queue.resources, time=None, memory=None, disk=None), *around


def has_room_for(allocation: Allocation, queue: TaskQueue) -> bool:
    """Say whether a job's memory and disk suit a queue's tasks, which may be rounded up to them."""
    wants, has, sizes = queue.resources, allocation.task, ("memory", "disk")
    if not queue.process.requests_vary:
        return (wants.memory, wants.disk) == (has.memory, has.disk)
    return is_near(wants, has, sizes) and is_near(queue.least, has, sizes)


def extra_seconds(settings: Settings, time: float, policy: Policy) -> float:
    """Return the time to ask for beyond the first group's: a wait, and at least one more task."""
    one_more = _room_for_a_task(settings, time, policy) + policy.time_margin
    return (settings.linger or 0) + max(one_more, _LEAST_EXTRA_SECONDS)


def linger_in(allocation: Allocation, settings: Settings, policy: Policy) -> Linger:
    return Linger(settings.linger or 0, allocation.seconds - policy.time_margin / 2)


def last_start(allocation: Allocation, queue: TaskQueue, policy: Policy) -> float:
    """Return how far into such a job a task of this queue may start."""
    if time := queue.resources.time:
        return allocation.seconds - _room_for_a_task(queue.process.settings, time, policy)
    return allocation.seconds / 2


def _room_for_a_task(settings: Settings, time: float, policy: Policy) -> float:
    return time + settings.grace + policy.time_margin / 2
