"""Runs an element: deals its group to slots, hands tasks back when late, and stops when told."""

from __future__ import annotations

import math
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cached_property, partial
from typing import TYPE_CHECKING

from ..formats import log
from ..formats.causes import COULD_NOT_START
from ..formats.manifest import Header, ManifestError, Slice
from .children import SLOT_VARIABLE, Children
from .endings import CannotStart
from .launcher import Launcher, Steps, task_environment
from .log_writer import LogWriter
from .slot import Slot
from .storage.node_store import NodeStore

if TYPE_CHECKING:
    from .containers.container import Containers
    from .storage.folders import Scratch


RECALL_SIGNAL = signal.SIGUSR1
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR2, signal.SIGXCPU)
_STOP_SECONDS = 2.0


def main(arguments: list[str], open_store: Callable[[str, str], NodeStore] = NodeStore) -> int:
    """Run the element that a job script's arguments name, and return its exit status.

    An element that has a log of its own gets that log's name last.
    """
    bash, store_root, log_folder, manifest, offset, index, job, *own_log = arguments
    host = os.uname().nodename
    element = None
    try:
        log_stem = f"{log_folder}/{own_log[0] if own_log else host}"
        store = open_store(store_root, f"{log_stem}.log")
        group = Slice(store.open(manifest), int(offset), int(index))
        wanted = store.locate(group.header.folder)
        group.header = store.localize(group.header)
        log = LogWriter(store, group.header, int(index))
        element = ElementLoop(group, log, store, bash)
        folder_missing = group.header.scratch is None and group.header.folder != wanted
        status = element.run(host, job, folder_missing=folder_missing)
        if own_log:
            store.remove_if_empty(f"{log_stem}.out")
    except (OSError, CannotStart, ManifestError, ImportError) as error:
        about = f"cannot use {manifest}: " if isinstance(error, ManifestError) else ""
        if isinstance(error, ImportError):
            about = f"the runner {sys.argv[0]} has been removed or damaged: "
        print(f"swath: job {job} on {host}: {about}{error}", file=sys.stderr)
        return 1 if element and element.started else COULD_NOT_START
    return status


