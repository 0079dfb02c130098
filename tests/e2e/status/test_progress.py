import os
import pty
import threading
from collections import Counter
from contextlib import closing, suppress

import pyte
import pytest

from swath.commands.screen import screen
from swath.report.progress import Display, Forecast, draw_line, draw_table
from swath.state.progress import Progress
from tests.support.waiting import until

WAIT = "until [ -e go{} ]; do sleep 0.05; done"


class Terminal:
    """What someone sees who runs swath on a terminal."""

    def __init__(self, user, *words, program=("-m", "swath")):
        self.raw = b""
        self._screen = pyte.Screen(100, 30)
        self._outside, inside = pty.openpty()
        user.environment["TERM"] = "xterm"
        command = ["setsid", "--ctty", "--wait", user.python, *program, *words]
        self._process = user.start(*command, stdin=inside, stdout=inside, stderr=inside)
        os.close(inside)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def lines(self):
        self._screen.reset()
        pyte.ByteStream(self._screen).feed(self.raw)
        return [" ".join(line.split()) for line in self._screen.display if line.strip()]

    def interrupt(self):
        os.write(self._outside, b"\x03")
        self.finish(code=130)

    def finish(self, code=0):
        assert self._process.wait() == code
        self._reader.join()
        return self.lines()

    def _read(self):
        with suppress(OSError), open(self._outside, "rb", buffering=0) as terminal:
            while data := terminal.read(4096):
                self.raw += data


def test_the_table_stays_below_the_output_and_leaves_no_trace(user):
    user.environment["NO_COLOR"] = "1"
    terminal = Terminal(user, "map", "-j1", f"{WAIT}; printf 'out{{}}\\nend{{}}'", ":::", "1", "2")
    until(lambda: any(line.endswith(" 1 0 0 0") for line in terminal.lines()))
    assert "process waiting queued running done reused failed time left" in terminal.lines()
    user.write("go1", "")
    until(lambda: terminal.lines() == ["out1", "end1"])
    user.write("go2", "")
    assert terminal.finish()[:2] == ["out1", "end1out2"]
    assert len(terminal.lines()) == 3
    assert b"\x1b[1m" not in terminal.raw


def test_what_a_workflow_prints_goes_above_the_table(user):
    user.write(
        "flow.py",
        "import os, swath\n"
        "@swath.shell\n"
        "def wait(n: int, here: str):\n"
        "    return 'until [ -e \"$here/go$n\" ]; do sleep 0.05; done'\n"
        "def main():\n"
        "    return wait(swath.Channel([1, 2]), here=os.getcwd()).map(print)\n",
    )
    terminal = Terminal(user, "run", "flow.py", "-j1")
    until(lambda: len(terminal.lines()) == 3)
    user.write("go1", "")
    until(lambda: (lines := terminal.lines())[:1] == ["1"] and "about" in lines[-1])
    user.write("go2", "")
    *printed, ending = terminal.finish()
    assert printed == ["1", "2"]
    assert "2 done" in ending


@pytest.mark.parametrize("verb", ["submit", "map"])
def test_wait_shows_the_table_of_a_run_with_or_without_a_driver(user, verb):
    started = user.start_swath(verb, "-j1", "touch began; " + WAIT, ":::", "1", "2")
    until((user.folder / "began").exists)
    if verb == "submit":
        user.finish(started)
    terminal = Terminal(user, "wait")
    until(lambda: any(line.endswith(" 1 0 0 0") for line in terminal.lines()))
    user.write("go1", "")
    until(lambda: any(" 0 0 1 1 0 0 " in line for line in terminal.lines()))
    user.write("go2", "")
    (ending,) = terminal.finish()
    assert "2 done" in ending
    assert user.swath("wait", "--quiet").stderr == ""


def test_wait_gives_each_of_several_runs_a_row(user):
    user.swath("map", "--name", "over", "true", ":::", "1", "2")
    user.swath("submit", "--name", "open", WAIT, ":::", "1")
    terminal = Terminal(user, "wait", "over", "open")
    until(lambda: terminal.lines()[2:] == ["over 0 0 0 2 0 0", "open 0 0 1 0 0 0"])
    user.write("go1", "")
    assert len(terminal.finish()) == 2


LIBRARY_CALL = """
import contextlib, os, sys, swath
@swath.shell
def wait(here: str):
    return 'until [ -e "$here/go" ]; do sleep 0.05; done'
with open("printed", "w") as file, contextlib.redirect_stdout(file):
    swath.run(wait(here=os.getcwd()).map(lambda _: print("mine")))
"""


