"""Searches in rounds, each made from the last one's results: search.py BACKEND ROUNDS LINGER."""

import json
import sys
import time

import swath

CALLS = 8

if __name__ == "__main__":
    on, rounds, linger = sys.argv[1:]
    best, ends = 0, [time.monotonic()]
    with swath.Executor(on=on, linger=linger) as pool:
        for _ in range(int(rounds)):
            best = max(pool.map(lambda x: x + 1, range(best, best + CALLS)))
            ends.append(time.monotonic())
    ends.append(time.monotonic())
    print(json.dumps({"best": best, "ends": [end - ends[0] for end in ends[1:]]}))
