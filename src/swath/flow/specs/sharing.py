"""Finds the large values that tasks share, and stores each once.

One pickler takes the shared values first, and then the whole. The last pickle only refers to the
earlier ones, so a worker gets the very same graph of objects as from a single pickle.
"""

import io
import os
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from swath.flow.calls import SPLIT_MARK, ArgumentPickler
from swath.flow.files import Names
from swath.flow.items import members_of
from swath.flow.workers.shared_values import has_own_pickling, name_of
from swath.formats import fields
from swath.formats.spec import PACKED_BYTES, Item
from swath.model.tasks import StoredFiles

LARGE_BYTES = 16 * 1024
_HUGE_BYTES = 4 * 1024 * 1024  # worth a file even if only one task turns out to use it
_MOST_MEMBERS = 64  # of an object that is looked into
_MOST_OBJECTS = 500
_MOST_DEPTH = 8
_MOST_PARTS = 8
_MOST_FUNCTIONS = 64
_MOST_COUNTED = 100_000
_NUMBERING_PROTOCOL = 3  # the last that states each object's number, rather than counting on


class Split(NamedTuple):
    """Holds a pickle, with the shared values that it refers to and that must be loaded first."""

    rest: bytes
    values: Sequence[tuple[bytes, bytes]]  # each pickle with its name


class _LargeValue(NamedTuple):
    """Holds a value that is large enough to be stored by itself, and its pickle."""

    value: Any
    data: bytes
    name: bytes
    pickler: ArgumentPickler  # which has pickled only that
    buffer: io.BytesIO


class Sharing:
    """Stores the large values of one process or executor in one run. Any thread may use it."""

    def __init__(self, files: StoredFiles) -> None:
        self._files = files
        self._lock = threading.Lock()
        self._uses: Counter[bytes] = Counter()
        self._kept: dict[bytes, Item] = {}
        self._function = b""  # the latest
        self._functions: dict[bytes, Item] = {}
        self._run = os.urandom(8)  # so that no run relies on another's files

    def split(
        self, value: Any, whole: bytes | None, names: Names, *, is_shared: bool = False
    ) -> Split:
        """Take the shared values out of a value, whose plain pickle is `whole`.

        With None for that, the split is empty if nothing is shared.
        """
        if whole is not None and len(whole) < LARGE_BYTES:
            return Split(whole, ())
        parts = _LargeValueSearch(names).parts_of(value, depth=int(is_shared))[0]
        with self._lock:
            if len(self._uses) > _MOST_COUNTED:
                self._uses.clear()
            self._uses.update({part.name for part in parts})
            parts.sort(key=lambda part: -self._uses[part.name])
            shared = [part for part in parts if is_shared or self._is_worth_a_file(part)]
        if not shared:
            return Split(whole or b"", ())
        first, buffer = shared[0], shared[0].buffer
        pickler, values = first.pickler, [(first.data, first.name)]
        for part in shared[1:]:
            buffer.seek(buffer.truncate(0))
            pickler.dump(part.value)
            values.append((data := _padded(buffer.getvalue()), name_of(data)))
        buffer = io.BytesIO()
        last = ArgumentPickler(buffer, names, _NUMBERING_PROTOCOL)
        last.memo, last.globals_ref = pickler.memo, pickler.globals_ref
        last.dump(value)
        return Split(buffer.getvalue(), values)

    def join(self, splits: Sequence[Split]) -> tuple[bytes, list[Item]]:
        """Store the splits' values. Return a task's body, and the inputs that it needs."""
        each = [fields.join([rest, *(name for _, name in values)]) for rest, values in splits]
        items = {name: self.keep(data, name) for split in splits for data, name in split.values}
        return SPLIT_MARK + fields.join(each), list(items.values())

    def whole_function(self, data: bytes) -> Item | None:
        """Return the file of a function that cannot change, once it has come twice in a row."""
        if len(data) >= _HUGE_BYTES:  # what makes it so large is stored already
            return None
        is_repeated, self._function = data is self._function, data
        if is_repeated and data not in self._functions:
            if len(self._functions) >= _MOST_FUNCTIONS:
                self._functions.clear()
            self._functions[data] = self.keep(padded := _padded(data), name_of(padded))
        return self._functions.get(data)

    def _is_worth_a_file(self, part: _LargeValue) -> bool:
        return len(part.data) >= _HUGE_BYTES or self._uses[part.name] > 1

    def keep(self, data: bytes, name: bytes) -> Item:
        """Store a pickle that is too large to be packed, unless that is done."""
        with self._lock:
            if name not in self._kept:
                item = self._files.keep("value", self._run + name, [data])
                self._kept[name] = item._replace(name=name.decode())
            return self._kept[name]


class _LargeValueSearch:
    """Looks for the innermost large values, since what lies around them may differ by task."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self._seen: dict[int, Any] = {}

    def parts_of(self, value: Any, depth: int) -> tuple[list[_LargeValue], int]:
        """Return them, and about how many bytes of its pickle they leave.

        What is at depth 0 is one task's own, so it is never a part itself.
        """
        if id(value) in self._seen or isinstance(value, type | ModuleType):
            return [], 0
        self._seen[id(value)] = value
        may_look = depth < _MOST_DEPTH and len(self._seen) < _MOST_OBJECTS
        if members := _members(value) if may_look else ():
            found = [self.parts_of(each, depth + 1) for each in members]
            parts, size = [part for each, _ in found for part in each], sum(n for _, n in found)
            if not depth or (size < LARGE_BYTES and len(parts) <= _MOST_PARTS):
                return parts, size
        pickler = ArgumentPickler(buffer := io.BytesIO(), self._names)
        try:
            pickler.dump(value)
        except Exception:  # so it is no part of the pickle around it
            return [], 0
        if buffer.tell() < LARGE_BYTES:
            return [], buffer.tell()
        data = _padded(buffer.getvalue())
        return [_LargeValue(value, data, name_of(data), pickler, buffer)], 0


def _padded(data: bytes) -> bytes:
    """Pad a pickle, since a smaller file would travel inside each task. It marks its own end."""
    return data.ljust(PACKED_BYTES + 1)


def _members(value: Any) -> Sequence[Any]:
    """Return the few objects that its pickle is made of, or nothing."""
    kind = type(value)
    if isinstance(value, list | tuple | dict):
        return list(members_of(value)) if len(value) <= _MOST_MEMBERS else []
    if kind is partial:
        return [value.func, value.args, value.keywords]
    if kind is MethodType:
        return [value.__self__]
    if kind is FunctionType:
        return _carried_by(value)
    is_plain = not has_own_pickling(kind) and hasattr(value, "__dict__")
    return [object.__getstate__(value)] if is_plain else []


def _carried_by(function: FunctionType) -> list[Any]:
    """Ask the pickler, which knows whether the function travels whole, and with which globals."""
    reduced = ArgumentPickler(io.BytesIO(), None).reducer_override(function)
    if reduced is NotImplemented:
        return []
    attributes, slots = reduced[2]
    members = [function.__code__, attributes, slots["__defaults__"], slots["__kwdefaults__"]]
    members += slots["__globals__"].values()
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is not assigned yet
            members.append(cell.cell_contents)
    return members
