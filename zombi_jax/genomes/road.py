"""The branches of a tree laid end to end in preorder, so that all that inherits a line is one stretch."""

from typing import Any, NamedTuple

import numpy as np

from zombi_jax.engine.job import padded_table
from zombi_jax.genomes.search import Index, index_of
from zombi_jax.ragged import Table


class Road(NamedTuple):
    """The pieces in preorder. The keys of `marks` are how far along the road each one ends.

    Attributes:
        steady: The last piece that `factors` are the same up to. These three are None if all are 1.
        factors, shares: Bounds on the true factors, and those as shares of the bounds.
    """

    marks: Index
    first: Any
    node: Any
    below: Any
    steady: Any
    factors: Any
    shares: Any = None


def road_of(pieces: Table, rows: np.ndarray, factors: np.ndarray | None) -> Road:
    """The road of replicates on these rows of some pieces in preorder.

    Factors may change at every piece. Neighbours within one band, such as from 1/2 to 2, get their largest
    as a bound, so that a walk passes them without a step and thins out under 3/4 of its events.
    """
    marks = index_of(pieces, pieces.running_sums(pieces["end"] - pieces["start"]), rows)
    tables = padded_table(pieces["node"]), padded_table(pieces["below"])
    road = Road(marks, pieces.offsets.astype(np.int32)[rows], *tables, None, None)
    if factors is None:
        return road
    bands = np.where((factors > 0) & (factors < np.inf), np.frexp(factors)[1] >> 1, factors + 0.5)
    closes = np.diff(bands, axis=0, append=np.nan).any(axis=1) | (np.diff(pieces.rows, append=-1) != 0)
    ends = np.flatnonzero(closes).astype(np.int32)
    lengths = np.diff(ends, prepend=-1)
    road = road._replace(steady=padded_table(ends.repeat(lengths)))
    bounds = np.maximum.reduceat(factors, ends + 1 - lengths).repeat(lengths, axis=0)
    with np.errstate(invalid="ignore"):
        return road._replace(factors=padded_table(bounds), shares=padded_table(factors / bounds))
