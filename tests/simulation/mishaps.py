"""What befalls running elements: preemption, suspension, crashes, hangs and stalls."""

import math

from swath.formats.causes import Cause
from tests.simulation.hosts import Flaw

_NOTICE_SECONDS = (30.0, 300.0)  # until a scheduler misses a node
_REBOOT_SECONDS = 600.0
_LONGEST_PAUSE_SECONDS = 1500.0
_RETRANSMIT_SECONDS = 60.0  # a client of a file server that is back tries again within this


class Mishaps:
    """Strikes one cluster, by chance or when a test says so."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._world = cluster.world
        self._traits = cluster.traits
        self._blows = {
            "preemption": self.preempt,
            "node crashes": lambda element: self.crash(element.host),
            "suspension": lambda element: self.suspend(element, self._pause()),
            "store stalls": lambda _: cluster.disk.stall(self._pause()),
        }
        if not cluster.shares_logs or self._traits.limits.machine:
            del self._blows["store stalls"]
        else:
            cluster.disk.on_stall.append(self._stall)
        for host in cluster.hosts:
            for defect in (each for each in host.defects if each.flaw is Flaw.HANGS):
                self._world.after(defect.since, self._hang, host, defect.until - defect.since)

    def lie_in_wait(self, element, execution):
        """Decide what is to happen to an execution that has just got a group."""
        world = self._world
        work = sum(chore.seconds for chore in execution.group.chores)
        work *= 2 if execution.group.header.linger else 1  # so that some strike while it is idle

        def strike(blow):
            if not execution.over:
                blow(element)

        for fault, blow in self._blows.items():
            if world.strikes(fault):
                world.after(world.random.uniform(0, work), strike, blow)

    def preempt(self, element):
        """Send SIGTERM, and take the element's place once it has ended or its grace is over."""
        world, cluster, execution = self._world, self._cluster, element.executions[-1]
        is_requeued = world.random.random() < 0.5

        def evict():
            if element.executions[-1] is not execution or not element.is_placed:
                return
            execution.kill()
            if is_requeued:
                cluster.requeue(element)
            else:
                cluster.end(element, "PREEMPTED", Cause.LOST)

        world.tell(element.id, "is preempted")
        world.after(execution.warn(self._traits.preemption_grace), evict)

    def suspend(self, element, seconds):
        """Stop its processes, and its time limit with them."""
        self._world.tell(element.id, f"is suspended for {seconds:.0f} s")
        element.suspended_until = max(element.suspended_until, self._world.now + seconds)
        element.time_limit.freeze(seconds)
        for execution in element.executions:
            execution.timers.freeze(seconds)

    def crash(self, host, notice_seconds=None, down_seconds=None):
        """Kill all that runs there. Until the scheduler notices, it even sends more."""
        world, cluster = self._world, self._cluster
        if host.is_dead:
            return
        world.tell(host.name, "crashes")
        host.has_misbehaved = True
        for execution in self._executions_on(host):
            execution.kill(crash=True)
        if self._traits.limits.machine:
            for element in list(host.elements):
                cluster.end(element, "killed by signal 9")
            return
        host.is_dead = True
        notice_seconds = notice_seconds or world.random.uniform(*_NOTICE_SECONDS)
        world.after(notice_seconds, self._notice, host)
        down_seconds = down_seconds or world.up_to(_REBOOT_SECONDS)
        world.after(notice_seconds + down_seconds + 1, self._reboot, host)

    def _notice(self, host):
        host.is_down = True
        says_why = self._traits.names_hosts or self._world.random.random() < 0.5
        for element in list(host.elements):
            if says_why:
                element.host_failed = True
                self._cluster.end(element, "NODE_FAIL", Cause.LOST)
            else:
                self._cluster.vanish(element)

    def _reboot(self, host):
        self._world.tell(host.name, "is back")
        host.is_dead = host.is_down = False
        self._cluster.dispatch()

    def _hang(self, host, seconds):
        self._world.tell(host.name, "hangs")
        host.has_misbehaved = True
        self._freeze(host, seconds)

    def _stall(self, seconds):
        for host in self._cluster.hosts:
            self._freeze(host, seconds + self._world.up_to(min(seconds, _RETRANSMIT_SECONDS)))

    def _freeze(self, host, seconds):
        """The scheduler sees nothing wrong, and its time limits run on."""
        host.frozen_until = max(host.frozen_until, self._world.now + seconds)
        for execution in self._executions_on(host):
            execution.freeze(seconds)

    def _pause(self):
        return math.ceil(self._world.up_to(_LONGEST_PAUSE_SECONDS))

    def _executions_on(self, host):
        return [each for element in host.elements for each in element.executions if not each.over]
