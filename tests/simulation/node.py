"""A model of the runner. It reads real manifests and writes real logs."""

import math
from dataclasses import dataclass

from swath.formats import frames, log
from swath.formats.causes import Cause
from swath.model.resources import Resources

_SIGTERM = 15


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


class Execution:
    """Runs one element once. `on_end` gets the cause of its death, or None."""

    def __init__(self, cluster, element, on_end, *, rogue):
        self.rogue = rogue  # the scheduler has let it run twice, so no promise holds for it
        self.running = {}  # chores, by task number
        self.writes = []
        self.over = False
        self.is_complete = False  # it has ended by itself
        self.any_succeeded = False
        self.element = element
        self._cluster = cluster
        self._world = world = cluster.world
        self._header = header = element.header
        self._on_end = on_end
        self._host = f"{cluster.name}-node{world.random.randrange(3)}"
        self._writer = log.Writer(world.random.getrandbits(64), header.array, element.index)
        self._finished = []  # each chore with the writes of its attempt
        self._started = 0
        self._kept = len(element.entries)
        self._slots = min(header.pack, self._kept)
        self._late = False
        world.after(world.up_to(cluster.traits.startup_seconds), self._begin)

    @property
    def has_work(self):
        return not self.over and bool(self.running or self._started < self._kept)

    def recall(self):
        self._late = True
        self._hand_back_if_late()

    def stop(self):
        """Send a signal that the runner can catch."""
        if not self.over and self.writes:
            self._write(log.ElementEnd(0, _SIGTERM))
            self._log.close(by_itself=False)
        self.kill()

    def kill(self, *, crash=False):
        if self.over:
            return
        self.over = True
        if self.writes:
            self._log.abandon(crash=crash)
        for chore in self.running.values():
            chore.cut_short += 1
        self.running.clear()
        for chore, writes in self._finished:
            chore.cut_short += any(write.visible_at == math.inf for write in writes)

    def _begin(self):
        if self.over:
            return
        world, header, cluster, job = self._world, self._header, self._cluster, self.element.job
        stem = f"{job.logs}/{self._host}"
        self._log = cluster.kind_of_log(world, cluster.disk, stem, self._writer.execution)
        self._write(log.ElementStart(0, self._host, self.element.id))
        gates = header.chain.gates if header.chain else ()
        self._gates = [(gate, cluster.receipts(job.logs_behind(gate))) for gate in gates]
        waited = 1e9 + world.now - header.submitted
        element_seconds, task_seconds, last_start_seconds = header.budget
        self._longest_task = max(task_seconds or math.inf, waited)
        budget = max(element_seconds or math.inf, waited)
        world.after(budget, self.recall)
        world.after(math.inf if last_start_seconds is None else last_start_seconds, self.recall)
        for _ in range(self._slots):
            self._start_next()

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
        if not (self.running or self.over):
            self._write(log.ElementEnd(0, 0))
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
        world, header = self._world, self._header
        self.running[entry.task] = chore
        chore.runs += 1
        self._cluster.referee.task_starts(chore, self)
        first_write = len(self.writes)
        self._write(log.TaskStart(entry.task, entry.attempt, 0))
        early = chore.output(entry.attempt)[: world.random.choice([0, 0, 4])]
        if early:
            self._write(log.Chunk(entry.task, log.Stream.STDOUT, early))
        granted = Resources(
            memory=header.memory_mb and header.memory_mb << 20, time=header.time_seconds
        )
        fate = chore.fate(entry.attempt, granted)
        seconds = min(chore.seconds, header.time_seconds or math.inf)
        if seconds > self._longest_task:
            world.after(self._longest_task, self.recall)
        world.after(seconds, self._end_task, entry, fate, seconds, early, first_write)

    def _end_task(self, entry, fate, seconds, early, first_write):
        if self.over:
            return
        world, chore, chain = self._world, self.running[entry.task], self._header.chain
        if fate is Cause.MEMORY:
            world.random.choice([self.stop, self.kill])()
            self._cluster.scheduler_writes(self.element, self._host, "ran out of memory")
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
        writes = self.writes[first_write:]
        self._finished.append((chore, writes))
        if not fate:
            self.any_succeeded = True
            chore.successes.append(Success(self, writes, world.now))
            self._cluster.add_receipt(self.element.job.logs, entry.source_index, writes)
        if fate and chain and entry.attempt <= chain.retries:
            self._start_task(entry._replace(attempt=entry.attempt + 1), chore)
        else:
            self._start_next()

    def _write(self, record, torn=False):
        self._world.tell(self.element.id, record[:3] if type(record) is log.TaskEnd else record)
        data = frames.frame(log.encode(self._writer, len(self.writes), record), self._header.salt)
        if torn:
            data = data[: self._cluster.disk.somewhere(0, len(data) - 9)]
        self.writes.append(self._log.add(record, data))
