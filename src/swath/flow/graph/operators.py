"""These nodes start a stream, end it, or deal with its items one by one."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from itertools import islice
from operator import itemgetter
from pathlib import PurePath
from typing import Any

from swath.flow.calls import SCALARS
from swath.flow.files import Content, File, content_of, file_of
from swath.flow.graph.holds import Fields, Later, fields_named, fields_read
from swath.flow.graph.node import COUNT_BYTES, END, Node, Position, Sources, nth
from swath.flow.items import field, files_in, merged, own_name, path_named
from swath.flow.mistakes import Mistake, brief
from swath.flow.results.contents import Concatenation, FilePart, Produced
from swath.flow.workflow_run import WorkflowRun, show
from swath.model.errors import explaining
from swath.model.feed import Feed


class ItemSource(Node):
    """Starts a channel with the user's items, which it emits a few at a time."""

    numbered = True

    def set_up(
        self, open_feed: Callable[[WorkflowRun, str], Feed[Any]], fields: Sequence[str] = ()
    ) -> None:
        self.fields = fields
        self._feed = open_feed(self.run, self.where)
        self.items = self._feed.items
        self._count = 0
        self._started = False

    def pump(self, most: int) -> int:
        """Emit up to that many items, and say how many."""
        if self._feed.exhausted:
            return 0
        try:
            if not self._started:
                self._started = True
                self._feed.start(self.run.link.wake)
            items = self._feed.take(most)
        except Exception as error:
            raise self.blame(error)  # noqa: B904 - it has its cause
        for count, item in enumerate(items, self._count):
            self.emit(nth(count), item)
        self._count += len(items)
        return len(items)

    def is_busy(self) -> bool:
        return not self._feed.exhausted

    def least_ahead(self) -> Position:
        return END if self._feed.exhausted else nth(self._count)


class Sink(Node):
    """Ends a channel that was returned. It sees that the files exist, and may keep the items."""

    def set_up(self, keep: bool) -> None:
        self._keep = keep
        self._numbered: list[Any] = []  # by position, which need not be stored then
        self._placed: list[tuple[Position, Any]] = []

    def accept(self, port: int, position: Position, item: Any) -> None:
        if type(item) not in SCALARS:
            for content in map(content_of, files_in(item)):
                if isinstance(content, Produced):
                    self._require(content)
                elif isinstance(content, Concatenation | FilePart):
                    content.item()
        if not self._keep:
            return
        if self.inputs[0].numbered:
            index = int.from_bytes(position)
            self._numbered += [self] * (index + 1 - len(self._numbered))
            self._numbered[index] = item
        else:
            self._placed.append((position, item))

    def _require(self, content: Produced) -> None:
        if file := content.temporary:
            assert self.holds
            if file.givers.isdisjoint(self.holds.nearest_steps):
                return  # it is no result, and has only stayed in its item
            if file.is_published and not self._keep:
                return
            file.stays = True
        content.require()

    def results(self) -> list[Any]:
        return [item for item in self._numbered if item is not self] + in_order(self._placed)


def in_order(placed: Iterable[tuple[Position, Any]]) -> list[Any]:
    return [item for _, item in sorted(placed, key=itemgetter(0))]


class Map(Node):
    """Emits what a function returns for each item."""

    added_counts = 0

    def set_up(self, function: Callable[[Any], Any]) -> None:
        self.numbered = self.inputs[0].numbered
        self._function = function

    def accept(self, port: int, position: Position, item: Any) -> None:
        self.emit(position, self._function(item))

    def fields_used(self, fields: Fields, later: Later) -> Fields:
        return fields_read(self._function, fields)


class View(Map):
    """Prints each item, and passes it on."""

    def set_up(self, function: Callable[[Any], Any]) -> None:
        super().set_up(function)
        self.fields = self.inputs[0].fields

    def accept(self, port: int, position: Position, item: Any) -> None:
        text = str(self._function(item)).removesuffix("\n")  # which may need a file that is gone
        if not self.run.is_dry:
            show(f"{text}\n".encode(errors="surrogateescape"))
        self.emit(position, item)

    def fields_used(self, fields: Fields, later: Later) -> Fields:
        shown = frozenset() if self._function is str else super().fields_used(fields, later)
        return shown | later(fields)


