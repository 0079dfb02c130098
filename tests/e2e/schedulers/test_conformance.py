"""What every backend must do alike, through the command, on each of tests/support/sites."""

from pathlib import Path

import pytest

from tests.support import sites
from tests.support.waiting import until

pytestmark = pytest.mark.on(*sites.NAMES)

GREETINGS = Path(__file__).parents[3] / "examples" / "greetings.py"
# Says that it has started, then waits for the test. The folder goes when the test is over.
GATED = "echo {} >> started; until [ -e gate ] || [ ! -e started ]; do sleep 0.1; done; echo {}"
# Enough room for `local` to start a whole array at once, as a cluster would.
ONE_TASK_EACH = ("--group", "1", "-j", "12")


def numbers(count):
    return [str(n) for n in range(count)]


def left_in_folder(user):
    return [path.name for path in user.folder.iterdir()]


def jobs_of(user):
    return user.status()["jobs"]


def test_an_array_is_one_job_and_leaves_few_files(site, user):
    done = site.map(*ONE_TASK_EACH, "--count", "12", "echo {} $SWATH_INDEX")
    assert done.lines == [f"{n} {n}" for n in range(12)]
    assert len(jobs_of(user)) == 1
    assert not site.queued()
    assert left_in_folder(user) == ([] if site.away else [".swath"])
    if site.away:  # nothing can be appended to in a bucket, so an element's log is its own
        assert len([key for key in site.bucket.objects() if "/logs/" in key]) <= 2 * 12
    else:
        assert len([path for path in user.stored() if path.is_file()]) < 12


def test_an_array_of_one_gets_the_callers_folder_and_environment_but_not_in_a_cloud(site, user):
    user.environment["FROM_CALLER"] = value = "two\nlines, a 'quote' and $HOME"
    user.write("mine", "")
    command = 'echo "$GIVEN"; echo "$FROM_CALLER"; ls; pwd; echo {} warns >&2'
    done = site.map("--env", f"GIVEN={value}", "--count", "1", command)
    assert "0 warns" in done.stderr
    if site.away:
        assert done.lines[:-1] == [*value.splitlines(), ""]
    else:
        assert done.lines == [*value.splitlines() * 2, "mine", str(user.folder)]


def test_work_is_split_at_the_sites_limit(site, user):
    if site.limit_arrays:
        site.limit_arrays(3)
    flags = () if site.limit_arrays else ("--array", "3")
    done = site.map(*ONE_TASK_EACH, *flags, "--count", "7", "echo {}")
    assert done.lines == numbers(7)
    assert len(jobs_of(user)) == 3


def test_failing_indices_fail_alone_and_once(site, user):
    # Grid Engine would requeue on 99 and hold on 100.
    command = site.at_board("echo {} >> ran; echo said {} >&2; exit {}")
    done = site.map(*ONE_TASK_EACH, command, ":::", "0", "3", "99", "100", code=1)
    assert "1 done, 3 failed" in done.stderr
    for index, code in ((1, 3), (2, 99), (3, 100)):
        assert f"[{index}] failed with exit code {code}\n" in done.stderr
        assert f"| said {code}\n" in done.stderr
    assert sorted(site.notes("ran")) == ["0", "100", "3", "99"]
    assert not site.queued()


def test_a_retry_runs_only_what_failed_and_may_ask_for_more(site, user):
    command = "echo {} $SWATH_ATTEMPT $SWATH_MEMORY_MB | tee -a ran; [ {}$SWATH_ATTEMPT != 11 ]"
    flags = ("--retries", "1", "--memory", "300M,400M")
    done = site.map(*ONE_TASK_EACH, *flags, "--count", "3", site.at_board(command))
    assert done.lines == ["0 1 300", "1 2 400", "2 1 300"]
    assert sorted(site.notes("ran")) == ["0 1 300", "1 1 300", "1 2 400", "2 1 300"]
    assert len(jobs_of(user)) == 2


def test_a_task_over_its_time_is_ended(site, user):
    done = site.map("--time", "1s", "sleep {}", ":::", "600", code=1)
    assert "[0] ran out of time" in done.stderr
    assert not site.queued()


def test_ctrl_c_cancels_running_and_waiting_elements(site, user):
    driver = site.start_map("--group", "1", "-j", "2", "--count", "20", site.at_board(GATED))
    until(lambda: site.notes("started"))
    assert site.queued()
    driver.send_signal(2)
    assert "20 cancelled" in user.finish(driver, code=130).stderr
    assert not site.queued()


def test_a_new_driver_adopts_the_jobs_of_one_that_was_killed(site, user):
    words = (*ONE_TASK_EACH, "--resume", "--count", "2", site.at_board(GATED))
    first = site.start_map(*words)
    until(lambda: len(site.notes("started")) == 2)
    first.kill()
    first.wait()
    second = site.start_map(*words)
    assert any(b"taking over" in line for line in second.stderr)
    (site.board / "gate").touch()
    assert user.finish(second).lines == numbers(2)
    assert sorted(site.notes("started")) == numbers(2)
    assert len(jobs_of(user)) == 1


def test_awkward_names_paths_and_values_stay_text(site, user):
    # Each of these means something in some scheduler's job names or file names.
    user.folder = user.folder.rename(user.folder.with_name('it\'s "é" $HOME %j %J, a:b #1 [x];&'))
    user.environment["PWD"] = str(user.folder)
    name = "1 é'\" $(touch made) %j, *:[1-2]"
    values = ["a  b", "$(touch made)", "'\"\\", "-n", "é\n#PBS -q none", "*"]
    done = site.map("--name", name, "--group", "3", "printf '%s\\0' {}", ":::", *values)
    assert done.stdout.decode().split("\0")[:-1] == values
    assert user.status()["name"].startswith(name)
    assert left_in_folder(user) == ([] if site.away else [".swath"])
    assert not site.queued()


def test_a_pipeline_passes_files_from_one_process_to_the_next(site, user):
    user.write("greetings.py", GREETINGS.read_text())
    done = user.swath("run", "greetings.py", "n_tasks=4", "--on", site.on)
    greetings = [line for line in done.lines if line.startswith("Hello")]
    assert sorted(greetings) == sorted(f"Hello from task {n}!" for n in range(1, 5))
    assert user.status()["tasks"]["done"] == 8
    assert not site.queued()
