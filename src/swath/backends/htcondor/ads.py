"""This module reads what HTCondor says of its jobs and machines, in records that it calls ads."""

import re
from enum import IntEnum
from typing import Annotated, TypeVar

import msgspec

from swath.backends.ranges import MOST_ELEMENTS
from swath.formats.causes import COULD_NOT_START, Cause
from swath.model.errors import SchedulerUnclear
from swath.model.jobs import ElementState, Phase
from swath.model.resources import Resources
from swath.model.units import MIB, format_size

WITHDRAWN = "withdrawn by swath"
BROKEN_FACTORY = -1  # as JobMaterializePaused
CANNOT_READ_SCRIPT = 127  # bash's exit status
_NO_STORE = (
    "The nodes may not see the store. Put it on a filesystem that they share, "
    "or set transfer = true under [backend.htcondor]."
)
_OVER_MEMORY_SUBCODE = 102

_Count = Annotated[int, msgspec.Meta(ge=0, le=MOST_ELEMENTS)]


class Status(IntEnum):
    """These are the values of JobStatus that swath tells apart."""

    IDLE = 1
    RUNNING = 2
    COMPLETED = 4
    HELD = 5
    SUSPENDED = 7


class Hold(IntEnum):
    """These are the values of HoldReasonCode that swath tells apart."""

    BY_USER = 1
    JOB_POLICY = 3
    OUTPUT_TRANSFER = 12
    NO_FOLDER = 14
    ON_SUBMIT = 15
    NODE_POLICY = 21
    SITE_POLICY = 26
    OVER_RESOURCES = 34
    OVER_JOB_TIME = 46
    OVER_EXECUTE_TIME = 47


_HOLDS_BEFORE_START = {6, 7, 8, 9, 10, 13, Hold.NO_FOLDER}  # the program, its streams, its inputs
_POLICIES = {Hold.JOB_POLICY, Hold.NODE_POLICY, Hold.SITE_POLICY, Hold.OVER_RESOURCES}


class Ad(msgspec.Struct, frozen=True, rename="pascal", gc=False):
    """An ad is one record of a listing. Each field of a subclass is an attribute to ask for."""


class ClusterAd(Ad, frozen=True):
    """A cluster ad describes an array.

    All but the id is for a factory: a cluster whose procs are made as they are needed.
    """

    cluster_id: int
    total_submit_procs: _Count = 0
    job_materialize_next_proc_id: _Count | None = None
    job_materialize_paused: int = 0
    job_materialize_pause_reason: str = ""

    def to_come(self) -> range:
        """Return the procs that no listing shows yet."""
        made = self.job_materialize_next_proc_id
        return range(0) if made is None else range(made, self.total_submit_procs)


class ProcAd(ClusterAd, frozen=True, kw_only=True):
    """A proc ad describes one element, and has its cluster's attributes too."""

    proc_id: int
    job_status: int
    num_job_starts: int = 0
    hold_reason: str = ""
    hold_reason_code: int = 0
    hold_reason_sub_code: int = 0
    remove_reason: str = ""
    last_hold_reason: str = ""
    swath_detached: bool = False
    exit_code: int | None = None
    exit_signal: int | None = None
    remote_host: str = ""  # a slot, as in slot1_2@node7
    last_remote_host: str = ""
    job_disconnected_date: int | None = None  # since when its node has been silent

    @property
    def host(self) -> str:
        return (self.remote_host or self.last_remote_host).rpartition("@")[2]


class SlotAd(Ad, frozen=True):
    """A slot ad describes what one node offers."""

    file_system_domain: str = ""
    total_slot_cpus: float = 0
    total_slot_memory: float = 0  # MiB
    total_slot_disk: float = 0  # KiB
    total_slot_gpus: float = msgspec.field(default=0, name="TotalSlotGPUs")

    def lacks(self, wants: Resources) -> list[str]:
        memory, disk, gpus = wants.memory or 0, wants.disk or 0, wants.gpus
        shortages = {
            f"cpus = {wants.cpus}": (wants.cpus or 0) > self.total_slot_cpus,
            f"memory = {format_size(memory)}": memory > self.total_slot_memory * MIB,
            f"disk = {format_size(disk)}": disk > self.total_slot_disk * 1024,
            f"gpus = {gpus}": gpus and gpus.count > self.total_slot_gpus,
        }
        return [words for words, short in shortages.items() if short]


