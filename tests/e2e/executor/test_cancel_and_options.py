import os
import time
from concurrent.futures import CancelledError, Future, wait
from pathlib import Path

import psutil
import pytest

import swath
from swath import SwathError
from swath.store.layout import Store
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("here")


def gated():
    def call(name, gate="gate"):
        with open("ran", "a") as file:
            print(name, os.getpid(), file=file)
        while not Path(gate).exists():
            time.sleep(0.02)
        return name

    return call


def started():
    lines = Path("ran").read_text().splitlines() if Path("ran").exists() else []
    return [(name, int(pid)) for name, pid in map(str.split, lines)]


@pytest.mark.parametrize("group", [1, 4])
def test_cancel_ends_a_running_and_a_queued_call_and_no_other(group):
    with swath.Executor(max_running=1, group=group, retries=1) as pool:
        try:
            # Behind this one, the others gather into one group.
            pool.submit(gated(), "first", "all submitted")
            until(started)
            futures = {name: pool.submit(gated(), name) for name in "abc"}
            Path("all submitted").touch()
            [(_, pid)] = until(lambda: started()[1:])
            assert pool.cancel(futures["b"]) and pool.cancel(futures["a"])
            assert wait([futures["a"], futures["b"]], timeout=0).not_done == set()
            until(lambda: not psutil.pid_exists(pid))
        finally:
            Path("gate").touch()
        assert futures["c"].result() == "c" and not pool.cancel(futures["c"])
        assert pool.cancel(futures["a"]) and futures["a"].cancelled()
        with pytest.raises(CancelledError):
            futures["a"].result()
        with pytest.raises(SwathError, match="no future of this executor"):
            pool.cancel(Future())
    assert [name for name, _ in started()] == ["first", "a", "c"]


def test_the_command_cancels_a_future(user):
    script = """\
import os, time, swath
with swath.Executor(name="calls") as pool:
    quick, slow = pool.submit(int), pool.submit(lambda: (os.mkdir("started"), time.sleep(600)))
print(quick.result(), slow.cancelled())
"""
    process = user.start(user.python, "-c", script)
    until((user.folder / "started").exists)
    user.swath("cancel", "calls", "--task", "1")
    assert user.finish(process).lines == ["0 True"]


def test_options_give_other_settings_within_the_limits_of_one_run():
    def alone(name):
        os.mkdir("busy")
        time.sleep(0.1)
        os.rmdir("busy")
        return os.environ["SWATH_MEMORY_MB"], os.environ.get(name)

    with swath.Executor(max_running=1, memory="10M", env={"A": "a"}) as pool:
        large = [pool.options(memory="40M").submit(alone, "A") for _ in range(2)]
        small = pool.submit(alone, "B")
        with pool.options(memory="40M").options(env={"B": "b"}) as nested:
            both = nested.submit(alone, "B")
        assert both.done() and both.result() == ("40", "b")
        with pytest.raises(RuntimeError, match="after shutdown"):
            nested.submit(int)
        assert pool.submit(int).result() == 0
    assert [each.result() for each in large] == [("40", "a")] * 2 and small.result() == ("10", None)
    assert len(Store.at(".swath").runs()) == 1


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"max_running": 2}, "holds for a whole run"),
        ({"cpus": 10**6}, "more than this machine has"),
        ({"nodes": 2}, "cannot give one task 2 nodes"),
        ({"cache": True}, "Give cache=True to Executor"),
        ({"publish": "results"}, "only the processes of a workflow"),
    ],
)
def test_wrong_options_are_refused_at_once_and_harm_no_call(settings, words):
    with swath.Executor() as pool, pytest.raises(SwathError, match=words):
        pool.options(**settings)
