"""A driver leaves its terminal, and `on_end` tells how it ended."""

import os
import signal

import pytest

import swath
from tests.support.waiting import until

PIPELINE = """
import os, swath

print("loading")

@swath.shell(echo=True)
def gated(status):
    return f"cd '{os.getcwd()}'; echo >> ran; until [ -e gate ]; do sleep 0.1; done" + '''
echo through; exit $status'''

def main(status: int = 0):
    return gated(status=status).map(lambda item: 1 / (status - 9) if status else None)
"""
TELL = 'echo "$SWATH_RUN $SWATH_OUTCOME" >> ended; echo "$SWATH_SUMMARY" > summary; echo told'
RUN = ("run", "pipeline.py", "--on-end", TELL)


@pytest.fixture
def user(user):
    user.write("pipeline.py", PIPELINE)
    yield user
    user.write("gate", "")


def ended(user):
    """What `on_end` has noted, once it is through."""
    until(lambda: user.lines_of("summary"))
    return user.lines_of("ended")


@pytest.mark.on("local", "slurm")
def test_it_prints_the_name_and_the_driver_outlives_the_terminal(site, user):
    command = user.start_swath(*RUN, "--on", site.on, "--detach")
    done = user.finish(command)  # which also waits for all who hold its pipes
    (name,) = done.lines
    assert f"swath wait {name}" in done.stderr
    with pytest.raises(ProcessLookupError):
        os.killpg(command.pid, signal.SIGHUP)
    status = user.status(name)
    assert (status["state"], os.getsid(status["pid"])) == ("running", status["pid"])
    assert "is live" in user.swath(*RUN, "--on", site.on, "--detach", code=2).stderr
    user.write("gate", "")
    assert "1 done" in user.swath("wait", name).stderr
    assert "through" in user.swath("logs", name).lines
    assert ended(user) == [f"{name} succeeded"]
    messages = f".swath/runs/{name}@1/driver-1.txt"
    assert messages in done.stderr
    until(lambda: {"through", "told"} < set(user.lines_of(messages)))

    again = user.swath(*RUN, "--on", site.on, "--detach")
    assert (again.lines, "1 reused" in again.stderr) == ([f"{name}@2"], True)
    user.swath("clean", "--all")
    assert not list(user.folder.glob(".swath/runs/*"))


def test_cancel_stops_it(site, user):
    (name,) = user.swath(*RUN, "--detach").lines
    until(lambda: user.lines_of("ran"))
    user.swath("cancel", name)
    assert not site.queued()
    assert ended(user) == [f"{name} interrupted"]


@pytest.mark.on("slurm")
def test_early_mistakes_reach_the_terminal(site, user):
    for words, said in (["status=x"], "status"), (["--on=slurm", "--queue=absent"], "absent"):
        done = user.swath(*RUN, "--detach", *words, code=2)
        assert said in done.stderr
        assert not done.lines


@pytest.mark.parametrize(
    ("status", "code", "outcome", "words"),
    [(0, 0, "succeeded", "1 done"), (3, 1, "failed", "exit code 3")],
)
def test_on_end_runs_once_before_the_command_returns(user, status, code, outcome, words):
    user.write("gate", "")
    done = user.swath(*RUN, "--name=it", f"status={status}", code=code)
    assert user.lines_of("ended") == [f"it {outcome}"]
    assert words in (user.folder / "summary").read_text()
    assert "told" in done.stderr
    assert "told" not in done.lines


def test_on_end_tells_of_a_mistake_that_stopped_the_run(user):
    user.write("gate", "")
    user.write("pipeline.py", PIPELINE.replace("1 / (status - 9) if status else None", "1 / 0"))
    user.swath(*RUN, "--name=it", code=2)
    assert user.lines_of("ended") == ["it stopped"]
    assert "ZeroDivisionError" in (user.folder / "summary").read_text()


@pytest.mark.parametrize(
    ("number", "outcome"), [(signal.SIGINT, "interrupted"), (signal.SIGKILL, "abandoned")]
)
def test_on_end_runs_after_a_signal_to_the_whole_terminal(user, number, outcome):
    driver = user.start_swath(*RUN, "--name=it")
    until(lambda: user.lines_of("ran"))
    os.killpg(driver.pid, number)
    user.finish(driver, code=None)
    user.swath("cancel", "it")
    assert user.lines_of("ended") == [f"it {outcome}"]


def test_on_end_changes_no_status_and_runs_for_no_dry_run(user):
    words = ("--on-end", "echo >> ended; exit 5", "echo", ":::", "a")
    user.swath("map", "--dry-run", *words)
    done = user.swath("map", *words)
    assert "on_end ended with status 5" in done.stderr
    assert "needs a driver" in user.swath("submit", *words).stderr
    user.swath("wait")
    assert (done.lines, len(user.lines_of("ended"))) == (["a"], 1)


def test_on_end_runs_for_calls_from_python(here):
    swath.run(swath.Channel([1]), on_end=TELL, name="flow")
    with swath.Executor(on_end=TELL, name="calls") as executor:
        executor.submit(abs, 1)
    assert (here / "ended").read_text() == "flow succeeded\ncalls succeeded\n"
