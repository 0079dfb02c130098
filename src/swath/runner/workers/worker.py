"""A worker is the process that makes Python calls, one by one, on the user's interpreter.

Requests come on descriptor 0 and replies go to descriptor 3, so 1 and 2 are the calls' own.
The first request brings the import path and the program; an empty reply says that it loaded.
A reply repeats its request's tag. If a call leaves what cannot be undone, its reply is the last.
"""

from __future__ import annotations

import _thread
import gc
import os
import resource
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, BinaryIO

from ...formats import fields
from ..leftovers.processes import RSS_UNIT_BYTES
from .series import REPLIES, TOKENS, WorkersEnd, followers

if TYPE_CHECKING:
    from .call_state import Changes, Streams

PROGRAM = struct.Struct("<Q")  # length
# Tag, index, attempt, megabytes of memory, and the lengths of folder, body, extras and of the calls
# that follow in a series, and whether each of those gets a folder of its own.
REQUEST = struct.Struct("<QQIQIQQQ?")
REPLY = struct.Struct("<QBfQIQ")  # tag, flags, CPU seconds, peak memory, message and value lengths
FIRST_TAG = 0
WITH_SERIES = "series"  # its last argument, if it has the descriptors for those
SUCCEEDED, HAD_CHILDREN, IS_LAST, OUTPUT_UNSAFE = 1, 2, 4, 8
_ONLY_LOOK = os.WEXITED | os.WNOHANG | os.WNOWAIT


def main() -> int:
    import pickle
    from importlib import import_module
    from importlib.util import find_spec

    from ..after_setup import restore_variables
    from .call_state import Changes, Streams, private_copy

    requests = open(private_copy(0), "rb", closefd=False)  # noqa: SIM115
    replies = private_copy(3)
    os.close(3)
    series_pipes = [private_copy(n) for n in (TOKENS, REPLIES) if sys.argv[2:] == [WITH_SERIES]]
    if series_pipes:
        os.closerange(TOKENS, REPLIES + 1)
    with open(os.devnull) as null:
        os.dup2(null.fileno(), 0)
    pickled, *python_path = fields.split(
        requests.read(*PROGRAM.unpack(requests.read(PROGRAM.size)))
    )
    sys.path[:] = dict.fromkeys([*map(os.fsdecode, python_path), *sys.path[1:]])
    if "PYTHONPATH" in restore_variables():
        sys.path += filter(None, os.environ.get("PYTHONPATH", "").split(":"))
    if not (find_spec("swath") and find_spec("cloudpickle")):
        sys.exit(
            f"Python tasks need swath, which {sys.executable} lacks. "
            "Install it there, or name another as python under [backend.NAME]."
        )
    streams, changes = Streams(), Changes()
    series = WorkersEnd(series_pipes[0], series_pipes[1], streams.pipes) if series_pipes else None
    import_module("cloudpickle")  # most of what a worker loads, and none of it the user's
    gc.freeze()
    gc.enable()  # the archive has turned it off
    program = pickle.loads(pickled)
    if pools := sys.modules.get("swath.flow.workers.pools"):
        pools.hand_down_program(pickled)
    streams.restore(thoroughly=True)
    try:
        write_all(replies, REPLY.pack(FIRST_TAG, SUCCEEDED, 0, 0, 0, 0))
        _serve(_Calls(program, streams, changes), requests, replies, streams, series)
    except OSError as error:
        sys.exit(f"swath: the worker cannot go on, as when a call closes its descriptors: {error}")
    finally:
        _stop_waiting_for_threads()
    return 0


class _Calls:
    """Makes calls, and after each puts the worker back as it was."""

    def __init__(
        self, program: Callable[..., tuple[bool, bytes, str]], streams: Streams, changes: Changes
    ) -> None:
        self.values: dict[bytes, bytes] = {}  # that calls share, by name
        self._program = program
        self._streams = streams
        self._changes = changes
        self._pid = os.getpid()
        self._numbers: tuple[int, ...] = ()
        self._cpu, _, self._faults = _usage()
        # An executor's program may have these.
        self._initialize = getattr(program, "initialize", None)
        self._is_spent = getattr(program, "is_spent", None)

    def make(
        self, index: int, attempt: int, memory_mb: int, folder: bytes, body: bytes, outputs: bytes
    ) -> tuple[int, float, int, str, bytes]:
        """Return the flags, CPU seconds, peak memory, message and value of one call."""
        changes, program, values = self._changes, self._program, self.values
        changes.set_variable(b"SWATH_INDEX", b"%d" % index)
        if (attempt, memory_mb) != self._numbers:
            changes.set_variable(b"SWATH_ATTEMPT", b"%d" % attempt)
            changes.set_variable(b"SWATH_MEMORY_MB", b"%d" % memory_mb)
            self._numbers = attempt, memory_mb
        if self._initialize:  # unwatched, so that its changes stay
            self._initialize(values)
            self._initialize = None
        os.chdir(folder)
        changes.watching = True
        succeeded, value, message = program(body, values) if values else program(body)
        if os.getpid() != self._pid:  # a child that the call forked has come back here
            self._streams.restore()
            os._exit(not succeeded)
        flags = SUCCEEDED * succeeded
        if outputs or _thread._count():
            if collects := bool(outputs) and gc.isenabled():
                gc.disable()  # it would close a cycle's file before the buffer that lies over it
            complaint, is_last = _await_writers(folder, outputs if succeeded else b"")
            if collects:
                gc.enable()
            flags |= IS_LAST * is_last
            if complaint:
                flags, value, message = IS_LAST | OUTPUT_UNSAFE, b"", complaint
        is_whole = changes.undo() & self._streams.restore(outputs != b"")
        if not is_whole or (self._is_spent and self._is_spent()):
            flags |= IS_LAST
        cpu_before, faults_before = self._cpu, self._faults
        self._cpu, peak, self._faults = _usage()
        has_children = _has_children()
        if has_children or self._faults != faults_before:
            flags |= HAD_CHILDREN | IS_LAST * (has_children and _has_pool())
        return flags, self._cpu - cpu_before, peak, message, value


