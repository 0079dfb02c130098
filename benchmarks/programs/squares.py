"""This workflow runs trivial Python tasks, and prints the sum of their results."""

import atexit

import swath


@swath.python
def square(n: int):
    return n * n


def main(tasks: int):
    total = 0

    def add(value):
        nonlocal total
        total += value

    atexit.register(lambda: print(total))
    return (swath.Channel(range(tasks)) | square).map(add)
