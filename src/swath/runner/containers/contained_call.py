"""A Python call in a container. Each gets a worker of its own, since each needs its own mounts."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Sequence
from shlex import quote

from ...formats.causes import Cause
from ...formats.log import CHUNK_BYTES, Stream
from ...formats.manifest import Entry, Header
from ...formats.spec import Spec
from ..children import Sink
from ..endings import Ending
from ..workers.worker import REPLY
from ..workers.worker_link import ending_of, first_request, request

_TAG = 0x5357415448


def write_call(
    own_folder: str, header: Header, entry: Entry, task: Spec, folder: str, values: Sequence[bytes]
) -> bytes:
    """Returns the script that makes the call."""
    if not os.path.exists(f"{own_folder}/runner.pyz"):
        shutil.copy(sys.argv[0], f"{own_folder}/runner.part")
        os.rename(f"{own_folder}/runner.part", f"{own_folder}/runner.pyz")
    open(f"{own_folder}/reply", "wb").close()
    with open(f"{own_folder}/request", "wb") as file:
        file.write(first_request(header))
        file.write(request(header, _TAG, entry, task, folder, b"", values))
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
        if ending.cause or len(front) < REPLY.size or REPLY.unpack(front)[0] != _TAG:
            return ending._replace(cause=Cause.EXIT, message="the call ended its interpreter")
        _, flags, cpu_seconds, peak, message_bytes, _ = REPLY.unpack(front)
        words = file.read(message_bytes)
        while piece := file.read(CHUNK_BYTES):
            sink(Stream.VALUE, piece)
    return ending_of(flags, cpu_seconds, peak, words)
