"""A model scheduler with its nodes."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from swath.formats.causes import Cause
from swath.model.jobs import ElementState, Limits, Phase, Until
from tests.simulation.hosts import Defect, Flaw, Host
from tests.simulation.jobs import PENDING, RUNNING, Job
from tests.simulation.logs import BatchedLog, SharedLog, TransferredLog
from tests.simulation.mishaps import Mishaps
from tests.simulation.node import STAND_ASIDE_SECONDS, Execution
from tests.simulation.qos import Qos
from tests.simulation.world import Timers

_INVALID_DEPENDENCY = "DependencyNeverSatisfied"
_COMPLETED = "COMPLETED"
_HELD_FOR = (Cause.START, Cause.MEMORY, Cause.TIME)
_HELD_SECONDS = 600.0


@dataclass(frozen=True)
class Traits:
    """Describes one cluster, including what it does not tell a driver."""

    limits: Limits
    slots: float = 4  # in all
    hosts: int = 3
    cpus: tuple[int, ...] = (8,)  # of the hosts, in turn
    first_fit: bool = True  # so a node whose elements end at once gets nearly all of them
    queue_seconds: float = 0.0
    startup_seconds: float = 0.0
    completing_seconds: float = 0.0  # an element is still listed as running after its end
    memory_seconds: float = 300.0  # an ended element is still listed
    lag_seconds: float = 0.0
    qos: Qos = field(default_factory=Qos)
    preemption_grace: float = 0.0
    names_hosts: bool = True  # in its listings
    can_avoid: bool = True  # it can keep a job off a node
    can_requeue: bool = False  # an element can put itself back in the queue
    gives_only_whole_nodes: bool = False
    defects: tuple[Defect, ...] = ()
    setup_is_broken: bool = False
    removes_followers: bool = False  # of a failed job, where they asked for its success

    def default_seconds(self, queue):
        """Return the time limit of an element that names none."""
        times = self.limits.queues.get(queue)
        return min((times and times.default) or math.inf, self.qos.time or math.inf)


class Cluster:
    """Queues, starts and mistreats elements. It tells the `referee` of every job and task."""

    def __init__(self, name, world, disk, traits, referee, *, in_bucket):
        self.name = name
        self.world = world
        self.disk = disk
        self.traits = traits
        self.referee = referee
        self.chores = referee.chores
        self.kind_of_log = BatchedLog if in_bucket else SharedLog
        if traits.limits.transfers:
            self.kind_of_log = TransferredLog
        self.shares_logs = self.kind_of_log is SharedLog
        self.jobs = {}
        self.submit_began_at = math.inf  # how long the story was at the latest such command
        self.alive = []
        self.on_change = lambda: None
        self.hosts = [Host(name, n, traits, world.new_skew()) for n in range(traits.hosts)]
        self.mishaps = Mishaps(self)
        self._receipts = defaultdict(list)  # by a run's folder of logs

    def enqueue(self, submitted, delay=0.0):
        job = Job(len(self.jobs) + 1, submitted, self)
        names = [[chore.name for chore in element.chores] for element in job.elements]
        self.world.tell("queued", f"{self.name}-{job.id}", names, *submitted.after)
        assert len(job.elements) <= self.traits.limits.array_size, "the array is too large"
        self.referee.job_arrives(self, job)
        self.jobs[job.id] = job
        self.alive += job.elements
        for element in job.elements:
            self._queue(element, delay)
            if reason := self.traits.qos.objection(job.resources):
                element.state = ElementState(Phase.BLOCKED, reason, Cause.START)
        self.dispatch()
        return job

    def end(self, element, words, cause=None):
        if not element.alive:
            return
        self.world.tell(element.id, words)
        for execution in element.executions:
            execution.stop()
        self._vacate(element)
        if self.traits.limits.transfers and cause in _HELD_FOR:
            self._hold(element, words, cause)
        else:
            element.state = ElementState(Phase.ENDED, words, cause)
            element.forgotten_at = self.world.now + self.traits.memory_seconds
            self.alive.remove(element)
        self.on_change()
        self.dispatch()

    def requeue(self, element):
        self.world.tell(element.id, "requeued")
        self._vacate(element)
        self._queue(element)

    def vanish(self, element):
        self.end(element, "vanishes")
        element.forgotten_at = self.world.now

    def dispatch(self):
        running = Counter(element.job for host in self.hosts for element in host.elements)
        free, now = self.traits.slots - running.total(), self.world.now
        for element in self.alive:
            if free <= 0:
                return
            job = element.job
            if element.state is not PENDING or element.eligible_at > now:
                continue
            if running[job] < job.throttle and self._free(element):
                if host := self._choose_host(job):
                    running[job] += 1
                    free -= 1
                    self._launch(element, host)
                else:
                    running[job] = math.inf  # nor would its other elements find one

    def scheduler_writes(self, element, text):
        """Only a shared folder gets the output of an element that is killed."""
        if self.shares_logs:
            path = f"{element.job.logs}/{element.host.name}.out"
            self.disk.write_from_node(path, f"{text}\n".encode())

    def add_receipt(self, logs, index, writes):
        self._receipts[logs].append((index, writes))

    def receipts(self, logs):
        """A receipt is synced with the log, so it is sent or lost with its task's records."""
        return {
            index
            for index, writes in self._receipts[logs]
            if all(write.visible_at < math.inf for write in writes)
        }

    def _hold(self, element, words, cause):
        """With no log to come back, the hold's reason is all that HTCondor has to tell."""
        element.state = ElementState(Phase.BLOCKED, words, cause)
        if element.job.is_detached:
            self.world.after(_HELD_SECONDS, self.end, element, "removed itself")

    def _queue(self, element, delay=0.0):
        world = self.world
        element.state = PENDING
        wait = delay + world.up_to(self.traits.queue_seconds)
        element.eligible_at = world.now + wait
        world.after(wait, self.dispatch)

    def _vacate(self, element):
        if element.is_placed:
            element.host.elements.remove(element)

    def _choose_host(self, job):
        hosts = [host for host in self.hosts if host.has_room(job)]
        return hosts and (hosts[0] if self.traits.first_fit else self.world.random.choice(hosts))

    def _free(self, element):
        """Say whether its dependencies let it start, and remove it if they never will."""
        for job, until in element.job.after:
            awaited = [job.elements[element.index]] if until is Until.PARTNER else job.elements
            if any(each.alive for each in awaited):
                return False
            strict = until is Until.SUCCESS and self.traits.removes_followers
            if strict and any(each.state.words != _COMPLETED for each in awaited):
                element.eligible_at = math.inf
                self.world.after(0, self.end, element, _INVALID_DEPENDENCY)
                return False
        return True

    def _launch(self, element, host):
        world = self.world
        element.state, element.host = RUNNING, host
        host.elements.append(element)
        missing = [path for path in element.needs if not self.disk.has(path)]
        is_given_up = element.disowned or element.job.tag in self.referee.abandoned
        assert is_given_up or not missing, f"{element.id} starts without {missing}"
        flaw = host.flaw(world.now, element.chores[0].process)
        skips_setup = host.name in element.header.avoid
        if host.is_dead:
            world.tell(element.id, "is sent to", host.name, "which is dead")
        elif flaw is Flaw.NO_STORE:
            self._fail_to_start(element, "")
        elif (
            (flaw is Flaw.BAD_SETUP and not skips_setup)
            or missing
            or self.traits.setup_is_broken
            or world.strikes("element cannot start")
        ):
            self._fail_to_start(element, "module: command not found")
        elif world.strikes("element is stuck"):
            host.has_misbehaved = True
            self._vacate(element)
            element.state = ElementState(Phase.BLOCKED, "held after a launch failure")
        elif world.strikes("element vanishes"):
            host.has_misbehaved = True
            world.after(0, self.vanish, element)
        else:
            # An evicted execution whose log was to be transferred has left no trace.
            earlier = [e for e in element.executions if not e.has_requeued_itself]
            self._execute(element, rogue=any(e.rogue or _was_heard(e) for e in earlier))
            if world.strikes("element is doubled"):
                world.after(world.up_to(60), self._double, element)

    def _fail_to_start(self, element, complaint):
        """A scheduler that cannot avoid a node spools the output, as PBS does: its script runs."""
        host = element.host
        host.has_misbehaved = True
        self.world.tell(element.id, "cannot start on", host.name)
        seconds = 0.1 + self.world.up_to(self.traits.startup_seconds)
        if complaint:
            words = f"swath: job {element.id} on {host.full_name}: {complaint}"
            self.scheduler_writes(element, words)
        if complaint or not self.traits.can_avoid:
            seconds += STAND_ASIDE_SECONDS * (host.name in element.header.avoid)
        self.world.after(seconds, self.end, element, "FAILED", Cause.START)

    def _execute(self, element, rogue):
        world = self.world

        def ended(cause):
            words = {None: _COMPLETED, Cause.MEMORY: "OUT_OF_MEMORY"}.get(cause, "FAILED")
            if not cause and element.job.is_detached and not execution.any_succeeded:
                words = "FAILED"
            world.after(world.up_to(self.traits.completing_seconds), finish, words, cause)

        def finish(words, cause):
            if element.executions[-1] is execution and element.is_placed:
                self.end(element, words, cause)

        def time_out():
            if not (execution.over or execution.is_warned):  # which ends as preempted
                # With transfer, the record that owns up to a stall never comes back.
                if execution.is_blocked or (execution.has_stalled and self.traits.limits.transfers):
                    self.referee.hang_takes_all_time(execution)
                self.end(element, "TIMEOUT", Cause.TIME)

        execution = Execution(self, element, element.host, ended, rogue=rogue)
        element.executions.append(execution)
        element.time_limit, element.suspended_until = Timers(world), -math.inf
        element.time_limit.after(element.job.seconds + self.traits.startup_seconds + 1, time_out)
        self.mishaps.lie_in_wait(element, execution)

    def _double(self, element):
        host = self.world.random.choice(self.hosts)
        if element.is_placed and element.executions and not host.is_dead:
            element.executions[-1].rogue = True
            element.executions.insert(0, Execution(self, element, host, lambda _: None, rogue=True))


def _was_heard(execution):
    return any(write.visible_at < math.inf for write in execution.writes)
