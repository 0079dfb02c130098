"""Follows detached runs and what they wait for, with one status call a look for each scheduler."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from swath.driver.detached.tally import Element, Tally
from swath.model.errors import StoreError
from swath.model.jobs import Fate, Phase
from swath.sites.base import Site
from swath.store import detached
from swath.store.layout import RunName, Store

# A failure further up a chain shows later, when the runs between have left the queue.
_GENERATIONS = 20


class Watch:
    def __init__(self, store: Store, site_of: Callable[[str], Site]) -> None:
        """`site_of` gives the same site each time for a backend's name."""
        self._store = store
        self._site_of = site_of
        self._tallies: dict[RunName, Tally] = {}  # each after those that it waits for
        self._ended_jobs: dict[str, Fate] = {}

    def follow(self, run: RunName, generations: int = _GENERATIONS) -> Tally | None:
        """With that many generations of its predecessors. None unless the run is detached."""
        if run not in self._tallies and (submission := detached.read_submission(self._store, run)):
            tally = Tally(self._site_of(submission.claim.backend), submission)
            for wait in () if tally.recorded or not generations else submission.terms.waits:
                if predecessor := self.follow(RunName(*wait.run), generations - 1):
                    tally.predecessors.append((predecessor, wait.paired))
            self._tallies[run] = tally
        return self._tallies.get(run)

    def look(self) -> None:
        """It changes nothing. Raises `SchedulerBusy` if a scheduler does not answer."""
        jobs: defaultdict[str, list[str]] = defaultdict(list)
        for tally in self._unrecorded:
            jobs[tally.submission.claim.backend] += tally.jobs
        states = {on: self._site_of(on).backend.states(ids) for on, ids in jobs.items() if ids}
        for tally in self._unrecorded:
            self._look_up_other_jobs(tally)
            tally.update(states.get(tally.submission.claim.backend, {}))

    def clear_away(self) -> None:
        """Take from the queue what the last look showed can never run."""
        for tally in reversed(self._unrecorded):  # or a follower might be set free
            listed: defaultdict[int, list[Element]] = defaultdict(list)
            for element in tally.unsettled:
                if element.listed:
                    listed[element.array].append(element)
            for array, elements in listed.items():
                job, backend = tally.submission.ids[array], tally.site.backend
                unwanted = [element for element in elements if _is_unwanted(tally, element)]
                if len(unwanted) == len(elements):
                    backend.cancel(job)
                elif new := [element.index for element in unwanted if not element.removed]:
                    backend.cancel(job, new)
                for element in unwanted:
                    element.removed = True

    def record(self) -> None:
        """Close the runs that are over, so that no scheduler need be asked about them again."""
        for tally in self._unrecorded:
            if not tally.unsettled:
                with suppress(StoreError):  # it may be somebody else's, to read only
                    detached.write_verdicts(self._store, tally.submission, tally.entries())
                    tally.recorded = True
                    tally.site.remove_secrets(tally.submission.run, 1)
                    tally.site.tidy(tally.submission.run, keep=())

    def guess(self) -> None:
        """For a last look: judge what has left the queue, without waiting for late records."""
        for tally in self._unrecorded:
            tally.settle(patient=False)

    def notices(self) -> set[str]:
        """Why jobs wait, where the user should hear of it."""
        words = set()
        for tally in self._unrecorded:
            terms = tally.submission.terms
            waits = terms.waits or terms.jobs or len(tally.submission.intents) > 1
            for state in {element.state for element in tally.unsettled if not tally.cancelled}:
                # Most schedulers show a dependency as a hold.
                if state and state.notable and not (waits and "held" in state.words):
                    words.add(state.words)
        return words

    @property
    def _unrecorded(self) -> list[Tally]:
        return [tally for tally in self._tallies.values() if not tally.recorded]

    def _look_up_other_jobs(self, tally: Tally) -> None:
        if any(element.started for element in tally.unsettled):
            return
        for job in tally.submission.terms.jobs:
            fate = self._ended_jobs.get(job) or tally.site.backend.look_up(job)[1]
            if fate is not Fate.LIVE:
                self._ended_jobs[job] = fate
            if fate is Fate.FAILED:
                tally.cancel_reason = f"job:{job} did not succeed"


def _is_unwanted(tally: Tally, element: Element) -> bool:
    phase = element.state and element.state.phase
    if tally.cancelled or phase is Phase.BLOCKED:
        return True
    # One that has started cancels its own tasks, and ends at once.
    return phase is Phase.PENDING and all(map(tally.why_cancelled, element.tasks))
