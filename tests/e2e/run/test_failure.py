"""Retries, checks, `on_error` and a driver that dies, as workflows meet them."""

import os
import re
import signal

import pytest

import swath
from swath import STDOUT, Channel
from swath.flow.binding import Check
from swath.model.units import MIB
from tests.support.bench import tasks_of
from tests.support.waiting import until


def test_resources_follow_the_arguments_and_the_attempt(here):
    @swath.shell(
        output=STDOUT,
        memory=lambda size, attempt: f"{size * attempt}M",
        max_memory="50M",
        retries=2,
    )
    def grow(size):
        return 'echo "$SWATH_MEMORY_MB"; test "$SWATH_ATTEMPT" = 3'

    channel = Channel([10, 20]) | grow
    ladders = [[each.memory // MIB for each in task.resources] for task in tasks_of(channel)]
    assert ladders == [[10, 20, 30], [20, 40, 50]]
    assert swath.run(channel).results == ["30\n", "50\n"]


def test_a_check_function_has_a_task_retried_and_its_rejects_are_never_reused(here):
    @swath.shell(output={"out": "out"}, retries=1, check=lambda out, n: int(out.read_text()) >= n)
    def count(n):
        return "echo $SWATH_ATTEMPT > out"

    channel = (Channel([1, 2, 3]) | count).map(lambda item: item["out"].read_text())
    for reused in (0, 2):
        report = swath.run(channel)
        assert (report.results, report.reused) == (["1\n", "2\n"], reused)
        assert [(f.index, f.cause, f.message) for f in report.failures] == [
            (2, "check", "it returned False")
        ]


def test_a_check_command_sees_the_folder_and_the_arguments(here):
    @swath.python(output="out", check='grep -q "$word" out')
    def write(word, other):
        with open("out", "w") as file:
            file.write("good")

    report = swath.run(write(Channel(["good", "bad"]), other=object()))
    assert [(failure.index, failure.cause) for failure in report.failures] == [(1, "check")]


def test_a_check_passes_by_returning_something_true_or_by_only_asserting():
    def asserts(text):
        assert text == "good", "not good"

    def sometimes(text):
        if text == "good":
            return True
        return None

    for function in (
        asserts,
        sometimes,
        lambda text: re.search("good", text),
        lambda text: text if text == "good" else None,
    ):
        assert Check(function).objection({"output": "good"}) is None
        assert Check(function).objection({"output": "bad"})
    assert "AssertionError: not good" in Check(asserts).objection({"output": "bad"})


@swath.shell
def exits(code):
    return "exit $code"


@pytest.mark.parametrize(
    ("on_error", "ok", "succeeded", "gathered"),
    [("finish", False, 2, []), ("ignore", True, 2, [[0, 0]]), ("stop", False, 1, [])],
)
def test_on_error(here, on_error, ok, succeeded, gathered):
    channel = Channel([0, 7, 0]) | exits.options(on_error=on_error, group=1)
    report = swath.run(channel.collect(), max_running=1)
    assert (report.ok, report.succeeded, report.results) == (ok, succeeded, gathered)
    assert [(f.process, f.index, f.exit_code, f.cause) for f in report.failures] == [
        ("exits", 1, 7, "exit")
    ]


GATED = """\
import os, swath

@swath.shell(output="out", group=1, check=lambda out: out.read_text())
def first(n, home):
    return '''echo "first $n" >> "$home/ran"
        until [ "$n" != 2 -o -e "$home/gate" ]; do sleep 0.1; done; echo $n > out'''

@swath.python(echo=True, group=1)
def second(file, home):
    with open(f"{home}/ran", "a") as ran:
        ran.write(f"second {file.read_text()}")
    print(file.read_text(), end="")

def main():
    return second(first(swath.Channel([0, 1, 2]), home=os.getcwd()), home=os.getcwd())
"""


@pytest.mark.on("local", "slurm")
def test_the_same_command_adopts_the_jobs_of_a_driver_that_was_killed(site, user):
    user.write("gated.py", GATED)
    command = ("run", "gated.py", "--on", site.on)
    driver = user.start_swath(*command)
    until(lambda: {"first 2", "second 0"} <= set(user.lines_of("ran")))
    assert f"pid {driver.pid}" in user.swath(*command, code=2).stderr
    os.kill(driver.pid, signal.SIGKILL)
    driver.wait()
    heir = user.start_swath(*command)
    assert b"taking over" in heir.stderr.readline()
    user.write("gate", "")
    assert sorted(user.finish(heir).lines) == ["0", "1", "2"]
    assert sorted(user.lines_of("ran")) == [
        f"{p} {n}" for p in ("first", "second") for n in range(3)
    ]
    assert not site.queued()


def test_ctrl_c_cancels_the_jobs_and_keeps_what_finished(site, user):
    user.write("gated.py", GATED)
    driver = user.start_swath("run", "gated.py", "--jobs", "2")
    until(lambda: {"first 2", "second 0"} <= set(user.lines_of("ran")))
    driver.send_signal(signal.SIGINT)
    user.finish(driver, code=130)
    assert not site.queued()
    user.write("gate", "")
    assert sorted(user.swath("run", "gated.py").lines) == ["0", "1", "2"]
    assert user.lines_of("ran").count("first 0") == 1
