"""`swath map` on this machine: what tasks get, what is printed, and how a run ends."""

import os
import re
import signal
from pathlib import Path

import psutil
import pytest

from tests.support.needs import missing
from tests.support.steps import ENTER, LEAVE, meet, most_at_once, submissions, until_lines
from tests.support.waiting import until

AWKWARD = [b"a  b", b"'\"", b"$(touch run)", b"`touch run`", b"x\ny", b"{} {1}", b"\xff\xfe", b"*"]


@pytest.mark.on("local", "slurm")
def test_values_arrive_unchanged_and_are_never_executed(site, user):
    done = site.map("-0", "printf '%s|' {} '{}' \"{}\"", stdin=b"\0".join(AWKWARD))
    assert done.stdout == b"".join((value + b"|") * 3 for value in AWKWARD)
    assert not (user.folder / "run").exists()


def test_awkward_arguments_and_the_longest_value_arrive_too(site, user):
    user.write("long", longest := b"it's long".ljust(1024) * 1024)
    done = site.map("printf %s {}", ":::", *AWKWARD, ":::", "")
    assert done.stdout == b"".join(AWKWARD)
    assert site.map("printf %s {}", "::::", "long").stdout == longest


def test_a_task_has_the_callers_folder_and_environment_and_no_input(site, user):
    user.environment.update({"MINE": "a b", "BASH_FUNC_greet%%": "() { echo hi; }"})
    command = 'pwd; greet; cat; echo "$MINE" $MORE $SWATH_INDEX $SWATH_ATTEMPT $SWATH_CPUS {#}'
    done = site.map("--env", "MORE=c", command, ":::", "x", stdin=b"not for tasks")
    assert done.lines == [str(user.folder), "hi", "a b c 0 1 1 1"]


def test_output_is_whole_and_in_order_whichever_task_ends_first(site):
    command = f"echo a{{}}; [ {{}} = 1 ] || {until_lines('ended', 1)}; echo b{{}}; echo >> ended"
    assert site.map("-j2", "--count", "2", command).lines == ["a0", "b0", "a1", "b1"]


def test_unordered_output_does_not_wait_for_an_earlier_task(site, user):
    command = f"[ {{}} = 1 ] || {until_lines('go', 1)}; echo {{}}"
    process = site.start_map("-j2", "--unordered", "--count", "2", command)
    assert process.stdout.readline() == b"1\n"
    user.write("go", "\n")
    assert user.finish(process).lines == ["0"]


@pytest.mark.on("local", "slurm")
def test_input_is_run_as_it_comes(site, user):
    process = site.start_map("echo got")
    for value in (b"a\n", b"b\n"):
        process.stdin.write(value)
        process.stdin.flush()
        assert process.stdout.readline() == b"got " + value
    assert "2 done" in user.finish(process).stderr


def test_huge_output_is_never_held_whole(site, user):
    megabytes = 100
    process = site.start_map("head -c {} /dev/zero")
    process.stdin.write(b"%dM\n" % megabytes)
    process.stdin.flush()  # and left open, so that the driver is still there to be measured
    assert all(process.stdout.read(1024**2) == bytes(1024**2) for _ in range(megabytes))
    peak = re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
    assert int(peak[1]) < megabytes * 1024 * 3 / 4
    assert not user.finish(process).stdout


def test_output_is_whole_at_each_size_of_a_pipe(site):
    sizes = [0, 1, 65535, 65536, 65537, 300_000, 1, 0]
    command = "head -c {} /dev/zero; echo; head -c {} /dev/zero >&2"
    for group in ("1", "8"):
        done = site.map("-q", "--group", group, command, ":::", *map(str, sizes))
        assert (list(map(len, done.lines)), len(done.stderr)) == (sizes, sum(sizes))


def test_a_table_fills_the_command_in_any_locale(site, user):
    user.write("samples.csv", "\ufeffSample ID;Größe\r\n007;a/é.fq\r\n")
    user.environment.update(LC_ALL="C", PYTHONUTF8="0")
    assert site.map("--table", "samples.csv", "echo {sample_id} {Größe/.}").lines == ["007 é"]


