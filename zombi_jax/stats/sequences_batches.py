"""Alignments as padded batches. Sizes are rounded up, so that few shapes are ever compiled."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from zombi_jax.arrays import AlignmentArrays
from zombi_jax.ragged import Table
from zombi_jax.sequences.sequences import Sequences
from zombi_jax.stats.genomes_batches import room_for

_PIECE_ENTRIES = 2**21
_BATCH_CELLS = 2**21
_MOST_ROWS = 1024


class Batch(NamedTuple):
    """The rows `own` of a table of `states`. They are `rows` of the result, and are padded to a `shape`."""

    table: Table
    own: np.ndarray
    rows: np.ndarray
    shape: tuple[int, ...]

    def arrays(self) -> AlignmentArrays:
        is_run = self.own[-1] - self.own[0] < len(self.own)
        table = self.table.take(slice(self.own[0], self.own[-1] + 1) if is_run else self.own)
        cells, counts = table["states"][:, : self.shape[2]], np.zeros(self.shape[0], np.int32)
        states, counts[: len(self.own)] = np.full(self.shape, -1, cells.dtype), table.counts
        states[table.rows, np.arange(len(cells)) - table.offsets[table.rows], : cells.shape[1]] = cells
        return AlignmentArrays(states, counts, np.zeros(self.shape[0], np.int8))


def batches_of(table: Table, sites: np.ndarray, start: int, tips: int, extra: int) -> Iterator[Batch]:
    """The rows that have sequences, each among others of about its size.

    No row has more sequences than `tips`, and each has `extra` results for which there must be room.
    """
    counts, longest = table.counts, room_for(table["states"].shape[1], 4)
    sizes = room_for(sites).clip(max=longest) << 32 | room_for(counts).clip(max=room_for(tips, 8))
    for size in np.unique(sizes[counts > 0]).tolist():
        (length, height), group = divmod(size, 2**32), np.flatnonzero((counts > 0) & (sizes == size))
        shape = min(max(_BATCH_CELLS // ((length + height) * height + extra), 1), _MOST_ROWS), height, length
        for own in np.split(group, range(shape[0], len(group), shape[0])):
            yield Batch(table, own, start + own, shape)


def most_sequences(sequences: Sequences, family: int) -> int:
    """The most that the family has in any row."""
    if not sequences.on_gene_trees:
        return int(sequences.n_sequences.max(initial=0))
    tables = (sequences.tips_of(part, family) for part in sequences.pieces(_PIECE_ENTRIES))
    return max((int(table.counts.max(initial=0)) for table in tables), default=0)


def simulated_batches(sequences: Sequences, family: int, tips: int, extra: int) -> Iterator[Batch]:
    """Those of one family. A stored ensemble is read a part at a time."""
    start = 0
    for part in sequences.pieces(_PIECE_ENTRIES):
        yield from batches_of(sequences.tips_of(part, family), part.columns["sites"], start, tips, extra)
        start += len(part)
