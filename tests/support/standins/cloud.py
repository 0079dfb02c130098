"""What the stand-ins for AWS Batch and Google Batch share: a loopback server, and bare nodes.

An element runs in namespaces of its own, in which the user's folders, this project and its virtual
environment do not exist. It gets only the cloud's variables and those that lead to the bucket.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.support.loopback import Server
from tests.support.needs import missing

SLOTS = 4
_UNSHARE = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
_UNSHARE += ["--map-root-user"] * bool(os.getuid())
# It stays as process 1, like a container's init.
_HIDE_AND_RUN = """
while [ "$1" != -- ]; do mount -t tmpfs none "$1" || exit; shift; done
"${@:2}"
exit
"""
_PROJECT = Path(__file__).parents[3]
_LOOK_SECONDS = 0.5
_KILL_DELAY_LOOKS = 60


def need_namespaces():
    if not _has_namespaces():
        missing("mount and pid namespaces: unshare --mount --pid")


@cache
def _has_namespaces():
    return shutil.which("unshare") and not subprocess.run([*_UNSHARE, "true"]).returncode


def without_real_clouds(environment):
    """Whoever runs the tests may be signed in to one."""
    theirs = ("AWS_", "GOOGLE_", "GCLOUD_", "CLOUDSDK_")
    kept = {name: value for name, value in environment.items() if not name.startswith(theirs)}
    return kept | {"no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}


class Refusal(Exception):
    def __init__(self, status, code, message):
        self.status, self.code, self.message = status, code, message


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes


class Step(NamedTuple):
    words: list[str]
    may_fail: bool = False


@dataclass
class Element:
    index: int
    status: str = "waiting"  # then RUNNING, then SUCCEEDED or FAILED
    exit_code: int | None = None
    killed_for: str | None = None  # "owner", "spot", "memory", "time", or a dialect's own word
    attempt: int = 1
    output: str = ""
    process: subprocess.Popen | None = None

    @property
    def is_over(self):
        return self.status not in ("waiting", "RUNNING")


@dataclass
class Job:
    id: str
    request: dict
    elements: list[Element]
    steps: list[Step]
    programs: Path | None  # what its image or VM has besides this machine's /usr/bin
    variables: dict[str, str] = field(default_factory=dict)
    throttle: int = SLOTS
    seconds: float | None = None
    memory: int | None = None
    remark: str = ""  # why it does not start

    @property
    def is_over(self):
        return all(element.is_over for element in self.elements)

    def counts(self):
        return Counter(element.status for element in self.elements)


class Cloud(ABC):
    """A test acts as the cloud's staff by setting attributes."""

    def __init__(self, folder: Path, hidden=(), node_variables=()):
        self.jobs: dict[str, Job] = {}
        self.calls: list[str] = []
        self.paused = False  # nothing starts
        self.page_size = 10**6  # any page may be shorter than was asked for
        # By operation, what befalls its next calls: a Refusal, or "lost" for a reply that is.
        self.mishaps: dict[str, list] = {}
        self.folder = folder
        self.lock = threading.RLock()
        hidden = {_PROJECT, *hidden, *{Path(sys.prefix)} - {Path(sys.base_prefix)}}
        self._hidden = sorted(hidden, reverse=True)  # the inner first
        self.node_variables = dict(node_variables)
        self._watchers: list[threading.Thread] = []
        self._server = Server(self._answer)
        self.url = self._server.url

    @abstractmethod
    def route(self, request: Request) -> tuple[str, dict]:
        """The name of the method that answers, and its argument."""

    @abstractmethod
    def refusal_body(self, refusal: Refusal) -> dict: ...

    @abstractmethod
    def own_variables(self, job, element) -> dict[str, str]: ...

    def may_start(self, job, element):
        return True

    @abstractmethod
    def retries(self, job, element) -> bool:
        """Whether the job's own rules have it run again, now that it has failed."""

    def page(self, rows, size, token):
        """Some of the rows, and the token for the next."""
        start = int(token or 0)
        end = start + min(size, self.page_size)
        return rows[start:end], str(end) if end < len(rows) else None

    def queued(self):
        with self.lock:
            return [job.id for job in self.jobs.values() if not job.is_over]

    def end(self, element, exit_code=None, killed_for=None):
        element.exit_code, element.killed_for = exit_code, killed_for
        element.status = "FAILED" if exit_code != 0 or killed_for else "SUCCEEDED"

    def kill(self, element, reason):
        """A Spot machine and a container over its memory get no time for last words."""
        with self.lock:
            if element.is_over or element.killed_for:
                return
            element.killed_for = reason
            if not element.process:
                self.end(element, None, reason)
            elif reason in ("spot", "memory"):
                element.process.kill()
            else:
                _terminate(element.process)

    def dispatch(self):
        if self.paused:
            return
        free = SLOTS - sum(job.counts()["RUNNING"] for job in self.jobs.values())
        for job in self.jobs.values():
            for element in job.elements:
                if element.status == "waiting" and not job.remark and self.may_start(job, element):
                    if free <= 0 or job.counts()["RUNNING"] >= job.throttle:
                        break
                    free -= 1
                    element.status = "RUNNING"
                    self._watchers.append(threading.Thread(target=self._run, args=(job, element)))
                    self._watchers[-1].start()

    def close(self):
        with self.lock:
            self.paused = True
            for job in self.jobs.values():
                for element in job.elements:
                    element.killed_for = None
                    self.kill(element, "spot")
        for watcher in self._watchers:
            watcher.join()
        self._server.close()

    def _answer(self, *request):
        with self.lock:
            try:
                status, body = 200, self._carry_out(*self.route(Request(*request)))
            except Refusal as refusal:
                status, body = refusal.status, self.refusal_body(refusal)
            finally:
                self.dispatch()
        return status, {"Content-Type": "application/json"}, json.dumps(body).encode()

    def _carry_out(self, operation, argument):
        self.calls.append(operation)
        mishap = (self.mishaps.get(operation) or [None]).pop(0)
        if isinstance(mishap, Refusal):
            raise mishap
        body = getattr(self, operation)(argument)
        if mishap:
            raise ConnectionResetError  # the server hangs up
        return body

    def _run(self, job, element):
        disk = self.folder / f"{job.id}.{element.index}.{element.attempt}"
        disk.mkdir()
        output = disk.with_name(f"{disk.name}.output")
        variables = {
            "PATH": f"{job.programs}:/usr/bin:/bin",
            "TMPDIR": str(disk),
            **self.node_variables,
            **job.variables,
            **self.own_variables(job, element),
        }
        code = None
        for step in job.steps:
            with self.lock, open(output, "ab") as file:
                if element.killed_for:
                    break
                element.process = subprocess.Popen(
                    [
                        *_UNSHARE,
                        "bash",
                        "-c",
                        _HIDE_AND_RUN,
                        "init",
                        *self._hidden,
                        "--",
                        *step.words,
                    ],
                    cwd=disk,
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=file,
                    start_new_session=True,
                )
            code = self._watch(job, element)
            if code and not step.may_fail:
                break
        with self.lock:
            element.output = output.read_text(errors="replace")
            self.end(element, code, element.killed_for)
            if element.status == "FAILED" and self.retries(job, element):
                job.elements[element.index] = Element(element.index, attempt=element.attempt + 1)
            self.dispatch()

    def _watch(self, job, element):
        process, looks, looks_since_kill = element.process, 0, 0
        while True:
            with suppress(subprocess.TimeoutExpired):
                code = process.wait(_LOOK_SECONDS)
                return code if code >= 0 else 128 - code
            looks += 1
            looks_since_kill += bool(element.killed_for)
            if looks_since_kill > _KILL_DELAY_LOOKS:
                process.kill()
            elif job.seconds and looks * _LOOK_SECONDS > job.seconds:
                self.kill(element, "time")
            elif job.memory and _resident_bytes(process) > job.memory:
                self.kill(element, "memory")


def _resident_bytes(process):
    with suppress(psutil.Error):
        family = psutil.Process(process.pid).children(recursive=True)
        return sum(member.memory_info().rss for member in family)
    return 0


def _terminate(process):
    """Only the job's own first process is told."""
    with suppress(psutil.Error, ValueError):
        [init] = psutil.Process(process.pid).children()
        first = min(init.children(), key=psutil.Process.create_time)
        return first.send_signal(signal.SIGTERM)
    return process.kill()  # it has hardly begun
