"""What a module counts as in a key.

One of the project's counts by its syntax, with that of every project module that it imports.
An installed one counts by name alone.
"""

import ast
import dis
import os
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from swath.model.tasks import make_key

_DECORATORS = ("swath.shell", "swath.python", "shell", "python")


class NamesUsed(NamedTuple):
    globals: list[str]
    attributes: list[str]
    imported: list[tuple[str, tuple[str, ...]]]  # inside the function; relative names have dots

    def imports(self, package: str | None) -> Iterator[str]:
        for name, members in self.imported:
            yield from _imported_names(name, members, package)

    def submodules(self, scope: Mapping[str, Any]) -> Iterator[str]:
        """Those reached as `package.module.function()`, which the package may not import."""
        modules = [scope[n] for n in self.globals if isinstance(scope.get(n), ModuleType)]
        for module in modules:
            for name in self.attributes:
                if f"{module.__name__}.{name}" in sys.modules and _is_projects(module.__name__):
                    modules.append(sys.modules[f"{module.__name__}.{name}"])
                    yield f"{module.__name__}.{name}"


def names_used(code: CodeType) -> NamesUsed:
    names, attributes, imported = set(), set(), []
    codes = [code]
    for each in codes:
        codes += (constant for constant in each.co_consts if isinstance(constant, CodeType))
        steps = [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]
        for n, step in enumerate(steps):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                names.add(step.argval)
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                attributes.add(step.argval)
            elif step.opname == "IMPORT_NAME":
                level, members = steps[n - 2].argval, steps[n - 1].argval
                imported.append(("." * level + step.argval, members or ()))
    return NamesUsed(sorted(names), sorted(attributes), imported)


class Modules:
    """For one run, since files change between the runs of a notebook."""

    def __init__(self) -> None:
        self._digests: dict[str, bytes] = {}
        self._sources: dict[str, tuple[bytes, list[str]] | None] = {}

    def digest(self, name: str) -> bytes:
        if name not in self._digests:
            reached, names = {}, [name]
            for each in names:
                if each not in reached and (source := self._source(each)):
                    reached[each] = source[0]
                    names += source[1]
            self._digests[name] = make_key(
                name.encode(), *map(reached.__getitem__, sorted(reached))
            )
        return self._digests[name]

    def _source(self, name: str) -> tuple[bytes, list[str]] | None:
        """Its own digest and what it imports, if it is the project's."""
        if name not in self._sources:
            spec = _find(name) if _is_projects(name) else None
            self._sources[name] = _read(spec) if spec and spec.has_location else None
        return self._sources[name]


def _read(spec: ModuleSpec) -> tuple[bytes, list[str]] | None:
    try:
        with open(spec.origin or "", "rb") as file:
            data = file.read()
    except OSError:
        return None
    # Python trusts bytecode if an edit kept the size and came within the second. Workers would
    # then run the old code under the new key.
    with suppress(OSError):
        if spec.cached and os.path.getmtime(spec.cached) < os.path.getmtime(spec.origin or ""):
            os.unlink(spec.cached)
    try:
        tree = ast.parse(data)
    except (SyntaxError, ValueError):  # an extension module
        return make_key(data), []
    imports = list(_imported_names(spec.name, (), None))
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += (n for alias in node.names for n in _imported_names(alias.name, (), None))
        elif isinstance(node, ast.ImportFrom):
            name = "." * node.level + (node.module or "")
            imports += _imported_names(name, tuple(a.name for a in node.names), spec.parent)
        elif isinstance(node, ast.FunctionDef):  # a process's resources are no part of any key
            node.decorator_list = [
                each
                for each in node.decorator_list
                if not (isinstance(each, ast.Call) and ast.unparse(each.func) in _DECORATORS)
            ]
    return make_key(ast.dump(tree).encode(errors="surrogatepass")), imports


def _imported_names(name: str, members: tuple[str, ...], package: str | None) -> Iterator[str]:
    """The module, the packages above it, and the members that may be modules."""
    try:
        parts = resolve_name(name, package).split(".")
    except ImportError:
        return
    yield from (".".join(parts[:n]) for n in range(1, len(parts) + 1))
    yield from (".".join([*parts, member]) for member in members)


def _find(name: str) -> ModuleSpec | None:
    """Without importing anything: what a task imports may be heavy, or only on the nodes."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    package, _, last = name.rpartition(".")
    if not package:
        return find_spec(name) if name else None
    parent = _find(package)
    folders = list(parent.submodule_search_locations or ()) if parent else []
    if any(os.path.isfile(os.path.join(folder, last, "__init__.py")) for folder in folders):
        return PathFinder.find_spec(name, folders)
    plain = [folder for folder in folders if not os.path.isdir(os.path.join(folder, last))]
    if len(plain) == len(folders):
        return PathFinder.find_spec(name, plain)
    # The finder would need the parent of a namespace package imported.
    namespace = ModuleSpec(name, None, is_package=True)
    namespace.submodule_search_locations = [os.path.join(folder, last) for folder in folders]
    return namespace


def _is_projects(name: str) -> bool:
    top = name.partition(".")[0]
    spec = _find(top) if top != "swath" else None
    if spec is None:
        return False
    places = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())
    return any(
        place and not os.path.realpath(place).startswith(_installed_folders()) for place in places
    )


@cache
def _installed_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages()]
    folders += [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    return tuple(os.path.realpath(folder) + os.sep for folder in folders)
