"""A task goes on from its checkpoint, through every front door."""

import os

import psutil
import pytest

from swath.formats import frames, log
from swath.store import journal
from swath.store.layout import Store
from tests.e2e.checkpoints.steps import (
    FAILING,
    GATED,
    NEEDS_THREE,
    STEP,
    await_saved,
    homes,
    kill_runner_of,
    starts,
)
from tests.e2e.runner.conftest import is_alive
from tests.support.waiting import until

CALLS = """
import os, signal, sys, time
from pathlib import Path
import swath

def climb(name):
    steps = Path(os.environ["SWATH_CHECKPOINT"], "steps")
    done = steps.read_text() if steps.exists() else ""
    if len(done) < 2:
        signal.signal(signal.SIGTERM, lambda *_: (steps.write_text(done + name), os._exit(1)))
        time.sleep(600)
    return done

if __name__ == "__main__":
    with swath.Executor(checkpoint=True, time="3s", group=2) as executor:
        print(*executor.map(climb, "ab"))
"""
CHECKED = """
import os
from pathlib import Path
import swath

@swath.python(checkpoint=True, retries=2, check=lambda result: result == 3)
def count(name: str):
    with open(Path(os.environ["SWATH_CHECKPOINT"], "steps"), "a+") as steps:
        steps.write("x")
        return steps.tell()

def main():
    return (swath.Channel(["a"]) | count).view()
"""


@pytest.mark.on("local", "slurm")
def test_a_task_that_needs_three_attempts_of_its_time_finishes_with_no_retry(site, user):
    done = site.map("--checkpoint", "--time", "3s", "--retries", "0", NEEDS_THREE, ":::", "a", "b")
    assert sorted(done.lines) == ["a after 1 1", "b after 1 1"]
    assert not homes(user)


def test_an_attempt_that_changes_nothing_is_charged(user):
    command = 'echo >> tries; cd "$SWATH_CHECKPOINT"; [ -e once ] || touch once; sleep 600; : {}'
    done = user.swath("map", "--checkpoint", "--time", "3s", command, ":::", "a", code=1)
    assert len(user.lines_of("tries")) == 2
    assert "it did not change $SWATH_CHECKPOINT" in done.stderr


def test_a_failure_is_charged_although_it_saved_and_its_retry_has_the_same_folder(user):
    user.swath("map", "--checkpoint", "--retries", "1", FAILING, ":::", "a", code=1)
    (first, _, folder), (second, _, again) = starts(user, 2)
    assert (first, second, again) == (1, 2, folder)
    assert os.listdir(folder) == ["steps"]


def test_each_call_has_its_own_folder(user):
    user.write("calls.py", CALLS)
    assert user.run(user.python, "calls.py").lines == ["aa bb"]
    assert not homes(user)


def test_each_part_of_a_file_has_its_own_folder(user):
    user.write("input", "a\nb\n")
    command = 'cat >> "$SWATH_CHECKPOINT/x"; [ $SWATH_ATTEMPT = 2 ] && cat "$SWATH_CHECKPOINT/x"'
    flags = ("--checkpoint", "--retries", "1", "--check", 'test -s "$SWATH_CHECKPOINT/x"')
    assert user.swath("chunk", *flags, "--lines", "1", "-i", "input", command).lines == list("aabb")
    assert not homes(user)


def test_it_stays_until_the_check_command_has_passed(user):
    check = '[ $(wc -l < "$SWATH_CHECKPOINT/steps") = 2 ]'
    flags = ("--checkpoint", "--retries", "1", "--check", check)
    assert user.swath("map", *flags, STEP + "echo {} $n", ":::", "a").lines == ["a 2"]
    assert not homes(user)


def test_it_stays_until_the_check_function_has_passed(user):
    user.write("flow.py", CHECKED)
    assert user.swath("run", "flow.py").lines == ["3"]
    assert not homes(user)


