"""A posterior for the BDEI model of an epidemic from PhyloDeep's statistics, and its calibration.

A regression on half of the training set turns the statistics into one predictor for each parameter
(Fearnhead and Prangle 2012). The trees of the other half whose predictor is nearest to that of an observed
tree are then draws from that parameter's posterior.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import binom, chisquare, loguniform, randint, uniform

from zombi_jax import encode, inference, lineages

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=100_000, help="simulated trees to train on")
SIZE = parser.parse_args().size
TESTS, DRAWS, BINS, FEATURES = min(2000, SIZE // 4), 49, 10, 400
NAMES = ["r0", "infectious_period", "incubation_period"]

# The number of samples and the chance of sampling are known, as they must be for the rest to be inferred.
prior = {
    "r0": uniform(1.2, 3.8),
    "infectious_period": loguniform(1, 10),
    "incubation_period": lambda drawn: loguniform(*np.outer([0.2, 5], drawn["infectious_period"])),
    "sampling_probability": uniform(0.2, 0.8),
    "samples": randint(50, 200),
}


def simulator(drawn, seed, ids):
    """An epidemic that dies out starts again with the same parameters, so the prior is kept."""
    model = lineages.bdei(*(drawn[name] for name in NAMES), drawn["sampling_probability"])
    trees = lineages.simulate(model, until_samples=drawn["samples"], seed=seed, replicates=ids)
    code = encode.phylodeep_statistics(trees, drawn["sampling_probability"])
    return {"statistics": code.values, "log_scale": np.log(code.scale), "status": trees.status}


def arrays_of(simulated):
    """The parameters, and the statistics with their heavy tails drawn in."""
    x = np.column_stack([np.arcsinh(simulated.data["statistics"]), simulated.data["log_scale"]])
    return np.column_stack([simulated.parameters[name] for name in NAMES]), np.nan_to_num(x)


def regression(x, y):
    """A function that predicts `y`: ridge regression on `x` and on random smooth functions of it."""
    centre, spread = x.mean(0), x.std(0) + 1e-9
    mixing = np.random.default_rng(1).normal(0, 0.5 / x.shape[1] ** 0.5, (x.shape[1] + 1, FEATURES))

    def expanded(x):
        linear = np.column_stack([np.ones(len(x)), (x - centre) / spread])
        return np.column_stack([linear, np.logaddexp(0, linear @ mixing)])

    design = expanded(x)
    weights = np.linalg.solve(design.T @ design + np.eye(design.shape[1]), design.T @ y)
    return lambda x: expanded(x) @ weights


parameters, statistics = arrays_of(inference.simulate(prior, simulator, SIZE, seed=1))
truth, observed = arrays_of(inference.simulate(prior, simulator, TESTS, seed=2))
predict = regression(statistics[: SIZE // 2], np.log(parameters[: SIZE // 2]))
pool, pool_predicted, predicted = parameters[SIZE // 2 :], predict(statistics[SIZE // 2 :]), predict(observed)

figure, axes = plt.subplots(2, len(NAMES), figsize=(10, 5.8), layout="constrained")
found = {}
for at, name in enumerate(NAMES):
    order = np.argsort(pool_predicted[:, at])
    first = np.searchsorted(pool_predicted[order, at], predicted[:, at]) - DRAWS // 2
    draws = pool[order, at][first.clip(0, len(pool) - DRAWS)[:, None] + np.arange(DRAWS)]
    ranks, median = inference.calibration_ranks(truth[:, at], draws, seed=1), np.median(draws, axis=1)
    counts = np.bincount(ranks * BINS // (DRAWS + 1), minlength=BINS)
    found[name] = np.median(abs(median / truth[:, at] - 1)), 1 - counts[[0, -1]].sum() / TESTS
    print(
        "{}: median error {:.0%}; {:.1%} in the 80% interval;".format(name, *found[name]),
        f"ranks p = {chisquare(counts).pvalue:.2g}",
    )
    (axes[0, at].plot if name == "r0" else axes[0, at].loglog)(truth[:, at], median, ".", ms=2)
    axes[0, at].axline((1, 1), (2, 2), color="k", lw=0.8)
    axes[0, at].set(title=name.replace("_", " "), xlabel="truth", ylabel="posterior median")
    axes[1, at].axhspan(*binom.interval(0.99, TESTS, 1 / BINS), color="0.85", label="99% if calibrated")
    axes[1, at].stairs(counts, np.linspace(0, DRAWS + 1, BINS + 1), lw=2)
    axes[1, at].set(xlabel="rank of the truth", ylabel="test trees")
axes[1, 0].legend(loc="lower center")
figure.savefig("bdei_posterior.png", dpi=120)
