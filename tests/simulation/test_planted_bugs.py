"""The simulation must notice when the driver is broken on purpose."""

import pytest

from swath.driver.jobs import Jobs
from swath.plan.arrays import Element
from swath.plan.room import Room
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

    def measure_accepted(self, settings, limits, arrays=()):
        measure(self, settings, limits, [array for array in arrays if array.accepted])

    monkeypatch.setattr(Room, "__init__", measure_accepted)


def the_scheduler_is_always_believed(monkeypatch):
    monkeypatch.setattr(Jobs, "make_sure_of", lambda self, dead: True)


@pytest.mark.parametrize(
    ("bug", "complaint"),
    [
        (intent_is_not_synced, "submitted again after its success"),
        (late_records_are_not_awaited, "submitted again after its success"),
        (unclear_submissions_take_no_room, "is exceeded"),
        (the_scheduler_is_always_believed, "max_jobs is exceeded|twice at once|in the queue"),
    ],
)
def test_a_planted_bug_is_caught(bug, complaint, monkeypatch):
    bug(monkeypatch)
    with pytest.raises(AssertionError, match=complaint):
        for seed in SEEDS:
            Trial(draw(seed), seed).run()
