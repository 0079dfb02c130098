"""These nodes make one item of several. Each gives source order, whatever the timing was."""

import heapq
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any

from swath.flow.files import Content, File, content_of, file_of
from swath.flow.graph.holds import Fields, Later
from swath.flow.graph.node import END, START, Node, OpenRow, Position, Sources, nth
from swath.flow.graph.operators import in_order, the_file_in
from swath.flow.items import Row, field, merged, own_name
from swath.flow.mistakes import Mistake, brief
from swath.flow.results.contents import Concatenation
from swath.model.errors import explaining
from swath.model.units import parse_count, plural

Placed = tuple[Position, Any]
_MOST_KEYS_SHOWN = 10
_SIDES = ("left", "right")


class Merger(Node):
    """A merger remembers which items it made each of its own from, if they have tasks' values."""

    keeps_items = True

    def note_sources(self, position: Position, port: int, placed: Iterable[Placed]) -> None:
        if self.has_values:
            sources = self._sources.setdefault(position, [])
            sources += ((self.inputs[port], each) for each, _ in placed)

    def sources(self, position: Position) -> Sources:
        return self._sources.get(position) or super().sources(position)

    @cached_property
    def _sources(self) -> dict[Position, list[tuple[Node, Position]]]:
        return {}


class Gather(Merger):
    """A gather is a node that may hold items back until its inputs close."""

    def proceed(self) -> None:
        if self.inputs_closed():
            self.finish(self.inputs_whole())

    def finish(self, whole: bool) -> None:
        """Deal with the items that are left. Unless `whole`, a failed task could have fed more."""
        raise NotImplementedError

    def least_ahead(self) -> Position:
        return END if self.inputs_whole() else START


class Collect(Gather):
    """Emits one list of all the items, unless a task before it failed."""

    numbered = True

    def set_up(self, name: str = "", header: int = 0) -> None:
        self._name = name  # of what it makes, if that is a file
        self._header = header
        self._placed: list[Placed] = []

    def accept(self, port: int, position: Position, item: Any) -> None:
        self._placed.append((position, item))

    def finish(self, whole: bool) -> None:
        items, self._placed = in_order(self._placed), []
        if whole:
            self.emit(nth(0), self.combine(items))
        else:
            self.withhold("its items")

    def combine(self, items: list[Any]) -> Any:
        return items


class ConcatFiles(Collect):
    """Emits one file that joins all the items' files or texts, and is made only when needed."""

    reads_files = True

    def accept(self, port: int, position: Position, item: Any) -> None:
        value = the_file_in(item)[1]
        if isinstance(value, str):
            super().accept(port, position, value.encode(errors="surrogateescape"))
        else:
            super().accept(port, position, content_of(File(value)))

    def combine(self, items: list[Any]) -> File:
        run = self.run
        run.stamps.look_ahead(each for each in items if isinstance(each, Content))
        if not self._header:
            return file_of(Concatenation(self._name, items, run.stamps, run.files))
        from swath.flow.results.texts import UnderOneHeader

        def say(text: str) -> None:
            run.say(f"{self.where}: {text}")

        return file_of(UnderOneHeader(self._name, items, run.stamps, run.files, self._header, say))


class Batch(Merger):
    """Emits lists of items. A batch leaves once all that comes before its last item is known."""

    numbered = True

    def set_up(self, size: int) -> None:
        self._size = size
        self._early: list[Placed] = []  # a heap; no two positions are equal
        self._batch: list[Placed] = []
        self._count = 0
        self.inputs[0].need_exact_horizon()

    def accept(self, port: int, position: Position, item: Any) -> None:
        heapq.heappush(self._early, (position, item))

    def proceed(self) -> None:
        while self._early and self._early[0][0] < self.inputs[0].horizon:
            self.note_sources(nth(self._count), 0, self._early[:1])
            self._batch.append(heapq.heappop(self._early))
            if len(self._batch) == self._size:
                self._send()
        if self.inputs_whole() and self._batch:
            self._send()
        elif self.inputs_closed() and (left := len(self._batch) + len(self._early)):
            self.withhold(plural(left, "item"))

    def least_ahead(self) -> Position:
        return END if self.inputs_whole() else nth(self._count)

    def _send(self) -> None:
        batch, self._batch = self._batch, []
        self._count += 1
        self.emit(nth(self._count - 1), [item for _, item in batch])
        self.let_go(0, (position for position, _ in batch))


