"""The tables that independent gene families read, for one tree in fixed shapes.

`genomes` makes them in NumPy for many trees of any sizes. These have the same entries, so the draws agree.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from zombi_jax.arrays import TreeArrays
from zombi_jax.genomes.recipients import SLABS, UNITS, Census
from zombi_jax.genomes.road import Road
from zombi_jax.genomes.search import CELLS, Index
from zombi_jax.pure.given import child_counts, clade_sums, spread, starts_of


class Preorder(NamedTuple):
    """By node: its place in preorder, and that of the last node that descends from it."""

    rank: Array
    last: Array


def preorder(tree: TreeArrays) -> Preorder:
    """Padding keeps its place."""
    size = len(tree.parent)
    ids, parent = jnp.arange(size, dtype=jnp.int32), jnp.where(tree.parent < 0, size, tree.parent)

    def hand_down(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        ranks, above = carry
        further = above.at[above].get(mode="fill", fill_value=size)
        return ranks + ranks.at[above].get(mode="fill", fill_value=0), further

    sizes, order = clade_sums(tree, jnp.ones_like(ids)), _argsort(parent)
    before = jnp.cumsum(sizes[order]) - sizes[order]
    before -= lax.cummax(jnp.where(jnp.diff(parent[order], prepend=-1) > 0, before, 0))
    offsets = jnp.where(parent < size, ids.at[order].set(before) + 1, ids)
    ranks = lax.fori_loop(0, size.bit_length(), hand_down, (offsets, parent))[0]
    return Preorder(ranks, ranks + sizes - 1)


def _argsort(keys: Array) -> Array:
    """The stable order of small whole numbers. One array sorts several times faster than two."""
    return jnp.sort(jnp.int64(keys) << 32 | jnp.arange(len(keys)), stable=False).astype(jnp.int32)


def _index(keys: Array, count: Array) -> Index:
    top, cells = keys[count - 1], CELLS * len(keys) + 3
    scale, is_key = CELLS * count / jnp.where(top > 1e-290, top, jnp.inf), jnp.arange(len(keys)) < count
    places = jnp.where(is_key, (keys * scale).astype(jnp.int32) + 1, cells)
    guide = jnp.cumsum(jnp.zeros(cells, jnp.int32).at[places].add(1, mode="drop"))
    return Index(jnp.append(jnp.where(is_key, keys, 0), 0), guide, scale, jnp.int32(0), count - 1)


def _census(start: Array, end: Array, children: Array, count: Array) -> tuple[Census, Array]:
    size = len(end)
    is_real, room = jnp.arange(size) < count, (SLABS + 2) * size
    times, gained = lax.sort((jnp.where(is_real, end, jnp.inf), children - 1), num_keys=1)
    alive = 1 + jnp.cumsum(gained) - gained
    turnover = UNITS * SLABS // jnp.int64(alive).clip(1)
    ranks = (jnp.cumsum(turnover) - turnover) // UNITS
    slab = jnp.cumsum(jnp.diff(ranks, prepend=0) != 0, dtype=jnp.int32)
    last = slab[jnp.searchsorted(times, end)]
    first = jnp.minimum(slab[jnp.minimum(jnp.searchsorted(times, start, "right"), count - 1)], last)
    lengths = jnp.where(is_real, last - first + 1, 0)
    piece, place = spread(lengths, room)
    slabs = jnp.where(jnp.arange(room) < lengths.sum(), first[piece] + place, size)
    counts = jnp.zeros(size, jnp.int32).at[slabs].add(1, mode="drop")
    ends = jnp.zeros(size).at[slab].max(jnp.where(is_real, times, 0))
    indices = _index(times, count), _index(ends, slab[count - 1] + 1)
    lists = jnp.cumsum(counts) - counts, counts, piece[_argsort(slabs)]
    unweighted: Any = (None,) * 3
    census = Census(*indices, alive, *lists, start, end, *unweighted)
    return census, lengths.sum() <= room


def road_and_census(tree: TreeArrays, order: Preorder) -> tuple[Road, Census, Array]:
    """The tables, and whether they had room. A road names its nodes by their places in preorder."""
    count, places = jnp.maximum(jnp.int32(tree.n_nodes), 1), jnp.arange(len(tree.parent), dtype=jnp.int32)
    node = places.at[order.rank].set(places)
    start, end = starts_of(tree)[node], tree.end[node]
    road = Road(_index(jnp.cumsum(end - start), count), jnp.int32(0), places, order.last[node], None, None)
    return road, *_census(start, end, child_counts(tree)[node], count)
