"""A model of the runner. It reads real manifests and writes real logs."""

import math
from dataclasses import dataclass
from functools import lru_cache

from swath.formats import frames, log, notices
from swath.formats.causes import Cause
from swath.formats.manifest import Entry, ManifestError
from swath.model.resources import Resources
from tests.simulation.hosts import Flaw
from tests.simulation.jobs import Group
from tests.simulation.logs import TransferredLog
from tests.simulation.work import Chore
from tests.simulation.world import EPOCH, Timers

_SIGTERM = 15
_STALL_SECONDS = 3.0  # a shorter one is no excuse
STAND_ASIDE_SECONDS = 60.0  # on a host to avoid, so that the next element goes elsewhere
_ENDING_SECONDS = 3.0  # that an element keeps free after its tasks' grace
NOTICE_SECONDS = 30.0  # between an element's looks at its driver's notices
_IDLE_LOOK_SECONDS = 2.0  # the most that an idle one takes to see a notice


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
    began_at: float  # by its execution's timers
    progress: float  # the seconds of work that its checkpoint held by then
    is_first: bool  # in its slot
    is_ending: bool = False  # it has been sent SIGTERM
    early: bytes = b""  # what it has printed so far
    has_saved: bool = False


@dataclass(eq=False)
class Wait:
    """An execution is idle."""

    until: float
    heard_at: float  # from its driver
    notices: int  # how many there were by then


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
        self._on_end = on_end
        self._number = world.random.getrandbits(64)
        self._finished = []  # each attempt with its writes
        self._wait = None  # while it is idle
        self._take(element)
        self.is_warned = self._needs_requeue = self.has_requeued_itself = False
        self._launched_at = world.now
        self.has_stalled = self.has_run_out = False
        self._blocked_until = self._wrote_at = -math.inf
        self.timers = Timers(world)
        self.freeze(host.frozen_until - world.now)
        self.timers.after(world.up_to(cluster.traits.startup_seconds), self._begin)

    @property
    def has_work(self):
        return not self.over and bool(self.running or self._started < self._kept)

    @property
    def unfinished(self):
        ahead = self.group.chores[self._started : self._kept]
        return [] if self.over else [*(each.chore for each in self.running.values()), *ahead]

    @property
    def handed(self):
        """Return the group that the store has for it, and that it may yet take."""
        for kind, *to, where in self._notices() if self._wait and not self.over else ():
            if kind == notices.MORE and (where[0], *to) == self._writer:
                _, manifest, offset, _, index = where
                path, _, segment = manifest.partition("+")
                return Group(self._cluster, path, segment or offset, index)
        return None

    @property
    def is_blocked(self):
        return self._world.now < self._blocked_until

    def recall(self):
        self._late = True
        self._hand_back_if_late()

    def freeze(self, seconds):
        """Block it in a call to the filesystem, where it handles no signal."""
        if seconds > 0:
            self._blocked_until = max(self._blocked_until, self._world.now + seconds)
            self.has_stalled |= seconds > _STALL_SECONDS
            self.timers.freeze(seconds)

    def warn(self, grace):
        """Send SIGTERM, with SIGKILL to come after the grace. Return when it will be gone."""
        if self.timers.is_frozen:
            return grace
        self.is_warned = True
        if self.writes and not self._header.chain:
            self.recall()
        seconds = self._world.up_to(grace) if self.running else 0
        self.timers.after(seconds, self.stop)
        return seconds + 1e-3

    def stop(self):
        """Send a signal that the runner can catch."""
        if not self.over and self.writes and not self.is_blocked:
            for attempt in self.running.values():
                self._save(attempt)
            if self.has_stalled and not self._header.chain:  # which may have used up its time
                for attempt in self.running.values():
                    self._write(self._end_of(attempt, Cause.LOST))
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
            self.host.failures += 1
            attempt.chore.cut_short += 1
            attempt.chore.losses += not (attempt.has_saved and all(map(_shows, self.writes)))
        self.running.clear()

    def _take(self, group):
        self.group = group
        self._header = header = group.header
        self._writer = log.Writer(self._number, header.array, group.index)
        self._first_write = len(self.writes)
        self._started = 0
        self._cancelled = set()  # tasks, as far as it has heard
        self._kept = len(group.entries)
        machine = self.host.machine
        self._pack = _tasks_that_fit(header, machine) if header.whole_node else header.pack
        self._slots = min(self._pack, self._kept)
        self._late = False

    def _time(self):
        return float(round(EPOCH + self.host.skew + self._world.now))

    def _begin(self):
        if self.over:
            return
        world, header, cluster, job = self._world, self._header, self._cluster, self.element.job
        stem = f"{job.logs}/{self.host.full_name}"
        self._log = cluster.kind_of_log(world, cluster.disk, stem, self._number)
        name = self.host.full_name
        self._write(log.ElementStart(self._time(), name, self.element.id, pack=self._pack))
        if self.host.name in header.avoid and not header.chain:
            self._kept = 0
            self._write(log.HandBack(0))
            self.timers.after(
                STAND_ASIDE_SECONDS * (cluster.kind_of_log is not TransferredLog), self._end
            )
            return
        gates = header.chain.gates if header.chain else ()
        self._gates = [(gate, cluster.receipts(job.logs_behind(gate))) for gate in gates]
        self.timers.by_the_clock(header.pulse_seconds or math.inf, self._pulse)
        has_queue = header.signals and cluster.shares_logs
        self._run_group(self._launched_at - job.submitted_at if has_queue else 0)

    def _run_group(self, waited):
        header, cluster, recall = self._header, self._cluster, self._for_group(self.recall)
        element_seconds, task_seconds, last_start_seconds = header.budget
        self._longest_task = max(task_seconds or math.inf, waited)
        self.timers.after(max(element_seconds or math.inf, waited), recall)
        self._into_the_job(math.inf if last_start_seconds is None else last_start_seconds, recall)
        if header.end_seconds and not (header.chain and header.checkpoint):
            self._into_the_job(_cut_at(header), self._for_group(self._cut_tasks))
        if self._kept > 1 and not (header.chain or cluster.kind_of_log is TransferredLog):
            self._look_at_notices()
        for _ in range(self._slots):
            self._start_next()

    def _for_group(self, action):
        """Return an action that does nothing once another group has come."""
        group = self.group
        return lambda: self.group is group and action()

    def _notices(self):
        path = f"{self.element.job.logs.rpartition('/')[0]}/{notices.FILE}"
        return _parsed(bytes(self._cluster.disk.files.get(path, b"")), self._header.salt)

    def _look_at_notices(self):
        if self.over or self._wait:
            return
        for notice in self._notices():
            if notice.kind == notices.CANCEL and notice.array == self._header.array:
                self._cancelled.update(notice.payload)
        for task in sorted(self._cancelled & self.running.keys()):
            self._time_is_up(self.running[task], Cause.CANCELLED)
        self.timers.after(NOTICE_SECONDS, self._for_group(self._look_at_notices))

    def _linger(self):
        """Wait for another group, as `runner.lingering` does. It never sees its parent die."""
        linger, now = self._header.linger, self._world.now
        seconds = min(linger.seconds, linger.until_seconds - self._age()) if linger else 0
        if seconds <= 0 or self.is_warned or self._is_dismissed():
            self._end()
            return
        self._write(log.HandBack(self._kept, seconds))
        self._wait = wait = Wait(now + seconds, now, len(self._notices()))
        self.timers.by_the_clock(seconds + 1e-6, self._look_for_more, wait)
        self._listen(wait)

    def _listen(self, wait):
        def soon():
            pause = self._world.up_to(_IDLE_LOOK_SECONDS)
            self.timers.by_the_clock(pause, self._look_for_more, wait, True)

        self._cluster.disk.on_notice.append(soon)
        if not self._header.linger.driver:
            self.timers.by_the_clock(notices.SILENT_SECONDS + 1e-6, self._look_for_more, wait)

    def _look_for_more(self, wait, was_told=False):
        if self._wait is not wait or self.over or self.is_warned:
            return
        now = self._world.now
        if (count := len(self._notices())) > wait.notices:
            wait.heard_at, wait.notices = now, count
        is_silent = now >= wait.heard_at + notices.SILENT_SECONDS and not self._header.linger.driver
        try:
            group = self.handed
        except ManifestError:  # a power cut has taken it
            self.kill()
            self._on_end(Cause.LOST)
            return
        if group and self._age() < _last_start(group.header):
            self._go_on(group)
        elif group or is_silent or now >= wait.until or self._is_dismissed():
            self._end()
        elif was_told:
            self._listen(wait)

    def _go_on(self, group):
        self._wait = None
        self._cluster.referee.group_is_taken(self, group)
        self._write(log.ElementEnd(self._time(), 0, goes_on=True))
        self._take(group)
        name = self.host.full_name
        self._write(log.ElementStart(self._time(), name, self.element.id, pack=self._pack))
        if not self.rogue:
            self._cluster.mishaps.lie_in_wait(self.element, self)
        self._run_group(0)

    def _is_dismissed(self):
        _, array, index = self._writer
        return any(
            to == [array, index] or (to[1] is None and to[0] >= array)
            for kind, *to, _ in self._notices()
            if kind == notices.LEAVE
        )

    def _age(self):
        return self.element.time_limit.now() - self._launched_at

    def _into_the_job(self, seconds, action):
        """Act by the scheduler's count, which leaves out suspensions but not stalls."""
        limit = self.element.time_limit
        left = max(0, self._launched_at + seconds - limit.now())
        limit.after(left, self.timers.by_the_clock, 0, action)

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
            entry, chore = self.group.entries[self._started], self.group.chores[self._started]
            self._started += 1
            if entry.task in self._cancelled:
                continue
            if self._passes_gates(entry) and self._try_task(entry, chore):
                return
        if not (self.running or self._wait or self.over):
            self._linger()

    def _end(self):
        if not self.over:
            self._write(log.ElementEnd(self._time(), 0))
            self._log.close(by_itself=True)
            self.over = self.is_complete = True
            if self._needs_requeue and self.element.executions[-1] is self:
                self.has_requeued_itself = True
                self._cluster.requeue(self.element)
            else:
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

    def _try_task(self, entry, chore):
        """Start a task, unless it is detached and an earlier or later execution is to run it."""
        header = self._header
        if header.chain and header.checkpoint:
            if entry.source_index in self._cluster.receipts(self.element.job.logs):
                self.any_succeeded = True
                return False
            entry = entry._replace(attempt=chore.failures_in_place + 1)
            if entry.attempt > header.chain.retries + 1:
                return False
            if self._cluster.traits.can_requeue and self._finished and self._is_nearly_over():
                self._needs_requeue = True
                return False
        self._start_task(entry, chore)
        return True

    def _is_nearly_over(self):
        """Say whether the element has too little time left for an attempt, as in `Requeuing`."""
        seconds, used = self.element.job.seconds, self.element.time_limit.now() - self._launched_at
        usable = max(seconds - self._header.grace_seconds - 10, seconds / 2)
        return usable - used < min(self._header.time_seconds or usable / 2, 0.9 * usable) < math.inf

    def _start_task(self, entry, chore):
        world, timers = self._world, self.timers
        is_first = self._started <= self._slots and self.group is self.element
        attempt = Attempt(entry, chore, len(self.writes), timers.now(), chore.progress, is_first)
        self.running[entry.task] = attempt
        chore.runs += 1
        self.host.has_worked = True
        self._cluster.referee.task_starts(chore, self)
        self._write(log.TaskStart(entry.task, entry.attempt, self._time()))
        attempt.early = chore.output(entry.attempt)[: world.random.choice([0, 0, 4])]
        if attempt.early:
            self._write(log.Chunk(entry.task, log.Stream.STDOUT, attempt.early))
        fate, seconds = self._foresee(attempt)
        if seconds > self._longest_task:
            timers.after(self._longest_task, self._for_group(self.recall))
        timers.after(chore.saves_every, self._save_again_and_again, attempt)
        timers.after(
            seconds, self._time_is_up if fate is Cause.TIME else self._end_task, attempt, fate
        )

    def _foresee(self, attempt):
        """Return how an attempt is to end, and when."""
        header, chore, number = self._header, attempt.chore, attempt.entry.attempt
        granted = Resources(
            memory=header.memory_mb and header.memory_mb << 20, time=header.time_seconds
        )
        fate = chore.fate(number, granted)
        needed = chore.seconds - chore.progress
        seconds = min(needed, header.time_seconds or math.inf)
        flaw = self.host.flaw(self._world.now, chore.process)
        if flaw in (Flaw.FAILS_TASKS, Flaw.FAILS_LATE):
            self.host.has_misbehaved = True
            chore.spoilt.append((number, self.host))
            return Cause.EXIT, 0.9 * seconds if flaw is Flaw.FAILS_LATE else min(seconds, 0.2)
        if chore.runs == 1 and chore.flakes_after <= seconds:
            self.host.failures += 1
            chore.spoilt.append((number, self.host))
            return Cause.EXIT, chore.flakes_after
        self.host.failures += bool(fate)
        chore.failures_on_bad_hosts += bool(fate) and self.host.has_misbehaved
        return Cause.TIME if seconds < needed and fate is not Cause.MEMORY else fate, seconds

    def _is_running(self, attempt):
        return self.running.get(attempt.entry.task) is attempt

    def _save(self, attempt):
        """Have a task that can do so write its checkpoint."""
        chore = attempt.chore
        if chore.saves_every < math.inf:
            done = attempt.progress + self.timers.now() - attempt.began_at
            chore.progress = min(done, 0.999 * chore.seconds)
            if not attempt.has_saved:
                attempt.has_saved = True
                saved = tuple(task for task, each in self.running.items() if each.has_saved)
                self._write(log.Pulse(self._time(), saved))

    def _save_again_and_again(self, attempt):
        if self._is_running(attempt) and not attempt.is_ending:
            self._save(attempt)
            self.timers.after(attempt.chore.saves_every, self._save_again_and_again, attempt)

    def _cut_tasks(self):
        """Give the running tasks their grace before the element's own time is up."""
        self.has_run_out = not self.over
        self.recall()
        for attempt in list(self.running.values()):
            self.host.failures += 1
            is_own_fault = (attempt.is_first or self._header.chain) and not self.has_stalled
            self._time_is_up(attempt, Cause.TIME if is_own_fault else Cause.LOST)

    def _time_is_up(self, attempt, cause):
        if self._is_running(attempt) and not attempt.is_ending:
            self._save(attempt)
            attempt.is_ending = True
            self.timers.after(
                self._world.up_to(self._header.grace_seconds), self._log_end, attempt, cause
            )

    def _end_task(self, attempt, fate):
        if not attempt.is_ending:
            self._log_end(attempt, fate)

    def _log_end(self, attempt, fate):
        if self.is_warned or not self._is_running(attempt):
            return
        world, chain = self._world, self._header.chain
        entry, chore = attempt.entry, attempt.chore
        if fate is Cause.MEMORY:
            world.random.choice([self.stop, self.kill])()
            self._cluster.scheduler_writes(self.element, f"{self.element.id} ran out of memory")
            self._on_end(Cause.MEMORY)
            return
        end = self._end_of(attempt, None if fate is Cause.CHECK else fate)
        if self._cluster.shares_logs and world.strikes("log is torn"):
            self._write(end, torn=True)
            self.kill()
            self._on_end(Cause.LOST)
            return
        self._write(end)
        del self.running[entry.task]
        writes = self.writes[attempt.first_write :]
        self._finished.append((attempt, writes))
        goes_on = attempt.has_saved and fate in (Cause.TIME, Cause.LOST)
        chore.continuations += goes_on
        if fate is Cause.LOST and not goes_on:
            chore.cut_short += 1
            chore.losses += 1
        if not fate:
            self.any_succeeded = True
            chore.successes.append(Success(self, writes, world.now))
            self._cluster.add_receipt(self.element.job.logs, entry.source_index, writes)
        if not (fate and chain and self._try_again(entry, chore, goes_on)):
            self._start_next()

    def _end_of(self, attempt, cause):
        entry, early, seconds = attempt.entry, attempt.early, self.timers.now() - attempt.began_at
        tails = (attempt.chore.output(entry.attempt)[len(early) :], b"", b"", b"")
        return log.TaskEnd(
            entry.task, entry.attempt, cause, bool(cause), seconds, 0, 0, bool(early), "", tails
        )

    def _try_again(self, entry, chore, goes_on):
        """Retry a detached task in place, if it may."""
        if self._header.checkpoint:
            chore.failures_in_place += not goes_on
            return self._try_task(entry, chore)
        again = entry._replace(attempt=entry.attempt + 1)
        return entry.attempt <= self._header.chain.retries and self._try_task(again, chore)

    def _write(self, record, torn=False):
        self._world.tell(self.element.id, *self._in_words(record))
        sequence = len(self.writes) - self._first_write
        data = frames.frame(log.encode(self._writer, sequence, record), self._header.salt)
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


@lru_cache(1)
def _parsed(data, salt):
    return notices.parse(data, salt)[0]


def _cut_at(header):
    end = header.end_seconds or math.inf
    return max(end - header.grace_seconds - _ENDING_SECONDS, end / 2)


def _last_start(header):
    return min(header.budget.last_start_seconds or math.inf, _cut_at(header))


def _tasks_that_fit(header, machine):
    by_memory = machine.memory // (header.memory_mb << 20) if header.memory_mb else math.inf
    return max(1, min(machine.cpus // header.cpus, by_memory, header.most_at_once or math.inf))


def _shows(write):
    return write.visible_at < math.inf
