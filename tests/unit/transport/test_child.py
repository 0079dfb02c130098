"""Running a scheduler's program."""

import subprocess
import sys
from contextlib import suppress

import psutil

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
