"""Marks the parts of a graph that `--until` and `--force` choose."""

from collections.abc import Collection, Sequence

from swath.flow.graph.node import Node
from swath.flow.graph.operators import Sink
from swath.flow.graph.step import Step
from swath.model.errors import SwathError


def choose(nodes: Sequence[Node], until: Collection[str], force: Collection[str]) -> None:
    """Leave out what `until` does not need, and force all from `force` on. Upstream comes first."""
    if until:
        _leave_out(nodes, {step for name in until for step in _named(nodes, name, "--until")})
    reached = set[Node]()
    for name in force:
        reached.update(steps := _named(nodes, name, "--force"))
        if all(step.is_left_out for step in steps):
            raise SwathError(
                f"--force: {name} would not run, since --until {', '.join(until)} does not need "
                f"it. Add --until {name}."
            )
    for node in nodes:
        if not reached.isdisjoint([node, *node.inputs]):
            reached.add(node)
            if isinstance(node, Step):
                node.is_forced = True


def _named(nodes: Sequence[Node], name: str, flag: str) -> list[Step]:
    """A process's own name stands for all its uses, and a name such as `sort-2` for one."""
    steps = [node for node in nodes if isinstance(node, Step)]
    if found := [step for step in steps if name in (step.name, step.process_name)]:
        return found
    known = f"Choose from: {', '.join(step.name for step in steps)}." if steps else "It has none."
    raise SwathError(f"{flag}: the workflow has no process {name!r}. {known}")


def _leave_out(nodes: Sequence[Node], needed: set[Node]) -> None:
    for node in reversed(nodes):
        if node in needed:
            needed.update(node.inputs)
    for node in nodes:
        node.is_left_out = (node.inputs[0] if isinstance(node, Sink) else node) not in needed
