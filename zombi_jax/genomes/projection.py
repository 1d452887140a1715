"""Projects the history of gene trees onto what can be observed: the extant gene and species trees.

A species branch is *visible* if it leads to an extant tip, and is then part of one branch of the extant tree.
All other branches are *outside*. A copy *survives* if it leads to an extant gene. The projection keeps:

    an extant gene, and a duplication whose two copies survive;
    a speciation of the extant tree, with a loss in each visible daughter whose copy does not survive;
    as a transfer, any event by which a surviving gene leaves a visible branch, be it a transfer or a
    speciation
        into the outside. If the copy that stays does not survive, it is a loss;
    outside, a split of two or more surviving copies. Those can come back only by transfer.

So each node is a copy of the complete gene tree, and the result is a valid reconciliation.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from zombi_jax.genomes.forest import KINDS, LOSS, TRANSFER, GeneForest
from zombi_jax.trees.nodes import EXTANT, SPECIATION, Nodes, is_sample
from zombi_jax.trees.traversal import (
    Traversal,
    complete_traversal,
    extant_traversal,
    in_marked_clades,
    leads_to,
)

PROJECTED_KINDS = (*KINDS, "outside")
OUTSIDE = len(KINDS)


class Projection(NamedTuple):
    """Gene trees within extant species trees. All but `traversal` go by node, in preorder.

    Attributes:
        traversal: The traversal of those nodes among the copies of the complete gene trees.
        entry, parent: The copy of the node, and that of its parent or -1.
        kind: An index into `PROJECTED_KINDS`.
        branch: The entry of the node of the extant species tree whose branch it is on, or -1 if it is
            outside.
        has_arrived: Whether its gene has come to that branch by a transfer since its parent.
        donor: If so, the last such branch that the gene was on before. Otherwise -1, as for one from outside.
        is_recoverable: Whether it is the last common ancestor of the extant genes, or descends from that.
    """

    traversal: Traversal
    entry: Int[np.ndarray, " node"]
    parent: Int[np.ndarray, " node"]
    kind: Int[np.ndarray, " node"]
    branch: Int[np.ndarray, " node"]
    has_arrived: Bool[np.ndarray, " node"]
    donor: Int[np.ndarray, " node"]
    is_recoverable: Bool[np.ndarray, " node"]

    def recoverable(self) -> "Projection":
        """The trees from the last common ancestors of their extant genes down."""
        kept, is_kept = self.is_recoverable, np.zeros(self.entry.max(initial=-1) + 2, bool)
        is_kept[self.entry[kept]] = True
        own, has_parent = (
            Projection(self.traversal[is_kept[self.traversal >> 1]], *(x[kept] for x in self[1:])),
            is_kept[self.parent[kept]],
        )
        return own._replace(
            parent=np.where(has_parent, own.parent, -1),
            has_arrived=own.has_arrived & has_parent,
            donor=np.where(has_parent, own.donor, -1),
        )


def _ends(following: Int[np.ndarray, " entry"]) -> Int[np.ndarray, " entry"]:
    """Where each entry leads if its links are followed until one links to itself. They are overwritten."""
    moving = np.flatnonzero(following[following] != following)
    while moving.size:
        following[moving] = onward = following[following[moving]]
        moving = moving[following[onward] != onward]
    return following


def _children(nodes: Nodes, counted: Bool[np.ndarray, " node"]) -> Int[np.ndarray, " node"]:
    """How many of each node's daughters are in the mask."""
    return np.bincount(nodes.parent[counted] + 1, minlength=len(counted) + 1)[1:]


def extant_branches(species: Nodes) -> Int[np.ndarray, " node"]:
    """For each species node, the node of the extant tree whose branch it is on, or -1 if it is outside."""
    complete = complete_traversal(species)
    is_visible, is_kept = leads_to(is_sample(species.fate), complete), np.zeros(len(species.fate), bool)
    is_kept[extant_traversal(species, complete) >> 1] = True
    below, joined = (
        species.entries,
        np.flatnonzero(is_visible & (species.parent >= 0) & ~is_kept[species.parent]),
    )
    below[species.parent[joined]] = joined
    return np.where(is_visible, _ends(below), -1)


def project(forest: GeneForest, complete: Traversal, species: Nodes) -> Projection:
    """Project some gene trees, given their complete traversal and the species trees that they lie in."""
    branch, parent, kind = extant_branches(species)[forest.species_node], forest.parent, forest.kind.copy()
    is_inside, survives = branch >= 0, leads_to(kind == EXTANT, complete)
    forks = _children(forest, survives) > 1
    leaves = survives & (forest.has_arrived | ~is_inside)
    is_split = survives & (kind == SPECIATION) & (branch == forest.species_node)
    is_transfer = is_inside & ~is_split & (_children(forest, leaves) > 0)
    is_lost = ~survives & is_inside & (parent >= 0) & (is_split | is_transfer)[parent]
    is_kept = (kind == EXTANT) | forks | is_split | is_transfer | is_lost
    kind[is_transfer], kind[is_lost], kind[~is_inside] = TRANSFER, LOSS, OUTSIDE

    traversal = complete[is_kept[complete >> 1]]
    entry = traversal[traversal & 1 == 0] >> 1
    # A branch of the projection is a chain of copies. The gene has arrived if the first is new or outside.
    first = _ends(np.where((parent < 0) | is_kept[parent], forest.entries, parent))[entry]
    above, has_arrived = parent[first], leaves[first] & is_inside[entry]
    places = np.full(len(kind) + 1, -1)
    places[entry] = np.arange(len(entry))
    up = places[above]
    inside = _ends(np.where(is_inside[entry] | (up < 0), np.arange(len(entry)), up))
    donor = np.where(has_arrived & (up >= 0), branch[entry[inside[up]]], -1)
    # In preorder, the first node of a tree that has two surviving daughters, or is extant, is that ancestor.
    tops = np.flatnonzero(forks[entry] | (kind[entry] == EXTANT))
    tops = entry[tops[np.diff(forest.tree[entry[tops]], prepend=-1) != 0]]
    is_top = np.zeros(len(kind), bool)
    is_top[tops] = True
    is_recoverable = in_marked_clades(is_top, traversal)[entry]
    return Projection(traversal, entry, above, kind[entry], branch[entry], has_arrived, donor, is_recoverable)
