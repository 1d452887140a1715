"""Plots of the genomes of one replicate."""

from typing import TypeAlias

import numpy as np
from jaxtyping import Int

from zombi_jax.columns.ragged import gather_index, offsets_of
from zombi_jax.errors import LimitError
from zombi_jax.results.plots import Axes, legend_below, plt
from zombi_jax.species.plot import drawn_branches, plot_tree
from zombi_jax.species.result import SpeciesTree
from zombi_jax.trees.nodes import is_sample

# The chromosomes of one genome, each a list of (family, strand).
GeneOrder: TypeAlias = list[list[tuple[int, int]]]

_MOST_DOTS = 10**7
STRAND_STYLES = (1, "tab:blue", "same strand"), (-1, "tab:orange", "opposite strands")


def plot_profiles(
    profiles: Int[np.ndarray, "family tip"], tree: SpeciesTree, replicate: int, ax: Axes | None
) -> Axes:
    """Draw the tree on the left, and on the right the families from the most widespread to the rarest."""
    if not profiles.any():
        raise ValueError(f"replicate {replicate} has no extant gene to plot")
    holders = np.count_nonzero(profiles, axis=1)
    families = np.argsort(-holders, kind="stable")[: np.count_nonzero(holders)]
    branches = drawn_branches(tree.nodes, True, ancestors_as_tips=True)
    tips = np.searchsorted(np.flatnonzero(is_sample(tree.nodes.fate)), branches.node[branches.opens >= 0])

    ax = ax or plt.subplots(figsize=(9, 4.8), layout="constrained")[1]
    ax.set_axis_off()
    left, right = ax.inset_axes((0, 0, 0.3, 1)), ax.inset_axes((0.42, 0, 0.58, 1))
    plot_tree(tree, True, left, ancestors_as_tips=True).set_title("")
    most = int(profiles.max())
    image = right.imshow(
        np.ma.masked_equal(profiles[families][:, tips].T, 0),
        cmap=plt.get_cmap("viridis", most),
        vmin=0.5,
        vmax=most + 0.5,
        origin="lower",
        aspect="auto",
        interpolation="nearest",
        extent=(0, len(families), 0.5, len(tips) + 0.5),
    )
    right.set(ylim=left.get_ylim(), yticks=[], xlabel="families, from the most widespread")
    right.locator_params(axis="x", integer=True)
    right.spines[["left", "top", "right"]].set_visible(False)
    ax.figure.colorbar(image, ax=ax, label="copies", ticks=np.arange(1, most + 1, 1 + most // 10))
    ax.set_title(f"replicate {replicate}: {len(families):,} families in {tree.tips_in_words}")
    return ax


def _laid_out(chromosomes: GeneOrder) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The family and the strand of each gene, with the chromosomes end to end, and where those meet."""
    genes = np.array([gene for chromosome in chromosomes for gene in chromosome], int).reshape(-1, 2)
    return genes[:, 0], genes[:, 1], offsets_of(np.array(list(map(len, chromosomes)), int))[1:-1]


def homologous_pairs(
    across: Int[np.ndarray, " first"], up: Int[np.ndarray, " second"], count: int
) -> tuple[Int[np.ndarray, " pair"], Int[np.ndarray, " pair"]]:
    """The places in two genomes of all pairs that are of the same family, among `count` families."""
    copies = np.bincount(up, minlength=count)
    if (dots := copies[across].sum()) > _MOST_DOTS:
        raise LimitError(f"the plot would have {dots:,} dots, and the limit is {_MOST_DOTS:,}")
    x = np.arange(len(across)).repeat(copies[across])
    return x, np.argsort(up, kind="stable")[gather_index(offsets_of(copies), across)]


def plot_synteny(
    orders: tuple[GeneOrder, GeneOrder],
    names: tuple[str, str],
    n_families: int,
    replicate: int,
    ax: Axes | None,
) -> Axes:
    """Draw a dot plot of two genomes with these names, and lines between their chromosomes."""
    (across, strands, columns), (up, others, rows) = map(_laid_out, orders)
    x, y = homologous_pairs(across, up, n_families)

    ax = ax or plt.subplots(figsize=(5.5, 5.8), layout="constrained")[1]
    size = np.clip(2000 / max(len(across), len(up), 1), 2, 25)
    for sign, colour, label in STRAND_STYLES:
        chosen = strands[x] * others[y] == sign
        ax.scatter(x[chosen], y[chosen], s=size, color=colour, lw=0, label=label)
    limits = [(-0.5, max(len(genes), 1) - 0.5) for genes in (across, up)]
    ax.vlines(columns - 0.5, *limits[1], color="0.75", lw=0.6)
    ax.hlines(rows - 0.5, *limits[0], color="0.75", lw=0.6)
    ax.set(xlim=limits[0], ylim=limits[1], title=f"replicate {replicate}")
    ax.set_xlabel(f"genes of {names[0]}", parse_math=False)
    ax.set_ylabel(f"genes of {names[1]}", parse_math=False)
    legend_below(ax)
    return ax
