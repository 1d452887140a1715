"""Reads a user's table of trait values, with a row for each tip of a tree."""

import re
from collections.abc import Collection

import numpy as np

from zombi_jax.inputs.labels import match_names, some_names
from zombi_jax.io.tables import read_table

_MISSING = {"", "?", "-", "na", "nan", "n/a", "#n/a", "<na>"}


def is_missing(cell: object) -> bool:
    """Whether a cell stands for a value that is not known."""
    return cell is None or str(cell).lower() in _MISSING


class TipTable:
    """A table of tips and their traits. The column with the most `known` tip names is that of the tips.

    Args:
        source: A file or a data frame.
        known: The names of the tree's tips.

    Attributes:
        tips: The name in each row.
        columns: The names of the traits. Without a header they are "1", "2" and so on.
    """

    def __init__(self, source: object, known: Collection[str]) -> None:
        table = read_table(source)
        titles = table.header
        cells = [{title, *table.words(index)} for index, title in enumerate(titles)]
        # R and pandas put row numbers first, under no name. They may look like the names of numbered tips.
        matches = [
            (len(set(match_names(column, known)) - {-1}), bool(title))
            for title, column in zip(titles, cells, strict=True)
        ]
        place = matches.index(max(matches)) if max(matches)[0] else 0
        traits = [index for index, title in enumerate(titles) if index > place or (index < place and title)]
        if not traits:
            raise ValueError("it needs a column of tip names and a column of values")
        # A first row whose value recurs, or has a decimal mark, is no header but a stray tip.
        is_value = titles[traits[0]] in table.words(traits[0]) or re.fullmatch(
            r"[-+]?\d*[.,]\d+", titles[traits[0]]
        )
        if table.delimiter and (match_names([titles[place]], known) != [-1] or (is_value and titles[place])):
            table = table.without_header()
        self.tips = table.words(place)
        self.columns = [table.header[index] or str(number) for number, index in enumerate(traits, 1)]
        self._table, self._places = table, traits

    def _index(self, column: str) -> int:
        (place,) = match_names([column], self.columns)
        if place < 0 or self.columns.count(self.columns[place]) > 1:
            raise ValueError(f"it needs one column called {column!r}, but has {some_names(self.columns)}")
        return self._places[place]

    def words(self, column: str, rows: list[int]) -> list[str]:
        """The cells of one trait in some rows, as text."""
        return self._table.take(rows).words(self._index(column))

    def numbers(self, column: str, rows: list[int]) -> np.ndarray:
        """The cells of one trait in some rows, as numbers. A missing one is NaN."""
        gaps = np.array([is_missing(word) for word in self.words(column, rows)])
        names = [self.tips[row] for row in rows]
        return self._table.take(rows).numbers(self._index(column), repr(column), names, gaps)
