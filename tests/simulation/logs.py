"""The three ways in which an execution's records reach the store."""

import math

from swath.formats import log
from tests.simulation.disk import Write

_SYNC_SECONDS = 3.0
_SHORTEST_BATCH_SECONDS = 2.0
_LONGEST_BATCH_SECONDS = 30.0


class SharedLog:
    """Appends each record to its host's log, in a folder that the driver sees."""

    def __init__(self, world, disk, stem, execution):
        self._world = world
        self._disk = disk
        self._path = f"{stem}.log"
        self._written = []  # each with its time

    def add(self, record, data):
        write = self._disk.write_from_node(self._path, data)
        self._written.append((self._world.now, write))
        return write

    def close(self, *, by_itself):
        """The runner has written its last record."""

    def abandon(self, *, crash):
        """A crash takes with it what had not yet left the node's cache."""
        now = self._world.now
        for at, write in self._written if crash else ():
            if now - at < _SYNC_SECONDS and write.visible_at > now:
                write.visible_at = math.inf


class _OwnLog:
    """Keeps the records of one execution on its node until they are sent."""

    def __init__(self, world, disk, stem, execution):
        self._world = world
        self._disk = disk
        self._path = f"{stem}.{execution:x}.log"
        self._unsent = []  # each with its bytes

    def add(self, record, data):
        write = Write(0, 0, math.inf)
        self._unsent.append((write, data))
        return write

    def abandon(self, *, crash):
        self._unsent.clear()

    def _send(self):
        if self._unsent:
            sent = self._disk.write_from_node(self._path, b"".join(d for _, d in self._unsent))
            for write, _ in self._unsent:
                write.visible_at = sent.visible_at
            self._unsent.clear()


class TransferredLog(_OwnLog):
    """Comes back only if the element ends by itself, as HTCondor transfers it."""

    def close(self, *, by_itself):
        if by_itself:
            self._send()


class BatchedLog(_OwnLog):
    """Goes to a bucket in ever rarer batches, as `BucketStore` sends it."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._began_at = self._sent_at = self._world.now
        self._batch = 0
        self._any_task_started = False

    def add(self, record, data):
        write = super().add(record, data)
        first = type(record) is log.TaskStart and not self._any_task_started
        self._any_task_started |= first
        if first or type(record) is log.HandBack:
            self._send_batch(self._batch)
        elif len(self._unsent) == 1:
            interval = max(_SHORTEST_BATCH_SECONDS, self._sent_at - self._began_at)
            due = self._sent_at + min(interval, _LONGEST_BATCH_SECONDS)
            self._world.after(max(0, due - self._world.now), self._send_batch, self._batch)
        return write

    def close(self, *, by_itself):
        self._send()

    def _send_batch(self, batch):
        if batch == self._batch:
            self._batch += 1
            self._sent_at = self._world.now
            self._send()
