"""Stores that earlier releases wrote must keep opening. Add one for each new format; change none.

Each was left by these commands, less its runner:

    swath map --name commands --retries 1 'echo {} $SWATH_ATTEMPT; exit {}' ::: 0 3
    swath run flow.py --name workflow
    swath submit --name detached --count 2 'echo late {}' && swath wait
"""

import json
import shutil
from pathlib import Path

import pytest

KEPT = Path(__file__).with_name("kept")


@pytest.fixture(autouse=True, params=["format-1"])
def store(request, user):
    shutil.copytree(KEPT / request.param, user.folder / ".swath")
    shutil.copy(KEPT / "flow.py", user.folder)


def test_its_runs_show_their_tasks_and_logs(user):
    rows = map(json.loads, user.swath("status", "--tasks", "jsonl", "commands").lines)
    assert [(row["state"], row["attempts"], row["exit_code"], row["host"]) for row in rows] == [
        ("done", 1, 0, "node1"),
        ("failed", 2, 3, "node1"),
    ]
    assert user.swath("logs", "commands").lines == ["0 1", "3 2"]
    assert user.swath("logs", "detached").lines == ["late 0", "late 1"]
    user.swath("wait", "detached")
    user.swath("report", "-o", "report.html", "workflow")
    assert "make" in (user.folder / "report.html").read_text()


def test_its_results_are_reused_with_their_files(user):
    done = user.swath("run", "flow.py", "more=true")
    assert sorted(map(int, done.lines)) == [3, 6, 13000, 66894]
    assert "4 reused (0 submissions)" in done.stderr
