"""Outputs are taken when their writers have ended, and nothing else is waited for.

The naps in these tasks stand for slow work. No test depends on how long they are.
"""

import atexit
import concurrent.futures
import ctypes
import gzip
import logging
import multiprocessing
import os
import subprocess
import sys
import threading
import time
import zipfile
from pathlib import Path

import pytest

import swath
from swath import STDOUT, Channel
from swath.formats.spec import Pattern, Spec
from swath.runner.children import Child
from swath.runner.leftovers import processes, task_outputs, writers
from swath.runner.workers import threads
from tests.e2e.runner.conftest import is_alive

pytestmark = pytest.mark.usefixtures("here")

QUIET = ">/dev/null 2>&1"
NAP = "import time; time.sleep(1.3)"
LATE_SCRIPTS = {
    "substitution": "echo whole | tee >(exec 2>&-; { sleep 0.3; cat; } > out) >/dev/null",
    "one that opens late": f"echo whole > >(exec {QUIET}; read w; sleep 0.3; echo $w > out)",
    "job": "{ sleep 0.3; echo whole; } > out 2>&- &",
    "job that opens late": f"printf wh > out; (sleep 0.3; echo ole >> out) {QUIET} &",
    "detached": "setsid -f env -i sh -c 'sleep 0.3; echo whole' > out 2>&-",
    "detached, and opens late": f"setsid -f sh -c 'sleep 0.3; echo whole > out' {QUIET}",
    "after a loop": f"until true; do :; done\n(sleep 1.3; echo whole > out) {QUIET} &",
    "in Python": f"""{sys.executable} -c '{NAP}; print("whole", file=open("out", "w"))' &""",
    "renamed": f"({{ sleep 0.3; echo whole; }} > draft; mv draft out) {QUIET} &",
    "through a link": "ln -s real out; sh -c 'sleep 0.3; echo whole' > real 2>&- &",
}


def results(channel, **settings):
    report = swath.run(channel, **settings)
    assert report.ok, report.failures
    return report.results


def test_a_script_ends_when_its_writers_do():
    @swath.shell(output="out", pack=2, cpus=1)
    def write(name: str):
        return LATE_SCRIPTS[name]

    files = results(write(Channel(list(LATE_SCRIPTS))).collect())[0]
    texts = [Path(file).read_text() for file in files]
    assert dict(zip(LATE_SCRIPTS, texts, strict=True)) == dict.fromkeys(LATE_SCRIPTS, "whole\n")


def test_so_does_a_command_with_its_output_its_check_and_what_is_staged_out(user):
    late = "echo {} | tee >(sleep 1.3; tr a b) >/dev/null"
    assert user.swath("map", late, ":::", "a").lines == ["b"]
    late = f"(sleep 0.3; echo {{}}) > out 2>&- & : {QUIET}"
    user.swath("map", "--check", "grep -q a out", late, ":::", "a")
    user.swath("map", "--stage-out", "out", late, ":::", "b")
    assert user.lines_of("out") == ["b"]


