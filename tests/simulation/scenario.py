"""Turns a seed into the work, the site and the faults that it stands for."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from random import Random

from swath.model.jobs import Limits, Machine, QueueTimes
from swath.model.settings import Settings, parse_layer
from swath.state.tasks import PAGE_SIZE
from tests.simulation.cluster import Traits
from tests.simulation.hosts import Defect, Flaw
from tests.simulation.qos import Qos
from tests.simulation.work import Chore

_GB = 1 << 30
_ANYWHERE = {
    "driver dies": 0.03,
    "ctrl-c": 0.003,
    "source cancels": 0.02,
    "store is full": 0.01,
    "log is torn": 0.03,
    "node crashes": 0.15,
    "element cannot start": 0.05,
}
_ON_A_GRID = {
    "preemption": 0.15,
    "suspension": 0.1,
    "store stalls": 0.05,
    "element vanishes": 0.05,
    "element is stuck": 0.05,
    "element is doubled": 0.15,
    "status lies": 0.1,
    "scheduler is down": 0.03,
    "reply is lost": 0.15,
    "submission is slow": 0.2,
    "submit hangs": 0.1,
}
FAULTS = _ANYWHERE | _ON_A_GRID
KINDS = ("local", "shared folder", "transfer", "bucket", "detached", "two pools", "linger")


@dataclass
class Step:
    """One detached run of a chain. It has the settings and the chores of its process."""

    process: str
    after: list[str] = field(default_factory=list)
    after_each: str | None = None
    after_any: list[str] = field(default_factory=list)


@dataclass
class Scenario:
    """Describes the work, the site and the chances of each fault."""

    chores: list[Chore]
    traits: Traits
    run: dict = field(default_factory=dict)  # settings, as users give them
    processes: dict[str, dict] = field(default_factory=lambda: {"a": {}})
    chances: dict[str, float] = field(default_factory=dict)
    most_faults: int = 4  # of each kind
    oversleep_seconds: float = 0.0
    least_sleep_seconds: float = 0.0  # which makes a driver slower to react, and a long run cheaper
    skew_seconds: float = 0.0  # each host's clock is right, or off by this either way
    page_size: int = PAGE_SIZE  # of the driver's table of tasks, which drops finished pages
    checks_each_step: bool = True  # of the driver, which takes too long with thousands of tasks
    in_bucket: bool = False
    second: Traits | None = None  # of another cluster, which runs the process "b"
    steps: list[Step] = field(default_factory=list)  # with any, no run has a driver

    @property
    def pools(self):
        return {"b": "second"} if self.second else {}

    @property
    def kinds(self):
        limits = self.traits.limits
        shared = not (limits.machine or limits.transfers or self.in_bucket)
        holds = (limits.machine, shared, limits.transfers, self.in_bucket, self.steps, self.second)
        holds += (self.run.get("linger"),)
        return [kind for kind, is_so in zip(KINDS, holds, strict=True) if is_so]

    def settings(self, process=None):
        given = self.run | self.processes.get(process, {})
        return Settings().with_layer(parse_layer(given, "the scenario"))


def draw(seed):
    """Have some of the runs with a driver linger, for so long that some waits run out."""
    scenario, random = _draw(seed), Random(f"linger {seed}")
    if not scenario.steps and random.random() < 0.5:
        seconds = max(chore.seconds for chore in scenario.chores) * random.choice([0.05, 0.5, 20])
        scenario.run["linger"] = f"{math.ceil(seconds)}s"
        if "b" in scenario.processes and random.random() < 0.7:  # so that it asks for the same
            scenario.processes["b"]["memory"] = (
                scenario.processes["a"]["memory"] or (scenario.processes["b"]["memory"])
            )
    return scenario


def _draw(seed):
    """Turn on only some faults, since all at once would hide each other's effects."""
    random = Random(f"scenario {seed}")
    local = random.random() < 0.15
    scale = random.choice([0.01, 1]) if local else random.choice([0.1, 3, 40])
    store = random.choice(["folder"] * 3 + ["bucket", "folder" if local else "transfer"])
    other_store = store if store == "bucket" else random.choice(["folder", "folder", "transfer"])
    process = partial(_process, random, scale, can_save="transfer" not in (store, other_store))
    processes = {name: process() for name in "ab"[: random.randint(1, 2)]}
    share = random.choice([0.15, 0.5, 1])
    faults = _ANYWHERE if local else FAULTS
    run = {
        "max_jobs": random.choice([None, None, 2, 5, 12]),
        "max_running": random.choice([None, None, None, 2, 5]),
        "submit_rate": random.choice([None, None, None, "20/min"]),
        "poll": random.choice([None, None, None, "20s"]),
    }
    scenario = Scenario(
        _chores(random, scale, processes),
        _machine(random) if local else _grid(random, store, scale),
        run,
        processes,
        {fault: chance for fault, chance in faults.items() if random.random() < share},
        oversleep_seconds=random.choice([0] + [5] * 9),
        skew_seconds=random.choice([0, 600, 86_400]),
        page_size=random.choice([PAGE_SIZE, PAGE_SIZE, 1, 4]),
        in_bucket=store == "bucket",
    )
    second = replace(_grid(random, other_store, scale), lag_seconds=scenario.traits.lag_seconds)
    if not local and random.choice([False, False, True]):
        return _detached(random, scale, scenario, process)
    if "b" in processes and random.random() < 0.5:
        scenario.second = second
    return scenario


