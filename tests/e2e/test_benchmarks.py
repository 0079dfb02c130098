"""The benchmarks' method, and their counts at a small size. Their times are not tested."""

import sys

import pytest

from benchmarks import contest, driver
from benchmarks.contest import Contender, Measurement, Workload
from benchmarks.scale import run_squares
from benchmarks.tracing import Calls, calls_in, traced
from benchmarks.workloads import WORKLOADS
from tests.support.needs import program


@pytest.mark.parametrize("name", ["commands", "calls", "startup"])
def test_contenders_give_the_expected_output(name):
    workload = WORKLOADS[name](5)
    at_hand = [each for each in workload.contenders if str(contest.PEERS) not in str(each)]
    results = contest.hold(workload._replace(contenders=at_hand, repeats=1), rounds=1)
    assert len(results["swath"]) == 1


@pytest.mark.parametrize("script", ["echo 0", "echo 1; echo 0", "echo 0; echo 1; exit 1"])
def test_a_wrong_result_gets_no_figure(script):
    workload = Workload("", str, [Contender("cheat", ["sh", "-c", script], 2)])
    with pytest.raises(SystemExit, match="cheat gave a wrong result"):
        contest.hold(workload, rounds=1)


def test_ratios_are_taken_per_task_and_within_rounds():
    results = {
        "floor": [Measurement(100, seconds, 0, 0) for seconds in (1, 10, 4)],
        "other": [Measurement(10, seconds, 0, 0) for seconds in (2, 10, 12)],
    }
    table = contest.table(Workload("", str, []), results)
    assert "| other | 10 | 10.00 | 20.00 (10.00 to 30.00) |" in table


def test_calls_on_the_store_and_the_scheduler_are_counted(user):
    program("strace")
    user.write("squeue", "#!/bin/sh\n").chmod(0o755)
    user.write("script", ": < squeue; test -e ./.swath/a; test -e ./.swath/b; ./squeue; :")
    user.run(*traced(user.folder / "trace"), "bash", "script")
    assert calls_in(user.folder / "trace") == Calls(store=2, scheduler=1)


def test_a_workflow_leaves_few_files_and_a_rerun_makes_few_calls_and_no_submission(user):
    program("strace")
    run_squares(user.folder, 3000, [])
    assert len(user.stored()) <= 12
    run_squares(user.folder, 3000, traced(user.folder / "trace"))
    assert 1 <= calls_in(user.folder / "trace").store <= 80
    assert user.status()["jobs"] == []


@pytest.mark.parametrize("command", [driver.workflow, driver.resumed_map])
def test_the_drivers_cpu_leaves_out_that_of_its_jobs(command):
    first, _ = driver.run_twice(sys.executable, command, 5)
    assert 0 < first.driver < first.total


def test_a_rerun_that_submits_gets_no_figure():
    with pytest.raises(SystemExit, match="submitted tasks again"):
        driver.run_twice(sys.executable, lambda _: (["map", "echo {}", ":::", "a"], "a"), 1)


def test_checkouts_are_compared_within_rounds():
    base = [driver.Cpu(micro * 1e-6, 1e-4) for micro in (1, 10, 4)]
    other = [driver.Cpu(micro * 1e-6, 5e-5) for micro in (2, 10, 12)]
    assert driver.cells(other, base) == "10.0 | 2.00 | 50.0 | 0.50"
