"""This module gives the progress of runs, for one who waits for them and does not drive them."""

from collections import Counter
from collections.abc import Sequence

from swath.state.progress import Progress, progress_of
from swath.store.history import History


def progress_of_all(runs: Sequence[History]) -> Progress:
    """Give one run a row for each process, or several runs a row each."""
    each = list(map(_progress, runs))
    if len(each) == 1:
        return each[0]
    return Progress(
        f"{each[0].run} and {len(each) - 1:,} more",
        {one.run: sum(one.counts.values(), Counter[str]()) for one in each},
        {one.run for one in each if one.growing},
        sum((one.waits for one in each), Counter[str]()),
    )


def _progress(history: History) -> Progress:
    # Only its driver knows whether more tasks will come.
    may_grow = not (history.end or history.run_state.terms)
    return progress_of(history.run_state, str(history.run), lambda _: may_grow)
