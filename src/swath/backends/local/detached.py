"""This program stands in for a queue on this machine, for one array of a detached run.

It waits for the arrays that this one depends on, and then starts elements as earlier ones end. It
gets the job on standard input, and `Local` finds it by the last word of its command line.
"""

import os
import pickle
import signal
import sys
import time
from subprocess import Popen

import psutil

from swath.backends.local import backend as local
from swath.backends.local.shares import Share, next_share
from swath.model.jobs import ArrayJob
from swath.transport.child import send_signal

_PAUSE_SECONDS = 0.1


def main() -> None:
    job: ArrayJob = pickle.load(sys.stdin.buffer)
    while leaders := local.find_leaders([dependency.job for dependency in job.after]):
        while _is_alive(leaders[0].pid):
            time.sleep(_PAUSE_SECONDS)
    running: dict[int, Popen[bytes]] = {}
    shares: dict[int, Share] = {}
    stopping = False

    def stop(*_: object) -> None:
        nonlocal stopping
        stopping = True
        for pid in running:
            send_signal(-pid, signal.SIGTERM)

    def await_one() -> None:
        pid, status = os.wait()
        running.pop(pid).returncode = status  # so that nothing else waits for it
        del shares[pid]
        if status:
            local.kill_session(pid)

    signal.signal(signal.SIGTERM, stop)
    index = 0
    while index < job.size and not stopping:
        try:
            share = next_share(job, shares.values())
            process = local.start_element(job, index, share)
            running[process.pid], shares[process.pid] = process, share
            index += 1
            is_full = len(running) == job.throttle
        except (OSError, RuntimeError) as error:
            if not running:
                sys.exit(f"swath: {local.why_not_started(error)}")
            is_full = True
        if is_full:
            await_one()
    if stopping:
        stop()  # one may have been starting
    while running:
        await_one()


def _is_alive(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


if __name__ == "__main__":
    main()
