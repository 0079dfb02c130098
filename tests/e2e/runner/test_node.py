"""What an element makes of its node: pauses, its size, its caches, and what `setup` does to it."""

import os
import re
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest

from swath.formats import log
from swath.formats.causes import COULD_NOT_START, Cause
from swath.formats.environment import JOB_VARIABLE
from swath.formats.manifest import Budget, Signals
from swath.formats.spec import Item, Spec
from tests.e2e.runner.test_signals import UNTIL_GO, element_of, kinds, started
from tests.support.element import Element, printed
from tests.support.waiting import until


@pytest.mark.parametrize("stop", [signal.SIGSTOP, signal.SIGTSTP])
def test_a_suspension_counts_against_no_limit_and_no_budget(user, stop):
    scripts = f"touch begun; {UNTIL_GO}", "true", "sleep 600"
    limits = {"time_seconds": 3.0, "budget": Budget(3.0, 3.0, 3.5)}
    element = element_of(user, *scripts, signals=Signals(), **limits)
    runner = started(user, element)
    runner.send_signal(stop)
    time.sleep(4)  # the suspension
    user.write("go", "")
    runner.send_signal(signal.SIGCONT)
    user.finish(runner)
    ends = element.ends()
    assert [end.cause for end in ends] == [None, None, Cause.TIME]
    assert ends[0].seconds < 3


@pytest.mark.parametrize(("waited", "kept"), [(0, 1), (3600, 2)])
def test_the_wait_in_the_queue_is_read_from_one_clock(user, waited, kept):
    element = element_of(user, "sleep 0.3", "true", signals=Signals(), budget=Budget(0.1))
    (element.store / "journal-0").touch()
    os.utime(element.store / "manifest", (1000, 1000))
    os.utime(element.store / "journal-0", (1000 + waited, 1000 + waited))
    assert len(element.run()) == kept


def test_pulses_come_only_in_silence_and_also_while_the_runner_is_blocked(user):
    busy = element_of(user, *["true"] * 20, signals=Signals(), pulse_seconds=60.0)
    busy.run()
    assert log.Pulse not in kinds(busy)
    os.mkfifo(user.folder / "slow")  # the runner waits to open it
    task = Spec(b"", b"cat", b"true", [Item("", str(user.folder / "slow"))], piped=True)
    blocked = Element(user, [task], signals=Signals(), pulse_seconds=0.1)
    runner = blocked.start()
    until(lambda: kinds(blocked).count(log.Pulse) > 2)
    user.write("slow", "")
    user.finish(runner)
    assert kinds(blocked)[-1] is log.ElementEnd


def test_an_element_on_a_bad_host_hands_all_back_and_keeps_its_place(user):
    host = os.uname().nodename.partition(".")[0]
    element = element_of(user, "touch ran", signals=Signals(), avoid=("other", host))
    runner = element.start()
    until(lambda: log.HandBack(0) in element.records())
    assert runner.poll() is None
    runner.terminate()
    user.finish(runner)
    assert kinds(element) == [log.ElementStart, log.HandBack, log.ElementEnd]


@pytest.mark.parametrize(("most", "pack"), [(0, 3), (2, 2)])
def test_a_whole_node_is_filled_and_its_gpus_are_shared_out(user, most, pack):
    user.environment |= {"SLURM_CPUS_ON_NODE": "16", "ZE_AFFINITY_MASK": "0,1,2"}
    script = (
        f"echo $ZE_AFFINITY_MASK | tee -a in; until [ $(wc -l <in) = {pack} ]; do sleep 0.05; done"
    )
    element = element_of(user, *[script] * pack, whole_node=True, cpus=2, gpus=1, most_at_once=most)
    assert printed(element.run()) == ["0\n", "1\n", "2\n"][:pack]
    assert element.records()[0].pack == pack


def test_an_element_runs_no_manifest_of_another_run(user):
    user.environment[JOB_VARIABLE] = "8 1 1 0 1"
    done = user.finish(element_of(user, "touch ran").start(), code=COULD_NOT_START)
    assert re.match(r"swath: job job on \S+: cannot use manifest: .* another run", done.stderr)
    assert not (user.folder / "ran").exists()


