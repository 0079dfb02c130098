"""A few hundred seeds, which between them have every fault and every kind of run."""

import pytest

from tests.simulation.scenario import FAULTS, KINDS, draw
from tests.simulation.trial import Trial

SEEDS = range(300)


@pytest.mark.parametrize("first", SEEDS[::100])
def test_every_promise_holds_under_every_fault(first):
    struck, kinds = set(), set()
    for seed in SEEDS[first:][:100]:
        try:
            done = Trial(draw(seed), seed).run()
        except Exception as error:
            error.add_note(f"Replay it with: python -m tests.simulation {seed}")
            raise
        struck.update(done.world.faults)
        kinds.update(done.scenario.kinds)
    assert struck == FAULTS.keys()
    assert kinds == set(KINDS)


@pytest.mark.parametrize("kind", KINDS)
def test_a_seed_always_tells_the_same_story(kind):
    seed = next(seed for seed in SEEDS if kind in draw(seed).kinds)
    first, second = (repr(Trial(draw(seed), seed).run().world.story) for _ in range(2))
    assert first == second
