"""Commands that work a step at a time, and looks at what they leave."""

import os
import signal

import psutil

from tests.support.waiting import until

# Takes one step, and tells the test where its folder is and which process it is.
STEP = (
    'echo step >> "$SWATH_CHECKPOINT/steps"; n=$(wc -l < "$SWATH_CHECKPOINT/steps"); '
    'echo "$n $$ $SWATH_CHECKPOINT" >> starts; '
)
# Each attempt saves its step only when its time is up, so no test depends on how fast it starts.
NEEDS_THREE = (
    'cd "$SWATH_CHECKPOINT"; n=$(cat steps 2>/dev/null | wc -l); '
    'if [ $n -lt 2 ]; then trap "echo $SWATH_ATTEMPT >> steps; exit 1" TERM; sleep 600 & wait; fi; '
    "echo {} after $(cat steps)"
)
GATED = STEP + "until [ -e gate ] || [ ! -e starts ]; do sleep 0.1; done; echo {} $n"
FAILING = STEP + "[ -e gate ] && echo {} $n"


def homes(user):
    return sorted((user.folder / ".swath").glob("checkpoints/*"))


def starts(user, count):
    """The step, process and folder of each start, once there are that many."""
    until(lambda: len(user.lines_of("starts")) >= count)
    rows = (line.split(" ", 2) for line in user.lines_of("starts"))
    return [(int(step), int(pid), folder) for step, pid, folder in rows]


def await_saved(user, count=1):
    until(lambda: len(list(user.folder.glob(".swath/checkpoints/*/saved-*"))) >= count)


def kill_runner_of(pid):
    """Kill the element's runner alone, and return the task's process, which lives on."""
    task = psutil.Process(pid)
    os.kill(task.ppid(), signal.SIGKILL)
    return task


def interrupt(user, driver):
    driver.send_signal(signal.SIGINT)
    return user.finish(driver, code=130)
