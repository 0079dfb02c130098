"""A model of the runner. It reads real manifests and writes real logs."""

import math
from dataclasses import dataclass

from swath.formats import frames, log
from swath.formats.causes import Cause
from swath.formats.manifest import Entry
from swath.model.resources import Resources
from tests.simulation.disk import Write
from tests.simulation.hosts import Flaw
from tests.simulation.work import Chore
from tests.simulation.world import EPOCH, Timers

_SIGTERM = 15
_PARKED_SECONDS = 60.0  # on a host to avoid, so that the next element goes elsewhere


@dataclass
class Success:
    """A task has really succeeded, and these writes say so."""

    execution: "Execution"
    writes: list
    at: float
    binds: bool = True  # the task must not be submitted again, or be called failed

    @property
    def visible_at(self):
        return max(write.visible_at for write in self.writes)

    def is_plain(self, now):
        """Say whether its records all show, from an element that the driver still followed."""
        execution = self.execution
        in_doubt = execution.rogue or execution.element.disowned
        return self.binds and self.visible_at <= now and not in_doubt


@dataclass(eq=False)
class Attempt:
    """One task is running in one execution."""

    entry: Entry
    chore: Chore
    first_write: int
    early: bytes = b""  # what it has printed so far
    saved: Write | None = None  # says that it has changed its checkpoint


