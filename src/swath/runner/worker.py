"""The process that makes Python calls, one at a time, on the user's interpreter.

Requests come on descriptor 0 and replies go to descriptor 3, so 1 and 2 are the calls' own.
The first request brings the import path and the program; an empty reply says that it loaded.
"""

from __future__ import annotations

import os
import resource
import struct
import sys
from typing import BinaryIO

from ..formats import fields
from .children import RSS_UNIT_BYTES

REQUEST = struct.Struct("<Q")  # length
REPLY = struct.Struct("<?fQIQ")  # succeeded, CPU seconds, peak memory, message and value lengths


def main() -> int:
    import pickle
    from importlib.util import find_spec

    requests, replies = open(os.dup(0), "rb"), open(os.dup(3), "wb")  # noqa: SIM115
    os.close(3)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    pickled, *python_path = _receive(requests)
    sys.path[:] = dict.fromkeys([*map(os.fsdecode, python_path), *sys.path[1:]])
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    if not (find_spec("swath") and find_spec("cloudpickle")):
        sys.exit(
            f"Python tasks need swath, which {sys.executable} lacks. "
            "Install it there, or name another as python under [backend.NAME]."
        )
    program = pickle.loads(pickled)
    reply = REPLY.pack(True, 0, 0, 0, 0)
    cpu, _ = _usage()
    while True:
        replies.write(reply)
        replies.flush()
        request = _receive(requests)
        if not request:
            return 0
        folder, os.environb[b"SWATH_INDEX"], os.environb[b"SWATH_ATTEMPT"], body = request
        os.chdir(folder)
        succeeded, value, message = program(body)
        cpu_before, (cpu, peak) = cpu, _usage()
        for stream in (sys.stdout, sys.stderr):
            if not stream.closed:
                stream.flush()
        text = message.encode(errors="replace")
        reply = REPLY.pack(succeeded, cpu - cpu_before, peak, len(text), len(value)) + text + value


def _receive(requests: BinaryIO) -> list[bytes]:
    length = requests.read(REQUEST.size)
    return fields.split(requests.read(REQUEST.unpack(length)[0])) if length else []


def _usage() -> tuple[float, int]:
    """CPU seconds, and the peak memory of the worker's whole life: it cannot be reset."""
    own = resource.getrusage(resource.RUSAGE_SELF)
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime
    return cpu, max(own.ru_maxrss, children.ru_maxrss) * RSS_UNIT_BYTES
