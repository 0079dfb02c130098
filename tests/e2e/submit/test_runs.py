"""Detached runs on this machine, through the Python API."""

import os
import signal
import threading

import pytest

import swath
from swath.backends import SchedulerBusy, SchedulerUnclear
from swath.backends.local.backend import Local
from swath.driver.detached import launch
from tests.support.chains import GATED
from tests.support.waiting import until


def causes(report):
    return [(failure.index, failure.cause, failure.exit_code) for failure in report.failures]


def test_a_report_names_each_failure_and_can_be_had_again_by_name(here):
    first = swath.submit("exit {2} # {1}", [("a", 0), ("b", 3)], name="first")
    second = swath.submit("echo {} >> ran", ["$(x) y", "z"], after_each=first)
    report = swath.attach(second.name).wait()
    assert (report.ok, report.succeeded, report.failed, report.cancelled) == (False, 1, 0, 1)
    assert causes(report) == [(1, "cancelled", None)]
    assert swath.attach("first").wait().failures == [
        swath.Failure(process="submit", index=1, cause="exit", exit_code=3)
    ]
    assert second.wait() == report
    assert (here / "ran").read_text() == "$(x) y\n"


def test_a_name_keeps_meaning_its_run_when_it_is_used_again():
    first, second = (swath.submit(f"exit {code}", name="same") for code in (1, 0))
    assert [swath.attach(run.name).wait().ok for run in (first, second)] == [False, True]


def test_after_needs_every_run_and_a_known_failure_queues_nothing(here):
    good, bad = swath.submit("true"), swath.submit("false")
    bad.wait()
    report = swath.submit("touch ran{}", count=2, after=[good, bad.name]).wait()
    assert (report.cancelled, report.submissions) == (2, 0)
    assert swath.submit("touch ran", after=good).wait().ok
    assert [path.name for path in here.glob("ran*")] == ["ran"]


def test_after_any_takes_runs_and_names_and_leaves_after_its_meaning(here):
    slow, bad = swath.submit(f"{GATED}; echo slow >> order; false"), swath.submit("false")
    last = swath.submit("echo last >> order", after_any=[slow, bad.name])
    both = swath.submit("echo both >> order", after=slow, after_any=slow)
    bad.wait()
    (here / "gate").touch()
    assert last.wait().ok and both.wait().cancelled == 1
    assert (here / "order").read_text() == "slow\nlast\n"
    with pytest.raises(swath.SwathError, match="expected a Run"):
        swath.submit("true", after_any=3)


def test_a_follower_that_is_cut_otherwise_is_still_paired_task_by_task(here):
    first = swath.submit(f"{GATED}; [ {{}} != 1 ]", count=4, group=2)
    second = swath.submit(": {}", count=4, group=4, after_each=first)
    with pytest.raises(TimeoutError, match=second.name):
        second.wait(timeout=0)
    assert second.status()["state"] == "queued"
    (here / "gate").touch()
    assert causes(second.wait()) == [(1, "cancelled", None)]


def test_max_running_holds_across_arrays(here):
    alone = "mkdir lock && sleep 0.05 && rmdir lock # {}"
    report = swath.submit(alone, count=4, array=2, max_running=1).wait()
    assert (report.succeeded, report.submissions) == (4, 2)


def test_an_element_that_is_killed_keeps_its_successes_and_loses_the_rest(here):
    first = swath.submit(
        "[ {} = 0 ] || { echo $PPID > runner.new; mv runner.new runner; sleep 600; }",
        count=3,
        group=3,
    )
    second = swath.submit(": {}", count=3, after_each=first)
    until((here / "runner").exists)
    os.kill(int((here / "runner").read_text()), signal.SIGKILL)
    assert causes(first.wait()) == [(1, "lost", None), (2, "lost", None)]
    assert second.wait().succeeded == 1


def test_a_broken_setup_is_told_in_its_own_words():
    [failure] = swath.submit("true", setup="no-such-module").wait().failures
    assert failure.cause == "start" and "no-such-module" in failure.message


def test_files_are_staged(here):
    (here / "a.txt").write_text("text")
    command = "cp {} {.}.out; touch litter"
    assert swath.submit(command, ["a.txt"], stage_in="{}", stage_out="{.}.out").wait().ok
    assert (here / "a.out").read_text() == "text" and not (here / "litter").exists()


def test_no_values_are_a_run_with_no_tasks():
    assert swath.submit("false {}", []).wait().ok


@pytest.mark.parametrize("reaches_the_queue", [True, False])
def test_a_submission_with_no_clear_result_is_never_doubled(here, monkeypatch, reaches_the_queue):
    submit = Local.submit

    def submit_badly_once(self, job):
        monkeypatch.setattr(Local, "submit", submit)
        if not reaches_the_queue:
            raise SchedulerBusy("the queue is full")
        submit(self, job)
        raise SchedulerUnclear("timed out")

    monkeypatch.setattr(Local, "submit", submit_badly_once)
    assert swath.submit("echo once >> ran").wait().ok
    assert (here / "ran").read_text() == "once\n"


def test_a_run_that_does_not_fit_the_queue_leaves_none_of_itself_there(here, monkeypatch):
    submit, accepted = Local.submit, []

    def take_one_array(self, job):
        if accepted:
            raise SchedulerBusy("the queue is full")
        accepted.append(submit(self, job))
        return accepted[0]

    monkeypatch.setattr(Local, "submit", take_one_array)
    monkeypatch.setattr(launch, "_PATIENCE_SECONDS", -1)
    with pytest.raises(swath.SwathError, match="none of it stays queued"):
        swath.submit(GATED + " # {}", count=2, array=1)
    assert swath.attach().status()["state"] == "stopped"
    assert Local(None, None).states(accepted) == {accepted[0]: {}}


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"count": 3, "after_each": "two"}, "has 2 tasks and this one has 3"),
        ({"after": "tow"}, "there is no run 'tow'"),
        ({"after": 7}, "expected a Run"),
        ({"after": "job:1"}, "cannot be followed here"),
        ({"count": 2, "after_each": "job:1"}, "Use after"),
        ({"count": 2, "values": [1]}, "only one of"),
        ({"values": "abc"}, "should be a list"),
        ({"values": [(1, 2), (3,)]}, "the same number of parts"),
        ({"count": 9, "group": 1, "max_jobs": 4}, "need 9 elements"),
        ({"on_error": "stop"}, "needs a driver"),
        ({"check": print}, "cannot be a function"),
        ({"publish": "results"}, "only the processes of a workflow"),
    ],
)
def test_bad_input_is_refused_before_a_run_is_made(here, two, arguments, complaint):
    with pytest.raises(swath.SwathError, match=complaint):
        swath.submit("echo {}", store=two, **arguments)
    assert os.listdir(two / "runs") == ["two@1"]


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    """A store with one run, which has two tasks."""
    store = tmp_path_factory.mktemp("store")
    swath.submit(": {}", count=2, name="two", store=store).wait()
    return store


def test_submitting_leaves_no_thread_that_prints_even_when_it_is_refused():
    before = set(threading.enumerate())
    first = swath.submit("true", count=2)
    with pytest.raises(swath.SwathError, match="2"):
        swath.submit("true", count=3, after_each=first)
    assert "swath-output" not in {each.name for each in set(threading.enumerate()) - before}
    assert first.wait().ok