@pytest.mark.parametrize("stale", ["foreign", "short", "missing"])
def test_an_element_waits_for_its_own_manifest(user, stale):
    user.environment[JOB_VARIABLE] = "7 1 1 0 120"
    element = element_of(user, f"echo own ${JOB_VARIABLE}")
    path = element.store / "manifest"
    path.rename(element.store / "own")
    if stale == "foreign":
        shutil.copy(element_of(user, "echo foreign", salt=8).store / "manifest", path)
    elif stale == "short":
        path.write_bytes((element.store / "own").read_bytes()[:-3])
    runner = element.start()
    until(lambda: "nanosleep" in Path(f"/proc/{runner.pid}/wchan").read_text() or runner.poll())
    (element.store / "own").rename(path)
    user.finish(runner)
    assert printed(element.ends()) == ["own\n"]


@pytest.fixture
def modules_python(user):
    """A Python that starts only with the caller's LD_LIBRARY_PATH, as a module's does."""
    user.run(sys.executable, "-m", "venv", "--copies", "--without-pip", "module")
    python = user.folder / "module/bin/python"
    python.write_bytes(python.read_bytes().replace(b"libc.so.6\0", b"libC.so.6\0"))
    libc = re.search(r"/\S*/libc\.so\.6", user.run("ldd", "/bin/sh").stdout.decode())[0]
    (user.folder / "module/lib/libC.so.6").symlink_to(libc)
    (packages,) = (user.folder / "module/lib").glob("python*/site-packages")
    (packages / "swath.pth").write_text("\n".join(sys.path))
    user.environment["LD_LIBRARY_PATH"] = str(user.folder / "module/lib")
    user.python = str(python)


@pytest.mark.usefixtures("modules_python")
def test_setup_cannot_break_python_and_tasks_get_what_it_left(user):
    setup = "set -eu; IFS=,; unset LD_LIBRARY_PATH; export PYTHONHOME=/none PYTHONPATH=lib PATH=/no"
    command = "echo {} ${LD_LIBRARY_PATH-unset} $PYTHONHOME $PATH ${!SWATH_BEFORE*}${!SWATH_AFTER*}"
    assert user.swath("map", "--setup", setup, command, ":::", "a").lines == ["a unset /none /no"]
    user.write("lib/extra.py", "NAME = 'extra'")
    user.write(
        "calls.py",
        "import os, swath\n"
        "def look():\n"
        "    import extra\n"
        "    return extra.NAME, os.getenv('LD_LIBRARY_PATH'), os.getenv('PYTHONHOME')\n"
        f"with swath.Executor(on='local', setup={setup!r}) as pool:\n"
        "    print(*pool.submit(look).result())\n",
    )
    assert user.run(user.python, "calls.py").lines == ["extra None /none"]


def test_the_limits_of_setup_hold_for_tasks_and_not_for_the_runner(user):
    setup = "ulimit -f 1; ulimit -n 9; ulimit -v 9000"
    done = user.swath("map", "--setup", setup, "ulimit -f; ulimit -n; seq {}", ":::", "9999")
    assert done.lines == ["1", "9", *map(str, range(1, 10000))]


def test_a_task_whose_job_ends_after_a_stall_is_lost(user):
    element = element_of(user, "touch begun; sleep 600", signals=Signals(), time_seconds=30.0)
    stalling = (
        "import os, sys, time; sys.path.insert(0, sys.argv[1])\n"
        "os.statvfs = lambda _: (time.sleep(4), open('stalled', 'w'))\n"
        "from swath_runner.runner.element import main; main(sys.argv[2:])"
    )
    words = shutil.which("bash"), element.store, "logs", "manifest", "0", "0", "job"
    runner = user.start(user.python, "-c", stalling, element.store / "runner.pyz", *words)
    until((user.folder / "stalled").exists)
    runner.terminate()
    user.finish(runner)
    assert [end.cause for end in element.ends()] == [Cause.LOST]
