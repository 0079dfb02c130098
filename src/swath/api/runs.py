"""This module looks at, waits for and cancels the runs in a store, whoever started them."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from functools import cache
from shlex import quote

from msgspec import structs

from swath.api.places import open_place
from swath.api.session import cancel_jobs, open_site
from swath.driver.detached.dependencies import JOB_PREFIX
from swath.driver.detached.watch import Watch
from swath.model.configuration import Configuration
from swath.model.errors import SchedulerBusy, SchedulerError, SwathError, say
from swath.model.jobs import Fate, Phase
from swath.model.policy import Policy, pause_at
from swath.report.selection import Selection
from swath.report.text import task_name
from swath.report.verdicts import progress_of_all
from swath.report.watching import Offer
from swath.sites.base import Site
from swath.state import entries
from swath.state.progress import Progress
from swath.state.tasks import OPEN
from swath.store import detached, journal, leases, overview
from swath.store.history import History, TaskRow, latest_run
from swath.store.layout import RunName
from swath.store.leases import DriverWatch, Life
from swath.store.saved_history import current_history
from swath.transport.clock import Clock

_DRIVER_SECONDS = 150.0  # for a driver to cancel its own jobs
_SIGN_SECONDS = 2 * leases.BEAT_SECONDS + 1  # that `status` waits for a driver that it doubts
_QUEUE_SECONDS = 150.0  # for cancelled jobs to leave the queue


class Runs:
    """This gives the runs of one store to someone who does not drive them."""

    def __init__(self, configuration: Configuration, site: Site | None = None) -> None:
        """Open the store. A `site` saves asking its scheduler for its limits again."""
        self.store = site.store if site else open_place(configuration).store
        self.configuration = configuration
        self._clock = Clock()
        self._sites = {site.settings.on: site} if site else {}
        self._say_once = cache(say)

    def find(self, name: str | None) -> RunName:
        return latest_run(self.store) if name is None else self.store.find_run(name)

    def history(self, run: RunName) -> History:
        """Replay a run. For a detached one, also ask the scheduler what died or never started."""
        if self._driver_status(run).life is Life.DETACHED:
            try:
                watch = Watch(self.store, self._site)
                followed = watch.follow(run)
                watch.look()
                watch.record()
                watch.guess()
                return followed.history if followed else self._read(run)
            except (SchedulerBusy, SchedulerError) as error:
                say(f"only the logs could be asked, so a job may have ended unseen: {error}")
        return self._read(run)

    def reader(self, runs: Sequence[RunName]) -> overview.Reader:
        """Return a `history` for these runs that also makes sure whether their drivers live."""
        settled = cache(lambda: self._settle_drivers(runs))

        def read(run: RunName) -> History:
            is_live = self._driver_status(run).looks_live
            history = (
                current_history(self.store, run, self._clock.time())
                if is_live
                else self.history(run)
            )
            if history.driver_status.needs_watching:
                if overview.was_silent(history.driver_status):
                    history.driver_status = history.driver_status._replace(life=Life.DEAD)
                elif seen := settled().get(run):
                    history = self.history(run)  # it may have ended meanwhile
                    history.driver_status = seen
            return history

        return read

    def notice_endings(self) -> None:
        """Close the detached runs that are over, since each is open until someone has looked."""
        for run in self.store.runs():
            if self._driver_status(run).life is Life.DETACHED:
                self.history(run)

    def wait(
        self,
        runs: Sequence[RunName],
        jobs: Sequence[str] = (),
        timeout: float | None = None,
        offer: Offer | None = None,
    ) -> tuple[list[History], dict[str, Fate]]:
        """Wait for runs, and for `jobs` that are not swath's. It may raise `TimeoutError`."""
        clock, watch = self._clock, Watch(self.store, self._site)
        drivers = DriverWatch(self.store, clock, leases.this_host())
        began_at = clock.now()
        give_up = math.inf if timeout is None else began_at + timeout
        fates = {job: self._first_fate(job) for job in jobs}
        ended = {
            run: self._read(run) for run in runs if self._driver_status(run).life is Life.ENDED
        }

        def now_of(run: RunName) -> History:
            return followed.history if (followed := watch.follow(run)) else self._read(run)

        def take_stock() -> Progress:
            return progress_of_all([ended[run] if run in ended else now_of(run) for run in runs])

        while True:
            try:
                open_runs = {run: watch.follow(run) for run in runs if run not in ended}
                watch.look()
                watch.clear_away()
                watch.record()
                for run, followed in open_runs.items():
                    if followed.history.end if followed else _driver_has_ended(drivers, run):
                        ended[run] = now_of(run)
                for job in [job for job, fate in fates.items() if fate is Fate.LIVE]:
                    fates[job] = self._fate(job)
                for words in watch.notices():
                    self._say_once(f"jobs are waiting, and the scheduler says: {words}")
                if offer and runs:
                    offer(take_stock)
            except SchedulerBusy as error:
                self._say_once(f"waiting for the scheduler to answer: {error}")
            left = [str(run) for run in runs if run not in ended]
            left += (JOB_PREFIX + job for job, fate in fates.items() if fate is Fate.LIVE)
            if not left:
                return [ended[run] for run in runs], fates
            if clock.now() >= give_up:
                raise TimeoutError(f"still not over: {', '.join(left)}")
            drivers.sleep(min(self._pause(clock.now() - began_at), give_up - clock.now()))

    def cancel(self, run: RunName) -> list[History]:
        """End a run and its followers. Return those that were open, once their jobs are gone."""
        open_runs = [
            each
            for each in (*detached.followers(self.store, run), run)
            if self._driver_status(each).life is not Life.ENDED
        ]
        for each in open_runs:
            self._refuse_if_out_of_reach(each)
        for each in open_runs:
            detached.ask_to_cancel(self.store, each, self._driver_status(each).journal)
        if run in open_runs:
            self._stop_driver(run)
        try:
            histories, _ = self.wait(open_runs[::-1], timeout=_QUEUE_SECONDS)
        except TimeoutError as error:
            raise SwathError(f"jobs have not left the queue, so cancel again; {error}.") from None
        return histories

    def cancel_tasks(self, run: RunName, selections: Sequence[Selection]) -> list[TaskRow]:
        """Have a run's driver end the task that each selection names, and say how they stand."""
        history = self.reader([run])(run)
        rows = dict.fromkeys(_the_task(history, each) for each in selections)
        unfinished = [row.task for row in rows if row.state in OPEN]
        driver = history.driver_status.journal
        give_up = self._clock.now() + _DRIVER_SECONDS
        if unfinished:
            _require_driver(run, history.driver_status)
        try:
            detached.ask_to_cancel_tasks(self.store, run, driver, unfinished)
            while any(history.row(task).state in OPEN for task in unfinished):
                if self._clock.now() > give_up:
                    raise SwathError(f"the driver of run {run} does not answer. Try again.")
                self._clock.sleep(max(0.2, self.store.volume.pace_seconds))
                unheard = detached.asked_of(self.store, run, driver).tasks
                if not (unheard and self._driver_status(run).looks_live):
                    history = self._read(run)
                    if not history.end:
                        _require_driver(run, history.driver_status)
        finally:
            detached.forget_asking(self.store, run, driver, unfinished)
        return [history.row(row.task) for row in rows]

    def _read(self, run: RunName) -> History:
        return History(self.store, run, self._clock.time())

    def _settle_drivers(self, runs: Sequence[RunName]) -> dict[RunName, leases.DriverStatus]:
        watch = DriverWatch(self.store, self._clock, leases.this_host())
        looks = zip(runs, map(watch.look, runs), strict=True)
        doubted = [r for r, seen in looks if seen.needs_watching and not overview.was_silent(seen)]
        if doubted:
            more = f" and {len(doubted) - 1:,} more" * (len(doubted) > 1)
            self._say_once(f"waiting a moment for a sign of the driver of run {doubted[0]}{more}.")
        settled = watch.settle(doubted, _SIGN_SECONDS)
        for seen in (each for each in settled.values() if each.life is Life.DEAD):
            overview.note_silence(seen)
        return settled

    def _refuse_if_out_of_reach(self, run: RunName) -> None:
        followed = Watch(self.store, self._site).follow(run, generations=0)
        if not (followed and followed.jobs):
            return
        with suppress(SchedulerBusy):
            states = followed.site.backend.states(followed.jobs)
            for state in {state for listed in states.values() for state in listed.values()}:
                if state.phase is Phase.UNREACHABLE:
                    raise SwathError(f"run {run} cannot be cancelled from here: {state.words}.")

    def _stop_driver(self, run: RunName) -> None:
        """Ask a live driver to stop at its next heartbeat, or take the place of a dead one."""
        give_up = self._clock.now() + _DRIVER_SECONDS
        watch = DriverWatch(self.store, self._clock, leases.this_host())
        while (seen := watch.look(run)).life not in (Life.ENDED, Life.DETACHED):
            if seen.looks_live and self._clock.now() < give_up:
                detached.ask_to_cancel(self.store, run, seen.journal)
                self._say_once(f"asking the driver of run {run} to stop.")
                watch.sleep(0.2)
            elif not (claim := seen.claim or journal.read_claim(self.store, run)):
                raise SwathError(
                    f"run {run} never began or has a damaged journal, so no job of it is known."
                )
            elif self._take_over(run, seen.journal + 1, claim):
                return

    def _take_over(self, run: RunName, number: int, earlier: entries.Claim) -> bool:
        site = self._site(earlier.backend)
        own = structs.replace(
            earlier,
            time=self._clock.time(),
            host=leases.this_host(),
            pid=os.getpid(),
            process=leases.identity_of(os.getpid()),
        )
        if not self.store.volume.create(run.journal(number), [journal.encode(own)]):
            return False
        cancel_jobs(site, leases.Lease(self.store, run, number, own))
        return True

    def _first_fate(self, job: str) -> Fate:
        if (fate := self._fate(job)) is Fate.UNKNOWN:
            on = self._site(self.configuration.settings.on).settings.on
            raise SwathError(f"{on} knows no {JOB_PREFIX}{job}. It may have ended long ago.")
        return fate

    def _fate(self, job: str) -> Fate:
        return self._site(self.configuration.settings.on).backend.look_up(job)[1]

    def _pause(self, age: float) -> float:
        pauses = (
            site.settings.poll or pause_at(age, site.policy.wait_pause)
            for site in self._sites.values()
        )
        # With no scheduler to ask, a look is as cheap as it is on this machine.
        least = pause_at(age, Policy().without_queue().wait_pause)
        return max(least, self.store.volume.pace_seconds, *pauses)

    def _site(self, on: str) -> Site:
        if on not in self._sites:
            configuration = copy(self.configuration)
            configuration.settings = configuration.settings.replace(on=on)
            self._sites[on] = open_site(configuration, self.store)
        return self._sites[on]

    def _driver_status(self, run: RunName) -> leases.DriverStatus:
        return leases.driver_status(self.store, run, self._clock.time(), leases.this_host())


