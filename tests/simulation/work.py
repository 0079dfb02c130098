"""The tasks, what each does when it runs, and the task source that gives them to a driver."""

import math
from collections import Counter, deque
from dataclasses import dataclass, field

from swath.formats import spec
from swath.formats.causes import Cause
from swath.formats.log import Stream
from swath.formats.manifest import Kind
from swath.model.rules import resources_by_attempt
from swath.model.tasks import ProcessInfo, Task, TaskSource, make_key

_FREE_LOSSES = 5
_MOST_REFUNDS = 3


@dataclass(eq=False)
class Chore:
    """Holds a task's nature, and what has really become of it."""

    name: str
    process: str
    seconds: float
    arrives_at: float = 0.0
    follower: "Chore | None" = None  # comes once this one has succeeded
    inputs: list[str] = field(default_factory=list)  # files in the store
    needs: list["Chore"] = field(default_factory=list)  # in other detached runs
    memory: int = 0  # with less, it gets its whole element killed
    exits_until: int = 0  # it fails up to this attempt
    refused_until: int = 0  # the check fails up to this attempt
    flakes_after: float = math.inf  # its first run fails after these seconds, wherever it is
    saves_every: float = math.inf  # seconds. If ever, it also saves its checkpoint on SIGTERM
    awaits: list[str] = field(default_factory=list)  # the folders of runs that must have ended

    runs: int = 0
    cut_short: int = 0  # runs whose end the driver could not have seen
    losses: int = 0  # those of them that are not known to have saved a checkpoint
    spoilt: list = field(
        default_factory=list
    )  # attempts that a bad host or chance failed, and where
    failures_on_bad_hosts: int = 0  # that were its own fault
    timed_out_unseen: set = field(default_factory=set)  # attempts whose time went in a hang
    progress: float = 0.0  # the seconds of work that its checkpoint holds
    continuations: int = 0  # runs that saved, and were then ended by a time limit
    failures_in_place: int = 0  # as a detached task's checkpoint counts them
    successes: list = field(default_factory=list)
    dropped_at: float = math.inf  # when a driver was sure to know that its source had cancelled it
    is_unwanted: bool = False
    settled: bool = False  # a driver has told its source of the success
    settled_at: float = math.inf  # how long the story was by then

    def __repr__(self):
        nature = ("arrives_at", "memory", "exits_until", "refused_until")
        odd = [f"{name} {value:g}" for name in nature if (value := getattr(self, name))]
        odd += [f"saves_every {self.saves_every:.3g}"] * (self.saves_every < math.inf)
        return f"{self.name}({', '.join([f'{self.seconds:.3g} s', *odd])})"

    def fate(self, attempt, resources):
        """Return why this attempt fails, if nothing else goes wrong."""
        if self.memory > (resources.memory or math.inf):
            return Cause.MEMORY
        if self.seconds > (resources.time or math.inf) and self.saves_every == math.inf:
            return Cause.TIME
        if attempt <= self.exits_until:
            return Cause.EXIT
        return Cause.CHECK if attempt <= self.refused_until else None

    def output(self, attempt):
        return f"{self.name} at attempt {attempt}".encode()


