"""Finds a number among ascending keys in compiled code, in a time that hardly grows with their count.

The range of each row of keys is divided into equal cells, and a guide tells the first key in each.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.job import padded_table
from zombi_jax.engine.xla import get

CELLS = 4  # for each key


class SearchIndex(NamedTuple):
    """`keys` and `guide` are shared tables. The rest tells a replicate's row of them."""

    keys: Any
    guide: Any
    scale: Any
    first_cell: Any
    last: Any


def index_of(table: Table, keys: np.ndarray, rows: np.ndarray) -> SearchIndex:
    """The index of keys that are laid out as `table`, for replicates on these rows of it."""
    tops = np.where(table.counts > 0, np.append(keys, 0)[table.offsets[1:] - 1], 0)
    scales = CELLS * table.counts / np.where(tops > 1e-290, tops, np.inf)
    firsts = offsets_of(CELLS * table.counts + 3)
    cells = (keys * table.spread(scales)).astype(np.int64) + table.spread(firsts[:-1])
    guide = offsets_of(np.bincount(cells, minlength=firsts[-1])).astype(np.int32)
    lasts = np.where(table.counts > 0, table.offsets[1:] - 1, -1).astype(np.int32)
    return SearchIndex(
        padded_table(keys), padded_table(guide), scales[rows], firsts.astype(np.int32)[rows], lasts[rows]
    )


def find(index: SearchIndex, value: Array) -> Array:
    """The entry of the row's first key that is at least `value`, or else of its last."""
    cell = index.first_cell + (value * index.scale).astype(jnp.int32)

    def halve(span: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (span[0] + span[1]) >> 1
        is_low = get(index.keys, middle) < value
        return jnp.where(is_low, middle + 1, span[0]), jnp.where(is_low, span[1], middle)

    # One look settles a cell with a single key, without a branch that the processor could mispredict.
    low, high = get(index.guide, cell), get(index.guide, cell + 1)
    low = low + ((low < high) & (get(index.keys, low) < value))
    found, _ = lax.while_loop(
        lambda span: (span[0] < span[1]) & (get(index.keys, span[0]) < value), halve, (low, high)
    )
    return jnp.minimum(found, index.last)
