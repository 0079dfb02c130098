import asyncio
import os
import signal
import threading
import time
from concurrent.futures import BrokenExecutor, CancelledError, Future, as_completed, wait
from functools import partial
from pathlib import Path

import pytest

import swath
from swath import SwathError
from swath.executor.callables import Callables
from swath.state.tasks import TaskState
from swath.store.history import History, latest_run
from swath.store.layout import Store
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("here")


def gated():
    """A call that says when it has started, and then waits to be let go."""

    def call():
        Path("started").touch()
        while not Path("gate").exists():
            time.sleep(0.02)

    return call


def test_futures_are_real_and_calls_see_the_values_of_their_time(here):
    with swath.Executor() as pool:
        futures = [pool.submit(lambda scale: n * scale, scale=10) for n in range(5)]  # noqa: B023
        assert all(isinstance(future, Future) for future in futures)
        assert sorted(future.result() for future in as_completed(futures)) == [0, 10, 20, 30, 40]
        assert list(pool.map(pow, [2, 3], [3, 2])) == [8, 9]
        assert pool.submit(bytes, 3_000_000).result() == bytes(3_000_000)

        async def awaited():
            return await asyncio.get_running_loop().run_in_executor(pool, os.getcwd)

        assert here.samefile(asyncio.run(awaited()))
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(int)


def test_a_function_is_pickled_again_only_if_it_may_have_changed():
    callables, number, numbers = Callables(), 1, [1]

    def inner():
        return number

    first = callables.pickled(partial(lambda _: inner(), 1))
    functions = [lambda: inner(), lambda: numbers]
    fixed, changing = map(callables.pickled, functions)
    assert first.stateless and not changing.stateless
    assert callables.pickled(functions[0]) is fixed
    number = 2
    numbers.append(2)
    assert callables.pickled(functions[0]).data != fixed.data
    assert callables.pickled(functions[1]).data != changing.data


def test_each_way_of_failing_reaches_its_own_future_alone():
    class Odd(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    def odd():
        raise Odd(1, 2)

    def divide(n):
        return 1 / n

    with swath.Executor(group=10, max_running=1) as pool:
        raised, unpicklable_error = pool.submit(divide, 0), pool.submit(odd)
        crashed, killed = pool.submit(os._exit, 3), pool.submit(signal.raise_signal, signal.SIGABRT)
        bad_argument, bad_result = pool.submit(id, threading.Lock()), pool.submit(threading.Lock)
        assert pool.submit(divide, 2).result() == 0.5
    assert isinstance(raised.exception(), ZeroDivisionError)
    trace = str(raised.exception().__cause__)
    assert "return 1 / n" in trace and os.path.dirname(swath.__file__) not in trace
    assert "Odd: 1 and 2" in str(unpicklable_error.exception())
    assert "_exit(3), failed with exit code 3" in str(crashed.exception())
    assert isinstance(killed.exception(), SwathError) and "SIGABRT" in str(killed.exception())
    for future in (bad_argument, bad_result):
        assert "cannot pickle" in str(future.exception())


def test_a_cancelled_call_never_runs():
    with swath.Executor(max_running=1) as pool:
        running = pool.submit(gated())
        until(Path("started").exists)
        dropped, kept = pool.submit(os.mkdir, "dropped"), pool.submit(os.mkdir, "kept")
        assert dropped.cancel() and not running.cancel()
        Path("gate").touch()
        assert len(wait([running, dropped, kept]).done) == 3
    assert Path("kept").exists() and not Path("dropped").exists()


def queued_calls():
    store = Store.at(".swath")
    return History(store, latest_run(store), time.time()).counts()["call"][TaskState.QUEUED]


def test_shutdown_takes_back_calls_that_wait_behind_a_running_one():
    pool = swath.Executor(max_running=1, group=3)
    running, *waiting = [
        pool.submit(gated()),
        *(pool.submit(os.mkdir, f"made{n}") for n in range(9)),
    ]
    until(Path("started").exists)
    pool.shutdown(wait=False, cancel_futures=True)
    try:
        until(lambda: not queued_calls())
    finally:
        Path("gate").touch()
    pool.shutdown()
    assert all(future.cancelled() for future in waiting)
    assert running.result() is None and not list(Path().glob("made*"))
    with pytest.raises(CancelledError):
        waiting[0].result()


def test_resources_and_checks_can_be_functions_of_a_call():
    def memory(size):
        return int(os.environ["SWATH_MEMORY_MB"])

    settings = {"memory": lambda size, attempt: f"{size * attempt}M", "retries": 1}
    with swath.Executor(check=lambda got: got >= 20, **settings) as pool:
        retried, hopeless = pool.submit(memory, 15), pool.submit(memory, size=5)
    assert retried.result() == 30
    with pytest.raises(SwathError, match="failed its check"):
        hopeless.result()


def test_a_run_that_stops_leaves_no_future_waiting():
    with swath.Executor(on_error="stop", max_running=1, group=1) as pool:
        pool.submit(gated())
        failed, other = pool.submit(int, "x"), pool.submit(int)
        Path("gate").touch()
        assert isinstance(other.exception(), BrokenExecutor)
        assert isinstance(failed.exception(), ValueError)
        with pytest.raises(BrokenExecutor, match="on_error"):
            pool.submit(int)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"publish": "results"}, "only the processes of a workflow"),
        ({"cache": "content"}, "Give cache=True"),
        ({"initializer": 3}, "cannot be called"),
        ({"initializer": print, "initargs": "text"}, "must be a tuple"),
        ({"initializer": print, "initargs": [threading.Lock()]}, "cannot be sent to the nodes"),
        ({"max_tasks_per_child": 0}, "not a whole number"),
        ({"stage_in": "a"}, "only commands have"),
        ({"memroy": "1G"}, "Did you mean 'memory'"),
        ({"cpus": 10**6}, "more than this machine has"),
        ({"store": "/dev/null/store"}, "/dev/null/store"),
    ],
)
def test_a_wrong_setting_is_refused_at_once(settings, words):
    with pytest.raises(SwathError, match=words):
        swath.Executor(**settings)


def test_a_script_that_forgets_to_shut_down_still_gets_its_calls_made(user):
    user.run(user.python, "-c", "import os, swath; swath.Executor().submit(os.mkdir, 'made')")
    assert (user.folder / "made").exists()


def test_ctrl_c_cancels_the_jobs(site, user):
    script = """\
import os, time, swath
with swath.Executor() as pool:
    pool.submit(lambda: (os.mkdir("started"), time.sleep(600))).result()
"""
    process = user.start(user.python, "-c", script)
    until((user.folder / "started").exists)
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in user.finish(process, code=-signal.SIGINT).stderr
    assert not site.queued()
