"""Tries a range of seeds on all cores, or tells the story of one."""

import os
import sys
import time
from collections import Counter
from multiprocessing import get_context
from pprint import pprint

from tests.simulation.scenario import KINDS, draw
from tests.simulation.trial import Trial


def tell_story(seed):
    trial = Trial(draw(seed), seed)
    pprint(trial.scenario, width=160, compact=True)
    try:
        trial.run()
    finally:
        for when, *words in trial.world.story:
            print(f"{when:9.2f}", *words)


def try_seed(seed):
    began_at, totals = time.process_time(), Counter()
    trial = Trial(draw(seed), seed)
    kinds = trial.scenario.kinds
    try:
        trial.run()
    except Exception as error:
        totals["failed"] = 1
        print(f"seed {seed} ({', '.join(kinds)}): {error!r}\n", end="", flush=True)  # as one write
    totals.update(kinds, faults=trial.world.faults.total(), cpu=time.process_time() - began_at)
    return totals


def try_seeds(first, end):
    totals = Counter()
    with get_context("fork").Pool(os.cpu_count()) as pool:
        for each in pool.imap_unordered(try_seed, range(first, end), chunksize=10):
            totals.update(each)
    kinds = ", ".join(f"{totals[kind]:,} {kind}" for kind in KINDS)
    print(
        f"{totals['failed']:,} of {end - first:,} seeds failed ({kinds}), "
        f"with {totals['faults']:,} faults, in {totals['cpu']:,.0f} s of CPU"
    )
    return bool(totals["failed"])


numbers = [int(word) for word in sys.argv[1:]]
sys.exit(tell_story(*numbers) if len(numbers) == 1 else try_seeds(*numbers))
