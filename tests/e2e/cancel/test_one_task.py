"""`swath cancel --task`, from a second terminal."""

import psutil
import pytest

from tests.support.waiting import until

GATED = "echo $$ > pid{}; echo {} >> ran; until [ -e gate ]; do sleep 0.05; done; echo {}"
PIPELINE = """
import swath

@swath.shell
def first(n: int):
    return "true"

@swath.shell(output="made")
def second(n: int):
    return f"[ $n = 0 ] || {{ touch {str(FOLDER)!r}/started; sleep 600; }}; touch made"

@swath.shell(echo=True)
def third(made: swath.File):
    return "echo $SWATH_INDEX"

FOLDER = __import__("os").getcwd()

def main():
    return swath.Channel(range(2)) | first | second | third
"""


@pytest.mark.on("local", "slurm")
def test_a_running_and_a_queued_task_end_and_their_neighbours_run_once(site, user):
    flags = "--on", site.on, "--name", "four", "--group", "4", "--pack", "2", "--retries", "1"
    driver = user.start_swath("map", *flags, GATED, ":::", *"0123")
    until(lambda: len(user.lines_of("ran")) == 2)
    said = user.swath("cancel", "four", "--task", "2", "--task", "0").stderr
    assert said.count("of run four is cancelled.") == 2
    until(lambda: not psutil.pid_exists(int(user.lines_of("pid0")[0])))
    until(lambda: "3" in user.lines_of("ran"))
    user.write("gate", "")
    done = user.finish(driver, code=1)
    assert done.lines == ["1", "3"] and "2 done, 2 cancelled (1 submission)" in done.stderr
    assert sorted(user.lines_of("ran")) == ["0", "1", "3"]
    assert not [path for path in user.stored() if path.name.startswith("cancel-")]
    assert "had already ended: done" in user.swath("cancel", "--task", "1").stderr


def test_a_workflow_goes_on_without_what_needs_the_task(user):
    user.write("pipeline.py", PIPELINE)
    driver = user.start_swath("run", "pipeline.py")
    until((user.folder / "started").exists)
    assert "--task 'second[1]'" in user.swath("cancel", "--task", "1", code=2).stderr
    assert "no task 7" in user.swath("cancel", "--task", "second[7]", code=2).stderr
    user.swath("cancel", "--task", "second[1]")
    done = user.finish(driver, code=1)
    assert done.lines == ["0"] and "4 done, 1 cancelled" in done.stderr


def test_it_takes_a_driver(user):
    user.swath("submit", "--name", "detached", "sleep 600")
    try:
        assert "is detached" in user.swath("cancel", "detached", "--task", "0", code=2).stderr
    finally:
        user.swath("cancel", "detached")
    driver = user.start_swath("map", "--name", "dead", GATED, ":::", "0")
    until(lambda: user.lines_of("ran"))
    driver.kill()
    driver.wait()
    try:
        assert "lost its driver" in user.swath("cancel", "dead", "--task", "0", code=2).stderr
    finally:
        user.write("gate", "")
        user.swath("cancel", "dead")