@pytest.mark.parametrize(
    "words",
    [["echo"], ["echo", ":::"], ["--count", "0", "echo"], ["--table", "-", "echo {a} {2}"]],
    ids=" ".join,
)
def test_empty_input_is_a_success_with_no_tasks(site, words):
    done = site.map(*words)
    assert not done.stdout
    assert "no tasks" in done.stderr


def test_a_failure_is_summed_up_and_can_be_looked_at(site, user):
    command = "echo out{}; echo why{} >&2; (exit {}) | cat"
    done = site.map("--name", "my run", "--count", "8", command, code=1)
    assert done.lines == [f"out{n}" for n in range(8)]
    assert "1 done, 7 failed" in done.stderr
    third = "map[3] failed with exit code 3\n    $ echo out3; echo why3 >&2; (exit 3) | cat\n"
    assert f"{third}    | why3\n" in done.stderr
    assert done.stderr.endswith("2 more failed. See all with: swath logs --failed 'my run'\n")
    assert user.swath("logs", "--failed", "my run").lines == done.lines[1:]
    assert user.swath("logs", "--task", "0").stderr == "why0\n"
    assert "map[1] failed with exit code 1" in user.swath("status").lines
    status = user.status()
    assert (status["name"], status["tasks"]["done"], status["tasks"]["failed"]) == ("my run", 1, 7)


def test_ignored_failures_leave_the_exit_status_alone(site):
    done = site.map("--on-error", "ignore", "exit", ":::", "0", "1")
    assert "1 done, 1 failed and ignored" in done.stderr


def test_resume_runs_only_what_has_not_succeeded_and_prints_everything(site, user):
    command = "echo {} >> ran; echo out {}; [ ! -e broken-{} ]"
    broken = user.write("broken-b", "")
    site.map("--resume", command, ":::", *"abc", code=1)
    broken.unlink()
    done = site.map("--resume", command, ":::", *"zabca")
    assert done.lines == [f"out {value}" for value in "zabca"]
    assert "3 done, 2 reused" in done.stderr
    assert sorted(user.lines_of("ran")) == list("aabbcz")
    site.map(command, ":::", "c")
    assert user.lines_of("ran").count("c") == 2


def test_a_dry_run_shows_the_work_and_changes_nothing(site, user):
    lines = site.map("--dry-run", "--count", "12", "touch {}").lines
    assert lines[:3] == ["# 12 tasks, of which the first 10:", "touch 0", "touch 1"]
    assert "#!/bin/bash" in lines
    assert not list(user.folder.iterdir())


def test_flags_go_over_a_profile_which_goes_over_the_files(site, user):
    (user.config / "swath").mkdir()
    (user.config / "swath/swath.toml").write_text("env = { A = 1, B = 1, C = 1, D = 1 }")
    user.write("swath.toml", "env = { B = 2, C = 2, D = 2 }\n[profile.p]\nenv = { C = 3, D = 3 }")
    done = site.map("--profile", "p", "--env", "D=4", "echo $A $B $C $D", ":::", "5")
    assert done.lines == ["1 2 3 4 5"]


def test_j_is_reached_and_kept_even_above_the_number_of_cores(site, user):
    most = min(os.cpu_count() + 1, 9)
    site.map(f"-j{most}", "--count", str(3 * most), f"{ENTER}; {meet(most)}; {LEAVE}; :")
    assert most_at_once(user) == most


@pytest.mark.parametrize("resource", ["cpus", "memory"])
def test_tasks_that_each_need_the_whole_machine_take_turns(site, user, resource):
    whole = {
        "cpus": str(len(os.sched_getaffinity(0))),
        "memory": f"{psutil.virtual_memory().total}B",
    }
    command = f"{ENTER}; sleep 0.2; {LEAVE}; :"
    site.map("-j3", f"--{resource}", whole[resource], "--count", "3", command)
    assert most_at_once(user) == 1


