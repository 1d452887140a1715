"""`Pooled`, which takes the place of a part if only sums over its replicates are kept."""

from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from zombi_jax.columns.part import ColumnTypes, Part
from zombi_jax.columns.ragged import Table

_RUNS, _FLAGGED = "runs", "flagged"  # the columns that a stored row has beside those of `Pooled.first`


class Sums(Protocol):
    """What is kept of some replicates. Adding must be exact, so that chunks and shards change nothing."""

    def __add__(self, other: Self) -> Self: ...

    def tables(self) -> dict[str, Table]:
        """The sums as the tables of a part with one row."""


_Sums = TypeVar("_Sums", bound=Sums)


@dataclass(frozen=True)
class Pooled(Generic[_Sums]):
    """Consecutive replicates of which only sums are kept. Add the next ones with `+`.

    Attributes:
        rows: The number of replicates.
        flagged: How many of them a limit stopped. Those are in no sum.
        first: A few columns of the first replicate, by which a stored run is recognised.
    """

    rows: int
    flagged: int
    first: Part
    sums: _Sums

    def __len__(self) -> int:
        return self.rows

    def __add__(self, later: "Pooled[_Sums]") -> "Pooled[_Sums]":
        return Pooled(
            self.rows + later.rows, self.flagged + later.flagged, self.first, self.sums + later.sums
        )

    @property
    def column_types(self) -> ColumnTypes:
        """As in `Part`."""
        return self.first.column_types

    def as_row(self) -> Part:
        """All of it as a part of one row, which is how it is stored."""
        counts = {_RUNS: np.array([self.rows]), _FLAGGED: np.array([self.flagged])}
        return Part(self.first.columns | counts, self.sums.tables())


def split_row(row: Part) -> tuple[int, int, Part]:
    """The `rows`, `flagged` and `first` in a row that `Pooled.as_row` made."""
    first = dict(row.columns)
    return int(first.pop(_RUNS)[0]), int(first.pop(_FLAGGED)[0]), Part(first, {})


def comparable(part: Part | Pooled[_Sums]) -> Part:
    """The rows of a part that do not depend on where it ends."""
    return part.first if isinstance(part, Pooled) else part
