"""Works out which temporary files the items in a node keep in the store.

A field stays in its item long after the last task has taken it. So an item holds only the files in
those fields that the node, or one after it, may use. Where that is unknown, it holds all.
"""

import dis
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from operator import itemgetter
from types import FunctionType
from typing import TYPE_CHECKING, Any

from swath.flow.files import content_of
from swath.flow.items import files_in
from swath.flow.results.contents import Produced
from swath.flow.results.temporary import temporary_in
from swath.tables.columns import fold

if TYPE_CHECKING:
    from swath.flow.graph.node import Node

Fields = frozenset[Hashable]
Later = Callable[[Fields], Fields]  # gives those fields of an item that the next nodes may use
_FARTHEST = 100  # nodes to look ahead, which Python's stack must hold


class Holds:
    """Has the files of each item that a node has taken, and has not yet dealt with."""

    def __init__(self, node: "Node") -> None:
        self._node = node
        self._files = node.run.temporary_files
        self._by_port: list[dict[bytes, list[Produced]]] = [{} for _ in node.inputs]
        self._used: dict[tuple[Fields, bool], Fields] = {}

    def add(self, port: int, position: bytes, item: Any) -> None:
        if isinstance(item, dict) and not (port and self._node.runs_tasks):
            item = [item[name] for name in self._fields_used(frozenset(item), False, 0)]
        held = temporary_in(map(content_of, files_in(item)))
        self._files.hold(held)
        self.drop(port, [position])  # it comes twice if it had to wait for a file
        self._by_port[port][position] = held

    def drop(self, port: int, positions: Iterable[bytes] | None = None) -> None:
        """Let go of the items at these positions, or of all that came by the port."""
        held = self._by_port[port]
        for position in list(held) if positions is None else positions:
            self._files.hold(held.pop(position, ()), -1)

    def drop_at_end(self) -> None:
        """Let go of all, unless the node is a step that will be given a failed item again."""
        if not (self._node.runs_tasks and self._by_port[0]):
            for port in range(len(self._by_port)):
                self.drop(port)

    def files(self) -> list[Produced]:
        return [file for held in self._by_port for files in held.values() for file in files]

    @cached_property
    def nearest_steps(self) -> set["Node"]:
        """Has the steps whose outputs reach the node through operators alone."""
        nodes = list(self._node.inputs)
        for node in nodes:
            nodes += () if node.runs_tasks else set(node.inputs).difference(nodes)
        return {node for node in nodes if node.runs_tasks}

    def _fields_used(self, fields: Fields, past_a_step: bool, distance: int) -> Fields:
        node = self._node
        if (fields, past_a_step) in self._used or distance > _FARTHEST:
            return self._used.get((fields, past_a_step), fields)

        def later(passed: Fields) -> Fields:
            used, is_past = set[Hashable](), past_a_step or node.runs_tasks
            for consumer, port in node.consumers:
                assert consumer.holds
                if port and consumer.runs_tasks:  # a keyword argument is the whole item
                    return passed
                if consumer.consumers or consumer.runs_tasks or not is_past:
                    used |= consumer.holds._fields_used(passed, is_past, distance + 1)
            return frozenset(used)

        used = self._used[fields, past_a_step] = fields & node.fields_used(fields, later)
        return used


def fields_named(fields: Fields, names: Iterable[Hashable]) -> Fields:
    return fields & {each for name in names for each in (name, fold(str(name)))}


def fields_read(function: Callable[..., Any], fields: Fields) -> Fields:
    """Return the fields that a function takes from its item, if it only ever writes `item["x"]`."""
    if isinstance(function, itemgetter):
        return fields_named(fields, function.__reduce__()[1])
    if not (isinstance(function, FunctionType) and (code := function.__code__).co_argcount):
        return fields
    item, names = code.co_varnames[0], []
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for n, step in enumerate(steps):
        variables = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if step.opcode in (*dis.haslocal, *dis.hasfree) and item in variables:
            if item in variables[:-1] or not _is_subscript(steps[n + 1 : n + 3]):
                return fields
            names.append(steps[n + 1].argval)
    return fields_named(fields, names)


def _is_subscript(steps: list[dis.Instruction]) -> bool:
    # Python 3.14 has made it one of the binary operators.
    return steps[0].opname == "LOAD_CONST" and (
        steps[1].opname == "BINARY_SUBSCR" or steps[1].argrepr == "[]"
    )
