"""What ends with a task, and what the runner says when a task fails through no fault of its own."""

import errno
import os
import signal
import threading

import pytest

from swath.runner import piping
from swath.runner.endings import why_no_start
from tests.e2e.runner.conftest import is_alive
from tests.support.waiting import until


def daemon(path, clean=""):
    """It detaches and ignores SIGTERM."""
    script = f'trap "" TERM; echo $$ >> {path}; exec sleep 600'
    return f"setsid -f {clean} sh -c '{script}' >/dev/null 2>&1"


def test_a_tasks_daemon_ends_with_its_time_and_no_other_does(user, pids):
    setup = f"sleep 600 >/dev/null 2>&1 & echo $! >> {pids}"
    counted = f"until [ $(wc -l < {pids}) = {{}} ]; do sleep 0.05; done"
    command = f"{daemon(pids)}; {counted}; [ {{}} = 2 ] || sleep 600"
    flags = ("--setup", setup, "--time", "2s", "--group", "2", "-j", "1")
    assert "ran out of time" in user.swath("map", *flags, command, ":::", "2", "3", code=1).stderr
    setups, earlier_tasks, own = pids.read_text().split()
    until(lambda: not is_alive(own))
    assert is_alive(setups) and is_alive(earlier_tasks)


@pytest.mark.parametrize("pack", ["1", "2"])
def test_daemons_end_when_the_run_is_cancelled(user, pids, pack):
    command = f"{daemon(pids, 'env -i')}; sleep 600; : {{}}"
    driver = user.start_swath("map", "--pack", pack, "-j", "2", command, ":::", "a", "b")
    until(lambda: len(pids.read_text().split()) == 2)
    driver.send_signal(signal.SIGINT)
    user.finish(driver, code=None)
    until(lambda: not any(map(is_alive, pids.read_text().split())))


def test_a_warning_signal_leaves_a_detached_group_whole(user):
    command = "kill -USR1 $PPID; echo {} >> ran"
    run = user.swath("submit", "--group", "3", "--count", "3", command).lines[0]
    user.swath("wait", run)
    assert user.lines_of("ran") == ["0", "1", "2"]


def test_a_pipe_that_closed_early_is_explained(user):
    assert "a pipe closed early" in user.swath("map", "yes {} | head -1", ":::", "a", code=1).stderr
    assert user.swath("map", "set +o pipefail; yes {} | head -1", ":::", "a").lines == ["a"]


def test_so_is_a_program_that_refuses_a_link(user):
    user.write("reads", "acgt")
    user.write(
        "flow.py",
        "import swath\n"
        "@swath.shell\n"
        "def squeeze(file: swath.File): return 'gzip \"$file\"'\n"
        "def main(): return squeeze(file='reads')\n",
    )
    assert "inputs are links" in user.swath("run", "flow.py", code=1).stderr


def test_a_part_finds_a_temporary_folder_that_was_removed(user):
    command = 'cat; [ "$SWATH_INDEX" = 1 ] || rm -r "${TMPDIR:?}"'
    flags = ("--lines", "1", "--group", "2", "-j", "1", "--check", "true")
    assert user.swath("chunk", *flags, command, stdin=b"a\nb\n").lines == ["a", "b"]


def test_a_thread_that_cannot_start_is_the_limit_on_processes(monkeypatch):
    def refuse(_thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    descriptors = os.listdir("/proc/self/fd")
    with pytest.raises(OSError) as raised:
        piping.Feeder(iter([]))
    assert raised.value.errno == errno.EAGAIN and "ulimit -u" in why_no_start(raised.value)
    assert os.listdir("/proc/self/fd") == descriptors