class NamedSlotAd(SlotAd, frozen=True):
    """This slot ad also says which node it describes."""

    machine: str = ""


AdT = TypeVar("AdT", bound=Ad)


def read(listing: str, kind: type[AdT]) -> list[AdT]:
    """Parse a JSON listing. With no match there is no list at all, and a notice may come first."""
    start = re.search(r"^\[$", listing, re.MULTILINE)
    if not start:
        if re.search(r'^\]$|"ClusterId"', listing, re.MULTILINE):
            raise SchedulerUnclear("cannot read HTCondor's answer: its start is missing")
        return []
    try:
        return msgspec.json.decode(listing[start.start() :], type=list[kind])  # type: ignore[valid-type]
    except msgspec.DecodeError as error:
        raise SchedulerUnclear(f"cannot read HTCondor's answer: {error}") from None


def state_of(proc: ProcAd) -> ElementState:
    if proc.job_status == Status.IDLE:
        return ElementState(Phase.PENDING)
    if proc.job_status == Status.HELD:
        return _held(proc)
    if proc.job_status == Status.COMPLETED:
        return ElementState(Phase.ENDED, _ending(proc))
    if proc.job_status == Status.SUSPENDED:
        words = f"job {proc.cluster_id} is suspended"
        return ElementState(Phase.RUNNING, words, notable=True, suspended=True)
    return ElementState(Phase.RUNNING)  # one that is being removed may not have stopped yet


def state_to_come(factory: ClusterAd) -> ElementState:
    reason = factory.job_materialize_pause_reason
    if factory.job_materialize_paused == BROKEN_FACTORY:
        return ElementState(Phase.BLOCKED, f"HTCondor cannot make it: {reason}", Cause.START)
    if factory.job_materialize_paused and reason and WITHDRAWN not in reason:
        return ElementState(Phase.PENDING, f"held: {reason}", notable=True)
    return ElementState(Phase.PENDING)


def why_removed(proc: ProcAd) -> str:
    """Return why a proc was removed. For a detached one that removed itself, that is its hold."""
    by_itself = proc.swath_detached and "job attribute PeriodicRemove" in proc.remove_reason
    return (by_itself and (proc.hold_reason or proc.last_hold_reason)) or proc.remove_reason


def cause_in(reason: str) -> Cause | None:
    """Guess the cause from a reason for holding or removing, which each site words itself."""
    if re.search(r"memory|ResidentSetSize", reason, re.IGNORECASE):
        return Cause.MEMORY
    over_time = re.search(r"(wall|run) ?(clock|time)|time limit|duration", reason, re.IGNORECASE)
    return Cause.TIME if over_time else None


def _held(proc: ProcAd) -> ElementState:
    code, words = proc.hold_reason_code, f"HTCondor held it: {proc.hold_reason}"
    cause = None
    if code in (Hold.BY_USER, Hold.ON_SUBMIT):
        return ElementState(Phase.PENDING, f"held: {proc.hold_reason}", notable=True)
    if code == Hold.JOB_POLICY and "OnExitHold" in proc.hold_reason:
        words = _ending(proc)
        if proc.exit_code in (COULD_NOT_START, CANNOT_READ_SCRIPT):
            cause = Cause.START
    elif code in _HOLDS_BEFORE_START:
        cause = Cause.START
    elif code in (Hold.OVER_JOB_TIME, Hold.OVER_EXECUTE_TIME):
        cause = Cause.TIME
    elif code == Hold.OUTPUT_TRANSFER:
        cause = Cause.OUTPUT
    elif code in _POLICIES:
        over_memory = proc.hold_reason_sub_code == _OVER_MEMORY_SUBCODE
        cause = Cause.MEMORY if over_memory else cause_in(proc.hold_reason)
    if code == Hold.NO_FOLDER or (cause is Cause.START and proc.exit_code == CANNOT_READ_SCRIPT):
        words = f"{words.rstrip('.')}. {_NO_STORE}"
    return ElementState(Phase.BLOCKED, words, cause)


def _ending(proc: ProcAd) -> str:
    if proc.exit_code is None:
        return f"it was killed by signal {proc.exit_signal}"
    return f"it ended with exit status {proc.exit_code}"