def late_calls():
    """They are made here so that they travel whole."""

    class Keeper:
        def __init__(self, file):
            self.file, self.itself = file, self

    def write_late(path="out", seconds=0.3):
        time.sleep(seconds)
        Path(path).write_text("whole\n")

    def finish(file):
        for letter in "whole\n":
            time.sleep(0.05)
            file.write(letter)

    def cycle():
        Keeper(open("out", "w")).file.write("whole\n")  # noqa: SIM115

    def gzip_in_a_module():
        os.kept = gzip.open("out", "wt")  # noqa: SIM115
        os.kept.write("whole\n")

    def gzip_over_a_file():
        Keeper(gzip.GzipFile(fileobj=open("out", "wb"))).file.write(b"whole\n")  # noqa: SIM115

    def zip_file():
        Keeper(zipfile.ZipFile("out", "w")).file.writestr("member", "whole\n")

    def c_library():
        libc = ctypes.CDLL(None)
        libc.fopen.restype = ctypes.c_void_p
        libc.fputs(b"whole\n", ctypes.c_void_p(libc.fopen(b"out", b"w")))

    def at_exit():
        atexit.register(open("out", "w").write, "whole\n")  # noqa: SIM115

    def log():
        logging.basicConfig(filename="out", format="%(message)s")
        logging.warning("whole")

    def thread():
        threading.Thread(target=write_late).start()

    def daemon_thread():
        threading.Thread(target=finish, args=[open("out", "w")], daemon=True).start()  # noqa: SIM115

    def timer():
        threading.Timer(0.3, write_late, ["out", 0]).start()

    def thread_pool():
        os.pool = concurrent.futures.ThreadPoolExecutor(1)
        os.pool.submit(time.sleep, 0.3)
        os.pool.submit(Path("out").write_text, "whole\n")

    def process_pool():
        os.pool = concurrent.futures.ProcessPoolExecutor(1)
        os.pool.submit(time.sleep, 0.3)
        os.pool.submit(Path("out").write_text, "whole\n")

    def process():
        multiprocessing.get_context("fork").Process(target=write_late).start()

    def fork():
        if not os.fork():
            write_late(seconds=1.3)
            os._exit(0)

    def fork_that_works_elsewhere():
        if not os.fork():
            path = os.path.abspath("out")
            os.chdir("/")
            write_late(path, 1.3)
            os._exit(0)

    def callback():
        threading.Thread(target=lambda then: (time.sleep(0.3), then()), args=[write_late]).start()

    def program():
        subprocess.Popen("sleep 0.3; echo whole", shell=True, stdout=open("out", "w"))  # noqa: SIM115

    def program_that_is_fed():
        os.kept = subprocess.Popen("gzip > out", shell=True, stdin=subprocess.PIPE)
        os.kept.stdin.write(b"whole\n")

    helpers = (Keeper, write_late, finish)
    return {name: each for name, each in locals().items() if callable(each) and each not in helpers}


def text_of(path):
    if zipfile.is_zipfile(path):
        return zipfile.Path(path, "member").read_text()
    data = Path(path).read_bytes()
    return (gzip.decompress(data) if data.startswith(b"\x1f") else data).decode()


def test_a_call_ends_when_its_writers_do():
    calls = late_calls()
    names = [*calls, "log"]

    @swath.python(output="out", group=100)
    def write(name: str):
        calls[name]()

    files = results(write(Channel(names)).collect())[0]
    found = [(name, text_of(os.fspath(file))) for name, file in zip(names, files, strict=True)]
    assert found == [(name, "whole\n") for name in names]


def test_what_a_call_prints_through_any_buffer_is_its_output(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)

    @swath.python(output=STDOUT, group=10)
    def say(n: int):
        if n == 0:
            ctypes.CDLL(None).printf(b"0\n")
        elif n == 1:
            os.kept = open("/dev/stdout", "w")  # noqa: SIM115
            print(1, file=os.kept)
        elif n == 2:
            threading.Thread(target=lambda: (time.sleep(0.3), print(2)), daemon=True).start()
        else:
            subprocess.Popen("sleep 1.3; echo 3", shell=True)

    assert results(say(Channel(range(4))).collect(), max_running=1) == [
        ["0\n", "1\n", "2\n", "3\n"]
    ]


def test_daemons_neither_hold_up_a_script_nor_fail_it(pids):
    daemons = [
        "sleep 600 &",
        "nohup sleep 600 > server.log 2>&1 &",
        "setsid sleep 600 &",
        "echo secret | sleep 600 &",
        "(while true; do echo tick; sleep 0.1; done) 2>&- & trap '' PIPE;",
        f"{sys.executable} -c 'import time\nwhile True: time.sleep(0.1)' out &",
        "(sleep 600; echo late) & pgrep -P $! >> $pids || true;",
        "(for n in $(seq 60); do du -s . >&2; sleep 1; done) &",
    ]

    @swath.shell(output="out", time="15s")
    def start(daemon: str, pids: str):
        return f"{daemon} echo $! >> $pids; echo whole > out"

    assert len(results(start(Channel(daemons), pids=str(pids)))) == len(daemons)
    assert sum(map(is_alive, pids.read_text().split())) >= len(daemons) - 1


