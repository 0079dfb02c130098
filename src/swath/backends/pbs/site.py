"""This module finds what a PBS or Torque site lets one job ask for, from its queues and nodes."""

import math
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import structs

from swath.backends import grid
from swath.backends.placement import excess, values_of
from swath.model.jobs import Caps, Machine, QueueTimes
from swath.model.resources import Resources

Record = dict[str, str]

_NOTHING = Machine(0, 0)


class Owner(NamedTuple):
    """PBS counts a job against the limits of its user, its group and its project."""

    u: str
    g: str
    p: str


class Site(NamedTuple):
    """A site is described by the attributes of its server and of its queues."""

    server: Record
    queues: Mapping[str, Record]
    cores_resource: str

    def times(self) -> grid.Queues:
        """Return what a job in each queue gets if it names no time, and the most on any route."""
        return {
            name: QueueTimes(
                self.caps(Resources(queue=name)).default_time,
                self.caps(Resources(queue=name, time=math.inf)).time,
            )
            for name in (*self.queues, None)
        }

    def queue_of(self, wants: Resources) -> str:
        return chosen_queue(wants) or self.server.get("default_queue", "")

    def caps(self, wants: Resources, owner: Callable[[], Owner] | None = None) -> Caps:
        """Return a request's caps. A routing queue passes it on to the first queue that it fits."""
        routes = [
            _caps_on(route, wants, owner, self.cores_resource)
            for route in self._routes(self.queue_of(wants))
        ]
        fitting = [caps for caps in routes if (wants.time or 0) <= (caps.time or math.inf)]
        fitting = [caps for caps in fitting if not excess(caps, wants)] or fitting
        fitting = [
            caps for caps in fitting if _covers(_needs(wants), caps.least or _NOTHING)
        ] or fitting
        caps = fitting[0] if fitting else max(routes, key=lambda caps: caps.time or 0)
        if own := grid.clock_seconds(own_requests(wants).get("walltime", "")):
            set_by = {**caps.set_by, "time": "walltime in cluster_options"}
            return structs.replace(caps, default_time=own, time=own, set_by=set_by)
        return caps

    def _routes(self, name: str, seen: Sequence[str] = ()) -> Iterator[dict[str, Record]]:
        """Yield each way to a queue that runs jobs, as the levels whose limits hold on that way."""
        queue = self.queues.get(name, {})
        own = {f"the queue {name!r}": queue}
        onward = queue.get("route_destinations", "").split(",")
        known = [each for each in onward if each in self.queues and each not in (*seen, name)]
        if not known:
            # A queue's value for a single job supersedes the server's.
            kept = {k: v for k, v in self.server.items() if not _is_per_job(k) or k not in queue}
            yield own | {"the server": kept}
        for each in known:
            yield from (route | own for route in self._routes(each, (*seen, name)))


def chosen_queue(wants: Resources) -> str | None:
    return [wants.queue, *values_of(wants.cluster_options, "-q")][-1]


def own_requests(wants: Resources) -> dict[str, str]:
    """Return the resources that `-l` asks for in `cluster_options`."""
    parts = (part for each in values_of(wants.cluster_options, "-l") for part in each.split(","))
    return {name: value for name, _, value in (part.partition("=") for part in parts)}


def for_owner(limit: str, owner: Callable[[], Owner] | None) -> list[str]:
    """Return the values that bind a job in a limit such as [u:PBS_GENERIC=9],[u:ann=20].

    Without an owner, only those count that hold for everybody.
    """
    rules = {
        (kind, name): value
        for kind, name, value in re.findall(r'\[ *(\w):"?([^="]+)"? *= *(\w+) *\]', limit)
    }
    named = any(not name.startswith("PBS_") for _, name in rules)
    if named and not owner:
        rules = {key: value for key, value in rules.items() if key[0] == "o"}
    names = {"o": "PBS_ALL", **(owner() if named and owner else Owner("", "", ""))._asdict()}
    found = (rules.get((kind, n)) or rules.get((kind, "PBS_GENERIC")) for kind, n in names.items())
    return list(filter(None, found))


def usual_node(nodes: Sequence[Record], wants: Resources, choice: Record) -> Machine | None:
    """Return the most common size among the nodes that could run a request.

    `choice` has the queue, and the resources such as model=rome that pick nodes.
    """
    own = [node for node in nodes if node.get("queue") == choice["queue"]]
    sizes: Counter[Machine] = Counter()
    for node in own or [node for node in nodes if "queue" not in node]:
        has = _available(node)
        size = _size(has)
        wanted = ((k, v) for k, v in choice.items() if k != "queue" and amount(v) is None)
        is_chosen = all(v.lower() in has.get(k, "false").lower().split(",") for k, v in wanted)
        if is_chosen and _covers(size, _needs(wants)):
            sizes[size] += 1
    # Nodes of one kind differ a little in memory, and the least of it suits them all. One that
    # has never been up reports none.
    kinds = Counter((size.cpus, size.gpus) for size in sizes.elements())
    usual = [size for size in sizes if (size.cpus, size.gpus) == kinds.most_common(1)[0][0]]
    return min(usual, key=lambda size: size.memory or math.inf, default=None)


