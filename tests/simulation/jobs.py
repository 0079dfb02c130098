"""What the model scheduler knows of a job, read from the real script and manifest."""

import io
import math
import re

from swath.formats import spec
from swath.formats.manifest import Slice
from swath.model.jobs import ElementState, Phase
from tests.simulation.disk import ROOT

PENDING = ElementState(Phase.PENDING, "Priority")
RUNNING = ElementState(Phase.RUNNING)

_MANIFEST = re.compile(r"((runs/[^/ ]+)/manifest-\w+)(?:\+| )(\d+)")


class Job:
    """One array in the model scheduler."""

    def __init__(self, number, submitted, cluster):
        self.cluster = cluster
        self.id = str(number)
        self.tag = submitted.tag
        self.submitted_at = cluster.world.now
        self.throttle = submitted.throttle or math.inf
        self.resources = wants = submitted.resources
        self.seconds = wants.time or cluster.traits.default_seconds(wants.queue)
        self.is_exclusive = wants.whole_node or cluster.traits.gives_only_whole_nodes
        self.avoid = set(submitted.avoid)
        self.is_detached = submitted.detached
        self.after = [(cluster.jobs[each.job], each.until) for each in submitted.after]
        self.shown_at = -math.inf  # no listing has it earlier
        self._transfer = transfer = submitted.transfer
        if transfer:
            folder = transfer.folder.removeprefix(ROOT)
            self.run = folder.rpartition("/")[0]
            needs = [
                [f"{folder}/{name}" for name in (*transfer.for_all, *own)]
                for own in transfer.by_element
            ]
            manifests = [next(p for p in paths if "/manifest-" in p) for paths in needs]
            offset = 0
        else:
            manifest, self.run, offset = _MANIFEST.search(submitted.script).groups()
            needs, manifests = [[manifest]] * submitted.size, [manifest] * submitted.size
        self.logs = f"{self.run}/logs"
        self.elements = [
            Element(cluster, self, manifests[index], offset, index, needs[index])
            for index in range(submitted.size)
        ]

    def logs_behind(self, gate):
        """Return the folder in the store whose receipts a node finds at this gate."""
        if self._transfer:
            return self._transfer.receipts[gate.logs].removeprefix(ROOT)
        return gate.logs


class Group:
    """One slice of a manifest."""

    def __init__(self, cluster, manifest, offset, index):
        found = Slice(io.BytesIO(cluster.disk.files[manifest]), int(offset), index)
        self.index = index
        self.header = found.header
        self.entries = [found.next_entry() for _ in range(found.count)]
        self.specs = [spec.decode(entry.spec) for entry in self.entries]
        self.chores = [cluster.chores[each.label.decode()] for each in self.specs]
        self.checkpoints = [each.checkpoint and each.checkpoint.home for each in self.specs]


class Element(Group):
    """One index of a job with its first group, and what has really become of it."""

    def __init__(self, cluster, job, manifest, offset, index, needs):
        super().__init__(cluster, manifest, offset, index)
        self.job = job
        self.id = f"{cluster.name}-{job.id}_{index}"
        self.needs = needs  # files of the store, without which it cannot start
        self.state = PENDING
        self.eligible_at = self.forgotten_at = math.inf
        self.executions = []
        self.host = None  # where it runs, or last ran
        self.host_failed = False
        self.time_limit = None  # its timers
        self.suspended_until = -math.inf
        self.disowned = False  # a status call has wrongly left it out or called it ended
        self.lies_in_a_row = self.most_lies_in_a_row = 0
        if cluster.traits.limits.transfers:
            sent = {path.rpartition("/")[2]: cluster.disk.links.get(path) for path in needs}
            for chore, each in zip(self.chores, self.specs, strict=True):
                inputs = [sent.get(item.path) for item in each.inputs]
                assert inputs == chore.inputs, f"{chore.name} gets the inputs {inputs}"

    @property
    def alive(self):
        return self.state.phase is not Phase.ENDED

    @property
    def is_placed(self):
        return self.state is RUNNING

    @property
    def is_written_off(self):
        """Say whether the scheduler's false answers excuse swath for having let go of it.

        A watcher of a detached run must believe a scheduler that says the same again.
        """
        return self.most_lies_in_a_row > 1 if self.job.is_detached else self.disowned

    @property
    def has_work(self):
        return not self.executions or any(e.has_work and not e.rogue for e in self.executions)
