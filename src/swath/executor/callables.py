"""Pickles the function of an `Executor` call, and does so only once while it cannot differ.

A lambda or a function of `__main__` travels whole, with the values that it refers to. That costs
far more than a trivial call. Yet `submit(lambda: i)` in a loop must see each `i`.
"""

import sys
from functools import lru_cache, partial
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

from swath.flow import calls
from swath.flow.calls import SCALARS
from swath.flow.keys.modules import names_used

_MOST_KEPT = 64
_MOST_PARTS = 200

_names_used = lru_cache(256)(names_used)


class PickledFunction(NamedTuple):
    """Holds the pickle of a call's function, and its name for the label."""

    name: bytes
    data: bytes
    stateless: bool  # so a worker may unpickle it once for all calls


class Callables:
    """Pickles functions, and keeps the pickles of those that cannot have changed."""

    def __init__(self) -> None:
        self._kept: dict[tuple[int, ...], tuple[list[Any], PickledFunction]] = {}
        # The latest function that refers to nothing, with its code and its pickle.
        self._latest: tuple[Any, Any, PickledFunction | None] = self, None, None

    def is_alone(self, function: Any) -> bool:
        """Say whether a function refers to no value, which could change between two calls."""
        return function is self._latest[0] or _is_named(function)

    def pickled(self, function: Any) -> PickledFunction:
        latest, code, result = self._latest
        if function is latest and function.__code__ is code and _is_bare(function):
            assert result
            return result
        parts = _unchanging_parts(function)
        key = tuple(map(id, parts or ()))
        if kept := self._kept.get(key):
            is_alone = type(function) is FunctionType and not _names_used(function.__code__).globals
            if is_alone and _is_bare(function):
                self._latest = function, function.__code__, kept[1]
            return kept[1]
        named = function.func if isinstance(function, partial) else function
        name = str(getattr(named, "__name__", type(named).__name__)).encode(errors="replace")
        result = PickledFunction(name, calls.pickled(function), bool(parts))
        if parts:
            if len(self._kept) >= _MOST_KEPT:
                self._kept.clear()
            self._kept[key] = parts, result  # with the parts, or their ids could be used again
        return result


def _unchanging_parts(function: Any) -> list[Any] | None:
    """Return all that a function's pickle is made of, or None if any can change in place."""
    parts: list[Any] = []
    members = [function]
    seen: dict[int, int] = {}
    for each in members:
        kind = type(each)
        if len(members) > _MOST_PARTS:
            return None
        if kind in SCALARS or kind is ModuleType or isinstance(each, type) or _is_named(each):
            parts.append(each)
        elif id(each) in seen:
            parts += (..., seen[id(each)])
        elif kind is FunctionType and not (each.__kwdefaults__ or each.__dict__):
            seen[id(each)] = len(seen)
            parts.append(each.__code__)
            scope = each.__globals__
            members += [scope.get(name) for name in _names_used(each.__code__).globals]
            members.append(each.__defaults__)
            try:
                members += [cell.cell_contents for cell in each.__closure__ or ()]
            except ValueError:  # one is not assigned yet
                return None
        elif kind is tuple:
            parts += (kind, len(each))
            members += each
        elif kind is partial:
            parts += (kind, len(each.keywords))
            members += (each.func, each.args, *each.keywords, *each.keywords.values())
        else:
            return None
    return parts


def _is_bare(function: Any) -> bool:
    return not (
        function.__closure__
        or function.__defaults__
        or function.__kwdefaults__
        or function.__dict__
    )


def _is_named(value: Any) -> bool:
    """Say whether a value is a function that a worker imports."""
    if type(value) not in (FunctionType, BuiltinFunctionType):
        return False
    module = value.__module__
    travels_whole = module in calls.TRAVELLING_MODULES
    return not travels_whole and getattr(sys.modules.get(module), value.__name__, None) is value
