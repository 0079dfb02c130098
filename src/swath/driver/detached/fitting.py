"""This module finds a cut of a detached run that the site takes, since nobody mends it later."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from swath.driver.calls import Steps
from swath.driver.pool import Pool
from swath.model.errors import SchedulerBusy, SchedulerError
from swath.model.jobs import Phase
from swath.model.units import format_time
from swath.plan.caps import SiteCaps
from swath.plan.fixed import Cut
from swath.plan.refusals import asks_for_less, is_refusal, was_placed
from swath.sites.base import Site
from swath.state import entries
from swath.state.arrays import Array

_PAUSES_SECONDS = (0.5, 1.0, 2.0, 2.0)  # Slurm first weighs a new job within 3 s


class Fitting:
    """A fitting holds the cut of a run, and makes a more modest one whenever that is refused."""

    def __init__(self, site: Site, make_cut: Callable[[SiteCaps], Cut]) -> None:
        self._site = site
        self._make_cut = make_cut
        self._caps = SiteCaps(site.limits, site.backend.caps)
        self._refusal = ""
        self._said: set[str] = set()
        self.cut = make_cut(self._caps)
        self._check()

    def queue_first(
        self,
        pool: Pool,
        queue: Callable[[], str],
        raise_if_stopped: Callable[[], None],
        *,
        waits: bool,
    ) -> str:
        """Call `queue` until the site takes the run's first array, and return what that does.

        If the run `waits` for another, a scheduler does not yet say whether it could start.
        """
        site = self._site
        while True:
            try:
                job = queue()
            except SchedulerError as error:
                # Several arrays keep to one throttle only if each can wait for the last.
                stays_whole = bool(self.cut.throttle) and not site.limits.chains
                if not self._ask_for_less(str(error), of_element=stays_whole):
                    raise
            else:
                array = next((each for each in pool.arrays.values() if each.job == job), None)
                if not (job and array and self._is_doubtful()) or waits or site.limits.machine:
                    break
                words = pool.calls.wait_for(_remove_if_stuck(pool, array), raise_if_stopped)
                if not words:
                    break
                if not self._ask_for_less(words, of_element=True):
                    raise SchedulerError(f"no task can start, so none stays queued: {words}")
            self._check()
            site.clock.sleep(site.settings.submit_rate)
        self.tell()
        return job

    def tell(self) -> None:
        """Say, once, what the user should know of the cut."""
        notes = [asks_for_less(self._refusal)] * bool(self._refusal) + self.cut.notes
        if self.cut.short_of_time:
            notes.append(
                f"an element gets at most {format_time(self.cut.request.time or 0)}, which is less "
                "than all of its tasks and retries may take. Those that it cuts short will fail."
            )
        for note in (each for each in notes if each not in self._said):
            self._said.add(note)
            self._site.say(note)

    def _is_doubtful(self) -> bool:
        """Say whether the request is worth a look in the queue, which a plain one is spared."""
        request, task = self.cut.request, self.cut.asked.task
        return bool(self._refusal) or request != task or self._caps.known(request).seems_over

    def _check(self) -> None:
        while True:
            try:
                return self._site.backend.check(self.cut.request)
            except SchedulerError as error:
                if not self._ask_for_less(str(error), of_element=True):
                    raise

    def _ask_for_less(self, words: str, *, of_element: bool) -> bool:
        if not self._caps.lower(self.cut.asked, of_element=of_element):
            return False
        self._refusal = self._refusal or words
        self.cut = self._make_cut(self._caps)
        return True


def _remove_if_stuck(pool: Pool, array: Array) -> Steps[str]:
    """Wait for the scheduler's first word on an array. Return that if it will never start."""
    backend = pool.site.backend
    for pause in _PAUSES_SECONDS:
        yield pause
        states = []
        with suppress(SchedulerBusy):
            states = [*(yield partial(backend.states, [array.job]))[array.job].values()]
        if any(map(was_placed, states)):
            break
        if stuck := next(filter(is_refusal, states), None):
            yield partial(backend.cancel, array.job)
            pool.record(entries.Refused(array.number))
            return stuck.words or "the scheduler gave no reason"
        if any(state.words or state.phase is not Phase.PENDING for state in states):
            break
    return ""
