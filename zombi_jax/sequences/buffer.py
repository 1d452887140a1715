"""The array in which the sequences of a chunk are collected, as they are drawn block by block."""

from itertools import pairwise

import numpy as np

from zombi_jax.columns.ragged import Table, gather_index, offsets_of
from zombi_jax.engine.closed_job import Rows
from zombi_jax.engine.host import host_memory
from zombi_jax.errors import LimitError
from zombi_jax.execution import MEMORY_SHARE
from zombi_jax.sequences.blocks import BlockJob
from zombi_jax.sequences.phylograms import ANCESTORS, FOUNDERS, TIPS, Phylograms

STEP_BYTES = 64  # so many bytes of the result count as one step of a chunk's budget


def require_room(size: float, replicate: int) -> None:
    """Raise an error unless the sequences of a replicate, which take so many bytes, fit in memory."""
    if size > (available := MEMORY_SHARE * host_memory()):
        raise LimitError(
            f"the sequences of replicate {replicate} would take "
            f"{size / 1e9:,.1f} GB, but there is room for {available / 1e9:,.1f} GB in memory; "
            "ask for fewer sites in more replicates, and stream them to disk with out=DIRECTORY"
        )


def paste(
    into: np.ndarray, rows: np.ndarray, starts: np.ndarray, sites: np.ndarray, cells: np.ndarray
) -> None:
    """Copy the first `sites` of each row of `cells` into a row of another array, from a start."""
    changes, places = np.flatnonzero(sites[1:] != sites[:-1]) + 1, rows * into.shape[1] + starts
    for first, stop in pairwise([0, *changes.tolist(), len(sites)] if len(sites) else []):
        # NumPy copies a row faster as one item than as an array of its own.
        own = cells[first:stop, : sites[first]].astype(into.dtype, copy=False)
        item, count = np.dtype((np.void, own[0].nbytes)), into.size - own.shape[1] + 1
        if own.size:
            np.ndarray(count, item, into, strides=into.itemsize)[places[first:stop]] = own.view(item)[:, 0]


class AlignmentBuffer:
    """All the sequences of a chunk in one array, `cells`, with a row for each sequence.

    The extant tips of all families come first. With `ancestral`, they are followed by all other nodes, and
    then by the founding sequence of each family. `classes` then has the classes of each family's sites.

    Args:
        trees: The phylograms of the chunk.
        tips: The number of extant tips in each family.
        ancestral: Whether there are rows for more than the tips.
        width, dtype: The number of sites in a row, and the type of a state.
    """

    def __init__(self, trees: Phylograms, tips: np.ndarray, ancestral: bool, width: int, dtype: type) -> None:
        others, families = np.diff(trees.nodes.offsets)[trees.families["tree"]] - tips, len(tips)
        sizes = np.stack([tips, others, np.ones(families, np.int64)])
        self.ancestral, self._rows = ancestral, offsets_of(sizes.ravel())
        self._firsts, self._families = self._rows[:-1].reshape(sizes.shape), trees.families.offsets
        self.cells: np.ndarray = np.empty((self._rows[-1 if ancestral else families], width), dtype)
        self.cells[self._rows[2 * families] :] = -1  # a family may have no founder
        self.classes = np.full((families * ancestral, width), -1, np.int16)

    def keep(self, blocks: BlockJob, walks: Rows, records: np.ndarray, founders: np.ndarray) -> None:
        """Copy the sequences that a loop has drawn for some blocks to their places."""
        families, starts, sites = (x[walks] for x in blocks[1:])
        kinds = 2 if self.ancestral else 1  # of nodes, whose records follow one another
        rows = gather_index(self._rows, (families[:, None] + np.arange(kinds) * self._families[-1]).ravel())
        counts = blocks.job.kept[walks]
        paste(self.cells, rows, starts.repeat(counts), sites.repeat(counts), records)
        if self.ancestral:
            paste(self.cells, self._firsts[2, families], starts, sites, founders.clip(-1))
            paste(self.classes, families, starts, sites, np.zeros_like(founders))

    def keep_classes(self, blocks: BlockJob, walks: Rows, _: np.ndarray, classes: np.ndarray) -> None:
        """Copy the rate classes of some blocks to their places."""
        families, sites = blocks.families[walks], blocks.sizes[walks]
        paste(self.classes, families, blocks.starts[walks], sites, classes)

    def reorder(self, order: np.ndarray) -> None:
        """Put the sites in this order."""
        self.cells, self.classes = (x.take(order, axis=1, mode="clip") for x in (self.cells, self.classes))

    def gather(self, sources: Table) -> None:
        """Keep of each family only the sites in its row of `sources`. The last site must be -1 in all."""
        slots = np.full((len(sources.counts), sources.counts.max(initial=1)), self.cells.shape[1] - 1)
        slots[np.arange(slots.shape[1]) < sources.counts[:, None]] = sources["slot"]
        cells, rows = np.empty((len(self.cells), slots.shape[1]), self.cells.dtype), self._rows.tolist()
        for group, (first, stop) in enumerate(pairwise(rows if self.ancestral else rows[: len(slots) + 1])):
            self.cells[first:stop].take(slots[group % len(slots)], axis=1, out=cells[first:stop], mode="clip")
        self.cells, self.classes = cells, np.take_along_axis(self.classes, slots[: len(self.classes)], axis=1)

    def tables(self) -> dict[str, Table]:
        """The tables of the result, each with a row for each replicate. They are views of `cells`."""

        def table(kind: int) -> Table:
            rows = self._rows[kind * self._families[-1] + self._families]
            return Table(rows - rows[0], {"states": self.cells[rows[0] : rows[-1]]})

        if not self.ancestral:
            return {TIPS: table(0)}
        tips, ancestors, founders = map(table, range(3))
        founders.columns["classes"] = self.classes
        return {TIPS: tips, ANCESTORS: ancestors, FOUNDERS: founders}
