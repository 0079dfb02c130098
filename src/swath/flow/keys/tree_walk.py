"""Hashes a value or a function as a tree, for `fingerprint`.

The module that defines a process counts only by what the function reaches, so that editing a
decorator or a neighbour reruns nothing. The project's other modules count whole, and installed ones
by name (see `modules`).

Stores hold these digests, so the bytes of a value must stay as they are. A detail that only some
values have follows under the tag `+`, and only where there is one (see `definitions`).
"""

import functools
import sys
from collections.abc import Callable, Iterable
from hashlib import blake2b
from itertools import chain
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from swath.flow.calls import SCALARS, TRAVELLING_MODULES
from swath.flow.files import File
from swath.flow.keys import definitions
from swath.flow.keys.clues import (
    LOADS_ANYTHING,
    LONGEST_NAME,
    OPAQUE,
    Clue,
    Clues,
    HeldText,
    Import,
    usage_of,
)
from swath.flow.keys.definitions import Detail, is_importable
from swath.flow.keys.modules import Modules, names_used

# An object that is met again counts in full again, until that has cost this many bytes.
_MOST_REPEATED = 16 * 1024 * 1024
_BYTES_PER_OBJECT = 1000  # what a first visit adds to that, and what a walk around a cycle costs
_REPEATS_OF_DATA = 16
LEAVES = {*SCALARS, bytearray, complex}
_CONTAINERS = {list, tuple, dict}  # which spares them the slow test for a File
_BARE_CLASSES = {"SimpleNamespace", "Namespace", "_AttributeHolder"}
_TEXTS, _TYPES, _SHARING = map(int, (Detail.TEXTS, Detail.TYPES, Detail.SHARING))


class Fingerprint(NamedTuple):
    """Holds a value's digest, with the files and the clues that were met in the value."""

    digest: bytes
    files: list[File]  # which count only by their order in the digest
    clues: Clues


class WalkCache:
    """Keeps what all the walks for one process in one run share, so that code is hashed once."""

    def __init__(self, modules: Modules, function: Callable[..., Any], folder: str = "") -> None:
        """`folder` is where the tasks run, unless each has a folder of its own."""
        self.folder = folder
        self.modules = modules
        self.function = function
        self.homes = {getattr(function, "__module__", ""), *TRAVELLING_MODULES}
        self.sent_whole = cloudpickle.list_registry_pickle_by_value() - set(TRAVELLING_MODULES)
        self.names_used = functools.cache(names_used)
        self.usage_of = functools.cache(usage_of)
        self._known: dict[tuple[int, int], tuple[object, Fingerprint]] = {}

    def forget_definitions(self) -> None:
        self._known.clear()

    def of_definition(self, value: type | FunctionType, details: int) -> Fingerprint:
        if (known := self._known.get((id(value), details))) is None:
            known = value, TreeWalk(self, details, inside_definition=True).through(value)
            self._known[id(value), details] = known
        return known[1]


class Tangled(Exception):
    """The value has to count as a graph, and not as a tree."""


