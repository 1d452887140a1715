"""The branch segments of a tree in preorder, where all that descends from one follows it without a gap."""

from typing import Any, NamedTuple

import numpy as np

from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.job import padded_table
from zombi_jax.genomes.search import SearchIndex, index_of
from zombi_jax.trees.rate_map import RateMap
from zombi_jax.trees.traversal import preorder_ranks


def in_preorder(rates: RateMap) -> Table:
    """The segments, with their `node`, `start`, `end`, `closes` and `factors`, and these columns too.

    `below` is the entry of the last segment that descends from it, and `children` counts those just after it.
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
    """The segments in preorder. The keys of `marks` are how far along the road each one ends.

    Attributes:
        steady: The last segment that `factors` are the same up to. These three are None if all are 1.
        factors, shares: Bounds on the true factors, and those as shares of the bounds.
    """

    marks: SearchIndex
    first: Any
    node: Any
    below: Any
    steady: Any
    factors: Any
    shares: Any = None


def intervals_of(segments: Table, rows: np.ndarray, factors: np.ndarray | None) -> PreorderIntervals:
    """The road of replicates on these rows of some segments in preorder.

    Factors may change at every segment. Neighbours within one band, such as from 1/2 to 2, get their largest
    as a bound, so that a walk passes them without a step and thins out under 3/4 of its events.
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
