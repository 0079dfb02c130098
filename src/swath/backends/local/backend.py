"""This backend runs elements as processes of this machine.

It has no queue: the plan submits only what fits, and all of that starts at once. A detached run has
no plan to hold it back, so each of its arrays gets a queue process (`local.detached`).
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import NamedTuple

from msgspec import structs

from swath.backends.base import Backend, BackendOptions, States
from swath.backends.local.shares import Share, next_share, session_of, share_of
from swath.formats.causes import COULD_NOT_START, Cause
from swath.model.errors import SchedulerError
from swath.model.faults import describe_fault
from swath.model.jobs import ArrayJob, ElementState, Limits, Machine, Phase
from swath.model.resources import Resources
from swath.model.units import MIB
from swath.runner.capacity import cpus_and_memory
from swath.runner.gpus import Devices
from swath.transport.child import send_signal
from swath.transport.shell import Transport

_RUNNING = ElementState(Phase.RUNNING)
_QUEUED = ElementState(Phase.PENDING)
_QUEUE = "queue"  # in place of an index
_LISTENING_SECONDS = 1.0
_ARRAY_SIZE = 1000

_Elements = dict[int, tuple[int, ElementState]]  # pid and state, by index


class Leader(NamedTuple):
    """A leader is the process at the head of an element's session, or of an array's queue."""

    job: str
    element: int | None  # None for the queue of a detached array
    pid: int


class Local(Backend[BackendOptions]):
    """The local backend starts each element in a session of its own.

    So an element outlives the driver, as a scheduler's job would. Its command line carries its tag
    and index, by which a later driver finds it again.
    """

    index_in_script = "${0##*.}"
    job_in_script = "$0"

    def __init__(self, options: BackendOptions, transport: Transport) -> None:
        super().__init__(options, transport)
        self._host = os.uname().nodename
        self._wake: Callable[[], None] = lambda: None
        self._is_listening = False
        self._own: dict[str, _Elements] = {}
        self._shares: dict[tuple[str, int], Share] = {}  # of live elements, by job and index
        self._machine = Machine(*cpus_and_memory(os.environ), len(Devices(os.environ).names))
        unused = {"disk", "queue", "account", "priority", "cluster_options"}
        self.unsupported = frozenset(unused if self._machine.gpus else {*unused, "gpus"})

    def limits(self) -> Limits:
        # The plan fills this machine anyway, so `pack = "node"` changes nothing.
        return Limits(_ARRAY_SIZE, chains=True, machine=self._machine, gives_whole_nodes=True)

    def check(self, resources: Resources) -> None:
        machine = self._machine
        if resources.gpus and resources.gpus.count > machine.gpus > 0:
            raise SchedulerError(
                f"gpus = {resources.gpus} is more than the {machine.gpus} that swath was given "
                "on this machine. Ask for fewer, or use a cluster with --on."
            )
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
        if job.detached:
            try:
                self._start_queue(job)
            except OSError as error:
                raise SchedulerError(why_not_started(error)) from None
            return job_id
        elements = self._own[job_id] = {}
        for index in range(job.size):
            try:
                self._start_element(job, job_id, index)
            except (OSError, RuntimeError) as error:  # the plan decides whether to try again
                elements[index] = 0, ElementState(Phase.ENDED, why_not_started(error), Cause.START)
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
                states[job] = dict.fromkeys(range(_ARRAY_SIZE), state)
        return states

    def cancel(self, job: str, elements: Sequence[int] | None = None) -> None:
        for pid in self._leaders(job, elements):
            send_signal(-pid, signal.SIGTERM)  # the group, since `setup` may still be running

    def recall(self, job: str, element: int) -> None:
        for pid in self._leaders(job, [element]):
            send_signal(pid, signal.SIGUSR1)  # not the group: a task is in it while it starts

    def alert(self, salt: int, array: int, element: int) -> None:
        from swath.formats import bells

        if not self._is_listening:
            with suppress(OSError, RuntimeError):  # it then polls
                self._listen(bells.drivers(salt))
        bells.ring(bells.name(salt, array, element))

    def _listen(self, name: bytes) -> None:
        """Wake the driver whenever its bell is rung, until that has been silent for a while."""
        import socket

        def listen() -> None:
            with bell, suppress(OSError):
                while bell.recv(1):
                    self._wake()
            self._is_listening = False

        self._is_listening, bell = True, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        bell.settimeout(_LISTENING_SECONDS)
        bell.bind(name)
        threading.Thread(target=listen, name="swath-bell", daemon=True).start()

    def on_change(self, wake: Callable[[], None]) -> None:
        self._wake = wake

    def _start_element(self, job: ArrayJob, job_id: str, index: int) -> None:
        """Start an element's thread and then its process, so that none runs unwatched."""
        started: SimpleQueue[subprocess.Popen[bytes] | None] = SimpleQueue()
        threading.Thread(target=self._await, args=(started, job_id, index), daemon=True).start()
        process = None
        try:
            share = next_share(job, self._shares.copy().values())
            process = start_element(job, index, share)
            self._own[job_id][index] = process.pid, _RUNNING
            self._shares[job_id, index] = share
        finally:
            started.put(process)

    def _start_queue(self, job: ArrayJob) -> None:
        import pickle

        for dependency in job.after:
            if (host := dependency.job.partition("@")[2]) != self._host:
                raise SchedulerError(f"the run to wait for is on {host}. Submit this one there.")
        words = [sys.executable, "-P", "-m", "swath.backends.local.detached", f"{job.tag}.{_QUEUE}"]
        process = _start(words, job, subprocess.PIPE)
        assert process.stdin
        with process.stdin:
            pickle.dump(job, process.stdin)
        with suppress(RuntimeError):  # without a thread, it only stays a zombie for longer
            threading.Thread(target=process.wait, daemon=True).start()

    def _leaders(self, job: str, elements: Sequence[int] | None) -> set[int]:
        """Return the pids to signal for these elements. A queue ends only with its whole array."""
        return {
            pid
            for index, (pid, state) in self._elements([job])[job].items()
            if (state is _RUNNING and (elements is None or index in elements))
            or (state is _QUEUED and elements is None)
        }

    def _elements(self, jobs: Sequence[str]) -> dict[str, _Elements]:
        found = {job: dict(self._own.get(job, {})) for job in jobs}
        inherited = set(jobs) - self._own.keys()
        for key in [key for key in self._shares.copy() if key[0] in inherited] if inherited else ():
            del self._shares[key]
        for job, index, pid in find_leaders(inherited):
            if index is None:  # it stands for all that it has yet to start, whichever those are
                found[job] = dict.fromkeys(range(_ARRAY_SIZE), (pid, _QUEUED)) | found[job]
            else:
                found[job][index] = pid, _RUNNING
                self._shares[job, index] = share_of(pid)
        return found

    def _await(
        self, started: SimpleQueue[subprocess.Popen[bytes] | None], job: str, index: int
    ) -> None:
        if not (process := started.get()):
            return
        code = process.wait()
        if code:
            with suppress(OSError, MemoryError):  # its end must be told all the same
                kill_session(process.pid)
        words = f"killed by signal {-code}" if code < 0 else f"exit status {code}"
        cause = None
        if code == COULD_NOT_START:
            words, cause = "it could not start", Cause.START
        del self._shares[job, index]
        self._own[job][index] = process.pid, ElementState(Phase.ENDED, words, cause)
        self._wake()


