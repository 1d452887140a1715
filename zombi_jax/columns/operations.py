"""The few array operations that NumPy and JAX spell differently, so that code on tables is written once.

The ordinary calls run that code on NumPy arrays, which hold many replicates and have just the length that
they need. `pure` has JAX trace the same code for one replicate. There every array has a fixed length, and its
last entries are *padding*, whose values mean nothing. Padding in a list of indices is `OUTSIDE`: reading
there gives some other entry, and writing there does nothing.

Such code is annotated with `np.ndarray`, for which an array of JAX may stand.
"""

import sys
from types import ModuleType

import numpy as np
from jaxtyping import Bool, Complex, Int, Real, Shaped

from zombi_jax.inputs.traced import assigned, in_jax, namespace

OUTSIDE = 2**30  # an index past the end of every array with padding


def _lax() -> ModuleType:
    """`jax.lax`, for arrays that are JAX's. A program that has none need not import JAX."""
    return sys.modules["jax.lax"]


def compressed(
    values: Shaped[np.ndarray, "entry ..."], mask: Bool[np.ndarray, " entry"], fill: float = OUTSIDE
) -> Shaped[np.ndarray, "kept ..."]:
    """`values[mask]`. In JAX it is padded with `fill` to the length of `values`."""
    if not in_jax(values, mask):
        return values.compress(mask, axis=0)
    xp = namespace(values, mask)
    places = xp.where(mask, xp.cumsum(mask, dtype=np.int32) - 1, OUTSIDE)
    return assigned(xp.full_like(values, fill), places, values)


def indices_of(mask: Bool[np.ndarray, " entry"]) -> Int[np.ndarray, " chosen"]:
    """The indices at which the mask is true. In JAX they are padded with `OUTSIDE`."""
    return compressed(np.arange(len(mask), dtype=np.int32), mask) if in_jax(mask) else np.flatnonzero(mask)


def assigned_where(
    table: np.ndarray,
    index: Int[np.ndarray, " entry"],
    values: np.ndarray | float,
    mask: Bool[np.ndarray, " entry"],
) -> np.ndarray:
    """Do `table[index] = values` for the entries in the mask. A NumPy table is changed in place."""
    if in_jax(table, index, values, mask):
        return assigned(table, namespace(table, index, values, mask).where(mask, index, OUTSIDE), values)
    chosen = np.flatnonzero(mask)
    return assigned(table, index.take(chosen), np.take(values, chosen, axis=0) if np.ndim(values) else values)


def added(
    table: np.ndarray, index: Int[np.ndarray, " entry"], values: Real[np.ndarray, " entry"]
) -> np.ndarray:
    """Add each value to the table at its index, which may repeat. A NumPy table is changed in place."""
    if in_jax(table, index, values):
        return namespace(table, index, values).asarray(table).at[index].add(values)
    np.add.at(table, index, values)
    return table


def sums_by(
    groups: Int[np.ndarray, " entry"], size: int, values: Real[np.ndarray, " entry"] | None = None
) -> Real[np.ndarray, " size"]:
    """The sum of the values in each of `size` groups, as floats, or without values the number of entries."""
    if not in_jax(groups, values):
        return np.bincount(groups, values, size)
    sums = namespace(groups, values).zeros(size, np.int32 if values is None else np.float64)
    return sums.at[groups].add(1 if values is None else values)


def maxima_by(
    groups: Int[np.ndarray, " entry"], size: int, values: Real[np.ndarray, "entry ..."], least: float
) -> Real[np.ndarray, "size ..."]:
    """The largest of the values in each of `size` groups, or `least` if that is larger."""
    maxima = namespace(groups, values).full((size, *values.shape[1:]), least, values.dtype)
    if in_jax(groups, values):
        return maxima.at[groups].max(values)
    np.maximum.at(maxima, groups, values)
    return maxima


def running_max(values: Real[np.ndarray, " entry"]) -> Real[np.ndarray, " entry"]:
    """The largest value up to and including each entry."""
    return _lax().cummax(values) if in_jax(values) else np.maximum.accumulate(values)


def row_sort_keys(
    rows: Int[np.ndarray, " entry"], values: Real[np.ndarray, " entry"]
) -> Complex[np.ndarray, " entry"]:
    """Keys that order entries by row and then by value, for `order_of` and `searchsorted`.

    They are complex numbers, which both libraries compare in that order, and NumPy faster than with
    `lexsort`.
    """
    if in_jax(rows, values):
        return _lax().complex(rows.astype(np.float64), values.astype(np.float64))
    keys = rows.astype(np.complex128)
    keys.imag = values
    return keys


def order_of(keys: Shaped[np.ndarray, " entry"]) -> Int[np.ndarray, " entry"]:
    """The indices that sort the keys. Equal keys stay in their order."""
    xp = namespace(keys)
    if not in_jax(keys) or keys.dtype != np.int32:
        return xp.argsort(keys, stable=True)
    # XLA sorts one array several times faster than two, so each key is packed with its index.
    return xp.sort(keys.astype(np.int64) << 32 | xp.arange(len(keys)), stable=False).astype(np.int32)


def followed(following: Int[np.ndarray, " entry"]) -> Int[np.ndarray, " entry"]:
    """The entries of a linked list in its order, from entry 0. The list must be one ring of all entries."""
    size = len(following)
    if in_jax(following):
        # Each round doubles both the part of the list that is known and the length of the links.
        xp, order = namespace(following), np.zeros(1, following.dtype)
        while len(order) < size:
            order, following = xp.append(order, following[order]), following[following]
        return xp.asarray(order[:size])
    if not size:
        return following
    from scipy.sparse import csgraph, csr_array

    # SciPy's graph search follows the list in compiled code.
    path = csr_array((np.ones(size), following, np.arange(size + 1, dtype=np.int32)), shape=(size, size))
    return csgraph.breadth_first_order(path, 0, return_predecessors=False)


def doublings(lengths: Int[np.ndarray, " entry"], most: int) -> list[int]:
    """The powers of two up to the largest of some lengths or, in JAX, up to `most`, which bounds them."""
    return [
        1 << power for power in range(int(most if in_jax(lengths) else lengths.max(initial=0)).bit_length())
    ]


def range_sums(
    values: Real[np.ndarray, " entry"], first: Int[np.ndarray, " range"], count: Int[np.ndarray, " range"]
) -> Real[np.ndarray, " range"]:
    """The sum of `count` values from each index in `first`.

    A difference of cumulative sums would lose small values that follow large ones. So each range is made up
    of blocks of 1, 2, 4, ... values.
    """
    xp = namespace(values, first, count)
    sums = xp.zeros(len(first))
    for size in doublings(count, len(values)):
        values = values[: -size // 2] + values[size // 2 :] if size > 1 else values
        sums += xp.where(count & size, xp.take(values, first + (count & size - 1), mode="clip"), 0)
    return sums