class Filter(Node):
    """Passes on the items for which a function is true."""

    added_counts = 0

    def set_up(self, keep: Callable[[Any], Any]) -> None:
        self.fields = self.inputs[0].fields
        self._keep = keep

    def accept(self, port: int, position: Position, item: Any) -> None:
        if self._keep(item):
            self.emit(position, item)

    def fields_used(self, fields: Fields, later: Later) -> Fields:
        return fields_read(self._keep, fields) | later(fields)


class Flatten(Node):
    """Emits each member of an item that is a list, or of a list in one of its fields."""

    added_counts = 1

    def set_up(self, name: str | None) -> None:
        self._name = name

    def accept(self, port: int, position: Position, item: Any) -> None:
        name = self._name
        members = item if name is None else field(item, name)
        if members is None:  # an optional output that is absent
            return
        if isinstance(members, str | bytes | Mapping | set) or not isinstance(members, Iterable):
            cure = " Name the field that holds the list." if isinstance(members, Mapping) else ""
            raise Mistake(f"{brief(members)} is not a list.{cure}")
        for n, member in enumerate(list(members)):
            self.emit(position + nth(n), _in_place_of(item, name, member))

    def fields_used(self, fields: Fields, later: Later) -> Fields:
        return fields_named(fields, [self._name]) | later(fields)


class Mix(Node):
    """Passes on the items of all its inputs, with positions that put the first input first."""

    def accept(self, port: int, position: Position, item: Any) -> None:
        self.emit(nth(port) + position, item)

    def fields_used(self, fields: Fields, later: Later) -> Fields:
        return later(fields)

    def sources(self, position: Position) -> Sources:
        return [(self.inputs[int.from_bytes(position[:COUNT_BYTES])], position[COUNT_BYTES:])]

    def least_ahead(self) -> Position:
        ahead = (nth(n) + node.horizon for n, node in enumerate(self.inputs) if node.horizon != END)
        return next(ahead, END)


class SplitLines(Node):
    """Emits a part of a file for each so many lines. It only finds the cuts, and copies nothing."""

    added_counts = 1
    reads_files = True

    def set_up(self, lines: int) -> None:
        self._lines = lines

    def accept(self, port: int, position: Position, item: Any) -> None:
        name, value = the_file_in(item)
        file = File(path_named(value) if isinstance(value, str) else value)
        whole = content_of(file)
        whole.identity(self.run.stamps)  # its state before it is read, or an error if it is absent
        with explaining(f"cannot read {file.name}", OSError, Mistake):
            whole, lengths = self._measure(whole)
        file, start = file_of(whole), 0
        for n, length in enumerate(lengths):
            part_name = f"{file.stem}.{n + 1}{file.suffix}"
            part = FilePart(part_name, whole, start, length, self.run.files)
            start += length
            self.emit(position + nth(n), _in_place_of(item, name, file_of(part)))

    def _measure(self, content: Content) -> tuple[Content, list[int]]:
        """Return a file's text, unpacked if need be, and the bytes in each of its parts."""
        from swath.flow.results.texts import GZIP, Gunzipped, gunzipped
        from swath.tables.opening import HEAD_BYTES, format_of

        with ExitStack() as stack:
            lines, text = stack.enter_context(content.open()), content
            found = format_of(lines.read(HEAD_BYTES))
            if found and found[0] == GZIP:
                lines = stack.enter_context(gunzipped(content))
                text = Gunzipped(content, self.run.stamps, self.run.files)
                found = format_of(lines.read(HEAD_BYTES))
            if found:
                raise Mistake(
                    f"{content.name} is {found[0]}, so it has no lines to cut. "
                    "Make text of it in a process."
                )
            lines.seek(0)
            return text, list(iter(lambda: sum(map(len, islice(lines, self._lines))), 0))


def _in_place_of(item: Any, name: str | None, value: Any) -> Any:
    """Return the item with this value in the named field, or with no name the value itself."""
    return value if name is None else merged(item, {own_name(item, name): value})


def the_file_in(item: Any) -> tuple[str | None, str | os.PathLike[str]]:
    """Return the name of the field that has an item's one file, if any, and that file."""
    if isinstance(item, str | File | PurePath):
        return None, item
    if isinstance(item, dict):
        found = [(k, v) for k, v in item.items() if isinstance(v, File | PurePath)]
        if len(found) == 1:
            return found[0]
    raise Mistake(
        f"the item {brief(item)} is not a file, nor a dict with exactly one. Pick one with map."
    )