class Source(TaskSource):
    """Gives the chores to one driver, and judges every outcome that it gets back."""

    def __init__(self, world, chores, settings_by_process, pools=None, *, is_first=False):
        """`pools` names the pool of each process that does not run in the main one."""
        self.link = None
        self.outcomes = {}  # by chore
        self._world = world
        self.follows_starts = world.seed % 3 != 2  # otherwise the driver takes successes in bulk
        self._is_first = is_first  # no driver came before this one
        self._starts = Counter()
        self._cancelling = []
        self._processes = {
            name: ProcessInfo(name, settings, Kind.COMMAND, pool=(pools or {}).get(name, ""))
            for name, settings in settings_by_process.items()
        }
        self._ladders = {
            name: resources_by_attempt(settings, ())
            for name, settings in settings_by_process.items()
        }
        followers = {chore.follower for chore in chores}
        self._coming = deque(c for c in chores if not (c in followers or c.is_unwanted))
        self._ready = deque()
        self._given = {name: [] for name in settings_by_process}
        self._open = {}  # the index of each chore that has no outcome yet

    def start(self, link):
        self.link = link
        for arrives_at in sorted({chore.arrives_at for chore in self._coming}):
            self._world.after(max(0, arrives_at - self._world.now) + 1e-6, link.wake)

    def take(self, most):
        while self._cancelling:  # a whole step has passed
            self._cancelling.pop().dropped_at = self._world.now
        if self._open and self._world.strikes("source cancels"):
            self.cancel(self._world.random.choice(list(self._open)))
        while self._coming and self._coming[0].arrives_at <= self._world.now:
            self._ready.append(self._coming.popleft())
        return [self._task(self._ready.popleft()) for _ in range(min(most, len(self._ready)))]

    def more_can_come(self, process):
        first, *later = self._given
        fed = process in later and any(chore.process == first for chore in self._open)
        return bool(self._coming or self._ready or fed)

    def cancel(self, chore):
        self._world.tell("the source cancels", chore.name)
        chore.is_unwanted = True
        self._cancelling.append(chore)
        self.link.cancel(chore.process, [self._open.pop(chore)])

    def started(self, tasks):
        for chore in (self._given[process][index] for process, index, _ in tasks):
            self._starts[chore] += 1
            assert self._starts[chore] <= chore.runs, f"{chore.name} is said to start, and did not"

    def finished(self, outcome):
        chore, cause = self._given[outcome.process][outcome.index], outcome.result.cause
        self._world.tell("outcome", chore.name, f"attempt {outcome.attempt}", cause or "success")
        assert chore not in self.outcomes, f"{chore.name} has a second outcome"
        self.outcomes[chore] = outcome
        assert chore.dropped_at == math.inf, f"{chore.name} has an outcome after its cancel"
        self._open.pop(chore, None)
        if cause:
            self._judge_failure(chore, outcome)
            return
        printed = b"".join(self.link.read(outcome.result.output, Stream.STDOUT))
        assert chore.successes, f"{chore.name} is a false success"
        assert outcome.attempt > chore.refused_until, f"{chore.name} got past its check"
        assert printed == chore.output(outcome.attempt), f"{chore.name} has the output {printed}"
        assert not self._unearned(chore, outcome.attempt - 1), f"{chore.name} was overcharged"
        if (
            self._is_first
            and self.follows_starts
            and all(each.is_plain(self._world.now) for each in chore.successes)
        ):
            assert self._starts[chore], f"{chore.name} has succeeded, and was not heard to start"
        chore.settled = True
        chore.settled_at = min(chore.settled_at, len(self._world.story))
        if chore.follower and not chore.follower.is_unwanted:
            self._ready.append(chore.follower)

    def is_done(self):
        return not (self._coming or self._ready or self._open)

    def objection(self, outcome):
        chore = self._given[outcome.process][outcome.index]
        return "not good enough" if outcome.attempt <= chore.refused_until else None

    def still_wants(self, process, index):
        return True

    def _judge_failure(self, chore, outcome):
        cause, last = outcome.result.cause, outcome.attempt
        attempts = self._processes[chore.process].settings.retries + 1
        assert not chore.settled, f"{chore.name} failed after its success"
        assert last >= attempts, f"{chore.name} did not get its retries"
        refunds = len(chore.spoilt) + chore.failures_on_bad_hosts
        assert last <= attempts + refunds, f"{chore.name} got more than its retries"
        if cause is Cause.LOST:
            assert chore.saves_every == math.inf or chore.losses > _FREE_LOSSES, (
                f"{chore.name} has paid for losses that it had saved from"
            )
            assert chore.cut_short > 1, f"{chore.name} is called lost, but was not"
            return
        unearned = self._unearned(chore, last)
        assert not unearned, f"{chore.name} was charged for an attempt that would have succeeded"
        fate = self._fates(chore, last)[-1]
        is_spoilt = cause is Cause.EXIT and any(number == last for number, _ in chore.spoilt)
        is_spoilt |= cause is Cause.TIME and last in chore.timed_out_unseen
        assert cause is fate or is_spoilt, f"{chore.name} is blamed for {cause}, not for {fate}"
        if self._is_first and len(chore.spoilt) <= _MOST_REFUNDS:
            blamed = [
                host
                for _, host in chore.spoilt
                if host.is_convicted(self._world.now, chore.process)
            ]
            owed = self._unearned(chore, last, but_on=blamed) - (last - attempts)
            assert owed <= 0, (
                f"{chore.name} has paid for {blamed[0].name}, which is known to be bad"
            )

    def _unearned(self, chore, attempts, but_on=()):
        """Count those of its first attempts that it was charged for, and had not earned that."""
        fates = self._fates(chore, attempts)
        spoilt = {
            number for number, host in chore.spoilt if host not in but_on
        } | chore.timed_out_unseen
        earned = sum(bool(fate) or n in spoilt for n, fate in enumerate(fates, 1))
        return max(0, attempts - earned - max(0, chore.losses - _FREE_LOSSES))

    def _fates(self, chore, attempts):
        ladder = self._ladders[chore.process]
        return [chore.fate(n + 1, ladder[min(n, len(ladder) - 1)]) for n in range(attempts)]

    def _task(self, chore):
        given, name = self._given[chore.process], chore.name.encode()
        self._open[chore] = len(given)
        given.append(chore)
        return Task(
            process=self._processes[chore.process],
            index=len(given) - 1,
            spec=spec.encode(
                spec.Spec(name, name, inputs=[spec.Item("in", p) for p in chore.inputs])
            ),
            resources=self._ladders[chore.process],
            key=make_key(name),
            reuse=True,
        )