class TreeWalk:
    """Hashes a value as a tree, so that it makes no difference which of its parts are shared."""

    def __init__(self, cache: WalkCache, details: int, *, inside_definition: bool) -> None:
        self.hash = blake2b(digest_size=16)
        self.files: list[File] = []
        self.clues: set[Clue] = set()
        self._write: Callable[[bytes], None] = self.hash.update
        self._cache = cache
        self._in_key = cache.modules.project.in_key
        self._details = details
        self._inside_definition = inside_definition
        self._noted: set[str] = set()  # the texts that have a name
        self._names: dict[int, tuple[Any, tuple[str, ...]]] = {}  # of objects, and of their states
        self._path: dict[int, int] = {}  # the objects that we are inside of, to end cycles
        self._defined: dict[int, int] = {}
        self._named: set[int] = set()  # the functions whose names have counted
        self._seen: dict[int, Any] = {}
        self._repeats: dict[int, tuple[bytes, list[File]]] = {}
        self._repeating = False
        self._references = 0  # to the path or to definitions, whose bytes depend on the place
        self._room = _MOST_REPEATED
        self._has_sets = False

    def through(self, value: Any) -> Fingerprint:
        self.add(value)
        return Fingerprint(self.hash.digest(), self.files, frozenset(self.clues))

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind is str:
            self._put(b"s", self._in_key(value).encode(errors="surrogatepass"))
            if self._details & _TEXTS:
                self._note_text(value, "")
        elif kind is bytes or kind is bytearray:
            self._put(b"b", value)
            self._room += 0 if self._repeating else _REPEATS_OF_DATA * len(value)
            if kind is bytearray and self._details & _TYPES:
                self._put(b"+", b"")
        elif kind in SCALARS or kind is complex:
            self._put(b"n", (hex(value) if kind is int else repr(value)).encode())
        elif kind not in _CONTAINERS and isinstance(value, File):
            self._put(b"f", b"")
            self.files.append(value)
        elif isinstance(value, (type, FunctionType)):
            self._add_definition(value)
        elif (identity := id(value)) in self._path:
            self._references += 1
            self._room -= _BYTES_PER_OBJECT // 4 * self._repeating
            self._put(b"^", b"%d" % self._path[identity])
        elif identity in self._seen:
            self._add_again(value)
        else:
            self._seen[identity] = value
            self._room += 0 if self._repeating else _BYTES_PER_OBJECT
            self._path[identity] = len(self._path)
            self._add_composite(value)
            del self._path[identity]

    def _put(self, tag: bytes, data: bytes) -> None:
        self._write(b"%b%d:" % (tag, len(data)))
        self._write(data)

    def _add_all(self, tag: bytes, values: Iterable[Any]) -> None:
        self._write(tag + b"0:")
        for value in values:
            self.add(value)
        self._write(b")0:")

    def _add_extras(self, extras: Iterable[Any]) -> None:
        if extras := list(extras):
            self._add_all(b"+", extras)

    def _note_names(self, pairs: Iterable[tuple[Any, Any]], owners: tuple[str, ...] = ()) -> None:
        """Note the names that code has for these values."""
        for name, value in pairs:
            if type(value) is FunctionType and value.__name__ == name:
                self._named.add(id(value))
            elif self._details & _TEXTS and isinstance(name, str):
                if type(value) not in LEAVES and type(value) not in _CONTAINERS:
                    self._names[id(value)] = value, (*self._names_of(value), *owners, name)
                for each in value if type(value) in (list, tuple, set, frozenset) else [value]:
                    self._note_text(each, name, owners)

    def _names_of(self, value: object) -> tuple[str, ...]:
        return self._names.get(id(value), (None, ()))[1]

    def _is_users(self, kind: type) -> bool:
        """Say whether all the methods of a class are in the project, if it has any."""
        return all(
            each.__module__ in self._cache.homes or self._cache.modules.reached(each.__module__)
            for each in kind.__mro__[:-1]
            if each.__name__ not in _BARE_CLASSES
        )

    def _note_text(self, value: object, name: str, owners: tuple[str, ...] = ()) -> None:
        if self._cache.folder and isinstance(value, PurePath):
            value = PurePath(self._cache.folder, value)
        is_path = isinstance(value, PurePath) and value.is_absolute()
        if not isinstance(value, str | PurePath) or not 0 < len(text := str(value)) <= LONGEST_NAME:
            return
        if name or text not in self._noted:
            self.clues.add(HeldText(text, name, is_path, owners))
        if name:
            self._noted.add(text)

    def _add_again(self, value: Any) -> None:
        """Add the bytes of its second visit, or walk it once more if they depend on the place."""
        sees_sharing = self._details & _SHARING and not self._inside_definition
        if sees_sharing and definitions.is_mutable(value):
            raise Tangled
        if repeat := self._repeats.get(id(value)):
            data, files = repeat
            self.files += files
            self._room -= len(data) + _BYTES_PER_OBJECT // 10 * len(files)
        else:
            outer = self._write, self._repeating
            references, first_file, buffer = self._references, len(self.files), bytearray()
            self._write, self._repeating = buffer.extend, True
            self._path[id(value)] = len(self._path)
            self._add_composite(value)
            del self._path[id(value)]
            self._write, self._repeating = outer
            data = bytes(buffer)
            if references == self._references:
                self._repeats[id(value)] = data, self.files[first_file:]
            else:
                self._room -= _BYTES_PER_OBJECT + len(data)
        if self._room < 0:
            raise Tangled
        self._write(data)

    def _add_composite(self, value: Any) -> None:
        kind = type(value)
        if kind is list or kind is tuple:
            self._add_all(b"[" if kind is list else b"(", value)
        elif kind is dict:
            if self._details & _TEXTS:
                self._note_names(value.items(), self._names_of(value))
            self._add_all(b"{", chain.from_iterable(value.items()))
        elif isinstance(value, set | frozenset):
            self._add_set(value)
            self._add_extras(self._set_extras(value))
        elif isinstance(value, ModuleType):
            self._add_module(value)
        elif kind is CodeType:
            self._add_code(value)
        elif kind is staticmethod or kind is classmethod:
            self._add_all(b"w", (kind, value.__func__))
        elif kind is property:
            self._add_all(b"p", (value.fget, value.fset, value.fdel))
        elif kind is functools.cached_property:
            self._add_all(b"p", (value.func,))
        elif callable(value) and hasattr(value, "__wrapped__"):  # such as functools.cache
            self._add_all(b"w", (kind, value.__wrapped__))
            self._add_extras(filter(None, [definitions.wrapper_state(value)]))
            self._note_import(value)
        else:
            self._add_object(value)

    def _add_set(self, members: set[Any] | frozenset[Any]) -> None:
        outer = self._write, self.files, self._defined
        found = []
        for member in members:
            own = blake2b(digest_size=16)
            self._write, self.files, self._defined = own.update, [], dict(outer[2])
            self.add(member)
            found.append((own.digest(), self.files))
        self._write, self.files, self._defined = outer
        found.sort(key=lambda each: (each[0], list(map(repr, each[1]))))
        self._put(b"e", b"".join(digest for digest, _ in found))
        self.files += (file for _, files in found for file in files)
        self._has_sets = True

    def _set_extras(self, value: set[Any] | frozenset[Any]) -> list[Any]:
        if type(value) not in (set, frozenset):
            return [type(value), value.__getstate__()]
        return [frozenset] if type(value) is frozenset and self._details & _TYPES else []

    def _add_module(self, module: ModuleType) -> None:
        name = module.__name__
        self._add_import(b"m", b"", name)
        if name not in sys.modules or self._is_sent_whole(name):
            members = vars(module).items()
            self._add_extras([{n: each for n, each in members if not n.startswith("__")}])

    def _add_import(self, tag: bytes, member: bytes, module: str) -> None:
        self._put(tag, member + self._cache.modules.digest(module))
        self.clues.add(Import(module, True))

    def _note_import(self, value: Any) -> None:
        if is_importable(value) and value.__module__ not in TRAVELLING_MODULES:
            self.clues.add(Import(value.__module__, False))

    def _is_sent_whole(self, module: str) -> bool:
        sent = self._cache.sent_whole
        return bool(sent) and any(f"{module}.".startswith(f"{each}.") for each in sent)

    def _add_object(self, value: Any) -> None:
        reduced = definitions.reduce(value)
        if reduced is None:
            self._add_irreducible(value)
        elif isinstance(reduced, str):
            self._add_import(b"g", reduced.encode(), getattr(value, "__module__", None) or "")
        else:
            items = [list(each or ()) for each in reduced[3:5]]
            details, in_key = self._details, self._in_key
            if isinstance(value, PurePath):
                if (text := in_key(str(value))) != str(value):
                    reduced = reduced[0], PurePath(text).__reduce__()[1], *reduced[2:]
                self._in_key = str  # as Python 3.13 gives the whole text
                self._note_text(value, "")
                self._details &= ~_TEXTS  # its parts name nothing by themselves
            elif details & _TEXTS:
                self._note_names(chain(*items[1:]))
                for state in reduced[2:3] if self._is_users(type(value)) else ():
                    self._names[id(state)] = state, self._names_of(value)
            self._add_all(b"o", (*reduced[:3], *items, *filter(None, reduced[5:])))
            self._details, self._in_key = details, in_key

    def _add_irreducible(self, value: Any) -> None:
        """Add an object that pickle refuses. Cloudpickle knows better, or will say why not."""
        kind = type(value)
        if kind.__name__.endswith("_descriptor"):  # a slot, whose pickle has its whole class
            self._add_all(b"?", (kind, None))
            return
        try:
            pickled = bytes(cloudpickle.dumps(value))
        except Exception:
            self._add_all(b"?", (kind, None))
            self.clues.add(OPAQUE)
            return
        special = cloudpickle.Pickler.dispatch_table.get(kind)
        contents = special(value)[1] if special else ()
        if self._is_plain(contents):
            self._add_all(b"?", (kind, pickled))
        else:
            self._add_all(b"+", (kind, contents))

    def _is_plain(self, value: Any) -> bool:
        """Say whether a value's pickle says all about it, and is the same in every run."""
        walk = TreeWalk(self._cache, self._details, inside_definition=True)
        walk._path = dict(self._path)
        walk._defined = dict(self._defined)
        walk.add(value)
        self.clues |= walk.clues
        modules = (each.module for each in walk.clues if isinstance(each, Import))
        has_code = walk._references or any(map(self._cache.modules.reached, modules))
        return not (has_code or walk.files or walk._has_sets)

    def _add_definition(self, value: type | FunctionType) -> None:
        module = value.__module__ or ""
        if module not in self._cache.homes and is_importable(value):
            self._add_import(b"g", value.__qualname__.encode(), module)
            if not self._is_sent_whole(module):
                return
        if not self._inside_definition:
            found = self._cache.of_definition(value, self._details)
            self._put(b"d", found.digest)
            self.files += found.files
            self.clues |= found.clues
        else:
            self._add_local_definition(value)

    def _add_local_definition(self, value: type | FunctionType) -> None:
        self._references += 1
        if id(value) in self._defined:
            self._put(b"^d", b"%d" % self._defined[id(value)])
        else:
            self._defined[id(value)] = len(self._defined)
            if isinstance(value, type):
                self._add_class(value)
            else:
                self._add_function(value)

    def _add_class(self, kind: type) -> None:
        members = sorted(definitions.class_members(kind).items())
        self._note_names(members)
        self._add_all(b"c", (kind.__name__, kind.__bases__, members))
        self._add_extras(definitions.class_extras(kind, self._details))
        self._note_import(kind)

    def _add_function(self, function: FunctionType) -> None:
        code, scope = function.__code__, function.__globals__
        used = self._cache.names_used(code)
        cells = []
        for cell in function.__closure__ or ():
            try:
                cells.append(cell.cell_contents)
            except ValueError:  # not assigned yet
                cells.append(None)
        named = {n: scope[n] for n in used.globals if n in scope and n != "__name__"}
        held = [*named.items(), *zip(code.co_freevars, cells, strict=True)]
        self._note_names(held)
        self._add_all(b"F", (code, function.__defaults__, function.__kwdefaults__))
        self.add(cells)
        for name, each in named.items():
            self._add_all(b"=", (name, each))
        submodules = list(used.submodules(named.values()))
        for name in (*used.imports(scope.get("__package__")), *submodules):
            self._add_import(b"m", b"", name)
        for name in used.submodules([*cells, *(function.__defaults__ or ())]):
            if name not in submodules:
                self._add_import(b"+", b"", name)
        self._add_extras(definitions.function_attributes(function, cells).items())
        self._note_import(function)
        if definitions.is_standard(code):
            return
        self.clues.add(self._cache.usage_of(code))
        if any(definitions.is_renamed_loader(name, each) for name, each in held):
            self.clues.add(LOADS_ANYTHING)
        if function is not self._cache.function or id(function) in map(id, named.values()):
            self._add_extras(definitions.function_details(function, self._details))
            if self._details & Detail.NAMES and id(function) not in self._named:
                self._add_extras([function.__name__])

    def _add_code(self, code: CodeType) -> None:
        shape = (code.co_argcount, code.co_kwonlyargcount, code.co_varnames, code.co_freevars)
        instructions = (code.co_code, code.co_exceptiontable)
        details, self._details = self._details, 0  # its constants are as its text has them
        self._add_all(b"C", (*instructions, code.co_consts, code.co_names, *shape))
        self._details = details
        is_own = code is getattr(self._cache.function, "__code__", None)  # which takes no *name
        if not is_own and definitions.has_unusual_star(code):
            self._put(b"+", b"*")
