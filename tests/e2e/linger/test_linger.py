"""Elements that wait for more tasks, as users meet them."""

import os
import signal
import textwrap

import psutil
import pytest

from benchmarks.rounds import search
from tests.support.waiting import until

TWO_STEPS = """
import os
import swath

@swath.python(env={"STEP": "first"})
def first(n: int):
    return [os.environ["STEP"], str(os.getppid())]

@swath.shell(output=swath.STDOUT, env={"STEP": "second"}, time="5m")
def second(words: list):
    return f"echo {' '.join(words)} $STEP $PPID"

def main():
    return second(first(swath.Channel([1]))).view()
"""


def program(user, body):
    head = "import os, sys, time\nimport swath\n"
    user.write("program.py", head + textwrap.dedent(body))
    return user.python, "program.py"


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.on("slurm")
def test_twenty_rounds_of_eight_calls_are_one_submission(site, user):
    assert search(user, site.on, "10m").submissions == 1
    assert len(user.stored()) <= 14
    assert not site.queued()


@pytest.mark.parametrize("bucket", ["s3"], indirect=True)
def test_rounds_go_through_a_bucket(bucket, user):
    body = f"""
        with swath.Executor(on="local", store="{bucket.url}/store", linger="10m") as pool:
            print(len({{pool.submit(os.getpid).result() for _ in range(3)}}))
    """
    assert user.run(*program(user, body)).lines == ["1"]


@pytest.mark.on("local", "slurm", "sge")
def test_a_later_step_runs_in_the_same_element_with_its_own_settings(site, user):
    user.write("flow.py", TWO_STEPS)
    done = user.swath("run", "flow.py", "--on", site.on, "--linger", "10m")
    first, runner, second, same_runner = done.stdout.decode().split()
    assert (first, second, same_runner) == ("first", "second", runner)
    assert len(user.status()["jobs"]) == 1 and not site.queued()


@pytest.mark.parametrize(("linger", "workers"), [("", 1), (", linger='0s'", 3)])
def test_an_executors_local_workers_stay_warm_until_it_shuts_down(user, linger, workers):
    body = f"""
        with swath.Executor(on="local", max_running=1{linger}) as pool:
            print(*[pool.submit(os.getpid).result() for _ in range(3)])
    """
    pids = set(map(int, user.run(*program(user, body)).stdout.split()))
    assert len(pids) == workers and all(map(has_ended, pids))


def test_an_element_leaves_when_its_wait_is_over_and_the_next_task_gets_another(user):
    body = """
        import psutil
        with swath.Executor(on="local", linger="1s") as pool:
            first = pool.submit(os.getppid).result()
            while psutil.pid_exists(first):
                time.sleep(0.05)
            print(pool.submit(os.getppid).result() != first)
    """
    assert user.run(*program(user, body)).lines == ["True"]


def test_idle_workers_leave_when_their_driver_is_killed(user):
    body = """
        pool = swath.Executor(on="local", linger="1h", max_running=3)
        print(*pool.map(lambda _: os.getpid(), range(3)), flush=True)
        sys.stdin.read()
    """
    driver = user.start(*program(user, body))
    workers = list(map(int, driver.stdout.readline().split()))
    assert workers and not any(map(has_ended, workers))
    os.kill(driver.pid, signal.SIGKILL)
    until(lambda: all(map(has_ended, workers)))
    user.finish(driver, code=-signal.SIGKILL)


def test_an_idle_element_gives_its_gpu_to_another_request(user):
    user.environment["CUDA_VISIBLE_DEVICES"] = "3"
    body = """
        def device(size):
            return os.environ["CUDA_VISIBLE_DEVICES"], os.getppid()

        with swath.Executor(on="local", linger="1h", gpus=1, memory=lambda size: size) as pool:
            for size in ("100M", "100M", "200M"):
                print(*pool.submit(device, size).result())
    """
    devices, runners = zip(*map(str.split, user.run(*program(user, body)).lines), strict=True)
    assert devices == ("3",) * 3 and runners[0] == runners[1] != runners[2]


def test_a_warm_worker_that_a_call_ends_is_replaced(user):
    body = """
        with swath.Executor(on="local", linger="1h", max_running=1) as pool:
            worker = pool.submit(os.getpid).result()
            print(pool.submit(os._exit, 3).exception())
            print(pool.submit(os.getpid).result() != worker)
    """
    error, is_new = user.run(*program(user, body)).lines
    assert "ended its interpreter" in error and is_new == "True"
