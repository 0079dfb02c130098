"""A predecessor can end, and be forgotten, between the look at it and its follower's submission."""

import pytest
from msgspec import structs

from swath.backends import Dependency, SchedulerBusy, Until
from tests.support.canned import array_job
from tests.support.standins.direct import direct


@pytest.mark.parametrize("name", ["pbs", "torque", "lsf"])
@pytest.mark.parametrize("until", [Until.SUCCESS, Until.PARTNER])
def test_its_follower_is_neither_lost_nor_left_in_the_queue(tmp_path, name, until):
    with direct(name, tmp_path) as site:
        forgotten = site.submit()
        site.scheduler.jobs.clear()
        job = structs.replace(array_job(), detached=True, after=[Dependency(forgotten, until)])
        with pytest.raises(SchedulerBusy):
            site.backend.submit(job)
        assert not site.scheduler.live_jobs()
