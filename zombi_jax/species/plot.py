"""Plots of species trees, and the layout of a tree that the plots of the other levels share."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from jaxtyping import Float, Int

from zombi_jax.columns.part import Part
from zombi_jax.results.ensemble import Ensemble
from zombi_jax.results.plots import Axes, LineCollection, colours_of, legend_below, plt
from zombi_jax.trees.nodes import (
    ANCESTOR,
    EXTANT,
    EXTINCT,
    FATES,
    SPECIATION,
    UNSAMPLED,
    Nodes,
    is_sample,
    nodes_of,
)
from zombi_jax.trees.traversal import (
    PostorderBranches,
    complete_traversal,
    extant_traversal,
    postorder_branches,
    without_ancestors,
)

_COLOURS = {EXTANT: "0.15", EXTINCT: "tab:orange", UNSAMPLED: "tab:blue"}
_MOST_LABELS = 60
_MOST_TREES = 1000
_GRID = 200  # the times at which lineages are counted


class DrawnTree(Protocol):
    """What a plot reads of a `SpeciesTree`."""

    replicate_id: int
    age: float

    @property
    def is_sampled(self) -> bool: ...

    @property
    def tips_in_words(self) -> str: ...

    @property
    def nodes(self) -> Nodes: ...

    @property
    def labels(self) -> list[str]: ...

    @property
    def fossils(self) -> Sequence[tuple[str, float]]: ...


def drawn_branches(nodes: Nodes, extant: bool, ancestors_as_tips: bool = False) -> PostorderBranches:
    """The branches of the complete or the extant trees. A sampled ancestor lies on its lineage's line."""
    traversal = complete_traversal(nodes)
    traversal = extant_traversal(nodes, traversal) if extant else traversal
    return postorder_branches(
        nodes, traversal if ancestors_as_tips else without_ancestors(nodes, traversal)[0]
    )


def heights_of(
    branches: PostorderBranches,
) -> tuple[Float[np.ndarray, " branch"], Float[np.ndarray, "inner 2"]]:
    """The height at which each branch is drawn, and those of each inner node's first and last daughters."""
    heights, forks, leaves = [], [], 0
    clades: list[list[float]] = [[]]  # for each clade that is open, the heights of its daughters so far
    for opens in branches.opens.tolist():
        if opens < 0:
            daughters = clades.pop()
            forks.append((daughters[0], daughters[-1]))
            heights.append(sum(forks[-1]) / 2)
        else:
            clades += ([] for _ in range(opens))
            heights.append(leaves := leaves + 1)
        clades[-1].append(heights[-1])
    return np.array(heights, float), np.array(forks, float).reshape(-1, 2)


def sample_places(
    nodes: Nodes, branches: PostorderBranches, heights: np.ndarray
) -> tuple[Int[np.ndarray, " sample"], Float[np.ndarray, " sample"]]:
    """The nodes that are samples, and the height at which each is drawn."""
    levels, samples = np.full(len(nodes.end), np.nan), np.flatnonzero(is_sample(nodes.fate))
    levels[branches.node] = heights
    return samples, np.where(np.isnan(levels[samples]), levels[nodes.parent[samples]], levels[samples])


def mark_samples(
    nodes: Nodes, samples: np.ndarray, heights: np.ndarray, ax: Axes, colours: Float[np.ndarray, "node rgba"]
) -> None:
    """Put a dot on each sample, or a diamond if it is a sampled ancestor."""
    for marker, chosen in (("o", nodes.fate[samples] != ANCESTOR), ("D", nodes.fate[samples] == ANCESTOR)):
        own, size = samples[chosen], min(24, 4000 / max(1, len(samples)))
        ax.scatter(nodes.end[own], heights[chosen], size, colours[own], marker=marker, lw=0, zorder=3)


def _show_samples(
    nodes: Nodes,
    samples: np.ndarray,
    heights: np.ndarray,
    ax: Axes,
    types: tuple[list[str], np.ndarray] | None,
) -> None:
    """Mark the samples in the colours of their types, and give the legend its entries."""
    names, index = types or (["sample"], np.zeros(len(nodes.end), int))
    colours = colours_of(len(names))
    mark_samples(nodes, samples, heights, ax, colours[index])
    for each in np.unique(index[samples]):
        ax.scatter([], [], 16, [colours[each]], lw=0, label=names[each])
    if (nodes.fate == ANCESTOR).any():
        ax.scatter([], [], 16, ["0.5" if types else colours[0]], marker="D", lw=0, label="sampled ancestor")


