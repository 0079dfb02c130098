"""Python calls as bytes: what the driver sends, what a worker does with it, and what comes back.

Workers import this module, so it imports little.
"""

import io
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path, PurePath
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from swath.flow.files import File
from swath.formats import fields

Reply = tuple[bool, bytes, str]  # whether it succeeded, what it returned or raised, and a message

WORKFLOW_MODULE = "__workflow__"  # the name under which `swath run` loads its file
TRAVELLING_MODULES = ("__main__", WORKFLOW_MODULE)  # workers cannot import these
SCALARS = frozenset({int, float, str, bytes, bool, type(None)})
_LONGEST_MESSAGE = 1000


# In the driver


def pickled(value: Any, names: Mapping[File, str] | None = None) -> bytes:
    """`names` has the names of the task's inputs in its folder."""
    if _is_flat(value):
        return pickle.dumps(value, 5)
    buffer = io.BytesIO()
    pickler = _ArgumentPickler(buffer)
    pickler.names = names or {}
    pickler.dump(value)
    return buffer.getvalue()


def unpickled(data: bytes, names: Mapping[File, str] | None = None) -> Any:
    if not names:
        return pickle.loads(data)
    unpickler = _ResultUnpickler(io.BytesIO(data))
    unpickler.inputs = {name: file for file, name in names.items()}
    return unpickler.load()


class _ArgumentPickler(cloudpickle.Pickler):  # type: ignore[misc]
    names: Mapping[File, str]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, File) and value in self.names:
            return _input, (self.names[value],)
        if type(value) is CodeType:  # cloudpickle drops the file's name, which tracebacks need
            return _code, (value.co_filename, *self.dispatch_table[CodeType](value))
        if isinstance(value, type(_load_once)) and value.__module__ in TRAVELLING_MODULES:
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


class _ResultUnpickler(pickle.Unpickler):
    inputs: dict[str, File]

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self.inputs.__getitem__ if found is _input else found


def _drivers_own(module: str, name: str) -> Any:
    found: Any = sys.modules[module]
    for part in name.split("."):
        found = getattr(found, part)
    return found


# In a worker

_inputs: set[str] = set()  # of the call that is running
after_error: Callable[[BaseException], None] | None = None  # how a debugger gets its turn


def _input(name: str) -> File:
    _inputs.add(name)
    return File(os.path.join(os.getcwd(), name))


def _code(path: str, make: Callable[..., CodeType], parts: tuple[Any, ...]) -> CodeType:
    return make(*parts).replace(co_filename=path)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    """`functools.cache` pickles by name, and a worker has no module to find that in."""
    return lru_cache(**parameters)(function)


class ProcessProgram:
    """Runs the tasks of a `python` process. A body is the pickled arguments that an item gave."""

    def __init__(
        self, function: Callable[..., Any], wanting_paths: frozenset[str], keeps_value: bool
    ) -> None:
        self.function = function
        self.wanting_paths = wanting_paths
        self.keeps_value = keeps_value
        self.constants = b""  # unpickled for each task, so that none sees another's changes

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _make_findable(self.function)

    def __call__(self, body: bytes) -> Reply:
        _inputs.clear()
        try:
            arguments = pickle.loads(body)
            if self.constants:
                arguments = pickle.loads(self.constants) | arguments
            for name in self.wanting_paths & arguments.keys():
                arguments[name] = _as_paths(arguments[name])
            value = self.function(**arguments)
        except BaseException as error:
            return False, b"", _report(error)[0]
        try:
            return True, _result(value, os.getcwd()) if self.keeps_value else b"", ""
        except Exception as error:
            return False, b"", f"cannot pickle what it returned: {error}"


def run_call(body: bytes) -> Reply:
    """Runs the calls of an `Executor`."""
    try:
        function, is_stateless, arguments = fields.split(body)
        positional, named = pickle.loads(arguments)
        value = (_load_once if is_stateless else _load)(function)(*positional, **named)
        return True, _result(value), ""
    except BaseException as error:
        message, trace = _report(error)
        try:
            raised = _result(error)
        except Exception:
            raised = b""
        return False, fields.join([raised, trace.encode(errors="backslashreplace")]), message


def _load(data: bytes) -> Any:
    _make_findable(function := pickle.loads(data))
    return function


_load_once = lru_cache(16)(_load)


def _make_findable(function: Any) -> None:
    """Put what travelled with it in its module, so that `multiprocessing` can pickle that."""
    scope = getattr(function, "__globals__", {})
    if (name := scope.get("__name__")) in TRAVELLING_MODULES:
        vars(sys.modules.setdefault(name, ModuleType(name))).update(scope)


def _report(error: BaseException) -> tuple[str, str]:
    """Print its traceback, and return that after a summary."""
    from swath.flow.mistakes import users_traceback

    trace = users_traceback(error)
    print(trace, file=sys.stderr)
    if after_error:
        after_error(error)
    try:
        words = str(error)[:_LONGEST_MESSAGE]
    except Exception:
        words = ""
    return type(error).__name__ + (words and f": {words}"), trace


def _as_paths(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_as_paths, value))
    if type(value) is dict:
        return {name: _as_paths(each) for name, each in value.items()}
    return Path(value) if isinstance(value, File) else value


def _result(value: Any, folder: str | None = None) -> bytes:
    if _is_flat(value):
        return pickle.dumps(value, 5)
    buffer = io.BytesIO()
    pickler = _ResultPickler(buffer)
    pickler.folder = folder
    pickler.dump(value)
    return buffer.getvalue()


class _ResultPickler(cloudpickle.Pickler):  # type: ignore[misc]
    folder: str | None  # the task's own, which is about to be removed

    def reducer_override(self, value: Any) -> Any:
        # By name, or a reused result would bring an earlier run's copy of its class.
        if (
            isinstance(value, type)
            and value.__module__ in TRAVELLING_MODULES
            and "<locals>" not in value.__qualname__
        ):
            return _drivers_own, (value.__module__, value.__qualname__)
        if self.folder and isinstance(value, File | PurePath):
            name = os.path.relpath(value, self.folder)
            if name in _inputs:
                return _input, (name,)
            if name.partition("/")[0] != ".." and os.path.lexists(value):
                raise ValueError(
                    f"{name} is in the task's folder, which is removed. "
                    f"Declare it with output={name!r}"
                )
        return super().reducer_override(value)


def _is_flat(value: Any) -> bool:
    """Whether plain pickle will do, which is several times as fast."""
    kind = type(value)
    if kind is dict:
        return SCALARS.issuperset(map(type, value.values())) and SCALARS.issuperset(
            map(type, value)
        )
    if kind is tuple and len(value) == 2 and type(value[1]) is dict:
        return _is_flat(value[0]) and _is_flat(value[1])
    return kind in SCALARS or (kind in (list, tuple) and SCALARS.issuperset(map(type, value)))
