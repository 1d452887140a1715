"""What a sweep through time meets in a tree: where each piece opens, and where each branch closes.

A lineage keeps its genome in a slot. A first daughter takes over her parent's, and each other daughter gets a
copy in the next new slot, so there are as many slots as leaves.
"""

from typing import Any, NamedTuple

import numpy as np

from zombi_jax.engine.job import padded_table
from zombi_jax.ragged import Table, keyed, offsets_of


class Item(NamedTuple):
    """An entry, or a table of them in order of time.

    Attributes:
        source: The slot to copy the genome from, or -1.
        alive: The number of lineages after it.
    """

    time: Any
    piece: Any
    closes: Any
    source: Any
    alive: Any


class Agenda(NamedTuple):
    """A replicate has the items from `first` up to `stop`. `node`, `slot` and `factors` are by piece."""

    items: Item
    first: Any
    stop: Any
    slots: Any
    node: Any
    slot: Any
    factors: Any


def agenda_of(pieces: Table, rows: np.ndarray, factors: np.ndarray | None, ordered: bool) -> Agenda:
    """The agenda of replicates on these rows of some pieces in preorder.

    Without a gene order to log, only leaves need to close.
    """
    is_leaf, count = pieces["children"] == 0, len(pieces["node"])
    # The pieces that share a slot are neighbours, and the last of them is a leaf.
    leaves = offsets_of(is_leaf)
    founds = np.roll(is_leaf, 1)
    kept = np.flatnonzero(np.column_stack([np.ones(count, bool), pieces["closes"] if ordered else is_leaf]))
    piece, closes = kept >> 1, kept & 1 == 1
    time = np.where(closes, pieces["end"][piece], pieces["start"][piece])
    order = np.argsort(keyed(pieces.rows[piece], time), kind="stable")
    piece, closes, time = piece[order], closes[order], time[order]

    opens = founds[piece] & ~closes
    slot_of_leaf = np.empty(leaves[-1], np.int32)
    slot_of_leaf[leaves[piece[opens]]] = (
        np.arange(leaves[-1]) - leaves[pieces.offsets[pieces.rows[piece[opens]]]]
    )
    slot = slot_of_leaf[leaves[:-1]]
    firsts = pieces.spread(offsets_of(pieces.only(pieces["closes"]).counts)[:-1])
    slot_of_node = np.empty(count, np.int32)
    slot_of_node[firsts + pieces["node"]] = slot
    source = np.where(
        opens & (pieces["node"][piece] > 0), slot_of_node[(firsts + pieces["source"])[piece]], -1
    )
    alive = np.cumsum(opens.astype(np.int32) - (closes & is_leaf[piece]))
    items = Item(time, piece.astype(np.int32), closes, source.astype(np.int32), alive.astype(np.int32))
    offsets = np.searchsorted(kept, 2 * pieces.offsets).astype(np.int32)
    return Agenda(
        Item(*map(padded_table, items)),
        offsets[rows],
        offsets[rows + 1],
        np.diff(leaves[pieces.offsets]).astype(np.int32)[rows],
        padded_table(pieces["node"]),
        padded_table(slot),
        None if factors is None else padded_table(factors),
    )
