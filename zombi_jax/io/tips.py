"""A table with a row for each tip."""

import re
from collections.abc import Container
from os import PathLike
from pathlib import Path

import numpy as np
import pyarrow as pa

from zombi_jax.io.delimited import as_floats, text_rows

_MISSING = {"", "?", "-", "na", "nan", "n/a", "#n/a"}


def is_missing(cell: object) -> bool:
    """Whether a cell stands for a value that is not known."""
    return cell is None or str(cell).lower() in _MISSING


class TipTable:
    """The tips' names are in the column that has the most of them, and the traits in the others.

    Attributes:
        tips: The name in each row.
        columns: The names of the traits. Without a header they are "1", "2" and so on.
    """

    def __init__(self, path: str | PathLike[str], known: Container[str]) -> None:
        table = pa.concat_tables(text_rows(Path(path).expanduser(), row_names=True))
        table = table.select([index for index, cells in enumerate(table.columns) if any(cells.to_pylist())])
        cells = [column.to_pylist() for column in table.columns]
        # R and pandas put row numbers first, under no name. They may look like the names of numbered tips.
        matches = [(sum(cell in known for cell in set(column)), bool(column[0])) for column in cells]
        place = matches.index(max(matches)) if max(matches)[0] else 0
        traits = [
            index for index, column in enumerate(cells) if index > place or (index < place and column[0])
        ]
        if not traits:
            raise ValueError("it needs a column of tip names and a column of values")
        # A first row whose value recurs, or has a decimal mark, is no header but a stray tip.
        first, *others = cells[traits[0]]
        is_value = first in others or re.fullmatch(r"[-+]?\d*[.,]\d+", first)
        has_header = cells[place][0] not in known and not (is_value and cells[place][0])
        self.tips: list[str] = cells[place][has_header:]
        self.columns = [cells[index][0] if has_header else str(i) for i, index in enumerate(traits, 1)]
        self._body = table.select(traits)[has_header:]

    def words(self, column: str) -> list[str]:
        """A trait's cells as text."""
        if self.columns.count(column) != 1:
            raise ValueError(f"it needs one column called {column!r}, but has {str(self.columns)[1:-1]:.300}")
        return self._body.column(self.columns.index(column)).to_pylist()

    def numbers(self, column: str, rows: list[int]) -> np.ndarray:
        """Some of them as numbers. A missing one is NaN."""
        words = self.words(column)
        cells = pa.array([None if is_missing(words[row]) else words[row] for row in rows], pa.string())
        return as_floats(pa.table([cells], [column], metadata=self._body.schema.metadata), 0, repr(column))
