"""This module says which driver owns a run. It uses no lock, as those fail on shared filesystems.

A driver claims a run by creating its next journal, which only one rival can do, and then keeps a
heartbeat there. A driver that finds a journal after its own has been replaced, and must stop.
One that stops and cannot journal its end leaves an empty file instead, which a full disk takes.

A driver on another host is judged by how long its journal has not grown: as the store's own clock
tells, or as it is seen while watching. The time in a beat never proves a death.
"""

import os
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from enum import Enum
from typing import NamedTuple

from msgspec import structs

from swath.model.errors import StoreError, SwathError
from swath.state.entries import Beat, Claim, Detached, End, Entry
from swath.store import journal, turns
from swath.store.layout import RunName, Store
from swath.store.logs.outputs import OutputReader
from swath.store.logs.reader import Logs
from swath.store.notices import NoticeBoard
from swath.transport.clock import Clock

BEAT_SECONDS = 5.0
_SILENT_SECONDS = 30.0  # watched for this long without a beat, a driver on another host is dead
_SURELY_DEAD_SECONDS = 300.0  # allows for a host that is cut off from the store for a while
UNWRITTEN_CLAIM_SECONDS = 2.0
_RUNS_SEARCHED = 10
_STOPPED = "stopped-"  # and the number of the journal


class Replaced(SwathError):
    """Another driver has taken over the run and its jobs."""


class Life(Enum):
    """This says whether a run has a driver, or needs one."""

    ENDED = "ended"
    LIVE = "live"
    DEAD = "dead"
    DETACHED = "detached"  # it needs no driver, and nobody has yet seen it end
    UNSURE = "unsure"  # the driver is on another host, and has not been silent for long


class DriverStatus(NamedTuple):
    """This is what a quick look at a run's latest journal shows of its driver."""

    life: Life
    journal: int  # the latest one's number, or 0
    claim: Claim | None
    silent_seconds: float | None = 0.0  # None if only watching can tell
    size: int = 0  # of the journal, if its driver is on another host

    @property
    def is_lost(self) -> bool:
        """Say whether its driver is dead, or its journal too damaged to say who that was."""
        return self.life is Life.DEAD or (
            self.life is Life.UNSURE and not (self.claim or self.looks_live)
        )

    @property
    def looks_live(self) -> bool:
        return self.life is Life.LIVE or (
            self.life is Life.UNSURE and (self.silent_seconds or 0) < _SILENT_SECONDS
        )

    @property
    def needs_watching(self) -> bool:
        """Say whether it is too early to call it either live or dead."""
        is_recent = self.silent_seconds is not None and self.looks_live
        return self.life is Life.UNSURE and self.claim is not None and not is_recent


class Lease:
    """A lease is one driver's hold on one run, with its journal and its place in the logs."""

    def __init__(self, store: Store, run: RunName, number: int, claim: Claim) -> None:
        self.store = store
        self.run = run
        self.number = number
        self.salt = claim.salt
        self.journal = journal.Journal(store.volume, run.journal(number))
        self.outputs = OutputReader(store.volume)
        self.logs = Logs(store.volume, run, claim.salt, self.outputs)
        self.notices = NoticeBoard(store.volume, run, claim.salt)

    def mark_stop(self) -> None:
        """Note that the run has no jobs left, and that only its end is missing from the journal."""
        with suppress(StoreError):
            self.store.volume.create(f"{self.run.folder}/{_STOPPED}{self.number}", [])

    def follows_a_stop(self) -> bool:
        """Say whether the run is to be closed and not continued, so that its failures run again."""
        return self.number > 1 and _has_stopped(self.store, self.run, self.number - 1)

    def confirm(self) -> None:
        if self.store.journals(self.run)[-1:] > [self.number]:
            raise Replaced(f"another driver has taken over run {self.run}, so this one stops.")


class DriverWatch:
    """A watch looks at drivers again and again, and so learns how long they have been silent.

    Only its own sleeps count, since a store that keeps it waiting may hold up a driver too.
    """

    def __init__(self, store: Store, clock: Clock, host: str) -> None:
        self._store = store
        self._clock = clock
        self._host = host
        self._slept = 0.0
        # By run: the first look at its journal in its present size, and when that was.
        self._first: dict[RunName, tuple[DriverStatus, float]] = {}

    def sleep(self, seconds: float) -> None:
        began_at = self._clock.now()
        self._clock.sleep(seconds)
        self._slept += self._clock.now() - began_at

    def look(self, run: RunName) -> DriverStatus:
        seen = _glance(self._store, run, self._clock.time(), self._host)
        if seen.life is not Life.UNSURE:
            return seen
        first, since = self._first.setdefault(run, (seen, self._slept))
        if (first.journal, first.size) != (seen.journal, seen.size):
            self._first[run] = seen._replace(silent_seconds=0.0), self._slept
            return seen._replace(life=Life.LIVE)
        if watched := self._slept - since:
            seen = seen._replace(silent_seconds=(first.silent_seconds or 0) + watched)
        return _dead_if_long_silent(seen)

    def settle(self, runs: Iterable[RunName], seconds: float) -> dict[RunName, DriverStatus]:
        """Watch these drivers together. One that gives no sign for that long is dead."""
        seen, give_up = {run: self.look(run) for run in runs}, self._slept + seconds
        while unsure := [run for run, each in seen.items() if each.life is Life.UNSURE]:
            if self._slept >= give_up:
                return seen | {run: seen[run]._replace(life=Life.DEAD) for run in unsure}
            self.sleep(0.5)
            seen |= {run: self.look(run) for run in unsure}
        return seen


