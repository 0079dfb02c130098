"""At the end of a dry run, this tells which steps still lack items, and about how many."""

from collections.abc import Mapping, Sequence

from swath.flow.graph.gathers import Collect
from swath.flow.graph.node import Node
from swath.flow.graph.operators import Map
from swath.flow.graph.step import Step

Waiting = tuple[Sequence[str], int | None]  # the steps to wait for, and the tasks in all, if known


def waiting_steps(
    nodes: Sequence[Node], feeders: Mapping[str, Sequence[str]]
) -> dict[str, Waiting]:
    """Return the steps that have not given all their outputs. The nodes come upstream first."""
    totals: dict[Node, int | None] = {}  # of the items that each would emit in a real run
    found: dict[str, Waiting] = {}
    for node in nodes:
        totals[node] = 1 if isinstance(node, Collect) else None
        if isinstance(node, Map):
            totals[node] = totals[node.inputs[0]]
        elif isinstance(node, Step):
            source = node.inputs[0]
            totals[node] = node.items_in if source.is_whole() else totals[source]
            if not node.is_whole():
                nearest = [name for name in feeders[node.name] if name in found]
                found[node.name] = nearest or feeders[node.name], totals[node]
    return found
