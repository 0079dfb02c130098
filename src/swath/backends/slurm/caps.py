"""This module works out how far a request may grow, and who says so."""

import math
from collections.abc import Iterator

from swath.backends.slurm import options
from swath.backends.slurm.bounds import Bound, Measure
from swath.backends.slurm.cluster import Cluster, Placement
from swath.backends.slurm.nodes import NodeKind
from swath.model.jobs import Caps, Machine
from swath.model.resources import Resources
from swath.model.units import MIB

Cap = tuple[str, float, str]  # a field of `Caps`, its value, and who sets it

_FIELDS = {"cpu": "cpus", "billing": "cpus", "mem": "memory", "gres/gpu": "gpus"}
_TIMED = (Measure.TIME, Measure.MINUTES, Measure.BUDGET)


def caps_of(cluster: Cluster, wants: Resources) -> Caps:
    """With several partitions, a request grows only as far as all that take it allow."""
    everywhere = cluster.place(wants)
    placements = [each for each in everywhere if _is_allowed(each)] or everywhere
    if not placements:
        return Caps()
    own = options.read(wants.cluster_options)
    values: dict[str, float] = {}
    set_by: dict[str, str] = {}
    for name, value, who in (cap for each in placements for cap in _caps(cluster, each)):
        if value < values.get(name, math.inf):
            values[name], set_by[name] = value, who
    if minutes := options.minutes(own.get("time", "")):  # it overrules what swath asks for
        for name in ("time", "default_time"):
            values[name], set_by[name] = 60 * minutes, "cluster_options"

    def count(name: str, asked: int | None = None) -> int | None:
        if name not in values:
            return None
        most = int(values[name] + 1e-6)
        if asked and asked > most:  # it was not refused, so it may be exempt
            set_by[name] = f"this request, which is already over the limit of {set_by[name]}"
        return max(most, asked or 0)

    whole_nodes = all(each.whole_nodes for each in placements)
    if whole_nodes:
        set_by["whole_nodes"] = placements[0].whole_nodes
    kinds = [(len(names), kind) for each in placements for kind, names in each.nodes.items()]
    common = max(kinds)[1] if kinds else None
    bounds = [bound for each in placements for bound in each.charge.bounds]
    least = {b.resource: int(b.value) for b in bounds if b.measure is Measure.LEAST}
    cpus, memory, gpus = (least.get(name, 0) for name in ("cpu", "mem", "gres/gpu"))
    return Caps(
        default_time=count("default_time"),
        time=count("time", 0 if "time" in own else math.ceil(wants.time or 0)),
        cpus=count("cpus", wants.cpus or 1),
        memory=count("memory", wants.memory),
        gpus=count("gpus", wants.gpus.count if wants.gpus else None),
        jobs=count("jobs"),
        running=count("running"),
        node=common and Machine(common.cpus, common.memory * MIB, common.gpus(_model(wants))),
        least=Machine(cpus, memory * MIB, gpus) if cpus or memory or gpus else None,
        # A user who shapes the job by hand wants the node for one task.
        whole_nodes=whole_nodes and not own.keys() & options.SHAPING,
        seems_over=any(b.forbids(each.demand) for each in placements for b in each.charge.bounds),
        set_by=set_by,
        notes=list(dict.fromkeys(bound.describe() for bound in bounds if _needs_a_note(bound))),
    )


def memory_of_a_whole_node(cluster: Cluster, wants: Resources) -> int:
    """Return the MiB to ask for. Zero means all, and so cannot keep a job off small nodes."""
    placements = cluster.place(wants)
    sizes = {kind.memory for each in placements for kind in each.nodes}
    caps = (cap for each in placements for cap in _by_bounds(cluster, each))
    most = min((value / MIB for name, value, _ in caps if name == "memory"), default=math.inf)
    names = {each.partition for each in placements}
    all_sizes = [k.memory for k in cluster.nodes.by_kind if names & {*k.partitions.split(",")}]
    least = math.ceil((wants.memory or 0) / MIB)
    if not sizes:
        return least if most == math.inf else int(most)
    if min(all_sizes) >= least and max(sizes) <= most:
        return 0
    return max(least, int(min(most, *sizes)))


