"""Turns the calls of one `Executor` into tasks, with its settings and its initializer."""

import inspect
import os
import pickle
import struct
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from swath.executor.callables import Callables, PickledFunction
from swath.flow import calls
from swath.flow.binding import Check, Requests
from swath.flow.calls import SCALARS
from swath.flow.mistakes import brief
from swath.flow.specs.sharing import LARGE_BYTES, Sharing
from swath.flow.workers.call_program import CallProgram
from swath.flow.workers.shared_values import name_of
from swath.flow.workers.snapshot import Snapshot, with_snapshot
from swath.flow.workflow_run import WorkflowRun
from swath.formats import fields, spec
from swath.formats.manifest import Kind
from swath.model.conda import read_conda
from swath.model.configuration import Configuration
from swath.model.errors import say
from swath.model.resources import Resources
from swath.model.tasks import ProcessInfo, StoredFiles

if TYPE_CHECKING:
    from swath.executor.keys import CallKeys, Keyed

_CALL_FRONT = struct.Struct("<IQQQ")  # how `fields.join` begins three fields
_NO_SNAPSHOT = Snapshot({}, {}, {}, False)


class Call(NamedTuple):
    """Holds what is kept of a call until it has ended. Most calls share one."""

    process: ProcessInfo
    resources: tuple[Resources, ...]
    key: bytes  # empty unless it is cached
    check: Check | None
    values: dict[str, Any]  # for the check
    is_plain: bool = False  # its result needs only to be unpickled


class Workers(NamedTuple):
    """Says how an executor's workers begin and end."""

    initializer: bytes  # pickled with its arguments, or empty
    most_calls: int | None
    keyed: "Keyed | None" = None  # the initializer, if calls are cached


class SharedByMakers:
    """Holds what all the executors of one run have in common, each part made when first needed."""

    def __init__(
        self, configuration: Configuration, folder: str, files: Callable[[], StoredFiles]
    ) -> None:
        self.callables = Callables()
        self.sharing = cache(lambda: Sharing(files()))
        self.keys: CallKeys | None = None
        self._configuration = configuration
        self._folder = folder
        self._files = files
        self._numbers = count(1)

    def new_process_name(self) -> str:
        number = next(self._numbers)
        return "call" if number == 1 else f"call-{number}"

    def open_keys(self) -> "CallKeys":
        from swath.executor.keys import CallKeys

        if not self.keys:
            run = WorkflowRun(self._configuration, self._folder, self._files(), say, reuse=True)
            self.keys = CallKeys(run, self._folder)
        return self.keys


