"""Runs an element: deals its group to slots, hands tasks back when late, and stops when told."""

from __future__ import annotations

import math
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

from ..formats import log
from ..formats.causes import COULD_NOT_START, Cause
from ..formats.manifest import STAND_ASIDE_SECONDS, Budget, Entry, Header, ManifestError, Slice
from ..formats.spec import is_plain
from . import after_setup, clock
from .children import SLOT_VARIABLE, Children
from .endings import CannotStart, Ending
from .launcher import Launcher, Steps, task_environment
from .log_writer import LogWriter
from .notices import Notices
from .own_job import OwnJob
from .signals import Relay, SignalWatch
from .slot import Slot
from .storage.node_store import NodeStore
from .timetable import Timetable

if TYPE_CHECKING:
    from .containers.container import Containers
    from .storage.folders import Scratch


_LONG_TASK_SECONDS = 0.04
_WATCH_SECONDS = 0.02  # between looks at running tasks, which a stream of short ones would slow
_MOST_SERIES_BYTES = 1024 * 1024
_STORE_LOOKS = 20  # within a task's time limit, so that little of a stall goes unnoticed
_LEAST_STORE_PAUSE_SECONDS = 2.0


def main(arguments: list[str], open_store: Callable[[str, str], NodeStore] = NodeStore) -> int:
    """Run the element that a job script's arguments name, and return its exit status.

    An element that has a log of its own gets that log's name last.
    """
    bash, store_root, log_folder, manifest, offset, index, job, *own_log = arguments
    host = os.uname().nodename
    element, relay = None, Relay()
    try:
        after_setup.restore_variables()
        own_job = OwnJob(manifest, log_folder)
        log_stem = f"{log_folder}/{own_log[0] if own_log else host}"
        if own_job.patience:  # until it shows the manifest, the run's folder may be another's
            group = own_job.open_manifest(NodeStore(store_root), int(offset), int(index))
        store = open_store(store_root, f"{log_stem}.log")
        if not own_job.patience:
            group = own_job.open_manifest(store, int(offset), int(index))
        wanted = store.locate(group.header.folder)
        group.header = header = _for_this_node(store.localize(group.header), own_job)
        writer = LogWriter(store, header, int(index))
        if host.partition(".")[0] in header.avoid and not header.chain:
            _stand_aside(writer, host, job, is_heard=store.batches or not own_log)
            return 0
        element = ElementLoop(group, writer, store, bash, own_job)
        folder_missing = header.scratch is None and header.folder != wanted
        status = element.run(host, job, folder_missing=folder_missing)
        if own_log:
            store.remove_if_empty(f"{log_stem}.out")
    except (OSError, CannotStart, ManifestError, ImportError) as error:
        about = f"cannot use {manifest}: " if isinstance(error, ManifestError) else ""
        if isinstance(error, ImportError):
            about = f"the runner {sys.argv[0]} has been removed or damaged: "
        print(f"swath: job {job} on {host}: {about}{error}", file=sys.stderr)
        return 1 if element and element.started else COULD_NOT_START
    finally:
        relay.close()
    return status


