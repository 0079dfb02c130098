"""The simulation must notice when the driver is broken on purpose."""

import re

import pytest

from swath.driver import pool
from swath.plan.room import Room
from swath.state.arrays import Element
from swath.state.entries import Refused
from swath.store.journal import Journal
from tests.simulation.scenario import draw
from tests.simulation.trial import Trial

SEEDS = range(300)


def intent_is_not_synced(monkeypatch):
    flush = Journal.flush
    monkeypatch.setattr(Journal, "flush", lambda self, sync=False: flush(self))


def late_records_are_not_awaited(monkeypatch):
    dead_at = Element.dead_at
    monkeypatch.setattr(Element, "dead_at", lambda self, policy, _: dead_at(self, policy, 0))


def unclear_submissions_take_no_room(monkeypatch):
    measure = Room.__init__

    def measure_accepted(self, settings, limits, arrays=(), pool=""):
        measure(self, settings, limits, [array for array in arrays if array.job], pool)

    monkeypatch.setattr(Room, "__init__", measure_accepted)


def the_scheduler_is_always_believed(monkeypatch):
    monkeypatch.setattr(pool, "_may_live_on", lambda element: False)


def a_refusal_is_not_journalled(monkeypatch):
    add = Journal.add
    monkeypatch.setattr(
        Journal, "add", lambda self, entry: isinstance(entry, Refused) or add(self, entry)
    )


@pytest.mark.parametrize(
    ("bug", "complaint"),
    [
        (intent_is_not_synced, "submitted again after its success"),
        (late_records_are_not_awaited, "submitted again after its success"),
        (unclear_submissions_take_no_room, "is exceeded"),
        (the_scheduler_is_always_believed, "max_jobs is exceeded|twice at once|in the queue"),
        (a_refusal_is_not_journalled, "a replay"),
    ],
)
def test_a_planted_bug_is_caught(bug, complaint, monkeypatch):
    bug(monkeypatch)
    assert any(re.search(complaint, complaint_of(seed)) for seed in SEEDS)


def complaint_of(seed):
    try:
        Trial(draw(seed), seed).run()
    except AssertionError as error:
        return str(error)
    return ""
