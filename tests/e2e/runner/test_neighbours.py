"""Nothing that one call does reaches the next one in its worker."""

import contextlib
import functools
import io
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import swath
from swath import STDOUT, Channel

pytestmark = pytest.mark.usefixtures("here")


def misdeeds(folder):
    def fork_and_return():
        if pid := os.fork():
            os.waitpid(pid, 0)

    def fork_and_exit():
        if not (pid := os.fork()):
            sys.exit(7)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7

    def print_late():
        while not os.path.exists(f"{folder}/go"):
            time.sleep(0.01)
        os.write(2, b"intruder\n")

    late = f"until [ -e '{folder}/go' ]; do sleep 0.01; done; echo intruder; echo intruder >&2"
    return [
        fork_and_return,
        fork_and_exit,
        lambda: sys.stdout.close(),
        lambda: sys.stderr.close(),
        lambda: sys.stdin.close(),
        lambda: sys.stdout.detach(),
        lambda: os.close(1),
        lambda: os.dup2(os.open(os.devnull, os.O_WRONLY), 1),
        lambda: setattr(sys, "stdout", io.StringIO()),
        lambda: setattr(sys, "stdout", io.TextIOWrapper(sys.stdout.buffer)),
        lambda: sys.stdout.reconfigure(encoding="utf-16"),
        lambda: (setattr(os, "kept", open("/dev/stderr", "w")), os.kept.write("own")),
        lambda: os.chdir("/"),
        lambda: os.environ.update(NEW="1", HOME="/nowhere", SWATH_ATTEMPT="9"),
        lambda: os.environ.clear(),
        lambda: os.umask(0o777),
        lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
        lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]),
        lambda: signal.alarm(600),
        lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6)),
        lambda: threading.Thread(target=print_late, daemon=True).start(),
        lambda: subprocess.Popen(late, shell=True),
    ]


def test_the_next_call_finds_its_worker_as_the_first_did(here, user):
    deeds = misdeeds(str(here))

    def state():
        os.umask(mask := os.umask(0))
        variables = subprocess.check_output("env -u SWATH_INDEX | sort", shell=True)
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        signals = signal.getsignal(signal.SIGCHLD), blocked, signal.alarm(0)
        limit = resource.getrlimit(resource.RLIMIT_FSIZE)
        return os.getcwd(), variables, mask, signals, limit, sys.stdin.read()

    def call(n):
        if n % 2:
            deeds[n // 2]()
            return n
        if n == 2 * len(deeds):
            Path("go").touch()
            time.sleep(0.2)  # for what would intrude
        print(f"line {n}")
        return n, state()

    numbers = range(2 * len(deeds) + 1)
    with swath.Executor(group=100, max_running=1, name="calls") as pool:
        values = list(pool.map(call, numbers))
    assert values == [n if n % 2 else (n, values[0][1]) for n in numbers]
    done = user.swath("logs", "--store", str(here / ".swath"), "calls")
    assert done.lines == [f"line {n}" for n in numbers[::2]] and "intruder" not in done.stderr


def test_what_a_module_sets_as_it_is_imported_stays():
    Path("sets_up.py").write_text("import os; os.environ['SET_UP'] = 'yes'")

    def call():
        sys.path.insert(0, os.getcwd())
        __import__("sets_up")
        return os.environ["SET_UP"]

    with swath.Executor(group=10, max_running=1) as pool:
        assert [each.result() for each in [pool.submit(call), pool.submit(call)]] == ["yes"] * 2


def test_a_call_that_meddles_with_the_workers_own_descriptors_fails_alone():
    def scribble():
        for descriptor in range(3, 300):
            with contextlib.suppress(OSError):
                os.write(descriptor, b"\1" + bytes(100))

    with swath.Executor(group=10, max_running=1) as pool:
        bad = [pool.submit(scribble), pool.submit(os.closerange, 3, 300)]
        good = [pool.submit(abs, -1), pool.submit(abs, -2)]
    assert all(isinstance(each.exception(), swath.SwathError) for each in bad)
    assert [each.result() for each in good] == [1, 2]


def passes_on(function):
    @functools.wraps(function)
    def wrapper():
        return function()

    return wrapper


def drops(function):
    @functools.wraps(function)
    def wrapper():
        function()

    return wrapper


def lazy_bodies():
    async def coroutine():
        print("ran")

    def generator():
        yield print("ran")

    async def async_generator():
        yield print("ran")

    return coroutine, generator, async_generator


def test_a_coroutine_is_run():
    coroutine, *_ = lazy_bodies()
    for function in (coroutine, passes_on(coroutine), lambda: coroutine()):
        assert swath.run(swath.python(function, output=STDOUT)()).results == ["ran\n"]

    async def double(n):
        return 2 * n

    with swath.Executor() as pool:
        assert pool.submit(double, 2).result() == 4


def test_any_other_body_that_never_ran_is_a_failure():
    coroutine, *generators = lazy_bodies()
    functions = [*generators, *map(passes_on, generators), *map(drops, [coroutine, *generators])]
    functions.append(contextlib.contextmanager(generators[0]))
    with swath.Executor() as pool:
        errors = [pool.submit(each).exception() for each in functions]
        consumed = functools.wraps(generators[0])(lambda: [*generators[0]()].clear())
        assert pool.submit(consumed).result() is None
    assert all("did not run its body" in str(error) for error in errors), errors

    @swath.python(output=STDOUT)
    def process(n: int):
        yield n

    assert "did not run its body" in str(swath.run(process(Channel([1]))).failures[0])


POOLS = """
import concurrent.futures, functools, multiprocessing, swath

def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments, **named):
        return function(*arguments, **named)
    return wrapper

def begin(n):
    global offset
    offset = n

def square(x):
    return x * x + offset

@logged
def decorated(x):
    return square(x)

def scaled(scale, x):
    return scale * square(x)

class Model:
    def predict(self, x):
        return square(x)

    @logged
    def fit(self, method, given=square):
        context = multiprocessing.get_context(method)
        functions = [square, decorated, functools.partial(scaled, 1), self.predict]
        with context.Pool(1, begin, [1]) as pool:
            found = [pool.apply(each, [2]) for each in functions]
        with concurrent.futures.ProcessPoolExecutor(1, context, begin, [1]) as pool:
            return {*found, *(pool.submit(each, 2).result() for each in functions)}, \\
                pool.submit(given, -5).result() if given is not square else 5

def absolute(x):
    return abs(x)

@swath.python(time="60s", group=10)
def fit(method: str):
    return Model().fit(method)

METHODS = ["fork", "spawn", "forkserver"]

def main():
    return fit(swath.Channel(METHODS)).view()

if __name__ == "__main__":
    with swath.Executor(time="60s", group=10, max_running=1) as executor:
        call = functools.partial(Model().fit, given=absolute)
        futures = [executor.submit(call, method) for method in METHODS]
        futures.append(executor.submit(Model().fit, "forkserver", absolute))
    print(*(future.result() for future in futures), sep="\\n")
"""


def test_process_pools_of_every_kind_work_inside_a_call(user):
    user.write("pools.py", POOLS)
    assert user.run(user.python, "pools.py").lines == ["({5}, 5)"] * 4
    assert user.swath("run", "pools.py").lines == ["({5}, 5)"] * 3
