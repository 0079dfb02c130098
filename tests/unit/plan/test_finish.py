"""The cheap rows of `benchmarks.simulated`. Its clock is simulated, so the figures are exact."""

from random import Random

import pytest

from benchmarks.model_cluster import ModelCluster
from benchmarks.simulated import ROWS

CHEAP = [row for row in ROWS if any(word in row.title for word in ("1 h", "30 min", "20 s"))]


@pytest.mark.parametrize("row", CHEAP, ids=lambda row: row.title)
def test_the_plan_finishes_near_the_bound_in_few_submissions(row):
    ratio, load = row.run(seed=0)
    assert 1 <= ratio <= row.target
    assert load.submissions <= 200


def test_where_no_successor_can_queue_the_last_groups_do_not_dwindle():
    random = Random(0)
    durations = [random.lognormvariate(1.6, 0.7) for _ in range(30_000)]
    load = ModelCluster(durations, slots=100, max_jobs=100).run()
    assert load.elements <= 400 and load.finish <= 1.35 * sum(durations) / 100
