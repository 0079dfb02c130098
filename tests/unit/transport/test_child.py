"""Running a scheduler's program."""

import subprocess
import sys
from contextlib import suppress

import psutil

from swath.transport import child
from tests.support.waiting import until

CALLER = """
import sys, threading
from swath.transport import child
words = ["sh", "-c", "echo $$ > draft; mv draft pid; exec sleep 250"]
threading.Thread(target=child.run, args=(words, "", {}, (), 250), daemon=True).start()
assert sys.stdin.read() == ""
"""


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_a_program_that_a_daemon_thread_awaits_ends_with_swath(tmp_path):
    with subprocess.Popen([sys.executable, "-c", CALLER], stdin=subprocess.PIPE, cwd=tmp_path):
        until((tmp_path / "pid").exists)
        program = psutil.Process(int((tmp_path / "pid").read_text()))
        assert not has_ended(program)
    until(lambda: has_ended(program))


def run_until_it_sleeps(script, stdin=""):
    return child.run(["sh", "-c", script], stdin, {}, (), 250, "sleeping")


def test_a_program_that_says_it_sleeps_is_stopped(monkeypatch):
    monkeypatch.setattr(child, "_SURELY_ASLEEP_SECONDS", 250)
    assert run_until_it_sleeps("echo sleeping >&2; sleep 250") == (1, "", "sleeping\n")


def test_one_that_may_have_woken_first_counts_as_killed(monkeypatch):
    monkeypatch.setattr(child, "_SURELY_ASLEEP_SECONDS", 0)
    assert run_until_it_sleeps("echo sleeping >&2; sleep 250")[0] == -9


def test_one_that_does_not_gets_all_of_its_input():
    text = "a line\n" * 50_000
    assert run_until_it_sleeps("cat; echo done >&2; exit 3", text) == (3, text, "done\n")
    assert run_until_it_sleeps("exit 4", text) == (4, "", "")
