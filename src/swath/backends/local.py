"""This machine. It has no queue: the plan submits only what fits, and all of that starts at once.

Each element leads a session of its own, so it outlives the driver as a scheduler's job would.
Its command line carries its tag and index, by which a later driver finds it again.
"""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from swath.backends.base import Backend, BackendOptions, States
from swath.formats.causes import COULD_NOT_START, Cause
from swath.model.errors import SchedulerError, SchedulerUnclear
from swath.model.jobs import ArrayJob, ElementState, Limits, Machine, Phase
from swath.model.resources import Resources
from swath.model.units import MIB
from swath.transport.shell import Transport

_RUNNING = ElementState(Phase.RUNNING)


class Local(Backend[BackendOptions]):
    index_in_script = "${0##*.}"
    job_in_script = "$0"
    unsupported = frozenset({"disk", "gpus", "queue", "account", "priority", "cluster_options"})

    def __init__(self, options: BackendOptions, transport: Transport) -> None:
        super().__init__(options, transport)
        self._host = os.uname().nodename
        self._wake: Callable[[], None] = lambda: None
        self._own: dict[str, dict[int, tuple[int, ElementState]]] = {}  # pid and state

    def limits(self) -> Limits:
        return Limits(array_size=1000, machine=_this_machine())

    def check(self, resources: Resources) -> None:
        machine = _this_machine()
        for name, wanted, most, show in (
            ("cpus", resources.cpus, machine.cpus, str),
            ("memory", resources.memory, machine.memory, lambda size: f"{size // MIB}M"),
        ):
            if wanted and wanted > most:
                raise SchedulerError(
                    f"{name} = {show(wanted)} is more than this machine has. "
                    f"Cap it with --max-{name} {show(most)}, or use a cluster with --on."
                )

    def describe(self, job: ArrayJob) -> str:
        return f"bash -c SCRIPT {job.tag}.INDEX"

    def submit(self, job: ArrayJob) -> str:
        job_id = f"{job.tag}@{self._host}"
        elements = self._own[job_id] = {}
        path = f"{job.output_folder}/{self._host}.out" if job.output_folder else os.devnull
        try:
            with open(path, "ab") as output:
                for index in range(job.size):
                    process = subprocess.Popen(
                        ["bash", "-c", job.script, f"{job.tag}.{index}"],
                        stdin=subprocess.DEVNULL,
                        stdout=output,
                        stderr=output,
                        env=job.environment,
                        start_new_session=True,
                    )
                    elements[index] = process.pid, _RUNNING
                    arguments = (process, elements, index)
                    threading.Thread(target=self._await, args=arguments, daemon=True).start()
        except OSError as error:
            refusal = SchedulerUnclear if elements else SchedulerError
            raise refusal(f"cannot start a process: {error}") from None
        return job_id

    def find(self, tag: str) -> str | None:
        job_id = f"{tag}@{self._host}"
        return job_id if self._elements([job_id])[job_id] else None

    def states(self, jobs: Sequence[str]) -> States:
        states = {
            job: {index: state for index, (_, state) in elements.items()}
            for job, elements in self._elements(jobs).items()
        }
        for job in jobs:
            if (host := job.partition("@")[2]) != self._host:
                state = ElementState(Phase.UNREACHABLE, f"it was started on {host}")
                states[job] = dict.fromkeys(range(self.limits().array_size), state)
        return states

    def cancel(self, job: str, elements: Sequence[int] | None = None) -> None:
        for pid in self._leaders(job, elements):
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGTERM)  # the group, since `setup` may still be running

    def recall(self, job: str, element: int) -> None:
        for pid in self._leaders(job, [element]):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGUSR1)  # not the group: a task is in it while it starts

    def on_change(self, wake: Callable[[], None]) -> None:
        self._wake = wake

    def _leaders(self, job: str, elements: Sequence[int] | None) -> list[int]:
        return [
            pid
            for index, (pid, state) in self._elements([job])[job].items()
            if state is _RUNNING and (elements is None or index in elements)
        ]

    def _elements(self, jobs: Sequence[str]) -> dict[str, dict[int, tuple[int, ElementState]]]:
        found = {job: dict(self._own.get(job, {})) for job in jobs}
        if inherited := set(jobs) - self._own.keys():
            import psutil

            for process in psutil.process_iter(["cmdline"]):
                tag, _, index = (process.info["cmdline"] or [""])[-1].rpartition(".")
                job = f"{tag}@{self._host}"
                if job in inherited and _session(process.pid) == process.pid:
                    found[job][int(index)] = process.pid, _RUNNING
        return found

    def _await(
        self,
        process: subprocess.Popen[bytes],
        elements: dict[int, tuple[int, ElementState]],
        index: int,
    ) -> None:
        code = process.wait()
        if code:
            _kill_session(process.pid)
        words = f"killed by signal {-code}" if code < 0 else f"exit status {code}"
        cause = None
        if code == COULD_NOT_START:
            words, cause = "it could not start", Cause.START
        elements[index] = process.pid, ElementState(Phase.ENDED, words, cause)
        self._wake()


def _this_machine() -> Machine:
    affinity = getattr(os, "sched_getaffinity", None)
    cpus = len(affinity(0)) if affinity else os.cpu_count() or 1
    return Machine(cpus, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))


def _session(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except OSError:
        return None


def _kill_session(leader: int) -> None:
    """End the tasks of a runner that was killed, as a scheduler would, so that none runs twice."""
    import psutil

    for pid in psutil.pids():
        if _session(pid) == leader:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
