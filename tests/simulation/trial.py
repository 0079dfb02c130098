"""Types the same command again and again until it has finished, and checks every promise."""

import itertools
from collections import Counter
from contextlib import ExitStack, closing
from functools import cache

from swath.driver.context import Context, Site
from swath.driver.loop import Driver
from swath.model.errors import StoreError, SwathError
from swath.plan.policy import Policy
from swath.runner.archive import Archive
from swath.store import journal, leases
from swath.store.index import Index
from swath.store.layout import Store
from tests.simulation.cluster import Cluster
from tests.simulation.commands import Commands
from tests.simulation.disk import Disk, Mount
from tests.simulation.work import Source
from tests.simulation.world import Killed, Lifetime, World

_RUNNER = Archive().name
_NO_SUCH_PID = 2**30
_MOST_DRIVERS = 40
_LONGEST_SECONDS = 100_000
_START_FAULTS = ("element cannot start", "element is stuck", "element vanishes")
_EARLY_DEATHS = (*_START_FAULTS, "status lies", "node crashes", "preemption")
_HARMLESS = {"driver dies", "scheduler is down", "reply is lost", "submission is slow"}


class Trial:
    def __init__(self, scenario, seed=0):
        self.scenario = scenario
        self.world = world = World(seed, scenario.chances, scenario.most_faults)
        self.disk = Disk(world, scenario.traits.lag_seconds)
        self.disk.enter(_RUNNER)  # so that no seed pays for building it
        self.settings = scenario.settings()
        self.cluster = Cluster(world, self.disk, scenario.traits, scenario.chores, self.settings)
        self.commands = Commands(self.cluster)
        self.said = []
        self.source = self.summary = None  # the latest driver's
        self._checked_at = -1

    def run(self):
        for _ in range(_MOST_DRIVERS):
            if self._try():
                self._check_end()
                return self
            self.world.run_for(self.world.up_to(600))
        raise AssertionError("the run does not end")

    def drive(self):
        """One driver, from its claim to its end."""
        world, scenario = self.world, self.scenario
        lifetime = self.commands.lifetime = Lifetime(world, scenario.oversleep_seconds)
        store = Store(Mount(world, self.disk, lifetime))
        limits = self.commands.limits()
        host = "login1" if limits.machine else world.random.choice(["login1", "login2"])
        world.tell("a driver starts on", host)
        salt = world.random.getrandbits(32)
        claim = journal.Claim(
            journal.VERSION, lifetime.time(), host, _NO_SUCH_PID, salt, "", "", ""
        )
        lease = leases.claim_run(
            store, "work", claim, lifetime, self._say, adopt=True, exclusive=True
        )
        site = Site(
            self.settings, self.commands, limits, store, "/", {}, lifetime, self._say, Policy()
        )
        context = Context(site, lease)
        by_process = {name: scenario.settings(name) for name in scenario.processes}
        self.source = Source(world, scenario.chores, by_process)
        with ExitStack() as stack:

            @cache
            def earlier():
                index = Index(store, context.outputs, ":memory:", lease.run)
                return stack.enter_context(closing(index))

            driver = Driver(context, self.source, earlier)
            lifetime.on_sleep = lambda: self._look_in(driver, context.plan)
            self.summary = driver.run()

    def _try(self):
        """True if the user would not try again."""
        world = self.world
        self.said.clear()
        try:
            self.drive()
        except Killed:
            if world.random.random() < 0.5:
                world.tell("the login node reboots")
                self.disk.lose_unsynced()
            return False
        except StoreError as error:
            assert "No space" in str(error), error
            self._ended_early()
            return False
        except SwathError as error:
            world.tell("error", error)
            assert any(world.faults[fault] for fault in _EARLY_DEATHS), f"it gave up: {error}"
            self._check_queue()
            self._ended_early()
            return False
        self._check_queue()
        self._ended_early()
        return self.summary.ending != "interrupted"

    def _ended_early(self):
        self.cluster.forgive_unseen()
        for chore in self.scenario.chores:
            if self.scenario.processes[chore.process].get("check"):
                for success in chore.successes:
                    success.binds = False  # it is none until the check has passed it

    def _say(self, text):
        self.world.tell("swath:", text)
        self.said.append(text)

    def _look_in(self, driver, plan):
        assert self.world.now < _LONGEST_SECONDS, "the run does not end"
        if self.world.strikes("ctrl-c"):
            driver.interrupt()
        if self._checked_at != len(self.world.story):
            self._checked_at = len(self.world.story)
            _check_places(plan)

    def _warned(self):
        return any("Cancel them by hand" in text for text in self.said)

    def _check_queue(self):
        if not self._warned():
            left = [e.id for e in self.cluster.alive if not e.disowned and self._would_work(e)]
            assert not left, f"the driver has left {left} in the queue"

    def _would_work(self, element):
        return element.state.phase.value != "running" or self.cluster.has_work(element)

    def _check_end(self):
        outcomes, chores = self.source.outcomes, self.scenario.chores
        gaps = [b - a for a, b in itertools.pairwise(self.commands.submitted_at)]
        if not (self.world.faults["ctrl-c"] or self.world.faults["store is full"]):
            slack = 0.5  # what a command takes to reach the scheduler
            assert min(gaps, default=60) >= self.settings.submit_rate - slack, (
                "submit_rate is broken"
            )
        if self.summary.ending == "stopped":
            assert any(outcome.result.cause for outcome in outcomes.values()), "stopped for nothing"
            return
        unreachable = {c.follower for c in chores if c in outcomes and outcomes[c].result.cause}
        missing = [c.name for c in chores if c not in outcomes and c not in unreachable]
        assert not missing, f"{missing} have no outcome"
        summary = self.summary
        assert summary.succeeded + summary.reused + summary.failed == len(outcomes)
        # A driver can die just after its run has ended, and a new run tries the failures again.
        if self.world.faults.keys() <= _HARMLESS and summary.run == "work":
            for chore, outcome in outcomes.items():
                assert chore.cut_short or chore.runs == outcome.attempt, f"{chore.name} ran again"


def _check_places(plan):
    ledger = plan.ledger
    waiting = Counter(task for lane in ledger.lanes.values() for task in lane)
    holders = Counter()
    for task in range(len(ledger)):
        holder = ledger.holder(task)
        places = waiting[task] + bool(holder) + ledger.is_done(task)
        assert places == 1 or (not places and not ledger.shape(task)), (
            f"{task} is in {places} places"
        )
        assert not holder or (holder.live and task in holder.tasks), f"a dead element has {task}"
        holders[holder] += 1
    for array in plan.arrays.values():
        assert all(element.held == holders[element] for element in array.elements)