def _detached(random, scale, scenario, process):
    names, count = "abcd"[: random.randint(1, 4)], random.choice([1, 3, 6, 12])
    processes, chores, steps = {}, [], []
    for position, name in enumerate(names):
        processes[name] = process() | {"check": None, "on_error": "finish"}
        site_caps = scenario.traits.limits.jobs or scenario.traits.qos.jobs
        if site_caps or any(map(scenario.run.get, ("max_jobs", "max_running"))):
            processes[name]["group"] = None  # or most would be refused for their size
        calm = random.choice([16, 200])
        chores += [_chore(random, scale, processes, name, n, calm=calm) for n in range(count)]
        earlier = list(names[:position])
        partner = random.choice([None, *earlier, *earlier[-1:]])
        after = [each for each in earlier if random.random() < (0.15 if partner else 0.7)]
        after_any = [each for each in earlier if random.random() < 0.25]
        after = [each for each in after if each not in after_any or random.random() < 0.2]
        steps.append(Step(name, after, partner, after_any))
    scenario.chances.pop("source cancels", None)  # which takes a driver
    return replace(scenario, chores=chores, processes=processes, steps=steps)


def _process(random, scale, can_save):
    limit = math.ceil(5 * scale)
    return {
        "group": random.choice([None, None, 1, 4]),
        "pack": random.choice([1, 1, 1, 1, 3, 3, "node"]),
        "grace": random.choice([None, None, None, "20s"]),
        "checkpoint": can_save and random.random() < 0.25,
        "array": random.choice([None, None, 3]),
        "retries": random.choice([0, 1, 2]),
        "memory": random.choice([None, "1G", "1G,4G"]),
        "time": random.choice([None, None, f"{limit}s", f"{limit}s,{3 * limit}s"]),
        "check": random.choice([None, None, callable]),
        "on_error": random.choice(["finish"] * 8 + ["ignore", "stop"]),
    }


def _chore(random, scale, processes, process, number, arrives_at=0, calm=16):
    trouble = random.choice(["memory", "exit", "check", "long"] + [None] * calm)
    saves = processes[process]["checkpoint"] and random.random() < 0.7
    if saves and random.random() < 0.3:
        trouble = "long"
    checked = trouble == "check" and processes[process]["check"]
    return Chore(
        name=f"{process}{number}",
        process=process,
        seconds=scale * random.uniform(0.1, 1) * (12 if trouble == "long" else 1),
        arrives_at=arrives_at,
        inputs=[f"files/{number % 2}/input"] if number % 3 == 0 else [],
        memory=2 * _GB if trouble == "memory" else 0,
        exits_until=random.randint(1, 2) if trouble == "exit" else 0,
        refused_until=random.randint(1, 2) if checked else 0,
        saves_every=scale * random.choice([0.5, 2, 100]) if saves else math.inf,
    )


def _chores(random, scale, processes):
    chore = partial(_chore, random, scale, processes)
    gap = random.choice([0, 0, scale / 2])
    firsts = [chore("a", n, n * gap) for n in range(random.choice([1, 5, 12, 30]))]
    if "b" in processes:
        for number, first in enumerate(firsts):
            first.follower = chore("b", number, 0)
    return firsts + [first.follower for first in firsts if first.follower]


def _machine(random):
    machine = Machine(random.choice([3, 8]), 16 * _GB)
    return Traits(Limits(1000, machine=machine), slots=math.inf, hosts=1, startup_seconds=0.1)


def _grid(random, store, scale):
    limits = Limits(
        array_size=random.choice([4, 1000]),
        jobs=random.choice([None, None, 8]),
        queues=random.choice([{}, {None: QueueTimes(600, 600)}]),
        throttles=random.random() < 0.7,
        withdraws=random.random() < 0.7,
        chains=True,
        transfers=store == "transfer",
        gives_whole_nodes=True,
    )
    qos = _qos(random, scale)
    return Traits(
        limits,
        slots=random.choice([2, 4, 50]),
        queue_seconds=random.choice([0, 5, 100]),
        startup_seconds=random.choice([0.1, 3]),
        completing_seconds=random.choice([0, 5]),
        memory_seconds=random.choice([0, 30, 300]),
        lag_seconds=0 if store == "bucket" else random.choice([0, 0, 5, 60]),
        qos=qos,
        removes_followers=random.random() < 0.5,
        hosts=random.choice([1, 3, 3, 6]),
        first_fit=random.random() < 0.7,
        preemption_grace=random.choice([0, 30]),
        names_hosts=random.random() < 0.7,
        can_avoid=random.random() < 0.6,
        can_requeue=store == "folder" and random.random() < 0.5,
        cpus=random.choice([(8,), (2, 8, 4)]),
        gives_only_whole_nodes=random.random() < 0.1,
        defects=(_defect(random, scale),) if random.random() < 0.3 else (),
    )


def _qos(random, scale):
    """Each task's own request fits, so only swath's grouping could be over a limit."""
    is_strict = random.random() < 0.3
    return Qos(
        time=random.choice([None, max(120, 15 * scale)]) if is_strict else None,
        cpus=random.choice([None, 2]) if is_strict else None,
        memory=random.choice([None, 4 * _GB]) if is_strict else None,
        jobs=random.choice([None] * 4 + [3]),
        is_readable=random.random() < 0.5,
        denies=random.random() < 0.5,
    )


def _defect(random, scale):
    """It is mended in the end, since some runs have no other node or no means to leave this one."""
    since = random.choice([0, random.uniform(0, 5 * scale)])
    flaw, until = random.choice(list(Flaw)), since + random.choice([100, 2000])
    process = random.choice([None, None, "b"]) if flaw is not Flaw.HANGS else None
    return Defect(flaw, random.choice([0, 0, 1]), since, until, process)