def _model(wants: Resources) -> str:
    return (wants.gpus and wants.gpus.model) or ""


def _is_allowed(placement: Placement) -> bool:
    bounds = (bound for bound in placement.charge.bounds if bound.measure is not Measure.LEAST)
    return not any(bound.forbids(placement.demand) for bound in bounds)


def _caps(cluster: Cluster, placement: Placement) -> Iterator[Cap]:
    caps = list(_by_bounds(cluster, placement))
    yield from (*caps, *_by_nodes(placement))
    queue = f"the queue {placement.partition!r}"
    if default := options.minutes(
        cluster.partitions.get(placement.partition, {}).get("DefaultTime", "")
    ):
        yield "default_time", 60 * default, queue
    else:
        yield from (("default_time", value, who) for name, value, who in caps if name == "time")
    # Where memory goes by the core, a limit on memory is one on cores.
    per_core = options.amount(placement.options.get("mem-per-cpu", ""))
    if not placement.options.keys() & options.MEMORY:
        per_core = cluster.memory_rule(placement.partition, "DefMem")[0]
    if per_core and not placement.whole_nodes:
        for value, who in ((value, who) for name, value, who in caps if name == "memory"):
            yield "cpus", value / MIB / per_core, who


def _by_bounds(cluster: Cluster, placement: Placement) -> Iterator[Cap]:
    demand = placement.demand
    fields = _FIELDS | {f"gres/gpu:{placement.gpu_model}": "gpus"}
    if "billing" not in demand.amounts:
        del fields["billing"]
    if not demand.minutes and "DenyOnLimit" not in placement.charge.flags:
        # It gets the longest time that is allowed. Only with that flag is it cut to fit the others.
        walls = (int(b.value) for b in placement.charge.bounds if b.measure is Measure.TIME)
        demand = demand._replace(minutes=min(walls, default=None))
    most_per_core = cluster.memory_rule(placement.partition, "MaxMem")[0]
    for bound in placement.charge.bounds:
        measure, who, room = bound.measure, bound.owner.words, max(bound.room(demand), 0)
        if measure is Measure.QUEUED:
            yield "jobs", room, who
        elif measure is Measure.RUNNING:
            yield "running", room, who
        elif measure in _TIMED and room < math.inf:
            yield "time", 60 * math.floor(room * (demand.minutes or 1) + 1e-6), who
        if measure is not Measure.LEAST and (name := fields.get(bound.resource)):
            each = max(bound.left, 0) / (1 if measure is Measure.PER_NODE else demand.nodes)
            each //= (demand.minutes or 1) if measure in _TIMED else 1
            yield name, each * (MIB if name == "memory" else 1), who
            if name == "cpus" and most_per_core:
                yield "memory", each * most_per_core * MIB, who


def _by_nodes(placement: Placement) -> Iterator[Cap]:
    """Take the sizes of the one node that holds most such tasks, so that they go together."""
    if not placement.nodes:
        return
    asked, demand = placement.options, placement.demand

    def sizes(kind: NodeKind) -> dict[str, int]:
        return {"cpu": kind.cpus, "mem": kind.memory, "gres/gpu": kind.gpus(placement.gpu_model)}

    def holds(kind: NodeKind) -> float:
        return min(size / demand.of(name) for name, size in sizes(kind).items() if demand.of(name))

    best = sizes(max(placement.nodes, key=holds))
    named = {"cpu": True, "mem": "mem" in asked, "gres/gpu": bool(demand.of("gres/gpu"))}
    for name, size in best.items():
        most = size if named[name] else max(sizes(kind)[name] for kind in placement.nodes)
        if most > 1 or (most and name != "mem"):  # a site that does not count memory says 1
            who = f"the nodes of the queue {placement.partition!r}"
            yield _FIELDS[name], most * (MIB if name == "mem" else 1), who


def _needs_a_note(bound: Bound) -> bool:
    """Say whether no field of `Caps` would show what a bound is."""
    if bound.measure in (Measure.TOTAL, Measure.PER_NODE):
        return bound.resource not in ("cpu", "mem", "gres/gpu")
    return bool(bound.resource) or bound.measure is Measure.BUDGET
