"""This module says why an element died, in the words of the scheduler and the job script."""

import re
from collections.abc import Iterable

from swath.model.jobs import ElementState, Phase
from swath.sites.base import Site
from swath.state.arrays import Element

_LINES_OF_REASON = 8


def cause_of_death(
    site: Site, element: Element, state: ElementState | None, output: str
) -> ElementState:
    """Explain a death from the scheduler's last `state`, and its `output` on the element's host."""
    start = element.start
    state = state or ElementState(Phase.ENDED, "it vanished from the scheduler")
    if not start or not element.begun:
        if not (start or output or state.lasting):
            output = site.silence_hint
        lines = [*state.words.splitlines(), *output.splitlines()[-_LINES_OF_REASON:]]
        words = "\n  ".join(_distinct(lines))
        return ElementState(state.phase, words, state.cause)
    state = site.backend.explain(state, start.job, output)
    own_words = re.findall(rf"^swath: job {re.escape(start.job)} (.*)", output, re.MULTILINE)
    return ElementState(state.phase, "; ".join([state.words, *own_words]), state.cause)


def _distinct(lines: Iterable[str]) -> list[str]:
    """Drop repeats, since every element says the same but for its id and host."""
    alike = {re.sub(r"^swath: job \S+|\d+", "", line): line for line in map(str.strip, lines)}
    return list(alike.values())
