"""Follows clues to the project's modules, and to the functions and values that are used there.

Syntax does not tell the values, so only a module that the driver has imported shows its globals.
"""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from inspect import CO_NEWLOCALS
from itertools import islice, repeat
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any, cast

from swath.flow.calls import TRAVELLING_MODULES
from swath.flow.keys.clues import ANY_FILE, LONGEST_NAME, Clue, HeldText, Import, Usage, texts_in
from swath.flow.keys.definitions import WORDS, Detail
from swath.flow.keys.expressions import Expression, Form, expressions_of
from swath.flow.keys.modules import Modules, ProjectModule, with_packages
from swath.flow.keys.path_uses import PathUses

# With these, code can get at any part of its module.
_COMPUTES_NAMES = {"globals", "eval", "exec", "vars", "modules", "__globals__", "__subclasses__"}
_STARTS_PROGRAMS = {"subprocess", "system", "popen", "Popen", "check_call", "check_output"}
_KNOWN = {*sys.stdlib_module_names, *TRAVELLING_MODULES, "swath", ""}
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


class ReachedCode:
    """Gathers the functions and modules that some clues lead to."""

    def __init__(self, modules: Modules, clues: Iterable[Clue]) -> None:
        self.usage = usage = Usage()
        self.sources: dict[str, ProjectModule] = {}  # all that a worker may import
        self._modules = modules
        self._counted: set[str] = set()
        self._packages: set[str] = set()
        for each in clues:
            if isinstance(each, Usage):
                usage.update(each)
        imports = [each for each in clues if isinstance(each, Import)]
        self._count(each.module for each in imports if each.counted)
        added = self._follow_loads()
        for name in sorted({each.module for each in imports} - self._counted):
            self.sources |= (reached := modules.reached(name))
            computes_names = usage.words & _COMPUTES_NAMES
            if reached and (computes_names or modules.may_differ_from_imported(name)):
                added += self._count([name]) + self._follow_loads()
        self.parts = [modules.digest(name) for name in sorted(added)]
        counted = {name: self.sources[name] for name in self._counted}
        self.functions = _reached_functions(counted, usage.codes)
        names = {n for code in self.functions for n in (*code.co_names, *texts_in(code.co_consts))}
        values = _globals_named(counted, names)
        self.loaded = _read_on_import(counted, values)
        held = [
            each for key, value in values.items() for each in _texts_within(key[1], value, names)
        ]
        self.paths = [each for each in held if each.is_path]
        self.texts = [each for each in held if not each.is_path]
        self.loads_any_file = ANY_FILE in usage.loads or "sys.path" in usage.words
        self.starts_programs = bool((usage.words | self._packages) & _STARTS_PROGRAMS)
        self.details = int(sum(detail for detail, words in WORDS.items() if words & usage.words))
        if any(name not in _KNOWN and name not in self.sources for name in self._packages):
            self.details |= int(Detail.FIELDS)  # an installed package may read them
        if self.loads_any_file or self.starts_programs or self.paths:
            self.details |= int(Detail.TEXTS)

    @cached_property
    def uses(self) -> PathUses:
        return PathUses(self.functions)

    def _count(self, names: Iterable[str]) -> list[str]:
        """Take in these modules, and return the project's own among them that were not yet in."""
        new = []
        for name in sorted(names):
            self._packages.add(name.partition(".")[0])
            for each, source in self._modules.reached(name).items():
                if each not in self._counted:
                    new.append(each)
                    self._counted.add(each)
                    self.sources[each] = source
                    self.usage.update(source.usage)
                    self._packages.update(other.partition(".")[0] for other in source.imports)
        return new

    def _follow_loads(self) -> list[str]:
        added, followed = [], {ANY_FILE}
        while loads := self.usage.loads - followed:
            followed |= loads
            for name in loads:
                added += self._count(with_packages(name.rstrip(".")))
                added += self._count(self._modules.within(name[:-1]) if name[-1] == "." else ())
        return added


def _reached_functions(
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


def _globals_named(modules: Iterable[str], names: set[str]) -> dict[tuple[str, str], object]:
    """Return the values by module and name."""
    return {
        (module, name): value
        for module in sorted(modules)
        for name, value in list(getattr(sys.modules.get(module), "__dict__", {}).items())
        if name in names and not name.startswith("__") and not issubclass(type(value), ModuleType)
    }


def _texts_within(name: str, value: object, names: set[str]) -> Iterator[HeldText]:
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


def _read_on_import(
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
    return any(each.form in _LOADED and each.word in _VARIES for each in parts)
