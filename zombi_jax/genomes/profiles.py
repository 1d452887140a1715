"""Copy numbers at the extant tips, from the records of genes.

A line that begins adds 1 to all the tips below it, and a loss takes 1 away. In preorder those tips are
neighbours, so each record marks two places, and one running sum gives all the counts.
"""

import numpy as np

from zombi_jax.genomes.log import is_loss
from zombi_jax.ragged import Table, gather_index, offsets_of
from zombi_jax.species.fates import EXTANT
from zombi_jax.species.nodes import Nodes
from zombi_jax.species.tour import preorder_ranks

MAX_CELLS = 2**29  # in the profiles of one replicate


def profiles_of(genes: Table, families: np.ndarray, nodes: Nodes, trees: np.ndarray) -> Table:
    """The table of profiles, for replicates with these numbers of families on these rows of the trees."""
    ranks, lasts = preorder_ranks(nodes)
    is_tip = np.zeros(len(ranks), bool)
    is_tip[ranks] = nodes.fate == EXTANT
    tips_before = offsets_of(is_tip)
    tip_offsets = tips_before[nodes.offsets]
    low, high = (tips_before[each] - tip_offsets[nodes.tree] for each in (ranks, lasts + 1))
    widths = np.diff(tip_offsets)[trees]
    offsets = offsets_of(families * widths)

    is_shared = len(nodes.offsets) == 2
    entries = genes["target"].astype(np.intp)
    if not is_shared:
        entries += genes.spread(nodes.offsets[trees])
    cells = genes.spread(offsets[:-1])
    cells += genes["family"] * (np.int32(widths.max(initial=0)) if is_shared else genes.spread(widths))
    changes, counts = (
        np.int32(1 - 2 * is_loss(genes["kind"]).view(np.int8)),
        np.zeros(offsets[-1] + 1, np.int32),
    )
    for mark, step in (np.add, low), (np.subtract, high - low):
        cells += step.take(entries, mode="clip")
        mark.at(counts, cells, changes)
    counts = np.cumsum(counts[:-1], out=counts[:-1])

    places = low[nodes.fate == EXTANT]
    if is_shared:
        return Table(
            offsets,
            {"count": counts.reshape(-1, max(len(places), 1)).take(places, axis=1, mode="clip").ravel()},
        )
    rows = Table.of(widths.repeat(families), {})
    index = places[gather_index(tip_offsets, trees.repeat(families))] + rows.spread(rows.offsets[:-1])
    return Table(offsets, {"count": counts[index]})