def start_element(job: ArrayJob, index: int, share: Share) -> subprocess.Popen[bytes]:
    job = structs.replace(job, environment={**job.environment, **share.variables})
    return _start(["bash", "-c", job.script, f"{job.tag}.{index}"], job, subprocess.DEVNULL)


def why_not_started(error: Exception) -> str:
    return f"cannot start a process: {describe_fault(error) or error}"


def find_leaders(jobs: Collection[str]) -> list[Leader]:
    """Search this machine's processes for the leaders of these jobs."""
    if not jobs:
        return []
    import psutil

    leaders = []
    for process in psutil.process_iter(["cmdline"]):
        tag, _, index = (process.info["cmdline"] or [""])[-1].rpartition(".")
        job = f"{tag}@{os.uname().nodename}"
        if job in jobs and session_of(process.pid) == process.pid:
            leaders.append(Leader(job, None if index == _QUEUE else int(index), process.pid))
    return leaders


def _start(words: list[str], job: ArrayJob, stdin: int) -> subprocess.Popen[bytes]:
    path = f"{job.output_folder}/{os.uname().nodename}.out" if job.output_folder else os.devnull
    with open(path, "ab") as output:
        return subprocess.Popen(
            words,
            stdin=stdin,
            stdout=output,
            stderr=output,
            env=job.environment,
            start_new_session=True,
        )


def kill_session(leader: int) -> None:
    """End the tasks of a runner that was killed, as a scheduler would, so that none runs twice."""
    import psutil

    for pid in psutil.pids():
        if session_of(pid) == leader:
            send_signal(pid)