def within_a_node(caps: Caps, nodes: Sequence[Record], wants: Resources) -> Caps:
    """Lower caps to the node that holds most such requests, since PBS lets a larger one wait."""
    needs = _needs(wants)

    def holds(size: Machine) -> int:
        pairs = zip(structs.astuple(size), structs.astuple(needs), strict=True)
        return int(min(has // need for has, need in pairs if need))

    best = max((_size(_available(node)) for node in nodes), key=holds, default=None)
    if not (best and holds(best)):
        return caps
    sizes = structs.asdict(best).items()
    lower = {name: has for name, has in sizes if 0 < has < (getattr(caps, name) or math.inf)}
    set_by = {**caps.set_by, **dict.fromkeys(lower, "the largest node")}
    return structs.replace(caps, **lower, set_by=set_by)


def fits_no_node(nodes: Sequence[Record], select: str) -> bool:
    """Say whether the first chunk of a select statement is too large for each of these nodes."""
    asked = _size(dict(re.findall(r"(\w+)=([^:]*)", select.partition("+")[0])))
    return bool(nodes) and not any(_covers(_size(_available(node)), asked) for node in nodes)


def amount(text: str) -> int | None:
    """Parse a count, or a size such as 4gb."""
    match = re.fullmatch(r"([0-9]{1,18})(?:([kmgtp]?)([bw]))?", text.lower())
    if not match:
        return None
    scale = 1 << 10 * " kmgtp".index(match[2] or " ")
    return int(match[1]) * scale * (8 if match[3] == "w" else 1)


def _available(node: Record) -> Record:
    return {k.partition(".")[2]: v for k, v in node.items() if "resources_available." in k}


def _size(resources: Record) -> Machine:
    return Machine(*(amount(resources.get(name, "")) or 0 for name in ("ncpus", "mem", "ngpus")))


def _needs(wants: Resources) -> Machine:
    return Machine(wants.cpus or 1, wants.memory or 0, wants.gpus.count if wants.gpus else 0)


def _covers(size: Machine, other: Machine) -> bool:
    return all(map(operator.ge, structs.astuple(size), structs.astuple(other)))


def _is_per_job(attribute: str) -> bool:
    return attribute.startswith(("resources_max.", "resources_default."))


def _caps_on(
    route: Mapping[str, Record], wants: Resources, owner: Callable[[], Owner] | None, cores: str
) -> Caps:
    bounds: dict[str, list[tuple[int, str]]] = {}

    def bound(field: str, value: int | None, level: str) -> None:
        if value:
            bounds.setdefault(field, []).append((value, level))

    default, set_by, floors = None, {}, Counter[str]()
    for level, record in route.items():
        bound("time", grid.clock_seconds(record.get("resources_max.walltime", "")), level)
        default = default or grid.clock_seconds(record.get("resources_default.walltime", ""))
        counts = [record.get(name, "") for name in ("max_user_queuable", "max_queuable")]
        bound("jobs", grid.least(counts + for_owner(record.get("max_queued", ""), owner)), level)
        counts = [record.get(name, "") for name in ("max_user_run", "max_running")]
        bound("running", grid.least(counts + for_owner(record.get("max_run", ""), owner)), level)
        for field, name in {"cpus": cores, "memory": "mem", "gpus": "ngpus"}.items():
            if floor := amount(record.get(f"resources_min.{name}", "")):
                floors[field] = max(floors[field], math.ceil(floor / (wants.nodes or 1)))
                set_by["least"] = level
            # These are for a job's nodes together. One that is over a limit on use never starts.
            texts = [record.get(f"resources_max.{name}", "")]
            for limit in ("max_run_res", "max_queued_res"):
                texts += for_owner(record.get(f"{limit}.{name}", ""), owner)
            for total in filter(None, map(amount, texts)):
                bound(field, max(1, total // (wants.nodes or 1)), level)
    lowest = {field: min(each, key=lambda pair: pair[0]) for field, each in bounds.items()}
    most = {field: value for field, (value, _) in lowest.items()}
    return Caps(
        default_time=min(filter(None, [default, most.get("time")]), default=None),
        time=most.get("time"),
        cpus=most.get("cpus"),
        memory=most.get("memory"),
        gpus=most.get("gpus"),
        jobs=most.get("jobs"),
        running=most.get("running"),
        least=Machine(floors["cpus"], floors["memory"], floors["gpus"]) if floors else None,
        set_by=set_by | {field: level for field, (_, level) in lowest.items()},
    )
