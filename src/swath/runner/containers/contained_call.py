"""Makes a Python call in a container. Each gets a new worker, since each needs its own mounts."""

from __future__ import annotations

import os
import shutil
import sys
from shlex import quote

from ...formats.causes import Cause
from ...formats.log import CHUNK_BYTES, Stream
from ...formats.spec import Spec
from ..children import Sink
from ..endings import Ending
from ..launcher import Launcher, Steps
from ..workers.worker import REPLY
from ..workers.worker_link import ending_of

TAG = 0x5357415448


def call(launcher: Launcher, requests: bytes, task: Spec, folder: str, sink: Sink) -> Steps[Ending]:
    """Run a worker on these requests, which pass through files, as its replies do."""
    assert launcher.container
    own = launcher.container.own_folder()
    if not os.path.exists(f"{own}/runner.pyz"):
        shutil.copy(sys.argv[0], f"{own}/runner.part")
        os.rename(f"{own}/runner.part", f"{own}/runner.pyz")
    with open(f"{own}/request", "wb") as file, open(f"{own}/reply", "wb"):
        file.write(requests)
    script = "exec python3 {0}/runner.pyz worker <{0}/request 3>{0}/reply".format(quote(own))
    ending = yield from launcher.shell(task._replace(body=os.fsencode(script)), folder, sink)
    if ending.cause not in (None, Cause.EXIT):
        return ending
    with open(f"{own}/reply", "rb") as file:
        loaded, front = file.read(REPLY.size), file.read(REPLY.size)
        if not loaded:
            message = "the image's python3 could not load the function. It needs swath installed"
            return ending._replace(cause=Cause.START, message=message)
        if ending.cause or len(front) < REPLY.size or REPLY.unpack(front)[0] != TAG:
            return ending._replace(cause=Cause.EXIT, message="the call ended its interpreter")
        _, flags, cpu_seconds, peak, message_bytes, _ = REPLY.unpack(front)
        words = file.read(message_bytes)
        while piece := file.read(CHUNK_BYTES):
            sink(Stream.VALUE, piece)
    return ending_of(flags, cpu_seconds, peak, words)
