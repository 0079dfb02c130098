"""Finds the fields of items, and the files inside them."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any, ClassVar

from swath.buckets import is_url
from swath.flow.calls import SCALARS
from swath.flow.files import File
from swath.flow.mistakes import Mistake, brief
from swath.model.errors import did_you_mean
from swath.tables.columns import fold

ABSENT: Any = object()
_MOST_REPEATS = 10_000


class Cell(str):
    """A cell is text from a table. As a path, it starts at the table's folder."""

    __slots__ = ()
    folder: ClassVar[str]
    is_root: ClassVar[bool] = False  # the user has chosen that folder, so no other can be meant

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


class Row(dict[str, Any]):
    """Holds a table's row. Its keys are folded, and `row["Sample ID"]` finds `sample_id`."""

    __slots__ = ()

    def __missing__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return self[fold(name)]

    def __contains__(self, name: object) -> bool:
        has = super().__contains__
        return has(name) or (isinstance(name, str) and has(fold(name)))

    def get(self, name: str, default: Any = None, /) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Sheet:
    """Gives a table's rows, which it makes anew each time so that they take little memory."""

    def __init__(
        self, name: str, columns: Sequence[str], rows: Iterable[Sequence[str]], cell: type[Cell]
    ) -> None:
        self.name = name
        self._columns = columns
        self._rows = rows
        self._cell = cell

    def __iter__(self) -> Iterator[Row]:
        return (Row(zip(self._columns, map(self._cell, row), strict=True)) for row in self._rows)


def are_scalars(arguments: Mapping[str, Any]) -> bool:
    for value in arguments.values():  # noqa: SIM110 - for a few, a loop is fastest
        if type(value) not in SCALARS:
            return False
    return True


def merged(item: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    both = {**item, **changes}
    return Row(both) if isinstance(item, Row) else both


def find_field(item: Mapping[Any, Any], name: str) -> Any:
    """Return a field or ABSENT. A column `R1` is found even after a `map` has copied its row."""
    value = item.get(name, ABSENT)
    return item.get(fold(name), ABSENT) if value is ABSENT else value


def field(item: Any, name: str) -> Any:
    if not isinstance(item, dict):
        raise Mistake(f"the item {brief(item)} is not a dict, so it has no field {name!r}.")
    value = find_field(item, name)
    if value is ABSENT:
        raise Mistake(f"an item has no field {name!r}. {did_you_mean(name, map(str, item))}")
    return value


def own_name(item: dict[str, Any], name: str) -> str:
    """Return the name of a field as the item spells it."""
    return name if dict.__contains__(item, name) else fold(name)


def path_named(text: str) -> str:
    """Return the path that text names, which for a cell starts at its table's folder."""
    if not text:
        raise ValueError("it is empty")
    folder = text.folder if isinstance(text, Cell) and not is_url(text) else ""
    return os.path.join(folder, os.path.expanduser(text))


def with_files(value: Any) -> Any:
    """Return the value with each `Path` made a `File`, also inside lists, tuples and dicts."""
    return value if type(value) in SCALARS else _FileMaker().copy(value)


class _FileMaker:
    """Copies a value for `with_files`. Each mention of a list gets a copy, up to a limit."""

    def __init__(self) -> None:
        self._copies: dict[int, Any] = {}
        self._repeats = 0

    def copy(self, value: Any) -> Any:
        kind = type(value)
        if kind in SCALARS:
            return value
        if id(value) in self._copies:
            self._repeats += 1
            if self._repeats > _MOST_REPEATS:
                return self._copies[id(value)]
        if kind is list or kind is tuple:
            copy = kind(map(self.copy, value))
        elif isinstance(value, tuple) and hasattr(kind, "_make"):
            copy = kind._make(map(self.copy, value))
        elif kind is dict or isinstance(value, Row):
            copy = {name: self.copy(each) for name, each in value.items()}
        elif isinstance(value, Cell):
            return str(value)
        else:
            return File(value) if isinstance(value, PurePath) else value
        self._copies[id(value)] = copy
        return copy


def members_of(value: Any) -> Iterable[Any]:
    """Return what a list, tuple or dict holds. Any other value is its own one member."""
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list | tuple) else [value]


def files_in(value: Any) -> Iterator[File]:
    members, seen = [value], set()
    for each in members:
        if isinstance(each, File):
            yield each
        elif isinstance(each, list | tuple | dict) and id(each) not in seen:
            seen.add(id(each))
            members += members_of(each)