def test_packed_tasks_run_side_by_side_in_one_element(site):
    done = site.map("-j3", "--pack", "3", "--count", "3", f"{meet(3)}; echo $PPID; :")
    assert (len(done.lines), len(set(done.lines)), submissions(done)) == (3, 1, 1)


def test_tasks_behind_a_long_one_move_to_an_idle_core_and_run_once(site, user):
    command = f"[ {{}} != 20 ] || {until_lines('ran', 199)}; echo {{}} >> ran"
    site.map("-j2", "--count", "200", command)
    assert sorted(map(int, user.lines_of("ran"))) == list(range(200))


@pytest.mark.on("local", "slurm")
def test_a_background_process_does_not_hang_the_run(site, user):
    try:
        command = f"({until_lines('go', 1)}; echo >> gone) & echo $! {{}}"
        pid, value = site.map(command, ":::", "a").lines[0].split()
        assert value == "a"
    finally:
        user.write("go", "\n")
    until(lambda: user.lines_of("gone") or not psutil.pid_exists(int(pid)))


@pytest.mark.on("local", "slurm")
def test_ctrl_c_ends_the_jobs_and_keeps_what_has_finished(site, user):
    command = "echo {}; [ {} = 0 ] || { echo $$ >> pids; exec sleep 600; }"
    process = site.start_map("-j2", "--group", "1", "--count", "20", command)
    assert process.stdout.readline() == b"0\n"
    until(lambda: user.lines_of("pids"))
    os.killpg(process.pid, signal.SIGINT)
    done = user.finish(process, code=130)
    assert "1 done, 19 cancelled" in done.stderr
    assert not site.queued()
    until(lambda: not any(psutil.pid_exists(int(pid)) for pid in user.lines_of("pids")))
    assert user.status()["state"] == "interrupted"


@pytest.mark.on("local", "slurm")
def test_head_ends_the_run_quietly_and_leaves_no_jobs(site, user):
    line = f'"$0" -m swath map --on {site.on} --count 20 "echo {{}}; sleep {{}}000" | head -1'
    done = user.run("bash", "-o", "pipefail", "-c", line, user.python, code=141)
    assert (done.lines, done.stderr) == (["0"], "")
    assert not site.queued()


def test_output_that_cannot_be_written_is_an_error(site, user):
    with open("/dev/full", "wb") as full:
        done = user.finish(site.start_map("echo", ":::", "a", stdout=full), code=2)
    assert "cannot write to standard output: No space left" in done.stderr


def test_closed_streams_do_not_send_output_into_the_store(user):
    user.run("bash", "-c", """"$0" -m swath map 'seq {}; seq {} >&2' ::: 3 >&- 2>&-""", user.python)
    assert user.swath("logs").lines == ["1", "2", "3"]
    assert (
        sum(path.read_bytes().count(b"1\n2\n3\n") for path in user.stored() if path.is_file()) == 2
    )


def test_the_runner_works_on_python_3_9(site, user):
    python = os.environ.get("SWATH_TEST_PYTHON39") or missing("Python 3.9 in SWATH_TEST_PYTHON39")
    user.write("swath.toml", f"[backend.local]\npython = '{python}'")
    done = site.map("--pack", "2", "--check", "true", "--count", "2", "/proc/$PPID/exe -V; :")
    assert [line[:11] for line in done.lines] == ["Python 3.9."] * 2
    assert "ran out of time" in site.map("--time", "0.2s", "sleep", ":::", "600", code=1).stderr


@pytest.mark.parametrize("words", [["--help"], ["map", "--help"]], ids=" ".join)
def test_help_imports_no_backend(user, words):
    script = (
        "import sys; from swath.cli.main import main; main(); print(*sys.modules, file=sys.stderr)"
    )
    imported = user.run(user.python, "-c", script, *words).stderr.split()
    assert "swath.cli.map" in imported
    heavy = ("swath.backends", "swath.driver", "swath.store", "rich", "boto", "google.", "psutil")
    assert not [module for module in imported if module.startswith(heavy)]