def test_idle_threads_neither_hold_up_a_call_nor_fail_it():
    @swath.python(output="out", time="15s", group=10)
    def start(daemon: bool):
        def poll():
            while True:
                time.sleep(0.05)

        def look():
            while not os.path.exists("never"):
                time.sleep(0.05)

        for idle in (poll, look, threading.Event().wait, lambda: time.sleep(600)):
            threading.Thread(target=idle, daemon=daemon).start()
        threading.Timer(600, print).start()
        os.pool = concurrent.futures.ThreadPoolExecutor(1)
        os.pool.submit(int).result()
        os.kept = open("out", "w")  # noqa: SIM115
        os.kept.write("whole\n")

    files = results(start(Channel([True, False])))
    assert [Path(file).read_text() for file in files] == ["whole\n"] * 2


@pytest.mark.parametrize("output", ["out", ["*"]])
def test_nor_does_a_thread_that_only_watches_an_output(output):
    @swath.python(output=output, time="15s")
    def start():
        def watch():
            while True:
                print("size", os.path.exists("out") and os.path.getsize("out"), file=sys.stderr)
                time.sleep(0.05)

        threading.Thread(target=watch, daemon=True).start()
        Path("out").touch()

    assert swath.run(start()).ok


def test_a_loop_and_a_program_that_fill_an_output_folder_are_awaited():
    late = "import time; time.sleep(1.5); open('b', 'w')"
    scripts = [
        "(n=0; while [ $n = 0 ]; do sleep 1.5; : > out/b; n=$((n + 1)); done) &",
        f'cd out; {sys.executable} -c "{late}" &',
    ]
    fill = swath.shell(output="out", group=1)(lambda script: f"mkdir out; {script}")
    assert [os.listdir(folder) for folder in results(Channel(scripts) | fill)] == [["b"], ["b"]]


def test_an_idle_thread_does_not_cost_the_worker():
    def start():
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        return os.getpid()

    with swath.Executor(group=10, max_running=1) as pool:
        futures = [pool.submit(start) for _ in range(3)]
    assert len({future.result() for future in futures}) == 1


def test_a_writer_that_outlasts_the_time_fails_the_task_and_is_ended(pids):
    @swath.shell(output="out", time="1s", publish="results")
    def start(pids: str):
        return "setsid sleep 600 > out & echo $! > $pids"

    (failure,) = swath.run(start(pids=str(pids))).failures
    assert "left sleep behind, which could still write 'out'" in str(failure)
    assert not is_alive(pids.read_text()) and not Path("results/out").exists()


@pytest.fixture
def outputs(here, monkeypatch):
    monkeypatch.setattr(task_outputs, "PATIENCE_SECONDS", 0.1)
    return task_outputs.TaskOutputs(
        str(here), Spec(b"", b"", outputs=[Pattern("o*")]), stdout=False
    )


def test_a_process_that_holds_an_output_and_does_nothing_is_given_up(outputs):
    with open("out", "w") as file:
        holder = subprocess.Popen(["sleep", "600"], stdout=file)
    try:
        left = writers.Leftovers(lambda: processes.with_descendants([holder.pid]), [""] * 3, None)
        steps = writers.await_writers(left, outputs, Child(0, {}, print, None), lambda: False)
        with pytest.raises(StopIteration, match=r"left sleep behind.*'out'"):
            while True:
                next(steps)
    finally:
        holder.kill()
        holder.wait()


def test_and_so_is_a_thread_that_writes_for_ever(outputs, monkeypatch):
    # A worker has only a call's threads, but this process may have some from earlier tests.
    earlier, listed = set(threading.enumerate()) - {threading.current_thread()}, threading.enumerate
    monkeypatch.setattr(threading, "enumerate", lambda: list(set(listed()) - earlier))
    over = threading.Event()

    def log(file):
        while not over.wait(0.01):
            file.write("tick\n")

    with open("out", "w") as file:
        thread = threading.Thread(target=log, args=[file], name="ticker", daemon=True)
        thread.start()
        complaint = threads.await_threads(outputs).complaint
        over.set()
        thread.join()
    assert "the thread 'ticker'" in complaint
