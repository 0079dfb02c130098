"""Each script notes in `ran` the calls that really run."""

import pytest

from tests.support.waiting import until

HEAD = """\
import os, sys, time
from pathlib import Path
import swath

def note(word):
    with open("ran", "a") as file:
        print(word, file=file)
"""

SWEEP = """
def train(n):
    note(n)
    is_late = len(Path("ran").read_text().split()) > 100
    while is_late and not os.path.exists("gate"):
        time.sleep(0.05)
    return n * n

with swath.Executor(on=sys.argv[1], name="sweep", cache=True, group=10) as pool:
    for n, result in enumerate(pool.map(train, range(200))):
        assert result == n * n
        print(n, flush=True)
"""


def run(user, body, *words):
    """Return what a script prints, and the calls that it ran."""
    before = len(user.lines_of("ran"))
    user.write("script.py", HEAD + body)
    lines = user.run(user.python, "script.py", *words).lines
    return lines, sorted(user.lines_of("ran")[before:])


@pytest.mark.on("local", "slurm")
def test_a_sweep_that_is_killed_half_way_is_finished_and_each_call_runs_once(site, user):
    user.write("script.py", HEAD + SWEEP)
    first = user.start(user.python, "script.py", site.on)
    until(lambda: len(user.lines_of("ran")) > 100)
    first.kill()
    first.wait()
    assert site.queued() and len(user.lines_of("ran")) < 200
    second = user.start(user.python, "script.py", site.on)
    assert second.stderr.readline().startswith(b"swath: taking over run sweep")
    user.write("gate", "")
    assert len(user.finish(second).lines) == 200
    assert len(user.run(user.python, "script.py", site.on).lines) == 200
    assert sorted(map(int, user.lines_of("ran"))) == list(range(200))
    assert not site.queued()


def test_jobs_that_no_call_asks_for_go_on_until_others_run_in_their_place(site, user):
    body = """
def wait(name):
    note(name)
    while name == "old" and not os.path.exists("gate"):
        time.sleep(0.05)

for names in sys.argv[1:]:
    with swath.Executor(name="sweep", cache=True) as pool:
        list(pool.map(wait, names.split()))
"""
    user.write("script.py", HEAD + body)
    first = user.start(user.python, "script.py", "quick", "old")
    try:
        until(lambda: "old" in user.lines_of("ran"))
        first.kill()
        first.wait()
        said = user.run(user.python, "script.py", "quick", "").stderr
        assert said.count("goes on with 1 earlier call") == 2 and site.queued()
        assert run(user, body, "quick new")[1] == ["new"] and not site.queued()
    finally:
        user.write("gate", "")


def test_a_call_runs_again_only_if_its_function_or_arguments_have_changed(user):
    body = """
SCALE = 2

def scaled(n):
    note(n)
    return n * SCALE / n

with swath.Executor(cache=True) as pool:
    futures = [pool.submit(scaled, n) for n in map(int, sys.argv[1:])]
print(*(future.exception() or future.result() for future in futures))
"""
    assert run(user, body, "1", "2", "0") == (["2.0 2.0 division by zero"], ["0", "1", "2"])
    moved = "\n# A comment\n" + body.replace("cache=True", "cache=True, memory='50M'")
    assert run(user, moved, "3", "2", "0", "1")[1] == ["0", "3"]
    assert run(user, body.replace("= 2", "= 3"), "1") == (["3.0"], ["1"])
    user.write("swath.toml", "cache = true")
    assert run(user, body.replace("cache=True", ""), "1")[1] == ["1"]


def test_a_long_lived_executor_sees_each_change_between_its_calls(user):
    body = """
def through(function):
    return function()

def offset():
    note("offset")
    return OFFSET

def read(path):
    note("read")
    return path.read_text()

def from_module():
    import helper
    note("module")
    return helper.VALUE

with swath.Executor(cache=True) as pool:
    for OFFSET in (1, 2, 1):
        print(pool.submit(offset).result(), pool.submit(through, offset).result())
    for text in sys.argv[1:]:
        if not os.path.exists("data") or Path("data").read_text() != text:
            Path("data").write_text(text)
            Path("helper.py").write_text(f"VALUE = {text!r}")
        print(pool.submit(read, Path("data")).result(), pool.submit(from_module).result())
"""
    offsets = ["1 1", "2 2", "1 1"]
    lines, ran = run(user, body, "a", "bb", "bb")
    assert lines == [*offsets, "a a", "bb bb", "bb bb"]
    assert ran == ["module"] * 2 + ["offset"] * 4 + ["read"] * 2
    assert run(user, body, "bb", "ccc") == ([*offsets, "bb bb", "ccc ccc"], ["module", "read"])


def test_a_function_among_the_arguments_counts_with_its_globals_of_that_moment(user):
    body = """
def offset():
    return OFFSET

with swath.Executor(cache=True) as pool:
    futures = []
    for OFFSET in sys.argv[1:]:
        futures.append(pool.submit(lambda function: function(), offset))
print(*(future.result() for future in futures))
"""
    assert run(user, body, *"aaaa")[0] == ["a a a a"]
    assert run(user, body, *"abcd")[0] == ["a b c d"]


def test_equal_calls_that_are_made_together_each_keep_a_result_of_their_own(user):
    body = """
def draw():
    note("draw")
    return os.urandom(8).hex()

with swath.Executor(cache=True) as pool:
    for executor in (pool, pool, pool.options(cache=False)):
        futures = [executor.submit(draw) for _ in range(3)]
        print(*(future.result() for future in futures))
"""
    (first, again, uncached), ran = run(user, body)
    assert first == again and len({*first.split(), *uncached.split()}) == len(ran) == 6
    lines, ran = run(user, body)
    assert lines[0] == first and len(ran) == 3


def test_the_initializer_and_its_arguments_are_in_the_key(user):
    body = """
def load(word):
    global model
    model = word

def predict():
    note("predict")
    return model

with swath.Executor(cache=True, initializer=load, initargs=[sys.argv[1]]) as pool:
    print(pool.submit(predict).result())
"""
    assert run(user, body, "a") == (["a"], ["predict"])
    assert run(user, body, "b") == (["b"], ["predict"])
    assert run(user, body, "a") == (["a"], [])
