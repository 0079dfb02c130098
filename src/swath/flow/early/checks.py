"""Checks a workflow's items against every step that will take them, before any task leaves.

Sheets and lists are read through once, and nothing of them is kept. A user's function must not be
called twice, so what comes out of one is checked as the run's own first items pass.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from swath.flow.early import folders
from swath.flow.early.findings import Findings, Place
from swath.flow.early.uses import Slot, Use, Uses, needs_running
from swath.flow.files import content_of
from swath.flow.graph.node import Node, Position
from swath.flow.graph.operators import ItemSource
from swath.flow.graph.step import Step
from swath.flow.items import Cell, Row, Sheet, files_in
from swath.flow.mistakes import Mistake, blaming

MOST_ITEMS_RUN_AHEAD = 50_000
_NUMBERS = frozenset({int, float, bool, type(None)})


def check_sources(nodes: Sequence[Node]) -> None:
    """Raise `SwathError` for all that is wrong in keywords, folders, sheets and lists."""
    findings = Findings()
    for step in (node for node in nodes if isinstance(node, Step)):
        with blaming(step.where):
            folders.check_top_folder(step)
            for name, value in step.keywords.items():
                for path in _paths_in(step.parameters.argument(name, value)):
                    findings.expect_file(Place(step, None), path)
    for node in nodes:
        if isinstance(node, ItemSource) and isinstance(node.items, list | tuple | Sheet):
            sheet = node.items.name if isinstance(node.items, Sheet) else ""
            check = _ItemCheck(node, findings, sheet)
            for number, item in enumerate(node.items):
                if type(item) not in _NUMBERS and not check(item, number) and sheet:
                    break  # its other rows have the same columns
    findings.raise_any()


@contextmanager
def checking_functions(nodes: Sequence[Node]) -> Iterator[list[ItemSource]]:
    """Check what operators such as `map` emit in the block. Give the sources to run ahead."""
    findings = Findings()
    tapped = (node for node in nodes if needs_running(node) and not node.gives_temporary)
    taps = [_Tap(node.run, node.where, [node], findings) for node in tapped]
    try:
        yield [node for node in nodes if isinstance(node, ItemSource) and _should_run_ahead(node)]
    finally:
        for tap in taps:
            tap.inputs[0].consumers.remove((tap, 0))
    findings.raise_any()


def _should_run_ahead(source: ItemSource) -> bool:
    items = source.items
    is_short_range = isinstance(items, range) and not items[MOST_ITEMS_RUN_AHEAD:]
    if not (is_short_range or isinstance(items, list | tuple | Sheet)):
        return False
    reached: list[Node] = [source]
    for node in reached:
        reached += {n for n, _ in node.consumers if not isinstance(n, Step)}.difference(reached)
    return any(map(needs_running, reached))


class _Tap(Node):
    """Checks the items of the node that it is put on."""

    def set_up(self, findings: Findings) -> None:
        self._check = _ItemCheck(self.inputs[0], findings)
        self.tier = self.inputs[0].tier

    def accept(self, port: int, position: Position, item: Any) -> None:
        if type(item) not in _NUMBERS:
            self._check(item, int.from_bytes(position) if self.inputs[0].numbered else None)


class _ItemCheck:
    """Checks the items of one node. It works out their uses once for each set of fields."""

    def __init__(self, node: Node, findings: Findings, sheet: str = "") -> None:
        self._node = node
        self._findings = findings
        self._sheet = sheet
        self._uses_of = lru_cache(64)(self._find_uses)

    def __call__(self, item: Any, number: int | None) -> bool:
        """Check an item, and say whether there is anything to check in one with its fields."""
        fields = tuple(item) if isinstance(item, dict) else None
        uses, may_be_made = self._uses_of(fields, isinstance(item, Row))
        cell = str(next(iter(item.values()), "")) if self._sheet else ""
        for step, words in uses.mistakes:
            self._findings.add(Place(step, number, self._sheet, cell), words)
        if self._sheet:
            uses.mistakes.clear()  # a column is missing from all rows alike
        seen = set()
        for use in uses.arguments:
            try:
                for path in _paths_in(_argument(use, use.slot.value_in(item))):
                    if path not in seen and use not in may_be_made:
                        seen.add(path)
                        self._findings.expect_file(Place(use.step, number, self._sheet, cell), path)
            except Mistake as mistake:
                if (words := str(mistake)) not in seen:
                    seen.add(words)
                    self._findings.add(Place(use.step, number, self._sheet, cell), words)
        for step, slots in uses.folders:
            try:
                values = {name: slot.value_in(item) for name, slot in slots.items()}
                if not any(_takes_default(step, *each) for each in values.items()):
                    convert = step.parameters.argument
                    folders.check_tasks_folder(step, {n: convert(n, v) for n, v in values.items()})
            except Mistake as mistake:
                if (words := str(mistake)) not in seen:
                    self._findings.add(Place(step, number, self._sheet, cell), words)
        return bool(uses.arguments or uses.folders)

    def _find_uses(
        self, fields: tuple[Hashable, ...] | None, is_row: bool
    ) -> tuple[Uses, set[Use]]:
        """Return the uses, and those among them whose file an earlier task may be told to make."""
        model: Any = Slot() if fields is None else {name: Slot(name) for name in fields}
        uses = Uses(self._node, Row(model) if is_row else model)
        typed = [use for use in uses.arguments if use.step.parameters.converts(use.parameter)]
        as_text = {(use.step, use.slot) for use in uses.arguments if use not in typed}
        may_be_made = {
            use for use in typed if any((step, use.slot) in as_text for step in use.step.upstream)
        }
        if self._sheet:  # whose cells are all text
            uses.arguments = typed
        return uses, may_be_made


def _argument(use: Use, value: Any) -> Any:
    if type(value) in _NUMBERS:
        return None
    if not use.in_list and _takes_default(use.step, use.parameter, value):
        return None
    return use.step.parameters.argument(use.parameter, [value] if use.in_list else value)


def _takes_default(step: Step, name: str, value: Any) -> bool:
    return isinstance(value, Cell) and not value and name in step.parameters.defaults


def _paths_in(argument: Any) -> Sequence[str]:
    if type(argument) in _NUMBERS or type(argument) is str:
        return ()
    return [path for file in files_in(argument) for path in content_of(file).given_paths()]
