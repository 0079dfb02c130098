"""Two steps for each item. Every execution notes its start and its end in the file `notes`."""

import hashlib
import json
import os
import random
import time

import swath


def seconds_of(n):
    """Most tasks are short, and one in a hundred is forty times as long."""
    chance = random.Random(n)
    return round(chance.uniform(0, 0.06) * (40 if chance.random() < 0.01 else 1), 3)


@swath.shell(output={"square": "square.txt"}, time="20s")
def square(n: int, seconds: float, notes: str):
    return """
        echo "began square-$n $HOSTNAME $EPOCHREALTIME" >> "$notes"
        printf '%s squared is ' "$n" > square.txt
        sleep "$seconds"
        echo $((n * n)) >> square.txt
        # A large output is a file in the store, while a small one travels in the log.
        ((n % 100)) || seq 20000 >> square.txt
        echo "ended square-$n $HOSTNAME $EPOCHREALTIME" >> "$notes"
    """


@swath.python(time="20s")
def digest(n: int, square: swath.File, seconds: float, notes: str):
    def note(event):
        with open(notes, "a") as file:
            file.write(f"{event} digest-{n} {os.uname().nodename} {time.time():.6f}\n")

    note("began")
    result = [n, hashlib.sha256(square.read_bytes()).hexdigest()]
    time.sleep(seconds)
    note("ended")
    return result


def main(items: int, notes: str):
    rows = swath.Channel({"n": n, "seconds": seconds_of(n)} for n in range(items))
    return digest(square(rows, notes=notes), notes=notes).collect().view(json.dumps)
