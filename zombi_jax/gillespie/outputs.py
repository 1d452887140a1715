"""Turns a log of intervals into states on a grid of times, occupation times and counts of transitions.

An interval is a span of time in one state. The intervals of many replicates lie end to end in flat arrays,
and replicate `i` has those from `offsets[i]` to `offsets[i + 1]`.
"""

from typing import TypeAlias

import jax
import numpy as np
from jax import lax
from jaxtyping import Float, Int, PyTree, Shaped
from scipy import sparse

from zombi_jax.columns.operations import assigned_where, sums_by
from zombi_jax.columns.ragged import Table
from zombi_jax.inputs.traced import in_jax, namespace

_Offsets: TypeAlias = Int[np.ndarray, " boundary"]
_Times: TypeAlias = Float[np.ndarray, " interval"]

_SPARSEST = 8  # with at most so many possible keys per entry, a sum for each key is quicker than a sort
_FEW_PAIRS = 2**19  # of states, up to which transitions too are counted without a sort


def _matrix(offsets: np.ndarray, columns: np.ndarray, values: np.ndarray, width: int) -> sparse.csr_array:
    index = sparse.get_index_dtype(maxval=max(width, len(columns)))
    entries = values, columns.astype(index, copy=False), offsets.astype(index)
    return sparse.csr_array(entries, (len(offsets) - 1, width), np.float64)


def _table(matrix: sparse.csr_array, keys: np.ndarray) -> Table:
    return Table(
        matrix.indptr.astype(np.int64), {"key": keys.astype(np.int64, copy=False), "sum": matrix.data}
    )


@jax.jit
def _sorted_tally(
    offsets: _Offsets, keys: np.ndarray, weights: np.ndarray
) -> tuple[_Offsets, dict[str, np.ndarray]]:
    """The offsets and the columns of `tally`, for arrays of JAX. They are padded to the same length."""
    entries = Table(offsets, {}, len(keys))
    columns: PyTree = entries.rows, keys.astype(np.int64), entries.masked(weights.astype(np.float64), 0)
    rows, keys, weights = lax.sort(columns, num_keys=2)
    is_first = (entries.xp.diff(rows, prepend=-1) != 0) | (entries.xp.diff(keys, prepend=-1) != 0)
    run = is_first.cumsum(dtype=np.int32) - 1
    totals = sums_by(run, len(run), weights)[run]
    table = Table(offsets, {"key": keys, "sum": totals}).only(is_first & (totals > 0))
    return table.offsets, table.columns


def tally(
    offsets: _Offsets, keys: Int[np.ndarray, " interval"], weights: Shaped[np.ndarray, " interval"]
) -> Table:
    """Add up the weights by replicate and key.

    For each replicate, the table has the keys whose total is positive in `key`, unsorted, and those totals in
    `sum`.
    """
    if in_jax(offsets):
        return Table(*_sorted_tally(offsets, keys, weights))
    low, high = (int(keys.min()), int(keys.max())) if len(keys) else (0, 0)
    if high - low <= _SPARSEST * len(keys):
        distinct, keys = np.arange(low, high + 1), np.subtract(keys, low, dtype=np.int64) if low else keys
    else:
        distinct, keys = np.unique(keys, return_inverse=True)
    width = len(distinct)
    # Multiplying by the identity adds up equal keys in the order of the entries. `sum_duplicates` would sort
    # them first, and its rounding would depend on that sort.
    identity = _matrix(np.arange(width + 1), np.arange(width), np.ones(width), width)
    sums = _matrix(offsets, keys, weights, width) @ identity
    is_range = width == high + 1 - low
    return _table(sums, np.add(sums.indices, low, dtype=np.int64) if is_range else distinct[sums.indices])


def starts_of(offsets: _Offsets, ends: _Times) -> _Times:
    """When each interval starts, given when each ends."""
    starts = np.roll(ends, 1)
    starts[offsets[:-1][np.diff(offsets) > 0]] = 0
    return starts


def following(
    offsets: _Offsets, states: Shaped[np.ndarray, "interval ..."], final: Shaped[np.ndarray, "replicate ..."]
) -> Shaped[np.ndarray, "interval ..."]:
    """The state after each interval: that of the next, or the replicate's `final` state after its last."""
    after = namespace(states).roll(states, -1, axis=0)
    return assigned_where(after, offsets[1:] - 1, final, offsets[1:] > offsets[:-1])


def moves_of(
    offsets: _Offsets, states: Int[np.ndarray, " interval"], final: Int[np.ndarray, " replicate"], size: int
) -> Table:
    """How often each replicate went from one state to another, under the key `source * size + target`."""
    after = following(offsets, states, final)
    keys, moved = states.astype(sparse.get_index_dtype(maxval=size**2)) * size + after, after != states
    if size * size <= _FEW_PAIRS or in_jax(offsets):
        return tally(offsets, keys, moved)
    counts = _matrix(offsets, keys, moved, size * size)
    counts.sum_duplicates()
    counts.eliminate_zeros()
    return _table(counts, counts.indices)


def on_grid(
    offsets: _Offsets, ends: _Times, grid: Float[np.ndarray, " time"]
) -> Int[np.ndarray, "replicate time"]:
    """The index of the interval that holds each time of the grid, which is the first to end after it.

    Where none does, the index is `len(ends)` plus the replicate's row. It then picks the final state, if the
    caller has appended the final states to those of the intervals.
    """
    rows, width = len(offsets) - 1, len(grid) + 1
    cells = np.repeat(np.arange(rows) * width, np.diff(offsets)) + np.searchsorted(grid, ends)
    index = (
        offsets[:-1, None]
        + np.bincount(cells, minlength=rows * width).reshape(rows, width).cumsum(axis=1)[:, :-1]
    )
    return np.where(index < offsets[1:, None], index, len(ends) + np.arange(rows)[:, None])