def _serve(
    calls: _Calls, requests: BinaryIO, replies: int, streams: Streams, series: WorkersEnd | None
) -> None:
    read = requests.read
    while front := read(REQUEST.size):
        tag, index, attempt, memory_mb, *lengths, in_scratch = REQUEST.unpack(front)
        (folder, body, extras, more), outputs = map(read, lengths), b""
        if extras:
            outputs, pipes, *news = fields.split(extras)
            streams.renew(pipes.split())
            calls.values.update(zip(news[::2], news[1::2]))
            calls.values = {name: data for name, data in calls.values.items() if data}
        if more and series:
            series.begin()
        flags, cpu, peak, message, value = calls.make(
            index, attempt, memory_mb, folder, body, outputs
        )
        for task, index, attempt, body in followers(more) if more else ():
            is_quiet = flags == SUCCEEDED and not (message or _thread._count())
            is_quiet = is_quiet and (not in_scratch or _is_untouched(folder))
            if not (is_quiet and series and series.pass_on(tag, cpu, peak, value)):
                break
            if in_scratch:
                os.rename(folder, folder := b"%b/%d" % (folder.rpartition(b"/")[0], task))
            tag += 1
            flags, cpu, peak, message, value = calls.make(
                index, attempt, memory_mb, folder, body, b""
            )
        text = message.encode(errors="replace") if message else b""
        write_all(replies, REPLY.pack(tag, flags, cpu, peak, len(text), len(value)) + text + value)
        if flags & IS_LAST:
            return


def _is_untouched(folder: bytes) -> bool:
    try:
        return not os.listdir(folder) and os.access(folder, os.W_OK | os.X_OK)
    except OSError:
        return False


def _await_writers(folder: bytes, described: bytes) -> tuple[str, bool]:
    """Return why the outputs cannot be taken, if so, and whether this worker has to end."""
    from ...formats import spec
    from ..leftovers.task_outputs import TaskOutputs

    task = spec.decode(described) if described else spec.Spec(b"", b"")
    outputs = TaskOutputs(os.fsdecode(folder), task, stdout=bool(task.body))
    complaint, meddles = "", False
    if _thread._count() or _has_children():
        from .threads import await_threads

        complaint, meddles = await_threads(outputs)
    if not complaint and (held := outputs.held_by(os.getpid())):
        from .open_files import close_files

        return close_files(held), True
    return complaint, meddles


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, _ONLY_LOOK)
    except (ChildProcessError, AttributeError):  # macOS may lack the function
        return False
    return True


def _has_pool() -> bool:
    """Say whether a pool is left, which would serve the next call with this one's state."""
    module: Any = sys.modules.get("multiprocessing")
    return bool(
        module and (module.active_children() or "multiprocessing.popen_forkserver" in sys.modules)
    )


def _stop_waiting_for_threads() -> None:
    """Keep Python's exit from waiting for idle threads. Those that mattered have been awaited."""
    threading: Any = sys.modules.get("threading")
    if threading and _thread._count():
        with suppress(Exception):
            if pools := sys.modules.get("concurrent.futures.thread"):
                pools._threads_queues.clear()
            for end_pools in reversed(threading._threading_atexits):
                end_pools()
            threading._shutdown = lambda: None


def write_all(descriptor: int, data: bytes) -> None:
    written = os.write(descriptor, data)
    while written < len(data):
        written += os.write(descriptor, memoryview(data)[written:])


def _usage() -> tuple[float, int, int]:
    """Return CPU seconds, the peak memory of the worker's whole life, and a sign of children.

    That sign changes whenever a child has been waited for.
    """
    own = resource.getrusage(resource.RUSAGE_SELF)
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime
    peak = own.ru_maxrss if own.ru_maxrss > children.ru_maxrss else children.ru_maxrss
    return cpu, peak * RSS_UNIT_BYTES, children.ru_minflt