class GroupBy(Gather):
    """Emits one dict for the items that agree in some fields, where the first of them stood."""

    def set_up(self, names: tuple[str, ...], size: int | str | None) -> None:
        self.names = names
        self.shared = [*names, size] if isinstance(size, str) else names  # they become no lists
        self._size = size
        self._groups: dict[Hashable, list[Placed]] = {}
        self._left: dict[Hashable, int] = {}  # the groups that reached their size

    def accept(self, port: int, position: Position, item: Any) -> None:
        key = _key_of(item, self.names)
        if key in self._left:
            raise Mistake(
                f"the group {_describe_key(item, self.names)} has more items than its size, "
                f"{self._left[key]}."
            )
        group = self._groups.setdefault(key, [])
        group.append((position, item))
        size = self._size_of(item)
        if size != self._size_of(group[0][1]):
            raise Mistake(
                f"the items of the group {_describe_key(item, self.names)} differ in {self._size}."
            )
        if len(group) == size:
            self._left[key] = len(group)
            self._send(self._groups.pop(key))

    def finish(self, whole: bool) -> None:
        groups, self._groups = list(self._groups.values()), {}
        if not whole:
            if groups:
                self.withhold(plural(len(groups), "group"))
            return
        if self._size and groups:
            named = _some_of([_describe_key(group[0][1], self.names) for group in groups])
            cause = ", after a failure that was ignored" * self.has_ignored_failure
            self.run.say(
                f"{self.where}: {plural(len(groups), 'group')} ended short of the size{cause}: "
                f"{named}."
            )
        for group in sorted(groups, key=lambda group: min(position for position, _ in group)):
            self._send(group)

    def _size_of(self, item: Any) -> int | None:
        if not isinstance(self._size, str):
            return self._size
        with explaining(f"the size in {self._size}", raised=Mistake):
            return parse_count(field(item, self._size))

    def _send(self, group: list[Placed]) -> None:
        self.note_sources(position := min(p for p, _ in group), 0, group)
        self.emit(position, self.combine(in_order(group)))
        self.let_go(0, (position for position, _ in group))

    def combine(self, items: list[Any]) -> dict[str, Any]:
        first = items[0]
        single = {own_name(first, name) for name in self.shared}
        result = {
            name: first[name] if name in single else [item.get(name) for item in items]
            for name in {name: None for item in items for name in item}
        }
        return Row(result) if type(first) is Row else result

    def fields_used(self, fields: Fields, later: Later) -> Fields:
        return later(fields)


class Join(Gather):
    """Merges the items of two channels that agree in some fields.

    Pairs stand in the left channel's order. Then come the right's items that have no partner.
    """

    def set_up(self, names: tuple[str, ...], outer: bool) -> None:
        self.names = names
        self._outer = outer
        self._kept: tuple[dict[Hashable, list[Placed]], ...] = ({}, {})  # for partners to come
        self._paired: set[Hashable] = set()
        self._fields: tuple[set[str], ...] = tuple(set(node.fields) for node in self.inputs)

    def accept(self, port: int, position: Position, item: Any) -> None:
        key = _key_of(item, self.names)
        if self._outer:
            self._fields[port].update(item)
        for partner in self._partners(port, key, (position, item)):
            self._paired.add(key)
            left, right = (partner, (position, item)) if port else ((position, item), partner)
            of_pair = self._position(left[0], right[0])
            for side, placed in enumerate((left, right)):
                self.note_sources(of_pair, side, [placed])
            self.emit(of_pair, _both(left[1], right[1]))
            self._let_go_of_pair(key, left[0], right[0])

    def fields_used(self, fields: Fields, later: Later) -> Fields:
        return later(fields)

    def _let_go_of_pair(self, key: Hashable, left: Position, right: Position) -> None:
        self.let_go(0, [left])
        self.let_go(1, [right])

    def _partners(self, port: int, key: Hashable, placed: Placed) -> list[Placed]:
        """Return an item's partners so far, and keep the item if it may get more."""
        if key in self._paired or key in self._kept[port]:
            raise Mistake(
                f"{_describe_key(placed[1], self.names)} comes twice in the {_SIDES[port]} "
                "channel. Join on more fields, use group_by first, or pass many=True."
            )
        if not (partners := self._kept[1 - port].pop(key, [])):
            self._kept[port][key] = [placed]
        return partners

    def _position(self, left: Position, right: Position) -> Position:
        return nth(0) + left

    def _alone(self, port: int) -> list[Placed]:
        kept = self._kept[port]
        return sorted(each for key in kept.keys() - self._paired for each in kept[key])

    def finish(self, whole: bool) -> None:
        for port in (0, 1):
            placed, other = self._alone(port), self.inputs[1 - port]
            if not placed:
                continue
            if not other.is_whole():
                self.withhold(plural(len(placed), "item"))
            elif self._outer:
                self._pass_on_alone(port, placed)
            elif not other.has_ignored_failure:
                raise Mistake(self._unmatched(port, placed))
            else:
                keys = _some_of([_describe_key(item, self.names) for _, item in placed])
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
            self.note_sources(nth(port) + position, port, [(position, item)])
            self.emit(nth(port) + position, merged(item, blanks) if absent else OpenRow(item))

    def _unmatched(self, port: int, placed: list[Placed]) -> str:
        more = f", nor have {len(placed) - 1:,} more" if len(placed) > 1 else ""
        others = [_describe_key(item, self.names) for _, item in self._alone(1 - port)]
        return (
            f"{_describe_key(placed[0][1], self.names)} has no partner in the {_SIDES[1 - port]} "
            f"channel{more}. "
            + (f"Left over there: {others[0]}. " if others else "")
            + "To keep such items, pass outer=True."
        )


