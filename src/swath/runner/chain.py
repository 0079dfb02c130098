"""Stands in for the driver in a detached run: checks what a task waits for, and retries it.

Schedulers differ in what they do after a failure, and know nothing of the tasks in a group. So each
success leaves a receipt in the store, and a follower starts only on its predecessors' receipts.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from ..formats import log, spec
from ..formats.causes import Cause
from ..formats.manifest import Chain, Entry
from .launcher import Steps
from .log_writer import LogWriter
from .slot import Slot
from .storage.node_store import NodeStore

if TYPE_CHECKING:
    from .checkpoints.requeuing import Requeuing


class ChainStep:
    """Runs one element's tasks only if their predecessors succeeded, and retries them."""

    def __init__(self, chain: Chain, store: NodeStore, writer: LogWriter) -> None:
        self.any_succeeded = False
        self._retries = chain.retries
        self._store = store
        self._writer = writer
        self._gates = [(gate, store.receipts(gate.logs)) for gate in chain.gates]
        self._requeuing: Requeuing | None = None

    def run(self, slot: Slot, entry: Entry) -> Steps[bool]:
        """Run the task with its retries, and say whether it succeeded."""
        if reason := self._objection(entry.source_index):
            no_output = (b"",) * len(log.Stream)
            self._writer.add(
                log.TaskEnd(entry.task, 1, Cause.CANCELLED, 0, 0, 0, 0, 0, reason, no_output)
            )
            return False
        if checkpoint := spec.decode(entry.spec).checkpoint:
            succeeded = yield from self._run_from_checkpoint(slot, entry, checkpoint)
            self.any_succeeded |= succeeded
            return succeeded
        for attempt in range(1, self._retries + 2):
            if (yield from slot.run(entry._replace(attempt=attempt))):
                self.any_succeeded = True
                return True
        return False

    def finish(self) -> None:
        """Go back to the queue if a task needs more time. The element's log must be complete."""
        if self._requeuing:
            self._requeuing.finish()

    def _run_from_checkpoint(
        self, slot: Slot, entry: Entry, checkpoint: spec.Checkpoint
    ) -> Steps[bool]:
        """Go on where an earlier execution of this element left the task."""
        from .checkpoints.requeuing import Failures, Requeuing

        if entry.source_index in self._own_receipts:
            return True
        requeuing = self._requeuing = self._requeuing or Requeuing(checkpoint, slot.launcher.header)
        failures = Failures(self._store.locate(checkpoint.home))
        while failures.count <= self._retries and (seconds := requeuing.seconds_for_attempt()):
            if (yield from slot.run(entry._replace(attempt=failures.count + 1), seconds)):
                return True
            if slot.superseded:
                break
            if not slot.goes_on:
                failures.add()
        return False

    @cached_property
    def _own_receipts(self) -> set[int]:
        return self._store.receipts(self._store.logs)

    def _objection(self, index: int) -> str:
        for gate, succeeded in self._gates:
            if gate.paired and index not in succeeded:
                return f"task {index} of run {gate.run} did not succeed"
            if not gate.paired and len(succeeded) < gate.tasks:
                return f"run {gate.run} did not succeed"
        return ""
