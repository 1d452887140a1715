"""Cells as the rows of a report."""

from collections.abc import Callable

import numpy as np

from zombi_jax.validate.findings import Comparison
from zombi_jax.validate.scores import Cells

_MOST_ROWS, _FURTHEST = 300, 20


def compare(cells: Cells, label: Callable[..., str], keep_all: bool = False) -> list[Comparison]:
    """A row for each cell that has data, or the most telling of many. `label` gets the cell's index."""
    flat = Cells(*(np.ravel(array) for array in cells))
    p_values, errors = flat.p_values(), np.sqrt(np.maximum(flat.variance, 0))
    rows = np.flatnonzero((flat.variance > 0) | (flat.observed != flat.expected) | keep_all)
    if len(rows) > _MOST_ROWS and not keep_all:
        precise = np.argsort(-errors, kind="stable")[: _MOST_ROWS - _FURTHEST]
        rows = np.union1d(precise, np.argsort(p_values, kind="stable")[:_FURTHEST])
    with np.errstate(divide="ignore"):
        numbers = np.stack([flat.observed, flat.expected, errors, p_values, 1 / errors], axis=1)
    shape = np.shape(cells.observed)
    return [Comparison(label(*np.unravel_index(row, shape)), *numbers[row].tolist()) for row in rows]


def rule(label: str, broken: float, allowed: float = 0) -> Comparison:
    """A rule that must hold exactly."""
    return Comparison(label, float(broken), 0.0, np.nan, float(broken <= allowed), np.nan)
