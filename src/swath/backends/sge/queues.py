"""This module reads the limits of Grid Engine's queues, and finds those that bind a request."""

import math
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from swath.backends import grid
from swath.backends.placement import values_of
from swath.backends.sge.vocabulary import fields, own_requests
from swath.model.jobs import Caps, QueueTimes
from swath.model.resources import Resources


class Queue(NamedTuple):
    """A queue has these limits, which may differ from host to host."""

    shortest: float  # seconds
    longest: float
    slots: int  # on its largest host


def read(listing: str) -> dict[str, Queue]:
    """Parse `qconf -sq`. A job that passes the soft limit on time is warned, and then killed."""
    queues = {}
    for text in re.split(r"^(?=qname )", listing, flags=re.MULTILINE)[1:]:
        queue = fields(text)
        hard, soft = (
            [grid.clock_seconds(value) or math.inf for value in _by_host(queue, name)]
            for name in ("h_rt", "s_rt")
        )
        slots = max(grid.number(value) or 0 for value in _by_host(queue, "slots"))
        queues[queue.get("qname", "")] = Queue(min(*hard, *soft), min(max(hard), max(soft)), slots)
    return queues


def times(queues: Mapping[str, Queue]) -> grid.Queues:
    """Return each queue's times. A job that names no queue may land in any that allows its time."""
    return {None: _span(queues.values()), **{name: _span([each]) for name, each in queues.items()}}


def named_by(wants: Resources) -> list[str]:
    """Return the names and patterns of the queues that a request allows. Each `-q` adds to them."""
    lists = filter(None, [wants.queue, *values_of(wants.cluster_options, "-q")])
    return [name for each in lists for name in each.split(",")]


def caps(queues: Mapping[str, Queue], wants: Resources) -> Caps:
    patterns = [name.partition("@")[0] or "*" for name in named_by(wants)]
    # An expression, such as !short, matches nothing here, and then any queue may be meant.
    names = [name for name in queues if any(fnmatchcase(name, each) for each in patterns)]
    allowed = [queues[name] for name in names or queues]
    span = _span(allowed)
    where = f"the queue {names[0]!r}" if len(names) == 1 else "Grid Engine's queues"
    set_by = {"time": where, "cpus": where}
    if own := grid.clock_seconds(own_requests(wants).get("h_rt", "")):
        span, set_by["time"] = QueueTimes(own, own), "h_rt in cluster_options"
    slots = max((queue.slots for queue in allowed), default=0)
    cpus = slots if slots >= (wants.cpus or 1) else None  # hosts may yet be added
    return Caps(span.default, span.most, cpus, set_by=set_by)


def _by_host(queue: Mapping[str, str], name: str) -> list[str]:
    """Return the values of a setting, as in 1:00:00,[@big=8:00:00]."""
    return re.findall(r"(?:^|=)([\w:]+)", queue.get(name, "")) or [""]


def _span(queues: Iterable[Queue]) -> QueueTimes:
    limits = [seconds for queue in queues for seconds in (queue.shortest, queue.longest)]
    ends = (min(limits, default=math.inf), max(limits, default=math.inf))
    return QueueTimes(*(None if math.isinf(seconds) else seconds for seconds in ends))
