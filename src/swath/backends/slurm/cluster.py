"""This module holds what is known of a cluster's rules, and applies them to a request.

A request is refused here only where Slurm would surely never start it. In any doubt it is
submitted, and Slurm's own refusal or reason decides.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct, field

from swath.backends import grid
from swath.backends.slurm import options
from swath.backends.slurm.accounts import OTHER_QUEUE, Accounts, Charge
from swath.backends.slurm.bounds import Bound, Demand, Measure, Owner
from swath.backends.slurm.nodes import NodeKind, Nodes
from swath.backends.slurm.options import Options
from swath.model.resources import Resources
from swath.model.units import format_time

Fields = Mapping[str, str]


class Placement(NamedTuple):
    """This is one request in one of the partitions that it names."""

    partition: str
    options: Options  # as `sbatch` would see them
    demand: Demand
    charge: Charge
    nodes: dict[NodeKind, set[str]]  # those that are large enough, or else all that it may use
    whole_nodes: str  # who says that it gets them, if it does
    exact: bool  # or else the demand is only the least that Slurm may count

    @property
    def gpu_model(self) -> str:
        return max(_gpus(self.options), default="")

    def has_nodes_beside(self, unusable: set[str]) -> bool:
        """Say whether enough other nodes could run it."""
        fitting = (
            names for kind, names in self.nodes.items() if _fits(kind, self.options, self.demand)
        )
        return sum(len(names - unusable) for names in fitting) >= self.demand.nodes


class Finding(NamedTuple):
    """This is what is known of the limit that a job waits for."""

    is_known: bool
    words: str  # on why the job alone is over it, if it is
    lasts: bool  # or else it is a budget that recovers


class Cluster(Struct, frozen=True, eq=False):
    """This is what has been read of one cluster. It runs no command, and never changes."""

    config: Fields
    partitions: Mapping[str, Fields]
    nodes: Nodes = field(default_factory=Nodes)
    accounts: Accounts | None = None  # None if their limits are not enforced, or cannot be read
    defaults: Fields = {}  # options that the caller's variables set

    @property
    def version(self) -> tuple[int, int]:
        match = re.match(r"(\d+)\.(\d+)", self.config.get("SLURM_VERSION", ""))
        return (int(match[1]), int(match[2])) if match else (0, 0)

    def options_for(self, wants: Resources) -> Options:
        own = options.read(wants.cluster_options)
        return {**self.defaults, **options.for_resources(wants), **own}

    def place(self, wants: Resources) -> list[Placement]:
        """Return none for another cluster. A partition that is hidden has no limits of its own."""
        asked = self.options_for(wants)
        if "clusters" in asked:
            return []
        default = [name for name, each in self.partitions.items() if each.get("Default") == "YES"]
        names = asked["partition"].split(",") if "partition" in asked else default or [""]
        return [self._place(name, asked) for name in names]

    def objection(self, wants: Resources, *, is_element: bool) -> str | None:
        """Say why a request can never start. One task's may yet be packed up to a minimum."""
        found = [self._objection(each, is_element) for each in self.place(wants)]
        if not all(found) and self.config.get("EnforcePartLimits") != "ALL":
            return None
        return next(filter(None, found), None)

    def explain(self, reason: str, asked: Options, demand: Demand) -> list[Finding]:
        """Look for the bound behind a queued job's reason, in each of its partitions."""
        found = []
        for name in asked["partition"].split(","):
            placement = self._place(name, asked)
            counted = _whole(demand, placement.nodes) if placement.whole_nodes else demand
            named = [b for b in placement.charge.bounds if b.is_named_in(reason)]
            for_now = (bound._replace(decays=False) for bound in named)
            over = next((b for b in (*named, *for_now) if b.forbids(counted)), None)
            found.append(
                Finding(bool(named), over.objection(counted) if over else "", over in named)
            )
        return found

    def partitions_for(self, placement: Placement) -> list[str]:
        """Return the partitions that have a node of the size which this request needs."""
        demand = self._demand(placement.partition, placement.options)
        kinds = (kind for kind in self.nodes.by_kind if _fits(kind, placement.options, demand))
        return sorted({name for kind in kinds for name in kind.partitions.split(",") if name})

    def gives_grace(self, wants: Resources) -> bool:
        """Say whether such a job may be preempted with a GraceTime. In doubt, it may."""
        kind = self.config.get("PreemptType", "")
        if kind in ("", "(null)", "preempt/none"):
            return False
        for place in self.place(wants):
            fields = self.partitions.get(place.partition, {})
            seconds, charge = fields.get("GraceTime"), place.charge
            if kind == "preempt/qos":
                if (seconds, charge.grace, charge.certain) != ("0", "00:00:00", True):
                    return True
            elif seconds != "0" and not re.search("OFF|SUSPEND", fields.get("PreemptMode", "")):
                return True
        return False

    def memory_rule(self, partition: str, prefix: str) -> tuple[int, int]:
        """Return DefMem or MaxMem in MiB, for each core and for each node. Zero means none."""
        for fields in (self.partitions.get(partition, {}), self.config):
            core, node = (grid.number(fields.get(f"{prefix}Per{s}")) or 0 for s in ("CPU", "Node"))
            if core or node:
                return core, node
        return 0, 0

    def _objection(self, placement: Placement, is_element: bool) -> str | None:
        asked, demand, charge = placement.options, placement.demand, placement.charge
        # A site's plugin may move a job to another QOS, and a reservation to its own partition.
        plugins = (self.config.get(f"{kind}Plugins", "") for kind in ("JobSubmit", "CliFilter"))
        moved = "reservation" in asked and "partition" not in asked
        certain = charge.certain and not moved and set(plugins) <= {"", "(null)"}
        if least := options.minutes(asked.get("time-min", "")):
            demand = demand._replace(minutes=least)
        for bound in charge.bounds:
            if bound.name == "MaxTime":
                binds = not moved and (charge.certain or "qos" not in asked)
            elif bound.measure is Measure.LEAST:
                binds = certain and is_element and _is_short(placement, bound)
            else:
                binds = certain
            if binds and bound.forbids(demand):
                words = bound.objection(demand)
                if bound.measure is Measure.TIME and "time" not in asked:
                    seconds = 60 * (demand.minutes or 0)
                    words = f"a job with no time gets {format_time(seconds)} here, and {words}"
                return words
        return None

    def _place(self, name: str, asked: Options) -> Placement:
        fields = self.partitions.get(name, {})
        queue = f"the queue {name!r}" if "partition" in asked else "the default queue"
        charge = Charge([], certain="qos" not in asked)
        if self.accounts:
            chosen = (asked.get("account", ""), asked.get("qos", ""))
            charge = self.accounts.charge(*chosen, name, fields.get("QoS", ""))
        own = self._partitions_bounds(name, Owner(queue, OTHER_QUEUE), charge.flags)
        charge = charge._replace(bounds=[*own, *map(self._as_enforced, charge.bounds)])
        demand = self._demand(name, asked)
        nodes = self._nodes(name, asked, demand)
        whole_nodes = ""
        if fields.get("OverSubscribe") == "EXCLUSIVE" or fields.get("Exclusive") == "NODE":
            whole_nodes = queue
        elif self.config.get("SelectType") == "select/linear" and not (
            fields.get("OverSubscribe", "").startswith("FORCE") or "oversubscribe" in asked
        ):
            whole_nodes = "this cluster"
        elif asked.get("exclusive") in ("", "exclusive"):
            whole_nodes = "--exclusive"
        if whole_nodes:
            demand = _whole(demand, nodes)
        if not fields.get("TRESBillingWeights"):
            demand = demand._replace(amounts={**demand.amounts, "billing": demand.of("cpu")})
        exact = not (asked.keys() & options.INTRICATE or whole_nodes)
        return Placement(name, asked, demand, charge, nodes, whole_nodes, exact)

    def _partitions_bounds(self, name: str, owner: Owner, flags: str) -> Iterator[Bound]:
        fields = self.partitions.get(name, {})
        least_nodes = grid.number(fields.get("MinNodes")) or 0
        for limit, resource, value, lifted_by in (
            ("MaxTime", "", options.minutes(fields.get("MaxTime", "")), "PartitionTimeLimit"),
            ("MaxNodes", "node", grid.number(fields.get("MaxNodes")), "PartitionMaxNodes"),
            ("MinNodes", "node", least_nodes if least_nodes > 1 else None, "PartitionMinNodes"),
            ("MaxCPUsPerNode", "cpu", grid.number(fields.get("MaxCPUsPerNode")), None),
            ("MaxMemPerNode", "mem", self.memory_rule(name, "MaxMem")[1], None),
        ):
            if value and lifted_by not in flags.split(","):
                yield Bound(limit, resource, value, owner)

    def _as_enforced(self, bound: Bound) -> Bound:
        if bound.measure is not Measure.BUDGET:
            return bound
        decays = bound.decays and bool(
            options.minutes(self.config.get("PriorityDecayHalfLife", ""))
        )
        ahead = "safe" in self.config.get("AccountingStorageEnforce", "")
        return bound._replace(decays=decays, ahead=ahead)

    def _demand(self, partition: str, asked: Options) -> Demand:
        def count(name: str) -> int:
            return grid.number(asked.get(name, "").partition("-")[0]) or 1

        nodes = count("nodes")
        cpus = count("cpus-per-task") * (1 if "ntasks" in asked else count("ntasks-per-node"))
        memory = options.amount(asked.get("mem", ""))
        if "mem-per-cpu" in asked:
            memory = cpus * (options.amount(asked["mem-per-cpu"]) or 0)
        elif not asked.keys() & options.MEMORY and not _gpus(asked):  # GPUs may have a default
            core, node = self.memory_rule(partition, "DefMem")
            memory = cpus * core or node
        if most := self.memory_rule(partition, "MaxMem")[0]:  # Slurm adds cores to make up for it
            cpus = max(cpus, math.ceil((memory or 0) / most))
        amounts = {"node": nodes, "cpu": cpus * nodes, "mem": (memory or 0) * nodes}
        for model, gpus in _gpus(asked).items():
            amounts[f"gres/gpu:{model}".rstrip(":")] = gpus * (1 if "gpus" in asked else nodes)
        default = self.partitions.get(partition, {}).get("DefaultTime", "")
        return Demand(amounts, options.minutes(asked.get("time", default)))

    def _nodes(self, partition: str, asked: Options, demand: Demand) -> dict[NodeKind, set[str]]:
        listed = options.node_names(asked.get("nodelist", ""))
        excluded = options.node_names(asked.get("exclude", ""))
        allowed = {
            kind: (names & listed if listed else names) - excluded if listed or excluded else names
            for kind, names in self.nodes.by_kind.items()
            if partition in kind.partitions.split(",") and kind.meets(asked.get("constraint", ""))
        }
        allowed = {kind: names for kind, names in allowed.items() if names}
        large = {kind: names for kind, names in allowed.items() if _fits(kind, asked, demand)}
        return large or allowed


