"""A wrong call ends with exit status 2 and one message, before anything has run."""

import shlex
import sys

import pytest

from swath.cli.main import main
from swath.model.errors import StoreError

CALLS = {
    "--memory 4 touch ::: ran": "--memory: '4' is not a size",
    "--time soon touch ::: ran": "--time: 'soon' is not a time",
    "-j-1 touch ::: ran": "-j/--jobs/--max-running: expected a whole number, 0 for no limit",
    "-j0% touch ::: ran": "a share such as 50%, not '0%'",
    "-a nothing touch": "cannot read nothing: No such file",
    "--colsep '|' touch ::: ran": "Put a backslash before a character that stands for itself",
    "--colsep '(' touch ::: ran": "is no regular expression",
    "--colsep , 'touch {3}' ::: ran,ran": "each task has only 2 values",
    "--colsep , 'touch ran $(({2}))' ::: a,1 b,x": "must be a whole number, not 'x'",
    "--table list -N2 touch": "--table gives each task one row",
    "-n2 -N2 touch ::: ran": "only one of -n and -N",
    "-N x touch ::: ran": "-N: 'x' is not a whole number",
    "-X 'touch $(pwd)/{}' ::: ran": "unclear where that word begins and ends",
    "--stage-in {%} touch ::: ran": "{%} is known only once",
    "--count x touch": "--count: 'x' is not a whole number",
    "--memory 1P touch ::: ran": "more than this machine has. Cap it with --max-memory",
    "--on slrum touch ::: ran": "Did you mean 'slurm'?",
    "--profile big touch ::: ran": "there is no [profile.big]",
    "--name a/b touch ::: ran": "'a/b' cannot name a run",
    "--store list/store touch ::: ran": "choose another store with --store",
    "touch ::: ran :::: nothing": "cannot read nothing: No such file",
    "touch :::: .": ". is a folder",
    "touch ::::": ":::: needs a file",
    "touch :::: - -": "standard input can be read only once",
    "--table nothing touch": "cannot read nothing: No such file",
    "--table list 'touch {rna}'": "no such column. Did you mean 'ran'?",
    "--table list": "--table needs a command",
    "--count 1": "--count needs a command",
    "--count 1 touch ::: ran": "from --count or from :::, but only from one",
    "-0 --count 1 touch": "-0 is for lists of values",
    "'touch ran $(({}))' ::: 1 x": "must be a whole number, not 'x'",
    "touch ::: ran --dry-run": "--dry-run stands after the command",
    "touch :::: list --on=slurm": "--on stands after the command",
    "'touch ran {}' --count 3": "--count stands after the command",
    "'touch ran {}' -j2 ::: a": "-j stands after the command",
}


@pytest.fixture
def swath(user, monkeypatch, capfd):
    """In this process, which is quicker."""
    monkeypatch.chdir(user.folder)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(user.config))
    user.write("list", "ran\nran\n")

    def call(line):
        monkeypatch.setattr(sys, "argv", ["swath", "map", *shlex.split(line)])
        return main(), *capfd.readouterr()

    return call


@pytest.mark.parametrize("line", CALLS)
def test_a_wrong_call(swath, user, line):
    code, stdout, stderr = swath(line)
    assert (code, stdout, stderr.count("\n")) == (2, "", 1)
    assert CALLS[line] in stderr
    assert not (user.folder / "ran").exists()


def test_an_unknown_flag_gets_the_nearest_name(swath):
    code, _, stderr = swath("--retires 1 touch ::: ran")
    assert code == 2
    assert "--retries" in stderr


def test_a_scheduler_that_is_not_there_is_named(swath, monkeypatch, user):
    monkeypatch.setenv("PATH", str(user.folder))
    code, _, stderr = swath("--on slurm touch ::: ran")
    assert code == 2
    assert "sbatch is not on the PATH" in stderr
    assert not user.stored()


def test_the_cap_that_a_refusal_suggests_is_accepted(swath):
    line = "--dry-run --memory 1P touch ::: ran"
    cap = swath(line)[2].partition("Cap it with ")[2].partition(",")[0]
    assert swath(f"{cap} {line}")[0] == 0


@pytest.mark.parametrize(
    ("line", "task"),
    [
        ("make -j 2 --dry-run ::: all", "make -j 2 --dry-run all"),
        ("gzip ::: -0", "gzip -0"),
        ("'ls -l' -a -n ::: --tag", "ls -l -a -n --tag"),
        ("-- 'sort -u' -k 2 ::: --time", "sort -u -k 2 --time"),
    ],
)
def test_a_programs_own_options_are_not_taken_for_swaths(swath, line, task):
    assert swath(f"--dry-run {line}")[1].splitlines()[1] == task


def test_a_bad_value_late_in_a_pipe_ends_the_run_and_its_jobs(site, user):
    process = site.start_map("echo {}; sleep $(({}))")
    process.stdin.write(b"0\n600\n")
    process.stdin.flush()
    assert process.stdout.readline() == b"0\n"
    done = user.finish(process, stdin=b"soon\n", code=2)
    assert done.stderr.endswith("must be a whole number, not 'soon'.\n")
    assert not site.queued()


def test_a_store_that_fails_before_the_first_task_gets_its_message(swath, monkeypatch):
    def fail(*_):
        raise StoreError("cannot read the journal.")

    monkeypatch.setattr("swath.driver.adoption.Adoption.replay", fail)
    assert swath("touch ::: ran") == (2, "", "swath: cannot read the journal.\n")
