"""The schedule of a species tree: where each branch segment opens and each branch closes, in order of time.

These are the horizons of `CoupledProcess`. Each lineage keeps its genome in a *slot*, a fixed range of one
buffer. A first daughter takes over her parent's slot, and each other daughter gets a copy of the genome in
the next unused one. So a tree needs as many slots as it has leaves.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from zombi_jax.columns.operations import assigned_where, order_of, row_sort_keys
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.job import padded_table
from zombi_jax.inputs.traced import assigned


class ScheduleItem(NamedTuple):
    """One item of a schedule, or a table of them in order of time.

    Attributes:
        time: When it happens.
        segment: The branch segment that opens, or the last one of the branch that closes.
        closes: Whether a branch closes.
        source: The slot to copy the genome from, or -1 if the lineage has its genome already.
        alive: The number of lineages after it.
    """

    time: Float[AnyArray, "*item"]
    segment: Int[AnyArray, "*item"]
    closes: Bool[AnyArray, "*item"]
    source: Int[AnyArray, "*item"]
    alive: Int[AnyArray, "*item"]


class EventSchedule(NamedTuple):
    """The schedules of the trees of a chunk, end to end, and where each replicate's is.

    Attributes:
        items: The items of all trees.
        first, stop: The replicate's first item, and one past its last.
        slots: The number of slots that its tree needs.
        node, slot: The id of each branch segment's branch, and the slot of its genome.
        factors: The factor of each channel on each branch segment, or None if all are 1. Where families have
            rates of their own, it is the largest of their factors and the run's.
        own_factors: In that case the factors themselves, in the columns of `OwnRates`. Otherwise None.
        point: What happens at each branch segment, or None if the tree has no points.
    """

    items: ScheduleItem
    first: Int[AnyArray, ""]
    stop: Int[AnyArray, ""]
    slots: Int[AnyArray, ""]
    node: Int[AnyArray, " segment"]
    slot: Int[AnyArray, " segment"]
    factors: Float[AnyArray, "segment channel"] | None
    own_factors: Float[AnyArray, "segment column"] | None
    point: Int[AnyArray, " segment"] | None


def schedule_of(
    segments: Table,
    rows: Int[np.ndarray, " replicate"],
    factors: Float[np.ndarray, "segment channel"] | None,
    own_factors: Float[np.ndarray, "segment column"] | None,
    ordered: bool,
    sisters_first: bool = False,
) -> EventSchedule:
    """The schedule of replicates that run on these `rows` of some branch segments in preorder.

    An ordered genome is logged where each branch closes. Without an order, only leaves need to close.
    With `sisters_first`, a first daughter opens only after her sisters have copied her parent's slot.
    """
    xp, count, is_leaf = segments.xp, segments.size, segments.masked(segments["children"] == 0, False)
    # The branch segments that share a slot are neighbours in preorder, and the last of them is a leaf.
    leaves, founds = offsets_of(is_leaf), xp.append(True, is_leaf)
    is_item = xp.column_stack([xp.ones(count, bool), segments["closes"] if ordered else is_leaf])
    kept = Table(2 * segments.offsets, {"end": xp.arange(2 * count, dtype=np.int32)}).only(is_item.ravel())
    segment, closes = kept["end"] >> 1, kept["end"] & 1 == 1
    time = xp.where(closes, segments["end"][segment], segments["start"][segment])
    order, point = order_of(row_sort_keys(kept.rows, time)), segments.columns.get("point")
    if point is not None or sisters_first:
        # A point at the start of a first daughter must wait until her sisters have copied the genome.
        node, source = segments["node"][segment], segments["source"][segment]
        turn = 1 + (sisters_first & ~founds[segment])
        order = order_of(xp.where(closes | (source == node), 3 * node, 3 * source + turn))
        order = order[order_of(row_sort_keys(kept.rows, time)[order])]
    segment, closes, time = segment[order], closes[order], time[order]

    opens, blank = kept.masked(founds[segment] & ~closes, False), xp.zeros(count, np.int32)
    opened = (offsets_of(opens)[:-1] - kept.spread(leaves[segments.offsets[:-1]])).astype(np.int32)
    slot = assigned_where(blank.copy(), leaves[segment], opened, opens)[leaves[:-1]]
    firsts = segments.spread(offsets_of(segments["closes"])[segments.offsets[:-1]])
    slot_of_node = assigned(blank, segments.masked(firsts + segments["node"]), slot)
    source = xp.where(
        opens & (segments["node"][segment] > 0), slot_of_node[(firsts + segments["source"])[segment]], -1
    )
    alive = xp.cumsum(opens.astype(np.int32) - (closes & is_leaf[segment]), dtype=np.int32)
    items = ScheduleItem(time, segment, closes, source.astype(np.int32), alive)
    offsets = kept.offsets.astype(np.int32)
    return EventSchedule(
        ScheduleItem(*map(padded_table, items)),
        offsets[rows],
        offsets[rows + 1],
        xp.diff(leaves[segments.offsets]).astype(np.int32)[rows],
        padded_table(segments["node"]),
        padded_table(slot),
        *(None if each is None else padded_table(each) for each in (factors, own_factors, point)),
    )
