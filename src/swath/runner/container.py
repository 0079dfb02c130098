"""Runs one slot's commands in a container, while the runner stays outside.

The engine is told little: an image, some mounts, and a script of ours. Variables and the command
travel in that script, since every engine has its own ways of parsing them. So does the exit status,
since an engine that is signalled may report success. The container's standard input is a lifeline:
when it closes, for whatever reason, the script ends the task.
"""

from __future__ import annotations

import csv
import io
import os
import re
import signal
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from shlex import join, quote

from ..formats.manifest import Header
from .children import CannotStart
from .images import Image, complaint
from .variables import container_exports

# Mounted from the host, these would hide the image's own.
_SYSTEM = re.compile(r"/(|opt|var|run|(usr|s?bin|lib\w*|etc|dev|proc|sys)(/.*)?)", re.DOTALL)
_SCRIPT = """\
exec 3<&0 </dev/null
: >{own}/status
{exports}
cd {folder} || exit
set -m
"$BASH" {arguments} 3<&- &
task=$!
set +m
(
  read -r -u 3
  : >{own}/stopped
  kill -TERM -- -$task; sleep 4; kill -KILL -- -$task
) >/dev/null 2>&1 &
wait $task 2>/dev/null
status=$?
kill $! 2>/dev/null
[ ! -e {own}/stopped ] || {{ kill -KILL -- -$task 2>/dev/null; exit 143; }}
echo $status >{own}/status
"""


class Container:
    def __init__(self, image: Image, header: Header, folder: str) -> None:
        """`folder` is empty and on this node."""
        assert header.container
        self.folder = folder
        self._image = image
        self._header = header
        self._options = header.container.options
        self._lifeline: tuple[int, ...] = ()

    def try_out(self) -> None:
        """So that an image which cannot run stops the element, rather than failing every task."""
        command, lifeline = self.wrap([b"bash", b"-c", b":"], {}, self.folder, ())
        try:
            trial = subprocess.run(command, stdin=lifeline, capture_output=True)
        finally:
            self.stop()
        if self.outcome(trial.returncode)[0]:
            raise CannotStart(
                f"{self._image.engine} cannot run bash in {self._image.name}: "
                + complaint(trial.stderr)
            )

    def wrap(
        self,
        bash_command: Sequence[bytes],
        environment: Mapping[bytes, bytes],
        folder: str,
        mounts: Sequence[str],
    ) -> tuple[list[bytes], int]:
        """The engine's command line, and its standard input."""
        script = _SCRIPT.format(
            own=quote(self.folder),
            exports=self.exports(environment),
            folder=quote(folder),
            arguments=join(map(os.fsdecode, bash_command[1:])),
        )
        for name in ("run", "status", "stopped"):
            with suppress(FileNotFoundError):
                os.unlink(f"{self.folder}/{name}")
        with open(f"{self.folder}/run", "wb") as file:
            file.write(os.fsencode(script))
        words = self.command_line(f"{self.folder}/run", folder, mounts)
        self._lifeline = os.pipe()
        return list(map(os.fsencode, words)), self._lifeline[0]

    def exports(self, environment: Mapping[bytes, bytes]) -> str:
        """Bash that sets those of these variables that a container gets."""
        return container_exports(self._header, environment)

    def command_line(
        self, script: str, folder: str, mounts: Sequence[str], *, terminal: bool = False
    ) -> list[str]:
        """Has bash run `script`, which must lie in our own folder."""
        words = [self._image.program, *self._engine_options()]
        words += ["--tty"] * (terminal and not self._image.like_apptainer)
        words += map(_mount_option, _outermost([folder, self.folder, *_to_mount(mounts)]))
        return [*words, *self._options, *self._image_words(), "bash", script]

    def stop(self) -> None:
        lifeline, self._lifeline = self._lifeline, ()
        for descriptor in lifeline:
            os.close(descriptor)

    def outcome(self, engines_exit_code: int) -> tuple[int, bool]:
        """The command's exit code, and whether the container came up at all."""
        failure = engines_exit_code or 128 + signal.SIGTERM
        try:
            with open(f"{self.folder}/status", "rb") as file:
                return int(file.read() or failure), True
        except FileNotFoundError:
            return failure, False

    def _engine_options(self) -> list[str]:
        gpus = bool(self._header.gpus)
        if self._image.like_apptainer:
            return ["--silent", "exec", "--cleanenv", "--no-eval", *["--nv"] * gpus]
        words = ["run", "--rm", "--interactive", "--pull=never", "--log-driver=none"]
        words.append("--entrypoint=")
        if self._image.engine == "docker":
            return [*words, f"--user={os.getuid()}:{os.getgid()}", *["--gpus=all"] * gpus]
        # Under Podman, the container's root is the caller.
        return [*words, "--user=0:0", *["--device=nvidia.com/gpu=all"] * gpus]

    def _image_words(self) -> list[str]:
        if self._image.engine == "podman" and self._image.name.startswith("/"):
            return ["--rootfs", f"{self._image.name}:O"]  # an overlay leaves the folder as it is
        return [self._image.name]


def _to_mount(paths: Iterable[str]) -> Iterable[str]:
    """The folder of each, where indexes and outputs lie beside it; also by its real name."""
    for given in paths:
        for path in {os.path.abspath(given), os.path.realpath(given)}:
            usable = (p for p in (os.path.dirname(path), path) if not _SYSTEM.fullmatch(p))
            if (chosen := next(usable, None)) and os.path.exists(chosen):
                yield chosen


def _outermost(paths: Iterable[str]) -> list[str]:
    kept: list[str] = []
    for path in sorted(set(paths), key=lambda path: path.split("/")):
        if not kept or not path.startswith(f"{kept[-1]}/"):
            kept.append(path)
    return kept


def _mount_option(path: str) -> str:
    """Engines read it as a line of CSV, which keeps commas and colons in a path apart."""
    line = io.StringIO()
    csv.writer(line).writerow(["type=bind", f"source={path}", f"destination={path}"])
    return "--mount=" + line.getvalue().removesuffix("\r\n")
