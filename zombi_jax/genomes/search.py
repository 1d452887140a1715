"""A search among ascending keys for compiled code, whose time hardly grows with the number of keys.

This is the guide table method. The range of the keys is divided into equal cells, and the *guide* lists the
first key in each cell, so that only the keys of one cell are searched.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from zombi_jax.columns.operations import sums_by
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.aliases import AnyArray, BoolScalar
from zombi_jax.engine.job import padded_table
from zombi_jax.engine.xla import get, without_open_loops

CELLS = 4  # cells of the guide for each key
_FAN = 4  # each of the two rounds of a search without an open loop divides its keys into so many parts


class SearchIndex(NamedTuple):
    """Ascending keys and their guide. Each tree has its own run of both tables, which the replicates share.

    Attributes:
        keys: The keys of all trees, end to end.
        guide: For each cell, the index of the first key in it or after it.
        scale: The number of cells in one unit of the replicate's keys.
        first_cell: Where the replicate's cells begin in `guide`.
        last: The index of the replicate's last key.
    """

    keys: Float[AnyArray, " key"]
    guide: Int[AnyArray, " cell"]
    scale: Float[AnyArray, ""]
    first_cell: Int[AnyArray, ""]
    last: Int[AnyArray, ""]


def index_of(
    table: Table, keys: Float[np.ndarray, " key"], rows: Int[np.ndarray, " replicate"]
) -> SearchIndex:
    """Index some keys, one for each entry of `table`, for replicates that use these `rows` of it."""
    xp, counts = table.xp, table.counts
    tops = xp.where(counts > 0, xp.append(keys, 0)[table.offsets[1:] - 1], 0)
    scales = CELLS * counts / xp.where(tops > 1e-290, tops, np.inf)
    firsts = offsets_of(CELLS * counts + 3).astype(np.int32)
    cells = table.masked((keys * table.spread(scales)).astype(np.int32) + table.spread(firsts[:-1]))
    guide = offsets_of(sums_by(cells, CELLS * table.size + 3 * len(counts))).astype(np.int32)
    lasts = xp.where(counts > 0, table.offsets[1:] - 1, -1).astype(np.int32)
    tables = padded_table(table.masked(keys, 0)), padded_table(guide)
    return SearchIndex(*tables, scales[rows], firsts[rows], lasts[rows])


def find(index: SearchIndex, value: Float[Array, ""]) -> tuple[Int[Array, ""], BoolScalar | bool]:
    """The index of the replicate's first key that is at least `value`, or of its last if there is none.

    The second result is whether it was found. Traced `without_open_loops`, the search gives up after the
    first `_FAN**2` keys of a cell. Only a crowd of very short branches puts so many there.
    """
    cell = index.first_cell + jnp.maximum((value * index.scale).astype(jnp.int32), 0)

    def halve(span: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (span[0] + span[1]) >> 1
        is_low = get(index.keys, middle) < value
        return jnp.where(is_low, middle + 1, span[0]), jnp.where(is_low, span[1], middle)

    low, high = get(index.guide, cell), get(index.guide, cell + 1)
    if without_open_loops.value:

        def passed(probes: range) -> Array:
            """How many of the keys at these distances from `low` are below the value."""
            is_below = ((low + at < high) & (get(index.keys, low + at) < value) for at in probes)
            return sum(is_below, jnp.int32(0))

        jumps = passed(range(_FAN - 1, _FAN**2, _FAN))
        low += _FAN * jumps
        return jnp.minimum(low + passed(range(_FAN - 1)), index.last), jumps < _FAN
    # One comparison settles a cell with a single key, without a branch that the processor could mispredict.
    low = low + ((low < high) & (get(index.keys, low) < value))
    found, _ = lax.while_loop(
        lambda span: (span[0] < span[1]) & (get(index.keys, span[0]) < value), halve, (low, high)
    )
    return jnp.minimum(found, index.last), True
