"""The faults of one seed, and the driver that has to bear them."""

import random
import threading
import time
from collections import Counter, defaultdict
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
    lasts: float


def faults_of(seed, seconds):
    """They begin within so many seconds, and may overlap."""
    chance = random.Random(seed)
    faults = []
    for kind in KINDS * _EACH_KIND:
        hosts, lasts = {
            "crash": ((chance.choice(NODES),), chance.uniform(2, 50)),
            "stall": (chance.choice(_STALLED), chance.uniform(3, 30)),
            "preemption": ((chance.choice(NODES),), 0),
            "kill": (("login",), chance.uniform(0, 15)),
        }[kind]
        faults.append(Fault(chance.uniform(1, seconds), kind, hosts, lasts))
    return sorted(faults, key=lambda fault: fault.at)


class Ordeal:
    """Runs one command to its end under faults, and starts it again whenever it is killed."""

    def __init__(self, cluster, words, folder):
        self.struck = Counter()  # the faults that met a running element or the driver
        self._cluster, self._words, self._folder = cluster, words, folder
        self._began = time.monotonic()
        self._over = threading.Event()
        self._driver_lock = threading.Lock()
        self._host_locks = defaultdict(threading.Lock)  # a dead host has no link to cut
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
        if not self._over.wait(fault.at):
            getattr(self, f"_{fault.kind}")(fault)

    def _note(self, fault, struck):
        self.struck[fault.kind] += struck
        words = f"{fault.kind} on {', '.join(fault.hosts)}"
        words += f" for {fault.lasts:.0f} s" * bool(fault.lasts) + ", in vain" * (not struck)
        print(f"{time.monotonic() - self._began:6.0f} s  {words}", flush=True)
        with open(self._folder / "faults", "a") as file:
            print(f"{time.time():.1f} {words}", file=file)

    def _at_work(self, hosts):
        busy = set(self._cluster.queued("%N", "running"))
        busy -= {node for node in NODES if node not in hosts or not self._cluster.is_up(node)}
        return not self._over.is_set() and ("login" in hosts or bool(busy))

    def _crash(self, fault):
        (node,) = fault.hosts
        with self._host_locks[node]:
            self._note(fault, self._at_work(fault.hosts))
            self._cluster.crash(node)
            self._over.wait(fault.lasts)
            self._cluster.revive(node)

    def _stall(self, fault):
        with ExitStack() as held:
            hosts = [host for host in fault.hosts if self._host_locks[host].acquire(False)]
            for host in hosts:
                held.callback(self._host_locks[host].release)
            self._note(fault, self._at_work(hosts))
            self._cluster.cut(*hosts)
            self._over.wait(fault.lasts)
            self._cluster.heal(*hosts)

    def _preemption(self, fault):
        (node,) = fault.hosts
        with self._host_locks[node]:
            self._note(fault, self._at_work(fault.hosts))
            self._cluster.preempt(node, wait=False)

    def _kill(self, fault):
        with self._driver_lock:
            self._driver.kill()
            killed = self._driver.wait() == -9
            self._note(fault, killed)
            if killed:
                self._over.wait(fault.lasts)
                self._driver = self._start()
