"""Turns Python calls into bytes in the driver, makes them in a worker, and sends results back.

Workers import this module, so it imports little. Stored pickles name what it defines.
"""

import io
import os
import pickle
import struct
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from operator import attrgetter
from pathlib import Path, PurePath
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from swath.flow.files import File, Names, map_files
from swath.flow.workers import kept_globals, pools
from swath.flow.workers.bodies import guard_inputs, run_body
from swath.formats import fields

Reply = tuple[bool, bytes, str]  # whether it succeeded, what it returned or raised, and a message
Values = Mapping[bytes, bytes]  # the pickles of large values that tasks share, by name

SPLIT_MARK = b"S"  # starts a body that needs such values, as no pickle does
WORKFLOW_MODULE = "__workflow__"  # the name under which `swath run` loads its file
TRAVELLING_MODULES = ("__main__", WORKFLOW_MODULE)  # workers cannot import these
SCALARS = frozenset({int, float, str, bytes, bool, type(None)})
_LONGEST_MESSAGE = 1000
_CALL = struct.Struct("<I3Q")  # how `fields.join` begins the body of an executor's call
NO_VALUES: Values = {}


# In the driver


def pickled(value: Any, names: Names | None = None) -> bytes:
    """Pickle a value for a worker. `names` has the names of the task's inputs in its folder."""
    if _is_flat(value):
        return pickle.dumps(value, 5)
    buffer = io.BytesIO()
    ArgumentPickler(buffer, names).dump(value)
    return buffer.getvalue()


def unpickled(data: bytes, names: Names | None = None) -> Any:
    if not names:
        return pickle.loads(data)
    unpickler = _ResultUnpickler(io.BytesIO(data))
    unpickler.inputs = {name: file for file, name in names.items()}
    return unpickler.load()


class ArgumentPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles inputs by their names in the task's folder, and the workflow's own code whole."""

    def __init__(self, file: Any, names: Names | None, protocol: int = 5) -> None:
        super().__init__(file, protocol)
        self._names = names or {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, File) and value in self._names:
            return _input, (self._names[value],)
        if type(value) is CodeType:  # cloudpickle drops the file's name, which tracebacks need
            return _code, (value.co_filename, *self.dispatch_table[CodeType](value))
        is_cache = isinstance(value, type(_load_once))
        is_definition = is_cache or isinstance(value, type | FunctionType)
        if not is_definition or value.__module__ not in TRAVELLING_MODULES:
            return super().reducer_override(value)
        if is_cache:
            reduced: Any = _cached, (value.__wrapped__, value.cache_parameters())
        else:
            reduced = super().reducer_override(value)
            if type(value) is FunctionType and reduced is not NotImplemented:
                reduced = *reduced[:-1], partial(kept_globals.set_up, reduced[-1])
        module, name = value.__module__, value.__qualname__
        if reduced is NotImplemented or getattr(sys.modules.get(module), name, None) is not value:
            return reduced
        make, parts, *rest = reduced
        return pools.define, (module, name, make, parts), *rest


class _ResultUnpickler(pickle.Unpickler):
    """Loads a result, in which each input that the task returned is the driver's `File` again."""

    inputs: dict[str, File]

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self.inputs.__getitem__ if found is _input else found


def _drivers_own(module: str, name: str) -> Any:
    return attrgetter(name)(sys.modules[module])


# In a worker

_pid = os.getpid()
_inputs: set[str] = set()  # of the call that is running
_after_error: Callable[[BaseException], None] | None = None  # how a debugger gets its turn


def _input(name: str) -> File:
    _inputs.add(name)
    return File(os.path.join(os.getcwd(), name))


def _code(path: str, make: Callable[..., CodeType], parts: tuple[Any, ...]) -> CodeType:
    return make(*parts).replace(co_filename=path)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    """Wrap a function in a cache again. A cache pickles by a name that a worker cannot find."""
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
        _publish_scope(self.function)
        pools.keep_definitions()

    def __call__(self, body: bytes, values: Values = NO_VALUES) -> Reply:
        _inputs.clear()
        try:
            arguments = pools.load_call(self._arguments, body, values)
            for name in self.wanting_paths:
                if name in arguments:
                    arguments[name] = map_files(arguments[name], Path)
            if not self.keeps_value:  # so it has outputs
                guard_inputs(_inputs)
            value = run_body(self.function, (), arguments)
        except BaseException as error:
            return False, b"", report(error)[0]
        try:
            return True, _result(value, in_scratch=True) if self.keeps_value else b"", ""
        except Exception as error:
            return False, b"", f"cannot pickle what it returned: {error}"

    def _arguments(self, body: bytes, values: Values) -> Any:
        """Unpickle a task's arguments. The constants come first, also in a split body."""
        if not body.startswith(SPLIT_MARK):
            arguments = pickle.loads(body)
            return pickle.loads(self.constants) | arguments if self.constants else arguments
        arguments = pickle.loads(self.constants) if self.constants else {}
        for each in _load_split(body, values):
            arguments |= each
        return arguments


