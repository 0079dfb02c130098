"""The cheap rows of `benchmarks.simulated`. Its clock is simulated, so the figures are exact."""

import pytest

from benchmarks.simulated import ROWS

CHEAP = [row for row in ROWS if any(word in row.title for word in ("1 h", "30 min", "20 s"))]


@pytest.mark.parametrize("row", CHEAP, ids=lambda row: row.title)
def test_the_plan_finishes_near_the_bound_in_few_submissions(row):
    ratio, load = row.run(seed=0)
    assert 1 <= ratio <= row.target
    assert load.submissions <= 200
