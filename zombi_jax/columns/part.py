"""Parts: the results of consecutive replicates, as columns.

An ensemble is a list of parts, usually one for each chunk of its run. `Part` holds one in memory.
`PartSource` is what it has in common with a part on disk, and `View` and `Widened` present another part in a
changed form.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np

from zombi_jax.columns.ragged import Table, padded

PARAMETER = "parameter:"  # starts the name of a column that holds a parameter
ColumnTypes = dict[str, str]  # by column, its dtype and the shape of one row, in words


class PartSource(Protocol):
    """A part that may be in memory or on disk. Its length is its number of replicates."""

    def __len__(self) -> int: ...

    @property
    def nbytes(self) -> int: ...

    def names(self) -> list[str]:
        """The names of the columns with one value per replicate."""

    def read(self, names: list[str]) -> dict[str, np.ndarray]:
        """Read some of the columns with one value per replicate, without the tables."""

    def take(self, rows: slice | np.ndarray) -> "Part":
        """Read some replicates, given as a slice with a start and a stop, or as row numbers.

        For a part on disk, the row numbers must not descend.
        """


def _weight(table: Table) -> int:
    """What one entry of this table counts for in the size of a part: 1, or more if it is a whole sequence."""
    return 1 + sum(math.prod(column.shape[1:]) for column in table.columns.values()) // 64


@dataclass(frozen=True)
class Part:
    """The results of some replicates, in memory.

    Attributes:
        columns: Arrays with one value for each replicate, such as its id and its status.
        tables: Ragged tables with any number of entries for each replicate, such as its nodes.
    """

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
    def column_types(self) -> ColumnTypes:
        """The dtype and the row shape of each column, on which all parts of one result must agree."""
        return {name: f"{x.dtype.name} of shape {x.shape[1:]}" for name, x in self.columns.items()}

    def pieces(self, entries: int) -> Iterator["Part"]:
        """Split the part into smaller ones, each with about this many rows and table entries in all.

        A replicate is never split.
        """
        sizes = sum((x.offsets * _weight(x) for x in self.tables.values()), np.arange(len(self) + 1))
        starts = np.searchsorted(sizes, np.arange(0, max(sizes[-1], 1), entries), side="right") - 1
        # A row that is larger than a piece is alone in one.
        starts = np.union1d(starts, np.flatnonzero(np.diff(sizes)[:-1] > entries) + 1)
        return (self.take(slice(start, stop)) for start, stop in pairwise([*starts.tolist(), len(self)]))

    @staticmethod
    def join(parts: "list[Part]") -> "Part":
        """Concatenate the replicates of several parts."""
        if len(parts) == 1:
            return parts[0]
        columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns}
        tables = {name: Table.join([part.tables[name] for part in parts]) for name in parts[0].tables}
        return Part(columns, tables)


@dataclass(frozen=True)
class View:
    """Another part, `source`, without the columns and tables whose names are `hidden`."""

    source: PartSource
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
    """A view in which table entries that are arrays, such as sequences, are padded with -1 up to `width`."""

    width: int

    def _wide(self, column: np.ndarray) -> np.ndarray:
        return padded(column, max(column.shape[1:], (self.width,)), -1) if column.ndim > 1 else column

    def take(self, rows: slice | np.ndarray) -> Part:
        part = super().take(rows)
        for name, table in part.tables.items():
            part.tables[name] = Table(table.offsets, {k: self._wide(x) for k, x in table.columns.items()})
        return part


def whole(source: PartSource) -> Part:
    """Read all the replicates of a part into memory."""
    return source.take(slice(0, len(source)))
