"""The project's code is edited after keys have been taken."""

import pytest

from tests.support.waiting import until

WORKFLOW = """\
import functools, importlib, multiprocessing, os, runpy, swath
import model
HERE = os.path.dirname(__file__)

@swath.shell
def wait(x):
    return f'cd "{HERE}"; touch began; until [ -e gate ]; do sleep 0.05; done'

@swath.python
def imported(x):
    return model.get()

@swath.python
def by_name(x):
    return importlib.import_module("plug" + x).get()

@swath.python
def by_path(x):
    return runpy.run_path(f"{HERE}/model.py")["get"]()

@swath.python
def spawned(x):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(model.get)

@swath.python
def failing(x):
    return model.fail()

@swath.python
def read(x):
    exec(open(f"{HERE}/model.py").read(), found := {})
    return found["get"]()

@swath.python
def given(x):
    return x()

def main(steps: list[str]):
    ready = swath.Channel(["in"]) | wait
    return [(ready | globals()[name]).view() for name in steps]

def late(size: int):
    first = swath.Channel([0]).map(lambda _: str)
    second = (swath.Channel([1]) | wait).map(lambda _: functools.partial(model.get, bytes(size)))
    return [(first.mix(second) | given).view(), imported(x=0)]
"""
MODEL = "def get(*_): return 'old'\ndef fail(): raise ValueError(1 + 1)\n"


@pytest.fixture
def edited_run(user):
    def run(*words, code=0):
        user.write("w.py", WORKFLOW)
        user.write("model.py", MODEL)
        user.write("plugin.py", MODEL)
        driver = user.start_swath("run", *words)
        until((user.folder / "began").exists)
        user.write("model.py", "\n\ndef get(*_): return 'new'\n")
        (user.folder / "plugin.py").unlink()
        user.write("gate", "")
        return user.finish(driver, code=code)

    return run


def test_tasks_run_modules_as_they_were(edited_run):
    assert edited_run("w.py", "steps=imported,by_name,by_path,spawned").lines == ["old"] * 4


@pytest.mark.parametrize("size", [1, 10**6])
def test_so_it_is_for_a_module_that_only_a_late_argument_brings(edited_run, size):
    assert sorted(edited_run("w.py:late", f"size={size}").lines) == ["", "old"]


def test_a_traceback_shows_the_lines_that_ran(edited_run):
    said = edited_run("w.py", "steps=failing", code=1).stderr
    assert 'model.py", line 2' in said and "raise ValueError(1 + 1)" in said


def test_a_task_fails_rather_than_read_a_source_that_has_changed(edited_run):
    done = edited_run("w.py", "steps=read", code=1)
    assert not done.lines and "model.py has changed since the run began" in done.stderr


def test_no_result_of_a_script_is_kept_that_is_edited_before_or_while_it_runs(user):
    user.write("say.sh", "echo old")
    user.write(
        "w.py",
        """\
import swath
GATE = 'touch "$HERE/began"; until [ -e "$HERE/gate" ]; do sleep 0.05; done; '
say = swath.shell(output=swath.STDOUT)(lambda x: GATE + 'bash "$HERE/say.sh"')
def main():
    return say(swath.Channel([1, 2])).view(str.strip)
""",
    )
    user.environment["HERE"] = str(user.folder)
    driver = user.start_swath("run", "w.py", "--max-running", "1")
    until((user.folder / "began").exists)
    user.write("say.sh", "echo new")
    user.write("gate", "")
    done = user.finish(driver, code=1)
    assert not done.lines and "say.sh has changed since the run began" in done.stderr
    user.write("say.sh", "echo old")
    assert user.swath("run", "w.py").lines == ["old", "old"]


def test_a_notebook_that_edits_its_module_of_processes_gets_no_stale_result(user):
    steps = "import swath\ndef get(): return {}\n@swath.python\ndef work(): return get()\n"
    user.write("steps.py", steps.format(1))
    session = f"""\
import importlib, pathlib, swath, steps
def run():
    report = swath.run(steps.work(), quiet=True)
    print(*report.results, report.reused)
for number in (22, 1):
    pathlib.Path("steps.py").write_text({steps!r}.format(number))
    run()
pathlib.Path("steps.py").write_text({steps!r}.format(1) + "UNUSED = 1")
for _ in range(2):
    importlib.reload(steps)
    run()
"""
    assert user.run(user.python, "-c", session).lines == ["22 0", "1 0", "1 0", "1 1"]
    fresh = "import steps, swath; print(swath.run(steps.work()).reused)"
    assert user.run(user.python, "-c", fresh).lines == ["1"]
