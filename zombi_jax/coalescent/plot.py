"""The plot of a gene tree inside the branches of its species tree."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from zombi_jax.coalescent.forest import GenealogyForest
from zombi_jax.columns.ragged import Table
from zombi_jax.species.plot import (
    Axes,
    DrawnTree,
    LineCollection,
    drawn_branches,
    heights_of,
    label_tree,
    plt,
)
from zombi_jax.trees.nodes import Nodes

_HALF_WIDTH = 0.35  # of a species branch, where its neighbours at the tips are 1 apart
_MARGIN = 0.06  # of the time axis, on its left


def _way_back(
    genes: GenealogyForest, node: int, species: Nodes, transfers: Table | None
) -> Iterator[tuple[int, float, float]]:
    """Each species branch that the branch of a gene node passes, with the times of entering and leaving."""
    parent, lineage, time = genes.parent[node], int(genes.lineage[node]), genes.end[node]
    stops = []
    if transfers is not None and genes.transfer is not None and parent >= 0:
        transfer = genes.transfer[node]
        while transfer != genes.transfer[parent]:
            stops.append([transfers[name][transfer] for name in ("recipient", "time", "donor")])
            transfer = transfers["transfer"][transfer]
    last = lineage if parent < 0 else genes.lineage[parent]
    for goal, until, then in *stops, (last, genes.start[node], last):
        while lineage != goal:
            yield lineage, time, (time := species.start[lineage])
            lineage = int(species.parent[lineage])
        yield lineage, time, until
        lineage, time = int(then), until


def plot_within(genes: GenealogyForest, transfers: Table | None, tree: DrawnTree, ax: Axes | None) -> Axes:
    """Draw the complete species tree as grey bands, and in them the lineages of one gene tree."""
    species, ax = tree.nodes, ax or plt.subplots(layout="constrained")[1]
    branches = drawn_branches(species, False)
    heights, forks = heights_of(branches)
    left = min(0, genes.end.min(initial=0))
    left -= _MARGIN * (tree.age - left)
    starts, ends = np.where(branches.is_root, left, branches.start), species.end[branches.node]
    ax.barh(heights, ends - starts, 2.3 * _HALF_WIDTH, starts, color="0.88", lw=0)
    ax.vlines(ends[branches.opens < 0], *forks.T, color="0.88", lw=4, zorder=0)
    level = dict(zip(branches.node.tolist(), heights.tolist(), strict=True))

    # Within a species branch, the gene lineages are drawn in the order of the tips that they come from.
    ways = {
        node: list(_way_back(genes, node, species, transfers)) for node in reversed(range(len(genes.end)))
    }
    entering, drawn = defaultdict[int, list[tuple[float, int, int]]](list), {}
    order = np.array([level[each] for each in genes.lineage.tolist()])
    for node, way in ways.items():
        if genes.child[node] >= 0:
            order[node] = (order[genes.child[node]] + order[genes.sibling[genes.child[node]]]) / 2
        for step in range(int(genes.child[node] >= 0), len(way)):
            entering[way[step][0]].append((order[node], node, step))
    for lineage, inside in entering.items():
        for place, (_, node, step) in enumerate(sorted(inside)):
            drawn[node, step] = level[lineage] + _HALF_WIDTH * ((2 * place + 1) / len(inside) - 1)
    lines = []
    for node, way in ways.items():
        if (first := int(genes.child[node])) >= 0:
            pair = [drawn[each, len(ways[each]) - 1] for each in (first, int(genes.sibling[first]))]
            drawn[node, 0] = sum(pair) / 2
            lines.append([(genes.end[node], height) for height in pair])
        lines.append([(time, drawn[node, step]) for step, (_, *times) in enumerate(way) for time in times])
    ax.add_collection(LineCollection(lines, colors="tab:blue", lw=1))
    label_tree(tree, branches, heights, ax).set_xlim(left=left)
    return ax
