"""The branch segments of species trees, laid end to end in preorder.

In preorder, all that descends from a branch segment follows it without a gap. So the part of the tree that
inherits a gene is one interval, and any point of the tree is one number, its *position*: the total length of
the branches before it.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from zombi_jax.columns.operations import indices_of, maxima_by, order_of, sums_by
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.job import padded_table
from zombi_jax.genomes.parameters import NO_POINT
from zombi_jax.genomes.search import SearchIndex, index_of
from zombi_jax.trees.rate_map import RateMap
from zombi_jax.trees.traversal import preorder_ranks


def in_preorder(rates: RateMap, **others: np.ndarray) -> Table:
    """The branch segments of a rate map, with a row for each tree, in preorder.

    They keep their `node`, `source`, `start`, `end`, `closes`, `factors` and any `others`, and gain two
    columns. `below` is the index of the last branch segment that descends from this one, and `children` is
    the number that begin where it ends.
    """
    nodes, segments = rates.nodes, rates.segments
    xp, (ranks, lasts) = segments.xp, preorder_ranks(nodes)
    roots = nodes.offsets[rates.trees]
    entries = segments.spread(roots) + segments["node"]
    shift = segments.spread(offsets_of(xp.diff(nodes.offsets)[rates.trees])[:-1] - roots)
    keys = segments.masked(ranks[entries] + shift)
    children = sums_by(nodes.parent + 1, len(ranks) + 1)[entries + 1]
    columns = {name: segments[name] for name in ("node", "source", "start", "end", "closes")} | {
        "factors": rates.factors,
        "below": (xp.cumsum(sums_by(keys, segments.size))[lasts[entries] + shift] - 1).astype(np.int32),
        "children": xp.where(segments["closes"], children, 1),
        **others,
    }
    order = order_of(keys)
    return Table(segments.offsets, {name: column[order] for name, column in columns.items()})


class PreorderIntervals(NamedTuple):
    """The branch segments in preorder, as the processes of independent families read them.

    The replicates of a chunk share the tables that are indexed by branch segment. The last four are None if
    there are no factors and no points.

    Attributes:
        marks: The position at which each branch segment ends, with an index for finding a position among
            them.
        first: The replicate's first branch segment, at the root of its tree.
        node: The id of the branch that each branch segment is on.
        below: The last branch segment that descends from each.
        steady: The last branch segment up to which `factors` stay the same.
        factors: An upper bound on the factor of each channel.
        shares: The true factors divided by those bounds: the chance that a proposed event is kept.
        point: What happens at each branch segment, or None if the tree has no points.
    """

    marks: SearchIndex
    first: Int[AnyArray, ""]
    node: Int[AnyArray, " segment"]
    below: Int[AnyArray, " segment"]
    steady: Int[AnyArray, " segment"] | None
    factors: Float[AnyArray, "segment channel"] | None
    shares: Float[AnyArray, "segment channel"] | None = None
    point: Int[AnyArray, " segment"] | None = None


def intervals_of(
    segments: Table, rows: Int[np.ndarray, " replicate"], factors: Float[np.ndarray, "segment channel"] | None
) -> PreorderIntervals:
    """The tables for replicates that run on these `rows` of some branch segments in preorder.

    Factors may change at every branch segment, and stopping at each would cost a step. So neighbours whose
    factors lie in one band, such as from 1/2 to 2, get their largest as a common bound. Events are proposed
    at the bound and thinned to the true rate, which drops fewer than 3/4 of them.
    """
    xp, lengths, point = segments.xp, segments["end"] - segments["start"], segments.columns.get("point")
    if point is not None:
        # A point takes no time. It gets an ordinary length, so that it has a before and an after.
        usual = sums_by(segments.rows, len(segments.counts), lengths) / segments.counts.clip(1)
        lengths = xp.where(point == NO_POINT, lengths, segments.spread(xp.where(usual > 0, usual, 1)))
    marks = index_of(segments, segments.running_sums(lengths), rows)
    tables = padded_table(segments["node"]), padded_table(segments["below"])
    intervals = PreorderIntervals(marks, segments.offsets.astype(np.int32)[rows], *tables, None, None)
    if factors is None:
        return intervals
    bands = xp.where((factors > 0) & (factors < np.inf), xp.frexp(factors)[1] >> 1, factors + 0.5)
    closes = xp.diff(bands, axis=0, append=np.nan).any(axis=1) | (xp.diff(segments.rows, append=-1) != 0)
    if point is not None:
        closes |= (point != NO_POINT) | (xp.roll(point, -1) != NO_POINT)
        intervals = intervals._replace(point=padded_table(point))
    band, ends = offsets_of(closes)[:-1], indices_of(closes).astype(np.int32)
    with np.errstate(invalid="ignore"):
        bounds = xp.stack([maxima_by(band, len(ends), each, 0)[band] for each in factors.T], axis=1)
        steady, bounds, shares = map(padded_table, (ends[band], bounds, factors / bounds))
    return intervals._replace(steady=steady, factors=bounds, shares=shares)
