"""The birth and death rates of a dated tree by rejection ABC, beside the exact posterior.

Both sides take the crown age as given, and condition on both crown lineages leaving a tip.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import uniform

from zombi_jax import inference, species, stats

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=30_000, help="simulated trees of about the real size")
parser.add_argument("--tree", help="a completely sampled, dated, binary tree; by default a simulated one")
options = parser.parse_args()

if options.tree:
    tree = species.read_trees(options.tree)[:1]
else:
    made = species.simulate_species_tree(0.8, 0.4, total_time=5.0, start="crown", min_extant=25, seed=1)
    tree = species.parse_trees(made[0].newick(extant=True))
age = stats.summarize(tree, "crown_age")["crown_age"].item()
highest = 6 / age  # raise it for a tree of many hundreds of tips

prior = {"birth": uniform(0, highest), "death": lambda drawn: uniform(0, drawn["birth"])}


def summary(trees):
    """Given the number of tips, these two hold nearly all that the ages of the splits tell."""
    ages = np.linspace(0, age, 20, endpoint=False)
    found = stats.summarize(trees, ["crown_length", "ltt"], ltt_ages=ages)
    length = found["crown_length"] / trees.n_extant
    recent = found["ltt"] @ np.exp(-3 * ages / age) / trees.n_extant
    return {"length_per_tip": length, "recent": recent / length**0.5}


def simulator(drawn, seed, ids):
    # A crown starts again with the same rates until both sides survive, which conditions the likelihood.
    trees = species.simulate_species_tree(**drawn, total_time=age, start="crown", seed=seed, replicates=ids)
    near = abs(trees.n_extant / tree.n_extant - 1) < 0.04
    return summary(trees) | {"accept": near, "status": trees.status}


def log_likelihood(birth, death, split_ages):
    """Of the ages of the splits after the crown, given that both sides survive (Nee, May and Harvey 1994)."""
    net = birth - death

    def log_one_tip(time):
        return 2 * np.log(net) - net * time - 2 * np.log(birth - death * np.exp(-net * time))

    log_survival = np.log(net / (birth - death * np.exp(-net * age)))
    return 2 * (log_one_tip(age) - log_survival) + sum(np.log(birth) + log_one_tip(x) for x in split_ages)


# To redraw until the number of tips is near the real one is a first round of rejection.
training = inference.simulate(prior, simulator, options.size, seed=2, condition="redraw", max_attempts=10**5)
posterior = inference.rejection(training, summary(tree), keep=int(6 * options.size**0.5))
close = posterior.parameters

# The prior is flat in birth and in death / birth, so on this grid the likelihood is the posterior.
midpoints = (np.arange(400) + 0.5) / 400
birth, turnover = np.meshgrid(highest * midpoints, midpoints)
nodes = tree.nodes
split_ages = np.sort(nodes.end.max() - nodes.end[nodes.child >= 0])[:-1]
logs = log_likelihood(birth, birth * turnover, split_ages)
weights = np.exp(logs - logs.max())
weights /= weights.sum()

print(f"{tree.n_extant[0]} tips; kept {len(posterior.rows):,} of {training.attempts.sum():,} simulations")
figure, axes = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
moments = {}
for ax, (name, grid) in zip(axes, {"birth": birth, "death": birth * turnover}.items(), strict=False):
    mean = (weights * grid).sum()
    moments[name] = close[name].mean(), close[name].std(), mean, (weights * (grid - mean) ** 2).sum() ** 0.5
    print("{}: ABC {:.3f} (sd {:.3f}), exact {:.3f} (sd {:.3f})".format(name, *moments[name]))
    bins = np.linspace(0, highest, 26)
    ax.hist(close[name], bins, density=True, color="lightsteelblue", label="ABC")
    ax.hist(grid.ravel(), bins, weights=weights.ravel(), density=True, histtype="step", ec="k", label="exact")
    ax.set(xlabel=f"{name} rate", ylabel="posterior density")
axes[0].legend()
axes[2].plot(close["birth"], close["death"] / close["birth"], ".", ms=2, color="lightsteelblue", zorder=1)
axes[2].contour(birth, turnover, weights, 5, colors="k", linewidths=0.8)
axes[2].set(xlabel="birth rate", ylabel="death / birth")
figure.savefig("birth_death_abc.png", dpi=120)
