"""The process that makes Python calls, one at a time, on the user's interpreter.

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

from ..formats import fields
from .children import RSS_UNIT_BYTES

if TYPE_CHECKING:
    from .call_state import Changes, Streams

REQUEST = struct.Struct("<Q")  # length
REPLY = struct.Struct("<8sBfQIQ")  # tag, flags, CPU seconds, peak memory, message and value lengths
FIRST_TAG = bytes(8)
SUCCEEDED, HAD_CHILDREN, IS_LAST, OUTPUT_UNSAFE = 1, 2, 4, 8


def main() -> int:
    import pickle
    from importlib.util import find_spec

    from .call_state import Changes, Streams, private_copy

    requests = open(private_copy(0), "rb", closefd=False)  # noqa: SIM115
    replies = private_copy(3)
    os.close(3)
    with open(os.devnull) as null:
        os.dup2(null.fileno(), 0)
    pickled, *python_path = _receive(requests)
    sys.path[:] = dict.fromkeys([*map(os.fsdecode, python_path), *sys.path[1:]])
    if not (find_spec("swath") and find_spec("cloudpickle")):
        sys.exit(
            f"Python tasks need swath, which {sys.executable} lacks. "
            "Install it there, or name another as python under [backend.NAME]."
        )
    streams, changes = Streams(), Changes()
    program = pickle.loads(pickled)
    if pools := sys.modules.get("swath.flow.pools"):
        pools.hand_down_program(pickled)
    streams.restore(thoroughly=True)
    try:
        _write(replies, REPLY.pack(FIRST_TAG, SUCCEEDED, 0, 0, 0, 0))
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
    pid, attempt_before = os.getpid(), b""
    values: dict[bytes, bytes] = {}  # that calls share, by name
    cpu, _, faults = _usage()
    while request := _receive(requests):
        tag, folder, os.environb[b"SWATH_INDEX"], attempt, body, *extras = request
        if attempt != attempt_before:
            os.environb[b"SWATH_ATTEMPT"] = attempt_before = attempt
        outputs = b""
        if extras:
            outputs, pipes, *news = extras
            streams.renew(pipes.split())
            values.update(zip(news[::2], news[1::2]))
            values = {name: data for name, data in values.items() if data}
        os.chdir(folder)
        changes.watching = True
        succeeded, value, message = program(body, values) if values else program(body)
        if os.getpid() != pid:  # a child that the call forked has come back here
            streams.restore()
            os._exit(not succeeded)
        flags = SUCCEEDED * succeeded
        if outputs or _thread._count():
            collects = gc.isenabled()
            gc.disable()  # it would close a cycle's file before the buffer that lies over it
            complaint, is_last = _await_writers(folder, outputs if succeeded else b"")
            if collects:
                gc.enable()
            flags |= IS_LAST * is_last
            if complaint:
                flags, value, message = IS_LAST | OUTPUT_UNSAFE, b"", complaint
        if not (changes.undo() & streams.restore(thoroughly=bool(outputs))):
            flags |= IS_LAST
        cpu_before, faults_before = cpu, faults
        cpu, peak, faults = _usage()
        has_children = _has_children()
        if has_children or faults != faults_before:
            flags |= HAD_CHILDREN | IS_LAST * (has_children and _has_pool())
        text = message.encode(errors="replace")
        front = REPLY.pack(tag, flags, cpu - cpu_before, peak, len(text), len(value))
        _write(replies, front + text + value)
        if flags & IS_LAST:
            return


def _await_writers(folder: bytes, described: bytes) -> tuple[str, bool]:
    """Return why the outputs cannot be taken, if so, and whether this worker has to end."""
    from ..formats import spec
    from .task_outputs import TaskOutputs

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
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except (ChildProcessError, AttributeError):  # macOS may lack the function
        return False
    return True


def _has_pool() -> bool:
    """Its processes would serve the next call with this one's folder, streams and functions."""
    module: Any = sys.modules.get("multiprocessing")
    return bool(
        module and (module.active_children() or "multiprocessing.popen_forkserver" in sys.modules)
    )


def _stop_waiting_for_threads() -> None:
    """Those that mattered have been awaited, and Python's exit would wait for idle ones too."""
    threading: Any = sys.modules.get("threading")
    if threading and _thread._count():
        with suppress(Exception):
            if pools := sys.modules.get("concurrent.futures.thread"):
                pools._threads_queues.clear()
            for end_pools in reversed(threading._threading_atexits):
                end_pools()
            threading._shutdown = lambda: None


def _receive(requests: BinaryIO) -> list[bytes]:
    length = requests.read(REQUEST.size)
    return fields.split(requests.read(REQUEST.unpack(length)[0])) if length else []


def _write(descriptor: int, data: bytes) -> None:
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
    return cpu, max(own.ru_maxrss, children.ru_maxrss) * RSS_UNIT_BYTES, children.ru_minflt