class StoredProgram:
    """Stands for a `ProcessProgram` that is so large that it is stored as a shared value."""

    def __init__(self, name: bytes) -> None:
        self._name = name
        self._program: ProcessProgram | None = None

    def __call__(self, body: bytes, values: Values) -> Reply:
        try:
            program = self._loaded(values)
        except Exception as error:
            return False, b"", report(error)[0]
        return program(body, values)

    def _arguments(self, body: bytes, values: Values) -> Any:
        return self._loaded(values)._arguments(body, values)

    def _loaded(self, values: Values) -> ProcessProgram:
        from swath.flow.workers.shared_values import checked

        self._program = self._program or pickle.loads(checked(self._name, values))
        return self._program


def run_call(body: bytes, values: Values = NO_VALUES) -> Reply:
    """Make one call of an `Executor`."""
    try:
        value = run_body(*pools.load_call(_function_and_arguments, body, values))
        return True, _result(value), ""
    except BaseException as error:
        message, trace = report(error)
        try:
            raised = _result(error)
        except Exception:
            raised = b""
        return False, fields.join([raised, trace.encode(errors="backslashreplace")]), message


def make_call(request: str, *, post_mortem: bool) -> int:
    """For `swath debug`, make the call in a file: a program, a body, and shared values by name."""
    import pdb

    program, body, *values = fields.split(Path(request).read_bytes())
    raised = []

    def note(error: BaseException) -> None:
        raised.append(error)
        if post_mortem:
            pdb.post_mortem(error.__traceback__)

    global _after_error
    _after_error = note
    loaded = pickle.loads(program)
    pools.hand_down_program(program)
    succeeded, _, message = loaded(body, dict(zip(values[::2], values[1::2], strict=True)))
    if not (succeeded or raised):
        print(message, file=sys.stderr)
    return 0 if succeeded else 1


def _function_and_arguments(body: bytes, values: Values) -> Any:
    _, function_bytes, is_stateless, _ = _CALL.unpack_from(body)
    function = body[_CALL.size : _CALL.size + function_bytes]
    arguments = body[_CALL.size + function_bytes + is_stateless :]
    if not function:
        return _load_split(arguments, values)[0]
    if function.startswith(SPLIT_MARK):
        from swath.flow.workers.shared_values import checked

        function = checked(function[len(SPLIT_MARK) :], values)
    loaded = pools.recall(*_load_once(function)) if is_stateless else _load(function)
    if arguments.startswith(SPLIT_MARK):
        return loaded, *_load_split(arguments, values)[0]
    return loaded, *pickle.loads(arguments)


def _load_split(body: bytes, values: Values) -> list[Any]:
    from swath.flow.workers.shared_values import load_split

    return load_split(body[len(SPLIT_MARK) :], values, _inputs)


@lru_cache(16)
def _load_once(data: bytes) -> tuple[Any, list[pools.NamedValue]]:
    return pools.remember(_load, data)


def _load(data: bytes) -> Any:
    _publish_scope(function := pickle.loads(data))
    return function


def _publish_scope(function: Any) -> None:
    """Put the globals that travelled with it in its module, as its script would have them."""
    scope = getattr(function, "__globals__", {})
    if (name := scope.get("__name__")) in TRAVELLING_MODULES:
        pools.publish_scope(name, scope)


def report(error: BaseException) -> tuple[str, str]:
    """Print its traceback, and return that after a summary."""
    from swath.flow.mistakes import users_traceback

    if isinstance(error, SystemExit) and os.getpid() != _pid:
        raise error  # a child that the call forked ends as it would in a script
    trace = users_traceback(error)
    with suppress(OSError, ValueError):  # the call may have closed it
        print(trace, file=sys.stderr)
    if _after_error:
        _after_error(error)
    try:
        words = str(error)[:_LONGEST_MESSAGE]
    except Exception:
        words = ""
    return type(error).__name__ + (words and f": {words}"), trace


def _result(value: Any, *, in_scratch: bool = False) -> bytes:
    if type(value) in SCALARS or _is_flat(value):
        return pickle.dumps(value, 5)
    buffer = io.BytesIO()
    pickler = _ResultPickler(buffer)
    pickler.folder = os.getcwd() if in_scratch else None
    pickler.dump(value)
    return buffer.getvalue()


class _ResultPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles a result, and refuses a path into the task's folder unless that is an input."""

    folder: str | None  # the task's own, which is about to be removed

    def reducer_override(self, value: Any) -> Any:
        # By name, or a reused result would bring an earlier run's copy of its class.
        is_workflows = isinstance(value, type) and value.__module__ in TRAVELLING_MODULES
        if is_workflows and "<locals>" not in value.__qualname__:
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
    """Say whether plain pickle will do, which is several times as fast."""
    kind = type(value)
    if kind is dict:
        has_flat_values = SCALARS.issuperset(map(type, value.values()))
        return has_flat_values and SCALARS.issuperset(map(type, value))
    if kind is tuple and len(value) == 2 and type(value[1]) is dict:
        return _is_flat(value[0]) and _is_flat(value[1])
    return kind in SCALARS or (kind in (list, tuple) and SCALARS.issuperset(map(type, value)))