class ElementLoop:
    """Runs one element from its first record to its last, with all its slots on one thread.

    If it lingers, it then runs each group that it is handed, as the element that takes its place.
    """

    def __init__(
        self, group: Slice, writer: LogWriter, store: NodeStore, bash: str, job: OwnJob
    ) -> None:
        header = group.header
        self._writer = writer
        self._job = job
        self._chain = None
        if header.chain:
            from .chain import ChainStep

            self._chain = ChainStep(header.chain, store, writer)
        self._notices = Notices(store, header.salt, header.notices_from)
        self._store = store
        self._bash = bash
        self._children = Children(
            adopts=not header.container,  # an engine's helpers are not ours
            prefix=after_setup.take_limits(bash),
        )
        self._take(group)
        self._set_up_slots()
        meanings = header.signals
        if meanings and store.batches:  # a bucket's client has threads, which would swallow them
            meanings = meanings._replace(unasked=())
        self._signals = SignalWatch(meanings, self._children, bash)
        self._watch_at = 0.0
        self._store_looked_at = -math.inf

    def run(self, host: str, job: str, *, folder_missing: bool) -> int:
        """Return 1 only if nothing that waits for the element can run, as a scheduler concludes."""
        writer, signals = self._writer, self._signals
        start = log.ElementStart(0, host, job, folder_missing=folder_missing)
        busy = self._begin(start)
        if self._header.signals:
            writer.pulse_in_background()
        try:
            while self._drive(busy) and self._header.linger and self._await_group():
                busy = self._begin(start)
            if busy:
                self._stop_tasks()
            elif self._header.linger:
                self._close_slots()
        finally:
            if busy:
                from .stopping import kill_tasks

                kill_tasks(self._launchers, self._children)
                for slot in self._slots:
                    slot.abandon()
            self._cleanup.close()
        if busy and not self._chain and self._timetable.has_stalled():
            for slot in self._slots:  # or the driver would charge them with the job's time limit
                slot.log_loss("its job was ended after the store had stalled")
        writer.end(signals.stop)
        if self._chain and not signals.stop:
            self._chain.finish()
        while self._chain and signals.is_early:  # a job that ended now might not be requeued
            self._children.wait(math.inf)
        return int(self._chain is not None and not self._chain.any_succeeded)

    def _take(self, group: Slice) -> None:
        self.started = 0
        self._entries = self._job.entries(group)
        self._ahead: deque[Entry] = deque()  # read, and not yet started
        self._header = header = group.header
        self._kept = group.count
        self._recalled = False
        # An element with one task is cancelled whole, and a detached one has no driver.
        self._may_be_told = group.count > 1 and not header.chain
        self._array_size = group.elements
        self._slot_count = min(header.pack, group.count)
        self._store_pause = max(
            (header.time_seconds or math.inf) / _STORE_LOOKS, _LEAST_STORE_PAUSE_SECONDS
        )
        self._later_starters: set[Slot] = set()

    def _set_up_slots(self) -> None:
        header, writer, store = self._header, self._writer, self._store
        count = header.pack if header.linger else self._slot_count
        self._containers: Containers | None = None
        with ExitStack() as self._cleanup:
            if scratch := _enter_folder(header, store, writer.writer.execution):
                self._cleanup.callback(scratch.close)
            launchers = [partial(self._new_launcher, n, count) for n in range(count)]
            self._slots = [Slot(header, each, writer, store, scratch) for each in launchers]
            if container := self._slots[0].launcher.container:
                container.try_out()
            self._cleanup = self._cleanup.pop_all()  # now it is for `run` to close

    def _begin(self, start: log.ElementStart) -> list[Steps[None]]:
        """Log the start of the group, and return the work of its slots."""
        self._timetable = Timetable(self._header, self._job, self._store)
        self._writer.add(start._replace(time=time.time(), pack=self._header.pack))
        self._writer.flush()
        self._end_cancelled_tasks()
        return [self._work(slot) for slot in self._slots[: self._slot_count]]

    def _drive(self, busy: list[Steps[None]]) -> bool:
        """Resume each piece of work and remove it at its end. Say whether that was so for all."""
        signals = self._signals
        while busy and not signals.stop:
            due = math.inf
            for work in list(busy):
                resume_at = next(work, None)
                if resume_at is None:
                    busy.remove(work)
                elif resume_at < due:
                    due = resume_at
            if busy:
                self._children.wait(self._do_chores(due))
                signals.look()
        return not busy

    def _await_group(self) -> bool:
        """Linger, and say whether another group has come, which is then the element's."""
        from .lingering import Wait

        old, job, store = self._header, self._job, self._store
        wait = Wait(old, self._writer, self._notices, job, in_bucket=store.batches)
        if not (handed := wait.run(self._kept, self._children, self._must_leave)):
            return False
        group = job.open_handed(store, handed)
        group.header = new = _for_this_node(store.localize(group.header), job)
        if Timetable(new, job, store).is_late(math.inf):
            return False
        is_alike = _for_slots(old) == _for_slots(new) and not new.checkpoint
        if not is_alike:
            self._close_slots()
            self._cleanup.close()
        self._take(group)
        if not is_alike:
            self._set_up_slots()
        self._later_starters.update(self._slots)
        self._writer.go_on(handed.array, handed.element)
        return True

    def _must_leave(self) -> bool:
        self._signals.look()
        self._signals.forget_recall()
        return bool(self._signals.stop or self._signals.warned)

    def _close_slots(self) -> None:
        """End the workers that were kept warm. They are idle, so a signal changes nothing."""
        closing = [slot.close() for slot in self._slots]
        while closing := [steps for steps in closing if next(steps, None) is not None]:
            self._children.wait(math.inf)

    @property
    def _launchers(self) -> list[Launcher]:
        return [slot.launcher for slot in self._slots]

    def _new_launcher(self, slot: int, slots: int, header: Header) -> Launcher:
        environment = task_environment(header, slot, self._bash)
        environment.pop(SLOT_VARIABLE, None)
        if slots > 1:
            environment[SLOT_VARIABLE] = b"%d.%d" % (os.getpid(), slot)
        container = header.container and self._open_containers().for_slot(slot, header)
        return Launcher(header, self._bash, environment, self._children, container)

    def _open_containers(self) -> Containers:
        from .containers.container import Containers

        if not self._containers:
            self._containers = Containers(self._store.locate("images"))
            self._cleanup.callback(self._containers.close)
        return self._containers

    def _work(self, slot: Slot) -> Steps[None]:
        while self.started < self._kept and not self._signals.stop:
            if slot.caller and slot.caller.lacks_worker() and not self._header.checkpoint:
                yield from slot.caller.start_worker()
            self._hand_back_if_late()
            if len(series := self._next_series(slot)) > 1:
                self.started += len(series)
                done, has_begun = yield from slot.run_series(series)
                self.started -= len(series) - done - has_begun
                self._ahead.extendleft(reversed(series[done + has_begun :]))
                if has_begun:
                    yield from self._run(slot, series[done])
            elif self.started < self._kept:
                self._ahead.extendleft(series)
                entry = self._ahead.popleft() if self._ahead else next(self._entries)
                self.started += 1
                if not self._is_cancelled(entry.task):
                    yield from self._run(slot, entry)
        self._writer.flush()
        if not self._header.linger:
            yield from slot.close()

    def _run(self, slot: Slot, entry: Entry) -> Steps[None]:
        succeeded = yield from self._chain.run(slot, entry) if self._chain else slot.run(entry)
        if not succeeded and entry.attempt == self._header.fatal_attempt:
            self._recalled |= not self._is_cancelled(entry.task)
        self._later_starters.add(slot)

    def _next_series(self, slot: Slot) -> list[Entry]:
        """Take the next entries, as far as they are plain calls that may go in a series."""
        if self._chain or not (most := slot.room_in_series()):
            return []
        from .workers.series import MOST_CALLS

        series, ahead, room = list[Entry](), self._ahead, _MOST_SERIES_BYTES
        any_cancelled = self._notices.cancelled
        for _ in range(min(most, MOST_CALLS, self._kept - self.started)):
            entry = ahead.popleft() if ahead else next(self._entries)
            room -= len(entry.spec)
            if (
                room < 0
                or not is_plain(entry.spec)
                or (any_cancelled and self._is_cancelled(entry.task))
            ):
                ahead.appendleft(entry)
                break
            series.append(entry)
        return series

    def _is_cancelled(self, task: int) -> bool:
        return (self._header.array, task) in self._notices.cancelled

    def _end_cancelled_tasks(self) -> None:
        if self._may_be_told:
            self._notices.look_if_due(self._array_size)
        for slot in self._slots if self._notices.cancelled else ():
            if slot.started_at < math.inf and self._is_cancelled(slot.task):
                slot.launcher.cut_short(Ending(Cause.CANCELLED))

    def _hand_back_if_late(self) -> None:
        # Every slot starts its first task whatever the time, so that handing back always ends.
        if self._slot_count <= self.started < self._kept and self._is_late():
            self._kept = self.started
            self._writer.add(log.HandBack(self._kept))

    def _is_late(self) -> bool:
        # A detached run has no driver that would take tasks back after a warning.
        warned = (self._signals.warned or self._signals.stop) and not self._chain
        return bool(warned or self._recalled or self._timetable.is_late(self._earliest_start()))

    def _earliest_start(self) -> float:
        earliest = math.inf
        for slot in self._slots:
            if slot.started_at < earliest:
                earliest = slot.started_at
        return earliest

    def _watch_tasks(self) -> None:
        """Pass on warnings, look out for a stall, and end tasks before the element's own end."""
        signals, now = self._signals, clock.worked()
        earliest = self._earliest_start()
        for number in signals.take_warnings() if signals.warned else ():
            for launcher in self._launchers:
                launcher.warn(number, steps_know=number in signals.relayed)
        signals.keep_witness(needed=now - earliest > _LONG_TASK_SECONDS)
        if now - self._store_pause > earliest and now - self._store_pause > self._store_looked_at:
            self._job.wait_for_store(self._store)  # a task may be waiting for it too
            self._store_looked_at = clock.worked()
        if self._timetable.is_over():
            has_stalled = self._timetable.has_stalled()
            for slot in self._slots:
                is_own_fault = self._chain or not (has_stalled or slot in self._later_starters)
                cause = Cause.TIME if is_own_fault else Cause.LOST
                slot.launcher.cut_short(Ending(cause, 0, "its job was near its own limit"))

    def _do_chores(self, due: float) -> float:
        """Do what is due, and say how long it is until the next thing, or until `due`."""
        writer, now = self._writer, time.monotonic()
        if now >= self._watch_at:
            self._watch_at = now + _WATCH_SECONDS
            self._hand_back_if_late()
            if not self._signals.stop:
                self._watch_tasks()
                self._end_cancelled_tasks()
        output_due = math.inf
        for slot in self._slots:
            slot.tend(stopping=bool(self._signals.stop))
            if now >= slot.output.due:
                slot.output.flush()
            if slot.output.due < output_due:
                output_due = slot.output.due
        writer.flush()
        if now >= writer.sync_due:
            writer.sync()
        writer.pulse_if_silent()
        return min(due - clock.now(), min(output_due, writer.sync_due) - time.monotonic())

    def _stop_tasks(self) -> None:
        """End the running tasks and keep their output. The scheduler's word gives their result."""
        from .stopping import stop_tasks

        for slot in self._slots:
            slot.end_series()
        is_cancelled = partial(self._job.is_cancelled, self._store)
        steps = stop_tasks(
            self._header, self._launchers, self._children, self._signals, is_cancelled
        )
        for resume_at in steps:
            self._children.wait(self._do_chores(resume_at))
        for slot in self._slots:
            slot.output.flush()


