"""Stands in for the driver in a detached run: checks what a task waits for, and retries it.

Schedulers differ in what they do after a failure, and know nothing of the tasks in a group. So each
success leaves a receipt in the store, and a follower starts only on its predecessors' receipts.
"""

from ..formats import log
from ..formats.causes import Cause
from ..formats.manifest import Chain, Entry
from .launcher import Steps
from .log_writer import LogWriter
from .slot import Slot
from .storage.node_store import NodeStore


class ChainStep:
    """Runs one element's tasks only if their predecessors succeeded, and leaves their receipts."""

    def __init__(self, chain: Chain, store: NodeStore, writer: LogWriter) -> None:
        self.any_succeeded = False
        self._retries = chain.retries
        self._store = store
        self._writer = writer
        self._gates = [(gate, store.receipts(gate.logs)) for gate in chain.gates]

    def run(self, slot: Slot, entry: Entry) -> Steps[bool]:
        """Run the task with its retries, and say whether it succeeded."""
        if reason := self._objection(entry.source_index):
            no_output = (b"",) * len(log.Stream)
            self._writer.add(
                log.TaskEnd(entry.task, 1, Cause.CANCELLED, 0, 0, 0, 0, 0, reason, no_output)
            )
            return False
        for attempt in range(1, self._retries + 2):
            if (yield from slot.run(entry._replace(attempt=attempt))):
                self._writer.flush()
                self._store.add_receipt(entry.source_index)
                self.any_succeeded = True
                return True
        return False

    def _objection(self, index: int) -> str:
        for gate, succeeded in self._gates:
            if gate.paired and index not in succeeded:
                return f"task {index} of run {gate.run} did not succeed"
            if not gate.paired and len(succeeded) < gate.tasks:
                return f"run {gate.run} did not succeed"
        return ""
