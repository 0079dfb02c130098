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
_NOTICE_SECONDS = 300.0  # of a crash, by Slurm's default
_SITE = Limits(1000, throttles=True, withdraws=True)


class Load(NamedTuple):
    """Two processes share these tasks, which take from half to one and a half of `seconds`."""

    count: int
    seconds: float

    @property
    def midway(self):
        return self.count * self.seconds / (HOSTS * _SLOTS_PER_HOST) / 2

    def time(self, is_given):
        return f"{2 * self.seconds:.0f}s" if is_given else None


class Trouble(NamedTuple):
    """This is wrong with the first node. Without a flaw, it crashes and stays down."""

    flaw: Flaw | None
    is_midway: bool = False
    process: str | None = None
    has_time: bool = False


class Cost(NamedTuple):
    """This is how a run went."""

    ratio: float  # of its finish to that on the healthy nineteen
    failed: int
    elements_there: int  # that the first node was given
    said: list[str]


SHORT, LONG = Load(4000, 30), Load(400, 600)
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


def twenty_nodes(hosts=HOSTS, slots_per_host=_SLOTS_PER_HOST, **traits):
    """Return a cluster with a short queue, and a network filesystem that is a little late."""
    traits = {"queue_seconds": 30, "startup_seconds": 3, "lag_seconds": 5} | traits
    return Traits(_SITE, hosts * slots_per_host, hosts, **traits)


def chores_of(load, seed=0):
    random = Random(seed)
    return [
        Chore(f"{process}{number}", process, load.seconds * random.uniform(0.5, 1.5))
        for number in range(load.count // 2)
        for process in "ab"
    ]


def large_trial(chores, traits, seed=0, **settings):
    scenario = Scenario(chores, traits, {"retries": 0} | settings, {"a": {}, "b": {}})
    scenario.checks_each_step, scenario.least_sleep_seconds = False, 3
    return Trial(scenario, seed)


def cost_of(trouble, load, *, can_avoid, seed=0):
    since = load.midway if trouble.is_midway else 0
    defects = (Defect(trouble.flaw, 0, since, process=trouble.process),) if trouble.flaw else ()
    traits = twenty_nodes(defects=defects, can_avoid=can_avoid)
    trial = large_trial(chores_of(load, seed), traits, seed, time=load.time(trouble.has_time))
    cluster, first = trial.cluster, trial.cluster.hosts[0]
    if not trouble.flaw:
        trial.world.after(since, cluster.mishaps.crash, first, _NOTICE_SECONDS, math.inf)
    trial.run()
    ratio = trial.world.now / _healthy_finish(load, trouble.has_time, seed)
    there = sum(e.host is first for job in cluster.jobs.values() for e in job.elements)
    return Cost(ratio, trial.summary.failed, there, trial.said)


@cache
def _healthy_finish(load, has_time, seed):
    traits = twenty_nodes(HOSTS - 1)
    return (
        large_trial(chores_of(load, seed), traits, seed, time=load.time(has_time)).run().world.now
    )
