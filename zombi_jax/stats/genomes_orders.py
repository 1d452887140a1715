"""Statistics of the gene orders of one replicate, for every pair of tips.

Two genomes are compared on their *markers*, the families with one copy in each. Tips lie along the last axis,
so that one tip is compared with all the others at once. Where they all have the same markers, what does not
depend on the partner has a last axis of 1.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from zombi_jax.stats.genomes_counts import in_both

NAMES = ("conserved_adjacencies", "conserved_run_length", "cross_chromosome_breaks")


class Orders(NamedTuple):
    """The chromosomes of each tip, end to end.

    Attributes:
        gene: By position and tip: twice the family, plus 1 on the reverse strand. Padding is -1.
        chromosome: By position and tip: its number within the tip.
        ring_end: By chromosome and tip: the position of the last gene of a ring, and otherwise -1.
    """

    gene: Any
    chromosome: Any
    ring_end: Any


def _at(table: Array, rows: Array) -> Array:
    """`table[rows[i, j], j]`, where either may have one column for all. Row -1 reads some other row."""
    if rows.shape[1] == 1:
        return table.at[rows[:, 0].astype(jnp.uint32)].get(mode="clip")
    width = table.shape[1]
    cells = rows.astype(jnp.uint32) * width + jnp.arange(width, dtype=jnp.uint32)
    return table.ravel().at[cells].get(mode="clip")


def _previous(is_marker: Array, orders: Orders) -> Array:
    """For each marker, the one before it on its chromosome, coded as in `gene`; and otherwise -1."""

    def step(last: Array, here: tuple[Array, Array]) -> tuple[Array, Array]:
        last = jnp.where(here[1], -1, last)
        return jnp.where(here[0] < 0, last, here[0]), last

    markers = jnp.where(is_marker, orders.gene, -1)
    opens = orders.chromosome != jnp.roll(orders.chromosome, 1, axis=0)
    before = lax.scan(step, jnp.full_like(markers[0], -1), (markers, opens))[1]
    last = jnp.where(orders.ring_end < 0, -1, _at(jnp.where(is_marker, markers, before), orders.ring_end))
    return jnp.where(is_marker, jnp.where(before < 0, _at(last, orders.chromosome), before), -1)


def _tallies(own: Orders, is_marker: Array, left: Array, before: Array, home: Array, signed: bool) -> Array:
    """Beside each partner, one tip's adjacencies, those conserved, those that cross, and its runs.

    `left` is its `_previous`. By family and partner, `before` is the family of the marker before it, and
    `home` is twice its chromosome, plus its strand.
    """
    right, has = own.gene, left >= 0
    # The last bit now tells whether the gene is on another strand in the partner.
    left_home, right_home = (_at(home, x >> 1) ^ (x & 1) for x in (left, right))
    forward, backward = _at(before, right >> 1) == left >> 1, _at(before, left >> 1) == right >> 1
    if signed:
        kept = has & (left_home == right_home) & jnp.where(right_home & 1, backward, forward)
    else:
        kept = has & (forward | backward)
    markers, links = (
        jax.ops.segment_sum(x.astype(jnp.int32), own.chromosome[:, 0], len(own.ring_end))
        for x in (is_marker, kept)
    )
    # A ring without a break is one run.
    runs, crosses = jnp.maximum(markers - links, markers > 0), has & (left_home >> 1 != right_home >> 1)
    return jnp.stack(jnp.broadcast_arrays(*(x.sum(0, jnp.int32) for x in (has, links, crosses, runs))))


def order_statistics(orders: Orders, single: Array, alike: bool, signed: bool) -> dict[str, Array]:
    """All of `NAMES`. `single` marks markers by family and tip, and `alike` says that all tips agree."""
    family, tips = orders.gene >> 1, jnp.arange(single.shape[1])
    is_single = (family >= 0) & _at(single, family)
    position = jnp.full(single.shape, -1, jnp.int32)
    position = position.at[jnp.where(is_single, family, len(single)), tips].set(
        jnp.arange(len(family), dtype=jnp.int32)[:, None], mode="drop"
    )
    home = _at(2 * orders.chromosome + (orders.gene & 1), position)
    common = _previous(is_single, orders)
    common_before = _at(common >> 1, position)

    def compare(tip: Array) -> Array:
        own, is_marker, left = jax.tree.map(lambda x: x[:, tip, None], (orders, is_single, common))
        if alike:
            return _tallies(own, is_marker, left, common_before, home, signed)
        is_marker &= _at(single, own.gene >> 1)
        before = _at(_previous(is_single & _at(single[:, tip, None], family), orders) >> 1, position)
        return _tallies(own, is_marker, _previous(is_marker, own), before, home, signed)

    adjacencies, kept, crosses, runs = lax.map(compare, tips).astype(jnp.float64).swapaxes(0, 1)
    # Without strands, a ring of two has one adjacency twice, which a linear partner has only once.
    kept, total = jnp.minimum(kept, kept.T), adjacencies + adjacencies.T
    return {
        "conserved_adjacencies": 2 * kept / total,
        "conserved_run_length": 2 * in_both(single) / (runs + runs.T),
        "cross_chromosome_breaks": (crosses + crosses.T) / (total - 2 * kept),
    }
