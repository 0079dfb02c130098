"""The simulation must notice when the driver is broken on purpose."""

import re

import pytest
from msgspec import structs

from swath.driver import pool
from swath.driver.detached.dependencies import Predecessors
from swath.formats.manifest import Header
from swath.model.jobs import Caps
from swath.plan import hosts, silence
from swath.plan.caps import SiteCaps
from swath.plan.room import Room
from swath.sites import script
from swath.state import blame
from swath.state.arrays import Element
from swath.state.entries import Refused
from swath.state.hosts import Standing
from swath.store.journal import Journal
from tests.simulation import test_bad_nodes, test_sites
from tests.simulation.bad_nodes import TROUBLES, Load, cost_of
from tests.simulation.commands import Commands
from tests.simulation.scenario import draw
from tests.simulation.trial import Trial
from tests.simulation.world import EPOCH

SEEDS = range(300)


def intent_is_not_synced(monkeypatch):
    flush = Journal.flush
    monkeypatch.setattr(Journal, "flush", lambda self, sync=False: flush(self))


def late_records_are_not_awaited(monkeypatch):
    dead_at = Element.dead_at
    monkeypatch.setattr(Element, "dead_at", lambda self, policy, _: dead_at(self, policy, 0))


def unclear_submissions_take_no_room(monkeypatch):
    measure = Room.__init__

    def measure_accepted(self, settings, limits, arrays=(), *rest, **named):
        measure(self, settings, limits, [array for array in arrays if array.job], *rest, **named)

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


def a_bad_host_gives_nothing_back(monkeypatch):
    settle = hosts.HostReview._settle

    def keep(self, record, is_final):
        if record.standing is Standing.BAD:
            self._state.blame.settle_doubts(list(record.doubts), give_back=False)
        settle(self, record, is_final)

    monkeypatch.setattr(hosts.HostReview, "_settle", keep)
    cost_of(TROUBLES["fails every task at once"], Load(200, 100), can_avoid=True)


def every_streak_is_beyond_chance(monkeypatch):
    monkeypatch.setattr(hosts, "chance_of_streak", lambda *_: 0)
    test_bad_nodes.test_a_command_that_is_flaky_everywhere_blames_no_node(0.3, 2, True)


def a_suspended_element_is_taken_for_hung(monkeypatch):
    observe = Element.observe

    def overlook(self, state, *rest):
        observe(self, state and structs.replace(state, suspended=False), *rest)

    monkeypatch.setattr(Element, "observe", overlook)
    test_bad_nodes.test_a_suspension_costs_no_task_anything(1, None)


def a_stall_is_taken_for_hung_hosts(monkeypatch):
    monkeypatch.setattr(silence.Silence, "_all_are_quiet", lambda *_: False)
    test_bad_nodes.test_a_stall_of_all_nodes_costs_no_task_anything(2, False)


def checkpoints_count_for_nothing(monkeypatch):
    monkeypatch.setattr(blame, "_CUT_OFF", ())
    test_sites.a_day_in_a_queue_of_four_hours().run()


def readable_limits_are_ignored(monkeypatch):
    monkeypatch.setattr(SiteCaps, "known", lambda *_: Caps())
    monkeypatch.setattr(Commands, "check", lambda *_: None)
    test_sites.test_grouping_never_outgrows_a_limit_that_each_task_fits({"is_readable": True})


def a_whole_node_is_always_filled(monkeypatch):
    monkeypatch.setattr(script, "Header", lambda **fields: Header(**fields | {"most_at_once": 0}))
    test_sites.whole_nodes_under_max_running()


def after_any_waits_for_nothing(monkeypatch):
    monkeypatch.setattr(Predecessors, "dependencies", lambda *_: [])
    test_sites.test_after_any_starts_a_run_once_another_has_failed()


def a_nodes_clock_delays_a_verdict(monkeypatch):
    dead_at = Element.dead_at

    def by_its_clock(self, *arguments):
        is_ahead = self.start and self.start.time > EPOCH + 80_000
        return dead_at(self, *arguments) + 100 * bool(is_ahead)

    monkeypatch.setattr(Element, "dead_at", by_its_clock)
    assert not any(test_sites.seeds_that_skew_changes(range(1, 40))), "a clock has decided"


@pytest.mark.parametrize(
    ("story_with_bug", "complaint"),
    [
        (a_bad_host_gives_nothing_back, "which is known to be bad"),
        (every_streak_is_beyond_chance, "is blamed, and is healthy"),
        (a_suspended_element_is_taken_for_hung, "avoided for nothing|cancelled at their work"),
        (a_stall_is_taken_for_hung_hosts, r"avoided for nothing|\(2, 1\)"),
        (checkpoints_count_for_nothing, "was charged for an attempt"),
        (readable_limits_are_ignored, "more than it knows it may"),
        (a_whole_node_is_always_filled, "max_running is exceeded"),
        (after_any_waits_for_nothing, "has not ended"),
        (a_nodes_clock_delays_a_verdict, "a clock has decided"),
    ],
)
def test_a_bug_that_needs_a_large_site_is_caught(story_with_bug, complaint, monkeypatch):
    with pytest.raises(AssertionError, match=complaint):
        story_with_bug(monkeypatch)


def complaint_of(seed):
    try:
        Trial(draw(seed), seed).run()
    except AssertionError as error:
        return str(error)
    return ""
