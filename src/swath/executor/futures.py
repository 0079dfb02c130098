"""An `Executor`'s calls come to this task source from any thread, and leave as resolved futures."""

import inspect
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from functools import cache
from time import monotonic
from typing import Any

from swath.executor.callables import Callables, PickledFunction
from swath.flow import calls
from swath.flow.binding import Check, Requests
from swath.flow.calls import SCALARS
from swath.flow.mistakes import blaming, brief
from swath.flow.specs.sharing import LARGE_BYTES, Sharing
from swath.flow.workflow_run import show
from swath.formats import fields, spec
from swath.formats.causes import Cause
from swath.formats.log import Stream
from swath.formats.manifest import Kind
from swath.model.configuration import Configuration
from swath.model.errors import SwathError
from swath.model.tasks import DriverLink, Outcome, ProcessInfo, StoredFiles, Task, TaskSource

# A partial array leaves once the calls have paused this long.
_PAUSE_SECONDS = 0.5
_PAUSE_WHILE_AWAITED_SECONDS = 0.05


class RemoteTraceback(Exception):
    """Shows where a call raised its exception on the node, as the cause of that exception."""

    def __str__(self) -> str:
        return f'\n"""\n{self.args[0]}\n"""'


class CallFuture(Future[Any]):
    """Is the future of one call. It counts as running once in an array, where it may start."""

    source: "CallSource"
    values: dict[str, Any]  # for a check function
    called_back = False  # cancelled after all, when the scheduler gave it back unstarted

    def result(self, timeout: float | None = None) -> Any:
        self.source.awaited_at = monotonic()
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self.source.awaited_at = monotonic()
        error = super().exception(timeout)
        if self.called_back:
            raise CancelledError
        return error

    def cancelled(self) -> bool:
        return self.called_back or super().cancelled()


