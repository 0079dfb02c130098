"""What a value or a function counts as in a key: the same in every run, until it changes.

A pickle would not do. It varies with hash seeds, object identity and line numbers.

The module that defines a process counts only by what the function reaches, so that editing
a decorator or a neighbour reruns nothing. The project's other modules count whole, and installed
ones by name (see `modules`).
"""

import copyreg
import functools
import sys
from collections.abc import Iterable
from hashlib import blake2b
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from swath.flow.calls import SCALARS
from swath.flow.files import File
from swath.flow.mistakes import Mistake, brief
from swath.flow.modules import Modules, names_used

_CLASS_BOOKKEEPING = {
    "__dict__",
    "__weakref__",
    "__module__",
    "__doc__",
    "__firstlineno__",
    "__slotnames__",
    "__annotations__",
    "__annotate_func__",
    "__annotations_cache__",
    "__dataclass_fields__",
    "__dataclass_params__",
    "__orig_bases__",
    "__parameters__",
    "_abc_impl",
}


class Fingerprints:
    """For one process in one run. `home` is the name of the module that defines it."""

    def __init__(self, modules: Modules, home: str) -> None:
        self.modules = modules
        self.homes = {home, "__main__"}
        self._known: dict[int, tuple[object, bytes, list[File]]] = {}

    def of(self, value: Any) -> tuple[bytes, list[File]]:
        """The files in it count only by their order here, and are returned."""
        walk = _Walk(self)
        try:
            walk.add(value)
        except RecursionError:
            raise Mistake(f"{brief(value)} is nested too deeply to be pickled.") from None
        return walk.hash.digest(), walk.files

    def of_arguments(self, arguments: dict[str, Any]) -> tuple[bytes, list[File]]:
        if SCALARS.issuperset(map(type, arguments.values())):
            try:
                return ascii(arguments).encode(), []
            except ValueError:  # an int of thousands of digits
                pass
        return self.of(arguments)

    def of_definition(self, value: type | FunctionType) -> tuple[bytes, list[File]]:
        if id(value) not in self._known:
            walk = _Walk(self, inside_definition=True)
            walk.add(value)
            self._known[id(value)] = value, walk.hash.digest(), walk.files
        return self._known[id(value)][1:]


class _Walk:
    def __init__(self, owner: Fingerprints, *, inside_definition: bool = False) -> None:
        self.hash = blake2b(digest_size=16)
        self.files: list[File] = []
        self._owner = owner
        self._inside_definition = inside_definition
        self._path: dict[int, int] = {}  # the objects that we are inside of, to end cycles
        self._defined: dict[int, int] = {}

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind is str:
            self._put(b"s", value.encode(errors="surrogatepass"))
        elif kind is bytes or kind is bytearray:
            self._put(b"b", value)
        elif kind in SCALARS or kind is complex:
            self._put(b"n", (hex(value) if kind is int else repr(value)).encode())
        elif isinstance(value, File):
            self._put(b"f", b"")
            self.files.append(value)
        elif isinstance(value, type | FunctionType):
            self._add_definition(value)
        elif id(value) in self._path:
            self._put(b"^", b"%d" % self._path[id(value)])
        else:
            self._path[id(value)] = len(self._path)
            self._add_composite(value)
            del self._path[id(value)]

    def _put(self, tag: bytes, data: bytes) -> None:
        self.hash.update(b"%b%d:" % (tag, len(data)))
        self.hash.update(data)

    def _add_all(self, tag: bytes, values: Iterable[Any]) -> None:
        self._put(tag, b"")
        for value in values:
            self.add(value)
        self._put(b")", b"")

    def _add_composite(self, value: Any) -> None:
        kind = type(value)
        if kind is list or kind is tuple:
            self._add_all(b"[" if kind is list else b"(", value)
        elif kind is dict:
            self._add_all(b"{", (each for pair in value.items() for each in pair))
        elif isinstance(value, set | frozenset):
            self._add_set(value)
        elif isinstance(value, ModuleType):
            self._put(b"m", self._owner.modules.digest(value.__name__))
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
        else:
            self._add_object(value)

    def _add_set(self, members: set[Any] | frozenset[Any]) -> None:
        walks = []
        for member in members:
            walks.append(walk := _Walk(self._owner, inside_definition=self._inside_definition))
            walk._path, walk._defined = self._path, dict(self._defined)
            walk.add(member)
        walks.sort(key=lambda walk: (walk.hash.digest(), list(map(repr, walk.files))))
        self._put(b"e", b"".join(walk.hash.digest() for walk in walks))
        self.files += (file for walk in walks for file in walk.files)

    def _add_object(self, value: Any) -> None:
        try:
            reduce = copyreg.dispatch_table.get(type(value))
            reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:
            # Either cloudpickle knows better, as with a logger's stream, or it will say why not.
            self._add_all(b"?", (type(value), _pickled_or_none(value)))
            return
        if isinstance(reduced, str):
            module = getattr(value, "__module__", None) or ""
            self._put(b"g", reduced.encode() + self._owner.modules.digest(module))
            return
        self._add_all(b"o", (*reduced[:3], *(list(each or ()) for each in reduced[3:5])))

    def _add_definition(self, value: type | FunctionType) -> None:
        module = value.__module__ or ""
        if module not in self._owner.homes and _is_importable(value):
            self._put(b"g", value.__qualname__.encode() + self._owner.modules.digest(module))
        elif not self._inside_definition:
            digest, files = self._owner.of_definition(value)
            self._put(b"d", digest)
            self.files += files
        elif id(value) in self._defined:
            self._put(b"^d", b"%d" % self._defined[id(value)])
        else:
            self._defined[id(value)] = len(self._defined)
            if isinstance(value, type):
                members = {k: v for k, v in vars(value).items() if k not in _CLASS_BOOKKEEPING}
                self._add_all(b"c", (value.__name__, value.__bases__, sorted(members.items())))
            else:
                self._add_function(value)

    def _add_function(self, function: FunctionType) -> None:
        scope, used = function.__globals__, names_used(function.__code__)
        cells = []
        for cell in function.__closure__ or ():
            try:
                cells.append(cell.cell_contents)
            except ValueError:  # not assigned yet
                cells.append(None)
        self._add_all(b"F", (function.__code__, function.__defaults__, function.__kwdefaults__))
        self.add(cells)
        for name in used.globals:
            if name in scope and name != "__name__":
                self._add_all(b"=", (name, scope[name]))
        for name in used.imports(scope.get("__package__")):
            self._put(b"m", self._owner.modules.digest(name))
        for name in used.submodules(scope):
            self._put(b"m", self._owner.modules.digest(name))

    def _add_code(self, code: CodeType) -> None:
        shape = (code.co_argcount, code.co_kwonlyargcount, code.co_varnames, code.co_freevars)
        instructions = (code.co_code, code.co_exceptiontable)
        self._add_all(b"C", (*instructions, code.co_consts, code.co_names, *shape))


def _is_importable(value: type | FunctionType | BuiltinFunctionType) -> bool:
    found: object = sys.modules.get(value.__module__ or "")
    for part in value.__qualname__.split("."):
        found = getattr(found, part, None)
    return found is value or value.__module__ == "builtins"


def _pickled_or_none(value: object) -> bytes | None:
    import cloudpickle

    if type(value).__name__.endswith("_descriptor"):  # a slot, whose pickle has its whole class
        return None
    try:
        return bytes(cloudpickle.dumps(value))
    except Exception:
        return None
