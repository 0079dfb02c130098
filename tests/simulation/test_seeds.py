import pytest

from tests.simulation.scenario import FAULTS, draw
from tests.simulation.trial import Trial

SEEDS = range(300)


@pytest.mark.parametrize("first", SEEDS[::100])
def test_every_promise_holds_under_every_fault(first):
    struck = set()
    for seed in SEEDS[first:][:100]:
        try:
            struck |= Trial(draw(seed), seed).run().world.faults.keys()
        except Exception as error:
            error.add_note(f"Replay it with: python -m tests.simulation {seed}")
            raise
    assert struck == FAULTS.keys()


@pytest.mark.parametrize("seed", [804, 3216, 3694, 4376])
def test_a_seed_with_a_rare_order_of_faults(seed):
    assert Trial(draw(seed), seed).run().world.faults


def test_a_seed_always_tells_the_same_story():
    first, second = (repr(Trial(draw(7), 7).run().world.story) for _ in range(2))
    assert first == second
