"""With a bucket, the folder is on the node, and whole versions of it are in the store."""

import json
import os
import signal

import psutil
import pytest

from tests.e2e.checkpoints.steps import FAILING, GATED, NEEDS_THREE, starts
from tests.support.waiting import until

only_gcs = pytest.mark.parametrize("bucket", ["gcs"], indirect=True)


@pytest.fixture
def store(bucket, user):
    user.environment.update(bucket.variables)
    user.write("swath.toml", f'store = "{bucket.url}/my store"')
    return bucket


def stored(store, part=""):
    return {k: v for k, v in store.objects().items() if "/checkpoints/" in k and part in k}


def test_a_task_that_needs_three_attempts_finishes(store, user):
    done = user.swath("map", "--checkpoint", "--time", "3s", NEEDS_THREE, ":::", "a")
    assert done.lines == ["a after 1 1"]
    until(lambda: not stored(store))


@pytest.mark.on("aws", "google")
def test_it_finishes_on_a_cloud(site):
    done = site.map("--checkpoint", "--time", "3s", NEEDS_THREE, ":::", "a")
    assert done.lines == ["a after 1 1"]


@only_gcs
def test_a_machine_that_vanishes_leaves_its_latest_version_under_the_same_path(store, user):
    driver = user.start_swath("map", "--checkpoint", GATED, ":::", "a")
    task = psutil.Process(starts(user, 1)[0][1])
    until(lambda: stored(store, "/saved-"))
    for process in (task.parent(), task):
        os.kill(process.pid, signal.SIGKILL)
    assert len({folder for _, _, folder in starts(user, 2)}) == 1
    user.write("gate", "")
    assert user.finish(driver).lines == ["a 2"]


@only_gcs
def test_it_comes_back_as_it_was_and_only_changes_are_sent(store, user):
    command = """
        cd "$SWATH_CHECKPOINT"
        case $SWATH_ATTEMPT in
          1) mkdir -p empty 'a b#?'; seq 9 > 'a b#?/big'; : > gone; ln -s 'a b#?/big' latest
             chmod 750 latest; touch -d @1000 latest;;
          2) rm gone; echo new > small;;
          3) echo *; cat small; stat -L -c '%a %Y %s' latest; readlink latest
        esac; exit 1; : {}"""
    done = user.swath("map", "--checkpoint", "--retries", "2", command, ":::", "a", code=1)
    assert done.lines == ["a b#? empty latest small", "new", "750 1000 18", "a b#?/big"]
    (index,) = stored(store, "/index-").values()
    places = json.loads(index)[1]
    assert (places["a b#?/big"][:7], places["small"][:7]) == ("data/1-", "data/2-")
    assert len(stored(store, "/data/")) == 2


@only_gcs
def test_a_later_run_and_debug_find_it_and_clean_removes_it(store, user):
    user.swath("map", "--checkpoint", FAILING, ":::", "a", "b", code=1)
    user.write("gate", "")
    assert user.swath("debug").lines == ["a 2"]
    assert user.swath("map", "--checkpoint", "--resume", FAILING, ":::", "a").lines == ["a 2"]
    user.swath("clean", "--all")
    assert not stored(store)
