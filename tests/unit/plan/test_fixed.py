"""How a detached run is cut."""

from hypothesis import given
from hypothesis import strategies as st

from swath.model.jobs import Limits, QueueTimes
from swath.model.policy import Policy
from swath.model.resources import Resources
from swath.model.settings import Settings
from swath.plan import fixed

SITE = Limits(1000, throttles=True)


def cut(count, limits=SITE, like=None, time=None, **settings):
    return fixed.cut(count, Settings(**settings), Resources(time=time), limits, Policy(), like)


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
