"""Makes a trivial call for each line of input: calls.py CONTENDER submit|map|one."""

import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def square(n):
    return n * n


def open_pool(name):
    if name == "swath":
        import swath

        return swath.Executor()
    if name == "Dask":
        from distributed import Client

        cores = len(os.sched_getaffinity(0))
        options = {"n_workers": cores, "threads_per_worker": 1, "dashboard_address": None}
        return Client(host="127.0.0.1", **options)
    return ProcessPoolExecutor()


def results(name, how, numbers):
    if name == "joblib":
        from joblib import Parallel, delayed

        return Parallel(-1)(map(delayed(square), numbers))
    with open_pool(name) as pool:
        if how == "map":
            return list((pool.gather if name == "Dask" else iter)(pool.map(square, numbers)))
        if how == "submit":
            return [future.result() for future in [pool.submit(square, n) for n in numbers]]
        pool.submit(square, -1).result()
        began_at = time.perf_counter()
        found = [pool.submit(square, n).result() for n in numbers]
        Path("seconds").write_text(str(time.perf_counter() - began_at))
        return found


if __name__ == "__main__":
    print("\n".join(map(str, results(*sys.argv[1:], list(map(int, sys.stdin))))))
