"""A model scheduler with its nodes, and the limits that no driver may exceed on it."""

import io
import math
import shlex
from dataclasses import dataclass

from swath.formats.causes import Cause
from swath.formats.manifest import Slice
from swath.model.jobs import ElementState, Limits, Phase
from tests.simulation.node import Execution, chore_name

PENDING = ElementState(Phase.PENDING, "Priority")
RUNNING = ElementState(Phase.RUNNING)


@dataclass(frozen=True)
class Traits:
    limits: Limits
    slots: float = 4
    queue_seconds: float = 0.0
    startup_seconds: float = 0.0
    completing_seconds: float = 0.0  # an element is still listed as running after its end
    memory_seconds: float = 300.0  # an ended element is still listed
    lag_seconds: float = 0.0
    secret_job_limit: float = math.inf
    setup_is_broken: bool = False


class Job:
    def __init__(self, number, submitted, disk):
        self.id = str(number)
        self.tag = submitted.tag
        self.throttle = submitted.throttle or math.inf
        self.seconds = submitted.resources.time
        self.queue = submitted.resources.queue
        self.logs = submitted.output_folder.removeprefix("/store/")
        words = shlex.split(submitted.script.splitlines()[-1])
        at = next(n for n, word in enumerate(words) if "/manifest-" in word)
        manifest, offset = io.BytesIO(disk.files[words[at]]), int(words[at + 1])
        self.elements = [
            Element(self, n, Slice(manifest, offset, n)) for n in range(submitted.size)
        ]


class Element:
    def __init__(self, job, index, group):
        self.job = job
        self.index = index
        self.id = f"{job.id}_{index}"
        self.header = group.header
        self.entries = [group.next_entry() for _ in range(group.count)]
        self.state = PENDING
        self.eligible_at = self.forgotten_at = math.inf
        self.executions = []
        self.disowned = False  # a status call has wrongly left it out or called it ended

    @property
    def alive(self):
        return self.state.phase is not Phase.ENDED


class Cluster:
    def __init__(self, world, disk, traits, chores, settings):
        self.world = world
        self.disk = disk
        self.traits = traits
        self.chores = {chore.name: chore for chore in chores}
        self.jobs = {}
        self.alive = []
        self.on_change = lambda: None
        self._settings = settings

    def enqueue(self, submitted, delay=0.0):
        job = Job(len(self.jobs) + 1, submitted, self.disk)
        self.world.tell(
            "queued", job.id, [[chore_name(t) for t in e.entries] for e in job.elements]
        )
        self._check_submission(job)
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
        element.state = ElementState(Phase.ENDED, words, cause)
        element.forgotten_at = self.world.now + self.traits.memory_seconds
        self.alive.remove(element)
        self.on_change()
        self._dispatch()

    def forgive_unseen(self, executions=None):
        """No driver can be expected to wait for the successes that are not yet visible."""
        for chore in self.chores.values():
            for success in chore.successes:
                if executions is None or success.execution in executions:
                    success.binds &= all(w.visible_at <= self.world.now for w in success.writes)

    def scheduler_writes(self, host, text):
        element_id = text.split()[0]
        logs = self.jobs[element_id.partition("_")[0]].logs
        self.disk.write_from_node(f"{logs}/{host}.out", text.encode())

    def task_starts(self, chore, execution):
        chore.runs += 1
        if execution.rogue:
            return
        running = [
            each
            for element in self.alive
            for other in element.executions
            if not other.rogue
            for each in other.running.values()
        ]
        assert running.count(chore) == 1, f"{chore.name} runs twice at once"
        assert len(running) <= (self._settings.max_running or math.inf), "max_running is exceeded"

    def _check_submission(self, job):
        limits = self.traits.limits
        assert len(job.elements) <= limits.array_size, "the array is too large"
        counted = [e for e in self.alive if not e.disowned or self.has_work(e)]
        most = min(self._settings.max_jobs, limits.jobs or math.inf)
        assert len(counted) + len(job.elements) <= most, "max_jobs is exceeded"
        for entry in (entry for element in job.elements for entry in element.entries):
            chore = self.chores[chore_name(entry)]
            recorded = chore.settled or any(
                success.binds
                and not success.execution.rogue
                and all(write.visible_at < math.inf for write in success.writes)
                for success in chore.successes
            )
            assert not recorded, f"{chore.name} is submitted again after its success"

    def has_work(self, element):
        return not element.executions or any(e.has_work and not e.rogue for e in element.executions)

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
            if ready and running.count(element.job) < element.job.throttle:
                element.state = RUNNING
                running.append(element.job)
                self._launch(element)

    def _launch(self, element):
        world = self.world
        if self.traits.setup_is_broken or world.strikes("element cannot start"):
            self.scheduler_writes("node0", f"{element.id} module: command not found\n")
            self.forgive_unseen(element.executions)  # it is said never to have run
            world.after(0.1, self.end, element, "FAILED", Cause.START)
        elif world.strikes("element is stuck"):
            element.state = ElementState(Phase.BLOCKED, "held after a launch failure")
        elif world.strikes("element vanishes"):
            world.after(0, self._vanish, element)
        else:
            self._execute(element, rogue=bool(element.executions))
            if world.strikes("element is doubled"):
                world.after(world.up_to(60), self._double, element)

    def _execute(self, element, rogue):
        world = self.world

        def ended(cause):
            words = {None: "COMPLETED", Cause.MEMORY: "OUT_OF_MEMORY"}.get(cause, "FAILED")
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
        work = sum(self.chores[chore_name(entry)].seconds for entry in element.entries)
        for fault, blow in (("preemption", self._preempt), ("node crashes", self._crash)):
            if world.strikes(fault):
                world.after(world.random.uniform(0, work), strike, blow)

    def _double(self, element):
        if element.state is RUNNING:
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
        execution.crash()
        if self.traits.limits.machine:
            self.end(element, "killed by signal 9")
        elif self.world.random.random() < 0.5:
            self.world.after(self.world.up_to(300), self.end, element, "NODE_FAIL", Cause.LOST)
        else:
            self.world.after(self.world.up_to(300), self._vanish, element)

    def _vanish(self, element):
        self.end(element, "vanishes")
        element.forgotten_at = self.world.now
