"""Statistics of the gene orders of one replicate, for every pair of tips.

Two genomes are compared on their *markers*, the families with one copy in each. One pass over all genomes
gives each marker an *address* for each partner. A second walks each genome with the addresses that its
markers have in the partner, and two of those in a row tell whether the partner has that adjacency too. A step
of either pass is a few vector operations on a block of pairs.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.engine.xla import get, in_any_lane, select
from zombi_jax.stats.gene_content import in_both

NAMES = ("conserved_adjacencies", "conserved_run_length", "cross_chromosome_breaks")
_BLOCK_CELLS = 2**22  # genes x pairs
_FEWEST_IN_BLOCK = 4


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


class _Walk(NamedTuple):
    """By tip and partner, on one chromosome: the addresses of two markers, or below 0, and its breaks."""

    first: Array
    latest: Array
    breaks: Array
    crosses: Array


class _Totals(NamedTuple):
    """By tip and partner. `linear` counts the linear chromosomes that have a marker."""

    linear: Array
    breaks: Array
    crosses: Array
    runs: Array


def _rows(table: Array, rows: Array) -> Array:
    """`table[rows]`. Row -1 reads some other row."""
    return table.at[rows.astype(jnp.uint32)].get(mode="clip")


def _at(table: Array, rows: Array) -> Array:
    """`table[rows[..., j], j]`."""
    width = table.shape[1]
    return _rows(table.ravel(), rows.astype(jnp.uint32) * width + jnp.arange(width, dtype=jnp.uint32))


def _addresses(orders: Orders, partners: Array, bits: int, rings: bool) -> Array:
    """By position, tip and partner: the address, or -1. `partners` has 1 for the markers of each partner.

    From the top, an address has the chromosome, the number of its markers if it is a ring, the rank among
    those, and the strand. The two in the middle take `bits` each.
    """
    (chromosomes, width), family = orders.ring_end.shape, orders.gene >> 1
    home, is_ring = orders.chromosome * width + jnp.arange(width), orders.ring_end.reshape(-1, 1) >= 0

    def count(sizes: Array, here: tuple[Array, Array]) -> tuple[Array, None]:
        return sizes.at[here[0]].add(_rows(partners, here[1]), mode="promise_in_bounds"), None

    sizes = jnp.zeros((len(is_ring), partners.shape[1]), jnp.int32)
    if rings:
        sizes = lax.scan(count, sizes, (home, family))[0] * is_ring
    numbers = jnp.arange(len(sizes), dtype=jnp.int32 if chromosomes << 2 * bits <= 2**30 else jnp.int64)
    origins = (numbers[:, None] // width << bits | sizes) << (bits + 1)

    def name(latest: Array, here: tuple[Array, ...]) -> tuple[Array, Array]:
        family, home, opens, strand = here
        is_shared = _rows(partners, family)
        latest = jnp.where(opens[:, None], _rows(origins, home), latest) + 2 * is_shared
        return latest, latest | strand[:, None] | (is_shared - 1)

    opens = jnp.diff(orders.chromosome, axis=0, prepend=-1) != 0
    return lax.scan(name, origins[:width], (family, home, opens, orders.gene & 1))[1]


def _linked(bits: int, signed: bool, rings: bool, walk: _Walk, right: Array) -> _Walk:
    """Go on to a gene with these addresses, whose last bit tells whether the partner has it inverted."""
    left, ring = walk.latest, (right >> (bits + 1)) & ((1 << bits) - 1)
    has, together = (left >= 0) & (right >= 0), (left ^ right) >> (bits + 1) == 0
    # A step to the next marker adds 2. The one that closes a ring goes back over all its ranks.
    if signed:
        step, closing = jnp.where(right & 1, left - right, right - left), 2 - 2 * ring
    else:
        step, closing = jnp.abs((right | 1) - (left | 1)), jnp.abs(2 - 2 * ring)
    follows = (step == 2) | (step == closing) if rings else step == 2
    return _Walk(
        jnp.where(walk.first < 0, right, walk.first) if rings else walk.first,
        jnp.where(right < 0, left, right),
        walk.breaks + (has & ~(together & follows)),
        walk.crosses + (has & ~together),
    )


def _totals(own: Orders, addresses_of: Callable[[Array], Array], linked: Callable[..., _Walk]) -> _Totals:
    """Walk the genomes of some tips. `addresses_of` looks up one family for each of them."""
    closes = jnp.diff(own.chromosome, axis=0, append=-1) != 0
    rings, any_closes = _at(own.ring_end, own.chromosome) >= 0, closes.any(1)
    none = jnp.full_like(addresses_of(own.gene[0]), -1)
    zero = jnp.zeros(none.shape, jnp.int32)
    fresh = _Walk(none, none, zero, zero)

    def step(carry: tuple[Array, _Walk, Array]) -> tuple[Array, _Walk, Array]:
        at, gene = carry[0] + 1, get(own.gene, carry[0] + 1)
        walk = linked(carry[1], addresses_of(gene >> 1) ^ (gene[:, None] & 1))
        return at, walk, in_any_lane(get(any_closes, at))

    def until_one_closes(carry: tuple[Array, _Walk, _Totals]) -> tuple[Array, _Walk, _Totals]:
        at, walk, _ = lax.while_loop(lambda inner: ~inner[2], step, (*carry[:2], jnp.bool_(False)))
        is_ring, is_filled = get(rings, at)[:, None], walk.latest >= 0
        closed, linear = linked(walk, jnp.where(is_ring, walk.first, -1)), ~is_ring & is_filled
        # A ring without a break is one run.
        gains = _Totals(linear, closed.breaks, closed.crosses, jnp.maximum(closed.breaks + linear, is_filled))
        after = fresh, jax.tree.map(jnp.add, carry[2], gains)
        walk, totals = select(get(closes, at)[:, None], after, (walk, carry[2]))
        return at, walk, totals

    start = jnp.int32(-1), fresh, _Totals(zero, zero, zero, zero)
    return lax.while_loop(lambda carry: carry[0] < len(closes) - 1, until_one_closes, start)[2]


def order_statistics(
    orders: Orders, single: Array, alike: bool, signed: bool, rings: bool
) -> dict[str, Array]:
    """All of `NAMES`. `single` marks markers by family and tip.

    `alike` says that all tips have the same markers, and `rings` that some chromosome may be circular.
    """
    (length, width), markers = orders.gene.shape, in_both(single)
    is_marker, bits = (orders.gene >= 0) & _at(single, orders.gene >> 1), length.bit_length()
    # One more family stands for padding, and for all genes that are no markers.
    orders = orders._replace(gene=jnp.where(is_marker, orders.gene, 2 * len(single)))
    single = jnp.pad(jnp.int32(single), ((0, 1), (0, 0)))
    places = jnp.where(is_marker, jnp.arange(length, dtype=jnp.int32)[:, None], -1)
    position = jnp.full_like(single, -1).at[orders.gene >> 1, jnp.arange(width)].set(places)

    def compare(tips: Array) -> _Totals:
        addresses = _addresses(orders, single[:, :1] if alike else single[:, tips], bits, rings)
        if alike:
            addresses_of: Any = partial(_rows, jnp.where(position < 0, -1, _at(addresses[..., 0], position)))
        else:

            def addresses_of(families: Array) -> Array:
                places = _rows(position, families)
                cells = (places * width + np.arange(width)) * len(tips) + np.arange(len(tips))[:, None]
                return jnp.where(places < 0, -1, _rows(addresses.ravel(), cells))

        own = jax.tree.map(lambda table: table[:, tips], orders)
        return _totals(own, addresses_of, partial(_linked, bits, signed, rings))

    blocks = 1 if alike else -(-width // max(_BLOCK_CELLS // orders.gene.size, _FEWEST_IN_BLOCK))
    totals = lax.map(compare, np.resize(np.arange(width), (blocks, -(-width // blocks))))
    linear, breaks, crosses, runs = (jnp.float64(x.reshape(-1, width)[:width]) for x in totals)
    # Without strands, a ring of two has one adjacency twice, which a linear partner has only once.
    kept, total = markers - linear - breaks, 2 * markers - linear - linear.T
    kept = jnp.minimum(kept, kept.T)
    return {
        "conserved_adjacencies": 2 * kept / total,
        "conserved_run_length": 2 * markers / (runs + runs.T),
        "cross_chromosome_breaks": (crosses + crosses.T) / (total - 2 * kept),
    }
