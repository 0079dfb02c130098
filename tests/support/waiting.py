"""Waiting on conditions."""

import time


def until(condition, seconds=120):
    """The first true value of `condition()`. The limit is there only to end a hung test."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(0.05)
    return value
