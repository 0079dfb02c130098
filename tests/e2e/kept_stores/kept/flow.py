"""The workflow whose results the kept stores hold. Do not change it."""

import swath


@swath.shell(output="lines.txt")
def make(count: int):
    return 'seq "$count" > lines.txt'


@swath.shell(echo=True)
def last(file: swath.File):
    return 'tail -n 1 "$file"'


def main(more: bool = False):
    # The second output is too large to travel in a log.
    made = swath.Channel([3, 13000]) | make
    return [made | last, *([made.view(lambda file: len(file.read_text()))] if more else [])]
