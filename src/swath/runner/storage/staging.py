"""Copies a command's files to its scratch folder and back, where the node can reach them."""

import math
import os
import re
import shutil
from functools import partial

from ...buckets import is_url
from ...formats import trees
from ...formats.placing import put_in_place, staging_guard
from ...formats.spec import Spec
from ..children import Sink
from ..endings import CannotStart, OutputError, why_no_start
from ..launcher import Launcher, Steps
from .node_store import NodeStore


def stage_in(task: Spec, folder: str, launcher: Launcher, sink: Sink) -> Steps[None]:
    for name, place, remote in task.stage_in:
        target = os.path.join(folder, name)
        try:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            if is_url(place):
                from ...buckets.transfer import download

                download(place, target)
            elif remote:
                host, _, path = place.partition(":")
                literal = re.sub(r"[][*?\\]", r"\\\g<0>", path)  # scp would expand a pattern
                yield from _scp(f"{host}:{literal}", target, folder, launcher, sink)
            else:
                trees.copy(os.path.join(folder, place), target)
        except OSError as error:
            raise CannotStart(f"cannot stage in {place}: {error.strerror or error}") from None


def stage_out(
    task: Spec, folder: str, launcher: Launcher, sink: Sink, store: NodeStore
) -> Steps[None]:
    for name, _, _ in task.stage_out:
        if not os.path.exists(os.path.join(folder, name)):
            raise OutputError(f"it did not make {name!r}, which is to be staged out")
    guard = staging_guard(store.locate("").rstrip("/"), task.stage_in, task.stage_out)
    for name, place, remote in task.stage_out:
        source = os.path.join(folder, name)
        try:
            if is_url(place):
                from ...buckets.transfer import upload

                guard.check_replace(place)
                upload(source, place)
            elif remote:
                # Into its folder, since scp would put a folder inside one that exists.
                parent = place.removesuffix(os.path.basename(name))
                yield from _scp(source, parent, folder, launcher, sink)
            else:
                put_in_place(place, partial(trees.copy, source), guard)
        except OSError as error:
            raise OutputError(f"cannot stage out {place}: {error.strerror or error}") from None


def _scp(source: str, target: str, folder: str, launcher: Launcher, sink: Sink) -> Steps[None]:
    program = shutil.which("scp")
    if not program:
        raise OSError("this node has no scp")
    os.chdir(folder)  # the runner may still be in an earlier task's, which is gone
    # By SFTP alone, since the older protocol has the other host's shell parse the path.
    command = list(map(os.fsencode, [program, "-sBqr", "--", source, target]))
    try:
        child = launcher.children.spawn(command, launcher.environment, sink)
    except OSError as error:
        raise OSError(f"cannot start {program}: {why_no_start(error)}") from None
    while child.exit_code is None:  # a copy has no time limit
        yield math.inf
    if (ending := (yield from launcher.after_exit(child, in_time=True))).cause:
        raise OSError(ending.message or f"scp ended with status {ending.exit_code}")
