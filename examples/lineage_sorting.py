"""How much does lineage sorting mislead the inference of a species tree? Draws `lineage_sorting.png`.

It simulates gene trees at several population sizes, and sequences on them. FastTree (`apt install fasttree`)
then infers a tree from each locus, and one from all loci concatenated. Each is scored against the truth.
"""

import argparse
import shutil
import subprocess

import numpy as np
from matplotlib import pyplot as plt

from zombi_jax import coalescent, sequences, species, stats

SIZES, LOCI = np.array([0.01, 0.1, 0.25, 0.5, 1.0, 2.5]), 10
FASTTREE = shutil.which("fasttree") or shutil.which("FastTree")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=10, help="the number of species trees")
count = parser.parse_args().size

# Replicate i runs on the tree i % count, so every size meets every tree.
trees = species.simulate_species_tree(1.0, n_extant=12, replicates=count, seed=1)
loci = coalescent.simulate(trees, size=SIZES.repeat(count), loci=LOCI, replicates=len(SIZES) * count, seed=2)
dna = sequences.simulate_sequences(loci, model=sequences.jc69(), length=300, substitution=0.05, seed=3)


def infer(alignments: list[dict[str, str]]) -> str:
    """FastTree's tree of each alignment, as Newick text."""
    assert FASTTREE
    texts = (
        f"{len(x)} {len(next(iter(x.values())))}\n" + "".join(map("{0[0]} {0[1]}\n".format, x.items()))
        for x in alignments
    )
    words = [FASTTREE, "-nt", "-nocat", "-nosupport", "-quiet", "-n", str(len(alignments))]
    return subprocess.run(words, input="".join(texts), text=True, capture_output=True, check=True).stdout


def by_size(distances: stats.TreeDistances) -> np.ndarray:
    """For each size and species tree, the mean share of branches that differ."""
    return distances.rf_normalized.reshape(len(SIZES), count, -1).mean(axis=2)


sorting, errors = by_size(stats.tree_distances(loci)).mean(axis=1), {}
if FASTTREE:
    genes = [[each.alignment(locus) for locus in range(LOCI)] for each in dna]
    of_loci = [infer(own) for own in genes]
    of_all = infer([{tip: "".join(each[tip] for each in own) for tip in own[0]} for own in genes])
    truth = trees[trees.rows_with(loci.tree_ids)]
    errors = {
        "one locus, against the species tree": by_size(stats.tree_distances(of_loci, truth)),
        f"{LOCI} loci concatenated, against the species tree": by_size(stats.tree_distances(truth, of_all)),
        "one locus, against its true gene tree": by_size(stats.tree_distances(loci, of_loci)),
    }
else:
    print("FastTree is not installed, so no trees are inferred.")
for row, size in enumerate(SIZES):
    cells = "".join(f", {each[row].mean():.2f}" for each in errors.values())
    print(f"size {size:g}: lineage sorting{' and errors' * bool(errors)} {sorting[row]:.2f}{cells}")

figure = plt.subplots(1, 1 + bool(errors), figsize=(6 + 6 * bool(errors), 4.5), layout="constrained")[0]
first, last = figure.axes[0], figure.axes[-1]
loci[3 * count].gene_tree(0).plot(ax=first).set_title(
    f"A gene tree within its species tree, at size {SIZES[3]:g}"
)
for label, each in errors.items():
    last.errorbar(sorting, each.mean(axis=1), each.std(axis=1) / np.sqrt(count), marker="o", label=label)
if errors:
    last.set(title="Errors of FastTree, with standard errors", ylabel="normalized Robinson-Foulds distance")
    last.set(xlabel="lineage sorting: distance from the true gene trees to the species tree", ylim=0)
    last.legend(frameon=False)
figure.savefig("lineage_sorting.png")
