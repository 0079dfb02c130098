"""A bound is one limit of a partition, a QOS or an account. This module says what each means."""

import math
import re
from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from swath.model.units import MIB, format_size, format_time, plural

_SCOPES = {"J": "Job", "N": "Node", "U": "User", "A": "Account"}
_NOUNS = {"": "job", "cpu": "core", "node": "node", "gres/gpu": "GPU", "billing": "billing unit"}


class Measure(Enum):
    """This says what a bound counts."""

    TIME = auto()
    TOTAL = auto()  # of one job
    PER_NODE = auto()
    LEAST = auto()
    MINUTES = auto()  # an amount, times the job's time
    BUDGET = auto()  # likewise, but it is used up
    RUNNING = auto()  # the sum over running jobs
    QUEUED = auto()  # jobs, pending or running


class Meaning(NamedTuple):
    """This is what one of Slurm's names for a limit stands for."""

    measure: Measure
    scope: str  # for people
    reason: str  # a pattern for the reason of a job that waits for it


_YOURS, _ACCOUNTS, _EVERYONES = "for each user", "for each account", "for all its users together"
# The names are those of `scontrol`.
MEANINGS = {
    "MaxTime": Meaning(Measure.TIME, "for one job", "PartitionTime"),
    "MaxNodes": Meaning(Measure.TOTAL, "for one job", "PartitionNode"),
    "MinNodes": Meaning(Measure.LEAST, "for each job", "PartitionNode"),
    "MaxCPUsPerNode": Meaning(Measure.PER_NODE, "on one node", "PartitionConfig"),
    "MaxMemPerNode": Meaning(Measure.PER_NODE, "on one node", "MaxMemPerLimit"),
    "MaxWallPJ": Meaning(Measure.TIME, "for one job", "MaxWall"),
    "MaxTRESPJ": Meaning(Measure.TOTAL, "for one job", "(?<!Minutes)(?<!Duration)PerJob"),
    "MaxTRESPN": Meaning(Measure.PER_NODE, "on one node", "PerNode"),
    "MinTRESPJ": Meaning(Measure.LEAST, "for each job", "QOSMin"),
    "MaxTRESMinsPJ": Meaning(Measure.MINUTES, "for one job", "MinutesPerJob"),
    "MaxTRESRunMinsPU": Meaning(Measure.MINUTES, f"at once {_YOURS}", "RunMinsPerUser"),
    "MaxTRESRunMinsPA": Meaning(Measure.MINUTES, f"at once {_ACCOUNTS}", "RunMinsPerAccount"),
    "GrpTRESRunMins": Meaning(Measure.MINUTES, f"at once {_EVERYONES}", r"Grp\w+RunMinutes"),
    "GrpTRESMins": Meaning(Measure.BUDGET, _EVERYONES, r"Grp\w+(?<!Run)Minutes"),
    "GrpWall": Meaning(Measure.BUDGET, _EVERYONES, "GrpWall"),
    "MaxTRESPU": Meaning(Measure.RUNNING, _YOURS, "(?<!Jobs)(?<!Mins)PerUser"),
    "MaxTRESPA": Meaning(Measure.RUNNING, _ACCOUNTS, "(?<!Jobs)(?<!Mins)PerAccount"),
    "GrpTRES": Meaning(Measure.RUNNING, _EVERYONES, "Grp(?!Jobs|Wall|.*Minutes)"),
    "MaxJobs": Meaning(Measure.RUNNING, _YOURS, "AssocMaxJobs"),
    "MaxJobsPU": Meaning(Measure.RUNNING, _YOURS, "JobsPerUser"),
    "MaxJobsPA": Meaning(Measure.RUNNING, _ACCOUNTS, "MaxJobsPerAccount"),
    "GrpJobs": Meaning(Measure.RUNNING, _EVERYONES, "GrpJobs"),
    "MaxSubmitJobs": Meaning(Measure.QUEUED, _YOURS, "AssocMaxSubmit"),
    "MaxSubmitJobsPU": Meaning(Measure.QUEUED, _YOURS, "SubmitJobPerUser"),
    "MaxSubmitJobsPA": Meaning(Measure.QUEUED, _ACCOUNTS, "SubmitJobsPerAccount"),
    "GrpSubmitJobs": Meaning(Measure.QUEUED, _EVERYONES, "GrpSubmit"),
}


class Owner(NamedTuple):
    """A bound belongs to a partition, a QOS or an account."""

    words: str  # such as "the QOS 'brief'"
    other: str  # how to get away from it


