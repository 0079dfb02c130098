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


class Snapshot(NamedTuple):
    paths: dict[str, str]  # of modules, by name
    sources: dict[str, bytes]  # by path
    checksums: dict[str, int]  # by path, of compiled modules, which can only be checked
    guards_reading: bool  # the code may read a source as a plain file, and run that


def with_snapshot(data: bytes, snapshot: Snapshot) -> bytes:
    """Return a pickle that puts the snapshot in place, and then loads the pickle `data`."""
    if not (snapshot.sources or snapshot.checksums):
        return data
    return pickle.dumps(_Call(_load, zlib.compress(marshal.dumps(tuple(snapshot)), 1), data), 5)


class _Call:
    """Is called when it is unpickled."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


# In a worker

_installed: list[bytes] = []
_paths: dict[str, str] = {}
_sources: dict[str, bytes] = {}
_checksums: dict[str, int] = {}
_file_names: set[str] = set()  # of the sources, to spare all other files a look at their links
_guarded: list[bool] = []
_own_get_code, _own_open_code = SourceFileLoader.get_code, io.open_code


def _load(packed: bytes, data: bytes) -> Any:
    _install(packed)
    return pickle.loads(data)


def _install(packed: bytes) -> None:
    if packed in _installed:
        return
    from multiprocessing import current_process

    if not _installed:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder())
        SourceFileLoader.get_code = _get_code  # type: ignore[method-assign, assignment]
        io.open_code = _open_code  # for runpy
    _installed.append(packed)
    # A child that is spawned unpickles these settings before it imports its work.
    settings = current_process()._config  # type: ignore[attr-defined]
    settings["swath"] = [_Call(_install, each) for each in _installed]
    snapshot = Snapshot(*marshal.loads(zlib.decompress(packed)))
    _paths.update(snapshot.paths)
    _checksums.update(snapshot.checksums)
    for path, source in snapshot.sources.items():
        _keep(path, source)
    if snapshot.guards_reading and not _guarded:
        _guarded.append(True)
        sys.addaudithook(_refuse_edited)


def _keep(path: str, source: bytes) -> None:
    _sources[path] = source
    _file_names.add(os.path.basename(path))


def _source_at(path: str) -> bytes | None:
    if os.path.basename(path) not in _file_names:
        return None
    return _sources.get(os.path.abspath(path), _sources.get(os.path.realpath(path)))


class _Finder:
    """Finds a module whose file has gone, or lies elsewhere on this node."""

    def find_spec(
        self, name: str, folders: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if (path := _paths.get(name)) is None:
            return None
        found = PathFinder.find_spec(name, folders)
        if path in _checksums:
            loader = found and found.loader
            if isinstance(loader, ExtensionFileLoader) and (
                zlib.crc32(loader.get_data(loader.path)) != _checksums[path]
            ):
                raise ImportError(_edited(path))
            return found
        if found and found.origin:
            if os.path.exists(path):
                return found
            _keep(found.origin, _sources[path])
            path = found.origin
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
    if mode == "r" and (source := _source_at(os.fsdecode(path))) is not None:
        with open(os.open(path, os.O_RDONLY), "rb") as file:  # which has no mode, so passes
            if file.read() != source:
                raise OSError(_edited(path))


def _edited(path: str) -> str:
    return f"{path} has changed since the run began. Run again to use it as it is now."
