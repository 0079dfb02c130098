"""Runs one slot's commands in a container, while the runner stays outside.

The engine is told little: an image, some mounts, and a script of ours. Variables and the command
travel in that script, since every engine has its own ways of parsing them. So does the exit status,
since an engine that is signalled may report success.

The runner holds two lifelines: the container's standard input, and a named pipe, which outlasts an
engine that a scheduler's signal has ended. When both have closed, for whatever reason, the script
ends the task. Until then the container stays, so that a task has its grace after SIGTERM, and the
runner can wait for what the task left running.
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
from contextlib import suppress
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
from .gpus import GpuAccess, gpu_access
from .images import Image, complaint, provide

_PASSED = (
    r"(SWATH|SLURM|PBS|SGE|LSB|_CONDOR|BATCH)_\w+|JOB_ID|NSLOTS|NCPUS"
    r"|(CUDA|ROCR|HIP)_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"
    # In these, schedulers tell libraries how many cores the job has.
    r"|\w+_NUM_THREADS|OMP_THREAD_LIMIT|ROOT_MAX_THREADS|TF_LOOP_PARALLEL_ITERATIONS|GOMAXPROCS"
    r"|CUBACORES|PYTHON_CPU_COUNT"
)
_TEMPORARY = ("TMPDIR", "TMP", "TEMP")
# Older versions ignore these variables, but would refuse the flag --no-eval.
_NO_EVAL = ("/usr/bin/env", "APPTAINER_NO_EVAL=1", "SINGULARITY_NO_EVAL=1")
_TRIAL = Spec(b"", b":")
# Mounted from the host, these would hide the image's own.
_SYSTEM = re.compile(r"/(|opt|var|run|(usr|s?bin|lib\w*|etc|dev|proc|sys)(/.*)?)", re.DOTALL)
_NOT_A_JOBS_OWN = re.compile(rf"/tmp|(?!/dev/shm/){_SYSTEM.pattern}", re.DOTALL)
_SCRIPT = """\
exec 3<&0 </dev/null
trap signalled=yes {signals}
: >{own}/status
{exports}
cd {folder} || exit
set -m
"$BASH" {arguments} 3<&- &
task=$!
set +m
held() {{
  while read -r -u 3 name; do kill -s "$name" -- -$task; done
  exec 4<>{own}/held 5<{own}/held && exec 4>&- && read -r -u 5
}}
(
  trap '' {signals}
  held
  : >{own}/stopped
  [ -e {own}/warned ] || {{ kill -TERM -- -$task; sleep 4; }}
  kill -KILL -- -$task
) >/dev/null 2>&1 &
until signalled=; wait $task; status=$?; [ $status -le 128 ] || [ -z "$signalled" ]; do
  :
