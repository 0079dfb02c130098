"""What an element does with a scheduler's signals. The test itself plays the scheduler."""

import signal
from contextlib import suppress

import psutil
import pytest

from swath.backends import signals
from swath.formats import log
from swath.formats.causes import Cause
from swath.formats.environment import JOB_VARIABLE
from swath.formats.manifest import CANCEL_NOTICE, Signals
from swath.formats.spec import Spec
from tests.support.element import Element, printed
from tests.support.waiting import until

IDLE = "touch begun; while :; do sleep 0.2 & wait; done"
UNTIL_GO = "until [ -e go ]; do sleep 0.05; done"
# It outlasts the two seconds that a cancelled task gets, and a second SIGTERM would end the sleep.
SAVES = f"trap 'touch saving; sleep 3 && echo saved >>checkpoint; exit 0' TERM; {IDLE}"
WARNING = Signals(("TERM",), asked=["USR1"])


def element_of(user, *scripts, **changes):
    return Element(user, [Spec(b"", script.encode()) for script in scripts], **changes)


def started(user, element):
    runner = element.start()
    until((user.folder / "begun").exists)
    return runner


def signal_every_process(runner, number, before_the_runner=lambda: True):
    """As Slurm and PBS do. The witness stands by once a task has run for a moment."""
    leader = psutil.Process(runner.pid)
    until(lambda: len(leader.children()) > 1)
    for process in leader.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
    until(before_the_runner)
    runner.send_signal(number)


def kinds(element):
    return [type(record) for record in element.records()]


@pytest.mark.parametrize("to_all", [False, True])
def test_a_stopped_task_gets_one_sigterm_and_time_to_save_and_is_no_success(user, to_all):
    element = element_of(user, SAVES, "touch second", signals=Signals())
    runner = started(user, element)
    if to_all:
        signal_every_process(runner, signal.SIGTERM, (user.folder / "saving").exists)
    else:
        runner.terminate()
    user.finish(runner)
    assert user.lines_of("checkpoint") == ["saved"]
    assert not element.ends() and not (user.folder / "second").exists()
    assert log.HandBack(1) in element.records()


@pytest.mark.parametrize("why", ["cancelled", "no scheduler", "the site's time is up"])
def test_a_task_that_ignores_sigterm_is_killed_and_its_scratch_is_cleared(user, home, why):
    meanings = {"cancelled": Signals(), "the site's time is up": Signals(kill_seconds=2)}.get(why)
    script = f"trap '' TERM; touch '{user.folder}/begun'; sleep 600"
    element = element_of(user, script, signals=meanings, scratch=str(home / "scratch"))
    runner = started(user, element)
    if why == "cancelled":
        (element.store / CANCEL_NOTICE).write_text("1")
    signal_every_process(runner, signal.SIGTERM) if meanings else runner.terminate()
    user.finish(runner)
    assert kinds(element)[-1] is log.ElementEnd
    assert not list((home / "scratch").rglob("*/*"))


def test_the_cancel_of_earlier_arrays_does_not_hurry_a_later_one(user):
    user.environment[JOB_VARIABLE] = "7 1 1 0 0"
    element = element_of(user, SAVES, signals=Signals())
    (element.store / CANCEL_NOTICE).write_text("0")
    runner = started(user, element)
    runner.terminate()
    user.finish(runner)
    assert user.lines_of("checkpoint") == ["saved"]


def test_a_warning_reaches_the_first_process_that_handles_it_and_kills_none(user):
    user.write("inner", f"trap 'echo inner; exit' USR1; {IDLE}")
    user.write("outer", "trap 'echo outer; kill -USR1 $!' USR1; bash inner & wait; wait")
    element = element_of(user, "bash outer | cat; echo after", "true", signals=WARNING)
    runner = started(user, element)
    runner.send_signal(signal.SIGUSR1)
    user.finish(runner)
    assert printed(element.ends()) == ["outer\ninner\nafter\n"]
    assert log.HandBack(1) in element.records()


def test_a_warning_waits_until_the_task_handles_it(user):
    script = f"touch begun; {UNTIL_GO}; trap 'echo warned; exit 0' USR1; {IDLE}"
    element = element_of(user, script, "true", signals=WARNING)
    runner = started(user, element)
    runner.send_signal(signal.SIGUSR1)
    until(lambda: log.HandBack in kinds(element))
    user.write("go", "")
    user.finish(runner)
    assert printed(element.ends()) == ["warned\n"]


