"""The inner branches of extant species trees, each with the four groups of species that surround it.

`A` is the branch's first daughter, `B` its other daughters, `C` its sisters and `D` all other species.
Without a root, the two branches at the root are one, and `C` and `D` are then the daughters on its other
side.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.species.result import SpeciesTree
from zombi_jax.trees.nodes import Nodes, is_sample
from zombi_jax.trees.traversal import clade_ranges, complete_traversal, extant_traversal, nearest_marked

A, B, C, D = range(4)


class InnerBranches(NamedTuple):
    """The inner branches of some species trees. The tips of all trees are numbered through, in preorder.

    Attributes:
        table: A row for each tree, with its branches in order of id. Each has its `node`, an entry. Its
            tips go from `first` up to `stop`, and those of `B` begin at `middle`. The others from `low` up to
            `high` are `C`.
        numbers: The number of each node's first tip.
    """

    table: Table
    numbers: Int[np.ndarray, " node"]

    def groups(self, branches: Int[np.ndarray, "branch tip"], tips: Int[np.ndarray, " tip"]) -> np.ndarray:
        """The group that each of some tips is in around some branches. The tips are entries of nodes."""
        number, names = self.numbers[tips], ("first", "middle", "stop", "low", "high")
        first, middle, stop, low, high = (
            number >= self.table[name].take(branches, mode="clip") for name in names
        )
        return np.where(first & ~stop, np.where(middle, B, A), np.where(low & ~high, C, D))


def inner_branches(nodes: Nodes, rooted: bool) -> InnerBranches:
    """The inner branches of the extant trees in a node table."""
    complete, is_tip = complete_traversal(nodes), is_sample(nodes.fate)
    first, stop = np.array(clade_ranges(is_tip, complete), np.int64)
    extant = extant_traversal(nodes, complete)
    preorder, is_extant = extant[extant & 1 == 0] >> 1, np.zeros(len(is_tip), bool)
    is_extant[preorder] = True
    # In preorder, an inner node is followed by its first daughter.
    middle, tips = np.zeros_like(stop), np.diff(offsets_of(is_tip)[nodes.offsets])[nodes.tree]
    middle[preorder[:-1]] = stop[preorder[1:]]

    own = np.flatnonzero(is_extant & ~is_tip & (stop - first < tips))
    parent = nearest_marked(nodes, is_extant)[nodes.parent[own]]
    low, high = first[parent], stop[parent]
    if not rooted:
        place = np.where(first[own] == low, stop[own], low)  # the first tip of the first sister
        sister = preorder[np.searchsorted(first[preorder], place)]
        at_root = high - low == tips[own]
        # The root has its first daughter's first tip too.
        sister = np.where(sister == parent, preorder[np.searchsorted(first[preorder], low) + 1], sister)
        is_only = (stop - first)[own] + (stop - first)[sister] == tips[own]
        split = np.where(is_only & ~is_tip[sister], middle[sister], stop[sister])
        low, high = np.where(at_root, (first[sister], split), (low, high))
    columns = {
        "node": own,
        "first": first[own],
        "middle": middle[own],
        "stop": stop[own],
        "low": low,
        "high": high,
    }
    return InnerBranches(Table(np.searchsorted(own, nodes.offsets), columns), first)


def branch_names(tree: SpeciesTree) -> list[str]:
    """The labels of the inner branches of the extant tree."""
    return [tree.labels[node] for node in inner_branches(tree.nodes, True).table["node"]]