class JoinMany(Join):
    """Is a `Join` in which a key may come more than once, though in only one of the channels."""

    def _partners(self, port: int, key: Hashable, placed: Placed) -> list[Placed]:
        own, partners = self._kept[port].setdefault(key, []), self._kept[1 - port].get(key, [])
        own.append(placed)
        if len(own) > 1 and len(partners) > 1:
            raise Mistake(
                f"{_describe_key(placed[1], self.names)} comes twice in both channels, and many "
                "pairs one with many. Join on more fields, or use group_by first."
            )
        return partners

    def _position(self, left: Position, right: Position) -> Position:
        return nth(0) + left + right

    def _let_go_of_pair(self, key: Hashable, left: Position, right: Position) -> None:
        for port in (0, 1) if self.holds else ():
            own = self._kept[port][key]
            if len(own) > 1 or self.inputs[1 - port].is_whole():  # it can get no other partner
                self.let_go(port, [(left, right)[port], own[0][0]])


class Product(Gather):
    """Pairs each item of one channel with each of another, as soon as both have come."""

    def set_up(self) -> None:
        self._seen: tuple[list[Placed], ...] = ([], [])
        self._left_lengths: set[int] = set()  # of positions

    def accept(self, port: int, position: Position, item: Any) -> None:
        if not port:
            self._left_lengths.add(len(position))
        if not self.inputs[1 - port].closed:
            self._seen[port].append((position, item))
        for other in self._seen[1 - port]:
            left, right = (other, (position, item)) if port else ((position, item), other)
            pair = left[1], right[1]
            dicts = isinstance(left[1], dict) and isinstance(right[1], dict)
            self.emit(left[0] + right[0], _both(*pair) if dicts else pair)

    def proceed(self) -> None:
        for port in (0, 1):
            if self.inputs[1 - port].is_whole():  # so its items have met all their partners
                self.let_go(port)
        super().proceed()

    def sources(self, position: Position) -> Sources:
        if len(self._left_lengths) > 1:
            return super().sources(position)
        (cut,) = self._left_lengths
        return [(self.inputs[0], position[:cut]), (self.inputs[1], position[cut:])]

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


def _key_of(item: Any, names: Sequence[str]) -> Hashable:
    key = tuple([field(item, name) for name in names])
    try:
        hash(key)
    except TypeError:
        raise Mistake(
            f"{_describe_key(item, names)} cannot be a key. Use a tuple for a list."
        ) from None
    return key


def _describe_key(item: Any, names: Sequence[str]) -> str:
    return ", ".join(f"{name}={brief(field(item, name))}" for name in names)


def _some_of(keys: Sequence[str]) -> str:
    more = len(keys) - _MOST_KEYS_SHOWN
    return "; ".join(keys[:_MOST_KEYS_SHOWN]) + (f"; and {more:,} more" if more > 0 else "")
