"""Works out what a module counts as in a key.

One of the project's counts by its syntax, with that of every project module that it imports.
An installed one counts by name alone.
"""

import ast
import os
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from itertools import accumulate
from types import CodeType, ModuleType
from typing import Any, NamedTuple
from zipimport import zipimporter

from swath.flow.calls import TRAVELLING_MODULES
from swath.flow.keys.clues import ANY_FILE, ATTRIBUTES, Usage, nested, steps_of, usage_of
from swath.flow.keys.project import is_installed, module_name, python_files
from swath.model.project import UNMOVED, Project
from swath.model.tasks import make_key

_DECORATORS = {"swath.shell", "swath.python", "shell", "python"}
_START_SECONDS = 0.03  # more than a tick of the clock, and less than it takes to import and edit
_COARSE_SECONDS = 1.5  # some filesystems keep only whole seconds
_IMPORTED: dict[str, float] = {}  # when each module's file had last changed as it was run


class NamesUsed(NamedTuple):
    """Lists the globals, attributes and imports that one function's code names."""

    globals: list[str]
    attributes: list[str]
    imported: list[tuple[str, tuple[str, ...]]]  # inside the function; relative names have dots

    def imports(self, package: str | None) -> Iterator[str]:
        for name, members in self.imported:
            yield from _imported_names(name, members, package)

    def submodules(self, values: Iterable[object]) -> Iterator[str]:
        """Yield the modules used as `package.module`, which the package may not import."""
        modules = [each for each in values if isinstance(each, ModuleType)]
        for module in modules:
            for name in self.attributes:
                if f"{module.__name__}.{name}" in sys.modules and is_projects(module.__name__):
                    modules.append(sys.modules[f"{module.__name__}.{name}"])
                    yield f"{module.__name__}.{name}"


def names_used(code: CodeType) -> NamesUsed:
    names, attributes, imported = set(), set(), []
    for steps in map(steps_of, nested(code)):
        for n, step in enumerate(steps):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                names.add(step.argval)
            elif step.opname in ATTRIBUTES:
                attributes.add(step.argval)
            elif step.opname == "IMPORT_NAME":
                level, members = steps[n - 2].argval, steps[n - 1].argval
                imported.append(("." * level + step.argval, members or ()))
    return NamesUsed(sorted(names), sorted(attributes), imported)


class ProjectModule(NamedTuple):
    """Holds what was read from the file of one of the project's modules."""

    path: str
    digest: bytes  # of its syntax
    imports: list[str]
    usage: Usage
    functions: list[CodeType]  # and the bodies of its classes
    body: CodeType | None = None


class Modules:
    """Reads each of the project's files once a run, since files change between runs."""

    def __init__(self, project: Project = UNMOVED) -> None:
        self.project = project
        self.read = cache(_bytes_of)
        self.python_files = cache(python_files)
        self.digest_of_file = cache(lambda path: make_key(_shown(path), self.read(path) or b""))
        self.digest = cache(self._digest)
        self.reached = cache(self._reached)
        self._source = cache(self._parse)

    def _digest(self, name: str) -> bytes:
        reached = self.reached(name)
        return make_key(name.encode(), *(reached[each].digest for each in sorted(reached)))

    def _reached(self, name: str) -> dict[str, ProjectModule]:
        """Return the project's modules among this one and all that it imports."""
        reached, names = {}, [name]
        for each in names:
            if each not in reached and (source := self._source(each)):
                reached[each] = source
                names += source.imports
        return reached

    def within(self, package: str) -> list[str]:
        """Return the names of the modules in one of the project's packages, at any depth."""
        spec = _find(package) if is_projects(package) else None
        folders = spec and spec.submodule_search_locations
        return [
            f"{package}.{name}"
            for folder in folders or ()
            for path in self.python_files(folder)
            if (name := module_name(path, folder))
        ]

    def may_differ_from_imported(self, name: str) -> bool:
        """Say whether a module or its imports may have been edited since the driver ran them."""
        return any(
            _changed_at(source.path) > _IMPORTED.get(each, 0.0) and _is_new(source.path)
            for each, source in self.reached(name).items()
        )

    def _parse(self, name: str) -> ProjectModule | None:
        if not (is_projects(name) and (spec := _find(name)) and spec.has_location):
            return None
        path = os.path.abspath(spec.origin or "")
        if (data := self.read(path)) is None:
            return None
        # Python trusts bytecode if an edit kept the size and came within the second. The next
        # driver would then carry the old code's values.
        with suppress(OSError):
            if spec.cached and os.path.getmtime(spec.cached) < os.path.getmtime(path):
                os.unlink(spec.cached)
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(data)
                _drop_settings(tree)
                usage = usage_of(compile(tree, path, "exec", dont_inherit=True))
        except (SyntaxError, ValueError):  # an extension module
            return ProjectModule(path, make_key(data), [], Usage(), [])
        (body, *functions), usage.codes = usage.codes, []
        imports = [*with_packages(spec.name), *imports_in(tree, spec.parent)]
        tops = {name.partition(".")[0] for name in imports}
        if "sys.path" in usage.words and not all(map(_find, tops - set(TRAVELLING_MODULES))):
            usage.loads.add(ANY_FILE)
        usage.words.discard("sys.path")
        usage.loads.update(name[:-1] for name in imports if name.endswith(".*") and _has_all(name))
        digest = make_key(ast.dump(tree).encode(errors="surrogatepass"))
        return ProjectModule(path, digest, imports, usage, functions, body)


