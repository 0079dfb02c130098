"""One element's loop: deal its group to its slots, hand back when late, stop when told."""

from __future__ import annotations

import math
import os
import signal
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING

from ..formats import log
from ..formats.manifest import Header, Slice
from .chain import ChainStep
from .children import Children
from .endings import CannotStart
from .launcher import Launcher, Steps, temporary_folder
from .leftovers.orphans import SLOT_VARIABLE
from .log_writer import LogWriter
from .slot import Slot
from .storage.node_store import NodeStore
from .variables import task_environment

if TYPE_CHECKING:
    from .containers.container import Container
    from .storage.folders import Scratch

RECALL_SIGNAL = signal.SIGUSR1
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR2, signal.SIGXCPU)
_STOP_SECONDS = 2.0


class ElementLoop:
    def __init__(self, group: Slice, writer: LogWriter, store: NodeStore, bash: str) -> None:
        self.started = 0
        self._group = group
        self._header = header = group.header
        self._writer = writer
        self._kept = group.count
        self._stop_signal = 0
        self._recalled = False
        self._link = header.chain and ChainStep(header.chain, store, writer)
        environments = [task_environment(header, n) for n in range(min(header.pack, group.count))]
        with ExitStack() as leftovers:
            self._scratch = _enter_folder(header, store, writer.writer.execution)
            if self._scratch:
                leftovers.callback(self._scratch.close)
            containers = _containers(header, len(environments), leftovers)
            self._leftovers = leftovers.pop_all()
        self._children = Children(adopts=not header.container)  # an engine's helpers are not ours
        for number in _STOP_SIGNALS:
            signal.signal(number, self._on_stop)
        signal.signal(RECALL_SIGNAL, self._on_recall)
        if "SLURM_JOB_ID" in os.environ:  # where it is only a warning that the user has asked for
            signal.signal(signal.SIGUSR2, self._on_recall)
        self._slots: list[Slot] = []
        for environment, container in zip(environments, containers):
            environment.pop(SLOT_VARIABLE, None)
            if len(environments) > 1:
                environment[SLOT_VARIABLE] = b"%d.%d" % (os.getpid(), len(self._slots))
            launcher = Launcher(header, bash, environment, self._children, container)
            self._slots.append(Slot(header, launcher, self._children, writer, store, self._scratch))
        now = time.monotonic()
        waited = time.time() - header.submitted
        element_seconds, task_seconds, last_start_seconds = header.budget
        self._hand_back_at = now + min(
            math.inf if element_seconds is None else max(element_seconds, waited),
            math.inf if last_start_seconds is None else last_start_seconds,
        )
        self._longest_task = math.inf if task_seconds is None else max(task_seconds, waited)
        self._pulse_at = now + (header.pulse_seconds or math.inf)

    @property
    def exit_status(self) -> int:
        """1 only where nothing that waits for the element can run, as a scheduler may conclude."""
        return int(self._link is not None and not self._link.any_succeeded)

    def run(self, host: str, job: str, *, folder_missing: bool = False) -> None:
        self._writer.add(log.ElementStart(time.time(), host, job, folder_missing=folder_missing))
        self._writer.flush()
        stories = [self._work(slot) for slot in self._slots]
        try:
            while stories and not self._stop_signal:
                due = math.inf
                for story in list(stories):
                    resume_at = next(story, None)
                    if resume_at is None:
                        stories.remove(story)
                    elif resume_at < due:
                        due = resume_at
                if stories:
                    self._children.wait(self._do_chores(due))
            if stories:
                self._interrupt_tasks()
        finally:
            if stories:
                for slot in self._slots:
                    slot.stop_container(signal.SIGKILL)
                self._children.signal_all(signal.SIGKILL)
            self._leftovers.close()
        self._writer.add(log.ElementEnd(time.time(), self._stop_signal))
        self._writer.sync()

    def _work(self, slot: Slot) -> Steps[None]:
        while self.started < self._kept and not self._stop_signal:
            if slot.caller and slot.caller.lacks_worker():
                yield from slot.caller.start_worker()
            self._hand_back_if_late(time.monotonic())
            if self.started < self._kept:
                entry = self._group.next_entry()
                self.started += 1
                steps = self._link.run(slot, entry) if self._link else slot.run(entry)
                succeeded = yield from steps
                self._recalled |= not succeeded and entry.attempt == self._header.fatal_attempt
        self._writer.flush()
        yield from slot.close()

    def _hand_back_if_late(self, now: float) -> float:
        """Returns when it will be late."""
        # Every slot starts its first task whatever the time, so that handing back always ends.
        if not len(self._slots) <= self.started < self._kept:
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
            if now >= slot.output.due:
                slot.output.flush()
            if slot.output.due < due:
                due = slot.output.due
        self._writer.flush()
        if now >= self._writer.sync_due:
            self._writer.sync()
        return min(due, late_at, self._pulse_at, self._writer.sync_due) - time.monotonic()

    def _interrupt_tasks(self) -> None:
        """Their output is kept, but they get no result: the scheduler's word decides that."""
        for slot in self._slots:
            slot.stop_container(signal.SIGTERM)
        self._children.signal_all(signal.SIGTERM)
        give_up = time.monotonic() + _STOP_SECONDS
        while True:
            for slot in self._slots:
                slot.output.flush()
            if not self._children.any_alive() or time.monotonic() >= give_up:
                return
            self._children.wait(give_up - time.monotonic())

    def _on_stop(self, number: int, _frame: object) -> None:
        self._stop_signal = number

    def _on_recall(self, _number: int, _frame: object) -> None:
        """Without a driver nobody would take what is handed back, so the tasks go on."""
        self._recalled |= not self._link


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


def _containers(header: Header, count: int, leftovers: ExitStack) -> list[Container | None]:
    if not header.container:
        return [None] * count
    import shutil
    import tempfile

    from .containers import images
    from .containers.container import Container

    folder = tempfile.mkdtemp(prefix="swath-", dir=temporary_folder())
    leftovers.callback(shutil.rmtree, folder, ignore_errors=True)
    image = images.provide(header.container, folder)
    containers = [Container(image, header, tempfile.mkdtemp(dir=folder)) for _ in range(count)]
    containers[0].try_out()
    return [*containers]
