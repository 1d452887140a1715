"""Is a birth-death model adequate for a dated tree? Draws `adequacy.png`.

It fits the rates by maximum likelihood, and simulates trees of the same size and crown age from them. Then it
asks whether the tree's gamma and Colless index are among theirs. Without `--tree` it tests a clade whose
births slow down as it fills its niches.
"""

import argparse

import numpy as np
from matplotlib import pyplot as plt
from scipy import optimize

from zombi_jax import species, stats
from zombi_jax.rates.modifiers import OnTotalDiversity

TITLES = {"gamma": "gamma (low if splits are early)", "colless": "Colless index (high if unbalanced)"}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--tree", help="a Newick or NEXUS file, of which the first tree is tested")
parser.add_argument(
    "--sampling", type=float, default=1.0, help="the share of the clade's species in the tree"
)
parser.add_argument("--size", type=int, default=100_000, help="the number of trees to simulate")
arguments = parser.parse_args()

try:
    if arguments.tree:
        tree = species.read_trees(arguments.tree)[:1]
    else:
        rate = OnTotalDiversity(110)
        tree = species.simulate_species_tree(rate, 0.05, until_extant=100, start="crown", seed=1)
    model = {"sampling": arguments.sampling, "start": "crown"}
    species.log_likelihood(tree, 1.0, **model)  # which refuses a tree or a sampling that cannot be fitted
except (OSError, ValueError) as error:
    parser.error(str(error))
observed = {name: x[0] for name, x in stats.summarize(tree, ["n_extant", "crown_age", *TITLES]).items()}
tips, age = int(observed["n_extant"]), observed["crown_age"]
if np.isnan([observed[name] for name in TITLES]).any():
    parser.error("gamma and Colless need a binary tree of at least 3 tips")

# The search is in events per crown age, so that the unit of time does not matter.
fit = optimize.minimize(
    lambda rates: -species.log_likelihood(tree, *rates / age, **model)[0],
    x0=[np.log(tips), 0.5],
    bounds=[(1e-6, None), (0, None)],
)
birth, death = fit.x / age
print(
    f"{tips} tips, crown age {age:.4g}: birth {birth:.4g}, death {death:.4g}, log-likelihood {-fit.fun:.2f}"
)

trees = species.simulate_species_tree(
    birth, death, n_extant=tips, total_time=age, record="extant", replicates=arguments.size, seed=2, **model
)
simulated, p_values = stats.summarize(trees, list(TITLES)), {}

figure, axes = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
trees.plot_ltt(extant=True, ax=axes[0], label="fitted model")
ages = np.linspace(0, age, 400, endpoint=False)
axes[0].plot(ages, stats.summarize(tree, "ltt", ltt_ages=ages)["ltt"][0], color="C1", label="the tree")
axes[0].set_title(f"{tips} tips: birth {birth:.3g}, death {death:.3g}")
axes[0].legend(loc="lower right", frameon=False)
for ax, (name, title) in zip(axes[1:], TITLES.items(), strict=True):
    tails = np.sum(simulated[name] <= observed[name]), np.sum(simulated[name] >= observed[name])
    p_values[name] = min(1, 2 * (min(tails) + 1) / (len(trees) + 1))
    low, high = np.quantile(simulated[name], [0.025, 0.975])
    print(f"{name} {observed[name]:.4g}: 95% of trees have {low:.4g} to {high:.4g}, p = {p_values[name]:.2g}")
    # An index that is a whole number needs bins of a whole width.
    width = np.ptp(simulated[name]) / 60
    width = width if name == "gamma" else np.ceil(width + 1e-9)
    ax.hist(simulated[name], np.arange(-0.5, 61) * width + simulated[name].min())
    ax.axvline(observed[name], color="C1")
    ax.set(xlabel=title, ylabel="trees of the fitted model", title=f"p = {p_values[name]:.2g}")
figure.savefig("adequacy.png")
