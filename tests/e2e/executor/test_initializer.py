"""The standard `ProcessPoolExecutor` says what is right, where it can run the same script."""

import os
from collections import Counter
from concurrent.futures import BrokenExecutor

import pytest

import swath

SCRIPT = """\
import functools, os, signal, sys
from concurrent.futures import ProcessPoolExecutor
import swath

model, calls, notes = None, 0, {}

def load(weights, name):
    global model, calls, late
    print(os.getpid(), file=open("loads", "a"))
    model, calls, late = weights, 0, name
    notes["name"] = name
    os.environ["LOADED"] = name
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)

def size():
    return len(model)

class Scorer:
    def __call__(self, n):
        return size() + n

def predict(n):
    global calls
    calls += 1
    ignores = signal.getsignal(signal.SIGUSR1) == signal.SIG_IGN
    return n, size(), calls, late, notes, os.environ["LOADED"], ignores

def apply(function):
    return function(), calls

if __name__ == "__main__":
    how = {"initializer": load, "initargs": (bytes(int(sys.argv[2])), "small")}
    if sys.argv[1] == "swath":
        pool = swath.Executor(max_running=1, **how)
    else:
        pool = ProcessPoolExecutor(1, **how)
    with pool:
        futures = [pool.submit(predict, 1), pool.submit(functools.partial(predict, 2))]
        futures += [pool.submit(Scorer(), 3), pool.submit(apply, size), pool.submit(predict, 4)]
    print(*(future.result() for future in futures), sep="\\n")
"""


@pytest.mark.parametrize("size", ["5", "500000"])
def test_calls_see_what_the_initializer_left_as_in_a_process_pool(user, size):
    user.write("script.py", SCRIPT)
    expected = user.run(user.python, "script.py", "standard", size).lines
    (user.folder / "loads").unlink()
    lines = user.run(user.python, "script.py", "swath", size).lines
    assert len(user.lines_of("loads")) == 1 and len(lines) == 5
    assert lines == expected


def test_a_worker_is_replaced_after_its_most_calls_and_initialized_again(here):
    def mark():
        os.mkdir(str(os.getpid()))

    with swath.Executor(initializer=mark, max_tasks_per_child=2, max_running=1) as pool:
        futures = [pool.submit(os.getpid) for _ in range(6)]
    calls = Counter(future.result() for future in futures)
    assert list(calls.values()) == [2, 2, 2]
    assert {path.name for path in here.glob("[0-9]*")} == set(map(str, calls))


def test_a_failing_initializer_breaks_the_pool_and_is_reported_once(user):
    script = """\
import os, swath
from concurrent.futures.process import BrokenProcessPool

def load():
    raise FileNotFoundError("no weights")

with swath.Executor(initializer=load) as pool:
    futures = [pool.submit(os.mkdir, f"made{n}") for n in range(30)]
assert all(isinstance(future.exception(), BrokenProcessPool) for future in futures)
futures[-1].result()
"""
    user.write("script.py", script)
    said = user.run(user.python, "script.py", code=1).stderr
    assert said.count('raise FileNotFoundError("no weights")') == 1
    assert said.endswith("the initializer raised FileNotFoundError: no weights\n")
    assert not list(user.folder.glob("made*"))


def test_a_broken_pool_takes_no_more_calls(here):
    with swath.Executor(initializer=int, initargs=["x"]) as pool:
        assert isinstance(pool.submit(int).exception(), BrokenExecutor)
        with pytest.raises(BrokenExecutor, match="initializer raised ValueError"):
            pool.submit(int)