def _whole(demand: Demand, kinds: Mapping[NodeKind, object]) -> Demand:
    """Return the least that a job is charged if it gets all cores and GPUs of its nodes."""
    cpus = min((kind.cpus for kind in kinds), default=0) * demand.nodes
    gpus = min((kind.gpus() for kind in kinds), default=0) * demand.nodes
    more = {"cpu": max(cpus, demand.of("cpu")), "gres/gpu": max(gpus, demand.of("gres/gpu"))}
    return Demand({**demand.amounts, **more}, demand.minutes, cpus > demand.of("cpu"))


def read_config(listing: str) -> dict[str, str]:
    return dict(re.findall(r"^(\w+) *= *(.*?) *$", listing, re.MULTILINE))


def read_partitions(listing: str) -> dict[str, Fields]:
    lines: Sequence[str] = re.findall(r"^PartitionName=.*", listing, re.MULTILINE)
    partitions = (dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines)
    return {fields["PartitionName"]: fields for fields in partitions}


def _gpus(asked: Options) -> dict[str, int]:
    count = asked.get("gpus") or asked.get("gpus-per-node")
    return options.gpus_in(f"gpu:{count}" if count else asked.get("gres", ""))


def _fits(kind: NodeKind, asked: Options, demand: Demand) -> bool:
    return (
        kind.cpus * demand.nodes >= demand.of("cpu")
        and kind.memory * demand.nodes >= demand.of("mem")
        and kind.gpus(max(_gpus(asked), default="")) * demand.nodes >= demand.of("gres/gpu")
    )


def _is_short(placement: Placement, least: Bound) -> bool:
    """Say whether a job stays under a minimum, however Slurm rounds it up."""
    asked, demand = placement.options, placement.demand
    if least.resource == "cpu" and placement.nodes and not demand.of("gres/gpu"):
        threads = max(kind.threads for kind in placement.nodes)
        cores = math.ceil(demand.of("cpu") / demand.nodes / threads)
        return placement.exact and cores * threads * demand.nodes < least.value
    known = {"node": "-" not in asked.get("nodes", ""), "gres/gpu": True}
    known["mem"] = bool(options.amount(asked.get("mem", "")))
    return placement.exact and known.get(least.resource, False)
