"""The plot of a gene tree inside the branches of its species tree."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from zombi_jax.coalescent.forest import GenealogyForest
from zombi_jax.columns.ragged import Table
from zombi_jax.results.plots import Axes, LineCollection, plt
from zombi_jax.species.plot import DrawnTree, drawn_branches, heights_of, label_tree
from zombi_jax.trees.nodes import Nodes

_HALF_WIDTH = 0.4  # of a species branch, where its neighbours at the tips are 1 apart
_MARGIN, _BEND = 0.06, 0.05  # of the time axis: the room on its left, and that in which daughters move apart
# By node, daughters first: each species branch on its way back, and the times of entering and leaving.
_Ways = dict[int, list[tuple[int, float, float]]]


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


def _offsets(genes: GenealogyForest, ways: _Ways, order: np.ndarray) -> dict[tuple[int, int], float]:
    """How far from the middle of its band each step of each node's way is drawn.

    The lineages that enter a species branch are spread over it in the `order` of the tips that they come
    from. Two that merge go on at the place of the one that is nearer to the middle.
    """
    entering, offsets = defaultdict[int, list[tuple[float, int, int]]](list), {}
    daughters = {
        x: [int(genes.child[x]), int(genes.sibling[genes.child[x]])] for x in ways if genes.child[x] >= 0
    }
    for node, way in ways.items():
        order[node] = order[daughters.get(node, node)].mean()
        for step in range(node in daughters, len(way)):
            entering[way[step][0]].append((order[node], node, step))
    for inside in entering.values():
        for place, (_, node, step) in enumerate(sorted(inside)):
            offsets[node, step] = _HALF_WIDTH * ((2 * place + 1) / len(inside) - 1)
    for node, pair in daughters.items():
        offsets[node, 0] = min((offsets[each, len(ways[each]) - 1] for each in pair), key=abs)
    return offsets


def plot_within(genes: GenealogyForest, transfers: Table | None, tree: DrawnTree, ax: Axes | None) -> Axes:
    """Draw the complete species tree as grey bands, and in them the lineages of one gene tree."""
    species, ax = tree.nodes, ax or plt.subplots(layout="constrained")[1]
    branches, levels = drawn_branches(species, False), np.zeros(len(species.end))
    levels[branches.node] = heights = heights_of(branches)[0]
    left = genes.end.min(initial=0)
    left -= _MARGIN * (tree.age - left)
    starts = np.where(species.parent < 0, left, species.start)
    # The middle of each band has three corners.
    times = np.column_stack(
        [starts, np.minimum(starts + _BEND * (tree.age - left), species.end), species.end]
    )
    middles = np.column_stack([levels[species.parent.clip(0)], levels, levels])
    for own, middle in zip(times, middles, strict=True):
        ax.fill_between(own, middle - _HALF_WIDTH, middle + _HALF_WIDTH, color="0.88", lw=0)

    def point(lineage: int, time: float, offset: float) -> tuple[float, float]:
        return time, float(np.interp(time, times[lineage], middles[lineage])) + offset

    ways = {x: list(_way_back(genes, x, species, transfers)) for x in reversed(range(len(genes.end)))}
    offsets, lines = _offsets(genes, ways, levels[genes.lineage]), []
    for node, way in ways.items():
        lines.append(line := list[tuple[float, float]]())
        for step, (lineage, latest, earliest) in enumerate(way):
            # The bend leads a lineage to its place in the next branch.
            here = offsets[node, step]
            then = offsets.get((node, step + 1), here) if earliest == species.start[lineage] else here
            corners = (latest, here), (np.clip(times[lineage, 1], earliest, latest), here), (earliest, then)
            line += [point(lineage, *each) for each in corners]
        line.append(point(lineage, earliest, offsets.get((genes.parent[node], 0), then)))
    ax.add_collection(LineCollection(lines, colors="tab:blue", lw=1))
    # Dots tell the two lineages of a merge from any that its bar crosses.
    ax.plot(*np.reshape([line[-2] for line in lines[:-1]], (-1, 2)).T, ".", ms=4, color="tab:blue")
    label_tree(tree, branches, heights, ax).set_xlim(left=left)
    return ax
