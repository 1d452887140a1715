"""Training sets under a condition, against a mask on as many runs, and ABC with many observations."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.stats import norm

from benchmarks.measure import Row, at_most, seconds
from zombi_jax import inference, species, stats

# The window of tips, and the trees that are wanted in it.
WINDOWS = {"a third": ((20, 100), 100_000), "1 in 50": ((48, 52), 8000), "1 in 2,000": ((150, 151), 400)}


def _simulator(window, drawn, seed, ids):
    trees = species.simulate_species_tree(1.0, 0.5, total_time=6.0, seed=seed, replicates=ids)
    accept = (trees.n_extant >= window[0]) & (trees.n_extant <= window[1])
    return stats.summarize(trees, ["gamma", "colless"]) | {"accept": accept, "status": trees.status}


def _retry(name: str, window: tuple[int, int], count: int) -> Row:
    simulator, made = partial(_simulator, window), []

    def retry(count: int, seed: int) -> None:
        options = {"condition": "retry", "max_attempts": 10**6, "progress": False}
        made.append(inference.simulate(None, simulator, count, seed=seed, **options))

    retry(count // 4, 0)
    ours = seconds(partial(retry, count, 1))
    mask = seconds(partial(simulator, {}, 2, range(made[-1].attempts.sum())))
    return at_most(f"Retry, {name} accepted", f"{ours:.2f} s", ours / mask, 1.5, "a mask")


def inference_jobs() -> Iterator[Row]:
    for name, (window, count) in WINDOWS.items():
        yield _retry(name, window, count)
    noise = np.random.default_rng(1).normal(size=(100_000, 30))
    prior = {"a": norm(), "b": norm(), "c": norm()}

    def shifted(drawn, seed, ids):
        return {"x": noise[ids] + np.tile(inference.features(drawn), 10)}

    table = inference.simulate(prior, shifted, len(noise), seed=1)
    took = seconds(lambda: inference.calibrate(table, keep=300, adjust=True))
    yield Row("1,000 adjusted posteriors from 100,000 rows of 30 statistics", f"{took:.2f} s")