def test_what_an_attempt_leaves_running_does_not_write_beside_the_next(user):
    daemon = "setsid sleep 600 >/dev/null 2>&1 & echo $! > daemon; exit 1"
    command = (
        f"[ $SWATH_ATTEMPT = 2 ] || {{ {daemon}; }}; ps -o stat= -p $(<daemon) | grep -v Z; : {{}}"
    )
    assert user.swath("map", "--checkpoint", "--retries", "1", command, ":::", "a").lines == []


def test_a_job_that_the_task_has_submitted_is_not_taken_for_its_leftover(user):
    job = "SLURM_JOB_ID=7 setsid sh -c 'echo $$ > job; exec sleep 600' >/dev/null 2>&1 &"
    command = f"{job} until [ -s job ]; do sleep 0.1; done; exit {{}}"
    user.swath("map", "--checkpoint", command, ":::", "1", code=1)
    pid = int(user.lines_of("job")[0])
    assert is_alive(pid)
    psutil.Process(pid).kill()


def test_a_task_that_outlives_its_runner_is_ended_and_losses_that_saved_are_free(user):
    driver = user.start_swath("map", "--checkpoint", GATED, ":::", "a")
    for count in range(1, 7):
        pid = starts(user, count)[-1][1]
        until(lambda count=count: pulses_with_news(user) == count)
        kill_runner_of(pid)
        starts(user, count + 1)
        assert not is_alive(pid)
    user.write("gate", "")
    assert user.finish(driver).lines == ["a 7"]
    assert len({folder for _, _, folder in starts(user, 7)}) == 1


def test_the_next_attempt_waits_for_one_that_is_still_saving(user):
    saving = (
        'touch saving; until [ -e go ]; do sleep 0.1; done; echo last >> "$SWATH_CHECKPOINT/steps"'
    )
    command = f"trap '{saving}; exit 1' TERM; {GATED}"
    words = ("map", "--checkpoint", "--resume", "--grace", "10m", command, ":::", "a")
    driver = user.start_swath(*words)
    runner = psutil.Process(starts(user, 1)[0][1]).parent()
    await_saved(user)
    driver.kill()
    driver.wait()
    # Its run is closed as if the scheduler had called the element gone.
    (run,) = user.folder.glob(".swath/runs/*")
    run.rename(user.folder / "elsewhere")
    second = user.start_swath(*words)
    until(lambda: (user.folder / "saving").exists())
    until(lambda: list(homes(user)[0].glob("busy-1-*")))
    assert len(user.lines_of("starts")) == 1
    user.write("gate", "")
    user.write("go", "")
    assert user.finish(second).lines == ["a 3"]
    until(lambda: not is_alive(runner.pid))


def test_debug_works_on_a_copy(user):
    user.swath("map", "--checkpoint", FAILING, ":::", "a", code=1)
    user.write("gate", "")
    assert [user.swath("debug").lines for _ in range(2)] == [["a 2"], ["a 2"]]
    assert user.swath("map", "--checkpoint", "--resume", FAILING, ":::", "a").lines == ["a 2"]


def test_a_task_may_remove_its_folder_and_leave_it_read_only(user):
    command = (
        'cd "$SWATH_CHECKPOINT" || exit; [ $SWATH_ATTEMPT = 2 ] || { rm -r "$PWD"; exit 1; }; '
        "mkdir inner; ln -s {} inner/link; chmod 500 inner"
    )
    user.write("mine/file", "kept")
    user.swath("map", "--checkpoint", "--retries", "1", command, ":::", user.folder / "mine")
    assert not homes(user)
    assert user.lines_of("mine/file") == ["kept"]


def pulses_with_news(user):
    store = Store.at(str(user.folder / ".swath"))
    salt = journal.read_claim(store, store.runs()[0]).salt
    logs = (path.read_bytes() for path in user.folder.glob(".swath/runs/*/logs/*.log"))
    records = (log.decode(body)[2] for data in logs for _, body in frames.scan(data, salt))
    return sum(type(record) is log.Pulse and bool(record.saved) for record in records)
