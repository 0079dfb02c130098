"""This module reads the rows of `squeue`, and says what their states and reasons mean."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from swath.backends.slurm import options
from swath.backends.slurm.bounds import Demand
from swath.formats.causes import COULD_NOT_START, Cause
from swath.model.errors import SchedulerUnclear
from swath.model.jobs import ElementState, Fate, Phase

COLUMNS = (
    *("ArrayJobID", "ArrayTaskID", "State", "exit_code", "Reason", "BatchHost", "RestartCnt"),
    *("PriorityLong", "Partition", "Account", "QOS", "TimeLimit", "tres-alloc", "PreemptTime"),
)
_PENDING = {"PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
_HOST_FAILED = ("NODE_FAIL", "BOOT_FAIL")
_ENDED = {
    "COMPLETED": None,
    "FAILED": None,
    "CANCELLED": None,
    "TIMEOUT": Cause.TIME,
    "OUT_OF_MEMORY": Cause.MEMORY,
    **dict.fromkeys((*_HOST_FAILED, "PREEMPTED", "DEADLINE"), Cause.LOST),
}
# squeue prints a wait status, or in later releases EXIT:SIGNAL.
_SCRIPT_GAVE_UP = (str(COULD_NOT_START << 8), f"{COULD_NOT_START}:0")
# A node reports these errors of its own in place of a wait status.
_NODES_ERRORS = dict.fromkeys(range(4010, 4021), "launch its script") | {
    4021: "open its output file in the store, so the node may not see the store",
    4022: "run the site's prolog",
}
_NOT_LAUNCHED = {
    status: words
    for code, words in _NODES_ERRORS.items()
    for status in (str(code), f"0:{code % 128}")
}
_ELSEWHERE = "choose another queue, account or QOS"
# The reasons that never clear, each with its cure.
_NEVER = {
    r"Reservation.*(deleted|invalid|ended)|Reservation(Deleted|Invalid)": (
        "Name another reservation, or none, in SBATCH_RESERVATION or cluster_options."
    ),
    r"PartitionTimeLimit|MaxWall": f"Ask for less time, or {_ELSEWHERE}.",
    r"Max\w+Per(Job|Node)|MaxMemPerLimit": f"Ask for less, or {_ELSEWHERE}.",
    r"QOSMin": f"Ask for more, or {_ELSEWHERE}.",
    r"not permitted|not in group|NotAllowed": f"You may not use this queue so: {_ELSEWHERE}.",
    r"PartitionConfig|BadConstraints": f"Ask for what the queue's nodes have, or {_ELSEWHERE}.",
}
_LAUNCH_FAILED = re.compile(r"launch.failed|JobHoldMaxRequeue")
# The reasons that only a person can clear, or that may take very long, each with what it means.
_NOTABLE = {
    r"JobHeldAdmin": "Only an administrator can release them.",
    r"JobHeld|held state": "`scontrol release` lets them go on.",
    r"Reserved for maintenance": "With a shorter time they might run before it.",
    r"Nodes required|ReqNodeNotAvail|PartitionNodeLimit": "`sinfo -R` shows why nodes are out.",
    r"PartitionDown|PartitionInactive": "The queue is closed for now.",
    r"Invalid": f"Unless the site mends that, {_ELSEWHERE}.",
    r"Grp\w+(?<!Run)Minutes|GrpWall|QOSUsageThreshold": (
        f"A budget does not cover them. Ask the site's administrators for more, or {_ELSEWHERE}."
    ),
}
# These clear when other jobs end, unless one job alone is over the limit.
SHARED_LIMIT = re.compile(r"Grp|PerUser|PerAccount|AssocMaxJobs|PartitionNodeLimit")
OWN_LIMIT = re.compile(r"PerUser|AssocMaxJobs")


class Row(NamedTuple):
    """A row stands for one element, or for pending ones that are alike. It has `COLUMNS`."""

    number: str
    indices: str
    state: str
    wait_status: str
    reason: str
    node: str = ""
    restarts: str = "0"
    priority: str = ""
    partition: str = ""
    account: str = ""
    qos: str = ""
    time: str = ""
    amounts: str = ""
    preempted_at: str = ""

    @property
    def waits(self) -> bool:
        return self.state in _PENDING

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED

    @property
    def failed_to_launch(self) -> bool:
        return self.waits and bool(_LAUNCH_FAILED.search(self.reason))

    @property
    def was_requeued(self) -> bool:
        return self.restarts not in ("", "0")

    @property
    def chosen(self) -> dict[str, str]:
        """Return what Slurm has settled on, which a site's plugin may have changed, as options."""
        return {"partition": self.partition, "account": self.account, "qos": self.qos}

    @property
    def demand(self) -> Demand:
        pairs = (item.partition("=") for item in self.amounts.split(","))
        amounts = {name: options.amount(value) or 0 for name, _, value in pairs}
        return Demand(amounts, options.minutes(self.time))


