"""An `Executor`'s calls come to this task source from any thread, and leave as resolved futures.

A future is in the charge of whoever takes it out of `_unresolved`, which happens under the lock.

A cached call is known by its key and its place, which counts the equal calls that its thread has
made since it last waited. So replicates each run, and a cell that is run again runs nothing.
"""

import pickle
import threading
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import repeat
from time import monotonic

from swath.executor.future import CallFuture, RemoteTraceback, claim_unwatched, set_results
from swath.executor.tasks import Call
from swath.flow import calls
from swath.flow.mistakes import blaming
from swath.flow.workers.call_program import InitializerFailed
from swath.flow.workflow_run import show
from swath.formats import fields
from swath.formats.causes import Cause
from swath.formats.log import Stream
from swath.model.errors import SwathError
from swath.model.tasks import DriverLink, Outcome, Task, TaskSource

# A partial array leaves once the calls have paused this long.
_PAUSE_SECONDS = 0.5
_PAUSE_WHILE_AWAITED_SECONDS = 0.05

_VALUE = Stream.VALUE  # an enum's lookup is slow
_Identity = tuple[bytes, int]  # a key and a place


class _ThreadsCalls(threading.local):
    """Counts the keys of the calls that one thread has made since it last waited."""

    def __init__(self) -> None:
        self.counts = Counter[bytes]()


