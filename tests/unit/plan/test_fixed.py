"""How a detached run is cut."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swath.model.errors import SwathError
from swath.model.jobs import Caps, Limits, Machine, QueueTimes
from swath.model.policy import Policy
from swath.model.resources import Resources
from swath.model.settings import WHOLE_NODE, Settings
from swath.plan import fixed
from swath.plan.caps import SiteCaps

SITE = Limits(1000, throttles=True, gives_whole_nodes=True)


def cut(count, limits=SITE, like=None, time=None, caps=None, nodes=None, longest=False, **settings):
    terms = (Settings(**settings), Resources(time=time, nodes=nodes), limits, Policy(), like)
    return fixed.cut(range(count), *terms, SiteCaps(limits, lambda _: caps), longest=longest)


def sizes(cut):
    return [len(group) for groups in cut.arrays for group in groups]


@given(st.integers(0, 300), st.integers(1, 20), st.integers(1, 50), st.integers(1, 4))
def test_every_task_has_one_place_within_the_limits(count, size, most, pack):
    arrays = cut(count, Limits(size), max_jobs=most, pack=pack).arrays
    groups = [group for each in arrays for group in each]
    assert sorted(task for group in groups for task in group) == list(range(count))
    assert all(groups) and len(groups) <= most and all(len(each) <= size for each in arrays)
    if count <= most and pack == 1:
        assert len(groups) == count


def test_a_follower_is_cut_like_its_predecessor_unless_told_otherwise():
    like = cut(5000, max_jobs=5000).arrays
    assert cut(5000, like=like).arrays == like != cut(5000).arrays
    for setting in ({"group": 10}, {"array": 500}, {"max_jobs": 100}):
        assert cut(5000, like=like, **setting).arrays == cut(5000, **setting).arrays


def test_where_the_scheduler_has_no_throttle_groups_keep_max_running():
    assert cut(100, max_running=4).throttle == 4
    without = cut(100, Limits(1000), max_running=4)
    assert (len(without.arrays[0]), without.throttle) == (4, None)


def test_an_element_asks_for_the_time_of_all_its_attempts_if_the_queue_allows():
    assert cut(6, time=100).request.time == 100
    assert cut(6, time=100, group=3, retries=1).request.time > 600
    short = cut(6, Limits(1000, queues={None: QueueTimes(most=250)}), time=100, group=3)
    assert (short.request.time, short.short_of_time) == (250, True)


def test_an_element_never_asks_for_less_than_one_task_does():
    other_queue = cut(2, Limits(1000, queues={None: QueueTimes(most=3600)}), time=18_000)
    assert (other_queue.request.time, other_queue.short_of_time) == (18_000, False)


def test_a_run_fits_the_sites_caps():
    fitted = cut(36, time=480, pack=4, caps=Caps(time=600, cpus=2, jobs=6))
    assert (sizes(fitted), fitted.request.cpus, fitted.request.time) == ([6] * 6, 2, 600)
    assert sizes(cut(36, like=cut(36).arrays, caps=Caps(jobs=6))) == [6] * 6


@pytest.mark.parametrize("chosen", [{"group": 1}, {"nodes": 2}])
def test_one_that_cannot_fit_a_cap_on_jobs_is_refused_with_its_name(chosen):
    with pytest.raises(SwathError, match=r"need 36 elements .* the QOS 'few' allows 6"):
        cut(36, caps=Caps(jobs=6, set_by={"jobs": "the QOS 'few'"}), **chosen)


def test_an_element_covers_the_grace_of_every_attempt():
    assert cut(1, time=600, grace=120).request.time == 780
    assert cut(1, time=600, grace=120, retries=2).request.time >= 3 * 720
    tight = cut(1, time=600, grace=120, caps=Caps(time=600))
    assert (tight.request.time, tight.end_seconds, tight.short_of_time) == (600, 600, False)


def test_an_element_can_ask_for_all_the_time_there_is():
    assert cut(1, time=600, longest=True, caps=Caps(time=9000)).request.time == 9000
    assert cut(1, time=600, longest=True).request.time == 600


@pytest.mark.parametrize("chosen", [{}, {"pack": WHOLE_NODE}])
def test_whole_nodes_are_at_least_as_large_as_their_groups_need(chosen):
    caps = Caps(cpus=64, node=Machine(8, 2**34), whole_nodes=True)
    whole = cut(24, like=cut(24).arrays, time=600, caps=caps, **chosen)
    assert (sizes(whole), whole.request.cpus, whole.request.time) == ([8] * 3, 8, 600)
    assert whole.request.whole_node and len(whole.notes) == (not chosen)


def test_a_node_of_unknown_size_gets_the_time_to_run_its_tasks_in_a_row():
    whole = cut(64, time=60, pack=WHOLE_NODE, max_running=64)
    assert (sizes(whole), whole.request.cpus, whole.most_at_once) == ([32] * 2, None, 32)
    assert whole.request.time > 32 * 60
    assert "--group" in whole.notes[0]
