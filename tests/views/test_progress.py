import os
import pty
import threading
from collections import Counter
from contextlib import suppress

import pyte
import pytest

from swath.commands.screen import screen
from swath.driver.progress import Progress
from swath.report.progress import Forecast, draw_line, draw_table
from tests.support.waiting import until

WAIT = "until [ -e go{} ]; do sleep 0.05; done"


class Terminal:
    """What someone sees who runs swath on a terminal."""

    def __init__(self, user, *words):
        self.raw = b""
        self._screen = pyte.Screen(100, 30)
        self._outside, inside = pty.openpty()
        user.environment["TERM"] = "xterm"
        command = ["setsid", "--ctty", "--wait", user.python, "-m", "swath", *words]
        self._process = user.start(*command, stdin=inside, stdout=inside, stderr=inside)
        os.close(inside)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def lines(self):
        self._screen.reset()
        pyte.ByteStream(self._screen).feed(self.raw)
        return [" ".join(line.split()) for line in self._screen.display if line.strip()]

    def finish(self):
        assert self._process.wait() == 0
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


@pytest.mark.on("slurm")
def test_the_table_says_why_jobs_wait(user):
    terminal = Terminal(user, "map", "--on=slurm", "--cluster-options=--hold", "true", ":::", "1")
    until(lambda: any("1 element in the queue: JobHeldUser" in x for x in terminal.lines()))
    assert "map 0 1 0 0 0 0" in terminal.lines()


def test_quiet_speaks_only_of_failure(user):
    assert user.swath("map", "--quiet", "true", ":::", "1").stderr == ""
    assert "1 failed" in user.swath("map", "-q", "false", ":::", "1", code=1).stderr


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