def _the_task(history: History, selection: Selection) -> TaskRow:
    selection.check(history)
    # A driver that took the run over may have given the name to another task, which is the later.
    rows = sorted(filter(selection.has, history.tasks()), key=lambda row: row.state in OPEN)
    by_name = {task_name(row.process, row.source_index): row for row in rows}
    if len(by_name) > 1:
        raise SwathError(
            f"several processes of run {history.run} have a task {selection.source_index}. "
            f"Name the one to cancel, as in --task {quote(list(by_name)[-1])}"
        )
    return rows[-1]


def _require_driver(run: RunName, seen: leases.DriverStatus) -> None:
    if not seen.looks_live:
        why = "is detached" if seen.life is Life.DETACHED else "has lost its driver"
        raise SwathError(
            f"run {run} {why}, and only a driver can cancel single tasks. "
            f"Cancel all of it with: swath cancel {run}"
        )


def _driver_has_ended(drivers: DriverWatch, run: RunName) -> bool:
    seen = drivers.look(run)
    if seen.is_lost and not seen.claim:  # a new driver may be about to write it
        drivers.sleep(leases.UNWRITTEN_CLAIM_SECONDS)
    if seen.is_lost and drivers.look(run).is_lost:  # it may just have ended
        raise SwathError(
            f"run {run} has lost its driver, so it will never end. Run its command again to "
            f"take it over (map: with --resume), or end it with: swath cancel {run}"
        )
    return seen.life is Life.ENDED
