import functools

from .units import BASE


def shift(x: int) -> int:
    return x + BASE


@functools.cache
def double(x):
    return 2 * x


class Scale:
    def __init__(self, factor):
        self.factor = factor