def driver_status(store: Store, run: RunName, time: float, host: str) -> DriverStatus:
    return _dead_if_long_silent(_glance(store, run, time, host))


def _dead_if_long_silent(seen: DriverStatus) -> DriverStatus:
    is_dead = (seen.silent_seconds or 0) > _SURELY_DEAD_SECONDS
    return seen._replace(life=Life.DEAD) if is_dead else seen


def _glance(store: Store, run: RunName, time: float, host: str) -> DriverStatus:
    numbers = store.journals(run)
    if not numbers:
        return DriverStatus(Life.DEAD, 0, None)
    number = numbers[-1]
    claim, last = journal.read_claim(store, run, number), journal.read_last(store, run, number)
    if last and isinstance(last[-1], End):
        return DriverStatus(Life.ENDED, number, claim)
    # A second journal without an end may hold a detached run's verdicts, damaged.
    first = last if len(numbers) == 1 else journal.read_last(store, run)
    if first and isinstance(first[-1], Detached):
        return DriverStatus(Life.DETACHED, number, claim)
    if _has_stopped(store, run, number):
        return DriverStatus(Life.DEAD, number, claim)
    if claim and claim.host == host:
        return DriverStatus(Life.LIVE if _is_running(claim) else Life.DEAD, number, claim)
    path, beat = run.journal(number), _last_beat(last)
    size, silent = store.volume.size(path), store.volume.age(path)
    if not (claim or beat):  # nothing there looks live
        silent = max(silent or 0, _SILENT_SECONDS)
    elif silent is None and abs(time - beat) < _SILENT_SECONDS:
        silent = 0.0  # this saves watching, and at worst puts off the finding of a death
    return DriverStatus(Life.UNSURE, number, claim, silent, size)


def claim_run(
    store: Store,
    stem: str,
    claim: Claim,
    clock: Clock,
    say: Callable[[str], None],
    *,
    adopt: bool,
    exclusive: bool,
    copied: Container[str] = (),
) -> Lease:
    """Take over the unfinished run with this stem if `adopt`, or else start a new one.

    If `exclusive`, a run with this stem whose driver lives is an error. Runs whose folders are
    `copied` belong to another store, and are left alone.
    """
    watch = DriverWatch(store, clock, claim.host)
    while True:
        runs = store.runs(stem)
        run, number = store.new_name(stem, runs), 1
        for earlier in reversed(runs[-_RUNS_SEARCHED:]):
            if earlier.folder in copied:
                break
            seen = watch.look(earlier)
            if seen.life is Life.UNSURE and exclusive:
                seen = _await_a_sign(watch, earlier, seen, say)
            if seen.life is Life.LIVE and exclusive:
                raise _refusal(earlier, seen)
            if seen.life is Life.DEAD and adopt:
                run, number = earlier, seen.journal + 1
                break
            if seen.life is Life.DEAD and seen.claim:
                say(f"run {earlier} lost its driver and may still have jobs. This run starts anew.")
        own = _continuing(store, run, claim) if number > 1 else claim
        own = structs.replace(own, turn=turns.take_turn(store, claim.time))
        store.volume.make_folder(run.logs)
        if store.volume.create(run.journal(number), [journal.encode(own)]):
            for inherited in store.journals(run)[:-1]:  # what we build on must survive a power cut
                store.volume.append(run.journal(inherited), [], sync=True)
            return Lease(store, run, number, own)
        clock.sleep(0.1)  # a rival was faster; see what it claimed


def _last_beat(entries: Iterable[Entry]) -> float:
    return max((each.time for each in entries if isinstance(each, Beat | Claim)), default=0)


def _has_stopped(store: Store, run: RunName, number: int) -> bool:
    return f"{_STOPPED}{number}" in store.volume.list(run.folder)


def _continuing(store: Store, run: RunName, claim: Claim) -> Claim:
    claims = (journal.read_claim(store, run, n) for n in store.journals(run))
    first = next(filter(None, claims), claim)
    if first.backend != claim.backend:
        raise SwathError(
            f"run {run} is unfinished and may still have jobs on {first.backend}. "
            f"Take it over with --on {first.backend}, or give a new --name to start beside it "
            "and reuse what it finished."
        )
    return structs.replace(claim, salt=first.salt)


def _await_a_sign(
    watch: DriverWatch, run: RunName, seen: DriverStatus, say: Callable[[str], None]
) -> DriverStatus:
    if seen.claim:
        say(f"run {run} was driven from {seen.claim.host}. Waiting for a sign of that driver.")
    return watch.settle([run], _SILENT_SECONDS if seen.claim else UNWRITTEN_CLAIM_SECONDS)[run]


def _refusal(run: RunName, seen: DriverStatus) -> SwathError:
    driver = f"pid {seen.claim.pid} on {seen.claim.host}" if seen.claim else "another process"
    return SwathError(
        f"run {run} is live: its driver is {driver}. "
        "Wait for it or stop it, or give this run another --name."
    )


def identity_of(pid: int) -> str:
    """Return what tells a living process from any other with its number, if Linux says."""
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        words = file.read().rpartition(b")")[2].decode().split()
        with open("/proc/sys/kernel/random/boot_id") as boot:
            return f"{boot.read(8)}-{words[19]}" if words and words[0] not in "ZX" else ""
    return ""


def _is_running(claim: Claim) -> bool:
    if claim.process:  # which holds even if this host's clock has been set since
        return identity_of(claim.pid) == claim.process
    import psutil

    try:
        process = psutil.Process(claim.pid)
        # A process that is younger than the claim has only been given the same number.
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() <= claim.time + 2
    except psutil.Error:
        return False


def this_host() -> str:
    return os.uname().nodename
