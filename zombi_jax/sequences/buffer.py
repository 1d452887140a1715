"""All the sequences of a chunk in one array: tips, then ancestors, founders and their classes."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.sequences.phylograms import ANCESTORS, FOUNDERS, TIPS, Phylograms


class BufferPlaces(NamedTuple):
    """The cell at which a block begins in the first row of each kind, and the `step` to the next row."""

    tips: Any
    ancestors: Any
    founder: Any
    classes: Any
    step: Any


class SequenceRows(NamedTuple):
    """Rows of `cells`, each with the place at which its first `sites` belong."""

    places: Any
    sites: Any
    cells: Any


class AlignmentBuffer:
    """Without `ancestral`, it has only the tips. `tips` counts them in each family."""

    def __init__(self, trees: Phylograms, tips: np.ndarray, ancestral: bool, width: int, dtype: type) -> None:
        others, families = np.diff(trees.nodes.offsets)[trees.families["tree"]] - tips, len(tips)
        sizes = np.stack([tips, others, *np.ones((2, families), np.int64)])
        self.ancestral, self._rows = ancestral, offsets_of(sizes.ravel())
        self._firsts, self._families = self._rows[:-1].reshape(sizes.shape), trees.families.offsets
        self.cells: np.ndarray = np.empty((self._rows[-1 if ancestral else families], width), dtype)
        self.cells[self._rows[2 * families] :] = -1  # a family may have no founder

    def places(self, families: np.ndarray, starts: np.ndarray) -> BufferPlaces:
        """Of blocks that begin at these sites of these families."""
        width = self.cells.shape[1]
        tips, ancestors, founder, classes = self._firsts[:, families] * width + starts
        return BufferPlaces(tips, ancestors, founder, classes, np.full(len(starts), width))

    def paste(self, page: SequenceRows) -> None:
        places, sites, cells = page
        changes = np.flatnonzero(sites[1:] != sites[:-1]) + 1
        for first, stop in pairwise([0, *changes.tolist(), len(sites)] if len(sites) else []):
            windows = sliding_window_view(self.cells.ravel(), int(sites[first]), writeable=True)
            windows[places[first:stop]] = cells[first:stop, : sites[first]]

    def tables(self) -> dict[str, Table]:
        def table(kind: int) -> Table:
            rows = self._rows[kind * self._families[-1] + self._families]
            return Table(rows - rows[0], {"states": self.cells[rows[0] : rows[-1]]})

        if not self.ancestral:
            return {TIPS: table(0)}
        tips, ancestors, founders, classes = map(table, range(4))
        founders.columns["classes"] = classes["states"]
        return {TIPS: tips, ANCESTORS: ancestors, FOUNDERS: founders}
