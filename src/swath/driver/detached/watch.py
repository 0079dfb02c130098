"""This module follows detached runs, with a status call or two a look for each scheduler."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

from swath.driver.detached.run import DetachedRun, is_in_doubt, is_listed
from swath.model.errors import StoreError
from swath.model.jobs import Fate, Phase
from swath.sites.base import Site
from swath.state.arrays import Element
from swath.store import detached
from swath.store.history import History
from swath.store.journal import read_claim
from swath.store.layout import RunName, Store

# A failure further up a chain shows later, when the runs between have left the queue.
_GENERATIONS = 20


class Watch:
    """A watch follows some detached runs together with those that they wait for."""

    def __init__(self, store: Store, site_of: Callable[[str], Site]) -> None:
        """Watch runs of one store. `site_of` gives the same site each time for a backend's name."""
        self._store = store
        self._site_of = site_of
        self._runs: dict[RunName, DetachedRun] = {}  # each after those that it waits for
        self._ended_jobs: dict[str, Fate] = {}
        self._is_end_awaited = cache(partial(detached.is_end_awaited, store))

    def follow(self, run: RunName, generations: int = _GENERATIONS) -> DetachedRun | None:
        """Follow a run and that many generations of predecessors. Give None unless detached."""
        if run not in self._runs and (terms := detached.terms_of(self._store, run)):
            if not (claim := read_claim(self._store, run)):
                return None
            site = self._site_of(claim.backend)
            followed = DetachedRun(site, History(self._store, run, site.clock.time()), terms)
            for wait in () if followed.recorded or not generations else terms.waits:
                if predecessor := self.follow(RunName(*wait.run), generations - 1):
                    followed.predecessors.append((predecessor, wait.paired))
            for other in () if followed.recorded or not generations else terms.after_any:
                self.follow(RunName(*other), generations - 1)  # what is stuck there holds this up
            self._runs[run] = followed
        return self._runs.get(run)

    def look(self) -> None:
        """Ask the schedulers and read the logs, changing nothing. It may raise `SchedulerBusy`."""
        self._look_once()
        if any(is_in_doubt(element) for run in self._unrecorded for element in run.unsettled):
            self._look_once()

    def _look_once(self) -> None:
        jobs: defaultdict[Site, list[str]] = defaultdict(list)
        for run in self._unrecorded:
            jobs[run.site] += run.jobs
        states = {site: site.backend.states(ids) for site, ids in jobs.items() if ids}
        for run in self._unrecorded:
            self._look_up_other_jobs(run)
            run.update(states.get(run.site, {}))

    def clear_away(self) -> None:
        """Take from the queue what the last look showed can never run."""
        for run in reversed(self._unrecorded):  # or a follower might be set free
            listed: defaultdict[str, list[Element]] = defaultdict(list)
            for element in filter(is_listed, run.unsettled):
                listed[element.array.job].append(element)
            if run.cancelled and not all(e.cancelled for each in listed.values() for e in each):
                run.site.announce_cancel(run.run, max(run.history.intents))
            for job, elements in listed.items():
                unwanted = [element for element in elements if self._is_unwanted(run, element)]
                if len(unwanted) == len(elements):
                    run.site.backend.cancel(job)
                elif new := [element.index for element in unwanted if not element.cancelled]:
                    run.site.backend.cancel(job, new)
                for element in unwanted:
                    element.cancelled = True

    def record(self) -> None:
        """Close the runs that are over, so that no scheduler need be asked about them again."""
        for run in (each for each in self._unrecorded if each.history.end):
            with suppress(StoreError):  # it may be somebody else's, to read only
                run.site.remove_secrets(run.run, 1)
                run.site.tidy(run.run, keep=())
                if not detached.write_verdicts(self._store, run.run, run.history.closing_entries()):
                    run.history = History(self._store, run.run, run.site.clock.time())
                run.recorded = True

    def guess(self) -> None:
        """Judge what has left the queue at a last look, without waiting for late records."""
        for run in self._unrecorded:
            run.settle(run.site.clock.now(), patient=False)

    def notices(self) -> set[str]:
        """Return why jobs wait, where the user should hear of it."""
        words = set()
        for run in self._unrecorded:
            terms = run.terms
            named = (terms.waits, terms.jobs, terms.after_any, terms.after_any_jobs)
            waits = any(named) or len(run.intents) > 1
            for state in {element.state for element in run.unsettled if not run.cancelled}:
                # Most schedulers show a dependency as a hold.
                if state and state.notable and not (waits and "held" in state.words):
                    words.add(state.words)
        return words

    @property
    def _unrecorded(self) -> list[DetachedRun]:
        return [run for run in self._runs.values() if not run.recorded]

    def _look_up_other_jobs(self, run: DetachedRun) -> None:
        if any(element.start for element in run.unsettled):
            return
        for job in run.terms.jobs:
            fate = self._ended_jobs.get(job) or run.site.backend.look_up(job)[1]
            if fate is not Fate.LIVE:
                self._ended_jobs[job] = fate
            if fate is Fate.FAILED:
                run.cancel_reason = f"job:{job} did not succeed"

    def _is_unwanted(self, run: DetachedRun, element: Element) -> bool:
        phase = element.state and element.state.phase
        if run.cancelled or phase is Phase.BLOCKED:
            return True
        # One that has started cancels its own tasks, and ends at once.
        if phase is not Phase.PENDING or not all(map(run.why_cancelled, element.tasks)):
            return False
        # Where it will leave by itself, let it: PBS removes with a held job all that waits for it.
        return bool(run.cancel_reason) or not self._is_end_awaited(run.run)
