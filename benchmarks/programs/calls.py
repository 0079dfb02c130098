"""Makes a trivial call for each line of input: calls.py swath|pool."""

import sys
from concurrent.futures import ProcessPoolExecutor

import swath


def square(n):
    return n * n


if __name__ == "__main__":
    with swath.Executor() if sys.argv[1] == "swath" else ProcessPoolExecutor() as pool:
        futures = [pool.submit(square, int(line)) for line in sys.stdin]
        print("\n".join([str(future.result()) for future in futures]))
