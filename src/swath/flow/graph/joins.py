"""The nodes that pair the items of two channels."""

from collections.abc import Hashable, Sequence
from typing import Any

from swath.flow.graph.gathers import Gather, Placed, describe_key, key_of, some_of
from swath.flow.graph.node import Node, OpenRow, Position, nth
from swath.flow.items import merged
from swath.flow.mistakes import Mistake, brief
from swath.flow.workflow_run import WorkflowRun
from swath.model.units import plural

_SIDES = ("left", "right")


class Join(Gather):
    """Pairs stand in the left channel's order, and then come the right's that have no partner."""

    def __init__(
        self,
        run: WorkflowRun,
        where: str,
        inputs: Sequence[Node],
        names: tuple[str, ...],
        outer: bool,
    ) -> None:
        super().__init__(run, where, inputs)
        self._names = names
        self._outer = outer
        self._single: tuple[dict[Hashable, Placed], ...] = ({}, {})
        self._paired: set[Hashable] = set()
        self._fields: tuple[set[str], ...] = tuple(set(node.fields) for node in inputs)

    def accept(self, port: int, position: Position, item: Any) -> None:
        key = key_of(item, self._names)
        if key in self._paired or key in self._single[port]:
            raise Mistake(
                f"{describe_key(item, self._names)} comes twice in the {_SIDES[port]} channel. "
                "Join on more fields, or use group_by first."
            )
        if self._outer:
            self._fields[port].update(item)
        partner = self._single[1 - port].pop(key, None)
        if partner is None:
            self._single[port][key] = position, item
            return
        self._paired.add(key)
        left, right = (partner, (position, item)) if port else ((position, item), partner)
        self.emit(nth(0) + left[0], _both(left[1], right[1]))

    def finish(self, whole: bool) -> None:
        for port, single in enumerate(self._single):
            placed, other = sorted(single.values()), self.inputs[1 - port]
            if not placed:
                continue
            if not other.is_whole():
                self.withhold(plural(len(placed), "item"))
            elif self._outer:
                self._pass_on_alone(port, placed)
            elif not other.has_ignored_failure:
                raise Mistake(self._unmatched(port, placed))
            else:
                keys = some_of([describe_key(item, self._names) for _, item in placed])
                self.run.say(
                    f"{self.where} drops {plural(len(placed), 'item')} without a partner, after a "
                    f"failure that was ignored: {keys}."
                )

    def _pass_on_alone(self, port: int, placed: list[Placed]) -> None:
        absent = sorted(self._fields[1 - port], key=str)
        if not absent:
            self.lacks_fields = True
            self.run.say(
                f"{self.where}: the {_SIDES[1 - port]} channel is empty, so any field that an item "
                "lacks counts as None."
            )
        for position, item in placed:
            blanks = {name: None for name in absent if name not in item}
            self.emit(nth(port) + position, merged(item, blanks) if absent else OpenRow(item))

    def _unmatched(self, port: int, placed: list[Placed]) -> str:
        more = f", nor have {len(placed) - 1:,} more" if len(placed) > 1 else ""
        others = [describe_key(item, self._names) for _, item in self._single[1 - port].values()]
        return (
            f"{describe_key(placed[0][1], self._names)} has no partner in the {_SIDES[1 - port]} "
            f"channel{more}. "
            + (f"Left over there: {others[0]}. " if others else "")
            + "To keep such items, pass outer=True."
        )


class Product(Gather):
    def __init__(self, run: WorkflowRun, where: str, inputs: Sequence[Node]) -> None:
        super().__init__(run, where, inputs)
        self._seen: tuple[list[Placed], ...] = ([], [])

    def accept(self, port: int, position: Position, item: Any) -> None:
        if not self.inputs[1 - port].closed:
            self._seen[port].append((position, item))
        for other in self._seen[1 - port]:
            left, right = (other, (position, item)) if port else ((position, item), other)
            dicts = isinstance(left[1], dict) and isinstance(right[1], dict)
            self.emit(
                left[0] + right[0], _both(left[1], right[1]) if dicts else (left[1], right[1])
            )

    def finish(self, whole: bool) -> None:
        self._seen = ([], [])


def _both(left: dict[str, Any], right: dict[str, Any]) -> dict[str, Any]:
    for name in left.keys() & right.keys():
        if left[name] is not right[name] and left[name] != right[name]:
            raise Mistake(
                f"both items have the field {name!r}, as {brief(left[name])} and as "
                f"{brief(right[name])}. Rename or drop one with map."
            )
    return merged(left, right)
