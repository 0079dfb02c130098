"""A project keeps its finished work when its folder is moved or copied, and none becomes wrong."""

import os
import shutil

import pytest

from tests.support.waiting import until

PIPELINE = """
from pathlib import Path
import swath
from swath import Channel, File

HERE = Path(__file__).parent
NOTES = HERE / "data" / "notes"

@swath.shell(output="parts", publish="results/{file}", publish_mode="link")
def grow(file: File, folder: File, names: str):
    return f'''mkdir parts; for n in $names; do sh '{HERE}/tool.sh' "$file" > parts/$n; done'''

@swath.python
def size(parts: File, beside: str):
    return parts, Path(parts, "x").stat().st_size + len(NOTES.read_text())

def main(names: str = "x y"):
    grown = grow(Channel.from_glob("data/*.txt"), folder=File("data"), names=names)
    sizes = size(grown, beside=str(NOTES))
    return sizes.view(lambda pair: (pair[1], Path(pair[0], "x").read_text()[0]))
"""
RESULTS = ["(70002, 'a')", "(70002, 'b')"]

KNOWS_ITS_PLACE = """
import os
from pathlib import Path
import swath
from swath import File

HERE = Path(__file__).parent
NOTES = HERE / "notes"

@swath.python
def text():
    return str(NOTES)

@swath.python
def path():
    return NOTES

@swath.python
def name():
    return HERE.name

@swath.python
def resolved(file: File):
    return Path(file).resolve().parent.name

@swath.shell(output=swath.STDOUT)
def real(file: File):
    return '''basename "$(dirname "$(readlink -f "$file")")"'''

@swath.shell(output=swath.STDOUT)
def printed():
    return f"echo '{NOTES}'"

@swath.shell(output="made")
def written(size: int):
    return f'''(echo '{NOTES}'; head -c "$size" /dev/zero) > made'''

def main():
    notes = File("notes")
    files = written(swath.Channel([0, 70_000])).map(lambda file: file.read_text().strip("\\0"))
    others = [path(), name(), resolved(file=notes), real(file=notes), printed(), files]
    return text().mix(*others).view(lambda result: str(result).strip())
"""


def go_to(user, name, how=os.rename):
    """Move or copy the user's folder, and work in the new one. Return the old one."""
    before, user.folder = user.folder, user.folder.parent / name
    user.folder.parent.mkdir(exist_ok=True)
    how(before, user.folder)
    user.environment["PWD"] = str(user.folder)
    return before


def move_and_link(old, new):
    os.rename(old, new)
    os.symlink(new, old)


def run(user, *words):
    done = user.swath("run", "pipeline.py", *words)
    return sorted(done.lines), done.stderr


@pytest.fixture
def project(user):
    user.write("pipeline.py", PIPELINE)
    user.write("tool.sh", 'cat "$1"; head -c 70000 /dev/zero')
    for name in ("a.txt", "b.txt", "notes"):
        user.write(f"data/{name}", name[0])
    assert run(user)[0] == RESULTS


@pytest.mark.parametrize("how", [os.rename, shutil.copytree, move_and_link])
def test_a_workflow_reuses_everything(user, project, how):
    go_to(user, "elsewhere/new name", how)
    lines, said = run(user)
    assert lines == RESULTS
    assert "4 reused (0 submissions)" in said


def test_work_from_each_place_is_kept_and_so_is_the_record_of_published_files(user, project):
    first = go_to(user, "second")
    assert "4 done" in run(user, "names=x z")[1]
    assert sorted(os.listdir(user.folder / "results/a.txt/parts")) == ["x", "z"]
    for place in ("third", first):
        go_to(user, place)
        assert "4 reused (0 submissions)" in run(user, "names=x z")[1]
    assert "4 reused (0 submissions)" in run(user)[1]
    assert sorted(os.listdir(user.folder / "results/a.txt/parts")) == ["x", "y"]