def test_a_library_call_shows_the_table_and_leaves_a_redirection_alone(user):
    terminal = Terminal(user, LIBRARY_CALL, program=["-c"])
    until(lambda: "wait 0 0 1 0 0 0" in terminal.lines())
    user.write("go", "")
    (ending,) = terminal.finish()
    assert "1 done" in ending
    assert user.lines_of("printed") == ["mine"]


def test_a_library_call_shows_none_if_quiet_or_off_a_terminal(user):
    call = "import swath, swath.api.workflows as w; w.watching = None; swath.run(swath.Channel([1])"
    assert "finished" in user.run(user.python, "-c", f"{call})").stderr
    assert Terminal(user, f"{call}, quiet=True)", program=["-c"]).finish() == []


def test_time_left_counts_only_what_ended_while_it_was_watched():
    forecast = Forecast()
    forecast.note(Progress("r", {"a": Counter(queued=20, done=900)}, set(), Counter()), 0)
    assert forecast.seconds_left("a", Counter(queued=10, done=910), 60) == 60


@pytest.mark.on("slurm")
def test_wait_says_why_jobs_wait(user):
    user.swath("submit", "--on=slurm", "--cluster-options=--hold", "true")
    terminal = Terminal(user, "wait")
    until(lambda: any("1 element in the queue: JobHeldUser" in x for x in terminal.lines()))
    terminal.interrupt()


@pytest.mark.on("slurm")
def test_the_table_says_why_jobs_wait(user):
    terminal = Terminal(user, "map", "--on=slurm", "--cluster-options=--hold", "true", ":::", "1")
    until(lambda: any("1 element in the queue: JobHeldUser" in x for x in terminal.lines()))
    assert "map 0 1 0 0 0 0" in terminal.lines()
    terminal.interrupt()


def test_quiet_speaks_only_of_failure(user):
    assert user.swath("map", "--quiet", "true", ":::", "1").stderr == ""
    assert "1 failed" in user.swath("map", "-q", "false", ":::", "1", code=1).stderr


def test_quiet_leaves_a_terminal_blank(user):
    terminal = Terminal(user, "map", "--quiet", "sleep", ":::", "1.5")
    terminal.finish()
    assert terminal.raw == b""


def test_off_a_terminal_a_line_comes_once_the_run_is_old_enough(capfd):
    with closing(Display()) as display:
        display.show(Progress("r", {"a": Counter(reused=3)}, set(), Counter()), age=40)
        assert until(lambda: capfd.readouterr().err) == "swath: run r after 40s: 3 reused\n"


def test_a_failing_process_is_red_unless_colour_is_off(monkeypatch):
    progress, forecast = Progress("r", {"a": Counter(failed=1)}, set(), Counter()), Forecast()
    forecast.note(progress, 1)
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert draw_table(progress, forecast, 1, height=24)[-1].startswith("\x1b[31m")
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in "".join(draw_table(progress, forecast, 1, height=24))


def test_a_line_has_counts_time_left_and_the_schedulers_words():
    forecast = Forecast()
    forecast.note(Progress("r", {"a": Counter(queued=40)}, set(), Counter()), 100)
    progress = Progress("r", {"a": Counter(queued=30, done=10)}, set(), Counter({"QOS\x1b": 2}))
    forecast.note(progress, 120)
    assert draw_line(progress, forecast, 120) == (
        "swath: run r after 2m: 30 queued, 10 done; about 1m left; "
        "2 elements in the queue: QOS\\x1b"
    )


def test_a_plain_line_never_falls_within_a_line_of_output(capfd):
    with screen.shared():
        screen.write(2, b"half ")
        screen.add_line("too soon")
        screen.write(2, b"a line\n")
        screen.add_line("progress")
    assert capfd.readouterr().err == "half a line\nprogress\n"


def test_a_short_terminal_shows_the_processes_at_work():
    counts = {f"p{n}": Counter(done=1) for n in range(50)} | {"last": Counter(running=1)}
    progress, forecast = Progress("r", counts, set(), Counter()), Forecast()
    forecast.note(progress, 1)
    lines = draw_table(progress, forecast, 1, height=10)
    assert len(lines) < 10
    assert lines[-2].startswith("last")
    assert lines[-1] == "and 45 more"
