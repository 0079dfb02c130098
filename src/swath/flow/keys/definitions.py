"""Finds what functions, classes and wrappers carry besides their code and members.

Each function here gives nothing for an ordinary case, so that its key stays the same from release
to release. Details that only some code can see count only where such code is reached.
"""

import copyreg
import dataclasses
import functools
import inspect
import os
import sys
from collections.abc import Iterator
from enum import Enum, IntFlag, auto
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from swath.flow.calls import TRAVELLING_MODULES
from swath.flow.keys.clues import LOADERS
from swath.flow.keys.modules import is_projects


class Detail(IntFlag):
    """A detail is something about an object that most code never looks at."""

    NAMES = auto()
    DOCSTRINGS = auto()
    SIGNATURES = auto()
    FIELDS = auto()  # the annotations of classes
    TYPES = auto()  # of values that behave alike: set and frozenset, Path and File
    SHARING = auto()  # whether equal objects are one object
    TEXTS = auto()  # which may name files; they are gathered, and change no digest


_ANNOTATION_WORDS = {
    *("__annotations__", "get_type_hints", "get_annotations", "signature", "getfullargspec"),
    *("pydantic", "typeguard", "beartype", "validate_call", "typechecked"),
}
WORDS = {
    Detail.NAMES: {"__name__", "__qualname__", "co_name"},
    Detail.DOCSTRINGS: {"__doc__", "getdoc"},
    Detail.SIGNATURES: _ANNOTATION_WORDS,
    Detail.FIELDS: _ANNOTATION_WORDS
    | {"fields", "__dataclass_fields__", "__dataclass_params__", "__orig_bases__"},
    Detail.TYPES: {"isinstance", "type", "repr", "hasattr", "getattr", "__class__"},
    Detail.SHARING: {"id", "is"},
}

_CLASS_BOOKKEEPING = {
    *("__dict__", "__weakref__", "__module__", "__doc__", "__firstlineno__", "__slotnames__"),
    *("__annotations__", "__annotate_func__", "__annotations_cache__", "__orig_bases__"),
    *("__dataclass_fields__", "__dataclass_params__", "__parameters__", "_abc_impl"),
}
_WRAPPER_BOOKKEEPING = {*functools.WRAPPER_ASSIGNMENTS, "__isabstractmethod__", "cache_parameters"}
_DISPATCH = {"register", "dispatch", "registry", "_clear_cache"}  # all within its closure
_MAPPING_WORDS = {"items", "keys", "values", "get", "pop", "setdefault", "update"}
_CACHE = type(functools.cache(len))
_HEAP_TYPE = 1 << 9
_STANDARD = ("<frozen", f"{os.path.dirname(inspect.__file__)}/")


def is_importable(value: Any) -> bool:
    module = getattr(value, "__module__", None) or ""
    found: object = sys.modules.get(module)
    for part in str(getattr(value, "__qualname__", "")).split("."):
        found = getattr(found, part, None)
    return found is value or (module == "builtins" and not _was_executed(value))


def is_standard(code: CodeType) -> bool:
    """Say whether Python's own library wrote the code, as it does a dataclass's methods."""
    path = code.co_filename
    in_library = path.startswith(_STANDARD) and "-packages/" not in path
    return in_library or code.co_qualname.startswith("__create_fn__")


def class_members(kind: type) -> dict[str, Any]:
    return {name: each for name, each in vars(kind).items() if name not in _CLASS_BOOKKEEPING}


def class_extras(kind: type, details: int) -> Iterator[tuple[str, Any]]:
    if _is_users(type(kind)):
        yield "metaclass", type(kind)
    for each in vars(kind).get("__dataclass_fields__", {}).values():
        if each.metadata or not each.init or details & Detail.FIELDS:
            flags = each.init, each.repr, each.compare, each in dataclasses.fields(kind)
            yield "field", (each.name, flags, dict(each.metadata))
    if details & Detail.FIELDS:
        yield from _annotations(kind)
        if bases := [b for b in vars(kind).get("__orig_bases__", ()) if hasattr(b, "__args__")]:
            yield "bases", bases
    if details & Detail.DOCSTRINGS and kind.__doc__:
        yield "doc", kind.__doc__


