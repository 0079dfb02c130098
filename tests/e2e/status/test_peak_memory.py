"""A task's peak memory covers all its processes at once."""

import json
import sys

MIB = 2**20
# Each holds its memory until the runner's measure of all of them has had many chances.
HOLD = """
import os, sys, time

held = b"x" * (100 << 20)
role = sys.argv[1]
for _ in range(3 * (role == "forks")):
    if not os.fork():
        time.sleep(2)
        os._exit(0)
if role == "first":
    print(flush=True)
    sys.stdout.write("x" * 2**20)  # which waits for the reader
elif role == "last":
    input()
    time.sleep(2)
    sys.stdin.read()
elif role == "forks":
    for _ in range(3):
        os.wait()
"""


def peaks_of(user, *commands):
    user.write("hold.py", HOLD)
    user.environment["HOLD"] = sys.executable
    user.swath("map", "--jobs", "1", "bash -c {}", ":::", *commands)
    rows = map(json.loads, user.swath("status", "--tasks", "jsonl").lines)
    return [row["peak_memory_bytes"] / MIB for row in rows]


def test_a_pipeline_counts_as_its_sum_and_the_next_task_starts_anew(user):
    pipeline = '"$HOLD" hold.py first | "$HOLD" hold.py last'
    together, in_turn = peaks_of(user, pipeline, '"$HOLD" hold.py a; "$HOLD" hold.py b')
    assert 200 < together < 260
    assert 100 < in_turn < 150
    assert b"--memory 384M" in user.swath("report", "-o", "-").stdout


def test_pages_that_forked_workers_share_count_once(user):
    (peak,) = peaks_of(user, '"$HOLD" hold.py forks')
    assert 100 < peak < 150
