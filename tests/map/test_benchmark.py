"""The benchmark's method. Its figures are not tested."""

import pytest

from benchmarks import contest
from benchmarks.contest import Contender, Measurement, Workload
from benchmarks.workloads import WORKLOADS


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_contender_gives_the_expected_output(name):
    assert len(contest.hold(WORKLOADS[name](5), rounds=1)["swath"]) == 1


@pytest.mark.parametrize("script", ["echo a", "echo b; echo a", "echo a; echo b; exit 1"])
def test_a_wrong_result_gets_no_figure(script):
    workload = Workload("", "", ["a", "b"], [Contender("cheat", ["sh", "-c", script])])
    with pytest.raises(SystemExit, match="cheat gave a wrong result"):
        contest.hold(workload, rounds=1)


def test_ratios_are_taken_within_rounds():
    seconds = {"floor": [1, 10, 4], "other": [2, 10, 12]}
    results = {name: [Measurement(s, 0, 0) for s in runs] for name, runs in seconds.items()}
    assert "| other | 10.00 | 2.00 (1.00 to 3.00) |" in contest.table(Workload(*"...."), results)
