"""From the log of some replicates to states on a grid, occupation times and transition counts."""

import numpy as np
from scipy import sparse

from zombi_jax.columns.ragged import Table

_SPARSEST = 8  # possible keys for each entry, up to which it is quicker to keep a sum for each than to sort
_FEW_PAIRS = 2**19


def _matrix(offsets: np.ndarray, columns: np.ndarray, values: np.ndarray, width: int) -> sparse.csr_array:
    index = sparse.get_index_dtype(maxval=max(width, len(columns)))
    entries = values, columns.astype(index, copy=False), offsets.astype(index)
    return sparse.csr_array(entries, (len(offsets) - 1, width), np.float64)


def _table(matrix: sparse.csr_array, keys: np.ndarray) -> Table:
    return Table(
        matrix.indptr.astype(np.int64), {"key": keys.astype(np.int64, copy=False), "sum": matrix.data}
    )


def tally(offsets: np.ndarray, keys: np.ndarray, weights: np.ndarray) -> Table:
    """For each row, its different keys as `key`, unsorted, and their positive total weights as `sum`."""
    low, high = (int(keys.min()), int(keys.max())) if len(keys) else (0, 0)
    if high - low <= _SPARSEST * len(keys):
        distinct, keys = np.arange(low, high + 1), np.subtract(keys, low, dtype=np.int64) if low else keys
    else:
        distinct, keys = np.unique(keys, return_inverse=True)
    width = len(distinct)
    # A product adds in the order of the entries. The rounding of `sum_duplicates` depends on its sort.
    identity = _matrix(np.arange(width + 1), np.arange(width), np.ones(width), width)
    sums = _matrix(offsets, keys, weights, width) @ identity
    is_range = width == high + 1 - low
    return _table(sums, np.add(sums.indices, low, dtype=np.int64) if is_range else distinct[sums.indices])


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
    keys, moved = (
        np.multiply(states, size, dtype=sparse.get_index_dtype(maxval=size**2)) + after,
        after != states,
    )
    if size * size <= _FEW_PAIRS:
        return tally(offsets, keys, moved)
    counts = _matrix(offsets, keys, moved, size * size)
    counts.sum_duplicates()
    counts.eliminate_zeros()
    return _table(counts, counts.indices)


def on_grid(offsets: np.ndarray, ends: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """By replicate and time: the first interval that ends later, or `len(ends) + row` if none does."""
    rows, width = len(offsets) - 1, len(grid) + 1
    cells = np.repeat(np.arange(rows) * width, np.diff(offsets)) + np.searchsorted(grid, ends)
    index = (
        offsets[:-1, None]
        + np.bincount(cells, minlength=rows * width).reshape(rows, width).cumsum(axis=1)[:, :-1]
    )
    return np.where(index < offsets[1:, None], index, len(ends) + np.arange(rows)[:, None])
