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
    return jnp.take_along_axis(table, rows.astype(jnp.uint32), axis=0, mode="clip")


def _previous(is_marker: Array, orders: Orders) -> Array:
    """The position of the marker before each marker on its chromosome, or -1."""
    positions = jnp.where(is_marker, jnp.arange(len(is_marker), dtype=jnp.int32)[:, None], -1)
    # On a CPU this loop is several times faster than `cummax`.
    before = lax.scan(
        lambda last, x: (jnp.maximum(last, x), last), jnp.full_like(positions[0], -1), positions
    )[1]
    follows = (before >= 0) & (_at(orders.chromosome, before) == orders.chromosome)
    last = jnp.where(orders.ring_end < 0, -1, _at(jnp.maximum(before, positions), orders.ring_end))
    return jnp.where(is_marker, jnp.where(follows, before, _at(last, orders.chromosome)), -1)


def order_statistics(orders: Orders, single: Array, alike: bool, signed: bool) -> dict[str, Array]:
    """All of `NAMES`. `single` marks markers by family and tip, and `alike` says that all tips agree."""
    family, (length, width) = orders.gene >> 1, orders.gene.shape
    is_single = (family >= 0) & _at(single, family)
    cells = jnp.where(is_single, family, len(single)), jnp.arange(width)
    positions = jnp.arange(length, dtype=jnp.int32)[:, None]
    position = jnp.full(single.shape, -1, jnp.int32).at[cells].set(positions, mode="drop")
    # By family and tip: twice the chromosome, plus the strand.
    home = _at(2 * orders.chromosome + (orders.gene & 1), position)

    def preceding(previous: Array) -> Array:
        """By family and tip, the family of the marker before it."""
        return _at(jnp.where(previous < 0, -1, _at(family, previous)), position)

    common = _previous(is_single, orders) if alike else positions
    before_all = preceding(common) if alike else positions

    def compare(tip: Array) -> tuple[Array, ...]:
        """The tip's adjacencies, those conserved, those that cross, and its runs, beside each partner."""
        own = jax.tree.map(lambda x: x[:, tip, None], orders)
        is_marker = is_single[:, tip, None]
        if alike:
            previous, before = common[:, tip, None], before_all
        else:
            is_marker &= _at(single, own.gene >> 1)
            previous = _previous(is_marker, own)
            before = preceding(_previous(is_single & _at(single[:, tip, None], family), orders))
        left, right = _at(own.gene, previous), own.gene
        # The partner's chromosome of each gene, and in the last bit whether its strand differs there.
        left_home, right_home = (_at(home, x >> 1) ^ (x & 1) for x in (left, right))
        forward, backward = _at(before, right >> 1) == left >> 1, _at(before, left >> 1) == right >> 1
        kept = forward | backward
        if signed:
            kept = (left_home == right_home) & jnp.where(right_home & 1, backward, forward)
        kept &= previous >= 0
        crosses = (previous >= 0) & (left_home >> 1 != right_home >> 1)
        markers, links = (
            jax.ops.segment_sum(x.astype(jnp.int32), own.chromosome[:, 0], len(own.ring_end))
            for x in (is_marker, kept)
        )
        # A ring without a break is one run.
        runs = jnp.maximum(markers - links, markers > 0)
        return tuple(
            jnp.broadcast_to(x.sum(0, jnp.int32), width) for x in (previous >= 0, links, crosses, runs)
        )

    adjacencies, kept, crosses, runs = (x.astype(jnp.float64) for x in lax.map(compare, jnp.arange(width)))
    # Without strands, a ring of two has one adjacency twice, which a linear partner has only once.
    kept, total = jnp.minimum(kept, kept.T), adjacencies + adjacencies.T
    return {
        "conserved_adjacencies": 2 * kept / total,
        "conserved_run_length": 2 * in_both(single) / (runs + runs.T),
        "cross_chromosome_breaks": (crosses + crosses.T) / (total - 2 * kept),
    }