def _for_this_node(header: Header, job: OwnJob) -> Header:
    """Return the header with the time that is left, and with as many tasks at once as fit."""
    if header.end_seconds:
        header = header._replace(end_seconds=header.end_seconds - (time.monotonic() - job.began_at))
    if header.whole_node or (header.gpus and header.pack > 1):
        from .capacity import tasks_that_fit

        header = header._replace(pack=tasks_that_fit(header, os.environ))
    return header


def _for_slots(header: Header) -> Header:
    """Return a header without what only its group needs. Equal ones can share warm workers."""
    return header._replace(
        array=0,
        submitted=0,
        budget=Budget(),
        avoid=(),
        end_seconds=None,
        linger=None,
        notices_from=0,
        failure_claims="" if header.scratch is None else header.failure_claims,
    )


def _stand_aside(writer: LogWriter, host: str, job: str, *, is_heard: bool) -> None:
    """Hand back all tasks, and keep this place on the node so that they do not come back to it."""
    stops = {signal.SIGTERM, signal.SIGINT, signal.SIGUSR2}
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    writer.add(log.ElementStart(time.time(), host, job))
    writer.add(log.HandBack(0))
    writer.sync()
    give_up = time.monotonic() + STAND_ASIDE_SECONDS * is_heard
    while time.monotonic() < give_up and not stops & signal.sigpending():
        time.sleep(clock.LONGEST_SLEEP_SECONDS)
    writer.end(0)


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
