"""`status --all` gives sizes, and `clean --superseded` frees only what no latest run uses."""

import json
import signal

import pytest

from tests.e2e.clean.test_clean import clean, size
from tests.support.waiting import until

SIZE = 200_000
PIPELINE = f"""
import os, swath
HERE = os.getcwd()

@swath.shell(output="{{word}}.bin", publish="results")
def make(word: str):
    return f'''
        touch "{{HERE}}/began $word"
        [ "$word" != bad ]
        [ "$word" != slow ] || until [ -e "{{HERE}}/open" ]; do sleep 0.05; done
        head -c {SIZE} /dev/zero > "$word.bin"
    '''

@swath.shell
def read(file: swath.File):
    return 'wc -c "$file"'

def main():
    made = make(swath.Channel(open("words").read().split()))
    return read(made.concat_files("all") if os.path.exists("join") else made)
"""


@pytest.fixture
def run(user):
    user.write("pipeline.py", PIPELINE)

    def run(words, *flags, name="work", code=0):
        user.write("words", words)
        return user.swath("run", "pipeline.py", "--name", name, *flags, code=code).stderr

    return run


def stored(user):
    return sorted(path.stem for path in user.folder.glob(".swath/files/*/*/[!.]*"))


def published(user):
    return {path.stem: path.stat().st_size for path in user.folder.glob("results/*")}


def start_slow(user, words, name="work"):
    user.write("words", f"{words} slow")
    driver = user.start_swath("run", "pipeline.py", "--name", name)
    until((user.folder / "began slow").exists)
    return driver


def test_it_frees_what_it_says_file_by_file_and_the_rerun_does_nothing(user, run):
    run("a b c"), run("a d"), run("c", name="other")
    before = size(user)
    assert user.swath("clean", "--superseded", "--dry-run").lines == [
        "would remove from work@1: 195.3 KB in 1 file",
        "would free 195.3 KB",
    ]
    assert size(user) == before
    assert clean(user, "--superseded")["bytes"] == before - size(user) == SIZE
    assert (stored(user), published(user)) == (["a", "c", "d"], dict.fromkeys("abcd", SIZE))
    assert user.swath("clean", "--superseded").lines == ["freed 0 B"]
    assert "4 reused" in run("a d")
    run("b")
    assert stored(user) == ["a", "b", "c", "d"]


def test_a_joined_file_goes_once_no_reused_task_was_given_it(user, run):
    user.write("join", "")
    run("a"), run("a b"), run("a b")
    assert clean(user, "--superseded")["bytes"] // SIZE == 1
    assert stored(user) == ["a", "all", "b"]


def test_a_run_that_failed_supersedes_none_and_keeps_its_own(user, run):
    run("a"), run("b"), run("c bad", code=1)
    kept = clean(user, "--superseded")["kept"]
    assert kept == {"work@2": "the later run work@3 had failures"}
    assert stored(user) == ["b", "c"]


@pytest.mark.parametrize("how", [None, signal.SIGINT, signal.SIGKILL])
def test_nor_does_one_that_is_live_or_was_cut_short(user, run, how):
    run("a")
    driver = start_slow(user, "")
    if how:
        driver.send_signal(how)
        driver.wait()
    reason = "was interrupted" if how is signal.SIGINT else "has not ended"
    kept = clean(user, "--superseded", "work", code=1)["kept"]
    assert (kept, stored(user)) == ({"work@1": f"the later run work@2 {reason}"}, ["a"])
    user.write("open", "")
    assert how or user.finish(driver)


def test_what_a_live_run_of_another_workflow_has_reused_stays(user, run):
    run("a b"), run("c")
    driver = start_slow(user, "a", name="other")
    clean(user, "--superseded")
    assert stored(user) == ["a", "c"]
    user.write("open", "")
    user.finish(driver)


def test_a_name_confines_it_to_that_workflow(user, run):
    run("a"), run("b"), run("c", name="other"), run("d", name="other")
    clean(user, "--superseded", "other")
    assert stored(user) == ["a", "b", "d"]


def test_linked_results_stay_and_are_counted_apart(user, run):
    user.write("swath.toml", 'publish_mode = "link"')
    run("a"), run("b")
    rows = user.status("--all")
    assert [row["linked_bytes"] for row in rows] == [SIZE, SIZE]
    assert all(0 < row["bytes"] < SIZE for row in rows)
    assert user.swath("clean", "--superseded").lines[-1] == (
        "freed 0 B; 195.3 KB more has hard links elsewhere, which stay"
    )
    assert (stored(user), published(user)) == (["b"], {"a": SIZE, "b": SIZE})


def test_a_link_in_the_store_is_not_followed(user, run):
    run("a"), run("b")
    mine = user.write("mine/data", "x" * SIZE)
    (old,) = user.folder.glob(".swath/files/*/*/a.bin")
    (old.parent / "link").symlink_to(mine.parent)
    assert clean(user, "--superseded")["bytes"] // SIZE == 1
    assert mine.exists()


def test_sizes_add_up_to_the_store_and_follow_a_cleaning(user, run):
    run("a b"), run("a c")
    own = [*user.folder.glob(".swath/runs/**/*"), *user.folder.glob(".swath/files/**/*")]
    sizes = [row["bytes"] for row in user.status("--all")]
    assert sum(sizes) == sum(path.stat().st_size for path in own if path.is_file())
    assert [each // SIZE for each in sizes] == [2, 1]
    clean(user, "--superseded")
    rows = json.loads(user.swath("status", "--all", "--json").stdout)
    assert [row["bytes"] for row in rows] == [sizes[0] - SIZE, sizes[1]]
    assert user.swath("status", "--all").lines[0].split()[-2:] == ["size", "command"]
