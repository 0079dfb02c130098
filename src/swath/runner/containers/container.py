"""Runs one slot's commands in a container, while the runner stays outside.

The engine is told little: an image, some mounts, and a script of ours. Variables and the command
travel in that script, since every engine has its own ways of parsing them. So does the exit status,
since an engine that is signalled may report success. The container's standard input is a lifeline:
when it closes, for whatever reason, the script ends the task. Until then the container stays, so
that the runner can wait for what the task left running.
"""

from __future__ import annotations

import csv
import io
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from shlex import join, quote

from ...buckets import is_url
from ...formats import env_values
from ...formats.manifest import Header
from ...formats.spec import Spec
from ..children import send
from ..endings import CannotStart
from ..launcher import temporary_folder
from ..leftovers import processes
from ..leftovers.processes import LinuxProcess
from ..leftovers.writers import Leftovers
from .images import Image, complaint, provide

_PASSED = r"(SWATH|SLURM|PBS|SGE|LSB|_CONDOR|BATCH)_\w+|JOB_ID|NSLOTS|(CUDA|ROCR)_VISIBLE_DEVICES"
_TRIAL = Spec(b"", b":")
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
{{ kill $!; wait $!; }} 2>/dev/null
[ ! -e {own}/stopped ] || {{ kill -KILL -- -$task 2>/dev/null; exit 143; }}
echo $status >{own}/status
{linger}
"""


class Containers:
    """Holds the images that an element has used, and the folders of its slots' containers."""

    def __init__(self, stores_images: str) -> None:
        self._folder = tempfile.mkdtemp(prefix="swath-", dir=temporary_folder())
        self._cache = self._folder if is_url(stores_images) else stores_images
        self._images: dict[tuple[str, str | None], Image] = {}

    def for_slot(self, slot: int, header: Header) -> Container:
        choice = header.container
        assert choice
        if (key := (choice.image, choice.engine)) not in self._images:
            self._images[key] = provide(choice, self._cache)
        return Container(self._images[key], header, f"{self._folder}/{slot}")

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