class Execution:
    """Runs one element once. `on_end` gets the cause of its death, or None."""

    def __init__(self, cluster, element, host, on_end, *, rogue):
        self.rogue = rogue  # the scheduler has let it run twice, so no promise holds for it
        self.running = {}  # attempts, by task number
        self.writes = []
        self.over = False
        self.is_complete = False  # it has ended by itself
        self.any_succeeded = False
        self.element = element
        self.host = host
        self._cluster = cluster
        self._world = world = cluster.world
        self._header = header = element.header
        self._on_end = on_end
        self._writer = log.Writer(world.random.getrandbits(64), header.array, element.index)
        self._finished = []  # each attempt with its writes
        self._started = 0
        self._kept = len(element.entries)
        self._slots = min(header.pack, self._kept)
        self._late = self._is_warned = False
        self._blocked_until = self._wrote_at = -math.inf
        self.timers = Timers(world)
        self.freeze(host.frozen_until - world.now)
        self.timers.after(world.up_to(cluster.traits.startup_seconds), self._begin)

    @property
    def has_work(self):
        return not self.over and bool(self.running or self._started < self._kept)

    def recall(self):
        self._late = True
        self._hand_back_if_late()

    def freeze(self, seconds):
        """Block it in a call to the filesystem, where it handles no signal."""
        if seconds > 0:
            self._blocked_until = max(self._blocked_until, self._world.now + seconds)
            self.timers.freeze(seconds)

    def warn(self, grace):
        """Send SIGTERM, with SIGKILL to come after the grace. Return when it will be gone."""
        if self.timers.is_frozen:
            return grace
        self._is_warned = True
        seconds = self._world.up_to(grace) if self.running else 0
        self.timers.after(seconds, self.stop)
        return seconds + 1e-3

    def stop(self):
        """Send a signal that the runner can catch."""
        if not self.over and self.writes and self._world.now >= self._blocked_until:
            self._write(log.ElementEnd(self._time(), _SIGTERM))
            self._log.close(by_itself=False)
        self.kill()

    def kill(self, *, crash=False):
        if self.over:
            return
        self.over = True
        if self.writes:
            self._log.abandon(crash=crash)
        unseen = [each for each, writes in self._finished if not all(map(_shows, writes))]
        for attempt in [*self.running.values(), *unseen]:
            attempt.chore.cut_short += 1
            attempt.chore.losses += not (attempt.saved and all(map(_shows, self.writes)))
        self.running.clear()

    def _time(self):
        return float(round(EPOCH + self.host.skew + self._world.now))

    def _begin(self):
        if self.over:
            return
        world, header, cluster, job = self._world, self._header, self._cluster, self.element.job
        stem = f"{job.logs}/{self.host.full_name}"
        self._log = cluster.kind_of_log(world, cluster.disk, stem, self._writer.execution)
        self._write(log.ElementStart(self._time(), self.host.full_name, self.element.id))
        gates = header.chain.gates if header.chain else ()
        self._gates = [(gate, cluster.receipts(job.logs_behind(gate))) for gate in gates]
        waited = world.now - job.submitted_at
        element_seconds, task_seconds, last_start_seconds = header.budget
        self._longest_task = max(task_seconds or math.inf, waited)
        later = self.timers.by_the_clock
        later(max(element_seconds or math.inf, waited), self.recall)
        later(math.inf if last_start_seconds is None else last_start_seconds, self.recall)
        later(header.pulse_seconds or math.inf, self._pulse)
        for _ in range(self._slots):
            self._start_next()

    def _pulse(self):
        if not self.over:
            if self._world.now >= self._wrote_at + self._header.pulse_seconds - 1e-6:
                self._write(log.Pulse(self._time()))
            due = self._wrote_at + self._header.pulse_seconds
            self.timers.by_the_clock(due - self._world.now, self._pulse)

    def _hand_back_if_late(self):
        if self._late and not self.over and self._slots <= self._started < self._kept:
            self._kept = self._started
            self._write(log.HandBack(self._kept))

    def _start_next(self):
        self._hand_back_if_late()
        while self._started < self._kept:
            entry, chore = self.element.entries[self._started], self.element.chores[self._started]
            self._started += 1
            if self._passes_gates(entry):
                self._start_task(entry, chore)
                return
        if not self.running:
            self._end()

    def _end(self):
        if not self.over:
            self._write(log.ElementEnd(self._time(), 0))
            self._log.close(by_itself=True)
            self.over = self.is_complete = True
            self._on_end(None)

    def _passes_gates(self, entry):
        """A task of a detached run needs its predecessors' receipts, as in `ChainStep`."""
        for gate, succeeded in self._gates:
            if entry.source_index not in succeeded if gate.paired else len(succeeded) < gate.tasks:
                reason, tails = f"run {gate.run} did not succeed", (b"",) * 4
                self._write(
                    log.TaskEnd(entry.task, 1, Cause.CANCELLED, 0, 0, 0, 0, 0, reason, tails)
                )
                return False
        return True

    def _start_task(self, entry, chore):
        world = self._world
        attempt = self.running[entry.task] = Attempt(entry, chore, len(self.writes))
        chore.runs += 1
        self._cluster.referee.task_starts(chore, self)
        self._write(log.TaskStart(entry.task, entry.attempt, self._time()))
        attempt.early = chore.output(entry.attempt)[: world.random.choice([0, 0, 4])]
        if attempt.early:
            self._write(log.Chunk(entry.task, log.Stream.STDOUT, attempt.early))
        fate, seconds = self._foresee(attempt)
        if seconds > self._longest_task:
            self.timers.after(self._longest_task, self.recall)
        self.timers.after(seconds, self._end_task, attempt, fate, seconds)

    def _foresee(self, attempt):
        """Return how an attempt is to end, and when."""
        header, chore, number = self._header, attempt.chore, attempt.entry.attempt
        granted = Resources(
            memory=header.memory_mb and header.memory_mb << 20, time=header.time_seconds
        )
        fate = chore.fate(number, granted)
        seconds = min(chore.seconds, header.time_seconds or math.inf)
        flaw = self.host.flaw(self._world.now, chore.process)
        if flaw in (Flaw.FAILS_TASKS, Flaw.FAILS_LATE):
            self.host.has_misbehaved = True
            chore.spoilt.append((number, self.host))
            return Cause.EXIT, 0.9 * seconds if flaw is Flaw.FAILS_LATE else min(seconds, 0.2)
        self.host.failures += bool(fate)
        return fate, seconds

    def _end_task(self, attempt, fate, seconds):
        if self.over or self._is_warned:
            return
        world, chain = self._world, self._header.chain
        entry, chore, early = attempt.entry, attempt.chore, attempt.early
        if fate is Cause.MEMORY:
            world.random.choice([self.stop, self.kill])()
            self._cluster.scheduler_writes(self.element, f"{self.element.id} ran out of memory")
            self._on_end(Cause.MEMORY)
            return
        cause = None if fate is Cause.CHECK else fate
        tails = (chore.output(entry.attempt)[len(early) :], b"", b"", b"")
        end = log.TaskEnd(
            entry.task, entry.attempt, cause, bool(cause), seconds, 0, 0, bool(early), "", tails
        )
        if self._cluster.shares_logs and world.strikes("log is torn"):
            self._write(end, torn=True)
            self.kill()
            self._on_end(Cause.LOST)
            return
        self._write(end)
        del self.running[entry.task]
        writes = self.writes[attempt.first_write :]
        self._finished.append((attempt, writes))
        if not fate:
            self.any_succeeded = True
            chore.successes.append(Success(self, writes, world.now))
            self._cluster.add_receipt(self.element.job.logs, entry.source_index, writes)
        if fate and chain and entry.attempt <= chain.retries:
            self._start_task(entry._replace(attempt=entry.attempt + 1), chore)
        else:
            self._start_next()

    def _write(self, record, torn=False):
        self._world.tell(self.element.id, *self._in_words(record))
        data = frames.frame(log.encode(self._writer, len(self.writes), record), self._header.salt)
        if torn:
            data = data[: self._cluster.disk.somewhere(0, len(data) - 9)]
        self.writes.append(self._log.add(record, data))
        self._wrote_at = self._world.now

    def _in_words(self, record):
        """Leave out the node's clock, which must decide nothing."""
        kind = type(record)
        if kind is log.ElementStart:
            return "starts on", self.host.name
        if kind in (log.Pulse, log.ElementEnd):
            return kind.__name__, *record[1:]
        return kind.__name__, *record[: 3 if kind is log.TaskEnd else 2]


def _shows(write):
    return write.visible_at < math.inf