def plot_tree(
    tree: DrawnTree,
    extant: bool,
    ax: Axes | None,
    types: tuple[list[str], Int[np.ndarray, " node"]] | None = None,
    ancestors_as_tips: bool = False,
) -> Axes:
    """Draw a tree from left to right, with leaves coloured by fate. A complete tree shows its fossils.

    `types` has the names of the types by which samples are coloured, and the index of each node's.
    """
    nodes = tree.nodes
    branches = drawn_branches(nodes, extant or tree.is_sampled, ancestors_as_tips)
    heights, forks = heights_of(branches)
    ends, fates = nodes.end[branches.node], nodes.fate[branches.node]
    ax = ax or plt.subplots(layout="constrained")[1]

    stems = np.column_stack([branches.start, heights, ends, heights]).reshape(-1, 2, 2)
    splits = ends[fates == SPECIATION]
    bars = np.column_stack([splits, forks[:, 0], splits, forks[:, 1]]).reshape(-1, 2, 2)
    is_plain = (fates == SPECIATION) | tree.is_sampled
    ax.add_collection(LineCollection([*stems[is_plain], *bars], colors=_COLOURS[EXTANT], lw=1))
    if tree.is_sampled:
        _show_samples(nodes, *sample_places(nodes, branches, heights), ax, types)
    for fate, colour in _COLOURS.items():
        if (fates[~is_plain] == fate).any():
            ax.add_collection(
                LineCollection(list(stems[fates == fate]), colors=colour, lw=1, label=FATES[fate])
            )
    if not extant and (fossils := tree.fossils):
        height_of = dict(zip((tree.labels[node] for node in branches.node), heights, strict=True))
        times, levels = [time for _, time in fossils], [height_of[lineage] for lineage, _ in fossils]
        ax.scatter(times, levels, s=12, marker="D", color="tab:green", zorder=3, label="fossil")

    if len(ax.get_legend_handles_labels()[0]) > 1:
        legend_below(ax)
    return label_tree(tree, branches, heights, ax)


def label_tree(tree: DrawnTree, branches: PostorderBranches, heights: np.ndarray, ax: Axes) -> Axes:
    """Add the names of the leaves, the time axis and the title."""
    ends, leaves = tree.nodes.end[branches.node], np.flatnonzero(branches.opens >= 0)
    for leaf in leaves if len(leaves) <= _MOST_LABELS else ():
        label = f" {tree.labels[branches.node[leaf]]}"
        ax.text(ends[leaf], heights[leaf], label, va="center", size="x-small", parse_math=False)
    samples, levels = sample_places(tree.nodes, branches, heights)
    for node, level in zip(samples, levels, strict=True) if len(samples) <= _MOST_LABELS else ():
        if node not in branches.node:  # a sampled ancestor, whose name goes above its line
            style: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "size": "xx-small"}
            ax.annotate(tree.labels[node], (tree.nodes.end[node], level), (0, 4), parse_math=False, **style)
    ax.set(
        xlabel="time since the origin", xlim=(0, 1.06 * tree.age or 1), ylim=(0, len(leaves) + 1), yticks=[]
    )
    ax.set_title(f"replicate {tree.replicate_id}: {tree.tips_in_words}")
    ax.spines[["left", "top", "right"]].set_visible(False)
    return ax


def _lineages(part: Part, grid: Float[np.ndarray, " time"], extant: bool) -> Int[np.ndarray, "tree time"]:
    """The number of lineages of each tree just before each time of the grid.

    The grid's times ascend, and count back from each tree's present.
    """
    nodes, ages = nodes_of(part), part.columns["age"]
    branches = drawn_branches(nodes, extant)
    tree, width = nodes.tree[branches.node], len(grid) + 1
    first, last = (
        np.bincount(tree * width + np.searchsorted(grid, ages[tree] - time), minlength=len(ages) * width)
        for time in (nodes.end[branches.node], branches.start)
    )
    return (first - last).reshape(-1, width).cumsum(axis=1)[:, :-1]


def plot_ltt(trees: Ensemble[Any], extant: bool, ax: Axes | None, label: str) -> Axes:
    """Draw the median, the mean and the middle 90% of the lineages through time, for `SpeciesTrees`.

    The trees are aligned at their present.
    """
    kind = "sampled" if trees.is_sampled else "extant" if extant else "complete"
    rows = np.flatnonzero(trees.status == 0 if kind == "complete" else trees.n_samples > 0)
    if not rows.size:
        raise ValueError(f"there is no {kind} tree to plot")
    sample = trees[rows[:: -(-len(rows) // _MOST_TREES)]]
    grid = np.linspace(0, np.quantile(sample.age, 0.99), _GRID, endpoint=False)
    counts = np.concatenate([_lineages(piece, grid, extant) for piece in sample.pieces(2**18)])
    low, median, high = np.quantile(counts, [0.05, 0.5, 0.95], axis=0)

    ax = ax or plt.subplots(layout="constrained")[1]
    colour = ax.plot(grid, median, label=f"{label} median".strip())[0].get_color()
    ax.plot(grid, counts.mean(axis=0), "--", color=colour, label=f"{label} mean".strip())
    ax.fill_between(grid, low, high, color=colour, alpha=0.25, lw=0, label=f"{label} middle 90%".strip())
    ax.set(xlabel="time before the present", ylabel="lineages", yscale="log", xlim=(grid[-1] or 1, 0))
    ax.set_ylim(bottom=0.8)
    shown = f"{len(sample):,}" + (f" of {len(trees):,}" if len(sample) < len(trees) else "")
    ax.set_title(f"{shown} {kind} trees")
    ax.legend(loc="upper left", frameon=False)
    return ax
