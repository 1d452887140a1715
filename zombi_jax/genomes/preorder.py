"""A rate map in preorder, where all that descends from a piece follows it without a gap."""

import numpy as np

from zombi_jax.along.ratemap import RateMap
from zombi_jax.ragged import Table, offsets_of
from zombi_jax.species.tour import preorder_ranks


def in_preorder(rates: RateMap) -> Table:
    """The pieces, with their `node`, `start`, `end`, `closes` and `factors`, and these columns too.

    `below` is the entry of the last piece that descends from it, and `children` counts those just after it.
    """
    nodes, pieces = rates.nodes, rates.pieces
    ranks, lasts = preorder_ranks(nodes)
    entries = pieces.spread(nodes.offsets[rates.trees]) + pieces["node"]
    shift = pieces.spread(offsets_of(np.diff(nodes.offsets)[rates.trees])[:-1] - nodes.offsets[rates.trees])
    keys = ranks[entries] + shift
    children = np.bincount(nodes.parent + 1, minlength=len(ranks) + 1)[entries + 1]
    columns = {name: pieces[name] for name in ("node", "source", "start", "end", "closes")} | {
        "factors": rates.factors,
        "below": (np.cumsum(np.bincount(keys))[lasts[entries] + shift] - 1).astype(np.int32),
        "children": np.where(pieces["closes"], children, 1),
    }
    order = np.argsort(keys, kind="stable")
    return Table(pieces.offsets, {name: column[order] for name, column in columns.items()})
