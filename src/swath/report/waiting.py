"""The progress of runs, for one who waits for them and does not drive them."""

from collections import Counter
from collections.abc import Sequence

from swath.driver.detached.tally import Tally
from swath.driver.progress import Progress
from swath.formats.causes import Cause
from swath.model.jobs import Phase
from swath.store.history import History


def progress_of(runs: Sequence[Tally | History]) -> Progress:
    """One run has a row for each process. Several have a row each."""
    each = [_of_tally(run) if isinstance(run, Tally) else _of_history(run) for run in runs]
    if len(each) == 1:
        return each[0]
    return Progress(
        f"{each[0].run} and {len(each) - 1:,} more",
        {one.run: sum(one.counts.values(), Counter[str]()) for one in each},
        {one.run for one in each if one.growing},
        sum((one.waits for one in each), Counter[str]()),
    )


def _of_tally(tally: Tally) -> Progress:
    causes = Counter(verdict.result.cause for verdict in tally.verdicts.values())
    done, cancelled = causes[None], causes[Cause.CANCELLED]
    running = sum(len(element.running) for element in tally.unsettled if element.listed)
    counts = Counter(done=done, failed=causes.total() - done - cancelled, running=running)
    counts["queued"] = max(0, tally.submission.terms.tasks - causes.total() - running)
    states = (element.state for element in tally.unsettled)
    waits = Counter(
        state.words
        for state in states
        if state and state.words and state.phase in (Phase.PENDING, Phase.BLOCKED)
    )
    processes = {intent.process: counts for intent in tally.submission.intents}
    return Progress(str(tally.submission.run), processes, set(), waits)


def _of_history(history: History) -> Progress:
    """Only its driver knows why its jobs wait, and whether more tasks will come."""
    counts = {
        process: Counter({state.word: count for state, count in by_state.items()})
        for process, by_state in history.counts().items()
    }
    return Progress(str(history.run), counts, set() if history.end else set(counts), Counter())
