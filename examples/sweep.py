"""A parameter sweep: how much of a town falls ill, by contact rate and vaccination.

python examples/sweep.py slurm
"""

import itertools
import random
import statistics
import sys

import swath

PEOPLE = 300
CONTACT_RATES = (0.8, 1.5, 3.0)
VACCINATED = (0.0, 0.5)
SEEDS = range(20)


def outbreak(contact_rate: float, vaccinated: float, seed: int) -> float:
    """The share that falls ill in one run of the Reed-Frost model."""
    rng = random.Random(seed)
    ill = total = 3
    susceptible = round(PEOPLE * (1 - vaccinated)) - ill
    while ill:
        risk = 1 - (1 - contact_rate / PEOPLE) ** ill
        ill = sum(rng.random() < risk for _ in range(susceptible))
        susceptible -= ill
        total += ill
    return total / PEOPLE


def sweep(pool) -> None:
    futures = {
        point: [pool.submit(outbreak, *point, seed) for seed in SEEDS]
        for point in itertools.product(CONTACT_RATES, VACCINATED)
    }
    print("contact_rate,vaccinated,ill")
    for (contact_rate, vaccinated), runs in futures.items():
        print(f"{contact_rate},{vaccinated},{statistics.mean(run.result() for run in runs):.3f}")


if __name__ == "__main__":
    with swath.Executor(on=sys.argv[1] if sys.argv[1:] else "local", memory="100 MB") as pool:
        sweep(pool)
