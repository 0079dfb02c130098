"""Tasks that fail, in the real runner."""

from collections import Counter

import psutil

from tests.support.waiting import until


def test_a_task_that_fails_times_out_or_kills_its_element_spares_its_group(site, user):
    command = (
        "echo {} >> ran; case {} in 1) exit 3;; 3) sleep 600;; 5) kill -9 $PPID; sleep 600; esac; "
        "echo {} $SWATH_ATTEMPT"
    )
    done = site.map("--group", "8", "--time", "3s", "--count", "8", command, code=1)
    assert done.lines == [f"{n} 1" for n in (0, 2, 4, 6, 7)]
    assert Counter(user.lines_of("ran")) == dict.fromkeys("0123467", 1) | {"5": 6}
    for ending in ("[1] failed with exit code 3", "[3] ran out of time", "[5] was lost"):
        assert ending in done.stderr
    assert not site.queued()


def test_a_time_limit_ends_children_that_ignore_it_or_left_the_group(site, user):
    command = "trap '' TERM; setsid sleep 600 & echo $! > pid; sleep 600; : {}"
    site.map("--time", "3s", "--count", "1", command, code=1)
    pid = int(user.lines_of("pid")[0])
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_a_check_decides_after_exit_0_and_its_failure_is_retried(site):
    flags = ("--retries", "1", "--check", "echo checked; grep -qx {} made-{}")
    done = site.map(*flags, "echo $SWATH_ATTEMPT | tee made-{}", ":::", "1", "2", "3", code=1)
    assert done.lines == ["1", "2", "2"]
    assert "2 done, 1 failed" in done.stderr
    assert "[2] (attempt 2) failed its check" in done.stderr


def test_on_error_stop_cancels_the_rest_and_ignore_is_a_success(site, user):
    stopped = site.map("--on-error", "stop", "-j", "2", ":::", "exit 1", "sleep 600", code=1)
    assert "1 failed, 1 cancelled" in stopped.stderr
    assert not site.queued()
    ignored = site.map("--on-error", "ignore", ":::", "exit 1", "echo on")
    assert ignored.lines == ["on"]
    assert "1 failed and ignored" in ignored.stderr


def test_on_error_stop_starts_nothing_after_the_last_attempt_has_failed(site, user):
    flags = ("--on-error", "stop", "-j", "1", "--group", "9", "--count", "9")
    site.map(*flags, "echo {} >> ran; [ {} != 2 ]", code=1)
    assert user.lines_of("ran") == ["0", "1", "2"]


def test_output_that_waits_behind_a_task_is_printed_when_an_error_ends_the_run(site, user):
    driver = site.start_map("-j", "2", "sleep $(( {} )); echo slept")
    driver.stdin.write(b"600\n0\n")
    driver.stdin.flush()
    until(lambda: user.swath("logs", code=None).stdout.count(b"slept\n"))
    assert user.finish(driver, stdin=b"not a number\n", code=2).lines == ["slept"]
