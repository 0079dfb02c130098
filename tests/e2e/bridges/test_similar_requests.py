"""Tasks whose requests were rounded up to share an array still get what they asked for."""

import pytest

PIPELINE = """
import os, swath

sized = dict(memory=lambda n: f"{100 + n}M", time=lambda n: f"{600 + n}s", echo=True)

@swath.shell(**sized, env={"HEAP": "-Xmx${SWATH_MEMORY_MB}m"})
def script(n: int):
    return 'echo script $n $SWATH_MEMORY_MB $HEAP'

@swath.python(**sized, group=12)
def call(n: int):
    print("call", n, os.environ["SWATH_MEMORY_MB"], os.getpid())

def main():
    return [swath.Channel(range(12)) | each for each in (script, call)]
"""


@pytest.mark.on("slurm")
def test_twelve_sizes_are_one_submission_and_each_task_sees_its_own(site, user):
    user.write("pipeline.py", PIPELINE)
    done = user.swath("run", "pipeline.py", "--on", site.on)
    assert "(2 submissions)" in done.stderr
    (worker,) = {line.split()[-1] for line in done.lines if line.startswith("call")}
    expected = [f"script {n} {100 + n} -Xmx{100 + n}m" for n in range(12)]
    expected += [f"call {n} {100 + n} {worker}" for n in range(12)]
    assert sorted(done.lines) == sorted(expected)
    assert "script 3 103 -Xmx103m" in user.swath("debug", "--task", "script[3]").lines


def test_each_call_is_held_to_its_own_time(user):
    user.write(
        "calls.py",
        "import swath, time\n"
        "def nap(limit): time.sleep(100)\n"
        "with swath.Executor(time=lambda limit: limit, group=2) as pool:\n"
        "    futures = [pool.submit(nap, each) for each in ('1s', '1.2s')]\n"
        "print(*(future.exception() for future in futures), sep='\\n')\n",
    )
    lines = user.run(user.python, "calls.py").lines
    assert [line.rpartition("limit of ")[2] for line in lines] == ["1 s", "1.2 s"]
