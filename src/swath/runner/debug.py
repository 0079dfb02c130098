"""Does the steps of `swath debug` where the task is rebuilt: here, or on a login node."""

from __future__ import annotations

import base64
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..formats.manifest import Entry, Header, ManifestError, Slice
from ..formats.setup import setup_lines
from .debug_task import DebugTask
from .endings import CannotStart, Ending
from .storage.node_store import FolderStore, NodeStore


class Order(NamedTuple):
    """An order tells a login node which task to rebuild, and what to do with it."""

    store: str
    manifest: str
    offset: int
    element: int
    task: int
    setup: Sequence[str]
    folder: str  # for a task that had none but its element's
    python: str
    into: str | None
    shell: bool
    pdb: bool

    def as_word(self) -> str:
        """Return the order as one word that passes through any shell."""
        return base64.b64encode(json.dumps(self).encode()).decode()


class ReadingStore(FolderStore):
    """This store is only read, so it opens no log."""

    def __init__(self, root: str) -> None:
        self.root = root


def prepare(folder: str, setup: Sequence[str], into: str | None) -> str:
    """Change to `folder`, and take on what `setup` exports. Return an empty folder."""
    root = _empty_folder(into)
    os.chdir(folder)
    os.environ["PWD"] = folder
    _set_up(setup)
    return root


def use(
    debug_task: DebugTask, say: Callable[[str], None], *, shell: bool, pdb: bool
) -> Ending | None:
    say(f"it is rebuilt in {debug_task.root}, and works in {debug_task.folder}")
    if not shell:
        return debug_task.run(pdb=pdb)
    say(f"leave this shell with exit. To run the task: {debug_task.command}")
    debug_task.open_shell()
    return None


def main(word: str) -> int:
    def say(text: str) -> None:
        print(f"swath: {text}", file=sys.stderr, flush=True)

    order = Order(*json.loads(base64.b64decode(word)))
    store, host = ReadingStore(order.store), os.uname().nodename
    try:
        header, entry = _find(store, order)
        folder = header.folder if os.path.isabs(header.folder) else order.folder
        root = prepare(folder, order.setup, order.into and os.path.join(order.folder, order.into))
        header = store.localize(header._replace(folder=folder))
        debug_task = DebugTask(
            header._replace(python=shutil.which(order.python) or ""), entry, store, root
        )
    except (OSError, CannotStart, ManifestError) as error:
        say(f"cannot rebuild it on {host}: {str(error).rstrip('.')}.")
        return 2
    ending = use(debug_task, say, shell=order.shell, pdb=order.pdb)
    if ending and ending.cause:
        words = ending.message or f"status {ending.exit_code}"
        say(f"on {host}, it failed ({ending.cause.value}): {words}")
        return 1
    if ending:
        say(f"on {host}, it succeeded")
    return 0


def _find(store: NodeStore, order: Order) -> tuple[Header, Entry]:
    with store.open(order.manifest) as file:
        group = Slice(file, order.offset, order.element)
        while (entry := group.next_entry()).task != order.task:
            pass
    return group.header, entry


def _empty_folder(path: str | None) -> str:
    if path is None:
        return tempfile.mkdtemp(prefix="swath-debug-")
    os.makedirs(path, 0o700, exist_ok=True)
    if os.listdir(path):
        raise CannotStart(f"{path} is not empty. Give --into a new folder.")
    return os.path.abspath(path)


def _set_up(commands: Sequence[str]) -> None:
    if not commands:
        return
    script = "\n".join(["{", *setup_lines(commands, "exit $swath_status"), "} >&2", "env -0"])
    done = subprocess.run(["bash", "-c", script], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    if done.returncode or not done.stdout:
        raise CannotStart(f"its setup failed here, with status {done.returncode}")
    os.environ.clear()
    for variable in done.stdout.split(b"\0"):
        name, _, value = variable.partition(b"=")
        if name:
            os.environb[name] = value