class Container:
    """Starts one image for each of a slot's commands, and tells what runs inside it."""

    def __init__(self, image: Image, header: Header, folder: str) -> None:
        """`folder` is on this node, and no other container uses it meanwhile."""
        assert header.container
        self.folder = folder
        self._image = image
        self._header = header
        self._options = header.container.options
        self._lifeline: tuple[int, ...] = ()
        self._started_at = 0.0
        self._script: LinuxProcess | None = None  # once it has been looked for
        self._namespace = ""

    def own_folder(self) -> str:
        """Return `folder`, which is made again if a cleaner has removed it."""
        os.makedirs(os.path.dirname(self.folder), 0o700, exist_ok=True)
        os.makedirs(self.folder, 0o700, exist_ok=True)
        return self.folder

    def try_out(self) -> None:
        """Run bash once, so that a bad image stops the element and does not fail every task."""
        command, lifeline = self.wrap([b"bash", b"-c", _TRIAL.body], {}, self.folder, _TRIAL)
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
        self, command: Sequence[bytes], environment: Mapping[bytes, bytes], folder: str, task: Spec
    ) -> tuple[list[bytes], int]:
        """Return the engine's command line for a command of bash, and its standard input."""
        script = _SCRIPT.format(
            own=quote(self.own_folder()),
            linger="read -r -u 3 || :" * (task is not _TRIAL),
            exports=self.exports(environment),
            folder=quote(folder),
            arguments=join(map(os.fsdecode, command[1:])),
        )
        for name in ("run", "status", "stopped"):
            Path(self.folder, name).unlink(missing_ok=True)
        Path(self.folder, "run").write_bytes(os.fsencode(script))
        words = self.command_line(f"{self.folder}/run", folder, task)
        self._lifeline, self._started_at, self._script = os.pipe(), time.monotonic(), None
        return list(map(os.fsencode, words)), self._lifeline[0]

    def worker_script(self, requests: bytes) -> bytes:
        """Return bash that runs a worker on these requests. It replies to `reply` in `folder`."""
        own = Path(self.own_folder())
        if not (own / "runner.pyz").exists():
            Path(shutil.copy(sys.argv[0], own / "runner.part")).rename(own / "runner.pyz")
        (own / "request").write_bytes(requests)
        (own / "reply").write_bytes(b"")
        script = "exec python3 {0}/runner.pyz worker <{0}/request 3>{0}/reply"
        return os.fsencode(script.format(quote(self.folder)))

    def exports(self, environment: Mapping[bytes, bytes]) -> str:
        """Return bash that sets those of these variables that a container gets."""
        variables = ((os.fsdecode(name), os.fsdecode(value)) for name, value in environment.items())
        passed = {name: value for name, value in variables if re.fullmatch(_PASSED, name, re.A)}
        lines = [f"export {name}={quote(value)}" for name, value in passed.items()]
        given = {
            name: value
            for name, value in self._header.env.items()
            if not (name.startswith("SWATH_") and name in passed)
        }
        # `try_out` has no environment, and must not fail for a variable that tasks will have.
        return "\n".join([*lines, env_values.exports(given)]) if environment else ""

    def command_line(self, script: str, folder: str, task: Spec, *, tty: bool = False) -> list[str]:
        """Return the command that has bash run `script`, which must lie in `self.folder`."""
        paths = (*task.mounts, *(item.name for item in task.inputs))
        mounts = [os.path.join(folder, path) for path in paths]
        words = [self._image.program, *self._engine_options()]
        words += ["--tty"] * (tty and not self._image.like_apptainer)
        words += map(_mount_option, _outermost([folder, self.folder, *_to_mount(mounts)]))
        return [*words, *self._options, *self._image_words(), "bash", script]

    def signal(self, number: int) -> None:
        """Signal all that runs in the container, and stop it."""
        send(number, [each.pid for each in self.members()])
        self.stop()

    def stop(self) -> None:
        lifeline, self._lifeline = self._lifeline, ()
        for descriptor in lifeline:
            os.close(descriptor)

    def has_status(self) -> bool:
        """Say whether the command has ended."""
        try:
            return bool(os.path.getsize(f"{self.folder}/status"))
        except FileNotFoundError:  # not yet, or a cleaner has removed it
            return not os.path.isdir(self.folder)

    def next_look(self, now: float) -> float:
        """Return when to ask `has_status` again, since nothing wakes the runner for it."""
        return now + min(0.01 + (now - self._started_at) / 50, 0.5)

    def members(self) -> list[LinuxProcess]:
        """Return the processes that its script has started, also those that have detached."""
        if not self._script:
            words = [f"{self.folder}/run"]
            pids = (pid for pid in processes.everyone() if processes.command_line(pid)[1:] == words)
            found = filter(None, map(processes.look_at, pids))
            self._script = min(found, key=_age, default=None)
            self._namespace = processes.link(self._script.pid, "ns/mnt") if self._script else ""
        if not (script := self._script):
            return []
        if self._namespace in ("", processes.link(os.getpid(), "ns/mnt")):
            return processes.with_descendants(processes.children_of(script.pid))
        pids = (p for p in processes.everyone() if processes.link(p, "ns/mnt") == self._namespace)
        found = filter(None, map(processes.look_at, pids))
        return sorted((each for each in found if _age(each) > _age(script)), key=_age)

    def leftovers(self) -> Leftovers | None:
        if not (self.members() and self._script):
            return None
        streams = [processes.link(self._script.pid, f"fd/{number}") for number in range(3)]
        return Leftovers(self.members, streams, self._script.session)

    def outcome(self, engines_exit_code: int) -> tuple[int, bool]:
        """Return the command's exit code, and whether the container came up at all."""
        failure = engines_exit_code or 128 + signal.SIGTERM
        try:
            return int(Path(self.folder, "status").read_bytes() or failure), True
        except FileNotFoundError:
            return failure, False

    def _engine_options(self) -> list[str]:
        gpus = bool(self._header.gpus)
        if self._image.like_apptainer:
            return ["--silent", "exec", "--cleanenv", "--no-eval", *["--nv"] * gpus]
        words = [
            "run",
            "--rm",
            "--interactive",
            "--pull=never",
            "--log-driver=none",
            "--entrypoint=",
        ]
        if self._image.engine == "docker":
            return [*words, f"--user={os.getuid()}:{os.getgid()}", *["--gpus=all"] * gpus]
        # Under Podman, the container's root is the caller.
        return [*words, "--user=0:0", *["--device=nvidia.com/gpu=all"] * gpus]

    def _image_words(self) -> list[str]:
        if self._image.engine == "podman" and self._image.name.startswith("/"):
            return ["--rootfs", f"{self._image.name}:O"]  # an overlay leaves the folder as it is
        return [self._image.name]


def with_modules(task: Spec, header: Header) -> Spec:
    """Return the task with its import path among the folders that a container shows it."""
    return task._replace(mounts=[*task.mounts, *(f"{path}/module" for path in header.python_path)])


def _age(process: LinuxProcess) -> tuple[int, int]:
    return process.started, process.pid


def _to_mount(paths: Iterable[str]) -> Iterable[str]:
    """Yield each path's folder, where indexes and outputs lie beside it, also by its real name."""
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
