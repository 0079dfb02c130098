"""These errors end in a message for the user, never in a traceback."""

from collections.abc import Iterable

_MOST_NAMES = 40


class SwathError(Exception):
    """The call, the configuration or the input is wrong, or the run cannot go on."""


class StoreError(SwathError):
    """The store cannot be read or written."""


class SchedulerError(SwathError):
    """The scheduler has refused for good: asking again would get the same answer."""


class SchedulerBusy(SwathError):
    """The scheduler has refused for now. Nothing happened, and the same request may work later."""


class SchedulerUnclear(SchedulerBusy):
    """No clear answer came, so the request may or may not have taken effect."""


class ReaderGone(Exception):
    """Nobody reads standard output any more, as after `| head`. The command ends in silence."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence that points from an unknown name to the nearest one, or lists them all."""
    from difflib import get_close_matches

    names = sorted(known)
    nearest = get_close_matches(word, names, n=1)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    shown = ", ".join(names[:_MOST_NAMES]) + (", ..." if len(names) > _MOST_NAMES else "")
    return f"Choose from: {shown}." if names else "There are none."
