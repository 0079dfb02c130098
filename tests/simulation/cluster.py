"""A model scheduler with its nodes."""

import math
from collections import defaultdict
from dataclasses import dataclass

from swath.formats.causes import Cause
from swath.model.jobs import ElementState, Limits, Phase, Until
from tests.simulation.jobs import PENDING, RUNNING, Job
from tests.simulation.logs import BatchedLog, SharedLog, TransferredLog
from tests.simulation.node import Execution

_INVALID_DEPENDENCY = "DependencyNeverSatisfied"
_COMPLETED = "COMPLETED"
_HELD_FOR = (Cause.START, Cause.MEMORY, Cause.TIME)
_HELD_SECONDS = 600.0


@dataclass(frozen=True)
class Traits:
    """Describes one cluster, including what it does not tell a driver."""

    limits: Limits
    slots: float = 4
    queue_seconds: float = 0.0
    startup_seconds: float = 0.0
    completing_seconds: float = 0.0  # an element is still listed as running after its end
    memory_seconds: float = 300.0  # an ended element is still listed
    lag_seconds: float = 0.0
    secret_job_limit: float = math.inf
    setup_is_broken: bool = False
    removes_followers: bool = False  # of a failed job, where they asked for its success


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
        self.alive = []
        self.on_change = lambda: None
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
        self._dispatch()
        return job

    def end(self, element, words, cause=None):
        if not element.alive:
            return
        self.world.tell(element.id, words)
        for execution in element.executions:
            execution.stop()
        if self.traits.limits.transfers and cause in _HELD_FOR:
            self._hold(element, words, cause)
        else:
            element.state = ElementState(Phase.ENDED, words, cause)
            element.forgotten_at = self.world.now + self.traits.memory_seconds
            self.alive.remove(element)
        self.on_change()
        self._dispatch()

    def scheduler_writes(self, element, host, text):
        """Only a shared folder gets the output of an element that is killed."""
        if self.shares_logs:
            line = f"{element.id} {text}\n".encode()
            self.disk.write_from_node(f"{element.job.logs}/{host}.out", line)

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
        world.after(wait, self._dispatch)

    def _dispatch(self):
        running = [element.job for element in self.alive if element.state is RUNNING]
        for element in self.alive:
            if len(running) >= self.traits.slots:
                return
            ready = element.state is PENDING and element.eligible_at <= self.world.now
            if ready and running.count(element.job) < element.job.throttle and self._free(element):
                element.state = RUNNING
                running.append(element.job)
                self._launch(element)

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

    def _launch(self, element):
        world = self.world
        missing = [path for path in element.needs if not self.disk.has(path)]
        is_given_up = element.disowned or element.job.tag in self.referee.abandoned
        assert is_given_up or not missing, f"{element.id} starts without {missing}"
        if missing or self.traits.setup_is_broken or world.strikes("element cannot start"):
            self.scheduler_writes(element, f"{self.name}-node0", "module: command not found")
            world.after(0.1, self.end, element, "FAILED", Cause.START)
        elif world.strikes("element is stuck"):
            element.state = ElementState(Phase.BLOCKED, "held after a launch failure")
        elif world.strikes("element vanishes"):
            world.after(0, self._vanish, element)
        else:
            # An evicted execution whose log was to be transferred has left no trace.
            self._execute(element, rogue=any(e.rogue or _was_heard(e) for e in element.executions))
            if world.strikes("element is doubled"):
                world.after(world.up_to(60), self._double, element)

    def _execute(self, element, rogue):
        world = self.world

        def ended(cause):
            words = {None: _COMPLETED, Cause.MEMORY: "OUT_OF_MEMORY"}.get(cause, "FAILED")
            if not cause and element.job.is_detached and not execution.any_succeeded:
                words = "FAILED"
            world.after(world.up_to(self.traits.completing_seconds), finish, words, cause)

        def finish(words, cause):
            if element.executions[-1] is execution and element.state is RUNNING:
                self.end(element, words, cause)

        def strike(blow):
            if not execution.over:
                blow(element, execution)

        execution = Execution(self, element, ended, rogue=rogue)
        element.executions.append(execution)
        times = self.traits.limits.queues.get(element.job.queue)
        seconds = element.job.seconds or (times and times.default) or math.inf
        world.after(seconds + self.traits.startup_seconds + 1, strike, self._time_out)
        work = sum(chore.seconds for chore in element.chores)
        for fault, blow in (("preemption", self._preempt), ("node crashes", self._crash)):
            if world.strikes(fault):
                world.after(world.random.uniform(0, work), strike, blow)

    def _double(self, element):
        if element.state is RUNNING and element.executions:
            element.executions[-1].rogue = True
            element.executions.insert(0, Execution(self, element, lambda _: None, rogue=True))

    def _time_out(self, element, _):
        self.end(element, "TIMEOUT", Cause.TIME)

    def _preempt(self, element, execution):
        if self.world.random.random() < 0.5:
            self.end(element, "PREEMPTED", Cause.LOST)
        else:
            self.world.tell(element.id, "requeued")
            execution.stop()
            self._queue(element)

    def _crash(self, element, execution):
        self.world.tell(element.id, "its node crashes")
        execution.kill(crash=True)
        if self.traits.limits.machine:
            self.end(element, "killed by signal 9")
        elif self.world.random.random() < 0.5:
            self.world.after(self.world.up_to(300), self.end, element, "NODE_FAIL", Cause.LOST)
        else:
            self.world.after(self.world.up_to(300), self._vanish, element)

    def _vanish(self, element):
        self.end(element, "vanishes")
        element.forgotten_at = self.world.now


def _was_heard(execution):
    return any(write.visible_at < math.inf for write in execution.writes)
