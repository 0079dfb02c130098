"""`swath why` traces a published file back to the user's own."""

import json
import os
import socket

import pytest

PIPELINE = """
import swath

class Trap:
    def __reduce__(self):
        return open, (%r, "a")

@swath.shell(output="{text.stem}.up", env={"GREETING": "hello"}, setup="true")
def shout(text: swath.File):
    return 'tr a-z A-Z < "$text" > "${text%%.txt}.up"'

@swath.python
def measure(loud: swath.File):
    return len(loud.read_text()), Trap()

@swath.shell(output="report", publish="results")
def report(whole: swath.File, total: int):
    return 'mkdir report; cp "$whole" report/all.txt; echo $total > report/total'

def main():
    loud = swath.Channel.from_glob("data/*.txt") | shout
    total = (loud | measure).collect().map(lambda pairs: sum(n for n, _ in pairs))
    return report(whole=loud.concat_files("whole.txt"), total=total)
"""


@pytest.fixture
def finished(site, user):
    user.write("data/a.txt", "one\n")
    user.write("data/b.txt", "two\n")
    user.write("pipeline.py", PIPELINE % str(user.folder / "unpickled"))
    user.swath("run", "pipeline.py", "--name", "study", "--on", site.on)


def why(user, path="results/report/all.txt"):
    return json.loads(user.swath("why", "--json", path).stdout)


def by_name(answer):
    return {f"{task['process']}[{task['index']}]": task for task in answer["tasks"]}


@pytest.mark.on("local", "slurm")
def test_it_follows_files_and_values_back_to_the_users_own_and_unpickles_nothing(user, finished):
    (user.folder / "unpickled").unlink()
    answer = why(user)
    tasks = by_name(answer)
    assert (answer["state"], answer["changed"], answer["note"]) == ("unchanged", False, None)
    assert answer["folder"] == str(user.folder / "results/report")
    assert next(iter(tasks)) == "report[0]"
    assert set(tasks) == {"report[0]", "shout[0]", "shout[1]", "measure[0]", "measure[1]"}
    (whole,) = tasks["report[0]"]["inputs"]
    assert [each["task"]["index"] for each in whole["joined_from"]] == [0, 1]
    shout = tasks["shout[1]"]
    assert [each["path"] for each in shout["inputs"]] == [str(user.folder / "data/b.txt")]
    assert shout["script"] == 'tr a-z A-Z < "$text" > "${text%.txt}.up"'
    assert (shout["env"], shout["setup"]) == ({"GREETING": "hello"}, ["true"])
    assert shout["host"].partition(".")[0] == socket.gethostname().partition(".")[0]
    assert "len(loud.read_text())" in tasks["measure[0]"]["script"]
    assert "b.txt: your file data/b.txt" in user.swath("why", "results/report").stdout.decode()
    assert not (user.folder / "unpickled").exists()


def test_a_reused_task_is_shown_as_it_ran(user, finished):
    user.write("data/b.txt", "three\n")
    user.swath("run", "pipeline.py", "--name", "study")
    user.write("pipeline.py", "raise SystemExit('edited since')")
    runs = {name: task["run"] for name, task in by_name(why(user)).items()}
    assert [runs[name] for name in ("shout[0]", "shout[1]")] == ["study@1", "study@2"]


def test_it_says_what_became_of_the_file(user, finished):
    path = user.folder / "results/report/total"
    path.write_text("edited")
    assert (why(user, path)["state"], why(user, path)["changed"]) == ("changed", True)
    assert "CHANGED since" in user.swath("why", path).lines[1]
    assert why(user)["state"] == "unchanged"
    path.unlink()
    assert why(user, path)["state"] == "removed"


def test_it_follows_a_project_that_has_moved(user, finished):
    user.folder = user.folder.rename(user.folder.with_name("moved"))
    user.environment["PWD"] = str(user.folder)
    (given,) = by_name(why(user))["shout[0]"]["inputs"]
    assert given["path"] == str(user.folder / "data/a.txt")


def test_after_a_cleaning_it_says_how_little_is_known(user, finished):
    user.swath("clean", "--all")
    answer = why(user)
    assert (answer["process"], answer["tasks"]) == ("report", [])
    assert "removed from the store" in answer["note"]


@pytest.mark.parametrize("path", ["data/a.txt", "nothing", os.devnull])
def test_a_file_that_was_not_published_is_an_error(user, finished, path):
    done = user.swath("why", path, code=2)
    assert path in done.stderr
    assert not done.stdout
