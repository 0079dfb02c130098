"""These are the jobs that the look-alike commands know, and what each waits for."""

import re
from collections.abc import Callable, Sequence
from enum import Enum
from typing import NamedTuple

from msgspec import Struct

from swath.bridges.slurm.arguments import Refusal
from swath.bridges.slurm.submission import Submission
from swath.model.resources import Resources


class State(Enum):
    """A job is in one of Slurm's states, each of which has a short code."""

    PENDING = "PD"
    RUNNING = "R"
    COMPLETED = "CD"
    FAILED = "F"
    TIMEOUT = "TO"
    OUT_OF_MEMORY = "OOM"
    NODE_FAIL = "NF"
    CANCELLED = "CA"


class Awaited(Struct, eq=False, kw_only=True):
    """This is a job or an array, as a dependency sees it. It counts its elements."""

    unstarted: int = 1
    unended: int = 1
    unsuccessful: int = 0
    waiters: Sequence["Element"] = ()


class Condition(NamedTuple):
    """This is one term of `--dependency`. That of `singleton` has no target."""

    kind: str
    target: Awaited | None


class Batch(Awaited):
    """A batch is what one call of `sbatch` has made: a job, or an array."""

    id: int
    process: str
    first_index: int  # of its tasks in that process
    submitted_at: float
    submission: Submission  # which loses its script once all has ended
    most_at_once: int = 0
    is_ours: bool = True  # or else of an earlier run
    elements: dict[int | None, "Element"] = {}  # by their indices; a plain job's is None
    resources: tuple[Resources, ...] = (Resources(),)
    conditions: Sequence[Condition] = ()
    needs_only_one: bool = False
    ended_at: float = 0.0


class Element(Awaited):
    """An element is a plain job, or one index of an array. Each has an id of its own."""

    batch: Batch
    id: int
    index: int | None
    state: State = State.PENDING
    is_held: bool = True  # its dependency is yet to be met
    met: int = 0  # how many of its conditions are known to hold
    exit_code: int = 0  # minus the signal's number, if one killed it
    started_at: float | None = None
    ended_at: float | None = None
    host: str = ""

    @property
    def name(self) -> str:
        return str(self.id) if self.index is None else f"{self.batch.id}_{self.index}"


def read_dependency(text: str, find: Callable[[str], Awaited | None]) -> list[Condition]:
    conditions = []
    for term in filter(None, re.split("[,?]", text)):
        kind, *names = term.lower().split(":")
        if kind.isdecimal() and not names:
            kind, names = "afterany", [kind]
        if kind == "singleton" and not names:
            conditions.append(Condition(kind, None))
        elif not (names and re.fullmatch("after(|any|ok|notok|corr)", kind)):
            raise _problem(f"swath wrap does not know {term}.")
        for name in names:
            if not (target := find(name)):
                raise _problem(f"{name} is not a job of this swath wrap, or one that has ended.")
            conditions.append(Condition(kind, target))
    if "," in text and "?" in text:
        raise _problem("Use either , or ? between its terms.")
    return conditions


def verdict(kind: str, target: Awaited) -> bool | None:
    """Say whether a condition holds. Return None if that is yet to be seen."""
    if kind == "after":
        return not target.unstarted or None
    if kind in ("afterok", "aftercorr") and target.unsuccessful:
        return False
    return None if target.unended else kind != "afternotok" or bool(target.unsuccessful)


def _problem(why: str) -> Refusal:
    return Refusal(f"Batch job submission failed: Job dependency problem\n{why}")
