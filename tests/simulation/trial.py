"""Types the same command again and again until it has finished, and checks every promise."""

import itertools

from swath.model.errors import StoreError, SwathError
from swath.runner.archive import Archive
from swath.store.layout import Store
from tests.simulation import driving
from tests.simulation.cluster import Cluster
from tests.simulation.commands import Commands
from tests.simulation.disk import Disk, Mount
from tests.simulation.work import Source
from tests.simulation.world import Killed, Lifetime, World

_RUNNER = Archive().name
_MOST_DRIVERS = 40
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
        by_process = {name: scenario.settings(name) for name in scenario.processes}
        self.source = Source(world, scenario.chores, by_process)
        site = driving.site_of(self.settings, self.commands, store, lifetime, self._say)
        self.summary = driving.drive(world, site, self.source)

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
