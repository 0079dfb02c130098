import csv
import io
import json
import os
import signal
import time
from datetime import datetime

import pytest

from swath.store.history import History
from swath.store.layout import RunName, Store
from swath.store.overview import recall_overview
from tests.e2e.conftest import HOSTILE
from tests.support.waiting import until

LONG = "echo early{}; until [ -e go ]; do sleep 0.05; done; echo late{}"


def test_status_shows_failures_as_text_and_what_to_do_next(troubled):
    lines = troubled.swath("status").lines
    assert "make[2] failed with exit code 3" in lines
    assert "\\x1b[2J" in "".join(lines)
    assert "\x1b" not in "".join(lines)
    assert lines[-1].endswith("swath debug trouble")


def test_each_task_has_a_row(troubled):
    rows = list(map(json.loads, troubled.swath("status", "--tasks", "jsonl").lines))
    by_name = {(row["process"], row["index"]): row for row in rows}
    assert {
        name: (row["state"], row["cause"], row["attempts"]) for name, row in by_name.items()
    } == {
        ("make", 0): ("done", None, 1),
        ("make", 1): ("done", None, 2),
        ("make", 2): ("failed", "exit", 2),
        ("count", 0): ("done", None, 1),
        ("count", 1): ("failed", "exit", 1),
    }
    for row in rows:
        assert row["host"] == os.uname().nodename
        assert row["job"]
        assert row["started"] <= row["ended"]
        assert row["peak_memory_bytes"] > 100_000
    assert by_name["count", 1]["message"] == f"ValueError: {HOSTILE}"


def test_csv_holds_no_formula(user):
    user.swath("map", ":::", '=cmd|"a,b"\nc', "kill -9 $$", code=1)
    text = user.swath("status", "--tasks", "csv").stdout.decode()
    first, second = csv.DictReader(io.StringIO(text, newline=""))
    assert first["command"] == '\'=cmd|"a,b"\nc'
    assert second["exit_code"] == "-9"


def test_the_list_has_every_run_in_order(user):
    assert user.swath("status", "--all", "--json").stdout == b"[]\n"
    for name in ("zebra", "ant", "zebra"):
        user.swath("map", "--name", name, "true", ":::", "1")
    names = [line.split()[0] for line in user.swath("status", "--all").lines]
    assert names == ["run", "zebra@1", "ant", "zebra@2"]
    assert user.status("zebra@1")["name"] == "zebra@1"
    assert user.swath("logs", "--failed").stderr == "==> no task of run zebra@2 has failed\n"


def test_an_ended_run_is_read_once_and_a_damaged_cache_is_no_harm(troubled, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    store, reads = Store.at(str(troubled.folder / ".swath")), []

    def look():
        read = lambda run: reads.append(run) or History(store, run, 0)  # noqa: E731
        return recall_overview(store, RunName("trouble", 1), read)

    assert look() == look()
    assert len(reads) == 1
    (kept,) = tmp_path.glob("*/overviews/*")
    kept.write_bytes(kept.read_bytes()[:50])
    assert look().counts["make"]["failed"] == 1


def test_a_rows_times_are_when_the_task_ran(user):
    before = time.time()
    user.swath("map", "true", ":::", "1")
    after = time.time()
    row = json.loads(user.swath("status", "--tasks", "jsonl").stdout)
    started, ended = (datetime.fromisoformat(row[name]) for name in ("started", "ended"))
    assert started.isoformat(timespec="milliseconds") == row["started"]
    assert before - 0.001 <= started.timestamp() <= ended.timestamp() <= after


def test_logs_by_task_process_and_attempt(troubled):
    def words(*flags):
        return [line.split()[:3] for line in troubled.swath("logs", *flags).lines]

    assert words("--task", "make[1]") == [["flaky", "1", "2"]]
    assert words("--process", "make", "--attempt", "1", "--failed") == [
        ["flaky", "1", "1"],
        ["bad", "2", "1"],
    ]
    assert "count[1] failed" in troubled.swath("logs", "--failed", "--process", "count").stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["logs", "--process", "mkae"], "Did you mean"),
        (["logs", "--task", "make[9]"], "no task 9 in make"),
        (["logs", "--task", "x"], "takes an index or a name"),
        (["logs", "--attempt", "5"], "has had an attempt 5"),
        (["report", "-o", "nowhere/r.html"], "cannot write nowhere/r.html"),
    ],
)
def test_a_wrong_call_is_explained(troubled, words, message):
    assert message in troubled.swath(*words, code=2).stderr


@pytest.mark.parametrize("verb", ["map", "submit"])
def test_output_can_be_seen_and_followed_while_it_comes(user, verb):
    driver = user.start_swath(verb, LONG, ":::", "1")
    until(lambda: user.swath("logs", code=None).lines == ["early1"])
    assert "[0] is running" in user.swath("logs").stderr
    follower = user.start_swath("logs", "--follow", bufsize=0)
    assert follower.stdout.readline() == b"early1\n"
    user.write("go", "")
    assert user.finish(follower).lines == ["late1"]
    user.finish(driver)


def test_output_survives_the_death_of_its_element(user):
    command = "echo $PPID > runner; " + LONG
    driver = user.start_swath("map", command, ":::", "1")
    until(lambda: user.swath("logs", code=None).lines == ["early1"])
    driver.kill()
    os.kill(int(user.lines_of("runner")[0]), signal.SIGKILL)
    user.write("go", "")
    driver.wait()
    assert user.swath("logs").lines == ["early1"]
    assert user.status()["state"] == "abandoned"


def test_looking_never_unpickles(troubled):
    watch = (
        "import sys; from swath.cli.main import main\n"
        "sys.addaudithook(lambda event, _: event == 'pickle.find_class' and print('UNPICKLED'))\n"
        "for words in 'status', 'status --tasks csv', 'logs', 'report', 'clean -a --dry-run':\n"
        "    sys.argv[1:] = words.split(); assert main() == 0\n"
    )
    assert b"UNPICKLED" not in troubled.run(troubled.python, "-c", watch).stdout
