"""A part: the results of some consecutive rows of an ensemble."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np

from zombi_jax.columns.ragged import Table, padded

PARAMETER = "parameter:"  # starts the name of a column that holds a parameter
ColumnTypes = dict[str, str]


class Source(Protocol):
    """A part, in memory or on disk."""

    def __len__(self) -> int: ...

    @property
    def nbytes(self) -> int: ...

    def names(self) -> list[str]:
        """The names of the columns with one value per replicate."""

    def read(self, names: list[str]) -> dict[str, np.ndarray]:
        """Some of those columns."""

    def take(self, rows: slice | np.ndarray) -> "Part":
        """Some rows: a slice with a start and a stop, or their numbers. On disk these must not descend."""


def _weight(table: Table) -> int:
    """How many entries one of its own counts for, which is more than one if it is a whole sequence."""
    return 1 + sum(math.prod(column.shape[1:]) for column in table.columns.values()) // 64


@dataclass(frozen=True)
class Part:
    """`columns` have one value per replicate, and `tables` any number of entries for each."""

    columns: dict[str, np.ndarray]
    tables: dict[str, Table]

    def __len__(self) -> int:
        return len(self.columns["replicate"])

    def names(self) -> list[str]:
        return list(self.columns)

    def read(self, names: list[str]) -> dict[str, np.ndarray]:
        return {name: self.columns[name] for name in names}

    def take(self, rows: slice | np.ndarray) -> "Part":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Part(columns, {name: table.take(rows) for name, table in self.tables.items()})

    @property
    def nbytes(self) -> int:
        ragged = [
            array for table in self.tables.values() for array in (table.offsets, *table.columns.values())
        ]
        return sum(array.nbytes for array in (*self.columns.values(), *ragged))

    @property
    def form(self) -> ColumnTypes:
        """What a row of each column is."""
        return {name: f"{x.dtype.name} of shape {x.shape[1:]}" for name, x in self.columns.items()}

    def pieces(self, entries: int) -> Iterator["Part"]:
        """Cut it into pieces of about this many rows and table entries. No row is split."""
        sizes = sum((x.offsets * _weight(x) for x in self.tables.values()), np.arange(len(self) + 1))
        starts = np.searchsorted(sizes, np.arange(0, max(sizes[-1], 1), entries), side="right") - 1
        # A row that is larger than a piece is alone in one.
        starts = np.union1d(starts, np.flatnonzero(np.diff(sizes)[:-1] > entries) + 1)
        return (self.take(slice(start, stop)) for start, stop in pairwise([*starts.tolist(), len(self)]))

    @staticmethod
    def join(parts: "list[Part]") -> "Part":
        """The rows of several parts, end to end."""
        if len(parts) == 1:
            return parts[0]
        columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns}
        tables = {name: Table.join([part.tables[name] for part in parts]) for name in parts[0].tables}
        return Part(columns, tables)


@dataclass(frozen=True)
class View:
    """A part without the columns and tables that are `hidden`."""

    source: Source
    hidden: frozenset[str]

    def __len__(self) -> int:
        return len(self.source)

    @property
    def nbytes(self) -> int:
        return self.source.nbytes

    def names(self) -> list[str]:
        return [name for name in self.source.names() if name not in self.hidden]

    def read(self, names: list[str]) -> dict[str, np.ndarray]:
        return self.source.read(names)

    def take(self, rows: slice | np.ndarray) -> Part:
        part = self.source.take(rows)
        columns = {name: x for name, x in part.columns.items() if name not in self.hidden}
        return Part(columns, {name: x for name, x in part.tables.items() if name not in self.hidden})


@dataclass(frozen=True)
class Widened(View):
    """A part whose entries, where they are arrays, are padded with -1 to one `width`."""

    width: int

    def _wide(self, column: np.ndarray) -> np.ndarray:
        return padded(column, (self.width,), -1) if column.ndim > 1 else column

    def take(self, rows: slice | np.ndarray) -> Part:
        part = super().take(rows)
        for name, table in part.tables.items():
            part.tables[name] = Table(table.offsets, {k: self._wide(x) for k, x in table.columns.items()})
        return part


def whole(source: Source) -> Part:
    """All the rows of a part, in memory."""
    return source.take(slice(0, len(source)))