def note_import(function: Callable[..., Any]) -> None:
    """Remember the state of a function's file, if its module is being run at this moment."""
    scope = getattr(function, "__globals__", {})
    for frame, _ in traceback.walk_stack(None) if scope.get("__spec__") else ():
        if frame.f_globals is scope and frame.f_code.co_name == "<module>":
            _IMPORTED[scope["__name__"]] = _changed_at(scope.get("__file__") or "")
            return


def imports_in(tree: ast.AST, package: str | None) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (name for alias in node.names for name in with_packages(alias.name))
        elif isinstance(node, ast.ImportFrom):
            name = "." * node.level + (node.module or "")
            yield from _imported_names(name, tuple(a.name for a in node.names), package)


def _has_all(starred: str) -> bool:
    """Say whether `from package import *` may import modules that the package itself does not."""
    spec = _find(starred[:-2]) if is_projects(starred) else None
    is_package = spec and spec.origin and spec.submodule_search_locations
    return bool(spec and is_package and b"__all__" in (_bytes_of(spec.origin or "") or b""))


def _drop_settings(tree: ast.Module) -> None:
    """Take out the decorators that give a process its settings, but no other of that name.

    A process's resources are no part of any key.
    """
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    others = {node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    for node in tree.body:
        if isinstance(node, ast.ImportFrom) and node.module != "swath":
            others.update(alias.asname or alias.name for alias in node.names)
    ours = _DECORATORS - others
    for node in functions:
        node.decorator_list = [
            each
            for each in node.decorator_list
            if not (isinstance(each, ast.Call) and ast.unparse(each.func) in ours)
        ]


def _bytes_of(path: str) -> bytes | None:
    with suppress(OSError, ImportError):
        try:
            with open(path, "rb") as file:
                return file.read()
        except NotADirectoryError:
            return zipimporter(os.path.dirname(path)).get_data(path)
    return None


def _shown(path: str) -> bytes:
    """Return a path as it counts in a key, so that a project can be moved."""
    return os.fsencode(path.removeprefix(os.getcwd()))


def _changed_at(path: str) -> float:
    try:
        return os.stat(path).st_ctime
    except OSError:
        return 0.0


def _is_new(path: str) -> bool:
    """Say whether a file has changed since this interpreter started."""
    import psutil

    started = psutil.Process().create_time()
    if sys.platform == "linux":  # where the time of booting is cut to the second
        started += time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) - psutil.boot_time()
    return _changed_at(path) > started + _clock_ahead(os.path.dirname(path)) + _START_SECONDS


@cache
def _clock_ahead(folder: str) -> float:
    """Return how far the clock that dates a folder's files is from ours, as a server's may be."""
    for place in (os.path.join(folder, "__pycache__"), folder):
        with suppress(OSError), tempfile.TemporaryFile(dir=place) as file:
            ahead = os.fstat(file.fileno()).st_ctime - time.time()
            return ahead if abs(ahead) > _COARSE_SECONDS else 0.0
    return 0.0


def _imported_names(name: str, members: tuple[str, ...], package: str | None) -> Iterator[str]:
    """Yield the module, the packages above it, and the members that may be modules."""
    try:
        module = resolve_name(name, package)
    except ImportError:
        return
    yield from with_packages(module)
    yield from (f"{module}.{member}" for member in members)


def with_packages(module: str) -> Iterator[str]:
    """Yield the packages above a module from the top, and then the module."""
    return accumulate(module.split("."), "{}.{}".format)


def _find(name: str) -> ModuleSpec | None:
    """Find a module without importing it, since it may be heavy, or only on the nodes."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    package, _, last = name.rpartition(".")
    if not package:
        return find_spec(name) if name else None
    parent = _find(package)
    folders = list(parent.submodule_search_locations or ()) if parent else []
    places = [os.path.join(folder, last) for folder in folders]
    is_package = any(os.path.isfile(f"{place}/__init__.py") for place in places)
    if is_package or not any(map(os.path.isdir, places)):
        return PathFinder.find_spec(name, folders)
    # The finder would need the parent of a namespace package imported.
    namespace = ModuleSpec(name, None, is_package=True)
    namespace.submodule_search_locations = places
    return namespace


def is_projects(name: str) -> bool:
    top = name.partition(".")[0]
    spec = _find(top) if top != "swath" else None
    if spec is None:
        return False
    places = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())
    return any(place and not is_installed(place) for place in places)