def rows(listing: str) -> Iterator[Row]:
    for line in listing.splitlines():
        if not re.match(r"\d+\|", line):  # a site's notice
            continue
        cells = line.strip().removesuffix("|").split("|")
        if len(cells) < 5 or not re.fullmatch(r"[A-Z_]+", cells[2]):
            raise SchedulerUnclear(f"cannot read this line from squeue: {line!r}")
        if (extra := len(cells) - len(COLUMNS)) > 0:  # only a reason is free text
            cells[4 : 5 + extra] = ["|".join(cells[4 : 5 + extra])]
        cells[4:] = ("" if cell in ("None", "n/a", "(null)") else cell for cell in cells[4:])
        yield Row(*cells)


def state_of(row: Row, host: str) -> ElementState:
    name, reason = row.state, row.reason
    if row.waits:
        return _waiting(row, host)
    if not row.has_ended:
        return ElementState(
            Phase.RUNNING, name, host=host, suspended=name in ("SUSPENDED", "STOPPED")
        )
    if name != "OUT_OF_MEMORY" and re.search(r"\d", row.preempted_at):
        name, reason = "PREEMPTED", ""  # Slurm does not call it so if it ends within its GraceTime
    cause = _ENDED[name]
    if name == "FAILED" and row.wait_status in _SCRIPT_GAVE_UP:
        cause = Cause.START
    elif name == "FAILED" and (trouble := _NOT_LAUNCHED.get(row.wait_status)):
        cause, reason = Cause.START, f"Slurm could not {trouble}"
    words = f"{name} ({reason})" if reason and name != "CANCELLED" else name
    return ElementState(Phase.ENDED, words, cause, host=host, host_failed=name in _HOST_FAILED)


def never(reason: str, cure: str) -> ElementState:
    """Return the state of an element whose request Slurm will never meet."""
    words = f"Slurm will never start it ({reason}){':' if cure[0].islower() else '.'} {cure}"
    return ElementState(Phase.BLOCKED, words, Cause.START, lasting=True)


def fates(listing: str) -> set[Fate]:
    names = re.findall(r"^([A-Z_]+)(?: by \d+)?$", listing, re.MULTILINE)
    known = dict.fromkeys(_ENDED, Fate.FAILED) | {"COMPLETED": Fate.SUCCEEDED}
    return {known.get(name, Fate.LIVE) for name in names}


def _waiting(row: Row, host: str) -> ElementState:
    reason = row.reason
    if row.state == "SPECIAL_EXIT":
        return ElementState(Phase.BLOCKED, "Slurm requeued and held it (SPECIAL_EXIT)")
    if row.failed_to_launch:
        words = f"Slurm could not launch it on its node: {reason}"
        return ElementState(Phase.BLOCKED, words, Cause.START, host=host)
    if "NeverSatisfied" in reason:
        return ElementState(Phase.BLOCKED, f"Slurm will never start it: {reason}", Cause.START)
    if cure := _look_up(_NEVER, "ReservationDeleted" if row.state == "RESV_DEL_HOLD" else reason):
        return never(reason, cure)
    meaning = _look_up(_NOTABLE, reason) or ("They are held." if row.priority == "0" else "")
    words = f"{reason}. {meaning}" if meaning else reason
    return ElementState(Phase.PENDING, words, notable=bool(meaning))


def _look_up(table: dict[str, str], reason: str) -> str:
    return next((words for pattern, words in table.items() if re.search(pattern, reason)), "")
