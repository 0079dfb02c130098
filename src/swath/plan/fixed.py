"""This module cuts a detached run. No driver will regroup it, so all is decided beforehand."""

import math
from typing import NamedTuple

from msgspec import structs

from swath.model.errors import SwathError
from swath.model.jobs import Limits, QueueTimes
from swath.model.policy import Policy
from swath.model.resources import Resources
from swath.model.settings import Settings
from swath.plan.grouping import KILL_SECONDS, deal
from swath.plan.room import Room

Arrays = list[list[list[int]]]  # the tasks of each element of each array


class Cut(NamedTuple):
    """A cut says how all the tasks of a detached run lie in arrays and groups."""

    arrays: Arrays
    pack: int
    # Most elements at once. A scheduler counts by array, so each then waits for the one before.
    throttle: int | None
    request: Resources  # of each element
    short_of_time: bool  # an element may not get the whole time of all its attempts


def cut(
    count: int,
    settings: Settings,
    resources: Resources,
    limits: Limits,
    policy: Policy,
    like: Arrays | None = None,
) -> Cut:
    """Cut a run, `like` its predecessor unless a setting or a limit is against that."""
    room = Room(settings, limits)
    at_once = room.tasks(resources)
    pack = max(1, min(settings.pack, settings.group or count, at_once or count))
    throttle = at_once and max(1, at_once // pack)
    most = min(room.free_elements, throttle or room.free_elements)
    if limits.throttles or limits.machine:
        most = room.free_elements
    size = min(limits.array_size, settings.array or limits.array_size)
    by_default = settings.max_jobs == Settings().max_jobs and most == settings.max_jobs
    if like and _fits(like, settings.group, size, math.inf if by_default else most):
        arrays = like
    else:
        arrays = _arrays(count, settings.group or max(pack, math.ceil(count / most)), size, most)
    longest = max((len(group) for groups in arrays for group in groups), default=1)
    pack = min(pack, longest)
    if throttle and throttle >= sum(map(len, arrays)):
        throttle = None
    needed = resources.time
    if needed and (turns := math.ceil(longest / pack) * (settings.retries + 1)) > 1:
        needed = turns * (needed + KILL_SECONDS) + policy.time_margin
    of_queue = limits.queues.get(resources.queue, QueueTimes()).most
    seconds = needed and min(needed, of_queue or math.inf, settings.max_time or math.inf)
    request = structs.replace(resources.side_by_side(pack), time=seconds)
    return Cut(arrays, pack, throttle, request, seconds != needed)


def _fits(arrays: Arrays, group: int | None, size: int, most: float) -> bool:
    return (
        group in (None, max(len(tasks) for groups in arrays for tasks in groups))
        and max(map(len, arrays)) <= size
        and sum(map(len, arrays)) <= most
    )


def _arrays(count: int, group: int, size: int, most: int) -> Arrays:
    if (elements := math.ceil(count / group)) > most:
        raise SwathError(
            f"{count:,} tasks in groups of {group:,} need {elements:,} elements in the queue at "
            f"once, and the limits allow {most:,}. Leave out --group, or raise --max-jobs or -j."
        )
    blocks = (range(count)[start : start + size * group] for start in range(0, count, size * group))
    return [deal(block, math.ceil(len(block) / group)) for block in blocks]
