"""Ragged tables, in which each row has its own number of entries.

A row is usually a replicate, and its entries are its nodes or its events. The entries of all rows lie end to
end in flat columns, and row `i` owns those from `offsets[i]` up to `offsets[i + 1]`.

A table may also hold arrays of JAX, as `operations` describes. Its columns then go on past the last offset,
with padding. Only NumPy tables can `join` rows, or `take` them from among several.
"""

from dataclasses import dataclass
from functools import cached_property
from types import ModuleType

import numpy as np
from jaxtyping import Bool, Int, Real, Shaped

from zombi_jax.columns.operations import OUTSIDE, doublings, indices_of, sums_by
from zombi_jax.inputs.traced import assigned, in_jax, namespace


def offsets_of(counts: Int[np.ndarray, " row"]) -> Int[np.ndarray, " row+1"]:
    """The offsets of rows with these numbers of entries."""
    if in_jax(counts):
        return namespace(counts).cumulative_sum(counts, dtype=np.int32, include_initial=True)
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def gather_index(
    offsets: Int[np.ndarray, " row+1"], rows: Int[np.ndarray, " chosen"]
) -> Int[np.ndarray, " entry"]:
    """The indices, in the flat columns, of all the entries of these rows, in order."""
    counts = offsets[rows + 1] - offsets[rows]
    starts = offsets_of(counts)
    return np.repeat(offsets[rows] - starts[:-1], counts) + np.arange(starts[-1])


def padded(column: np.ndarray, shape: tuple[int, ...], fill: float) -> np.ndarray:
    """A column with each of its rows padded with `fill`, at the end of every axis, to this shape."""
    if column.shape[1:] == shape:
        return column
    widths = [(0, wanted - size) for wanted, size in zip(shape, column.shape[1:], strict=True)]
    return np.pad(column, [(0, 0), *widths], constant_values=fill)


@dataclass(frozen=True)
class Table:
    """A ragged table: named flat columns that share one division into rows.

    Attributes:
        offsets: Where each row's entries start, and last the total number of entries. The first is 0.
        columns: The flat arrays by name, each with one value for every entry.
        capacity: The length that the columns have with their padding. Only a table in JAX that has no
            columns needs it.
    """

    offsets: Int[np.ndarray, " row+1"]
    columns: dict[str, Shaped[np.ndarray, "entry ..."]]
    capacity: int | None = None

    @staticmethod
    def of(
        counts: Int[np.ndarray, " row"], columns: dict[str, np.ndarray], capacity: int | None = None
    ) -> "Table":
        """Build a table from the number of entries in each row, and the flat columns."""
        return Table(offsets_of(counts), columns, capacity)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    @property
    def xp(self) -> ModuleType:
        """The module to compute on this table with: `numpy` or `jax.numpy`."""
        return namespace(self.offsets)

    @property
    def size(self) -> int:
        """The length of a column, with any padding."""
        if not in_jax(self.offsets):
            return int(self.offsets[-1])
        return len(next(iter(self.columns.values()))) if self.capacity is None else self.capacity

    @property
    def counts(self) -> Int[np.ndarray, " row"]:
        """The number of entries in each row."""
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def rows(self) -> Int[np.ndarray, " entry"]:
        """The row to which each entry belongs. Padding belongs to one after the last."""
        if not in_jax(self.offsets):
            return self.spread(np.arange(len(self.offsets) - 1))
        if len(self.offsets) == 2:
            return (self.xp.arange(self.size) >= self.offsets[1]).astype(np.int32)
        return sums_by(self.offsets[1:], self.size).cumsum()

    @property
    def places(self) -> Int[np.ndarray, " entry"]:
        """The index of each entry within its own row."""
        return self.xp.arange(self.size, dtype=self.offsets.dtype) - self.spread(self.offsets[:-1])

    def spread(self, values: Shaped[np.ndarray, " row"]) -> Shaped[np.ndarray, " entry"]:
        """Given one value for each row, repeat it for each of that row's entries."""
        if not in_jax(self.offsets):
            return np.repeat(values, self.counts)
        values = self.xp.asarray(values)
        return self.xp.broadcast_to(values, self.size) if len(values) == 1 else values[self.rows]

    def masked(self, values: Shaped[np.ndarray, "entry ..."], fill: float = OUTSIDE) -> np.ndarray:
        """Given a value for each entry, put `fill` in the padding. A NumPy table has none."""
        if not in_jax(self.offsets):
            return values
        return self.xp.where(self.xp.arange(len(values)) < self.offsets[-1], values.T, fill).T

    def take(self, rows: slice | np.ndarray) -> "Table":
        """A table of some of the rows. A slice must have a start, a stop and no step, and gives a view."""
        index: slice | np.ndarray
        if in_jax(self.offsets):
            assert len(self.counts) == len(np.arange(1)[rows]) == 1
            return self
        if isinstance(rows, slice):
            offsets = self.offsets[rows.start : rows.stop + 1]
            index, offsets = slice(offsets[0], offsets[-1]), offsets - offsets[0]
        elif len(self.offsets) == 2:  # copies of the one row
            tiled = {name: np.tile(x, [len(rows)] + [1] * (x.ndim - 1)) for name, x in self.columns.items()}
            return Table.of(self.counts[rows], tiled)
        else:
            index = gather_index(self.offsets, rows)
            offsets = offsets_of(self.offsets[rows + 1] - self.offsets[rows])
        return Table(offsets, {name: column[index] for name, column in self.columns.items()})

    def running_sums(self, values: Real[np.ndarray, " entry"]) -> Real[np.ndarray, " entry"]:
        """The cumulative sums of `values` within each row.

        One `cumsum` over all entries would make a row's rounding depend on the rows before it. So these sums
        are built in steps of 1, 2, 4, ... entries that never cross the start of a row.
        """
        sums, ranks = values.copy(), self.places
        for step in doublings(ranks, len(ranks) - 1):
            earlier = self.xp.where(ranks[step:] >= step, sums[:-step], 0)
            sums = assigned(sums, np.s_[step:], sums[step:] + earlier)
        return sums

    def only(self, kept: Bool[np.ndarray, " entry"]) -> "Table":
        """The same rows, with only the entries for which `kept` is true."""
        index = indices_of(self.masked(kept, False))
        columns = {name: x[index] for name, x in self.columns.items()}
        return Table(self.xp.searchsorted(index, self.offsets), columns, self.capacity)

    def emptied(self, rows: Bool[np.ndarray, " row"]) -> "Table":
        """The same rows, with all entries removed from those for which `rows` is true."""
        return self.only(self.spread(~rows))

    @staticmethod
    def join(tables: "list[Table]") -> "Table":
        """Concatenate the rows of several tables. Entries that are shorter sequences are padded with -1."""
        columns = {}
        for name in tables[0].columns:
            shape = max(table[name].shape[1:] for table in tables)
            columns[name] = np.concatenate([padded(table[name], shape, -1) for table in tables])
        return Table(offsets_of(np.concatenate([table.counts for table in tables])), columns)
