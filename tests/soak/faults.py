"""The faults of one seed, and the driver that has to bear them."""

import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

from tests.support.clusters.nodes import NODES

KINDS = ("crash", "stall", "preemption", "kill")
_EACH_KIND = 4
_STALLED = (*((node,) for node in NODES), ("login",), NODES, ("login", *NODES))


@dataclass(frozen=True)
class Fault:
    at: float  # seconds after the start
    kind: str
    hosts: tuple[str, ...]
    lasts: float  # for a preemption, this is Slurm's GraceTime


def faults_of(seed, seconds):
    """They are due within so many seconds. Each waits until its hosts have work to harm."""
    chance = random.Random(seed)
    faults = []
    for kind in KINDS * _EACH_KIND:
        hosts, lasts = {
            "crash": ((chance.choice(NODES),), chance.uniform(2, 50)),
            "stall": (chance.choice(_STALLED), chance.uniform(3, 30)),
            "preemption": ((chance.choice(NODES),), chance.choice((0, 0, 3))),
            "kill": (("login",), chance.uniform(0, 15)),
        }[kind]
        faults.append(Fault(chance.uniform(1, seconds), kind, hosts, lasts))
    return sorted(faults, key=lambda fault: fault.at)


class Ordeal:
    """Runs one command to its end under faults, and starts it again whenever it is killed."""

    def __init__(self, cluster, words, folder):
        self.struck = Counter()
        self._cluster, self._words, self._folder = cluster, words, folder
        self._began = time.monotonic()
        self._over = threading.Event()
        self._driver_lock = threading.Lock()
        self._host_locks = {
            host: threading.Lock() for host in ("login", *NODES)
        }  # one fault at a time
        cluster.afterwards(cluster.admin, "scontrol", "reconfigure")  # undoes our GraceTime
        self._driver = self._start()

    def bear(self, faults, seconds):
        """Return the last driver's exit status, or None if it takes more than so many seconds."""
        with ThreadPoolExecutor(len(faults)) as pool:
            strikes = [pool.submit(self._strike, fault) for fault in faults]
            try:
                status = self._await_driver(seconds)
            finally:
                self._over.set()
        for strike in strikes:
            strike.result()
        return status

    def _await_driver(self, seconds):
        while time.monotonic() < self._began + seconds:
            with self._driver_lock:
                if (status := self._driver.poll()) is not None:
                    self._over.set()
                    return status
            time.sleep(0.2)
        return None

    def _start(self):
        with open(self._folder / "out", "w") as out, open(self._folder / "err", "a") as err:
            print(f"--- started at {time.time():.1f}", file=err, flush=True)
            return self._cluster.user.start_swath(*self._words, stdout=out, stderr=err)

    def _strike(self, fault):
        if self._over.wait(fault.at):
            return
        if fault.kind == "kill":
            self._kill(fault)
            return
        with ExitStack() as held:
            for host in sorted(fault.hosts):
                held.enter_context(self._host_locks[host])
            while not self._over.is_set():
                if "login" in fault.hosts or self._runs_tasks(fault.hosts):
                    self._note(fault)
                    getattr(self, f"_{fault.kind}")(*fault.hosts, seconds=fault.lasts)
                    return
                self._over.wait(0.1)

    def _runs_tasks(self, hosts):
        """Whether, by the tasks' own notes, one has just begun there and not yet ended."""
        with open(self._folder / "notes") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 10_000))
            notes = map(str.split, file.read().split("\n")[1:-1])
        latest = {task: (event, host, float(at)) for event, task, host, at in notes}
        recent = time.time() - 1
        return any(e == "began" and h in hosts and at > recent for e, h, at in latest.values())

    def _note(self, fault):
        self.struck[fault.kind] += 1
        words = f"{fault.kind} on {', '.join(fault.hosts)} ({fault.lasts:.0f} s)"
        print(f"{time.monotonic() - self._began:6.0f} s  {words}", flush=True)
        with open(self._folder / "faults", "a") as file:
            print(f"{time.time():.1f} {words}", file=file)

    def _crash(self, node, seconds):
        self._cluster.crash(node)
        self._over.wait(seconds)
        self._cluster.revive(node)

    def _stall(self, *hosts, seconds):
        self._cluster.cut(*hosts)
        self._over.wait(seconds)
        self._cluster.heal(*hosts)

    def _preemption(self, node, seconds):
        self._cluster.admin("scontrol", "update", "PartitionName=spare", f"GraceTime={seconds}")
        self._cluster.preempt(node, wait=False)

    def _kill(self, fault):
        with self._driver_lock:
            self._driver.kill()
            if self._driver.wait() == -signal.SIGKILL:
                self._note(fault)
                self._over.wait(fault.lasts)
                self._driver = self._start()
