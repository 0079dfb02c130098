"""A model of the runner. It reads real manifests and writes real logs."""

import math
from dataclasses import dataclass

from swath.formats import frames, log, spec
from swath.formats.causes import Cause
from swath.model.resources import Resources

_SYNC_SECONDS = 3.0
_SIGTERM = 15


@dataclass
class Success:
    execution: "Execution"
    writes: list
    binds: bool = True  # the task must not be submitted again


def chore_name(entry):
    return spec.decode(entry.spec).label.decode()


class Execution:
    """One run of one element. `on_end` gets the cause of its death, or None."""

    def __init__(self, cluster, element, on_end, *, rogue):
        self.rogue = rogue  # the scheduler has let it run twice, so no promise holds for it
        self.running = {}  # chores, by task number
        self.over = False
        self._cluster = cluster
        self._world = world = cluster.world
        self._element = element
        self._header = header = element.header
        self._on_end = on_end
        self._host = f"node{world.random.randrange(3)}"
        self._writer = log.Writer(world.random.getrandbits(64), header.array, element.index)
        self._writes = []
        self._finished = []  # each chore with the write of its end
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
        """With a signal that the runner can catch."""
        if not self.over and self._writes:
            self._write(log.ElementEnd(0, _SIGTERM))
        self.kill()

    def kill(self):
        for chore in self.running.values():
            chore.cut_short += 1
        self.running.clear()
        self.over = True

    def crash(self):
        """The node is gone, and with it what had not yet left its cache."""
        now = self._world.now
        for at, write in self._writes:
            if now - at < _SYNC_SECONDS and write.visible_at > now and not self.over:
                write.visible_at = math.inf
        for chore, first, last in self._finished:
            chore.cut_short += any(w.visible_at == math.inf for _, w in self._writes[first:last])
        self.kill()

    def _begin(self):
        if self.over:
            return
        world, header = self._world, self._header
        self._write(log.ElementStart(0, self._host, self._element.id))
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
        if self._started == self._kept:
            if not self.running:
                self._write(log.ElementEnd(0, 0))
                self.over = True
                self._on_end(None)
            return
        world, header, entry = self._world, self._header, self._element.entries[self._started]
        chore = self.running[entry.task] = self._cluster.chores[chore_name(entry)]
        self._started += 1
        self._cluster.task_starts(chore, self)
        first_write = len(self._writes)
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
        chore = self.running[entry.task]
        if fate is Cause.MEMORY:
            self._world.random.choice([self.stop, self.kill])()
            self._cluster.scheduler_writes(self._host, f"{self._element.id} ran out of memory\n")
            self._on_end(Cause.MEMORY)
            return
        cause = None if fate is Cause.CHECK else fate
        tails = (chore.output(entry.attempt)[len(early) :], b"", b"", b"")
        end = log.TaskEnd(
            entry.task, entry.attempt, cause, bool(cause), seconds, 0, 0, bool(early), "", tails
        )
        if self._world.strikes("log is torn"):
            self._write(end, torn=True)
            self.kill()
            self._on_end(Cause.LOST)
            return
        self._write(end)
        del self.running[entry.task]
        self._finished.append((chore, first_write, len(self._writes)))
        if not fate:
            chore.successes.append(Success(self, [w for _, w in self._writes[first_write:]]))
        self._start_next()

    def _write(self, record, torn=False):
        world, run = self._world, self._element.job.logs
        world.tell(self._element.id, record[:3] if type(record) is log.TaskEnd else record)
        data = frames.frame(log.encode(self._writer, len(self._writes), record), self._header.salt)
        if torn:
            data = data[: world.random.randrange(len(data) - 8)]
        write = self._cluster.disk.write_from_node(f"{run}/{self._host}.log", data)
        self._writes.append((world.now, write))
