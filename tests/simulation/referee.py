"""The promises that are checked whenever a job arrives or a task starts."""

import math

from tests.simulation.world import EPOCH


class Referee:
    """Sees all clusters, and holds a driver to the limits of its run."""

    def __init__(self, world, scenario):
        self.chores = {chore.name: chore for chore in scenario.chores}
        self.clusters = []
        self.abandoned = set()  # the tags of jobs that swath has told the user to cancel
        self.skew = 0  # of the clock of the latest swath process
        self.interrupted = []  # healthy elements that were cancelled at their work
        self._world = world
        self._settings = scenario.settings()
        self._pools = scenario.pools

    def job_arrives(self, cluster, job):
        def count(elements):
            return len(job.elements) + sum(not e.disowned or e.has_work for e in elements)

        assert count(self._rivals(job)) <= self._settings.max_jobs, "max_jobs is exceeded"
        most = cluster.traits.limits.jobs or math.inf
        own = [e for e in self._rivals(job) if e in cluster.alive]
        assert count(own) <= most, "the site's limit on jobs is exceeded"
        for chore in (chore for element in job.elements for chore in element.chores):
            pool = self._pools.get(chore.process, "main")
            assert pool == cluster.name, f"{chore.name} is sent to the wrong cluster"
            cut_at = job.elements[0].header.submitted - EPOCH - self.skew
            assert cut_at <= chore.dropped_at + 1e-6, f"{chore.name} is submitted after its cancel"
            recorded = chore.settled or any(
                success.binds and not success.execution.rogue and success.visible_at < math.inf
                for success in chore.successes
            )
            assert not recorded, f"{chore.name} is submitted again after its success"

    def task_starts(self, chore, execution):
        for needed in chore.needs:
            assert needed.successes, f"{chore.name} runs, and {needed.name} has not succeeded"
        if not _counts(execution):
            return
        running = [
            each.chore
            for element in self._rivals(execution.element.job)
            for other in element.executions
            if _counts(other)
            for each in other.running.values()
        ]
        assert running.count(chore) == 1, f"{chore.name} runs twice at once"
        assert len(running) <= (self._settings.max_running or math.inf), "max_running is exceeded"

    def hosts_are_avoided(self, cluster, names):
        """Retries may keep off a healthy host, and so may all work while its tasks are on trial."""
        for host in (each for each in cluster.hosts if each.name in names):
            assert host.has_misbehaved or host.failures, f"{host.name} is avoided for nothing"

    def hear(self, text):
        for host in (each for cluster in self.clusters for each in cluster.hosts):
            if f"keeps off {host.name}" in text:
                assert host.has_misbehaved, f"{host.name} is blamed, and is healthy"

    def element_is_cancelled(self, element):
        if element.is_placed and element.has_work and not element.host.has_misbehaved:
            self.interrupted.append(element.id)

    def forgive_unseen(self, executions=None):
        """No driver can be expected to wait for the successes that are not yet visible."""
        for chore in self.chores.values():
            for success in chore.successes:
                if executions is None or success.execution in executions:
                    success.binds &= success.visible_at <= self._world.now

    def _rivals(self, job):
        """Return the elements that share its limits. Each detached run has limits of its own."""
        alive = [element for cluster in self.clusters for element in cluster.alive]
        return [e for e in alive if e.job.run == job.run] if job.is_detached else alive


def _counts(execution):
    """Only a driver cancels what it has written off, and so can keep its limits even then."""
    element = execution.element
    return not (execution.rogue or (element.job.is_detached and element.is_written_off))
