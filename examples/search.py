"""An Optuna search for the learning rate and the penalty of a logistic regression.

python examples/search.py slurm

Each round's trials run side by side. Run it again, also after a kill, and the seeded sampler asks
for the same trials, whose results come from the store.
"""

import math
import random
import sys

import optuna

import swath

ROUNDS = 4
TRIALS_IN_A_ROUND = 6
FEATURES = 20


def load_data(seed: int) -> None:
    """Runs once in each worker, as the loading of a real data set or model would."""
    global training, validation
    rng = random.Random(seed)
    truth = [rng.gauss() for _ in range(FEATURES)]
    points = [[rng.gauss() for _ in truth] for _ in range(300)]
    labelled = [(point, rng.random() < chance(truth, point)) for point in points]
    training, validation = labelled[:100], labelled[100:]


def chance(weights: list[float], point: list[float]) -> float:
    score = sum(weight * x for weight, x in zip(weights, point, strict=True))
    return 1 / (1 + math.exp(-max(-30, min(30, score))))


def validation_loss(rate: float, penalty: float) -> float:
    weights = [0.0] * FEATURES
    for point, label in training * 10:
        error = chance(weights, point) - label
        weights = [
            w - rate * (error * x + penalty * w) for w, x in zip(weights, point, strict=True)
        ]
    likelihoods = (abs(chance(weights, point) - (not label)) for point, label in validation)
    return -sum(map(math.log, likelihoods)) / len(validation)


def search(pool) -> None:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=TRIALS_IN_A_ROUND)
    study = optuna.create_study(sampler=sampler)
    for number in range(1, ROUNDS + 1):
        trials = [study.ask() for _ in range(TRIALS_IN_A_ROUND)]
        rates = [trial.suggest_float("rate", 1e-4, 1, log=True) for trial in trials]
        penalties = [trial.suggest_float("penalty", 1e-5, 1, log=True) for trial in trials]
        for trial, loss in zip(trials, pool.map(validation_loss, rates, penalties), strict=True):
            study.tell(trial, loss)
        best = ", ".join(f"{name} {value:.2g}" for name, value in study.best_params.items())
        print(f"round {number}: loss {study.best_value:.4f} with {best}")


if __name__ == "__main__":
    with swath.Executor(
        on=sys.argv[1] if sys.argv[1:] else "local",
        memory="100 MB",
        name="search",
        cache=True,
        initializer=load_data,
        initargs=(0,),
        progress=True,
    ) as pool:
        search(pool)
