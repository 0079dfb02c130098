"""A worker is the process that makes Python calls, one at a time, on the user's interpreter.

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

if TYPE_CHECKING:
    from .call_state import Changes, Streams

PROGRAM = struct.Struct("<Q")  # length
# Tag, index, attempt, megabytes of memory, and the lengths of folder, body and extras.
REQUEST = struct.Struct("<QQIQIQQ")
REPLY = struct.Struct("<QBfQIQ")  # tag, flags, CPU seconds, peak memory, message and value lengths
FIRST_TAG = 0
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
    import_module("cloudpickle")  # most of what a worker loads, and none of it the user's
    gc.freeze()
    gc.enable()  # the archive has turned it off
    program = pickle.loads(pickled)
    if pools := sys.modules.get("swath.flow.workers.pools"):
        pools.hand_down_program(pickled)
    streams.restore(thoroughly=True)
    try:
        write_all(replies, REPLY.pack(FIRST_TAG, SUCCEEDED, 0, 0, 0, 0))
        _serve(program, requests, replies, streams, changes)
    except OSError as error:
        sys.exit(f"swath: the worker cannot go on, as when a call closes its descriptors: {error}")
    finally:
        _stop_waiting_for_threads()
    return 0


def _serve(
    program: Callable[..., tuple[bool, bytes, str]],
    requests: BinaryIO,
    replies: int,
    streams: Streams,
    changes: Changes,
) -> None:
    pid, before, read = os.getpid(), None, requests.read
    values: dict[bytes, bytes] = {}  # that calls share, by name
    cpu, _, faults = _usage()
    # An executor's program may have these.
    initialize, is_spent = getattr(program, "initialize", None), getattr(program, "is_spent", None)
    while front := read(REQUEST.size):
        tag, index, attempt, memory_mb, folder_bytes, body_bytes, extras_bytes = REQUEST.unpack(
            front
        )
        folder, body, outputs = read(folder_bytes), read(body_bytes), b""
        changes.set_variable(b"SWATH_INDEX", b"%d" % index)
        if (attempt, memory_mb) != before:
            changes.set_variable(b"SWATH_ATTEMPT", b"%d" % attempt)
            changes.set_variable(b"SWATH_MEMORY_MB", b"%d" % memory_mb)
            before = attempt, memory_mb
        if extras_bytes:
            outputs, pipes, *news = fields.split(read(extras_bytes))
            streams.renew(pipes.split())
            values.update(zip(news[::2], news[1::2]))
            values = {name: data for name, data in values.items() if data}
        if initialize:  # unwatched, so that its changes stay
            initialize(values)
            initialize = None
        os.chdir(folder)
        changes.watching = True
        succeeded, value, message = program(body, values) if values else program(body)
        if os.getpid() != pid:  # a child that the call forked has come back here
            streams.restore()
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
        if not (changes.undo() & streams.restore(outputs != b"")) or (is_spent and is_spent()):
            flags |= IS_LAST
        cpu_before, faults_before = cpu, faults
        cpu, peak, faults = _usage()
        has_children = _has_children()
        if has_children or faults != faults_before:
            flags |= HAD_CHILDREN | IS_LAST * (has_children and _has_pool())
        text = message.encode(errors="replace") if message else b""
        front = REPLY.pack(tag, flags, cpu - cpu_before, peak, len(text), len(value))
        write_all(replies, front + text + value)
        if flags & IS_LAST:
            return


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
