"""This module learns a Grid Engine site's own names for resources and parallel environments."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property

from swath.backends import grid
from swath.backends.base import BackendOptions
from swath.backends.placement import values_of
from swath.model.errors import SchedulerError, did_you_mean
from swath.model.resources import Gpus, Resources
from swath.model.units import MIB

_USUAL_MEMORY = ("h_vmem", "m_mem_free", "mem_free", "virtual_free", "h_rss", "h_data", "mem")
_USUAL_GPUS = ("gpu", "gpus", "ngpus", "gpu_card")
# The runner holds a task to a shorter time itself, and needs a moment to start.
_SHORTEST_SECONDS = 60


class GridEngineOptions(BackendOptions, frozen=True, kw_only=True):
    """These are the settings under [backend.sge], which overrule what swath would guess."""

    parallel_environment: str | None = None
    memory_resource: str | tuple[str, ...] = ()
    disk_resource: str | None = None
    gpu_resource: str | None = None
    gpu_model_resource: str | None = None


class Vocabulary:
    """A vocabulary turns resources into options of `qsub`, in the site's own names.

    It asks `qconf` only what it needs, and only once.
    """

    def __init__(self, options: GridEngineOptions, qconf: Callable[..., str]) -> None:
        self._options = options
        self._qconf = qconf
        self._rule = cache(lambda name: fields(qconf("-sp", name)).get("allocation_rule", ""))

    def request(self, wants: Resources) -> list[str]:
        slots = wants.cpus or 1
        limits = {}
        if wants.time:
            limits["h_rt"] = grid.clock(max(wants.time, _SHORTEST_SECONDS))
        if wants.memory:
            for name in self._memory_resources():
                limits[name] = self._size("memory_resource", name, wants.memory, slots)
        if wants.disk and (disk := self._options.disk_resource):
            limits[disk] = self._size("disk_resource", disk, wants.disk, slots)
        if wants.gpus:
            limits |= self._gpus(wants.gpus, slots)
        if wants.whole_node:
            limits[self._exclusive(wants, limits)] = "true"
        words = self._slots(wants, slots)
        request = ",".join(f"{name}={value}" for name, value in limits.items())
        words += grid.option_words({"-l": request, "-q": wants.queue})
        if wants.account:
            words += self._account(wants.account)
        if wants.priority:
            words += ["-p", str(max(-1023, min(wants.priority, 1024)))]
        return words

    def _slots(self, wants: Resources, slots: int) -> list[str]:
        if wants.nodes:
            return ["-pe", self._spreading(slots), str(slots * wants.nodes)]
        if wants.whole_node:  # of a range, a job gets as many as it can
            return ["-pe", self._parallel_environment, f"{slots}-"]
        return ["-pe", self._parallel_environment, str(slots)] if slots > 1 else []

    def _exclusive(self, wants: Resources, limits: Mapping[str, str]) -> str:
        """Return the resource that keeps other jobs off a host."""
        match = re.search(r"^(\w\S*) +\S+ +BOOL +EXCL +(YES|FORCED) ", self._resources, re.M)
        fixed = [name for name in limits if self._consumable.get(name) in ("JOB", "HOST")]
        if match and (wants.nodes or not fixed):
            return match[1]
        reason = (
            f"it counts {fixed[0]} for a whole job, so that cannot grow with the node"
            if match
            else "it has no exclusive resource (EXCL in `qconf -sc`)"
        )
        raise SchedulerError(
            f'this Grid Engine cannot serve pack = "node": {reason}. Give pack a number.'
        )

    def _spreading(self, slots: int) -> str:
        """Find a parallel environment that gives a job just this many slots on each host."""
        rules = {name: self._rule(name) for name in self._environments}
        if found := [name for name, rule in rules.items() if rule == str(slots)]:
            return found[0]
        offered = sorted({int(rule) for rule in rules.values() if rule.isdecimal()})
        cure = f"Set cpus to {' or '.join(map(str, offered))}, or leave" if offered else "Leave"
        raise SchedulerError(
            f"nodes needs a parallel environment whose allocation_rule is cpus, here {slots}, and "
            f"this Grid Engine has none. {cure} out nodes and ask for slots yourself, as in "
            "--group 1 --cluster-options '-pe mpi 64'."
        )

    def _memory_resources(self) -> list[str]:
        if named := self._options.memory_resource:
            return [named] if isinstance(named, str) else list(named)
        reserved = [name for name in _USUAL_MEMORY if self._consumable.get(name, "NO") != "NO"]
        return reserved or ["h_vmem"]

    def _size(self, setting: str, name: str, size: int, slots: int) -> str:
        return f"{math.ceil(size / MIB / self._multiplier(setting, name, slots))}M"  # m is 10^6

    def _gpus(self, gpus: Gpus, slots: int) -> dict[str, str]:
        usual = (name for name in _USUAL_GPUS if name in self._consumable)
        name = self._options.gpu_resource or next(usual, None)
        if not name:
            raise _unknown("GPUs", "gpu_resource", "qconf -sc")
        each, rest = divmod(gpus.count, self._multiplier("gpu_resource", name, slots))
        if rest:
            raise SchedulerError(
                f"this Grid Engine counts {name} for each slot, so gpus = {gpus.count} cannot go "
                f"with cpus = {slots}. Make gpus a multiple of cpus."
            )
        if not gpus.model:
            return {name: str(each)}
        if not self._options.gpu_model_resource:
            raise _unknown("the model of a GPU", "gpu_model_resource", "qconf -sc")
        return {name: str(each), self._options.gpu_model_resource: gpus.model}

    def _multiplier(self, setting: str, name: str, slots: int) -> int:
        """Return how many times over a job gets what it asks of this resource."""
        if name not in self._consumable:
            raise SchedulerError(
                f"[backend.sge]: {setting}: this Grid Engine has no resource {name!r}. "
                + did_you_mean(name, self._consumable)
            )
        return 1 if self._consumable[name] in ("JOB", "HOST") else slots

    def _account(self, name: str) -> list[str]:
        """Ask for a project if the site has any, since it charges by them, or else a label."""
        if self._projects and name not in self._projects:
            raise SchedulerError(
                f"Grid Engine has no project {name!r}. {did_you_mean(name, self._projects)}"
            )
        return ["-P" if self._projects else "-A", name]

    @cached_property
    def _projects(self) -> list[str]:
        return names(self._qconf("-sprjl"))

    @cached_property
    def _resources(self) -> str:
        return self._qconf("-sc")

    @cached_property
    def _environments(self) -> list[str]:
        return sorted(names(self._qconf("-spl")), key=lambda name: name != "smp")

    @cached_property
    def _consumable(self) -> dict[str, str]:
        """Map each resource that a job may ask for, by name and shortcut, to how it is consumed."""
        row = r"^(\w\S*) +(\S+) +[A-Z]+ +\S+ +(?:YES|FORCED) +([A-Z]+) "
        rows = re.findall(row, self._resources, re.MULTILINE)
        return {name: consumable for *both, consumable in rows for name in both}

    @cached_property
    def _parallel_environment(self) -> str:
        """Find a parallel environment that keeps all of a job's slots on one host."""
        if self._options.parallel_environment:
            return self._options.parallel_environment
        for name in self._environments:
            if self._rule(name) == "$pe_slots":
                return name
        raise _unknown("several cores on one host", "parallel_environment", "qconf -spl")


