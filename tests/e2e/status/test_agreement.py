"""`status` and `wait` replay the state that the driver had."""

from tests.support.waiting import until

CHECKED = """\
import os, time, swath

def passes(output):
    open("checking", "w").close()
    while not os.path.exists("go"):
        time.sleep(0.05)
    return True

@swath.python(check=passes)
def make(n: int):
    return n

def main():
    return make(swath.Channel([1]))
"""


def test_they_count_retries_as_the_driver_does(user):
    # The first attempt kills its own runner and is lost. The second fails, and the third succeeds.
    command = "echo {} >> ran; case $(wc -l < ran) in 1) kill -9 $PPID; sleep 60;; 2) false;; esac"
    assert "2 retries)" in user.swath("map", "--retries", "1", command, ":::", "a").stderr
    assert "2 retries)" in user.swath("wait").stderr
    assert user.status()["retries"] == 2


def test_a_success_is_not_done_before_its_check_has_passed(user):
    user.write("pipeline.py", CHECKED)
    driver = user.start_swath("run", "pipeline.py")
    until((user.folder / "checking").exists)
    tasks = user.status()["tasks"]
    user.write("go", "")
    user.finish(driver)
    assert (tasks["done"], tasks["waiting"]) == (0, 1)
    assert user.status()["tasks"]["done"] == 1


def test_a_failure_that_will_be_retried_is_not_failed_while_its_driver_is_away(user):
    command = "touch started; until [ -e go ]; do sleep 0.05; done; false {}"
    driver = user.start_swath("map", "--retries", "1", command, ":::", "a")
    until((user.folder / "started").exists)
    driver.kill()
    driver.wait()
    user.write("go", "")
    until(lambda: user.status()["retries"] == 1)
    assert user.status()["tasks"]["waiting"] == 1


def test_an_attempt_that_failed_its_check_is_shown_once_while_the_next_runs(user):
    user.write(
        "pipeline.py",
        "import os, swath\n"
        "@swath.shell(retries=1, check=lambda attempt: attempt > 1)\n"
        "def make(here: str):\n"
        "    return 'echo attempt $SWATH_ATTEMPT; [ $SWATH_ATTEMPT = 1 ] || '\\\n"
        '        \'{ touch "$here/again"; until [ -e "$here/go" ]; do sleep 0.05; done; }\'\n'
        "def main():\n"
        "    return make(swath.Channel([os.getcwd()]))\n",
    )
    driver = user.start_swath("run", "pipeline.py")
    until((user.folder / "again").exists)
    shown = user.swath("logs", "--attempt", "1").lines
    user.write("go", "")
    user.finish(driver)
    assert shown == ["attempt 1"]
