"""Stages: the trees that the coalescent runs in, as lists of what it has to do.

A *locus tree* is a species tree, or a family's tree in a genome. Its branches are visited daughters first,
and each from its end back to its start, with a stage for each stretch of constant size. Branches that cannot
hold two gene lineages need no stage. A stage begins with a `move` and may add up to two `tips`, so a branch
with many daughters or individuals begins with further stages that take no time. The columns are:

    move     `OPEN` begins a new population, `JOIN` unites the two latest, `MERGE` merges a random pair of
             lineages at once, and `STAY` does none of these.
    tips     The nodes of the gene tree that enter the population, or 0 for none.
    branch   The id of the branch in the locus tree.
    bottom   The time at which the stage begins, which is the latest in it.
    top      The time at which it ends.
    factor   The factor on the size.
    span     The stage's length divided by that factor. It is infinite above a root that has no bound.

A gene tree of `n` tips has the inner nodes 0 to `n - 2`, parents first. Its tips follow, in the order of the
locus tree's tips and then of their individuals.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from zombi_jax.columns.operations import sums_by
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.trees.nodes import Nodes, is_sample
from zombi_jax.trees.rate_map import RateMap
from zombi_jax.trees.traversal import Traversal, clade_ranges, complete_traversal, in_marked_clades

JOIN, STAY, OPEN, MERGE = -1, 0, 1, 2  # the first three are the change in the number of populations
# A branch of length 0 counts as this long, and a size of 0 as `SMALLEST`. So a bound can be met on such a
# branch, and such a size merges everything even there.
_SHORTEST, SMALLEST = 1e-150, 1e-300


class LocusTrees(NamedTuple):
    """The trees that the coalescent runs in.

    Attributes:
        nodes: Their node table.
        rows: The row of the rate map for each tree.
        individuals: The number of gene lineages that each sampled tip of each tree starts.
        lineage: For each node, the id of its species branch.
        is_new: Whether its branch begins with a single molecule, so that all lineages must have merged by
            then. None if none does.
    """

    nodes: Nodes
    rows: Int[np.ndarray, " tree"]
    individuals: Int[np.ndarray, " tree"]
    lineage: Int[np.ndarray, " node"]
    is_new: Bool[np.ndarray, " node"] | None = None

    @property
    def tips(self) -> Int[np.ndarray, " tree"]:
        """The number of tips of a gene tree in each."""
        return np.diff(offsets_of(is_sample(self.nodes.fate))[self.nodes.offsets]) * self.individuals


def _entering(
    trees: LocusTrees, postorder: Int[np.ndarray, " node"], traversal: Traversal
) -> tuple[Int[np.ndarray, " visited"], Table]:
    """The branches that can hold two lineages in postorder, and the `tip` of each lineage that enters one.

    A lineage enters the first such branch on its way back.
    """
    nodes = trees.nodes
    is_tip, individuals = is_sample(nodes.fate), nodes.table.spread(trees.individuals)
    first, stop = clade_ranges(is_tip, traversal)
    below = (stop - first) * individuals
    is_visited = np.append(below > 1, False)  # the last stands for the parent of a root
    visited = postorder[is_visited[postorder]]
    ranks = np.empty(len(is_tip), np.int32)
    ranks[visited] = np.arange(len(visited))

    sources = postorder[np.where(is_visited[:-1], is_tip, (below == 1) & is_visited[nodes.parent])[postorder]]
    owners = ranks[np.where(is_visited[sources], sources, nodes.parent[sources])]
    sources = sources[np.argsort(owners, kind="stable")]
    tips, before = postorder[is_tip[postorder]][stop[sources] - 1], offsets_of(is_tip)
    tree, lineages = nodes.tree[tips], Table.of(individuals[tips], {})
    firsts = (trees.tips - 1 - before[nodes.offsets[:-1]] * trees.individuals)[tree]
    ids = lineages.spread(firsts + before[tips] * individuals[tips]) + lineages.places
    return visited, Table(lineages.offsets[offsets_of(sums_by(owners, len(visited)))], {"tip": ids})


@np.errstate(divide="ignore", over="ignore")
def stages_of(trees: LocusTrees, rates: RateMap) -> Table:
    """The stages of each tree, with the factors of the first rate of a map.

    Smooth time is left out. If branches may be new, there are two more columns: whether a stage
    `is_bounded`, as all below a new branch are, and whether it `is_bound`, as the last of a new branch is.
    """
    nodes, traversal = trees.nodes, complete_traversal(trees.nodes)
    visited, entering = _entering(trees, traversal[traversal & 1 == 1] >> 1, traversal)
    daughters = sums_by(nodes.parent[visited] + 1, len(nodes.parent) + 1)[visited + 1]
    tree, start, end = nodes.tree[visited], nodes.start[visited], nodes.end[visited]
    species = trees.rows[tree], trees.lineage[visited]
    latest = rates.segment_at(*species, end)
    earliest = np.minimum(rates.segment_at(*species, np.nextafter(start, np.inf)), latest)
    instant = np.maximum(np.maximum(daughters - 2, (entering.counts - 1) // 2), 0)

    by_branch = Table.of(instant + latest - earliest + 1, {})
    owner, place, lasts = by_branch.rows, by_branch.places, by_branch.offsets[1:] - 1
    move = -(place < (daughters - 1)[owner]).astype(np.int32)
    move[by_branch.offsets[:-1][daughters == 0]] = OPEN
    tips = np.zeros(2 * len(owner), np.int32)
    tips[2 * entering.spread(by_branch.offsets[:-1]) + entering.places] = entering["tip"]

    place -= instant[owner]
    segment = latest[owner] - np.maximum(place, 0)
    bottom = np.minimum(rates.segments["end"][segment], end[owner])
    top = np.where(segment == earliest[owner], start[owner], rates.segments["start"][segment])
    length = bottom - top
    # Changes at one time leave segments of length 0 within a branch, whose sizes never hold.
    holds = (place >= 0) & ((length > 0) | (earliest == latest)[owner])
    factor = (rates.factors if rates.smooth is None else rates.smooth.steady)[segment, 0]
    span: Float[np.ndarray, " stage"] = np.where(holds, np.maximum(length, _SHORTEST) / factor, 0)
    is_open = nodes.parent[visited] < 0
    columns = {"move": move, "tips": tips.reshape(-1, 2), "branch": nodes.id[visited][owner]}
    columns |= {"span": span, "bottom": bottom, "top": top, "factor": factor}
    if trees.is_new is not None:
        is_open &= ~trees.is_new[visited]
        columns["is_bounded"] = in_marked_clades(trees.is_new, traversal)[visited][owner]
        columns["is_bound"] = np.zeros(len(owner), bool)
        columns["is_bound"][lasts] = trees.is_new[visited]
    span[lasts[is_open]] = np.inf
    return Table(by_branch.offsets[offsets_of(sums_by(tree, len(trees.rows)))], columns)
