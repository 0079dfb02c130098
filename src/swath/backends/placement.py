"""This module helps a backend to see where a job may run: in which queue, and on which nodes."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from swath.model.errors import SchedulerError
from swath.model.jobs import Caps
from swath.model.resources import Resources
from swath.model.units import format_size


def values_of(words: Sequence[str], *flags: str) -> list[str]:
    """Return what each use of an option is given, among the words for a submit command."""
    return [value for flag, value in pairwise(words) if flag in flags]


def is_among(node: str, hosts: Iterable[str]) -> bool:
    """Say whether a scheduler's name for a node means one of these hosts, which have no domain."""
    return node.partition(".")[0].lower() in map(str.lower, hosts)


def to_avoid(hosts: Sequence[str], suitable: Iterable[str], needed: int = 1) -> list[str] | None:
    """Return the names of these hosts among the nodes that suit a job, if `needed` others do.

    Return None if none is among them, since the scheduler then knows better where the job can go.
    """
    nodes = set(suitable)
    if not (named := sorted(node for node in nodes if is_among(node, hosts))):
        return None
    return named if len(nodes) - len(named) >= needed else []


def excess(caps: Caps, wants: Resources) -> str:
    """Say which of a request's cores, memory and GPUs is over its cap, if any is."""
    asked = {"cpus": wants.cpus, "memory": wants.memory, "gpus": wants.gpus and wants.gpus.count}
    for name, amount in asked.items():
        if amount and (most := getattr(caps, name)) and amount > most:
            show = format_size if name == "memory" else str
            each = f" on each of {wants.nodes} nodes" if wants.nodes else ""
            allows = f"{caps.set_by[name]} allows{each}"
            return f"{name} = {show(amount)} is over the {show(most)} that {allows}"
    return ""


def refuse_excess(caps: Caps, wants: Resources) -> None:
    if words := excess(caps, wants):
        raise SchedulerError(f"{words}. Ask for less, or choose another queue.")
