"""Runs four_levels.toml, and draws one of its replicates beside what all of them show."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np

import zombi_jax

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=10_000, help="replicates")
size = parser.parse_args().size

figure, axes = plt.subplots(1, 4, figsize=(16, 4), width_ratios=[3, 4, 3, 3], layout="constrained")
with TemporaryDirectory() as folder:
    summary = zombi_jax.study.run(Path(__file__).with_suffix(".toml"), folder, replicates=size)
    effect, losses = summary.parameters["effect"], summary["genomes.loss"]
    habitat, genes, dna = (
        zombi_jax.load(f"{folder}/{x}") for x in ("traits_habitat", "genomes", "sequences")
    )
    row = int(np.argmin(abs(summary["habitat.state_frequencies"][:, 1] - 0.5)))
    habitat[row].plot(ax=axes[0]).set_title("A tree and its habitat")
    genes[row].plot_profiles(ax=axes[1]).set_title("Its gene families")
    family = int(genes[row].profiles.sum(axis=1).clip(max=20).argmax())
    dna[row].plot(family, sites=slice(0, 50), ax=axes[2]).set_title("The alignment of one")
    share = losses / np.maximum(1, losses + summary["genomes.duplication"] + summary["genomes.transfer"])

axes[3].scatter(effect, share, s=4, alpha=np.clip(1000 / size, 0.25, 1), linewidths=0)
axes[3].set(xscale="log", xlabel="factor on loss in water", ylabel="losses among all gene events")
axes[3].set_xticks([0.25, 0.5, 1, 2, 4], ["0.25", "0.5", "1", "2", "4"])
axes[3].minorticks_off()
axes[3].set_title(f"All {size:,} replicates")
figure.savefig("four_levels.png", dpi=80)
