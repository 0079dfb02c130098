"""These are the things that the plan can ask of a pool."""

from collections.abc import Sequence
from typing import NamedTuple

from swath.formats.manifest import Budget, Chain, Linger
from swath.model.jobs import Dependency
from swath.model.resources import Resources
from swath.model.tasks import ProcessInfo
from swath.state.arrays import Array, Element


class Submit(NamedTuple):
    """Submit this array, which already holds its tasks, or hand it over if it has `places`."""

    array: Array
    process: ProcessInfo
    request: Resources  # of each element
    budget: Budget
    chain: Chain | None = None  # only in a detached run, as is the next
    after: Sequence[Dependency] = ()
    avoid_hosts: Sequence[str] = ()  # on these, its elements hand back all their tasks
    avoid_nodes: Sequence[str] = ()  # these the scheduler leaves out
    most_at_once: int = 0  # tasks on a whole node, if `max_running` limits that
    # The element's own time limit, if its tasks are to get their `grace` before that.
    end_seconds: float | None = None
    linger: Linger | None = None


class Withdraw(NamedTuple):
    """Take this array's pending elements out of the queue."""

    array: Array


class Recall(NamedTuple):
    """Have this running element hand back the tasks that it has not started."""

    element: Element


class Cancel(NamedTuple):
    """End these elements. Their deaths are then seen and confirmed as any others are."""

    elements: list[Element]


class ConfirmDead(NamedTuple):
    """Make sure that these elements are gone, read their logs to the end, and report why."""

    elements: list[Element]


class AskForNodes(NamedTuple):
    """Ask whether the scheduler can keep such elements off these hosts, and by which names."""

    resources: Resources
    hosts: tuple[str, ...]


class Divert(NamedTuple):
    """Keep this array's pending elements off these nodes."""

    array: Array
    nodes: Sequence[str]


class Release(NamedTuple):
    """Take back these elements' tasks, which they will not run. They go on blocking a bad host."""

    elements: list[Element]


Decision = Submit | Withdraw | Recall | Cancel | ConfirmDead | AskForNodes | Divert | Release
