"""What the plan asks the driver to do."""

from collections.abc import Sequence
from typing import NamedTuple

from swath.formats.manifest import Budget, Chain
from swath.model.jobs import Dependency
from swath.model.resources import Resources
from swath.model.tasks import ProcessInfo
from swath.plan.arrays import Array, Element


class Submit(NamedTuple):
    """Answered by `accepted` or `refused`, or by neither while the result is unclear."""

    array: Array
    process: ProcessInfo
    request: Resources  # of each element
    budget: Budget
    chain: Chain | None = None  # only in a detached run, as is the next
    after: Sequence[Dependency] = ()


class Withdraw(NamedTuple):
    """Answered by `withdrawn`."""

    array: Array


class Recall(NamedTuple):
    element: Element


class ConfirmDead(NamedTuple):
    """Read these elements' logs to the end, make sure they are gone, and answer with `died`."""

    elements: list[Element]


class GiveUp(NamedTuple):
    reason: str


Decision = Submit | Withdraw | Recall | ConfirmDead | GiveUp
