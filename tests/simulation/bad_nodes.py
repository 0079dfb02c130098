"""Measures what one bad node in twenty costs a run, beside a cluster of only the other nineteen."""

import math
from functools import cache
from random import Random
from typing import NamedTuple

from swath.model.jobs import Limits
from tests.simulation.cluster import Traits
from tests.simulation.hosts import Defect, Flaw
from tests.simulation.scenario import Scenario
from tests.simulation.trial import Trial
from tests.simulation.work import Chore

HOSTS = 20
_SLOTS_PER_HOST = 2
_SITE = Limits(1000, throttles=True, withdraws=True)


class Load(NamedTuple):
    """Two processes share these tasks, which take from half to one and a half of `seconds`."""

    count: int
    seconds: float

    @property
    def midway(self):
        return self.count * self.seconds / (HOSTS * _SLOTS_PER_HOST) / 2


class Trouble(NamedTuple):
    """This is wrong with the first node. Without a flaw, it crashes and stays down."""

    flaw: Flaw | None
    is_midway: bool = False
    process: str | None = None
    has_time: bool = False


class Cost(NamedTuple):
    """This is how a run went."""

    finish: float
    failed: int
    elements_there: int  # that the first node was given
    said: list[str]


SHORT, LONG = Load(6000, 20), Load(400, 600)
TROUBLES = {
    "lacks the shared folder": Trouble(Flaw.NO_STORE),
    "fails in `setup`": Trouble(Flaw.BAD_SETUP),
    "fails every task at once": Trouble(Flaw.FAILS_TASKS),
    "fails every task near its end": Trouble(Flaw.FAILS_LATE),
    "fails the tasks of one process": Trouble(Flaw.FAILS_TASKS, process="b"),
    "begins to fail tasks midway": Trouble(Flaw.FAILS_TASKS, is_midway=True),
    "loses the shared folder midway": Trouble(Flaw.NO_STORE, is_midway=True),
    "hangs from the start": Trouble(Flaw.HANGS),
    "hangs midway": Trouble(Flaw.HANGS, is_midway=True),
    "hangs midway, under `time`": Trouble(Flaw.HANGS, is_midway=True, has_time=True),
    "crashes midway": Trouble(None, is_midway=True),
}


def twenty_nodes(hosts=HOSTS, **traits):
    """Return a cluster with a short queue, and a network filesystem that is a little late."""
    slots = hosts * _SLOTS_PER_HOST
    return Traits(_SITE, slots, hosts, queue_seconds=30, startup_seconds=3, lag_seconds=5, **traits)


def cost_of(trouble, load, *, can_avoid, seed=0):
    since = load.midway if trouble.is_midway else 0
    defects = (Defect(trouble.flaw, 0, since, process=trouble.process),) if trouble.flaw else ()
    trial = _trial(load, twenty_nodes(defects=defects, can_avoid=can_avoid), trouble.has_time, seed)
    cluster = trial.cluster
    if not trouble.flaw:
        trial.world.after(since, cluster.mishaps.crash, cluster.hosts[0], 300, math.inf)
    return _run(trial)


@cache
def healthy_finish(load, has_time, seed=0):
    return _run(_trial(load, twenty_nodes(HOSTS - 1), has_time, seed)).finish


def _trial(load, traits, has_time, seed):
    random = Random(seed)
    chores = [
        Chore(f"{process}{number}", process, load.seconds * random.uniform(0.5, 1.5))
        for number in range(load.count // 2)
        for process in "ab"
    ]
    settings = {"retries": 0, "time": f"{2 * load.seconds:.0f}s" if has_time else None}
    scenario = Scenario(chores, traits, settings, {"a": {}, "b": {}}, checks_each_step=False)
    return Trial(scenario, seed)


def _run(trial):
    trial.run()
    first = trial.cluster.hosts[0]
    there = sum(e.host is first for job in trial.cluster.jobs.values() for e in job.elements)
    return Cost(trial.world.now, trial.summary.failed, there, trial.said)
