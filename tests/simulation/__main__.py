import sys
from collections import Counter
from pprint import pprint

from tests.simulation.scenario import draw
from tests.simulation.trial import Trial


def tell_story(seed):
    trial = Trial(draw(seed), seed)
    try:
        trial.run()
    finally:
        pprint(trial.scenario, width=160, compact=True)
        for time, *words in trial.world.story:
            print(f"{time:9.2f}", *words)


def try_seeds(first, end):
    failed, faults = 0, Counter()
    for seed in range(first, end):
        trial = Trial(draw(seed), seed)
        try:
            trial.run()
        except Exception as error:
            failed += 1
            print(f"seed {seed}: {error!r}", flush=True)
        faults += trial.world.faults
    print(f"{failed} of {end - first} seeds failed, with these faults: {dict(faults)}")
    return bool(failed)


numbers = [int(word) for word in sys.argv[1:]]
sys.exit(tell_story(*numbers) if len(numbers) == 1 else try_seeds(*numbers))
