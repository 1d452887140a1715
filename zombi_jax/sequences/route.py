"""The order in which a block of sites visits the nodes of its tree.

The largest daughter comes last and takes over her parent's place in a stack. So the stack holds at most
log2(nodes) + 1 sequences, whatever the shape of the tree.
"""

import numpy as np

from zombi_jax.ragged import Table, offsets_of
from zombi_jax.species.fates import EXTANT
from zombi_jax.species.nodes import Nodes

SLOTS = 32


def route_of(nodes: Nodes, ancestral: bool) -> Table:
    """A row for each tree. A visit takes the sequence at `source` along the branch to `node`, into `target`.

    `rank` is the node's place among the extant tips of its tree if it `is_tip`, and else among the others.
    Without `ancestral`, lineages with no extant tip are left out.
    """
    from zombi_jax.species.tour import complete_tour, leads_to, moments_of

    tour = complete_tour(nodes)
    (enter, leave), is_daughter = moments_of(tour), nodes.parent >= 0

    def along_path(values: np.ndarray) -> np.ndarray:
        """For each node, the sum over itself and its ancestors."""
        moves = np.empty(len(tour), np.int64)
        moves[enter], moves[leave] = values, -values
        return np.cumsum(moves)[enter]

    # Sizes and places are counted in moves of the tour.
    sizes, largest = leave - enter + 1, np.zeros(len(enter) + 1, np.int64)
    np.maximum.at(largest, nodes.parent, sizes << 32 | enter)
    heir_size, heir_enter = np.divmod(largest[nodes.parent], 2**32)
    is_heir = enter == heir_enter
    shift = np.where(is_heir, leave[nodes.parent] - 1 - leave, -heir_size * (enter > heir_enter))
    pushes = is_daughter & ~is_heir
    target, is_tip = along_path(pushes.astype(np.int64)), nodes.fate == EXTANT
    wanted = leads_to(is_tip | ancestral, tour)
    order = np.full(len(tour), -1)
    order[(enter + along_path(shift * is_daughter))[wanted]] = np.flatnonzero(wanted)
    order = order[order >= 0]
    node, tree, before = nodes.id[order], nodes.tree[order], offsets_of(is_tip).astype(np.int32)
    tips_before, is_tip = before[order] - before[nodes.offsets][tree], is_tip[order]
    columns = {
        "node": node,
        "source": (target - pushes).astype(np.int8)[order],
        "target": target.astype(np.int8)[order],
        "is_tip": is_tip,
        "rank": np.where(is_tip, tips_before, node - tips_before),
    }
    return Table.of(np.bincount(tree, minlength=len(nodes.offsets) - 1), columns)
