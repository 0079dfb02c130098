"""This module keeps work off the hosts that are not in good standing.

The scheduler does that where it can. Elsewhere an element that lands on such a host hands back its
tasks, and keeps its slot for a while, so that their next element has to start on another host.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from swath.model.jobs import Phase
from swath.model.policy import Policy
from swath.model.resources import Resources
from swath.plan.decisions import AskForNodes, Divert, Release, Submit
from swath.plan.hosts import FEW_HOSTS
from swath.state.hosts import Standing
from swath.state.run import RunState
from swath.state.tasks import TaskQueue

_PAUSE_SECONDS = 30.0


class Way(NamedTuple):
    """This is the way in which one array keeps off hosts. At most one field is filled."""

    nodes: Sequence[str] = ()  # which the scheduler leaves out
    hosts: Sequence[str] = ()  # on which its elements hand back


class Avoidance:
    """This chooses the hosts that each array of one pool avoids."""

    def __init__(
        self, state: RunState, pool: str, policy: Policy, say: Callable[[str], None]
    ) -> None:
        self.answers: dict[AskForNodes, Sequence[str] | None] = {}  # see `Backend.nodes_to_avoid`
        self.pausing: set[str] = set()  # processes whose elements keep landing on a bad host
        self._excused_at: dict[str, float] = {}
        self._state = state
        self._hosts = state.hosts
        self._pool = state.pools[pool]
        self._name = pool
        self._policy = policy
        self._say = say

    def decide(self, queues: Iterable[TaskQueue]) -> AskForNodes | Divert | Release | None:
        """Prepare for the arrays of waiting tasks, and deal with those that are already queued."""
        self.pausing.clear()
        if not self._hosts.troubled:
            return None
        for queue in queues:
            for are_retries in {False, queue.has_retries}:
                way = self._way(queue.process.name, queue.resources, are_retries)
                if isinstance(way, AskForNodes):
                    return way
            self._excuse_failed_starts(queue)
        for array in (each for each in self._pool.arrays.values() if each.job):
            way = self._way(array.process, array.resources, are_retries=False)
            is_new = isinstance(way, AskForNodes) or not set(way.nodes) <= set(array.avoid_nodes)
            if is_new and any(element.pending for element in array.elements):
                return way if isinstance(way, AskForNodes) else Divert(array, way.nodes)
            # One that cannot even start there has no log in which to hand back.
            if stranded := [
                element
                for element in (array.elements if array.avoid_hosts else ())
                if element.held and element.state and element.state.phase is Phase.RUNNING
                if not element.start and element.short_host in array.avoid_hosts
            ]:
                return Release(stranded)
        return None

    def wants_status(self) -> bool:
        """Say whether an element that holds tasks may be keeping a bad host's slot."""
        arrays = (array for array in self._pool.arrays.values() if array.avoid_hosts)
        recent = self._state.now() - self._policy.avoid_seconds / 10
        return any(e.pending for a in arrays if a.submitted_at > recent for e in a.elements)

    def apply_to(self, submit: Submit) -> Submit:
        if not self._hosts.troubled:
            return submit
        array = submit.array
        has_failed = [task in self._hosts.failed for e in array.elements for task in e.tasks]
        way = self._way(array.process, array.resources, 2 * sum(has_failed) > len(has_failed))
        if not isinstance(way, Way):
            return submit
        array.avoid_nodes, array.avoid_hosts = way
        return submit._replace(avoid_nodes=way.nodes, avoid_hosts=way.hosts)

    def hosts_to_avoid(self, queue: TaskQueue) -> set[str]:
        """Return the hosts whose idle elements are not to be handed these tasks."""
        own, more = self._doubtful(queue.process.name, queue.has_retries)
        return own | more

    def _doubtful(self, process: str, are_retries: bool) -> tuple[set[str], set[str]]:
        """Return the hosts that a process must keep off, and others that it had better."""
        records = self._hosts.records[process]
        out = [each for each in self._hosts.troubled if each.standing is not Standing.GOOD]
        own = {each.host for each in out if each.process == process}
        # What another process suffers on a host counts until this one has succeeded there.
        more = {r.host for r in out if not (r.host in records and records[r.host].successes)}
        only_failed = {r.host for r in records.values() if r.streak and not r.successes}
        if are_retries and len(only_failed - own) <= FEW_HOSTS:  # or else the tasks are broken
            more |= only_failed
        return own, more

    def _way(self, process: str, resources: Resources, are_retries: bool) -> Way | AskForNodes:
        own, more = self._doubtful(process, are_retries)
        for hosts in filter(None, (own | more, own)):
            question = AskForNodes(resources, tuple(sorted(hosts)))
            if question not in self.answers:
                return question
            nodes = self.answers[question]
            if nodes is None:
                return Way(hosts=sorted(own) if self._has_other_hosts(own) else ())
            if nodes:
                return Way(nodes=nodes)
        return Way()

    def _has_other_hosts(self, hosts: set[str]) -> bool:
        """Say whether a task of any process has started on a host of this pool but these."""
        records = (each for by_host in self._hosts.records.values() for each in by_host.values())
        return any(r.has_started and r.pool == self._name and r.host not in hosts for r in records)

    def _excuse_failed_starts(self, queue: TaskQueue) -> None:
        """Blame the hosts and not the process, if they are few and its tasks can go elsewhere."""
        process = queue.process.name
        stats, records = self._state.stats[process], self._hosts.records[process].values()
        failing = [each for each in records if each.standing is Standing.CANNOT_START]
        recent = sum(each.since >= stats.progress_at for each in failing)
        way = self._way(process, queue.resources, are_retries=False)
        if not isinstance(way, Way) or not any(way):
            return
        if stats.failed_starts and recent >= self._policy.most_failed_starts:
            return
        for each in (record for record in failing if record.why):
            self._say(f"swath keeps off {each.host}, where an element could not start: {each.why}")
            each.why = ""
        now = self._state.now()
        if not (way.hosts and any(element.running for element in self._pool.allocated)):
            stats.excuse_hosts(self._policy.most_excused_arrays)
        elif now < self._excused_at.get(process, -math.inf) + _PAUSE_SECONDS:
            self.pausing.add(process)
        elif stats.failed_starts:  # the good hosts are busy, so this can go on for long
            self._excused_at[process] = now
            stats.excuse_hosts(math.inf)
