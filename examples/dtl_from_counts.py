"""Duplication, transfer and loss rates from a table of gene counts, by ABC with a regression adjustment.

Without files of your own, it first writes a tree and a table that were simulated with known rates.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import loguniform

from zombi_jax import genomes, inference, species, stats

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=30_000, help="simulations")
parser.add_argument("--files", nargs=2, metavar=("TREE", "COUNTS"), help="a dated tree and a count table")
options = parser.parse_args()
FAMILIES = 500
TRUTH = {} if options.files else {"duplication": 0.15, "transfer": 0.3, "loss": 0.6}


def read(tree_file, counts_file):
    tree = species.read_trees(tree_file)[:1]
    return tree, genomes.read_counts(counts_file, tree)


def made_up_files(folder):
    grown = species.simulate_species_tree(2.0, total_time=1.0, start="crown", min_extant=12, seed=1)
    (folder / "tree.nwk").write_text(grown[0].newick(extant=True))
    tree = species.read_trees(folder / "tree.nwk")
    genes = genomes.simulate_genomes_family(tree, **TRUTH, initial_families=FAMILIES, record="counts", seed=1)
    header = ",".join(["family", *tree[0].tip_names])
    table = np.column_stack([np.arange(FAMILIES), genes[0].profiles])
    np.savetxt(folder / "counts.csv", table, "%d", ",", header=header, comments="")
    return folder / "tree.nwk", folder / "counts.csv"


with TemporaryDirectory() as folder:
    tree, table = read(*options.files or made_up_files(Path(folder)))
age = stats.summarize(tree, "crown_age")["crown_age"].item()
prior = dict.fromkeys(["duplication", "transfer", "loss"], loguniform(0.05 / age, 1.5 / age))
# Simulations must be at least as noisy as the table, or the posterior would be too narrow.
founders = min(FAMILIES, len(table.families))


def summary(genes):
    """Shares of the families on both sides of the root, since the number of lost ones is unknown."""
    names = ["pan_genome", "frequency_spectrum", "family_sizes", "shared_families"]
    found = stats.summarize(genes, names, at_root=True, last_size=4, time_bins=np.linspace(0, 1.01 * age, 5))
    seen = found.pop("pan_genome")[:, None].clip(1)
    # What keeps the logarithm finite must not depend on `seen`, or the table's size would pass for a rate.
    return {"shares": np.log(np.nan_to_num(inference.features(found)) / seen + 5 / founders)}


def simulator(drawn, seed, ids):
    model = {"initial_families": founders, "record": "counts"}
    return summary(genomes.simulate_genomes_family(tree, **drawn, **model, seed=seed, replicates=ids))


training = inference.simulate(prior, simulator, options.size, seed=2, batch_size=5000)
method = {"keep": int(1.5 * options.size**0.5), "adjust": True}
posterior = inference.rejection(training, summary(table), **method)
print(inference.calibrate(training, **method, plot="dtl_calibration.png"))

print(f"{len(table.families):,} families in {len(table.tip_names)} genomes; kept {len(posterior.rows):,}")
figure, axes = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained", sharey=True)
intervals = {name: np.quantile(x, [0.5, 0.05, 0.95]) for name, x in posterior.parameters.items()}
for ax, (name, values) in zip(axes, posterior.parameters.items(), strict=True):
    truth = f"; truly {TRUTH[name]}" if TRUTH else ""
    print("{}: {:.3g}, 90% in {:.3g} to {:.3g}{}".format(name, *intervals[name], truth))
    ax.hist(values, np.geomspace(*prior[name].support(), 31), color="lightsteelblue", label="posterior")
    ax.axhline(len(values) / 30, color="0.4", ls=":", label="prior")
    if TRUTH:
        ax.axvline(TRUTH[name], color="k", label="truth")
    ax.set(xscale="log", xlabel=f"{name} rate")
axes[0].set(ylabel="simulations kept")
axes[0].legend()
figure.savefig("dtl_from_counts.png", dpi=120)
