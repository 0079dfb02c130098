"""These errors end in a message for the user, never in a traceback. `say` prints any other."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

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


def say(text: str) -> None:
    with suppress(OSError):  # a lost terminal must not end a run
        print(f"swath: {text}", file=sys.stderr, flush=True)


@contextmanager
def explaining(
    failure: str, caught: type[Exception] = ValueError, raised: type[Exception] = SwathError
) -> Iterator[None]:
    """Turn an error of the `caught` kind into a message: the `failure`, and then its reason."""
    try:
        yield
    except caught as error:
        raise raised(f"{failure}: {getattr(error, 'strerror', None) or error}.") from None


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence that points from an unknown name to the nearest one, or lists them all."""
    from difflib import get_close_matches

    names = sorted(known)
    nearest = get_close_matches(word, names, n=1)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    shown = ", ".join(names[:_MOST_NAMES]) + (", ..." if len(names) > _MOST_NAMES else "")
    return f"Choose from: {shown}." if names else "There are none."
