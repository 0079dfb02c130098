"""The model cluster as a backend, whose commands are slow, fail and lie."""

import math

from msgspec import structs

from swath.backends.base import Backend, BackendOptions
from swath.formats.causes import Cause
from swath.model.errors import SchedulerBusy, SchedulerError, SchedulerUnclear, SwathError
from swath.model.jobs import Caps, ElementState, Phase
from tests.simulation.jobs import PENDING

_LATEST_APPEARANCE_SECONDS = 20.0
_HANG_SECONDS = 60.0


class Commands(Backend):
    """Outlives the processes that call it, each of which sets `lifetime`."""

    index_in_script = job_in_script = ""

    def __init__(self, cluster):
        super().__init__(BackendOptions(), None)
        self.lifetime = None
        self.submitted_at = []
        self.polled_at = []
        self._cluster = cluster
        self._world = cluster.world
        self._down_until = -math.inf
        if cluster.traits.can_requeue:
            self.time_left_in_script, self.requeue_in_script = "time-left", "requeue"
        if self.limits().transfers:  # as on HTCondor
            self.script_as_file, self.own_variables = True, "_CONDOR_.*"

    def limits(self):
        return self._cluster.traits.limits

    def check(self, resources):
        qos = self._cluster.traits.qos
        if qos.is_readable and (reason := qos.objection(resources)):
            raise SwathError(f"the QOS would never start this: {reason}")

    def caps(self, resources):
        traits, qos = self._cluster.traits, self._cluster.traits.qos
        if not qos.is_readable:
            return None
        times = traits.limits.queues.get(resources.queue)
        default = traits.default_seconds(resources.queue)
        return Caps(
            default_time=default if default < math.inf else None,
            time=min(filter(None, [qos.time, times and times.most]), default=None),
            cpus=qos.cpus,
            memory=qos.memory,
            jobs=qos.jobs,
            node=self._cluster.hosts[0].machine,
            whole_nodes=traits.gives_only_whole_nodes,
            set_by=dict.fromkeys(("time", "cpus", "memory", "jobs"), "the QOS"),
        )

    def describe(self, job):
        return ""

    def on_change(self, wake):
        if self.limits().machine:
            self._cluster.on_change = wake

    def submit(self, job):
        world, cluster = self._world, self._cluster
        cluster.submit_began_at = len(world.story)
        self._begin("submit")
        assert all(known.tag != job.tag for known in cluster.jobs.values()), "a tag is used twice"
        qos = cluster.traits.qos
        reason = qos.objection(job.resources)
        assert not (reason and qos.is_readable), f"it asks for more than it knows it may: {reason}"
        if reason and qos.denies:
            raise SchedulerError(f"{reason}\nJob violates accounting/QOS policy")
        most = qos.jobs or math.inf
        if job.detached:  # other runs take room that this one does not know of
            most = min(most, self.limits().jobs or math.inf)
        if len(cluster.alive) + job.size > most:
            raise SchedulerBusy("QOSMaxSubmitJobPerUserLimit")
        self.submitted_at.append(world.now)
        hangs = world.strikes("submit hangs") and world.random.choice(["before", "after"])
        if hangs == "before":
            self._hang()
        if not all(self._listed(cluster.jobs[each.job]) for each in job.after):
            raise SchedulerBusy("Job dependency problem")
        if world.strikes("submission is slow"):
            delay = world.up_to(_LATEST_APPEARANCE_SECONDS)
            cluster.enqueue(job, delay).shown_at = world.now + delay
            self.lifetime.step()
            raise SchedulerUnclear("timed out")
        job_id = cluster.enqueue(job).id
        if hangs == "after":
            self._hang()
        self._end()
        return job_id

    def find(self, tag):
        self._begin("find")
        jobs = (job for job in self._cluster.jobs.values() if job.tag == tag)
        found = next((job.id for job in jobs if self._listed(job)), None)
        self._end()
        return found

    def states(self, jobs):
        self.polled_at.append(self._world.now)
        self._begin("states", weight=0.2)
        states = {
            job: {each.index: self._report(each) for each in self._listed(self._cluster.jobs[job])}
            for job in jobs
        }
        truth = {job: dict(listed) for job, listed in states.items()}
        if self._world.strikes("status lies"):
            self._lie(states)
        self._note_what_misleads(truth, states)
        self._end(weight=0.2)
        self._count_lies(truth, states)  # only now, since a lost answer tells swath nothing
        return states

    def cancel(self, job, elements=None):
        self._begin("cancel", job, elements)
        chosen = [
            e for e in self._cluster.jobs[job].elements if not elements or e.index in elements
        ]
        for element in chosen:
            element.eligible_at = math.inf
        for element in chosen:
            self._cluster.referee.element_is_cancelled(element)
            if element.disowned:
                self._cluster.referee.forgive_unseen(element.executions)
            self._cluster.end(element, "CANCELLED")
        self._end()

    def withdraw(self, job):
        self._begin("hold", job)
        pending = [e for e in self._cluster.jobs[job].elements if e.state is PENDING]
        for element in pending:
            element.eligible_at = math.inf
        self._begin("withdraw", job)
        for element in pending:
            self._cluster.end(element, "CANCELLED")
        self._end()
        return [element.index for element in pending]

    def nodes_to_avoid(self, resources, hosts):
        cluster = self._cluster
        cluster.referee.hosts_are_avoided(cluster, hosts)
        if not cluster.traits.can_avoid:
            return None
        nodes = [host.node for host in cluster.hosts if host.name in hosts]
        return nodes if len(nodes) < len(cluster.hosts) else []

    def avoid(self, job, resources, nodes):
        self._begin("avoid", job, nodes)
        self._cluster.jobs[job].avoid = set(nodes)
        self._cluster.dispatch()
        self._end()

    def recall(self, job, element):
        for execution in self._cluster.jobs[job].elements[element].executions:
            execution.recall()

    def explain(self, state, job_in_script, output):
        if f"{job_in_script} ran out of memory" in output.splitlines():
            return ElementState(state.phase, state.words, Cause.MEMORY)
        return state

    def _report(self, element):
        state, host = element.state, element.host
        if not host or state is PENDING:
            return state
        return structs.replace(
            state,
            host=host.name if self._cluster.traits.names_hosts else "",
            suspended=element.is_placed and self._world.now < element.suspended_until,
            host_failed=element.host_failed,
        )

    def _listed(self, job):
        now = self._world.now
        return [element for element in job.elements if job.shown_at <= now < element.forgotten_at]

    def _hang(self):
        lifetime = self.lifetime
        self._world.run_for(_HANG_SECONDS + self._world.up_to(_HANG_SECONDS))
        lifetime.step()

    def _lie(self, states):
        random = self._world.random
        share, lie = random.choice([0.3, 1]), random.choice([None, None, "NODE_FAIL"])
        for job, listed in states.items():
            for index in [index for index in listed if random.random() < share]:
                element = self._cluster.jobs[job].elements[index]
                element.disowned = True
                if lie and element.alive:
                    listed[index] = ElementState(Phase.ENDED, lie, Cause.LOST)
                else:
                    del listed[index]

    def _count_lies(self, truth, states):
        for job, listed in truth.items():
            for index, state in listed.items():
                element = self._cluster.jobs[job].elements[index]
                lied = states[job].get(index) is not state
                element.lies_in_a_row = element.lies_in_a_row + 1 if lied else 0
                element.most_lies_in_a_row = max(element.most_lies_in_a_row, element.lies_in_a_row)

    def _note_what_misleads(self, truth, states):
        now = self._world.now
        for job, listed in truth.items():
            for index, state in listed.items():
                element = self._cluster.jobs[job].elements[index]
                # The promise is weaker here. A requeued element that cannot start, and of whose
                # earlier execution no record shows yet, looks just like one that never ran. To wait
                # for records then would delay every report of a broken setup by the store's lag.
                if state.cause is Cause.START and not any(
                    each.writes and each.writes[0].visible_at <= now for each in element.executions
                ):
                    self._cluster.referee.forgive_unseen(element.executions)

    def _begin(self, *words, weight=1.0):
        world = self._world
        self.lifetime.step(weight)
        if weight == 1:
            world.tell("command", self._cluster.name, *words)
        if self.limits().machine:
            return
        world.run_for(world.up_to(0.5))
        if world.strikes("scheduler is down"):
            self._down_until = world.now + world.up_to(400)
        if world.now <= self._down_until:
            raise world.random.choice([SchedulerBusy, SchedulerUnclear])("no controller")

    def _end(self, weight=1.0):
        self.lifetime.step(weight)
        if not self.limits().machine:
            self._world.run_for(self._world.up_to(0.5))
        if self._world.strikes("reply is lost", weight):
            raise SchedulerUnclear("timed out")
