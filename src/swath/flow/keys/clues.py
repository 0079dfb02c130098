"""A clue tells what a task may use beyond its values: a module, a path, or a word in its code.

A fingerprint leaves clues, and `reach` follows them. This module also reads them from bytecode.
"""

import builtins
import dis
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import NamedTuple

from msgspec import Struct

ANY_FILE = ""  # among `Usage.loads`
LONGEST_NAME = 1024  # longer text names no file

_BY_NAME = {"import_module", "__import__", "run_module", "find_spec", "resolve_name"}
LOADERS = _BY_NAME | {
    *("run_path", "spec_from_file_location", "SourceFileLoader", "load_source", "load_module"),
    *("exec", "addsitedir", "iter_modules", "walk_packages", "import_string", "pydoc", "hydra"),
}
_VARIABLES = ("LOAD_GLOBAL", "LOAD_NAME")
ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_PADDING = ("EXTENDED_ARG", "PRECALL", "KW_NAMES", "PUSH_NULL")


class Usage(Struct, eq=False):
    """Holds the words, texts and modules that some functions and modules mention."""

    words: set[str] = set()  # the globals and attributes that they read
    texts: set[str] = set()
    # What they import by a call: a module, a package with a last dot for all in it, or ANY_FILE.
    loads: set[str] = set()
    codes: list[CodeType] = []  # of the functions

    def update(self, other: "Usage") -> None:
        self.words |= other.words
        self.texts |= other.texts
        self.loads |= other.loads
        self.codes += other.codes


class Import(NamedTuple):
    """Names a module that a worker will import."""

    module: str
    counted: bool  # whole; otherwise only by what is reached of it, as the driver has that


class HeldText(NamedTuple):
    """Holds a path that a task's values have, or text that may be part of one."""

    text: str
    name: str  # of the variable, attribute or key that holds it
    is_path: bool
    owners: tuple[str, ...] = ()  # the names of the user's objects that it is an attribute of


Clue = Import | HeldText | Usage
Clues = frozenset[Clue]
NO_CLUES: Clues = frozenset()
OPAQUE = Usage(words={"globals"})  # an object that cannot be looked into may stand for anything
LOADS_ANYTHING = Usage(loads={ANY_FILE})


def usage_of(code: CodeType) -> Usage:
    usage = Usage(codes=list(nested(code)))
    for each in usage.codes:
        usage.texts.update(texts_in(each.co_consts))
        steps = steps_of(each)
        for n, step in enumerate(steps):
            name, before = step.argval, steps[n - 1]
            if step.opname == "IS_OP" and before.opname != "LOAD_CONST":
                usage.words.add("is")
            elif step.opname == "IMPORT_FROM":
                usage.words.add(name)
            elif name == "path" and "ATTR" in step.opname and _changes_sys_path(steps, n):
                usage.words.add("sys.path")
            elif _reads_word(step):
                usage.words.add(name)
                if name in LOADERS:
                    usage.loads.add(_loaded(steps[n + 1 :]) if name in _BY_NAME else ANY_FILE)
    usage.words.update(text for text in usage.texts if text.startswith("__"))  # for getattr
    if usage.words & LOADERS and not usage.loads:  # under another name
        usage.loads.add(ANY_FILE)
    return usage


def nested(code: CodeType) -> Iterator[CodeType]:
    """Yield the code, and that of the functions and classes within it."""
    codes = [code]
    for each in codes:
        codes += (constant for constant in each.co_consts if isinstance(constant, CodeType))
        yield each


def steps_of(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname not in _PADDING]


def _reads_word(step: dis.Instruction) -> bool:
    """Say whether an instruction reads a word that counts, as `model.eval()` does not."""
    if step.opname in ATTRIBUTES:
        return step.argval.startswith("__") or not hasattr(builtins, step.argval)
    return step.opname in _VARIABLES and step.argval not in ("__name__", "__annotations__")


def _changes_sys_path(steps: list[dis.Instruction], at: int) -> bool:
    """Say whether the attribute is that of `sys`, and is assigned, kept, or has a method called."""
    if steps[at - 1 - (steps[at - 1].opname == "COPY")].argval != "sys":
        return False
    later = [step.opname for step in steps[at : at + 5]]
    is_stored = {"STORE_SUBSCR", "STORE_SLICE"}.intersection(later) or "STORE" in "".join(later[:2])
    return bool(is_stored) or later[1] in ATTRIBUTES or steps[at - 1].opname == "COPY"


def texts_in(constants: Iterable[object]) -> Iterator[str]:
    for each in constants:
        if isinstance(each, tuple | frozenset):
            yield from texts_in(each)
        elif isinstance(each, str) and 0 < len(each) <= LONGEST_NAME:
            yield each


def _loaded(arguments: list[dis.Instruction]) -> str:
    """Return what a call imports, as far as the start of its first argument tells."""
    text = arguments[0].argval if arguments[0].opname == "LOAD_CONST" else None
    if not isinstance(text, str) or text.startswith("."):
        return ANY_FILE
    if arguments[1].opname == "CALL":
        return text
    package = text.partition("{")[0].partition("%")[0].rpartition(".")[0]
    return f"{package}." if package else ANY_FILE
