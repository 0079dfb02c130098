"""This module checks what a new detached run waits for, and puts that to the backend."""

from collections.abc import Sequence

from swath.driver.detached.run import DetachedRun, is_in_doubt, is_listed
from swath.driver.detached.watch import Watch
from swath.formats.manifest import Gate
from swath.model.errors import SwathError
from swath.model.jobs import Dependency, Fate, Until
from swath.model.units import plural
from swath.plan.fixed import Arrays
from swath.sites.base import Site
from swath.state import entries
from swath.store import journal
from swath.store.history import History
from swath.store.layout import RunName

JOB_PREFIX = "job:"


class Predecessors:
    """These are the runs and jobs that a new detached run waits for."""

    def __init__(
        self,
        site: Site,
        after: Sequence[str],
        after_each: str | None,
        after_any: Sequence[str] = (),
    ) -> None:
        self.cancel_reason = ""  # why nothing can run, if that is known already
        self.jobs: list[str] = []  # live ones that are not swath's
        self.jobs_to_end: list[str] = []  # likewise, but they need not succeed
        self.runs_to_end: list[DetachedRun] = []
        self._site = site
        self._watch = Watch(site.store, lambda _: site)
        self._runs: list[tuple[DetachedRun, bool]] = []  # each with whether it is paired
        self._partner = partner = self._paired_with(after_each) if after_each is not None else None
        for names, must_succeed in ((after, True), (after_any, False)):
            for name in dict.fromkeys(names):
                if name.startswith(JOB_PREFIX):
                    self._add_job(name, must_succeed)
                else:
                    self._add_run(site.store.find_run(name), must_succeed)
        if partner:
            self._runs.append((partner, True))
        self.partners_cut = [each.groups for each in partner.intents] if partner else None
        self.waits = [entries.Wait(other.run, paired) for other, paired in self._runs]
        self.gates = [
            Gate(str(other.run), other.run.logs, other.terms.tasks, paired)
            for other, paired in self._runs
        ]
        self._watch.look()
        self._weigh()

    def check_count(self, count: int) -> None:
        if self._partner and (theirs := self._partner.terms.tasks) != count:
            raise SwathError(
                f"after_each pairs tasks one to one, but run {self._partner.run} has "
                f"{plural(theirs, 'task')} and this one has {count:,}. "
                "Give both the same count, or use after."
            )

    def refresh(self) -> None:
        """Look again, since a scheduler may refuse what waits for a job that it has forgotten."""
        self._watch.look()
        for job in list(self.jobs):
            fate = self._site.backend.look_up(job)[1]
            if fate is Fate.SUCCEEDED:
                self.jobs.remove(job)
            elif fate is not Fate.LIVE:
                raise SwathError(f"{JOB_PREFIX}{job} has just ended, with no sign of success.")
        look_up = self._site.backend.look_up
        self.jobs_to_end = [job for job in self.jobs_to_end if look_up(job)[1] is Fate.LIVE]

    def dependencies(self, arrays: Arrays, position: int) -> list[Dependency]:
        """Return the jobs that `arrays[position]` must wait for."""
        after = [Dependency(job, Until.OTHERS_SUCCESS) for job in self.jobs]
        for other, paired in self._runs:
            if not paired:
                after += (Dependency(job, Until.SUCCESS) for job in _live_jobs(other))
        ending = [*self.jobs_to_end, *(job for run in self.runs_to_end for job in _live_jobs(run))]
        named = {each.job for each in after}  # a success is an end too
        after += (Dependency(job, Until.END) for job in dict.fromkeys(ending) if job not in named)
        if not self._partner:
            return after
        live = _live_jobs(self._partner)
        until = Until.PARTNER if arrays == self.partners_cut else Until.END
        own = {task for group in arrays[position] for task in group}
        for intent in self._partner.intents:
            job = self._partner.history.jobs.get(intent.array)
            if (
                job in live
                and job not in ending
                and any(task in own for group in intent.groups for task in group)
            ):
                after.append(Dependency(job, until))
        return after

    def _paired_with(self, name: str) -> DetachedRun:
        run = None if name.startswith(JOB_PREFIX) else self._site.store.find_run(name)
        if not (other := run and self._follow(run)):
            raise SwathError(
                f"after_each pairs tasks with those of a run of swath submit, and {name} is none. "
                "Use after to wait for all of it."
            )
        return other

    def _follow(self, run: RunName) -> DetachedRun | None:
        claim = journal.read_claim(self._site.store, run)
        if claim and claim.backend != (on := self._site.settings.on):
            raise SwathError(
                f"run {run} is on {claim.backend}, so a run on {on} cannot wait for it. "
                f"Give --on {claim.backend}, or submit this one after: swath wait {run}"
            )
        return self._watch.follow(run, generations=1)

    def _add_run(self, run: RunName, must_succeed: bool) -> None:
        if other := self._follow(run):
            if must_succeed:
                self._runs.append((other, False))
            else:
                self.runs_to_end.append(other)
            return
        history = History(self._site.store, run, self._site.clock.time())
        if not history.end:
            raise SwathError(
                f"run {run} is not detached and has not ended, so the scheduler does not have all "
                f"its jobs. Submit this one after: swath wait {run}"
            )
        if must_succeed and not history.went_well:
            self.cancel_reason = f"run {run} did not succeed"

    def _add_job(self, name: str, must_succeed: bool) -> None:
        job, fate = self._site.backend.look_up(name.removeprefix(JOB_PREFIX))
        if fate is Fate.UNKNOWN:
            raise SwathError(
                f"{self._site.settings.on} knows no {name}. If it ended long ago, leave it out."
            )
        if fate is Fate.FAILED and must_succeed:
            self.cancel_reason = f"{name} did not succeed"
        elif fate is Fate.LIVE:
            (self.jobs if must_succeed else self.jobs_to_end).append(job)

    def _weigh(self) -> None:
        for other, paired in self._runs:
            tasks = range(other.terms.tasks)
            if all(map(other.is_unsuccessful, tasks)) if paired else other.is_unsuccessful(None):
                self.cancel_reason = (
                    f"run {other.run} did not succeed" if tasks else self.cancel_reason
                )
        waits = [f"after {JOB_PREFIX}{job}" for job in self.jobs] + [
            f"{'after_each' if paired else 'after'} {other.run}"
            for other, paired in self._runs
            if _live_jobs(other)
        ]
        waits += (f"after_any {JOB_PREFIX}{job}" for job in self.jobs_to_end)
        waits += (f"after_any {other.run}" for other in self.runs_to_end if _live_jobs(other))
        if waits and not (self.cancel_reason or self._site.limits.chains):
            raise SwathError(
                f"on {self._site.settings.on}, a job cannot wait for another, which "
                f"{waits[0]} needs. Submit this run once swath wait has returned."
            )


def _live_jobs(run: DetachedRun) -> list[str]:
    """Return the ids of a run's arrays. One counts as gone only if a second answer agrees."""
    live = {each.array.job for each in run.unsettled if is_listed(each) or is_in_doubt(each)}
    return [job for job in run.jobs if job in live]
