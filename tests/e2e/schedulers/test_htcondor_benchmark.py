"""The benchmark of the schedd still runs. It fails unless each task ran once."""

import pytest

from benchmarks.schedd import CONTENDERS, measure

pytestmark = pytest.mark.xdist_group("htcondor")


@pytest.mark.parametrize(("name", "clusters"), [("one condor_submit each", 2), ("swath", 1)])
def test_a_contender_is_measured(name, clusters):
    assert measure(CONTENDERS[name], 2).clusters == clusters
