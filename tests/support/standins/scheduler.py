"""A scheduler with one node, which runs job scripts as this user."""

import os
import signal
import subprocess
import threading
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import psutil

from swath.backends import Reply

SLOTS = 4
_KILL_DELAY_SECONDS = 10


@dataclass
class Call:
    words: list[str]  # after the program's name
    stdin: str
    environment: dict[str, str]
    folder: str


class Refusal(Exception):
    def __init__(self, exit_code, message):
        self.reply = Reply(exit_code, "", message + "\n")


@dataclass
class Element:
    index: int | None  # None in a plain job
    phase: str = "queued"  # then "running", then "ended"
    shown_as: str | None = None  # a state that only a test brings about
    exit_code: int | None = None
    killed_for: str | None = None  # "owner", "time" or "memory"
    process: subprocess.Popen | None = None

    @property
    def succeeded(self):
        return self.exit_code == 0 and not self.killed_for


@dataclass
class Job:
    name: str
    call: Call
    options: dict[str, str]
    elements: list[Element]
    throttle: int | None = None
    seconds: float | None = None
    resources: dict[str, str] = field(default_factory=dict)
    held: bool = False
    comment: str = ""  # why it cannot start
    number: int = 0
    # Each says of an element whether it may start: True, False for never, or None for not yet.
    conditions: list = field(default_factory=list)

    def may_start(self, element):
        answers = [condition(element) for condition in self.conditions]
        return False if False in answers else None if None in answers else True

    @property
    def is_over(self):
        return all(element.phase == "ended" for element in self.elements)

    def count(self, phase):
        return sum(element.phase == phase for element in self.elements)


class Scheduler(ABC):
    """A dialect has a method for each of its `programs`, from a `Call` to a `Reply`.

    A test acts as the administrator by setting attributes.
    """

    programs: tuple[str, ...]

    def __init__(self, folder: Path):
        self.jobs: dict[int, Job] = {}
        self.calls: list[list[str]] = []
        self.mail: list[str] = []
        self.paused = False  # nothing starts
        self.down = False
        self.notice = ""  # what the site prints at each submission
        self.array_size = None
        self.most_queued = None
        self.queues = {"normal": (None, None), "short": (60, 600)}  # default and longest time
        self.home = folder / "home"
        self.spool = folder / "spool"
        self.home.mkdir()
        self.spool.mkdir()
        self._numbers = count(101)
        self._lock = threading.RLock()
        self._watchers: list[threading.Thread] = []

    @abstractmethod
    def surroundings(self, job, element) -> tuple[str, dict[str, str], int]:
        """An element's folder, environment and umask."""

    @abstractmethod
    def deliver(self, job, element, spooled: Path):
        """Leave the files and send the mail that an element's end calls for."""

    def kill_signal(self, reason):
        return signal.SIGTERM

    def removes_orphans(self, job):
        """Whether an element leaves the queue once its dependency can never be met."""
        return True

    def last_words(self, reason):
        """What a killed element finds in its spooled output."""
        return ""

    def answer(self, program, call):
        with self._lock:
            self.calls.append([program, *call.words])
            try:
                return getattr(self, program)(call)
            except Refusal as refusal:
                return refusal.reply
            finally:
                self._dispatch()

    def accept(self, job):
        job.number = next(self._numbers)
        self.jobs[job.number] = job
        script = self.spool / f"{job.number}.script"
        script.write_bytes(os.fsencode(job.call.stdin))
        script.chmod(0o700)

    def has_room_for(self, size):
        present = sum(len(job.elements) - job.count("ended") for job in self.jobs.values())
        return not self.most_queued or present + size <= self.most_queued

    def live_jobs(self):
        with self._lock:
            return [job for job in self.jobs.values() if not job.is_over]

    def kill(self, job, element, reason):
        with self._lock:
            if element.phase == "ended" or element.killed_for:
                return
            element.killed_for = reason
            if not element.process:
                element.phase = "ended"
                return
            with suppress(FileNotFoundError), open(self._output(job, element), "r+") as output:
                output.seek(0, os.SEEK_END)
                output.write(self.last_words(reason))
            _signal_session(element.process.pid, self.kill_signal(reason))

    def close(self):
        with self._lock:
            self.paused = True
            for job in self.jobs.values():
                for element in job.elements:
                    if element.process and element.phase == "running":
                        _signal_session(element.process.pid, signal.SIGKILL)
        for watcher in self._watchers:
            watcher.join()

    def _dispatch(self):
        free = 0 if self.paused else SLOTS - sum(job.count("running") for job in self.jobs.values())
        for job in self.jobs.values():
            for element in job.elements if self.removes_orphans(job) else ():
                if element.phase == "queued" and job.may_start(element) is False:
                    element.phase = "ended"
            room = min(free, (job.throttle or SLOTS) - job.count("running"))
            if room > 0 and not job.held and not job.comment:
                ready = [e for e in job.elements if e.phase == "queued" and job.may_start(e)]
                for element in ready[:room]:
                    self._start(job, element)
                    free -= 1

    def _start(self, job, element):
        folder, environment, umask = self.surroundings(job, element)
        with open(self._output(job, element), "ab") as output:
            element.process = subprocess.Popen(
                [self.spool / f"{job.number}.script"],
                cwd=folder,
                env=environment,
                umask=umask,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        element.phase = "running"
        self._watchers.append(threading.Thread(target=self._watch, args=(job, element)))
        self._watchers[-1].start()

    def _watch(self, job, element):
        process = element.process
        try:
            process.wait(job.seconds)
        except subprocess.TimeoutExpired:
            self.kill(job, element, "time")
            process.wait()
        give_up = time.monotonic() + _KILL_DELAY_SECONDS
        while element.killed_for and _session(process.pid) and time.monotonic() < give_up:
            time.sleep(0.02)
        _signal_session(process.pid, signal.SIGKILL)
        with self._lock:
            element.phase, element.exit_code = "ended", process.returncode
            self.deliver(job, element, self._output(job, element))
            self._dispatch()

    def _output(self, job, element):
        return self.spool / f"{job.number}.{element.index}.OU"


def _session(leader):
    members = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) == leader and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                members.append(pid)
    return members


def _signal_session(leader, number):
    groups = {leader: None}
    for pid in _session(leader):
        with suppress(ProcessLookupError):
            groups[os.getpgid(pid)] = None
    for group in groups:
        with suppress(ProcessLookupError):
            os.killpg(group, number)
