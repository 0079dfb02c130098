"""The keys and pickles of Python tasks, as the first release stored them. Change none of it.

`kept/calls/store` was left by these commands under Python 3.11, less its runner:

    swath run pipeline.py --name finished
    swath run pipeline.py:killed --name killed

The second driver was killed while its last task ran. That task then ended, unseen.
"""

import shutil
import sys
from pathlib import Path

import pytest

KEPT = Path(__file__).with_name("kept") / "calls"
# A function counts by its bytecode, so under another Python its tasks run again.
SAME_PYTHON = sys.version_info[:2] == (3, 11)

MAKE_QUEUED_CALLS = """\
import os, pickle, sys
from swath.formats import manifest, spec

with open(sys.argv[1], "rb") as file:
    start = file.read().rindex(b"SWATHMAN")
    queued = manifest.Slice(file, start, 0)
    task = spec.decode(queued.next_entry().spec)
succeeded, value, _ = pickle.loads(queued.header.program)(task.body)
print(succeeded, b"Summary" in value)
"""


@pytest.fixture(autouse=True)
def project(user):
    shutil.copytree(KEPT, user.folder, dirs_exist_ok=True)
    (user.folder / "store").rename(user.folder / ".swath")


def test_all_its_results_are_reused(user):
    done = user.swath("run", "pipeline.py")
    assert sorted(done.lines) == [
        "(Pair(left=8, right=9), <Mode.FAST: 'fast'>)",
        r"(True, '1\n2\n3\n', [None, '2\n'])",
        "16",
        "33",
        "8",
        "['b', 'a', 5, 3, 3, 'cache', 'z']",
        "['kept1', '2', '3']",
        "[6, 9, 8, 6, -3, 7]",
        "[8, 12, 9, 24, -4, 7]",
    ]
    assert ("10 reused (0 submissions)" if SAME_PYTHON else "1 reused") in done.stderr


def test_its_killed_run_is_adopted_with_what_ended_unseen(user):
    done = user.swath("run", "pipeline.py:killed", "--name", "killed")
    assert sorted(done.lines) == [r"(2, '1\n2\n')", r"(6, '1\n2\n')"]
    assert "taking over" in done.stderr
    assert ("3 done (0 submissions)" in done.stderr) == SAME_PYTHON


if SAME_PYTHON:

    def test_a_call_that_it_queued_can_still_be_made(user):
        queued = ".swath/runs/killed@1/manifest-local"
        assert user.run(user.python, "-c", MAKE_QUEUED_CALLS, queued).lines == ["True True"]
