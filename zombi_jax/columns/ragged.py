"""Ragged tables, in which each row has its own number of entries.

A row is usually a replicate, and its entries are its nodes or its events. The entries of all rows lie end to
end in flat columns, and row `i` owns those from `offsets[i]` up to `offsets[i + 1]`.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Complex, Int, Real, Shaped


def offsets_of(counts: Int[np.ndarray, " row"]) -> Int[np.ndarray, " row+1"]:
    """The offsets of rows with these numbers of entries."""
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


def row_sort_keys(
    rows: Int[np.ndarray, " entry"], values: Real[np.ndarray, " entry"]
) -> Complex[np.ndarray, " entry"]:
    """Sort keys that order entries by row and then by value.

    They are complex numbers, which NumPy sorts and searches in that order, and faster than with `lexsort`.
    """
    keys = rows.astype(np.complex128)
    keys.imag = values
    return keys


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
    """

    offsets: Int[np.ndarray, " row+1"]
    columns: dict[str, Shaped[np.ndarray, "entry ..."]]

    @staticmethod
    def of(counts: Int[np.ndarray, " row"], columns: dict[str, np.ndarray]) -> "Table":
        """Build a table from the number of entries in each row, and the flat columns."""
        return Table(offsets_of(counts), columns)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    @property
    def counts(self) -> Int[np.ndarray, " row"]:
        """The number of entries in each row."""
        return np.diff(self.offsets)

    @cached_property
    def rows(self) -> Int[np.ndarray, " entry"]:
        """The row to which each entry belongs."""
        return self.spread(np.arange(len(self.offsets) - 1))

    @property
    def places(self) -> Int[np.ndarray, " entry"]:
        """The index of each entry within its own row."""
        return np.arange(self.offsets[-1]) - self.spread(self.offsets[:-1])

    def spread(self, values: Shaped[np.ndarray, " row"]) -> Shaped[np.ndarray, " entry"]:
        """Given one value for each row, repeat it for each of that row's entries."""
        return np.repeat(values, self.counts)

    def take(self, rows: slice | np.ndarray) -> "Table":
        """A table of some of the rows. A slice must have a start, a stop and no step, and gives a view."""
        index: slice | np.ndarray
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
        for step in 1 << np.arange(int(ranks.max(initial=0)).bit_length()):
            sums[step:] += np.where(ranks[step:] >= step, sums[:-step], 0)
        return sums

    def only(self, kept: Bool[np.ndarray, " entry"]) -> "Table":
        """The same rows, with only the entries for which `kept` is true."""
        index = np.flatnonzero(kept)
        return Table(
            np.searchsorted(index, self.offsets), {name: x[index] for name, x in self.columns.items()}
        )

    def emptied(self, rows: Bool[np.ndarray, " row"]) -> "Table":
        """The same rows, with all entries removed from those for which `rows` is true."""
        return self.only(self.spread(~rows))

    @staticmethod
    def join(tables: "list[Table]") -> "Table":
        """Concatenate the rows of several tables."""
        columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0].columns}
        return Table(offsets_of(np.concatenate([table.counts for table in tables])), columns)