class ElementLoop:
    """Runs one element from its first record to its last, with all its slots on one thread."""

    def __init__(self, group: Slice, writer: LogWriter, store: NodeStore, bash: str) -> None:
        self.started = 0
        self._group = group
        self._header = header = group.header
        self._writer = writer
        self._kept = group.count
        self._stop_signal = 0
        self._recalled = False
        self._chain = None
        if header.chain:
            from .chain import ChainStep

            self._chain = ChainStep(header.chain, store, writer)
        self._store = store
        self._bash = bash
        self._slot_count = min(header.pack, group.count)
        self._children = Children(adopts=not header.container)  # an engine's helpers are not ours
        with ExitStack() as self._cleanup:
            if scratch := _enter_folder(header, store, writer.writer.execution):
                self._cleanup.callback(scratch.close)
            launchers = [partial(self._new_launcher, n) for n in range(self._slot_count)]
            self._slots = [Slot(header, each, writer, store, scratch) for each in launchers]
            if container := self._slots[0].launcher.container:
                container.try_out()
            self._cleanup = self._cleanup.pop_all()  # now it is for `run` to close
        for number in _STOP_SIGNALS:
            signal.signal(number, self._on_stop)
        signal.signal(RECALL_SIGNAL, self._on_recall)
        if "SLURM_JOB_ID" in os.environ:  # where it is only a warning that the user has asked for
            signal.signal(signal.SIGUSR2, self._on_recall)
        now = time.monotonic()
        waited = time.time() - header.submitted
        element_seconds, task_seconds, last_start_seconds = header.budget
        self._hand_back_at = now + min(
            math.inf if element_seconds is None else max(element_seconds, waited),
            math.inf if last_start_seconds is None else last_start_seconds,
        )
        self._longest_task = math.inf if task_seconds is None else max(task_seconds, waited)
        self._pulse_at = now + (header.pulse_seconds or math.inf)

    def run(self, host: str, job: str, *, folder_missing: bool) -> int:
        """Return 1 only if nothing that waits for the element can run, as a scheduler concludes."""
        start = log.ElementStart(time.time(), host, job, folder_missing=folder_missing)
        self._writer.add(start._replace(pack=self._header.pack))
        self._writer.flush()
        busy = [self._work(slot) for slot in self._slots]
        try:
            while busy and not self._stop_signal:
                due = math.inf
                for work in list(busy):
                    resume_at = next(work, None)
                    if resume_at is None:
                        busy.remove(work)
                    elif resume_at < due:
                        due = resume_at
                if busy:
                    self._children.wait(self._do_chores(due))
            if busy:
                self._interrupt_tasks()
        finally:
            if busy:
                self._signal_tasks(signal.SIGKILL)
                for slot in self._slots:
                    slot.abandon()
            self._cleanup.close()
        self._writer.add(log.ElementEnd(time.time(), self._stop_signal))
        self._writer.sync()
        if self._chain and not self._stop_signal:
            self._chain.finish()
        return int(self._chain is not None and not self._chain.any_succeeded)

    def _new_launcher(self, slot: int, header: Header) -> Launcher:
        environment = task_environment(header, slot)
        environment.pop(SLOT_VARIABLE, None)
        if self._slot_count > 1:
            environment[SLOT_VARIABLE] = b"%d.%d" % (os.getpid(), slot)
        container = header.container and self._containers.for_slot(slot, header)
        return Launcher(header, self._bash, environment, self._children, container)

    @cached_property
    def _containers(self) -> Containers:
        from .containers.container import Containers

        return self._cleanup.enter_context(closing(Containers(self._store.locate("images"))))

    def _work(self, slot: Slot) -> Steps[None]:
        while self.started < self._kept and not self._stop_signal:
            if slot.caller and slot.caller.lacks_worker() and not self._header.checkpoint:
                yield from slot.caller.start_worker()
            self._hand_back_if_late(time.monotonic())
            if self.started < self._kept:
                entry = self._group.next_entry()
                self.started += 1
                steps = self._chain.run(slot, entry) if self._chain else slot.run(entry)
                succeeded = yield from steps
                self._recalled |= not succeeded and entry.attempt == self._header.fatal_attempt
        self._writer.flush()
        yield from slot.close()

    def _hand_back_if_late(self, now: float) -> float:
        """Hand back the unstarted tasks if the element is late, or return when it will be."""
        # Every slot starts its first task whatever the time, so that handing back always ends.
        if not self._slot_count <= self.started < self._kept:
            return math.inf
        late_at = self._hand_back_at
        for slot in self._slots:
            if slot.started_at + self._longest_task < late_at:
                late_at = slot.started_at + self._longest_task
        if now < late_at and not self._recalled:
            return late_at
        self._kept = self.started
        self._writer.add(log.HandBack(self._kept))
        return math.inf

    def _do_chores(self, due: float) -> float:
        """Do what is due, and say how long it is until the next thing, or until `due`."""
        now = time.monotonic()
        if now >= self._pulse_at:
            self._writer.add(log.Pulse(time.time()))
            self._pulse_at = now + (self._header.pulse_seconds or math.inf)
        late_at = self._hand_back_if_late(now)
        for slot in self._slots:
            slot.tend()
            if now >= slot.output.due:
                slot.output.flush()
            if slot.output.due < due:
                due = slot.output.due
        self._writer.flush()
        if now >= self._writer.sync_due:
            self._writer.sync()
        return min(due, late_at, self._pulse_at, self._writer.sync_due) - time.monotonic()

    def _interrupt_tasks(self) -> None:
        """End the running tasks and keep their output. The scheduler's word gives their result."""
        self._signal_tasks(signal.SIGTERM)
        give_up = time.monotonic() + _STOP_SECONDS
        while True:
            for slot in self._slots:
                slot.tend(stopping=True)
                slot.output.flush()
            if not self._children.any_alive() or time.monotonic() >= give_up:
                return
            self._children.wait(give_up - time.monotonic())

    def _signal_tasks(self, number: int) -> None:
        for slot in self._slots:
            if slot.launcher.container:
                slot.launcher.container.signal(number)
        self._children.signal_all(number)

    def _on_stop(self, number: int, _frame: object) -> None:
        self._stop_signal = number

    def _on_recall(self, _number: int, _frame: object) -> None:
        """Hand back the unstarted tasks, unless the run has no driver that would take them."""
        self._recalled |= not self._chain


def _enter_folder(header: Header, store: NodeStore, execution: int) -> Scratch | None:
    try:
        os.chdir(header.folder)
    except OSError as error:
        raise CannotStart(f"cannot enter the folder {header.folder}: {error.strerror}") from None
    if header.scratch is None:
        return None
    from .storage.folders import Scratch

    try:
        return Scratch(header.scratch, store, execution)
    except OSError as error:
        raise CannotStart(f"cannot make a scratch folder: {error}. Set `scratch`.") from None
    except ValueError as error:
        raise CannotStart(f"scratch: {error}.") from None
