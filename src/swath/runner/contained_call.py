"""A Python call in a container. Each gets a worker of its own, since each needs its own mounts."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Sequence
from shlex import quote

from ..formats import fields
from ..formats.causes import Cause
from ..formats.log import CHUNK_BYTES, Stream
from ..formats.manifest import Header
from .children import Sink
from .launcher import Ending
from .worker import REPLY, REQUEST
from .worker_link import Call, Reply

_TAG = b"the call"


def write_call(own_folder: str, header: Header, call: Call, values: Sequence[bytes]) -> bytes:
    """Returns the script that makes the call."""
    if not os.path.exists(f"{own_folder}/runner.pyz"):
        shutil.copy(sys.argv[0], f"{own_folder}/runner.part")
        os.rename(f"{own_folder}/runner.part", f"{own_folder}/runner.pyz")
    open(f"{own_folder}/reply", "wb").close()
    first = [header.program, *map(os.fsencode, header.python_path)]
    with open(f"{own_folder}/request", "wb") as file:
        for parts in (first, call.request(_TAG, b"", values)):
            data = fields.join(parts)
            file.writelines((REQUEST.pack(len(data)), data))
    own = quote(own_folder)
    return os.fsencode(f"exec python3 {own}/runner.pyz worker <{own}/request 3>{own}/reply")


def read_reply(own_folder: str, ending: Ending, sink: Sink) -> Ending:
    """`ending` is the worker's."""
    if ending.cause not in (None, Cause.EXIT):
        return ending
    with open(f"{own_folder}/reply", "rb") as file:
        loaded, front = file.read(REPLY.size), file.read(REPLY.size)
        if not loaded:
            message = "the image's python3 could not load the function. It needs swath installed"
            return ending._replace(cause=Cause.START, message=message)
        if ending.cause or len(front) < REPLY.size or not front.startswith(_TAG):
            return ending._replace(cause=Cause.EXIT, message="the call ended its interpreter")
        _, flags, cpu_seconds, peak, message_bytes, _ = REPLY.unpack(front)
        message = file.read(message_bytes).decode(errors="replace")
        while piece := file.read(CHUNK_BYTES):
            sink(Stream.VALUE, piece)
    return Reply(flags, cpu_seconds, peak, message).ending()
