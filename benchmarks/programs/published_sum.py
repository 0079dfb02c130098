"""This workflow publishes one file, behind which lie all its trivial Python tasks."""

from pathlib import Path

import swath


@swath.python
def square(n: int):
    return n * n


@swath.python(output="sum.txt", publish=".")
def add(squares: list[int]):
    Path("sum.txt").write_text(f"{sum(squares)}\n")


def main(tasks: int):
    summed = (swath.Channel(range(tasks)) | square).collect() | add
    return summed.view(lambda file: file.read_text())
