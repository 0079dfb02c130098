"""The tasks, what each does when it runs, and the task source that gives them to a driver."""

import math
from collections import deque
from dataclasses import dataclass, field

from swath.formats import spec
from swath.formats.causes import Cause
from swath.formats.log import Stream
from swath.formats.manifest import Kind
from swath.model.rules import resources_by_attempt
from swath.model.tasks import ProcessInfo, Task, TaskSource, make_key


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

    runs: int = 0
    cut_short: int = 0  # runs whose end the driver could not have seen
    successes: list = field(default_factory=list)
    settled: bool = False  # a driver has told its source of the success

    def __repr__(self):
        nature = ("arrives_at", "memory", "exits_until", "refused_until")
        odd = [f"{name} {value:g}" for name in nature if (value := getattr(self, name))]
        return f"{self.name}({', '.join([f'{self.seconds:.3g} s', *odd])})"

    def fate(self, attempt, resources):
        """Return why this attempt fails, if nothing else goes wrong."""
        if self.memory > (resources.memory or math.inf):
            return Cause.MEMORY
        if self.seconds > (resources.time or math.inf):
            return Cause.TIME
        if attempt <= self.exits_until:
            return Cause.EXIT
        return Cause.CHECK if attempt <= self.refused_until else None

    def output(self, attempt):
        return f"{self.name} at attempt {attempt}".encode()


class Source(TaskSource):
    """Gives the chores to one driver, and judges every outcome that it gets back."""

    def __init__(self, world, chores, settings_by_process, pools=None):
        """`pools` names the pool of each process that does not run in the main one."""
        self.outcomes = {}  # by chore
        self._world = world
        self._processes = {
            name: ProcessInfo(name, settings, Kind.COMMAND, pool=(pools or {}).get(name, ""))
            for name, settings in settings_by_process.items()
        }
        self._ladders = {
            name: resources_by_attempt(settings, ())
            for name, settings in settings_by_process.items()
        }
        followers = {chore.follower for chore in chores}
        self._coming = deque(chore for chore in chores if chore not in followers)
        self._ready = deque()
        self._given = {name: [] for name in settings_by_process}
        self._open = 0

    def start(self, link):
        self._link = link
        for arrives_at in sorted({chore.arrives_at for chore in self._coming}):
            self._world.after(max(0, arrives_at - self._world.now) + 1e-6, link.wake)

    def take(self, most):
        while self._coming and self._coming[0].arrives_at <= self._world.now:
            self._ready.append(self._coming.popleft())
        return [self._task(self._ready.popleft()) for _ in range(min(most, len(self._ready)))]

    def more_can_come(self, process):
        first, *later = self._given
        fed = process in later and any(c not in self.outcomes for c in self._given[first])
        return bool(self._coming or self._ready or fed)

    def finished(self, outcome):
        chore, cause = self._given[outcome.process][outcome.index], outcome.result.cause
        self._world.tell("outcome", chore.name, f"attempt {outcome.attempt}", cause or "success")
        assert chore not in self.outcomes, f"{chore.name} has a second outcome"
        self.outcomes[chore] = outcome
        self._open -= 1
        if cause:
            self._judge_failure(chore, outcome)
            return
        printed = b"".join(self._link.read(outcome.result.output, Stream.STDOUT))
        assert chore.successes, f"{chore.name} is a false success"
        assert outcome.attempt > chore.refused_until, f"{chore.name} got past its check"
        assert printed == chore.output(outcome.attempt), f"{chore.name} has the output {printed}"
        chore.settled = True
        if chore.follower:
            self._ready.append(chore.follower)

    def is_done(self):
        return not (self._coming or self._ready or self._open)

    def objection(self, outcome):
        chore = self._given[outcome.process][outcome.index]
        return "not good enough" if outcome.attempt <= chore.refused_until else None

    def still_wants(self, process, index):
        return True

    def _judge_failure(self, chore, outcome):
        cause, ladder = outcome.result.cause, self._ladders[chore.process]
        assert not chore.settled, f"{chore.name} failed after its success"
        if cause is Cause.LOST:
            assert chore.cut_short > 1, f"{chore.name} is called lost, but was not"
            return
        retries = self._processes[chore.process].settings.retries
        assert outcome.attempt == retries + 1, f"{chore.name} did not get its retries"
        fates = [chore.fate(n + 1, ladder[min(n, len(ladder) - 1)]) for n in range(retries + 1)]
        assert all(fates), f"{chore.name} was charged for an attempt that would have succeeded"
        assert cause is fates[-1], f"{chore.name} is blamed for {cause}, not for {fates[-1]}"

    def _task(self, chore):
        given, name = self._given[chore.process], chore.name.encode()
        given.append(chore)
        self._open += 1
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
