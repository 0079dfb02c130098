"""`--until` runs a part of a workflow, and `--force` runs a part again."""

import json
import os
import signal

import pytest

from tests.e2e.run.test_dry_run import Project, brief
from tests.support.waiting import until

FORK = """
import os, swath
RAN = os.path.abspath("ran")

@swath.shell(output="a{n}", publish="results")
def first(n: int): return f'echo first >> "{RAN}"; head -c 70000 /dev/zero > a$n'
@swath.shell(output="{a.name}.left", publish="results")
def left(a: swath.File): return f'echo left >> "{RAN}"; cp "$a" "$a.left"'
@swath.shell
def right(a: swath.File): return f'echo right >> "{RAN}"'
@swath.shell
def last(b: swath.File, notes: swath.File): return f'echo last >> "{RAN}"'

def main(notes: str = "reads/a.fq"):
    made = swath.Channel([1, 2]) | first
    return [last(made | left, notes=swath.File(notes)), made | right]
"""


@pytest.fixture
def project(user):
    return Project(user, FORK)


def published(user):
    return sorted(os.listdir(user.folder / "results"))


def test_until_runs_what_a_process_needs_and_the_rest_follows_later(project):
    assert list(project.dry("--until", "left")) == ["first", "left"]
    assert project.run("--until", "left") == {"first": 2, "left": 2}
    assert published(project.user) == ["a1", "a1.left", "a2", "a2.left"]
    assert project.run("--until", "left", "--until", "right") == {"right": 2}
    assert project.run() == {"last": 2}


def test_force_reruns_a_process_and_what_follows_it(project):
    project.run()
    assert brief(project.dry("--force", "left")) == {
        "first": (2, 0, []),
        "left": (0, 2, ["--force"]),
        "last": (0, 0, ["waiting for left"]),
        "right": (2, 0, []),
    }
    assert project.run("--force", "left") == {"left": 2, "last": 2}
    assert project.run() == {}
    assert project.run("--force", "right", "--force", "last") == {"right": 2, "last": 2}
    assert project.run("--force", "first", "--until", "right") == {"first": 2, "right": 2}
    assert published(project.user) == ["a1", "a1.left", "a2", "a2.left"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--until lef", "--until: the workflow has no process 'lef'. Choose from: first, left, "),
        ("--force main", "no process 'main'. Choose from: first, left, last, right."),
        ("--until left --force right", "Add --until right."),
    ],
)
def test_a_wrong_name_is_refused_before_anything_runs(project, words, message):
    assert project.run(*words.split(), code=2) == {}
    assert message in project.stderr
    assert not (project.user.folder / ".swath").exists()


def test_until_replaces_no_input_of_a_process_that_it_leaves_out(project):
    own = project.user.write("results/a1", "mine")
    project.run("notes=results/a1", "--until", "first")
    assert own.read_text() == "mine"
    assert "could not be published yet" in project.stderr


def test_a_run_with_until_supersedes_no_whole_one(project):
    project.run()
    project.run("--until", "first")
    project.user.swath("clean", "--superseded", code=None)
    assert project.run() == {}


TWICE = """
import os, swath
RAN = os.path.abspath("ran")
@swath.python
def add(n: int):
    print(n, file=open(RAN, "a"))
    return n + 1
def main(): return swath.Channel([1]) | add | add | add
"""


def test_one_use_of_a_process_can_be_named(user):
    project = Project(user, TWICE)
    assert project.run("--until", "add-2") == {"1": 1, "2": 1}
    assert project.run("--until", "add") == {"3": 1}
    assert project.run("--force", "add-2") == {"2": 1, "3": 1}


GATED = """
import os, swath
HOME = os.getcwd()
@swath.shell(output="a")
def first(n: int): return f'echo first >> "{HOME}/ran"; touch a'
@swath.shell
def second(a: swath.File):
    return f'cd "{HOME}"; echo second >> ran; until [ -e gate ]; do sleep 0.05; done'
def main(): return swath.Channel([1]) | first | second
"""


def kill_driver_in_second(user, *words):
    user.write("ran", "")
    driver = user.start_swath("run", "flow.py", *words)
    until(lambda: "second" in user.lines_of("ran"))
    os.kill(driver.pid, signal.SIGKILL)
    driver.wait()
    user.write("gate", "")
    until(lambda: json.dumps(user.status()).count('"done": 1') >= 2)


def test_force_reaches_what_a_dead_driver_had_finished(user):
    project = Project(user, GATED)
    kill_driver_in_second(user)
    assert brief(project.dry()) == {"first": (1, 0, []), "second": (1, 0, [])}
    assert project.run("--force", "first") == {"first": 1, "second": 1}


def test_the_same_forced_command_goes_on_where_its_driver_died(user):
    project = Project(user, GATED)
    kill_driver_in_second(user, "--force", "first")
    assert project.run("--force", "first") == {}