def function_attributes(function: FunctionType, cells: list[Any]) -> dict[str, Any]:
    attributes = _own(vars(function), cells)
    if is_standard(function.__code__) and attributes.keys() >= _DISPATCH:
        return {n: each for n, each in attributes.items() if n not in {*_DISPATCH, "__wrapped__"}}
    return attributes


def function_details(function: FunctionType, details: int) -> Iterator[tuple[str, Any]]:
    if details & Detail.SIGNATURES:
        yield from _annotations(function)
    if details & Detail.DOCSTRINGS and function.__doc__ not in (None, *function.__code__.co_consts):
        yield "doc", function.__doc__


def has_unusual_star(code: CodeType) -> bool:
    """Say whether `*name` may be taken for `**name`, whose bytecode is the same."""
    star, stars = code.co_flags & inspect.CO_VARARGS, code.co_flags & inspect.CO_VARKEYWORDS
    if bool(star) == bool(stars) or _MAPPING_WORDS.intersection(code.co_names):
        return False
    name = code.co_varnames[code.co_argcount + code.co_kwonlyargcount]
    return name.startswith("kw") == bool(star)


def wrapper_state(wrapper: Any) -> Any:
    """Return what a callable with `__wrapped__` holds besides that, which is false if nothing."""
    wrapped = [wrapper.__wrapped__]
    if isinstance(wrapper, MethodType):
        return wrapper.__self__, wrapper.__func__
    if isinstance(wrapper, _CACHE):
        typed = {"typed": True} if wrapper.cache_parameters()["typed"] else {}
        return _own(vars(wrapper), wrapped) | typed
    if not _is_users(wrapper):
        return None
    if type(wrapper).__module__.startswith("numba."):  # whose pickle is new each time
        return getattr(wrapper, "targetoptions", None)
    reduced = reduce(wrapper)
    if not isinstance(reduced, tuple):
        return _own(getattr(wrapper, "__dict__", {}), wrapped)
    _, arguments, state, *items = *reduced, None
    if arguments == (type(wrapper),) and isinstance(state, dict) and not any(items):
        return {name: each for name, each in _own(state, wrapped).items() if each is not wrapped[0]}
    return reduced[:3]


def reduce(value: Any) -> str | tuple[Any, ...] | None:
    """Return what pickle would make of an object, or None if it would fail."""
    try:
        special = copyreg.dispatch_table.get(type(value))
        return special(value) if special else value.__reduce_ex__(4)
    except RecursionError:
        raise
    except Exception:
        return None


def _is_users(value: Any) -> bool:
    """Say whether a value is anything but a part of an installed package."""
    if not is_importable(value):
        return True
    return value.__module__ in TRAVELLING_MODULES or is_projects(value.__module__)


def _own(attributes: dict[str, Any], known: list[Any]) -> dict[str, Any]:
    return {
        name: each
        for name, each in attributes.items()
        if name not in _WRAPPER_BOOKKEEPING
        and not (name == "__wrapped__" and id(each) in map(id, known))
    }


def _annotations(value: type | FunctionType) -> Iterator[tuple[str, Any]]:
    try:
        annotations = inspect.get_annotations(value)
    except NameError:  # they are lazy, and no task can read them either
        return
    if annotations:
        yield "annotations", annotations


def _was_executed(value: object) -> bool:
    """Say whether a value is a class from `exec`, which claims to be built in."""
    if not (isinstance(value, type) and value.__flags__ & _HEAP_TYPE):
        return False
    has_methods = any(isinstance(each, FunctionType) for each in vars(value).values())
    return has_methods or "__dict__" in vars(value) or "__slots__" in vars(value)


def is_renamed_loader(name: str, value: object) -> bool:
    is_named = isinstance(value, FunctionType | BuiltinFunctionType | type)
    return is_named and getattr(value, "__name__", name) in LOADERS - {name}


def is_mutable(value: object) -> bool:
    has_state = hasattr(value, "__dict__") and not isinstance(value, Enum | ModuleType)
    return isinstance(value, list | dict | set) or (has_state and not callable(value))