def test_each_task_of_a_group_is_warned_before_its_own_limit(user):
    script = f"trap 'echo warned; exit 0' USR1; {IDLE}"
    meanings = WARNING._replace(warning_seconds=599.5)
    ends = element_of(user, script, script, signals=meanings, time_seconds=600).run()
    assert printed(ends) == ["warned\n"] * 2


def test_a_task_that_a_warning_kills_is_lost(user):
    element = element_of(user, "touch begun; exec sleep 600", signals=WARNING)
    runner = started(user, element)
    signal_every_process(runner, signal.SIGUSR1)
    user.finish(runner)
    assert [end.cause for end in element.ends()] == [Cause.LOST]


def test_tasks_survive_grid_engines_notices_and_get_sigterm_before_its_kill(user):
    element = element_of(user, SAVES, "true", signals=signals.of_grid_engine([]))
    runner = started(user, element)
    signal_every_process(runner, signal.SIGUSR1)
    until(lambda: log.HandBack in kinds(element))
    signal_every_process(runner, signal.SIGUSR2)
    user.finish(runner)
    assert user.lines_of("checkpoint") == ["saved"]


def test_a_signal_that_the_user_chose_takes_the_place_of_sigterm(user):
    script = f"trap 'echo TERM >>got' TERM; trap 'echo USR1 >>got; kill $!; exit' USR1; {IDLE}"
    element = element_of(user, script, signals=signals.of_htcondor(["kill_sig = SIGUSR1"]))
    runner = started(user, element)
    runner.send_signal(signal.SIGUSR1)
    user.finish(runner)
    assert user.lines_of("got") == ["USR1"] and not element.ends()


def test_grace_is_the_time_between_sigterm_and_sigkill(user):
    command = f"trap 'sleep 6; echo {{}} >saved; exit 0' TERM; {IDLE}".replace("touch begun", ":")
    done = user.swath("map", "--time", "1s", "--grace", "2m", command, ":::", "a", code=1)
    assert "ran out of time" in done.stderr and user.lines_of("saved") == ["a"]


def test_a_call_that_returns_after_sigterm_does_not_use_up_its_grace(user):
    user.write(
        "calls.py",
        "import signal, swath\n"
        "def work():\n"
        "    signal.signal(signal.SIGTERM, lambda *_: print('saved', file=open('saved', 'w')))\n"
        "    signal.pause()\n"
        "with swath.Executor(on='local', time='2s', grace='1h') as pool:\n"
        "    print(pool.submit(work).exception())\n",
    )
    assert "time" in user.run(user.python, "calls.py").lines[0]
    assert user.lines_of("saved") == ["saved"]


def test_tasks_get_their_grace_before_the_elements_own_end(user):
    script = f"trap 'echo saved; exit 0' TERM; {IDLE}"
    ends = element_of(user, script, script, script, "true", pack=2, end_seconds=4.0).run()
    assert [end.cause for end in ends] == [Cause.TIME] * 2
    assert printed(ends) == ["saved\n"] * 2
    later = element_of(user, "true", script, end_seconds=6.0).run()
    assert [end.cause for end in later] == [None, Cause.LOST]


@pytest.mark.on("slurm")
def test_a_call_is_warned_before_its_limit(user):
    user.write(
        "calls.py",
        "import signal, swath\n"
        "def work():\n"
        "    got = []\n"
        "    signal.signal(signal.SIGUSR1, lambda *_: got.append('warned'))\n"
        "    while not got: __import__('time').sleep(0.1)\n"
        "    return got[0]\n"
        "ask = '--signal=USR1@599'\n"
        "with swath.Executor(on='slurm', time='10m', cluster_options=ask) as pool:\n"
        "    print(pool.submit(work).result())\n",
    )
    assert user.run(user.python, "calls.py").lines == ["warned"]


def test_the_witness_says_nothing_where_the_current_folder_is_gone(user):
    (user.folder / "gone").mkdir()
    script = "rmdir ../gone; until [ $(ps -o pid= --ppid $PPID | wc -l) = 2 ]; do sleep 0.1; done"
    element = element_of(user, script, signals=Signals(), folder=str(user.folder / "gone"))
    assert user.finish(element.start()).stderr == ""
