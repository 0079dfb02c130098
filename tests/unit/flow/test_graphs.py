"""Random graphs of channels, under random timing and failures, against a plain evaluation."""

import random
from typing import NamedTuple
from zlib import crc32

import pytest

import swath
from tests.support.bench import Bench

LOST = None  # stands in a list where a failed task's items could have been


def blend(*values):
    """A number that depends on the order of what it is made of."""
    return crc32(repr(values).encode()) % 1000


def work(value, salt, fails, extra=0):
    if fails and value % fails == 0:
        raise ValueError(value)
    return blend(value, salt, extra)


process = swath.python(work)


class Pair(NamedTuple):
    channel: swath.Channel
    expected: list

    @property
    def values(self):
        return [value for value in self.expected if value is not LOST]

    @property
    def gap(self):
        return [LOST] * (LOST in self.expected)


def each(pair, function):
    return [
        out for value in pair.expected for out in ([LOST] if value is LOST else function(value))
    ]


def step(a, _, rng, extra=0, channel=0):
    salt, fails, ignore = rng.randrange(9), rng.choice([0, 0, 3, 7]), rng.random() < 0.4

    def outcome(value):
        if fails and value % fails == 0:
            return [] if ignore else [LOST]
        return [blend(value, salt, extra)]

    chosen = process.options(on_error="ignore" if ignore else "finish")
    return Pair(chosen(a.channel, salt=salt, fails=fails, extra=channel), each(a, outcome))


def step_with_constant(a, b, rng):
    made = step(a, b, rng, b.values, b.channel.collect())
    return Pair(made.channel, [LOST]) if b.gap else made


def mapped(a, _, rng):
    return Pair(a.channel.map(blend), each(a, lambda value: [blend(value)]))


def filtered(a, _, rng):
    return Pair(a.channel.filter(lambda v: v % 3), each(a, lambda v: [v] if v % 3 else []))


def flattened(a, _, rng):
    def spread(value):
        return [value + n for n in range(value % 3)]

    return Pair(a.channel.map(spread).flatten(), each(a, spread))


def mixed(a, b, rng):
    return Pair(a.channel.mix(b.channel), a.expected + b.expected)


def batched(a, _, rng):
    size = rng.randint(1, 3)
    known = a.expected[: a.expected.index(LOST)] if a.gap else a.expected
    batches = [known[at : at + size] for at in range(0, len(known), size)]
    whole = [blend(batch) for batch in batches if len(batch) == size or not a.gap]
    return Pair(a.channel.batch(size).map(blend), whole + a.gap)


def collected(a, _, rng):
    return Pair(a.channel.collect().map(blend), a.gap or [blend(a.expected)])


def grouped(a, _, rng):
    groups = {}
    for value in a.values:
        groups.setdefault(value % 3, []).append(value)
    size = rng.choice([None, max(map(len, groups.values()), default=1)])
    channel = a.channel.map(lambda v: {"k": v % 3, "v": v}).group_by("k", size=size)
    leaving = [blend(k, v) for k, v in groups.items() if not a.gap or len(v) == size]
    return Pair(channel.map(lambda group: blend(group["k"], group["v"])), a.gap + leaving)


def joined(a, b, rng):
    left, right = ({v % 11: v for v in side.values} for side in (a, b))
    if (len(left), len(right)) != (len(a.values), len(b.values)):
        return a
    channel = a.channel.map(lambda v: {"k": v % 11, "l": v}).join(
        b.channel.map(lambda v: {"k": v % 11, "r": v}), "k", outer=True
    )
    pairs = [blend(v, right.get(k)) for k, v in left.items() if k in right or not b.gap]
    rest = [blend(None, v) for k, v in right.items() if k not in left and not a.gap]
    channel = channel.map(lambda item: blend(item.get("l"), item.get("r")))
    return Pair(channel, (a.gap or b.gap) + pairs + rest)


def multiplied(a, b, rng):
    if len(a.values) * len(b.values) > 30:
        return a
    pairs = [blend((x, y)) for x in a.values for y in b.values]
    return Pair(a.channel.product(b.channel).map(blend), (a.gap or b.gap) + pairs)


OPERATIONS = [
    *[step] * 5,
    *[batched] * 2,
    *(step_with_constant, mapped, filtered, flattened, mixed, collected, grouped, joined),
    multiplied,
]


def check_graph(seed):
    rng = random.Random(seed)
    sources = [rng.sample(range(50), rng.randrange(8)) for _ in range(rng.randint(1, 2))]
    pairs = [Pair(swath.Channel(values), values) for values in sources]
    for _ in range(rng.randint(2, 10)):
        pairs.append(rng.choice(OPERATIONS)(rng.choice(pairs[-3:]), rng.choice(pairs), rng))
    identities = []
    for _ in range(2):
        bench, seen = Bench(*(pair.channel for pair in pairs)), []

        def choose(tasks, seen=seen):
            seen.append(rng.choice(tasks))
            return seen[-1]

        found = bench.run(choose, lambda: rng.choice([1, 2, 100]))
        assert found == [pair.values for pair in pairs], f"seed {seed}"
        identities.append(sorted((task.key, task.place) for task in seen))
    assert identities[0] == identities[1], f"seed {seed}: reuse would depend on timing"
    assert len(set(identities[0])) == len(identities[0])


@pytest.mark.parametrize("hundred", range(2))
def test_any_graph_gives_what_a_sequential_evaluation_gives(hundred):
    for seed in range(100 * hundred, 100 * hundred + 100):
        check_graph(seed)


def test_equal_tasks_at_different_depths_have_different_places():
    shallow, deep = swath.Channel([0, 7]), swath.Channel([[0], [7]]).flatten()
    tasks = Bench(process(deep.mix(shallow).mix(shallow), salt=0, fails=0)).take()
    assert len({(task.key, task.place) for task in tasks}) == 6