class TaskMaker:
    """Pickles calls with the values that they have now. Any thread may use it."""

    def __init__(
        self, shared: SharedByMakers, configuration: Configuration, workers: Workers, caches: bool
    ) -> None:
        self.configuration = configuration
        self.workers = workers
        self.caches = caches
        self._shared = shared
        self._settings = settings = configuration.settings
        self.conda = read_conda(settings, for_calls=True)
        self._keys = shared.open_keys() if caches else None
        self._requests = Requests(settings, configuration.rules)
        self.fixed_resources = self._requests.fixed
        self._check = Check(settings.check) if callable(settings.check) else None
        self._check_command = settings.check_command.encode()
        has_more = caches or settings.check or workers.initializer
        self._is_plain = bool(self.fixed_resources) and not has_more
        self._processes: dict[tuple[object, ...], ProcessInfo] = {}

    def call(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], awaited_at: float
    ) -> tuple[Call, bytes]:
        """Return a call, and the spec of its task."""
        pickled = self._shared.callables.pickled(function)
        if self.workers.initializer:  # each call needs the globals as the last one has left them
            pickled = pickled._replace(stateless=False)
        elif self._is_plain and not kwargs and (encoded := _quick_spec(pickled, args)):
            return self._plain_call, encoded
        arguments = calls.pickled((args, kwargs))
        key, check_command = b"", self._check_command
        if self._keys:
            keyed = self._keys.of(
                function, args, kwargs, pickled.data, self._settings, self.conda, awaited_at
            )
            key, snapshot, guard = keyed.after(self.workers.keyed) if self.workers.keyed else keyed
            process = self._process_with(snapshot)
            check_command = os.fsencode(guard) + check_command
        else:
            process = self._plain_call.process
        items: list[spec.Item] = []
        parts = [pickled.data, b"1" * pickled.stateless, arguments]
        if len(pickled.data) >= LARGE_BYTES or len(arguments) >= LARGE_BYTES:
            parts, items = self._with_shared_values(function, pickled, (args, kwargs), arguments)
        items += self._program[1]
        label = b"%b(%b)" % (pickled.name, _show(args, kwargs).encode(errors="backslashreplace"))
        encoded = spec.encode(spec.Spec(label, fields.join(parts), check_command, items))
        resources = self.fixed_resources
        if resources and not (key or self._check):
            return self._plain_call, encoded
        values = _by_name(function, args, kwargs) if self._check or not resources else {}
        resources = resources or self._requests.of(values)
        return Call(process, resources, key, self._check, values if self._check else {}), encoded

    def never_varies(self, function: Any) -> bool:
        """Say whether a function's pickle is the same whenever it is taken."""
        return self._is_plain and self._shared.callables.is_alone(function)

    def plain_calls(
        self, function: Any, rows: Sequence[tuple[Any, ...]]
    ) -> tuple[Call, list[bytes]] | None:
        """Return a call and its specs, if these arguments are all so simple as to need no more."""
        if not self._is_plain:
            return None
        pickled = self._shared.callables.pickled(function)
        specs = [_quick_spec(pickled, args) for args in rows]
        return (self._plain_call, specs) if all(specs) else None

    @cached_property
    def _program(self) -> tuple[bytes, list[spec.Item]]:
        """Return what a worker loads once, and the stored value that this names, if any."""
        initializer, most_calls, _ = self.workers
        if not (initializer or most_calls):
            return calls.pickled(calls.run_call), []
        items = []
        if len(initializer) > spec.PACKED_BYTES:  # or every array would hold a copy
            items.append(self._shared.sharing().keep(initializer, name := name_of(initializer)))
            initializer = calls.SPLIT_MARK + name
        return calls.pickled(CallProgram(initializer, most_calls)), items

    @cached_property
    def _plain_call(self) -> Call:
        return Call(
            self._process_with(_NO_SNAPSHOT),
            self.fixed_resources,
            b"",
            None,
            {},
            not self._settings.echo,
        )

    def _process_with(self, snapshot: Snapshot) -> ProcessInfo:
        """Return a process for each state of the modules, since a worker imports them only once."""
        identity = (*(frozenset(each.items()) for each in snapshot[:3]), snapshot.guards_reading)
        if identity not in self._processes:
            name = self._shared.new_process_name()
            program = with_snapshot(self._program[0], snapshot)
            process = ProcessInfo(
                name,
                self._settings,
                Kind.CALL,
                program=program,
                cancellable=True,
                conda=self.conda,
                requests_vary=not self.fixed_resources,
            )
            self._processes.setdefault(identity, process)
        return self._processes[identity]

    def _with_shared_values(
        self, function: Any, pickled: PickledFunction, given: tuple[Any, Any], arguments: bytes
    ) -> tuple[list[bytes], list[spec.Item]]:
        """Return the fields of a large call's body, and the stored values that they name."""
        sharing, data, values = self._shared.sharing(), pickled.data, []
        if len(data) >= LARGE_BYTES:
            if item := pickled.stateless and sharing.whole_function(data):
                data, values = calls.SPLIT_MARK + item.name.encode(), [item]
            elif (split := sharing.split((function, *given), None, {})).values:
                whole, values = sharing.join([split])
                return [b"", b"", whole], values
            else:
                return [data, b"1" * pickled.stateless, arguments], []
        arguments, more = sharing.join([sharing.split(given, arguments, {})])
        return [data, b"1" * pickled.stateless, arguments], values + more


def _quick_spec(function: PickledFunction, args: tuple[Any, ...]) -> bytes:
    """Return the spec of a small call whose arguments are numbers and text, or else nothing."""
    if not SCALARS.issuperset(map(type, args)):
        return b""
    name, data, stateless = function
    arguments = pickle.dumps((args, {}), 5)
    if len(data) + len(arguments) >= LARGE_BYTES:
        return b""
    shown = _show_one(args[0]) if len(args) == 1 else _show(args, {})
    body = _CALL_FRONT.pack(3, len(data), stateless, len(arguments)) + data + b"1" * stateless
    return spec.encode_plain(
        b"%b(%b)" % (name, shown.encode(errors="backslashreplace")), body + arguments
    )


def _show(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    shown = [_show_one(value) for value in args]
    return ", ".join(shown + [f"{name}={_show_one(value)}" for name, value in kwargs.items()])


def _show_one(value: Any) -> str:
    if type(value) is int:
        return str(value) if value.bit_length() < 200 else "<int>"
    return brief(value) if type(value) in SCALARS else f"<{type(value).__name__}>"


def _by_name(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    try:
        bound = inspect.signature(function).bind_partial(*args, **kwargs)
    except (TypeError, ValueError):  # the call itself will tell
        return dict(kwargs)
    bound.apply_defaults()
    return {**kwargs, **bound.arguments}
