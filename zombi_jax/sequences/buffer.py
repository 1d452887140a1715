"""The array in which the sequences of a chunk are collected, as the loops draw them block by block."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from numpy.lib.stride_tricks import sliding_window_view

from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.aliases import AnyArray
from zombi_jax.sequences.phylograms import ANCESTORS, FOUNDERS, TIPS, Phylograms


class BufferPlaces(NamedTuple):
    """Where the sequences of a block go, as indices into the flattened `AlignmentBuffer`.

    Attributes:
        tips, ancestors: The block's first site in its family's first tip, and in its first ancestor.
        founder, classes: The same in the row of the founding sequence, and in that of the rate classes.
        step: The distance from one row to the next.
    """

    tips: Int[AnyArray, "*block"]
    ancestors: Int[AnyArray, "*block"]
    founder: Int[AnyArray, "*block"]
    classes: Int[AnyArray, "*block"]
    step: Int[AnyArray, "*block"]


class SequenceRows(NamedTuple):
    """Pieces of sequences that a loop has drawn, each for one block at one node.

    Attributes:
        places: Where each piece begins in the flattened `AlignmentBuffer`.
        sites: The number of its cells that count. The rest is padding.
        cells: The states.
    """

    places: Int[AnyArray, "*row"]
    sites: Int[AnyArray, "*row"]
    cells: Int[AnyArray, "*row site"]


class AlignmentBuffer:
    """All the sequences of a chunk in one array, `cells`, with a row for each sequence.

    The extant tips of all families come first. With `ancestral`, they are followed by all other nodes, then
    by the founding sequence of each family, and then by the rate classes of each family's sites.

    Args:
        trees: The phylograms of the chunk.
        tips: The number of extant tips in each family.
        ancestral: Whether there are rows for more than the tips.
        width, dtype: The number of sites in a row, and the type of a state.
    """

    def __init__(self, trees: Phylograms, tips: np.ndarray, ancestral: bool, width: int, dtype: type) -> None:
        others, families = np.diff(trees.nodes.offsets)[trees.families["tree"]] - tips, len(tips)
        sizes = np.stack([tips, others, *np.ones((2, families), np.int64)])
        self.ancestral, self._rows = ancestral, offsets_of(sizes.ravel())
        self._firsts, self._families = self._rows[:-1].reshape(sizes.shape), trees.families.offsets
        self.cells: np.ndarray = np.empty((self._rows[-1 if ancestral else families], width), dtype)
        self.cells[self._rows[2 * families] :] = -1  # a family may have no founder

    def places(self, families: Int[np.ndarray, " block"], starts: Int[np.ndarray, " block"]) -> BufferPlaces:
        """The places of the blocks that begin at the sites `starts` of these families."""
        width = self.cells.shape[1]
        tips, ancestors, founder, classes = self._firsts[:, families] * width + starts
        return BufferPlaces(tips, ancestors, founder, classes, np.full(len(starts), width))

    def paste(self, rows: SequenceRows) -> None:
        """Copy drawn pieces to their places. Neighbours of equal width are copied together."""
        places, sites, cells = rows
        changes = np.flatnonzero(sites[1:] != sites[:-1]) + 1
        for first, stop in pairwise([0, *changes.tolist(), len(sites)] if len(sites) else []):
            windows = sliding_window_view(self.cells.ravel(), int(sites[first]), writeable=True)
            windows[places[first:stop]] = cells[first:stop, : sites[first]]

    def tables(self) -> dict[str, Table]:
        """The tables of the result, each with a row for each replicate. They are views of `cells`."""

        def table(kind: int) -> Table:
            rows = self._rows[kind * self._families[-1] + self._families]
            return Table(rows - rows[0], {"states": self.cells[rows[0] : rows[-1]]})

        if not self.ancestral:
            return {TIPS: table(0)}
        tips, ancestors, founders, classes = map(table, range(4))
        founders.columns["classes"] = classes["states"]
        return {TIPS: tips, ANCESTORS: ancestors, FOUNDERS: founders}
