import json

import pytest

from swath.model.errors import SwathError
from swath.store.cleaning import Cleaning
from swath.store.layout import Store
from tests.support.waiting import until

PIPELINE = """
import swath

@swath.shell(output="{n}.bin", publish="results")
def large(n: int):
    return "head -c 200000 /dev/zero > $n.bin"

def main(n: int):
    return large(swath.Channel([n]))
"""


def clean(user, *words, code=0):
    return json.loads(user.swath("clean", "--json", *words, code=code).stdout)


def size(user):
    return sum(path.stat().st_size for path in user.stored() if path.is_file())


@pytest.fixture
def run(user):
    user.write("pipeline.py", PIPELINE)
    return lambda name, n: user.swath("run", "pipeline.py", f"n={n}", "--name", name).stderr


def test_it_frees_what_it_says_and_keeps_what_is_used(user, run):
    run("first", 1), run("other", 2), run("reuser", 1)
    before = size(user)
    planned = clean(user, "--dry-run", "first", "other", code=1)
    assert size(user) == before
    assert clean(user, "first", "other", code=1) == planned
    assert planned["removed"] == ["other@1"]
    assert planned["kept"] == {"first@1": "run reuser uses its results"}
    assert before - size(user) == planned["bytes"] > 200_000
    assert (user.folder / "results/2.bin").stat().st_size == 200_000
    assert "1 reused" in run("again", 1)
    assert clean(user, "--older-than", "1h")["removed"] == []
    assert len(clean(user, "--older-than", "0.001s")["removed"]) == 3
    assert size(user) < 200_000 + next(user.folder.glob(".swath/runner-*")).stat().st_size


def test_a_stored_file_that_a_kept_run_was_given_stays(user, run):
    run("first", 1)
    user.swath("map", "--name", "reader", "wc -c", ":::", *user.folder.glob(".swath/files/*/*/*"))
    assert clean(user, "first", code=1)["kept"] == {"first@1": "run reader uses its results"}


def test_a_gathered_input_goes_with_the_last_run_that_had_it(user):
    gathering = PIPELINE.replace(
        "large(swath.Channel([n]))", "size(large(swath.Channel([n])).concat_files('all'))"
    )
    user.write(
        "gather.py", f"{gathering}\n@swath.shell\ndef size(all: swath.File): return 'wc $all'"
    )
    user.swath("map", "true", ":::", "1")
    user.swath("run", "gather.py", "n=1", "--name", "gather")
    user.swath("run", "gather.py", "n=2", "--name", "gather")
    clean(user, "gather@1")
    left = sorted(user.folder.glob(".swath/files/*/*/*"), key=lambda path: path.name)
    assert [path.name for path in left] == [f".{left[-1].parent.name}", "2.bin", "all"]


def test_a_name_that_comes_again_is_indexed_again(user):
    words = ("--name", "same", "echo {} >> ran", ":::")
    user.swath("map", *words, "1")
    user.swath("map", "--resume", *words, "1")
    clean(user, "--all")
    user.swath("map", *words, "2")
    user.swath("map", "--resume", *words, "2")
    assert user.lines_of("ran") == ["1", "2"]


def test_a_live_run_keeps_itself_and_all_that_it_may_reuse(user):
    user.swath("map", "--name", "old", "true", ":::", "1")
    wait = "touch {}; until [ -e go ]; do sleep 0.05; done"
    driver = user.start_swath("map", "--resume", "--name", "live", wait, ":::", "begun")
    until((user.folder / "begun").exists)
    assert clean(user, "--all")["kept"] == {
        "live@1": "it has not ended",
        "old@1": "run live is live, and may yet reuse its results",
    }
    driver.kill()
    driver.wait()
    done = clean(user, "--all")
    user.write("go", "")
    assert done["removed"] == ["old@1"]
    assert "may have jobs" in done["kept"]["live@1"]


def test_a_run_that_begins_meanwhile_stops_it(user):
    user.swath("map", "true", ":::", "1")
    store = Store.at(str(user.folder / ".swath"))
    cleaning = Cleaning(store, store.runs(), time=0)
    user.swath("map", "--resume", "true", ":::", "1")
    with pytest.raises(SwathError, match="nothing is removed"):
        cleaning.carry_out()
    assert all(map(store.journals, store.runs()))


def test_two_cleanings_at_once_do_no_harm(user):
    user.swath("map", "true", ":::", "1")
    store = Store.at(str(user.folder / ".swath"))
    cleaning = Cleaning(store, store.runs(), time=0)
    clean(user, "--all")
    cleaning.carry_out()
    assert store.runs() == []


def test_nothing_goes_unless_it_is_named(user):
    assert "say which runs" in user.swath("clean", code=2).stderr


def test_a_folder_that_is_no_store_is_left_as_it_is(user):
    user.write("project/runs/resnet@1/logs/train.log", "mine")
    before = sorted(user.folder.rglob("*"))
    done = user.swath("clean", "--all", "--store", "project", code=2)
    assert "is not a store" in done.stderr
    assert sorted(user.folder.rglob("*")) == before


def test_the_users_own_files_in_a_store_stay(user):
    for name in ("noted", "plain"):
        user.swath("map", "--store", ".", "--name", name, "true", ":::", "1")
    paths = ["runs/noted@1/notes", "runs/a@1/model.pt", "runs/b@1/logs/x.log", "files/ab/mine"]
    own = [user.write(path, "mine") for path in paths]
    done = user.swath("clean", "--all", "--store", ".")
    assert "kept noted@1: it holds notes, which swath did not put there" in done.lines
    assert all(path.exists() for path in own) and not (user.folder / "runs/plain@1").exists()