class Demand(NamedTuple):
    """This is what Slurm counts for one job."""

    amounts: Mapping[str, int]  # by Slurm's names, such as cpu, mem (in MiB), node and gres/gpu
    minutes: int | None = None
    whole_nodes: bool = False  # it is charged more than it asked for, since it gets them

    @property
    def nodes(self) -> int:
        return self.amounts.get("node") or 1

    def of(self, resource: str) -> int:
        return self.amounts.get(resource, 0) if resource else 1


class Bound(NamedTuple):
    """A bound limits one resource, or with none the jobs themselves or their time."""

    name: str  # in `MEANINGS`
    resource: str
    value: float
    owner: Owner
    used: float = 0  # of a budget
    decays: bool = False  # what is used of a budget shrinks with time
    ahead: bool = False  # a job starts only if the budget covers all of it

    @property
    def measure(self) -> Measure:
        return MEANINGS[self.name].measure

    @property
    def left(self) -> float:
        return self.value if self.decays else self.value - self.used

    def is_named_in(self, reason: str) -> bool:
        return bool(re.search(MEANINGS[self.name].reason, reason))

    def need(self, demand: Demand) -> float:
        """Return how much of this bound one such job takes."""
        amount = demand.of(self.resource)
        if self.measure in (Measure.TIME, Measure.MINUTES, Measure.BUDGET):
            return amount * (demand.minutes or 1)
        return amount / demand.nodes if self.measure is Measure.PER_NODE else amount

    def forbids(self, demand: Demand) -> bool:
        """Say whether such a job could not start even if it were the only one."""
        need = self.need(demand)
        if self.measure is Measure.LEAST:
            return need < self.value
        if self.measure is Measure.BUDGET and not self.ahead:
            need = min(need, 1)
        return need > max(self.left, 0)

    def room(self, demand: Demand) -> float:
        """Return by what factor such a job may grow, or how many of them fit."""
        need = self.need(demand)
        return self.left / need if need else math.inf

    def describe(self) -> str:
        """Say what the bound is, as a clause. It ends with the name that `sacctmgr` has for it."""
        meaning, value = MEANINGS[self.name], self._format(self.value)
        rule = {
            Measure.LEAST: f"demands at least {value} {meaning.scope}",
            Measure.BUDGET: f"has spent {self.used:,.0f} of its budget of {value}",
            Measure.RUNNING: f"lets {value} run at once {meaning.scope}",
            Measure.QUEUED: f"takes {value} in the queue {meaning.scope}",
        }.get(meaning.measure, f"allows {value} {meaning.scope}")
        if not (self.value or self.resource) and meaning.measure is not Measure.BUDGET:
            rule = f"may {'submit' if meaning.measure is Measure.QUEUED else 'run'} no job"
        name = re.sub(r"P([JNUA])$", lambda match: f"Per{_SCOPES[match[1]]}", self.name)
        return f"{self.owner.words} {rule} ({name})"

    def objection(self, demand: Demand) -> str:
        """Say why it forbids such a job, and what to do."""
        need, other = self._format(self.need(demand)), self.owner.other
        if self.measure is Measure.TIME:
            return (
                f"time = {need} is over the {self._format(self.value)} that {self.owner.words} "
                f"allows. Ask for less, or {other}."
            )
        if self.left < 1:
            return f"{self.describe()}. Ask the site's administrators, or {other}."
        if demand.whole_nodes and self.resource not in ("node", "mem", ""):
            return (
                f"{self.describe()}, and with whole nodes this job comes to {need}. Use nodes "
                f"that jobs may share, or {other}."
            )
        if self.measure in (Measure.MINUTES, Measure.BUDGET):
            need += f" in {format_time(60 * (demand.minutes or 1))}"
            return (
                f"{self.describe()}, and this job comes to {need}. Set a shorter time, or {other}."
            )
        change = "more" if self.measure is Measure.LEAST else "less"
        return f"{self.describe()}, and this job comes to {need}. Ask for {change}, or {other}."

    def _format(self, value: float) -> str:
        if self.measure is Measure.TIME:
            return format_time(60 * value)
        noun = _NOUNS.get(self.resource, self.resource.replace("gres/gpu:", "GPU:"))
        if self.measure in (Measure.MINUTES, Measure.BUDGET):
            return plural(round(value), f"{'MB' if noun == 'mem' else noun}-minute")
        if self.resource == "mem":
            return f"{format_size(value * MIB)} of memory"
        return plural(round(value), noun) if self.resource in _NOUNS else f"{value:,.0f} of {noun}"
