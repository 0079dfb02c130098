"""Does the steps of `swath debug` where the task is rebuilt: here, or on a login node.

The task is rebuilt in a folder that stays, and runs in the foreground.

    work/      the task's own folder with its inputs, if it has one
    script     its script; or for a call, a script that makes it
    check      what must succeed afterwards
    input      its standard input, if it is a part of a file
    checkpoint a copy of its checkpoint, if it has one
    enter      sets its variables and changes to its folder

Nothing is written to the store or staged out, and no time limit holds.
"""

from __future__ import annotations

import base64
import glob
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from shlex import join, quote
from typing import NamedTuple

from ..formats import fields, spec
from ..formats.causes import Cause
from ..formats.manifest import Entry, Header, Kind, ManifestError, Slice
from ..formats.setup import setup_lines
from . import clock, piping
from .checkpoints.homes import home_at
from .children import Children, to_own_stderr
from .containers import images
from .containers.container import Container, with_modules
from .endings import CannotStart, Ending, OutputError
from .launcher import Launcher, header_for, task_environment
from .storage import staging
from .storage.folders import Scratch
from .storage.matching import match_outputs
from .storage.node_store import NodeStore

_MAKE_CALL = """\
import sys
sys.path[:] = dict.fromkeys([*{path!r}, *sys.path[1:]])
from swath.flow.calls import make_call
sys.exit(make_call({call!r}, post_mortem="--pdb" in sys.argv))
"""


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


def prepare(folder: str, setup: Sequence[str], into: str | None) -> str:
    """Change to `folder`, and take on what `setup` exports. Return an empty folder."""
    root = _empty_folder(into)
    os.chdir(folder)
    os.environ["PWD"] = folder
    _set_up(setup)
    return root


def main(word: str) -> int:
    def say(text: str) -> None:
        print(f"swath: {text}", file=sys.stderr, flush=True)

    order = Order(*json.loads(base64.b64decode(word)))
    store, host = NodeStore(order.store), os.uname().nodename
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
    ending = debug_task.use(say, shell=order.shell, pdb=order.pdb)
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
    variables = (each.partition(b"=") for each in done.stdout.split(b"\0"))
    os.environb.update((name, value) for name, _, value in variables if name)


class DebugTask:
    """Holds a task that is rebuilt in the folder `root`, and runs it or opens a shell there."""

    def __init__(self, header: Header, entry: Entry, store: NodeStore, root: str) -> None:
        """Fill the empty folder `root`, or raise `CannotStart` or `OSError`."""
        self.root = root
        self.folder = header.folder if header.scratch is None else f"{root}/work"
        task, values = spec.take_values(spec.decode(entry.spec))
        self._task = task
        self._header = header = header_for(task, header, entry.attempt)
        self._values = spec.read_values(values, store.open)
        self._environment = task_environment(header, 0)
        self._own = {
            "SWATH_INDEX": str(entry.source_index),
            "SWATH_ATTEMPT": str(entry.attempt),
            "SWATH_DEBUG_TASK": "1",  # it stores no result, so it may run edited code
        }
        self._mounted = task._replace(inputs=()) if task.piped else with_modules(task, header)
        image = header.container and images.provide(header.container, root)
        self._container = image and Container(image, header, root)
        if header.scratch is not None:
            self._fill_folder(store)
        if task.checkpoint:
            self._own["SWATH_CHECKPOINT"] = f"{root}/checkpoint"
            home_at(store.locate(task.checkpoint.home)).copy_to(f"{root}/checkpoint")
        if task.piped:
            self._own.update(SWATH_IN=f"{root}/input", SWATH_OUT=f"{root}/output")
            with open(f"{root}/input", "wb") as file:
                file.writelines(piping.pieces(store, task.inputs))
        self._write("script", self._call_script() if header.kind is Kind.CALL else task.body)
        if task.check:
            self._write("check", task.check)
        self._write("enter", os.fsencode(self._entrance()))

    def use(self, say: Callable[[str], None], *, shell: bool, pdb: bool) -> Ending | None:
        """Run the task and return how it ended, or open a shell in its folder."""
        say(f"it is rebuilt in {self.root}, and works in {self.folder}")
        if not shell:
            return self._run(pdb)
        command = self._bash("script") + ' <"$SWATH_IN"' * self._task.piped
        say(f"leave this shell with exit. To run the task: {command}")
        self._inside("exec bash --norc -i", terminal=True)
        return None

    def _run(self, pdb: bool) -> Ending:
        script = self._bash("script", *["--pdb"] * pdb)
        if self._task.piped:
            script = f'set -o pipefail; {script} <"$SWATH_IN" | tee "$SWATH_OUT"'
        elif self._header.kind is not Kind.CALL:  # a debugger needs the keyboard
            script += " </dev/null"
        if code := self._inside(script, terminal=pdb):
            return Ending(Cause.EXIT, code)
        if self._task.check and (code := self._inside(f"{self._bash('check')} </dev/null >&2")):
            return Ending(Cause.CHECK, code)
        staged = [spec.Pattern(glob.escape(copy.name)) for copy in self._task.stage_out]
        try:
            match_outputs(self.folder, self._task.inputs, [*self._task.outputs, *staged])
        except OutputError as error:
            return Ending(Cause.OUTPUT, 0, str(error))
        return Ending(None)

    def _bash(self, name: str, *arguments: str) -> str:
        strictness = "-euo" if self._header.kind is Kind.SCRIPT else "-o"
        return join(["bash", strictness, "pipefail", f"{self.root}/{name}", *arguments])

    def _inside(self, script: str, *, terminal: bool = False) -> int:
        self._write("run", os.fsencode(f". {quote(self.root)}/enter || exit\n{script}\n"))
        command = ["bash", f"{self.root}/run"]
        if self._container:
            tty = terminal and os.isatty(0)
            command = self._container.command_line(command[1], self.folder, self._mounted, tty=tty)
        # Ctrl-C is for the task, its shell or its debugger.
        previous = signal.signal(signal.SIGINT, lambda *_: None)
        try:
            return subprocess.call(command, env=None if self._container else self._environment)
        finally:
            signal.signal(signal.SIGINT, previous)

    def _entrance(self) -> str:
        if self._container:
            lines = [self._container.exports(self._environment)]
        else:
            names = [*self._header.env, "SWATH_CPUS", "SWATH_MEMORY_MB", "SWATH_GPUS", "SWATH_SLOT"]
            lines = [
                f"export {n}={quote(os.fsdecode(self._environment[n.encode()]))}" for n in names
            ]
        lines += (f"export {name}={quote(value)}" for name, value in self._own.items())
        return "\n".join([*lines, f"cd {quote(self.folder)}\n"])

    def _call_script(self) -> bytes:
        header = self._header
        self._write("call", fields.join([header.program, self._task.body, *self._values]))
        python = header.python if os.path.exists(header.python) else sys.executable
        code = _MAKE_CALL.format(path=header.python_path, call=f"{self.root}/call")
        words = ["python3" if self._container else python, "-c", code]
        return os.fsencode(f'exec {join(words)} "$@"\n')

    def _fill_folder(self, store: NodeStore) -> None:
        inputs = self._task.inputs
        os.rename(Scratch(self.root, store, 0).prepare(0, inputs, self._task.outputs), self.folder)
        if self._task.stage_in:
            children = Children()
            launcher = Launcher(self._header, "bash", self._environment, children, None)
            for resume_at in staging.stage_in(self._task, self.folder, launcher, to_own_stderr):
                children.wait(resume_at - clock.now())

    def _write(self, name: str, data: bytes) -> None:
        Path(self.root, name).write_bytes(data)
