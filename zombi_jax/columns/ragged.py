"""Ragged data: flat columns, in which row `i` owns the entries from `offsets[i]` to `offsets[i + 1]`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


def offsets_of(counts: np.ndarray) -> np.ndarray:
    """The offsets of rows with these numbers of entries."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def gather_index(offsets: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Where the entries of these rows are, in order."""
    counts = offsets[rows + 1] - offsets[rows]
    placed = offsets_of(counts)
    return np.repeat(offsets[rows] - placed[:-1], counts) + np.arange(placed[-1])


def keyed(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Pairs as complex numbers, which sort by row and then by value, and faster than with `lexsort`."""
    keys = rows.astype(np.complex128)
    keys.imag = values
    return keys


def padded(column: np.ndarray, shape: tuple[int, ...], fill: float) -> np.ndarray:
    """A column whose rows have this shape."""
    if column.shape[1:] == shape:
        return column
    widths = [(0, wanted - size) for wanted, size in zip(shape, column.shape[1:], strict=True)]
    return np.pad(column, [(0, 0), *widths], constant_values=fill)


@dataclass(frozen=True)
class Table:
    """Named flat columns that share their offsets, which start at 0."""

    offsets: np.ndarray
    columns: dict[str, np.ndarray]

    @staticmethod
    def of(counts: np.ndarray, columns: dict[str, np.ndarray]) -> "Table":
        """The table whose rows have these numbers of entries."""
        return Table(offsets_of(counts), columns)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    @property
    def counts(self) -> np.ndarray:
        """The number of entries in each row."""
        return np.diff(self.offsets)

    @cached_property
    def rows(self) -> np.ndarray:
        """The row of each entry."""
        return self.spread(np.arange(len(self.offsets) - 1))

    @property
    def places(self) -> np.ndarray:
        """The place of each entry within its row."""
        return np.arange(self.offsets[-1]) - self.spread(self.offsets[:-1])

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Repeat a value of each row over that row's entries."""
        return np.repeat(values, self.counts)

    def take(self, rows: slice | np.ndarray) -> "Table":
        """Some rows. A slice must have a start, a stop and no step, and gives a view."""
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

    def running_sums(self, values: np.ndarray) -> np.ndarray:
        """The sums within each row. They are made by doubling, so their rounding owes nothing to others."""
        sums, ranks = values.copy(), self.places
        for step in 1 << np.arange(int(ranks.max(initial=0)).bit_length()):
            sums[step:] += np.where(ranks[step:] >= step, sums[:-step], 0)
        return sums

    def only(self, kept: np.ndarray) -> "Table":
        """The same rows, with only the entries that a mask keeps."""
        index = np.flatnonzero(kept)
        return Table(
            np.searchsorted(index, self.offsets), {name: x[index] for name, x in self.columns.items()}
        )

    def emptied(self, rows: np.ndarray) -> "Table":
        """The same rows, with no entries in those that a mask picks."""
        return self.only(self.spread(~rows))

    @staticmethod
    def join(tables: "list[Table]") -> "Table":
        """The rows of several tables, end to end."""
        columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0].columns}
        return Table(offsets_of(np.concatenate([table.counts for table in tables])), columns)
