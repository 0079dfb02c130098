"""Works out which parameters of which steps an item's fields will fill, before any task has run.

It sends a model of the item through the graph, with a `Slot` in place of each value. That goes as
far as no function or task has a say in what comes out.
"""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from msgspec import Struct

from swath.flow.early.folders import names_in
from swath.flow.graph import gathers, operators
from swath.flow.graph.node import Node
from swath.flow.graph.step import Step
from swath.flow.items import ABSENT, find_field, members_of, merged
from swath.flow.mistakes import Mistake


class Slot(Struct, frozen=True):
    """Stands for one field of an item, or for all of an item that is no dict."""

    field: Hashable = ABSENT

    def value_in(self, item: Any) -> Any:
        return item if self.field is ABSENT else item[self.field]


class Use(NamedTuple):
    """Says that a step takes a value of the item."""

    step: Step
    slot: Slot
    parameter: str  # empty if the value is inside a larger argument, and so is not converted
    in_list: bool = False  # with those of other items


class Uses:
    """Holds what the steps after a node will do with those of its items that are like `model`."""

    def __init__(self, node: Node, model: Any) -> None:
        self.arguments: list[Use] = []
        self.folders: list[tuple[Step, dict[str, Slot]]] = []  # with the fields that `publish` has
        self.mistakes: list[tuple[Step, str]] = []
        reached: list[tuple[Node, Any, bool]] = [(node, model, False)]
        seen = set()
        for giver, item, is_partial in reached:
            for taker, port in giver.consumers:
                # Ways that part and meet again could be very many.
                if (taker, port) in seen or taker.is_left_out:
                    continue
                seen.add((taker, port))
                if isinstance(taker, Step):
                    self._note(taker, port, item, is_partial)
                if (after := _after(taker, port, item)) is not ABSENT:
                    is_merged = isinstance(taker, gathers.Join | gathers.Product)
                    reached.append((taker, after, is_partial or is_merged))

    def _note(self, step: Step, port: int, item: Any, is_partial: bool) -> None:
        try:
            arguments = step.arguments_from(port, item, is_partial=is_partial)
        except Mistake as mistake:
            if isinstance(item, dict):  # otherwise its words would have the model for the item
                self.mistakes.append((step, str(mistake)))
            return
        for name, value in arguments.items():
            if isinstance(value, Slot):
                self.arguments.append(Use(step, value, name))
            elif isinstance(value, list) and value and isinstance(value[0], Slot):
                self.arguments.append(Use(step, value[0], name, in_list=True))
            else:
                self.arguments += (Use(step, slot, "") for slot in _slots_in(value))
        if not port and (names := names_in(step) - step.keywords.keys()):
            fields = merged(item if isinstance(item, dict) else {}, arguments)
            slots = {name: find_field(fields, name) for name in names}
            if all(isinstance(slot, Slot) for slot in slots.values()):
                self.folders.append((step, slots))


def needs_running(node: Node) -> bool:
    """Say whether only the operator itself can tell what it makes of an item."""
    kinds = operators.Map, operators.Filter, operators.Flatten, operators.SplitLines
    return isinstance(node, kinds) and not isinstance(node, operators.View)


def _after(node: Node, port: int, item: Any) -> Any:
    """Return the model of what a node makes of an item, or ABSENT if that is not known."""
    if isinstance(node, Step):
        return ABSENT if port else node.model_after(item)
    if isinstance(node, operators.View | operators.Mix):
        return item
    if type(node) in (gathers.Collect, gathers.Batch):
        return [item]
    if not isinstance(item, dict):
        return ABSENT
    if isinstance(node, gathers.GroupBy):
        return node.combine([item]) if all(name in item for name in node.shared) else ABSENT
    if isinstance(node, gathers.Join | gathers.Product):
        # Of two equal cells the right one stays, and its path may start at another folder.
        keys = node.names if isinstance(node, gathers.Join) else ()
        return item if port else merged(item, dict.fromkeys([*keys, *node.inputs[1].fields]))
    return ABSENT


def _slots_in(value: Any) -> Iterator[Slot]:
    if isinstance(value, Slot):
        yield value
    elif isinstance(value, list | dict):
        for each in members_of(value):
            yield from _slots_in(each)
