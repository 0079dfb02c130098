"""This module cuts a detached run. No driver will regroup it, so all is decided beforehand."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import structs

from swath.model.errors import SwathError
from swath.model.jobs import Limits
from swath.model.policy import Policy
from swath.model.resources import Resources
from swath.model.settings import Settings
from swath.model.units import plural
from swath.plan.caps import Asked, SiteCaps
from swath.plan.grouping import deal, end_seconds, lone_seconds, most_seconds, turn_seconds
from swath.plan.packing import Pack, Packing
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
    asked: Asked  # for `SiteCaps.lower`, should it be refused
    most_at_once: int  # see `Submit`, as for the next
    end_seconds: float | None
    notes: list[str]  # for the user


def cut(
    tasks: Sequence[int],
    settings: Settings,
    resources: Resources,
    limits: Limits,
    policy: Policy,
    like: Arrays | None = None,
    caps: SiteCaps | None = None,
    *,
    longest: bool = False,
) -> Cut:
    """Cut a run, `like` its predecessor unless that has other tasks, or a limit is against it.

    With `longest`, an element asks for all the time that it may have.
    """
    caps = caps or SiteCaps(limits)
    notes: list[str] = []
    packing = Packing(limits, caps, notes.append)
    at_once = Room(settings, limits).tasks(resources)
    pack = packing.choose(settings, resources, at_once, hands_back=False)
    pack = pack._replace(tasks=max(1, min(pack.tasks, settings.group or len(tasks))))
    throttle = at_once and max(1, at_once // pack.tasks)
    arrays = _lay_out(tasks, settings, resources, limits, caps, pack, throttle, like)
    if throttle and throttle >= sum(map(len, arrays)):
        throttle = None
    group = max((len(group) for groups in arrays for group in groups), default=1)
    pack = packing.settle(settings, resources, pack, group)
    surely_at_once = pack.tasks
    if pack.whole_node and caps.known(pack.request(resources)).node:
        pack = pack._replace(least=pack.tasks)  # a smaller node could not hand back the rest
    elif pack.whole_node and pack.tasks > 1:
        surely_at_once = 1
        if not settings.group:
            notes.append(
                f"the size of the nodes is unknown, so each gets {plural(group, 'task')}. "
                "To change that, give --group."
            )
    request = pack.request(resources)
    turns = math.ceil(group / surely_at_once) * (settings.retries + 1)
    most = most_seconds(settings, request, caps)
    seconds, short_of_time = _time(settings, resources.time, turns, most, policy)
    if longest and (most < math.inf or limits.machine):
        seconds = None if limits.machine else most
    request = structs.replace(request, time=seconds)
    return Cut(
        arrays,
        pack.tasks,
        throttle,
        request,
        short_of_time and not settings.checkpoint,
        caps.asked(resources, request, pack.tasks, max(map(len, arrays), default=0)),
        pack.tasks if pack.whole_node and settings.max_running else 0,
        end_seconds(settings, resources, seconds, limits, caps),
        notes,
    )


def _time(
    settings: Settings, time: float | None, turns: int, most: float, policy: Policy
) -> tuple[float | None, bool]:
    """Return the time to ask for `turns` attempts in a row, and whether that is too little."""
    if not time:
        return None, False
    if turns == 1:
        return min(lone_seconds(settings, time, policy), most), False
    needed = turns * turn_seconds(settings, time) + policy.time_margin
    return min(needed, most), needed > most


def _lay_out(
    tasks: Sequence[int],
    settings: Settings,
    resources: Resources,
    limits: Limits,
    caps: SiteCaps,
    pack: Pack,
    throttle: int | None,
    like: Arrays | None,
) -> Arrays:
    count, known = len(tasks), caps.known(resources)
    most = min(settings.max_jobs, limits.jobs or math.inf, known.jobs or math.inf)
    if throttle and not (limits.throttles or limits.machine):
        most = min(most, throttle)
    size = caps.array_size(resources)
    size = min(size, settings.array or size)
    group = 1 if resources.nodes else settings.group
    by_default = most == settings.max_jobs == Settings().max_jobs
    if like and _fits(like, group, size, (known.jobs or math.inf) if by_default else most):
        would_idle = pack.whole_node and 2 * max(map(len, like[0])) <= pack.tasks
        theirs = sorted(task for groups in like for each in groups for task in each)
        if not would_idle and theirs == list(tasks):
            return like
    group = group or max(pack.tasks, math.ceil(count / most))
    if (elements := math.ceil(count / group)) <= most:
        step = size * group
        blocks = (tasks[start : start + step] for start in range(0, count, step))
        return [deal(block, math.ceil(len(block) / group)) for block in blocks]
    how = "on several nodes" if resources.nodes else f"in groups of {group:,}"
    cure = "Use swath map" if resources.nodes else "Leave out --group"
    limit = f"the limits allow {most:,}. {cure}, or raise --max-jobs or -j."
    if most == known.jobs:
        limit = f"{known.set_by.get('jobs', 'the site')} allows {most:,}. {cure}."
    raise SwathError(
        f"{count:,} tasks {how} need {elements:,} elements in the queue at once, and {limit}"
    )


def _fits(arrays: Arrays, group: int | None, size: int, most: float) -> bool:
    return (
        group in (None, max(len(tasks) for groups in arrays for tasks in groups))
        and max(map(len, arrays)) <= size
        and sum(map(len, arrays)) <= most
    )
