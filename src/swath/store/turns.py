"""This module puts runs in order and gives their ages, although hosts' clocks differ.

A claim's turn is its time, unless an earlier claim came from a clock that is ahead. The name of an
empty file holds the highest turn so far, so that a new driver need not read every claim.
"""

import re
from contextlib import suppress

from swath.model.errors import StoreError
from swath.state.entries import Beat, Claim, Detached, End
from swath.store import detached, journal
from swath.store.layout import RunName, Store

_MARK = re.compile(r"turn-(\d+)")  # in milliseconds


def turn_of(claim: Claim | None) -> float:
    return max(claim.time, claim.turn) if claim else 0.0


def latest_turn(store: Store, run: RunName) -> float:
    """Return the turn of a run's last driver."""
    numbers = store.journals(run)
    return turn_of(journal.read_claim(store, run, numbers[-1]) if numbers else None)


def take_turn(store: Store, time: float) -> float:
    """Return a turn that is after all earlier ones. Rivals may get the same."""
    marks = [mark for name in store.volume.list("") if (mark := _MARK.fullmatch(name))]
    earlier = [int(mark[1]) / 1000 for mark in marks]
    if not (earlier := earlier or [latest_turn(store, run) for run in store.runs()]):
        return time  # the next driver finds this in the only claim
    turn = max(time, max(earlier) + 0.002)
    store.volume.create(f"turn-{int(turn * 1000)}", [])
    for mark in marks:
        with suppress(StoreError):  # some buckets let nothing be removed
            store.volume.remove(mark[0])
    return turn


def ended_ago(store: Store, run: RunName, time: float) -> float:
    """Return how long ago a run gave its last sign of life.

    Only if the store has no clock of its own is the time in the journal set against `time`.
    """
    if not (numbers := store.journals(run)):
        return time
    paths = [run.journal(numbers[-1])]
    if detached.terms_of(store, run):  # its verdicts are only as old as the first look at them
        paths = [run.journal(1), *(f"{run.logs}/{name}" for name in store.volume.list(run.logs))]
    if ages := [age for path in paths if (age := store.volume.age(path)) is not None]:
        return min(ages)
    last = journal.read_last(store, run, numbers[-1])
    timed = (each.time for each in last if isinstance(each, End | Detached | Beat | Claim))
    return time - max(timed, default=0.0)
