"""The promises that are checked whenever a job arrives or a task starts."""

import math
import re
from contextlib import suppress
from operator import attrgetter

from swath.formats.manifest import ManifestError
from tests.simulation.world import EPOCH


class Referee:
    """Sees all clusters, and holds a driver to the limits of its run."""

    def __init__(self, world, scenario):
        self.chores = {chore.name: chore for chore in scenario.chores}
        self.clusters = []
        self.abandoned = set()  # the tags of jobs that swath has told the user to cancel
        self.skew = 0  # of the clock of the latest swath process
        self.interrupted = []  # healthy elements that were cancelled at their work
        self.suspicions = 0  # of hosts, as swath has told the user
        self.hand_overs = 0  # of groups to elements that linger
        self.has_timed_out_unstarted = False
        self._homes = {}  # the chore that has each checkpoint
        self._home_of = {}  # by run and chore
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
        self.hosts_are_avoided(cluster, job.elements[0].header.avoid)
        self._check_groups(job, job.elements, cluster.submit_began_at)
        lingering = (e for each in cluster.alive if not each.disowned for e in each.executions)
        for execution in (each for each in lingering if not each.rogue):
            own = execution.unfinished if execution.group is not execution.element else []
            with suppress(ManifestError):
                own += group.chores if (group := execution.handed) else []
            for chore in (chore for element in job.elements for chore in element.chores):
                assert chore not in own, f"{chore.name} is both handed over and submitted"

    def group_is_taken(self, execution, group):
        element, header = execution.element, group.header
        self.hand_overs += 1
        first, sizes = element.header, attrgetter("cpus", "memory_mb", "gpus", "whole_node")
        assert sizes(header) == sizes(first) and header.pack == first.pack, "it asked for other"
        if execution.rogue or element.disowned:
            return
        self._check_groups(element.job, [group], -math.inf)
        for other in element.job.cluster.alive:
            is_queued = not (other.executions or other.disowned or other.is_placed)
            both = [chore.name for chore in group.chores if is_queued and chore in other.chores]
            assert not both, f"{both} are both handed over and submitted"

    def _check_groups(self, job, groups, began_at):
        """`began_at` is how long the story was when the driver could last have held them back."""
        cluster = job.cluster
        self._check_request(job, groups)
        for chore in (chore for group in groups for chore in group.chores):
            pool = self._pools.get(chore.process, "main")
            assert pool == cluster.name, f"{chore.name} is sent to the wrong cluster"
            cut_at = groups[0].header.submitted - EPOCH - self.skew
            cut_at = cut_at if groups is job.elements else -math.inf  # that clock may be another's
            assert cut_at <= chore.dropped_at + 1e-6, f"{chore.name} is submitted after its cancel"
            # A doubled element's success may be read while the submit command is under way.
            was_known = chore.settled and chore.settled_at <= began_at
            recorded = was_known or any(
                success.binds and not success.execution.rogue and success.visible_at < math.inf
                for success in chore.successes
            )
            assert not recorded, f"{chore.name} is submitted again after its success"

    def task_starts(self, chore, execution):
        for needed in chore.needs:
            assert needed.successes, f"{chore.name} runs, and {needed.name} has not succeeded"
        for element in execution.element.job.cluster.alive if chore.awaits else ():
            has_ended = element.job.run not in chore.awaits or element.is_written_off
            # Both witnesses agree if an execution has ended and the scheduler then lies once.
            has_ended |= element.disowned and any(e.is_complete for e in element.executions)
            assert has_ended, f"{chore.name} runs, and {element.id} has not ended"
        if not _counts(execution):
            return
        job = execution.element.job
        running = [
            each.chore
            for cluster in self.clusters
            for host in cluster.hosts
            for element in host.elements
            if element.job.run == job.run or not job.is_detached
            for other in element.executions
            if other.running and _counts(other)
            for each in other.running.values()
        ]
        assert running.count(chore) == 1, f"{chore.name} runs twice at once"
        assert len(running) <= (self._settings.max_running or math.inf), "max_running is exceeded"

    def hosts_are_avoided(self, cluster, names):
        """Retries may keep off a healthy host, and so may all work while its tasks are on trial."""
        for host in (each for each in cluster.hosts if each.name in names):
            seems_hung = cluster.disk.has_stalled_unseen  # as in `element_is_cancelled`
            assert host.has_misbehaved or host.failures or seems_hung, (
                f"{host.name} is avoided for nothing"
            )

    def hear(self, text):
        for host in (each for cluster in self.clusters for each in cluster.hosts):
            if f"keeps off {host.name}" in text:
                assert host.has_misbehaved, f"{host.name} is blamed, and is healthy"
            if verdict := re.match(rf"tasks of (\w+) fail on {host.name},", text):
                host.convicted_at[verdict[1]] = self._world.now
        self.suspicions += "tries some of them elsewhere" in text

    def element_is_cancelled(self, element):
        """A stall that the driver does not share may look just like a host that hangs."""
        is_healthy = element.is_placed and not element.host.has_misbehaved
        own = [each for each in element.executions if not each.rogue]
        left = [c for each in own for c in each.unfinished] if own else element.chores
        is_wanted = element.has_work and not all(chore.is_unwanted for chore in left)
        if element.job.cluster.traits.limits.transfers:  # whose nodes can be told nothing
            is_wanted &= not any(chore.is_unwanted for chore in element.chores)
        if is_healthy and is_wanted and not element.job.cluster.disk.has_stalled_unseen:
            self.interrupted.append(element.id)

    def hang_takes_all_time(self, execution):
        """Silence tells this from a slow task only on a shared folder, under `time`, and once."""
        element, group = execution.element, execution.group
        if not execution.writes:
            execution.host.has_misbehaved = self.has_timed_out_unstarted = True
        is_watched = element.job.cluster.shares_logs and group.header.time_seconds
        for entry, chore in zip(group.entries, group.chores, strict=True):
            if chore.cut_short or not is_watched:
                chore.timed_out_unseen.add(entry.attempt)

    def forgive_unseen(self, executions=None):
        """No driver can be expected to wait for the successes that are not yet visible."""
        for chore in self.chores.values():
            for success in chore.successes:
                if executions is None or success.execution in executions:
                    success.binds &= success.visible_at <= self._world.now

    def _check_request(self, job, groups):
        header = groups[0].header
        assert job.is_exclusive or not header.whole_node, "it fills a node that it has to share"
        for group in groups if header.checkpoint else ():
            for chore, home in zip(group.chores, group.checkpoints, strict=True):
                assert self._homes.setdefault(home, chore) is chore, (
                    f"{chore.name} gets another's checkpoint"
                )
                first = self._home_of.setdefault((job.run, header.salt, chore), home)
                assert first == home, f"{chore.name} has lost its checkpoint"

    def _rivals(self, job):
        """Return the elements that share its limits. Each detached run has limits of its own."""
        alive = [element for cluster in self.clusters for element in cluster.alive]
        return [e for e in alive if e.job.run == job.run] if job.is_detached else alive


def _counts(execution):
    """Only a driver cancels what it has written off, and so can keep its limits even then."""
    element = execution.element
    return not (execution.rogue or (element.job.is_detached and element.is_written_off))
