"""What a new detached run waits for: checked before anything is queued, then put to the backend."""

from collections.abc import Sequence

from swath.driver.detached.tally import Tally
from swath.driver.detached.watch import Watch
from swath.formats.manifest import Gate
from swath.model.errors import SwathError
from swath.model.jobs import Dependency, Fate, Until
from swath.model.units import plural
from swath.plan.fixed import Arrays
from swath.sites.base import Site
from swath.store import journal
from swath.store.history import History
from swath.store.layout import RunName

JOB_PREFIX = "job:"


class Predecessors:
    def __init__(self, site: Site, after: Sequence[str], after_each: str | None) -> None:
        self.cancel_reason = ""  # why nothing can run, if that is known already
        self.jobs: list[str] = []  # live ones that are not swath's
        self._site = site
        self._watch = Watch(site.store, lambda _: site)
        self._whole: list[Tally] = []
        self._partner = self._paired_with(after_each) if after_each is not None else None
        for name in dict.fromkeys(after):
            if name.startswith(JOB_PREFIX):
                self._add_job(name)
            else:
                self._add_run(site.store.find_run(name))
        self._watch.look()
        self._weigh()

    @property
    def partners_cut(self) -> Arrays | None:
        return [each.groups for each in self._partner.submission.intents] if self._partner else None

    @property
    def waits(self) -> list[journal.Wait]:
        return [journal.Wait(tally.submission.run, paired) for tally, paired in self._all]

    @property
    def gates(self) -> list[Gate]:
        return [
            Gate(str(each.run), each.run.logs, each.terms.tasks, paired)
            for each, paired in ((tally.submission, paired) for tally, paired in self._all)
        ]

    def check_count(self, count: int) -> None:
        if self._partner and (theirs := self._partner.submission.terms.tasks) != count:
            raise SwathError(
                f"after_each pairs tasks one to one, but run {self._partner.submission.run} has "
                f"{plural(theirs, 'task')} and this one has {count:,}. "
                "Give both the same count, or use after."
            )

    def refresh(self) -> None:
        """A scheduler may refuse or drop what waits for a job that it has forgotten."""
        self._watch.look()
        for job in list(self.jobs):
            fate = self._site.backend.look_up(job)[1]
            if fate is Fate.SUCCEEDED:
                self.jobs.remove(job)
            elif fate is not Fate.LIVE:
                raise SwathError(f"{JOB_PREFIX}{job} has just ended, with no sign of success.")

    def dependencies(self, arrays: Arrays, position: int) -> list[Dependency]:
        """Of that one among these arrays."""
        after = [Dependency(job, Until.OTHERS_SUCCESS) for job in self.jobs]
        after += (Dependency(job, Until.SUCCESS) for each in self._whole for job in _live(each))
        if not self._partner:
            return after
        theirs, live = self._partner.submission, _live(self._partner)
        paired = arrays == self.partners_cut
        own = {task for group in arrays[position] for task in group}
        for intent in theirs.intents:
            job = theirs.ids.get(intent.array)
            if job in live and any(task in own for group in intent.groups for task in group):
                after.append(Dependency(job, Until.PARTNER if paired else Until.END))
        return after

    @property
    def _all(self) -> list[tuple[Tally, bool]]:
        whole = [(tally, False) for tally in self._whole]
        return [*whole, (self._partner, True)] if self._partner else whole

    def _paired_with(self, name: str) -> Tally:
        run = None if name.startswith(JOB_PREFIX) else self._site.store.find_run(name)
        if not (tally := run and self._follow(run)):
            raise SwathError(
                f"after_each pairs tasks with those of a run of swath submit, and {name} is none. "
                "Use after to wait for all of it."
            )
        return tally

    def _follow(self, run: RunName) -> Tally | None:
        claim = journal.read_claim(self._site.store.volume, run.journal(1))
        if claim and claim.backend != (on := self._site.settings.on):
            raise SwathError(
                f"run {run} is on {claim.backend}, so a run on {on} cannot wait for it. "
                f"Give --on {claim.backend}, or submit this one after: swath wait {run}"
            )
        return self._watch.follow(run, generations=1)

    def _add_run(self, run: RunName) -> None:
        if tally := self._follow(run):
            self._whole.append(tally)
            return
        history = History(self._site.store, run, self._site.clock.time())
        if not history.end:
            raise SwathError(
                f"run {run} is not detached and has not ended, so the scheduler does not have all "
                f"its jobs. Submit this one after: swath wait {run}"
            )
        if not history.went_well:
            self.cancel_reason = f"run {run} did not succeed"

    def _add_job(self, name: str) -> None:
        job, fate = self._site.backend.look_up(name.removeprefix(JOB_PREFIX))
        if fate is Fate.UNKNOWN:
            raise SwathError(
                f"{self._site.settings.on} knows no {name}. If it ended long ago, leave it out."
            )
        if fate is Fate.FAILED:
            self.cancel_reason = f"{name} did not succeed"
        elif fate is Fate.LIVE:
            self.jobs.append(job)

    def _weigh(self) -> None:
        for tally, paired in self._all:
            tasks = range(tally.submission.terms.tasks)
            if all(map(tally.is_unsuccessful, tasks)) if paired else tally.is_unsuccessful(None):
                self.cancel_reason = (
                    f"run {tally.submission.run} did not succeed" if tasks else self.cancel_reason
                )
        waits = [f"after {JOB_PREFIX}{job}" for job in self.jobs] + [
            f"{'after_each' if paired else 'after'} {tally.submission.run}"
            for tally, paired in self._all
            if _live(tally)
        ]
        if waits and not (self.cancel_reason or self._site.limits.chains):
            raise SwathError(
                f"on {self._site.settings.on}, a job cannot wait for another, which "
                f"{waits[0]} needs. Submit this run once swath wait has returned."
            )


def _live(tally: Tally) -> list[str]:
    arrays = {element.array for element in tally.unsettled if element.listed}
    return [job for array, job in tally.submission.ids.items() if array in arrays]
