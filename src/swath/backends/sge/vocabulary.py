"""This module learns a Grid Engine site's own names for resources and parallel environments."""

import math
import re
from collections.abc import Callable, Mapping
from functools import cached_property

from swath.backends import grid
from swath.backends.base import BackendOptions
from swath.model.errors import SchedulerError, did_you_mean
from swath.model.jobs import QueueTimes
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
        words = ["-pe", self._parallel_environment, str(slots)] if slots > 1 else []
        request = ",".join(f"{name}={value}" for name, value in limits.items())
        words += grid.option_words({"-l": request, "-q": wants.queue})
        if wants.account:
            words += self._account(wants.account)
        if wants.priority:
            words += ["-p", str(max(-1023, min(wants.priority, 1024)))]
        return words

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
    def _consumable(self) -> dict[str, str]:
        """Map each resource that a job may ask for, by name and shortcut, to how it is consumed."""
        row = r"^(\w\S*) +(\S+) +[A-Z]+ +\S+ +(?:YES|FORCED) +([A-Z]+) "
        rows = re.findall(row, self._qconf("-sc"), re.MULTILINE)
        return {name: consumable for *both, consumable in rows for name in both}

    @cached_property
    def _parallel_environment(self) -> str:
        """Find a parallel environment that keeps all of a job's slots on one host."""
        if self._options.parallel_environment:
            return self._options.parallel_environment
        for name in sorted(names(self._qconf("-spl")), key=lambda name: name != "smp"):
            if fields(self._qconf("-sp", name)).get("allocation_rule") == "$pe_slots":
                return name
        raise _unknown("several cores on one host", "parallel_environment", "qconf -spl")


def names(listing: str) -> list[str]:
    return re.findall(r"^\S+$", listing, re.MULTILINE)


def fields(listing: str) -> dict[str, str]:
    return dict(re.findall(r"^(\w+) +(.*\S)", listing.replace("\\\n", ""), re.MULTILINE))


def queue_times(listing: str) -> grid.Queues:
    """Parse `qconf -sq`. A job that names no queue may land in any that allows its time."""
    limits: dict[str, list[float]] = {}
    for text in re.split(r"^(?=qname )", listing, flags=re.MULTILINE)[1:]:
        queue = fields(text)
        # Hosts may have limits of their own: 1:00:00,[@big=8:00:00]
        values = re.findall(r"(?:^|=)([\w:]+)", queue.get("h_rt", "INFINITY"))
        limits[queue.get("qname", "")] = [grid.clock_seconds(value) or math.inf for value in values]
    anywhere = [seconds for each in limits.values() for seconds in each]
    return {None: _span(anywhere), **{name: _span(each) for name, each in limits.items()}}


def accounting_delay(configuration: Mapping[str, str]) -> float | None:
    """Return how late the record of an ended job can be, or None if the site keeps none."""
    values = dict(re.findall(r"(\w+)=([\w:]+)", configuration.get("reporting_params", "")))
    if values.get("accounting", "true").lower() != "true":
        return None
    delay = values.get("accounting_flush_time") or values.get("flush_time", "15")
    return grid.clock_seconds(delay) or 0


def _span(limits: list[float]) -> QueueTimes:
    ends = (min(limits, default=math.inf), max(limits, default=math.inf))
    return QueueTimes(*(None if math.isinf(seconds) else seconds for seconds in ends))


def _unknown(what: str, setting: str, command: str) -> SchedulerError:
    return SchedulerError(
        f"cannot tell how to ask this Grid Engine for {what}. Set {setting} under [backend.sge] "
        f"in swath.toml; `{command}` lists the choices."
    )
