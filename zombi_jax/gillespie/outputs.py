"""From the log of some replicates to states on a grid, occupation times and transition counts."""

import numpy as np
from scipy import sparse

from zombi_jax.ragged import Table

_DENSE_RATIO = 8


def tally(offsets: np.ndarray, keys: np.ndarray, weights: np.ndarray) -> Table:
    """For each row, its different keys in order as `key`, and the positive sums of their weights as `sum`."""
    rows, low = len(offsets) - 1, int(keys.min(initial=0))
    width, keys = int(keys.max(initial=0)) - low + 1, keys - low if low else keys
    if rows * width <= _DENSE_RATIO * len(keys):
        cells = np.repeat(np.arange(rows) * width, np.diff(offsets)) + keys
        sums = np.bincount(cells, weights, rows * width)
        used = np.flatnonzero(sums != 0)
        offsets, sums = np.searchsorted(used, np.arange(rows + 1) * width), sums[used]
        keys = used - np.repeat(np.arange(rows) * width, np.diff(offsets))
    else:
        matrix = sparse.csr_array((weights, keys, offsets), (rows, width), np.float64, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        offsets, keys, sums = matrix.indptr.astype(np.int64), matrix.indices, matrix.data
    return Table(offsets, {"key": np.add(keys, low, dtype=np.int64), "sum": sums})


def starts_of(offsets: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """When each interval starts, given when each ends."""
    starts = np.roll(ends, 1)
    starts[offsets[:-1][np.diff(offsets) > 0]] = 0
    return starts


def following(offsets: np.ndarray, states: np.ndarray, final: np.ndarray) -> np.ndarray:
    """The state after each interval."""
    after, filled = np.roll(states, -1, axis=0), np.diff(offsets) > 0
    after[offsets[1:][filled] - 1] = final[filled]
    return after


def moves_of(offsets: np.ndarray, states: np.ndarray, final: np.ndarray, size: int) -> Table:
    """How often each replicate went from one state to another, under the key `source * size + target`."""
    after = following(offsets, states, final)
    return tally(offsets, states.astype(np.int64) * size + after, (after != states).astype(np.float64))


def on_grid(offsets: np.ndarray, ends: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """By replicate and time: the first interval that ends later, or `len(ends) + row` if none does."""
    rows, width = len(offsets) - 1, len(grid) + 1
    cells = np.repeat(np.arange(rows) * width, np.diff(offsets)) + np.searchsorted(grid, ends)
    index = (
        offsets[:-1, None]
        + np.bincount(cells, minlength=rows * width).reshape(rows, width).cumsum(axis=1)[:, :-1]
    )
    return np.where(index < offsets[1:, None], index, len(ends) + np.arange(rows)[:, None])
