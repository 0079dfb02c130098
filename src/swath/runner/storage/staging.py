"""Copies a command's files to its scratch folder and back, where the node can reach them."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from functools import partial

from ...buckets import is_url
from ...formats import trees
from ...formats.causes import Cause
from ...formats.ownership import Guard
from ...formats.placing import put_in_place
from ...formats.spec import Copy
from ..children import Sink
from ..launcher import Ending, Launcher, Steps


def stage_in(copies: Sequence[Copy], folder: str, launcher: Launcher, sink: Sink) -> Steps[Ending]:
    for name, place, remote in copies:
        target = os.path.join(folder, name)
        try:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            if is_url(place):
                from ...buckets.transfer import download

                download(place, target)
            elif remote:
                host, _, path = place.partition(":")
                literal = re.sub(r"[][*?\\]", r"\\\g<0>", path)  # scp would expand a pattern
                yield from _scp(f"{host}:{literal}", target, launcher, sink)
            else:
                trees.copy(os.path.join(folder, place), target)
        except OSError as error:
            return Ending(Cause.START, 1, f"cannot stage in {place}: {error.strerror or error}")
    return Ending(None)


def stage_out(
    copies: Sequence[Copy], folder: str, launcher: Launcher, sink: Sink, guard: Guard
) -> Steps[Ending]:
    if missing := [c.name for c in copies if not os.path.exists(os.path.join(folder, c.name))]:
        return Ending(Cause.OUTPUT, 0, f"it did not make {missing[0]!r}, which is to be staged out")
    for name, place, remote in copies:
        source = os.path.join(folder, name)
        try:
            if is_url(place):
                from ...buckets.transfer import upload

                guard.check_replace(place)
                upload(source, place)
            elif remote:
                # Into its folder, since scp would put a folder inside one that exists.
                parent = place.removesuffix(os.path.basename(name))
                yield from _scp(source, parent, launcher, sink)
            else:
                put_in_place(place, partial(trees.copy, source), guard)
        except OSError as error:
            return Ending(Cause.OUTPUT, 0, f"cannot stage out {place}: {error.strerror or error}")
    return Ending(None)


def _scp(source: str, target: str, launcher: Launcher, sink: Sink) -> Steps[None]:
    program = shutil.which("scp")
    if not program:
        raise OSError("this node has no scp")
    # By SFTP alone, since the older protocol has the other host's shell parse the path.
    ending = yield from launcher.program([program, "-sBqr", "--", source, target], sink)
    if ending.cause:
        raise OSError(ending.message or f"scp ended with status {ending.exit_code}")