class CallSource(TaskSource):
    """Turns calls into tasks for the driver, and the tasks' outcomes into results of futures."""

    def __init__(
        self,
        configuration: Configuration,
        files: Callable[[], StoredFiles],
        describe: Callable[[Outcome], str],
    ) -> None:
        self.awaited_at = 0.0
        self._settings = settings = configuration.settings
        self._describe = describe
        self._callables = Callables()
        self._sharing = cache(lambda: Sharing(files()))
        self._process = ProcessInfo(
            "call", settings, Kind.CALL, program=calls.pickled(calls.run_call), cancellable=True
        )
        self._requests = Requests(settings, configuration.rules)
        self.fixed_resources = self._requests.fixed
        self._check = Check(settings.check) if callable(settings.check) else None
        self._check_command = settings.check_command.encode()
        self._lock = threading.Lock()
        self._link: DriverLink | None = None
        self._new: deque[Task] = deque()
        self._futures: dict[int, CallFuture] = {}  # the unresolved, by index
        self._count = 0
        self._called_at = 0.0
        self._refusal: Callable[[], Exception] | None = None
        self._cancelling = False

    # From the caller's threads

    def add(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Future[Any]:
        """Queue a call, and return its future. If this raises, nothing has been added."""
        pickled = self._callables.pickled(function)
        arguments = calls.pickled((args, kwargs))
        values: list[spec.Item] = []
        parts = [pickled.data, b"1" * pickled.stateless, arguments]
        if len(pickled.data) >= LARGE_BYTES or len(arguments) >= LARGE_BYTES:
            parts, values = self._shared(function, pickled, (args, kwargs), arguments)
        body = fields.join(parts)
        label = b"%b(%b)" % (pickled.name, _show(args, kwargs).encode(errors="backslashreplace"))
        encoded = spec.encode(spec.Spec(label, body, self._check_command, values))
        future = CallFuture()
        future.source = self
        resources = self.fixed_resources
        if self._check or not resources:
            future.values = _by_name(function, args, kwargs)
            resources = resources or self._requests.of(future.values)
        with self._lock:
            self.raise_if_closed()
            self._futures[self._count] = future
            self._new.append(Task(self._process, self._count, encoded, resources))
            self._count += 1
            self._called_at = monotonic()
            if self._link and len(self._new) == 1:
                self._link.wake()
        return future

    def _shared(
        self, function: Any, pickled: PickledFunction, given: tuple[Any, Any], arguments: bytes
    ) -> tuple[list[bytes], list[spec.Item]]:
        """Return the fields of a large call's body, and the stored values that they name."""
        sharing, data, values = self._sharing(), pickled.data, []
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

    def raise_if_closed(self) -> None:
        if self._refusal:
            raise self._refusal()

    def close(self, *, cancel: bool = False) -> None:
        with self._lock:
            self._refusal = self._refusal or _after_shutdown
            self._cancelling |= cancel
            futures = list(self._futures.values()) if cancel else []
        for future in futures:
            future.cancel()
        if self._link:
            if cancel:
                self._link.call_back_unstarted()
            self._link.wake()

    # From the driver's thread

    def start(self, link: DriverLink) -> None:
        self._link = link

    def take(self, most: int) -> list[Task]:
        return [self._new.popleft() for _ in range(min(most, len(self._new)))]

    def more_can_come(self, process: str) -> bool:
        awaited = self.awaited_at >= self._called_at
        pause = _PAUSE_WHILE_AWAITED_SECONDS if awaited else _PAUSE_SECONDS
        return bool(self._new) or (not self._refusal and monotonic() - self._called_at < pause)

    def still_wants(self, process: str, index: int) -> bool:
        future = self._futures[index]
        if not future.running():
            if future.set_running_or_notify_cancel():
                return True
        elif self._cancelling:
            _call_back(future)
        else:
            return True
        self._forget(index)
        return False

    def objection(self, outcome: Outcome) -> str | None:
        assert self._check
        values = {**self._futures[outcome.index].values, "attempt": outcome.attempt}
        try:
            values["output"] = calls.unpickled(self._read(outcome, Stream.VALUE))
        except Exception:
            return None  # the future gets this error
        with blaming("Executor"):
            return self._check.objection(values)

    def finished(self, outcome: Outcome) -> None:
        if self._settings.echo:
            show(self._read(outcome, Stream.STDOUT))
        data = self._read(outcome, Stream.VALUE)
        future = self._forget(outcome.index)
        if outcome.result.cause:
            future.set_exception(self._exception(outcome, data))
            return
        try:
            value = calls.unpickled(data)
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(value)

    def is_done(self) -> bool:
        return self._refusal is not None and not self._futures

    def abandon(self, error: Callable[[], Exception] | None) -> None:
        """Give every future that is left at the run's end the `error`, or else cancel it."""
        with self._lock:
            self._refusal = error or self._refusal or _after_shutdown
            futures, self._futures = self._futures, {}
            self._new.clear()
        for future in futures.values():
            if not future.running():
                if not error:
                    future.cancel()
                if not future.set_running_or_notify_cancel():
                    continue
            with suppress(InvalidStateError):
                future.set_exception(error()) if error else _call_back(future)

    def _forget(self, index: int) -> CallFuture:
        with self._lock:
            return self._futures.pop(index)

    def _read(self, outcome: Outcome, stream: Stream) -> bytes:
        assert self._link
        return b"".join(self._link.read(outcome.result.output, stream))

    def _exception(self, outcome: Outcome, data: bytes) -> BaseException:
        error: BaseException = SwathError(self._describe(outcome))
        if data and outcome.result.cause is Cause.EXIT and outcome.result.exit_code == 1:
            raised, trace = fields.split(data)
            with suppress(Exception):  # not every exception survives pickling
                if isinstance(original := calls.unpickled(raised), BaseException):
                    error = original
            error.__cause__ = RemoteTraceback(trace.decode())
        return error


def _after_shutdown() -> Exception:
    return RuntimeError("cannot schedule new futures after shutdown")


def _call_back(future: CallFuture) -> None:
    future.called_back = True
    future.set_exception(CancelledError())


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
