"""The branch segments of species trees, laid end to end in preorder.

In preorder, all that descends from a branch segment follows it without a gap. So the part of the tree that
inherits a gene is one interval, and any point of the tree is one number, its *position*: the total length of
the branches before it.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.job import padded_table
from zombi_jax.genomes.search import SearchIndex, index_of
from zombi_jax.trees.rate_map import RateMap
from zombi_jax.trees.traversal import preorder_ranks


def in_preorder(rates: RateMap) -> Table:
    """The branch segments of a rate map, with a row for each tree, in preorder.

    They keep their `node`, `source`, `start`, `end`, `closes` and `factors`, and gain two columns. `below` is
    the index of the last branch segment that descends from this one, and `children` is the number that begin
    where it ends.
    """
    nodes, segments = rates.nodes, rates.segments
    ranks, lasts = preorder_ranks(nodes)
    entries = segments.spread(nodes.offsets[rates.trees]) + segments["node"]
    shift = segments.spread(offsets_of(np.diff(nodes.offsets)[rates.trees])[:-1] - nodes.offsets[rates.trees])
    keys = ranks[entries] + shift
    children = np.bincount(nodes.parent + 1, minlength=len(ranks) + 1)[entries + 1]
    columns = {name: segments[name] for name in ("node", "source", "start", "end", "closes")} | {
        "factors": rates.factors,
        "below": (np.cumsum(np.bincount(keys))[lasts[entries] + shift] - 1).astype(np.int32),
        "children": np.where(segments["closes"], children, 1),
    }
    order = np.argsort(keys, kind="stable")
    return Table(segments.offsets, {name: column[order] for name, column in columns.items()})


class PreorderIntervals(NamedTuple):
    """The branch segments in preorder, as `IndependentProcess` reads them.

    The replicates of a chunk share the tables that are indexed by branch segment. The last three are None if
    no rate has factors.

    Attributes:
        marks: The position at which each branch segment ends, with an index for finding a position among
            them.
        first: The replicate's first branch segment, at the root of its tree.
        node: The id of the branch that each branch segment is on.
        below: The last branch segment that descends from each.
        steady: The last branch segment up to which `factors` stay the same.
        factors: An upper bound on the factor of each channel.
        shares: The true factors divided by those bounds: the chance that a proposed event is kept.
    """

    marks: SearchIndex
    first: Int[AnyArray, ""]
    node: Int[AnyArray, " segment"]
    below: Int[AnyArray, " segment"]
    steady: Int[AnyArray, " segment"] | None
    factors: Float[AnyArray, "segment channel"] | None
    shares: Float[AnyArray, "segment channel"] | None = None


def intervals_of(
    segments: Table, rows: Int[np.ndarray, " replicate"], factors: Float[np.ndarray, "segment channel"] | None
) -> PreorderIntervals:
    """The tables for replicates that run on these `rows` of some branch segments in preorder.

    Factors may change at every branch segment, and stopping at each would cost a step. So neighbours whose
    factors lie in one band, such as from 1/2 to 2, get their largest as a common bound. Events are proposed
    at the bound and thinned to the true rate, which drops fewer than 3/4 of them.
    """
    marks = index_of(segments, segments.running_sums(segments["end"] - segments["start"]), rows)
    tables = padded_table(segments["node"]), padded_table(segments["below"])
    intervals = PreorderIntervals(marks, segments.offsets.astype(np.int32)[rows], *tables, None, None)
    if factors is None:
        return intervals
    bands = np.where((factors > 0) & (factors < np.inf), np.frexp(factors)[1] >> 1, factors + 0.5)
    closes = np.diff(bands, axis=0, append=np.nan).any(axis=1) | (np.diff(segments.rows, append=-1) != 0)
    ends = np.flatnonzero(closes).astype(np.int32)
    lengths = np.diff(ends, prepend=-1)
    intervals = intervals._replace(steady=padded_table(ends.repeat(lengths)))
    bounds = np.maximum.reduceat(factors, ends + 1 - lengths).repeat(lengths, axis=0)
    with np.errstate(invalid="ignore"):
        return intervals._replace(factors=padded_table(bounds), shares=padded_table(factors / bounds))
