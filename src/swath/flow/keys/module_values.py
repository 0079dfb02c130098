"""Finds what a task reaches in the project's modules that their syntax does not tell.

Only a module that the driver has imported shows its globals.
"""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from inspect import CO_NEWLOCALS
from itertools import islice, repeat
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any, cast

from swath.flow.keys.clues import LONGEST_NAME, HeldText, texts_in
from swath.flow.keys.expressions import Expression, Form, expressions_of
from swath.flow.keys.modules import ProjectModule

_MAKE_OBJECTS = ("__init__", "__post_init__", "__new__")
_READS_FILES = re.compile(r"open|read(?:_\w+|lines)?|(?:safe_)?load(?:txt)?|genfromtxt")
_VARIES = {
    "now",
    "today",
    "time",
    "strftime",
    "uuid4",
    "getpid",
    "mkdtemp",
    "default_rng",
    "Random",
}
_LOADED = (Form.SHARED, Form.ATTRIBUTE)
_MOST_MEMBERS = 20_000  # of one global


def reached_functions(
    sources: Mapping[str, ProjectModule], codes: list[CodeType]
) -> list[CodeType]:
    """Return the code with those of the modules' functions that it names, or that need no name."""
    reached, names = list(codes), set[str]()
    waiting: dict[str, list[CodeType]] = {}
    for code in (code for source in sources.values() for code in source.functions):
        name = _caller_name(code)
        (reached if name.startswith("__") else waiting.setdefault(name, [])).append(code)
    for code in reached:
        new = {*code.co_names, *texts_in(code.co_consts)} - names
        names |= new
        reached += (each for name in new for each in waiting.pop(name, ()))
    return reached


def globals_named(modules: Iterable[str], names: set[str]) -> dict[tuple[str, str], object]:
    """Return the values by module and name."""
    return {
        (module, name): value
        for module in sorted(modules)
        for name, value in list(getattr(sys.modules.get(module), "__dict__", {}).items())
        if name in names and not name.startswith("__") and not issubclass(type(value), ModuleType)
    }


def texts_within(name: str, value: object, names: set[str]) -> Iterator[HeldText]:
    """Yield the paths and texts in a global, through containers and the attributes named."""
    members: list[tuple[Any, object]] = [(name, value)]
    for key, each in members:
        kind, room = type(each), max(0, _MOST_MEMBERS - len(members))
        if issubclass(kind, str | PurePath):
            if 0 < len(text := str(each)) <= LONGEST_NAME:
                yield HeldText(text, key, isinstance(each, PurePath) and each.is_absolute())
        elif issubclass(kind, list | tuple | set | frozenset | dict):
            inner = dict.values(each) if isinstance(each, dict) else cast("Iterable[object]", each)
            members += islice(zip(repeat(key), inner), room)
        elif not issubclass(kind, ModuleType | FunctionType):
            attributes = getattr(each, "__dict__", {}).items()
            members += islice((pair for pair in attributes if pair[0] in names), room)


def read_on_import(
    sources: Mapping[str, ProjectModule], values: Mapping[tuple[str, str], object]
) -> dict[tuple[str, str], object]:
    """Return those of the values that may have come from a file, as a configuration does."""
    if not (values := {key: value for key, value in values.items() if not callable(value)}):
        return {}
    functions = [code for source in sources.values() for code in source.functions]
    bodies = [source.body for source in sources.values() if source.body]
    bodies += (code for code in functions if not code.co_flags & CO_NEWLOCALS)  # of classes
    called = {e.word for code in bodies for e in expressions_of(code) if e.form in _LOADED}
    waiting = [code for code in functions if code.co_flags & CO_NEWLOCALS]
    while run := [code for code in waiting if _caller_name(code) in called]:
        waiting = [code for code in waiting if _caller_name(code) not in called]
        called.update(name for code in run for name in code.co_names)
    if not any(map(_READS_FILES.fullmatch, called)):
        return {}
    varying = {
        (module, each.word)
        for module, source in sources.items()
        for each in (expressions_of(source.body) if source.body else ())
        if each.form is Form.SET_SHARED and _varies(each.parts[0])
    }
    return {key: value for key, value in values.items() if key not in varying}


def _caller_name(code: CodeType) -> str:
    """Return the name by which other code runs a function."""
    if code.co_name in _MAKE_OBJECTS or not code.co_name.isidentifier():
        return code.co_qualname.replace(".<locals>", "").rpartition(".")[0].rpartition(".")[2]
    return code.co_name


def _varies(value: Expression) -> bool:
    parts = [value]
    for each in parts:
        parts += each.parts
    words = {each.word for each in parts if each.form in _LOADED}
    return bool(words & _VARIES)