def test_a_copy_and_its_original_go_their_own_ways(user, project):
    original = go_to(user, "copy", shutil.copytree)
    copy = user.folder
    for folder, letter in ((copy, "c"), (original, "o")):
        user.folder = folder
        user.write("data/a.txt", letter)
        assert run(user)[0] == sorted(["(70002, 'b')", f"(70002, '{letter}')"])
    for folder, letter in ((copy, "c"), (original, "o")):
        user.folder = folder
        assert "4 reused (0 submissions)" in run(user)[1]
        assert (folder / "results/a.txt/parts/x").read_text()[0] == letter


@pytest.mark.parametrize("how", [os.rename, shutil.copytree])
def test_a_task_whose_result_depends_on_the_folder_runs_again_once(user, how):
    user.write("pipeline.py", KNOWS_ITS_PLACE)
    user.write("notes", "")
    run(user)
    go_to(user, "new", how)
    expected = [f"{user.folder}/notes"] * 5 + ["new"] * 3
    assert run(user)[0] == expected
    lines, said = run(user)
    assert lines == expected
    assert "8 reused (0 submissions)" in said


def resume(user, command, *values):
    return user.swath("map", "--resume", command, ":::", *values)


@pytest.mark.parametrize("how", [os.rename, shutil.copytree])
def test_map_resumes(user, how):
    resume(user, "echo {/} >> ran", "a", "b")
    resume(user, "basename {} >> ran", f"{user.folder}/c")
    go_to(user, "new name", how)
    resume(user, "echo {/} >> ran", "a", "d")
    resume(user, "basename {} >> ran", f"{user.folder}/c")
    assert sorted(user.lines_of("ran")) == ["a", "b", "c", "d"]


def test_staged_commands_and_parts_resume(user):
    def both():
        staged = ["--stage-in", "{}", "--stage-out", "{}.out", "cp {} {}.out", ":::", "a"]
        parts = ["chunk", "--resume", "-i", "a", "--lines", "1", "cat"]
        return user.swath("map", "--resume", *staged).stderr, user.swath(*parts).stderr

    user.write("a", "text\n")
    both()
    go_to(user, "new")
    assert ["1 reused" in said for said in both()] == [True, True]


def test_a_command_that_depends_on_where_it_is_runs_again(user):
    def outputs():
        says_it = f"{user.python} -c 'import os; print(os.path.abspath(\"x\"))'"
        commands = ["cat ../near", 'basename "$PWD"', says_it]
        return user.swath("map", "--resume", ":::", *commands).lines

    user.write("../near", "old\n")
    user.write("../other/near", "new\n")
    assert outputs() == ["old", "my work", f"{user.folder}/x"]
    go_to(user, "other/project")
    assert outputs() == ["new", "project", f"{user.folder}/x"]


def test_the_originals_files_do_not_pass_for_the_copys(user):
    user.write("a", "original\n")
    resume(user, "true", "x")
    original = go_to(user, "copy", shutil.copytree)
    user.write("a", "copy\n")
    assert resume(user, "cat", f"{original}/a").lines == ["original"]
    assert resume(user, "cat", f"{user.folder}/a").lines == ["copy"]


@pytest.mark.parametrize("share", ["by its path", "by a link", "taken over"])
def test_another_project_with_the_same_store_is_not_the_same_project(user, share):
    user.write("a", "first\n")
    resume(user, "cat", "a")
    store = go_to(user, "other", lambda _, new: new.mkdir()) / ".swath"
    user.write("a", "second\n")
    flags = ["--store", str(store)] if share == "by its path" else []
    if not flags:
        (os.symlink if share == "by a link" else os.rename)(store, user.folder / ".swath")
    assert user.swath("map", *flags, "--resume", "cat", ":::", "a").lines == ["second"]


def test_a_copy_leaves_the_originals_live_run_alone(user):
    command = "touch began; until [ -e go ]; do sleep 0.05; done; echo {}"
    driver = user.start_swath("map", "--resume", command, ":::", "a")
    until((user.folder / "began").exists)
    original = go_to(user, "copy", shutil.copytree)
    user.write("go", "")
    assert resume(user, command, "a").lines == ["a"]
    (original / "go").touch()
    assert user.finish(driver).lines == ["a"]
