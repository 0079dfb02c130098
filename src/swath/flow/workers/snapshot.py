"""Has a worker run the project's modules as they were when its tasks' keys were taken.

Their sources travel inside the pickle of the program. Workers import this, so it stays small.
"""

import io
import linecache
import marshal
import os
import pickle
import sys
import zlib
from collections.abc import Callable, Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from types import CodeType
from typing import Any, NamedTuple

EDITED = "has changed since the run began. Run again to use it as it is now."
IS_DEBUG_TASK = "SWATH_DEBUG_TASK"  # set by `swath debug`, which runs the files as they are


class Snapshot(NamedTuple):
    """Holds the project's code as it was when a task's key was taken."""

    paths: dict[str, str]  # of modules, by name
    sources: dict[str, bytes]  # by path
    checksums: dict[str, int]  # by path, of files that do not travel and can only be checked
    guards_reading: bool  # the code may read a source as a plain file, and run that


def with_snapshot(program: bytes, snapshot: Snapshot) -> bytes:
    """Return a pickle that puts the snapshot in place, and then loads the program's pickle."""
    packed = _packed(snapshot)
    return pickle.dumps(_CallOnLoad(_load, packed, program), 5) if packed else program


def arguments_with_snapshot(arguments: dict[str, Any], snapshot: Snapshot) -> dict[Any, Any]:
    """Return the arguments, with a first name that puts the snapshot in place as it is loaded."""
    if not (packed := _packed(snapshot)):
        return arguments
    (name, value), *others = arguments.items()
    return dict([(_CallOnLoad(_load, packed, pickle.dumps(name)), value), *others])


def _packed(snapshot: Snapshot) -> bytes:
    is_empty = not (snapshot.sources or snapshot.checksums)
    return b"" if is_empty else zlib.compress(marshal.dumps(tuple(snapshot)), 1)


class _CallOnLoad:
    """Makes a call when it is unpickled, and is replaced by the result."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


# In a worker

_installed: set[bytes] = set()
_paths: dict[str, str] = {}
_sources: dict[str, bytes] = {}
_checksums: dict[str, int] = {}
_file_names: set[str] = set()  # of all those, to spare all other files a look at their links
_guarded: list[bool] = []
_own_get_code, _own_open_code = SourceFileLoader.get_code, io.open_code


def _load(packed: bytes, data: bytes) -> Any:
    if packed not in _installed:
        _install(Snapshot(*marshal.loads(zlib.decompress(packed))))
        _installed.add(packed)
    return pickle.loads(data)


def _install(snapshot: Snapshot) -> None:
    if not _installed:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder())
        SourceFileLoader.get_code = _get_code  # type: ignore[method-assign, assignment]
        io.open_code = _open_code  # for runpy
    _paths.update(snapshot.paths)
    _sources.update(snapshot.sources)
    _checksums.update(snapshot.checksums)
    if IS_DEBUG_TASK in os.environ:
        return
    _file_names.update(map(os.path.basename, (*_sources, *_checksums)))
    if snapshot.guards_reading and not _guarded:
        _guarded.append(True)
        sys.addaudithook(_refuse_edited)


def _source_at(path: str) -> bytes | None:
    """Return what a file held, if it counts in the key. Raises OSError if that is lost."""
    if os.path.basename(path) not in _file_names:
        return None
    for each in (os.path.abspath(path), os.path.realpath(path)):
        if each in _sources:
            return _sources[each]
        if each in _checksums:
            if zlib.crc32(data := _read(path)) != _checksums[each]:
                raise _edited(path)
            return data
    return None


class _Finder:
    """Finds a module whose file has gone, or lies elsewhere on this node."""

    def find_spec(
        self, name: str, folders: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if (path := _paths.get(name)) is None:
            return None
        found = PathFinder.find_spec(name, folders)
        if path in _checksums:
            if found and isinstance(found.loader, ExtensionFileLoader):
                _source_at(found.loader.path)
            return found
        if found and found.origin:
            if os.path.exists(path):
                return found
            loader: Any = found.loader
            if loader.get_data(found.origin) == _sources[path]:  # in an archive, say
                return found
            _sources[found.origin], path = _sources[path], found.origin
        _file_names.add(os.path.basename(path))
        return spec_from_file_location(name, path, loader=SourceFileLoader(name, path))


def _get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
    if (source := _source_at(loader.path)) is None:
        return _own_get_code(loader, name)
    code = loader.source_to_code(source, loader.path)
    lines = decode_source(source).splitlines(keepends=True)
    linecache.cache[loader.path] = len(source), None, lines, loader.path  # for tracebacks
    return code


def _open_code(path: str) -> Any:
    return _own_open_code(path) if (source := _source_at(path)) is None else io.BytesIO(source)


def _refuse_edited(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not isinstance(arguments[0], str | os.PathLike):
        return
    path, mode, _ = arguments
    source = _source_at(os.fsdecode(path)) if mode == "r" else None
    if source is not None and _read(path) != source:
        raise _edited(path)


def _read(path: str) -> bytes:
    with open(os.open(path, os.O_RDONLY), "rb") as file:  # with no mode, so the guard passes it
        return file.read()


def _edited(path: str) -> OSError:
    return OSError(f"{path} {EDITED}")