def own_requests(wants: Resources) -> dict[str, str]:
    """Return the resources that `-l` must have in `cluster_options`."""
    words = wants.cluster_options
    hard = words[: words.index("-soft")] if "-soft" in words else words
    return requests_in(",".join(values_of(hard, "-l")))


def requests_in(text: str) -> dict[str, str]:
    """Parse a list such as h_rt=60,h=node1. A name alone asks for a boolean."""
    pairs = (part.partition("=") for part in text.split(",") if part)
    return {"hostname" if name == "h" else name: value or "true" for name, _, value in pairs}


def elsewhere(wants: Resources, hosts: Sequence[str]) -> str:
    """Return a value for `hostname`: the hosts that a request allows, but for these."""
    allowed = own_requests(wants).get("hostname")
    parts = [allowed and f"({allowed})", hosts and f"!({'|'.join(hosts)})"]
    return "&".join(str(part) for part in parts if part) or "*"


def names(listing: str) -> list[str]:
    return re.findall(r"^\S+$", listing, re.MULTILINE)


def fields(listing: str) -> dict[str, str]:
    return dict(re.findall(r"^(\w+) +(.*\S)", listing.replace("\\\n", ""), re.MULTILINE))


def accounting_delay(configuration: Mapping[str, str]) -> float | None:
    """Return how late the record of an ended job can be, or None if the site keeps none."""
    values = dict(re.findall(r"(\w+)=([\w:]+)", configuration.get("reporting_params", "")))
    if values.get("accounting", "true").lower() != "true":
        return None
    delay = values.get("accounting_flush_time") or values.get("flush_time", "15")
    return grid.clock_seconds(delay) or 0


def _unknown(what: str, setting: str, command: str) -> SchedulerError:
    return SchedulerError(
        f"cannot tell how to ask this Grid Engine for {what}. Set {setting} under [backend.sge] "
        f"in swath.toml; `{command}` lists the choices."
    )
