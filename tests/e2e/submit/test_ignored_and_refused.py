"""Failures that a run ignored, as others see them, and counts that are refused at once."""

import pytest

import swath
from swath.commands.map.source import MapSource


def test_those_who_wait_for_a_run_agree_that_it_ignored_its_failure(user):
    user.swath("map", "--name=lenient", "--on-error=ignore", "exit", ":::", "0", "1")
    assert "1 done, 1 failed and ignored" in user.swath("wait", "lenient").stderr
    assert user.status("lenient")["ignored"] == 1
    report = swath.attach("lenient", store=str(user.folder / ".swath")).wait()
    assert (report.ok, report.failed) == (True, 1)
    user.swath("submit", "--after=lenient", "true")
    user.swath("wait")


def test_a_failure_that_is_not_ignored_still_counts_beside_one_that_is(user):
    flow = """
import swath
@swath.shell(on_error="ignore")
def lenient(n: int): return "false"
@swath.shell
def strict(n: int): return "false"
def main(): return [swath.Channel([1]) | each for each in (lenient, strict)]
"""
    user.swath("run", "--name=mixed", str(user.write("flow.py", flow)), code=1)
    assert "1 failed, 1 failed and ignored" in user.swath("wait", code=1).stderr
    assert "cancelled already" in user.swath("submit", "--after=mixed", "true").stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"count": 2_000_001}, "at most 2,000,000"),
        ({"count": 1_000_000, "group": 1}, "1,000,000 elements"),
        ({"count": 1_000_000, "on_error": "stop"}, "needs a driver"),
    ],
)
def test_what_the_count_rules_out_is_refused_before_the_tasks_are_made(
    tmp_path, monkeypatch, arguments, words
):
    batches, take = [], MapSource.take
    monkeypatch.setattr(MapSource, "take", lambda *given: batches.append(1) or take(*given))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(swath.SwathError, match=words):
        swath.submit("echo {}", **arguments)
    assert len(batches) == 1
