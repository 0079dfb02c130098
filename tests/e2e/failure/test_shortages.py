"""Limits on processes and files, and disks that are full or wiped."""

import errno
import os
import subprocess
from contextlib import closing

import pytest

from swath.model.errors import SchedulerBusy, SchedulerError, SwathError
from swath.model.faults import explaining_faults
from swath.transport import shell
from tests.e2e.failure.test_no_progress import small_disk  # noqa: F401
from tests.support import buckets, needs, tester
from tests.support.user import User

CALLS = """
import swath
for call in (
    lambda: swath.run(swath.Channel([1]).map(abs)),
    lambda: swath.submit("true"),
    swath.Executor,
):
    try:
        call()
    except swath.SwathError as error:
        print(error)
"""
FILLS_ITS_STORE = """
import os, swath, sys
STORE, HERE = sys.argv[1], os.getcwd()

@swath.shell(on_error="ignore")
def work(n: int, here: str):
    return 'cd "$here"; echo $n >> ran; [ $n = 0 ] || [ -e mended ]'

def fill(_):
    os.system(f"cat /dev/zero > {STORE}/filler")
    return list(range(2, 2000))

def attempt(more):
    first = work(swath.Channel([0, 1]), here=HERE)
    return swath.run(work(first.collect().map(more).flatten(), here=HERE), store=STORE)

try:
    attempt(fill)
except swath.SwathError as error:
    print(error)
os.remove(f"{STORE}/filler")
open("mended", "w").close()
report = attempt(lambda _: [])
print(report.reused, report.succeeded, report.failed)
"""


@pytest.fixture
def limited(home):
    """Runs Python under a limit on processes, which spares root and counts all of an account's."""
    if os.getuid():
        needs.missing("root, to act as an account with no processes")
    account = 3_000_000 + os.getpid()
    with closing(User(home, variables={"HOME": str(home)}, python=tester.python())) as user:
        subprocess.run(["chown", "-R", str(account), home], check=True)
        apart = needs.program("setpriv"), f"--reuid={account}", "--regid=65534", "--clear-groups"

        def run(most, *words, code, **variables):
            user.environment.update(variables)
            limit = needs.program("prlimit"), f"--nproc={most}"
            return user.run(*apart, *limit, user.python, *words, code=code)

        yield run


@pytest.mark.parametrize("most", [1, 3, 4])
def test_a_process_limit_ends_a_run_with_the_cure(limited, most):
    done = limited(most, "-m", "swath", "map", "echo", ":::", "a", "b", code=2)
    assert "ulimit -u" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_process_limit_is_an_error_of_swaths_own_in_python(limited):
    assert ["ulimit -u" in line for line in limited(1, "-c", CALLS, code=0).lines] == [True] * 3


def test_a_process_limit_is_named_with_a_store_in_a_bucket(limited):
    with buckets.gcs_bucket() as bucket:
        done = limited(
            1, "-m", "swath", "status", "--store", bucket.url, code=2, **bucket.variables
        )
    assert "ulimit -u" in done.stderr


def test_a_command_that_cannot_start_is_retried_for_as_long_as_all_had_gone_well(monkeypatch):
    def no_room(*_):
        raise BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")

    now = 0
    monkeypatch.setattr(shell.time, "monotonic", lambda: now)
    monkeypatch.setattr(shell.child, "run", no_room)
    local = shell.Shell()
    for now, refusal in [(100, SchedulerBusy), (190, SchedulerBusy), (210, SchedulerError)]:  # noqa: B007
        with pytest.raises(refusal, match=r"cannot start squeue.*ulimit -u"):
            local.run(shell.Command(["squeue"]))


def test_a_command_that_cannot_start_its_own_threads_is_not_retried_for_ever(monkeypatch):
    said = "scancel: fatal: pthread_create error Resource temporarily unavailable"
    now = 0
    monkeypatch.setattr(shell.time, "monotonic", lambda: now)
    monkeypatch.setattr(shell.child, "run", lambda *_: (1, "", said))
    local = shell.Shell()
    assert local.run(shell.Command(["scancel"])).complaint == said
    now = 60
    with pytest.raises(SchedulerError, match="ulimit -u"):
        local.run(shell.Command(["scancel"]))


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (OSError(errno.EMFILE, "Too many open files", "a"), "a: Too many open files.*ulimit -n"),
        (OSError(errno.EDQUOT, "Disk quota exceeded"), "quota exceeded. Free some space"),
        (MemoryError(), "no memory"),
    ],
)
def test_a_fault_of_the_machine_gets_its_cure(fault, words):
    with pytest.raises(SwathError, match=words), explaining_faults():
        raise fault


@pytest.mark.parametrize("error", [RuntimeError("a bug"), TimeoutError(), BrokenPipeError()])
def test_any_other_error_passes(error):
    with pytest.raises(type(error)), explaining_faults():
        raise error


def test_a_full_disk_fails_the_output_of_any_command_but_not_its_messages(user):
    with open("/dev/full", "wb") as full:
        assert user.finish(user.start_swath("map", "echo", ":::", "a", stderr=full)).lines == ["a"]
        user.finish(user.start_swath("status", "unknown", stderr=full), code=2)
        for words in ("logs", "status --tasks csv", "submit --dry-run true", "report -o -", "-h"):
            done = user.finish(user.start_swath(*words.split(), stdout=full), code=2)
            assert done.stderr.count("\n") == 1
            assert "No space left on device" in done.stderr


def test_after_a_full_store_the_failures_run_again_even_in_the_same_process(user, small_disk):  # noqa: F811
    refusal, counts = user.run(user.python, "-c", FILLS_ITS_STORE, str(small_disk[0])).lines
    assert "No space left on device" in refusal
    assert counts == "1 1 0"
    assert sorted(user.lines_of("ran")) == ["0", "1", "1"]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("rm -r .swath", "has been removed"),
        ('rm -r "$PWD"', "has been removed"),
        ("rm -r .swath/runs/*/logs", "No such file"),
    ],
)
def test_a_store_that_is_removed_ends_its_run(user, command, words):
    done = user.swath("map", "-j1", "--group=1", "--count=3", f"{command} # {{}}", code=2)
    assert words in done.stderr


def test_a_current_folder_that_is_gone_is_named(user):
    script = 'mkdir gone && cd gone && rmdir ../gone && exec "$0" -m swath "$@"'
    for words in (["status"], ["run", str(user.write("flow.py", ""))]):
        done = user.run("bash", "-c", script, user.python, *words, code=2)
        assert "the current folder no longer exists" in done.stderr
