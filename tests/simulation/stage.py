"""Builds the world of one scenario: its store, its clusters and their commands."""

import re
from functools import cache
from types import SimpleNamespace

from swath.runner.archive import Archive
from swath.store import leases
from tests.simulation.cluster import Cluster
from tests.simulation.commands import Commands
from tests.simulation.disk import Disk, open_store
from tests.simulation.referee import Referee
from tests.simulation.world import Lifetime, World

_WARNING = "Cancel them by hand"
_ONLOOKER = SimpleNamespace(step=lambda weight: None, wait_for=lambda disk: None)


@cache
def _runner():
    """Build the archive once, since that takes longer than a whole seed."""
    archive = Archive()
    return archive.name, archive.build()


class Stage:
    """Holds all that outlives a swath process, and checks what such a process has left."""

    def __init__(self, scenario, seed):
        self.scenario = scenario
        self.settings = scenario.settings()
        self.world = world = World(
            seed, scenario.chances, scenario.most_faults, scenario.skew_seconds
        )
        self.said = []
        self._logins = {name: world.new_skew() for name in ("login1", "login2")}
        self.disk = Disk(world, scenario.traits.lag_seconds)
        self.disk.put(*_runner())
        self._cache = Disk(world, 0) if scenario.in_bucket else None
        self.referee = Referee(world, scenario)
        for path in {path for chore in scenario.chores for path in chore.inputs}:
            self.disk.put(path, b"")
        self.pools = {}  # the commands of each cluster
        self.cluster = self._add_cluster("main", scenario.traits)
        self.commands = self.pools["main"]
        if scenario.second:
            self._add_cluster("second", scenario.second)

    def start_process(self):
        """Return the lifetime of a new swath process, and its view of the store."""
        is_local = self.scenario.traits.limits.machine
        host = "login1" if is_local else self.world.random.choice(list(self._logins))
        self.referee.skew = skew = self._logins[host]
        sleeps = self.scenario.oversleep_seconds, self.scenario.least_sleep_seconds
        lifetime = Lifetime(self.world, *sleeps, host, skew)
        for commands in self.pools.values():
            commands.lifetime = lifetime
        return lifetime, open_store(self.disk, lifetime, self._cache)

    def look_at_store(self):
        """Return a view of the store that no fault can strike."""
        return open_store(self.disk, _ONLOOKER, self._cache)

    def latest_run_has_ended(self):
        store = self.look_at_store()
        seen = (leases.driver_status(store, run, 0, "") for run in store.runs()[-1:])
        return any(each.life is leases.Life.ENDED for each in seen)

    def say(self, text):
        self.world.tell("swath:", text)
        self.said.append(text)
        self.referee.hear(text)
        if _WARNING in text:
            self.referee.abandoned.update(re.findall(r"swath-\w+-\d+", text))

    def maybe_reboot(self):
        """A process has been killed, perhaps by a power cut."""
        if self.world.random.random() < 0.5:
            self.world.tell("the login node reboots")
            self.disk.lose_unsynced()

    @property
    def was_warned(self):
        return any(_WARNING in text for text in self.said)

    def check_queue(self, run=None):
        """Nothing of this run's folder, or else of any run, may still have work ahead."""
        left = [
            element.id
            for cluster in self.referee.clusters
            for element in cluster.alive
            if run in (None, element.job.run) and not element.is_written_off
            if element.state.phase.value != "running" or element.has_work
            # Both witnesses agree if one execution has ended and the scheduler then lies once.
            if not (element.disowned and any(each.is_complete for each in element.executions))
        ]
        assert not left, f"swath has left {left} in the queue"

    def check_tidy(self, run):
        """What went out to the nodes of this run's folder must be gone."""
        left = [n for n in self.disk.list(run) if n.startswith(("outgoing-", "environment-"))]
        assert not left, f"swath has left {left} in {run}"

    def _add_cluster(self, name, traits):
        in_bucket = self.scenario.in_bucket
        cluster = Cluster(name, self.world, self.disk, traits, self.referee, in_bucket=in_bucket)
        self.referee.clusters.append(cluster)
        self.pools[name] = Commands(cluster)
        return cluster
