"""What a sweep through time meets in a tree: where each segment opens, and where each branch closes.

A lineage keeps its genome in a slot. A first daughter takes over her parent's, and each other daughter gets a
copy in the next new slot, so there are as many slots as leaves.
"""

from typing import Any, NamedTuple

import numpy as np

from zombi_jax.columns.ragged import Table, keyed, offsets_of
from zombi_jax.engine.job import padded_table


class ScheduleItem(NamedTuple):
    """An entry, or a table of them in order of time.

    Attributes:
        source: The slot to copy the genome from, or -1.
        alive: The number of lineages after it.
    """

    time: Any
    segment: Any
    closes: Any
    source: Any
    alive: Any


class EventSchedule(NamedTuple):
    """A replicate has the items from `first` up to `stop`. `node`, `slot` and `factors` are by segment."""

    items: ScheduleItem
    first: Any
    stop: Any
    slots: Any
    node: Any
    slot: Any
    factors: Any


def schedule_of(
    segments: Table, rows: np.ndarray, factors: np.ndarray | None, ordered: bool
) -> EventSchedule:
    """The agenda of replicates on these rows of some segments in preorder.

    Without a gene order to log, only leaves need to close.
    """
    is_leaf, count = segments["children"] == 0, len(segments["node"])
    # The segments that share a slot are neighbours, and the last of them is a leaf.
    leaves = offsets_of(is_leaf)
    founds = np.roll(is_leaf, 1)
    kept = np.flatnonzero(np.column_stack([np.ones(count, bool), segments["closes"] if ordered else is_leaf]))
    segment, closes = kept >> 1, kept & 1 == 1
    time = np.where(closes, segments["end"][segment], segments["start"][segment])
    order = np.argsort(keyed(segments.rows[segment], time), kind="stable")
    segment, closes, time = segment[order], closes[order], time[order]

    opens = founds[segment] & ~closes
    slot_of_leaf = np.empty(leaves[-1], np.int32)
    slot_of_leaf[leaves[segment[opens]]] = (
        np.arange(leaves[-1]) - leaves[segments.offsets[segments.rows[segment[opens]]]]
    )
    slot = slot_of_leaf[leaves[:-1]]
    firsts = segments.spread(offsets_of(segments.only(segments["closes"]).counts)[:-1])
    slot_of_node = np.empty(count, np.int32)
    slot_of_node[firsts + segments["node"]] = slot
    source = np.where(
        opens & (segments["node"][segment] > 0), slot_of_node[(firsts + segments["source"])[segment]], -1
    )
    alive = np.cumsum(opens.astype(np.int32) - (closes & is_leaf[segment]))
    items = ScheduleItem(
        time, segment.astype(np.int32), closes, source.astype(np.int32), alive.astype(np.int32)
    )
    offsets = np.searchsorted(kept, 2 * segments.offsets).astype(np.int32)
    return EventSchedule(
        ScheduleItem(*map(padded_table, items)),
        offsets[rows],
        offsets[rows + 1],
        np.diff(leaves[segments.offsets]).astype(np.int32)[rows],
        padded_table(segments["node"]),
        padded_table(slot),
        None if factors is None else padded_table(factors),
    )