done 2>/dev/null
{{ kill -KILL $!; wait $!; }} 2>/dev/null
[ ! -e {own}/stopped ] || {{ kill -KILL -- -$task 2>/dev/null; exit 143; }}
echo $status >{own}/status
{linger}
"""
# A scheduler sends these to every process of a job. They are for the task, and not for the script.
_SURVIVED = "TERM INT HUP USR1 USR2 XCPU"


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
        self._lifelines: tuple[int, ...] = ()  # the two ends of standard input come first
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
            signals=_SURVIVED,
            linger="held 2>/dev/null || :" * (task is not _TRIAL),
            exports=self.exports(environment),
            folder=quote(folder),
            arguments=join(map(os.fsdecode, command[1:])),
        )
        for name in ("run", "status", "stopped", "warned"):
            Path(self.folder, name).unlink(missing_ok=True)
        Path(self.folder, "run").write_bytes(os.fsencode(script))
        words = self.command_line(f"{self.folder}/run", folder, task, environment)
        self._lifelines, self._started_at, self._script = os.pipe(), time.monotonic(), None
        with suppress(OSError):  # where there are no named pipes, standard input must do
            Path(self.folder, "held").unlink(missing_ok=True)
            os.mkfifo(f"{self.folder}/held", 0o600)
            self._lifelines += (os.open(f"{self.folder}/held", os.O_RDWR),)
        return list(map(os.fsencode, words)), self._lifelines[0]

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
        variables = _decoded(environment)
        passed = {name: variables[name] for name in variables if re.fullmatch(_PASSED, name, re.A)}
        passed |= _temporary_folders(variables) | self._gpu_access(variables).variables
        lines = [f"export {name}={quote(value)}" for name, value in passed.items()]
        given = {
            name: value
            for name, value in self._header.env.items()
            if not (name.startswith("SWATH_") and name in passed)
        }
        # `try_out` has no environment, and must not fail for a variable that tasks will have.
        return "\n".join([*lines, env_values.exports(given)]) if environment else ""

    def command_line(
        self,
        script: str,
        folder: str,
        task: Spec,
        environment: Mapping[bytes, bytes] = os.environb,
        *,
        tty: bool = False,
    ) -> list[str]:
        """Return the command that has bash run `script`, which must lie in `self.folder`."""
        variables = _decoded(environment or os.environb)
        paths = (*task.mounts, *(item.name for item in task.inputs))
        mounts = [*_to_mount(os.path.join(folder, path) for path in paths)]
        mounts += [folder, self.folder, *_temporary_folders(variables).values()]
        words = [*self._engine_words(), *self._gpu_access(variables).options]
        words += ["--tty"] * (tty and not self._image.like_apptainer)
        words += map(self._mount_option, _outermost(mounts))
        return [*words, *self._options, *self._image_words(), "bash", script]

    def signal(self, number: int) -> None:
        """Give the task and all that it has started this signal, once."""
        with suppress(OSError):
            if number == signal.SIGTERM:
                Path(self.folder, "warned").touch()
            if pids := [each.pid for each in self.members()]:
                send(number, pids)
            elif self._lifelines:  # it is still starting, or lives where this process cannot see
                os.write(self._lifelines[1], b"%s\n" % signal.Signals(number).name[3:].encode())

    def stop(self) -> None:
        """End the task: at once if it has had SIGTERM, and otherwise within 4 s."""
        lifelines, self._lifelines = self._lifelines, ()
        for descriptor in lifelines:
            os.close(descriptor)

    def is_busy(self) -> bool:
        """Say whether the task, or anything that it has started, may still run."""
        if not self._lifelines:
            return False
        if self.members():
            return True
        has_died = self._script and not processes.look_at(self._script.pid)
        return not (has_died or self.has_status())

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
        """Return the task's processes, also those that have detached, with parents first."""
        return [each for each in self._started_by_script() if not self._is_script(each.pid)]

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

    def _started_by_script(self) -> list[LinuxProcess]:
        if not self._script:
            scripts = filter(self._is_script, processes.everyone())
            found = filter(None, map(processes.look_at, scripts))
            self._script = min(found, key=_age, default=None)
            self._namespace = processes.link(self._script.pid, "ns/mnt") if self._script else ""
        if not (script := self._script):
            return []
        if self._namespace in ("", processes.link(os.getpid(), "ns/mnt")):
            return processes.with_descendants(processes.children_of(script.pid))
        pids = (p for p in processes.everyone() if processes.link(p, "ns/mnt") == self._namespace)
        found = filter(None, map(processes.look_at, pids))
        return sorted((each for each in found if _age(each) > _age(script)), key=_age)

    def _is_script(self, pid: int) -> bool:
        return processes.command_line(pid)[1:] == [f"{self.folder}/run"]

    def _engine_words(self) -> list[str]:
        program = self._image.program
        if self._image.like_apptainer:
            return [*_NO_EVAL, program, "--silent", "exec", "--cleanenv"]
        words = [
            program,
            "run",
            "--rm",
            "--interactive",
            "--pull=never",
            "--log-driver=none",
            "--entrypoint=",
        ]
        if self._image.engine == "docker":
            return [*words, f"--user={os.getuid()}:{os.getgid()}"]
        # Under Podman, the container's root is the caller.
        return [*words, "--user=0:0"]

    def _gpu_access(self, variables: Mapping[str, str]) -> GpuAccess:
        return gpu_access(self._image.engine, variables) if self._header.gpus else GpuAccess([], {})

    def _mount_option(self, path: str) -> str:
        """Use --mount, whose CSV can hold any path, unless an older Singularity can do without."""
        if self._image.like_apptainer and not re.search(r"[,:\"$`\\\n]|\s$", path):
            return f"--bind={path}"
        line = io.StringIO()
        csv.writer(line).writerow(["type=bind", f"source={path}", f"destination={path}"])
        return "--mount=" + line.getvalue().removesuffix("\r\n")

    def _image_words(self) -> list[str]:
        if self._image.engine == "podman" and self._image.name.startswith("/"):
            return ["--rootfs", f"{self._image.name}:O"]  # an overlay leaves the folder as it is
        return [self._image.name]


def with_modules(task: Spec, header: Header) -> Spec:
    """Return the task with its import path among the folders that a container shows it."""
    return task._replace(mounts=[*task.mounts, *(f"{path}/module" for path in header.python_path)])


def _decoded(environment: Mapping[bytes, bytes]) -> dict[str, str]:
    return {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}


def _temporary_folders(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that name a temporary folder of the job's own, which is mounted."""
    paths = {name: os.path.normpath(variables.get(name, "")) for name in _TEMPORARY}
    return {
        name: path
        for name, path in paths.items()
        if os.path.isabs(path) and not _NOT_A_JOBS_OWN.fullmatch(path) and os.path.isdir(path)
    }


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
