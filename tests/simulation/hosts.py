"""The nodes of a model cluster, and what can be wrong with one."""

import math
from dataclasses import dataclass
from enum import Enum

from swath.model.jobs import Machine

_GB = 1 << 30
_AVOID_SECONDS = 3000.0  # a verdict stands for an hour from the first suspicion


class Flaw(Enum):
    """The scheduler knows of none of these, and goes on giving the node work."""

    NO_STORE = "it lacks the shared folder"  # so its elements end without a word
    BAD_SETUP = "setup fails there"
    FAILS_TASKS = "tasks fail there at once"
    FAILS_LATE = "tasks fail there when they are nearly done"
    HANGS = "it hangs"


@dataclass(frozen=True)
class Defect:
    """One node has this flaw for a while."""

    flaw: Flaw
    host: int = 0  # first fit feeds the first one most
    since: float = 0.0
    until: float = math.inf
    process: str | None = None  # the only one that suffers, as from a missing program


class Host:
    """Is one node. The scheduler, its host name and its logs each call it something else."""

    def __init__(self, cluster, number, traits, skew):
        self.name = f"{cluster}-node{number:02}"
        self.full_name = f"{self.name}.example"
        self.node = f"n{number}"
        self.skew = skew  # of its clock
        self.machine = Machine(traits.cpus[number % len(traits.cpus)], 16 * _GB)
        self.slots = traits.slots if traits.hosts == 1 else math.ceil(traits.slots / traits.hosts)
        self.defects = [defect for defect in traits.defects if defect.host == number]
        self.elements = []  # that the scheduler has placed here
        self.frozen_until = -math.inf
        self.is_dead = False  # it has crashed
        self.is_down = False  # and the scheduler knows
        self.has_misbehaved = self.has_worked = False
        self.convicted_at = {}  # by process
        self.failures = 0  # of tasks, by no fault of its own

    def has_room(self, job):
        if self.is_down or self.node in job.avoid:
            return False
        if self.elements and (job.is_exclusive or self.elements[0].job.is_exclusive):
            return False
        return len(self.elements) < self.slots

    def is_convicted(self, now, process):
        """Say whether swath has lately blamed it for the failures of a process, which go on."""
        return now < self.convicted_at.get(process, -math.inf) + _AVOID_SECONDS and self.flaw(
            now, process
        )

    def flaw(self, now, process):
        for defect in self.defects:
            if defect.since <= now < defect.until and defect.process in (None, process):
                return defect.flaw
        return None