class CallSource(TaskSource):
    """Gives calls to the driver as tasks, and turns the tasks' outcomes into futures' results."""

    def __init__(self, describe: Callable[[Outcome], str], may_end: Callable[[], bool]) -> None:
        """`may_end` is asked once the source is closed and all its futures are resolved."""
        self.awaited_at = 0.0
        self.drained = threading.Event()  # it is closed, and has no call left
        self.is_over = False
        self._may_end = may_end
        self._describe = describe
        self._lock = threading.RLock()  # the collector may close the source at any moment
        self._link: DriverLink | None = None
        self._new: deque[Task] = deque()
        self._unresolved: dict[int, CallFuture] = {}  # by index
        self._cached: dict[_Identity, int] = {}  # the index of the latest call that ran for each
        self._outputs: dict[int, int] = {}  # of those that have succeeded, by index
        self._threads_calls = _ThreadsCalls()
        self._on_wait = self.note_wait  # one object for all futures
        self._count = 0
        self._called_at = 0.0
        self._refusal: Callable[[], Exception] | None = None
        self._cancelling = False

    # From the caller's threads

    @property
    def is_busy(self) -> bool:
        return bool(self._unresolved)

    @property
    def is_closed(self) -> bool:
        return bool(self._refusal)

    def add(self, call: Call, spec: bytes) -> CallFuture:
        """Queue a call, unless the run has it already. If this raises, nothing has been added."""
        place, output = 0, None
        with self._lock:
            if self._refusal:
                raise self._refusal()
            if call.key:
                place = self._threads_calls.counts[call.key]
                self._threads_calls.counts[call.key] += 1
                index = self._cached.get((call.key, place), -1)
                if (future := self._unresolved.get(index)) and not future.cancelled():
                    return future
                output = self._outputs.get(index)
            if output is None:
                return self._queue(call, spec, place)
        future = CallFuture(index, call, self._on_wait)
        _resolve(future, self._read(output, Stream.VALUE))
        return future

    def add_all(self, call: Call, specs: Sequence[bytes]) -> list[CallFuture]:
        """Queue calls that are alike, and are not cached."""
        with self._lock:
            self.raise_if_closed()
            indices, on_wait = range(self._count, self._count + len(specs)), self._on_wait
            futures = [CallFuture(index, call, on_wait) for index in indices]
            self._unresolved.update(zip(indices, futures, strict=True))
            self._new += map(Task, repeat(call.process), indices, specs, repeat(call.resources))
            self._count, self._called_at = indices.stop, monotonic()
        if self._link:
            self._link.wake()
        return futures

    def _queue(self, call: Call, spec: bytes, place: int) -> CallFuture:
        index, key = self._count, call.key
        future = self._unresolved[index] = CallFuture(index, call, self._on_wait)
        self._new.append(Task(call.process, index, spec, call.resources, key, place, bool(key)))
        if key:
            self._cached[key, place] = index
        self._count += 1
        self._called_at = monotonic()
        if self._link and len(self._new) == 1:
            self._link.wake()
        return future

    def note_wait(self) -> None:
        """Hear that a thread has made all the calls that it has for now."""
        self.awaited_at = monotonic()
        if self._cached:
            self._threads_calls.counts.clear()

    def cancel(self, future: object) -> bool:
        """End a call wherever it is, unless it has ended. Return False if it is not this run's."""
        if not (isinstance(future, CallFuture) and future.on_wait is self._on_wait):
            return False
        with self._lock:
            found = self._unresolved.pop(future.index, None)
        if found:
            if self._link:
                self._link.cancel(future.call.process.name, [future.index])
            future.call_back()
        return True

    def raise_if_closed(self) -> None:
        if self._refusal:
            raise self._refusal()

    def close(self, *, cancel: bool = False) -> None:
        with self._lock:
            self._refusal = self._refusal or after_shutdown
            self._cancelling |= cancel
            unresolved = list(self._unresolved.values()) if cancel else []
        for future in unresolved:
            future.cancel()
        if self._link:
            if cancel:
                self._link.call_back_unstarted()
            self._link.wake()

    def reopen(self) -> bool:
        """Take calls again, unless the run is ending. Say whether it does."""
        with self._lock:
            if not (self.is_over or self._cancelling):
                self._refusal = None
                self.drained.clear()
            return not self._refusal

    # From the driver's thread

    def start(self, link: DriverLink) -> None:
        self._link = link

    def take(self, most: int) -> list[Task]:
        tasks, new, unresolved = list[Task](), self._new, self._unresolved
        while count := min(len(new), most - len(tasks)):
            tasks += [task for _ in range(count) if (task := new.popleft()).index in unresolved]
        return tasks

    def more_can_come(self, process: str) -> bool:
        awaited = self.awaited_at >= self._called_at
        pause = _PAUSE_WHILE_AWAITED_SECONDS if awaited else _PAUSE_SECONDS
        return bool(self._new) or (not self._refusal and monotonic() - self._called_at < pause)

    def still_wants(self, process: str, index: int) -> bool:
        with self._lock:
            if not (future := self._unresolved.get(index)):
                return False
            has_come_back = future.running()
            if not (has_come_back and self._cancelling) and future.claim():
                return True
            del self._unresolved[index]
        if has_come_back:
            future.call_back()
        return False

    def still_wanted(self, tasks: Sequence[tuple[str, int]]) -> list[bool]:
        with self._lock:
            claimed = claim_unwatched([self._unresolved.get(index) for _, index in tasks])
        return [
            is_so or self.still_wants(*name) for is_so, name in zip(claimed, tasks, strict=True)
        ]

    def objection(self, outcome: Outcome) -> str | None:
        if not (future := self._unresolved.get(outcome.index)):
            return None
        call = future.call
        assert call.check
        values = {**call.values, "attempt": outcome.attempt}
        try:
            values["output"] = calls.unpickled(self._read(outcome.result.output, Stream.VALUE))
        except Exception:
            return None  # the future gets this error
        with blaming("Executor"):
            return call.check.objection(values)

    def all_finished(self, outcomes: Sequence[Outcome]) -> None:
        assert self._link
        whole, unresolved, values = self._link.whole, self._unresolved, list[tuple[int, object]]()
        try:
            for outcome in outcomes:
                result, future = outcome.result, unresolved.get(outcome.index)
                if result.cause or not (future and future.call.is_plain):
                    self._resolve_all(values)
                    self.finished(outcome)
                    continue
                data = whole(result.output, _VALUE)
                try:
                    values.append((outcome.index, pickle.loads(data)))
                except Exception:
                    self.finished(outcome)
        finally:
            self._resolve_all(values)

    def _resolve_all(self, values: list[tuple[int, object]]) -> None:
        with self._lock:
            take = self._unresolved.pop
            results = [(future, value) for index, value in values if (future := take(index, None))]
        values.clear()
        set_results(results)

    def finished(self, outcome: Outcome) -> None:
        result = outcome.result
        data = self._read(result.output, Stream.VALUE)
        error = self._exception(outcome, data) if result.cause else None
        if isinstance(error, InitializerFailed):
            raise SwathError(f"the initializer raised {error}") from error.__cause__
        if (future := self._unresolved.get(outcome.index)) and future.call.process.settings.echo:
            show(self._read(result.output, Stream.STDOUT))
        with self._lock:
            if not (future := self._unresolved.pop(outcome.index, None)):
                return
            if future.call.key and not result.cause:
                self._outputs[outcome.index] = result.output
        if result.cause is Cause.CANCELLED:
            future.call_back()
        elif error is not None:
            future.fail(error)
        else:
            _resolve(future, data)

    def is_done(self) -> bool:
        with self._lock:
            if self._refusal and not self._unresolved:
                self.is_over = self._cancelling or self._may_end()
                self.drained.set()
            return self.is_over

    def abandon(self, error: Callable[[], Exception] | None) -> None:
        """Give every future that is left at the run's end the `error`, or else cancel it."""
        with self._lock:
            self._refusal, self.is_over = error or self._refusal or after_shutdown, True
            unresolved, self._unresolved = self._unresolved, {}
            self._new.clear()
            self.drained.set()
        for future in unresolved.values():
            future.fail(error()) if error else future.call_back()

    def _read(self, output: int, stream: Stream) -> bytes:
        assert self._link
        return self._link.whole(output, stream)

    def _exception(self, outcome: Outcome, data: bytes) -> BaseException:
        error: BaseException = SwathError(self._describe(outcome))
        if data and outcome.result.cause is Cause.EXIT and outcome.result.exit_code == 1:
            raised, trace = fields.split(data)
            with suppress(Exception):  # not every exception survives pickling
                if isinstance(original := calls.unpickled(raised), BaseException):
                    error = original
            error.__cause__ = RemoteTraceback(trace.decode())
        return error


def after_shutdown() -> Exception:
    return RuntimeError("cannot schedule new futures after shutdown")


def _resolve(future: CallFuture, data: bytes) -> None:
    try:
        value = calls.unpickled(data)
    except Exception as error:
        future.fail(error)
    else:
        if future.claim():
            future.set_result(value)
