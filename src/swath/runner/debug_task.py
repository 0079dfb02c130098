"""Rebuilds one task in a folder that stays, and runs it in the foreground.

    work/      the task's own folder with its inputs, if it has one
    script     its script; or for a call, a script that makes it
    check      what must succeed afterwards
    input      its standard input, if it is a part of a file
    enter      sets its variables and changes to its folder

Nothing is written to the store or staged out, and no time limit holds.
"""

from __future__ import annotations

import glob
import os
import signal
import subprocess
import sys
import time
from shlex import join, quote

from ..formats import fields, spec
from ..formats.causes import Cause
from ..formats.manifest import Entry, Header, Kind
from . import piping
from .children import Children, to_own_stderr
from .containers import images
from .containers.container import Container, with_modules
from .endings import Ending, OutputError
from .launcher import Launcher
from .storage import staging
from .storage.folders import Scratch
from .storage.matching import match_outputs
from .storage.node_store import NodeStore
from .variables import header_for, task_environment

_MAKE_CALL = """\
import sys
sys.path[:] = dict.fromkeys([*{path!r}, *sys.path[1:]])
from swath.flow.calls import make_call
sys.exit(make_call({call!r}, post_mortem="--pdb" in sys.argv))
"""


class DebugTask:
    """Holds a task that is rebuilt in the folder `root`, and runs it or opens a shell there."""

    def __init__(self, header: Header, entry: Entry, store: NodeStore, root: str) -> None:
        """Fill the empty folder `root`, or raise `CannotStart` or `OSError`."""
        self.root = root
        self.folder = header.folder if header.scratch is None else f"{root}/work"
        task, values = spec.take_values(spec.decode(entry.spec))
        self._task = task
        self._header = header = header_for(task, header)
        self._values = spec.read_values(values, store.open)
        self._environment = task_environment(header, 0)
        self._own = {"SWATH_INDEX": str(entry.source_index), "SWATH_ATTEMPT": str(entry.attempt)}
        self._own["SWATH_DEBUG_TASK"] = "1"  # it stores no result, so it may run edited code
        self._mounted = task._replace(inputs=()) if task.piped else with_modules(task, header)
        self._container = None
        if header.container:
            self._container = Container(images.provide(header.container, root), header, root)
        if header.scratch is not None:
            self._fill_folder(store)
        if task.piped:
            self._own.update(SWATH_IN=f"{root}/input", SWATH_OUT=f"{root}/output")
            with open(f"{root}/input", "wb") as file:
                file.writelines(piping.pieces(store, task.inputs))
        self._write("script", self._call_script() if header.kind is Kind.CALL else task.body)
        if task.check:
            self._write("check", task.check)
        self._write("enter", os.fsencode(self._entrance()))

    def run(self, *, pdb: bool = False) -> Ending:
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

    def open_shell(self) -> int:
        return self._inside("exec bash --norc -i", terminal=True)

    @property
    def command(self) -> str:
        """Return the command that runs the task from the shell of `open_shell`."""
        return self._bash("script") + ' <"$SWATH_IN"' * self._task.piped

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
            names = [*self._header.env, "SWATH_CPUS", "SWATH_MEMORY_MB", "SWATH_GPUS"]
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
                children.wait(resume_at - time.monotonic())

    def _write(self, name: str, data: bytes) -> None:
        with open(f"{self.root}/{name}", "wb") as file:
            file.write(data)
