"""Compiled statistics of the gene orders of one replicate, for every pair of tips.

Two genomes are compared on their *markers*, the families with one copy in each. The genome that another is
compared with is its *partner*. A marker's *locus* is one integer that says where it is in a genome: its
chromosome, its rank among the markers there, and its strand.

One pass over all genomes finds the loci, for each partner. A second pass goes along each genome and looks up
the loci that its markers have in the partner. Two successive loci tell whether the partner has that adjacency
too. A step of either pass is a few vector operations on a block of pairs.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int

from zombi_jax.engine.xla import get, in_any_lane, select
from zombi_jax.stats.gene_content import in_both

NAMES = ("conserved_adjacencies", "conserved_run_length", "cross_chromosome_breaks")
_BLOCK_CELLS = 2**22  # the genes times the pairs of tips in one block
_FEWEST_IN_BLOCK = 4


class Orders(NamedTuple):
    """The gene orders of the tips, with the chromosomes of each tip one after another.

    Attributes:
        gene: By position and tip: twice the gene's family, plus 1 on the reverse strand. Padding is -1.
        chromosome: By position and tip: the number of the gene's chromosome within its genome.
        ring_end: By chromosome and tip: the position of its last gene if it is circular, and otherwise -1.
    """

    gene: Int[Array, "position tip"]
    chromosome: Int[Array, "position tip"]
    ring_end: Int[Array, "chromosome tip"]


class _Walk(NamedTuple):
    """The progress along one chromosome of each tip, for each partner.

    Attributes:
        first, latest: The loci in the partner of the first marker and of the latest, or below 0 if none is
            met.
        breaks: The adjacencies so far that the partner lacks.
        crosses: The breaks whose two markers are on different chromosomes of the partner.
    """

    first: Array
    latest: Array
    breaks: Array
    crosses: Array


class _Totals(NamedTuple):
    """Sums over the finished chromosomes of each tip, for each partner.

    Attributes:
        linear: The linear chromosomes that have a marker.
        breaks, crosses: As in `_Walk`.
        runs: The runs of markers that have no break.
    """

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


def _loci(
    orders: Orders, partners: Int[Array, "family partner"], bits: int, rings: bool
) -> Int[Array, "position tip partner"]:
    """The locus of each gene, or -1 if it is no marker. `partners` is 1 for the markers of each partner.

    From its highest bits down, a locus holds the chromosome, the number of its markers if it is circular, the
    gene's rank among the markers, and the strand. The two in the middle take `bits` bits each.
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
    """Go on to the next gene, and count a break for each partner in which it does not follow the latest.

    `right` has its locus in each partner, with a last bit that tells whether the partner has it inverted.
    """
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


def _totals(own: Orders, loci_of: Callable[[Array], Array], linked: Callable[..., _Walk]) -> _Totals:
    """Go along the genomes of some tips and count their breaks.

    `loci_of` takes a family for each of those tips, and gives its locus in each partner.
    """
    closes = jnp.diff(own.chromosome, axis=0, append=-1) != 0
    rings, any_closes = _at(own.ring_end, own.chromosome) >= 0, closes.any(1)
    none = jnp.full_like(loci_of(own.gene[0]), -1)
    zero = jnp.zeros(none.shape, jnp.int32)
    fresh = _Walk(none, none, zero, zero)

    def step(carry: tuple[Array, _Walk, Array]) -> tuple[Array, _Walk, Array]:
        at, gene = carry[0] + 1, get(own.gene, carry[0] + 1)
        walk = linked(carry[1], loci_of(gene >> 1) ^ (gene[:, None] & 1))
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
    orders: Orders, single: Bool[Array, "family tip"], alike: bool, signed: bool, rings: bool
) -> dict[str, Array]:
    """Compute all of `NAMES`, each as a matrix of tips.

    Args:
        single: Whether the family has one copy in the tip, and so may be a marker.
        alike: Whether all tips have the same markers, so that the loci do not depend on the partner.
        signed: Whether a conserved adjacency must keep the relative strands of its genes.
        rings: Whether any chromosome may be circular.
    """
    (length, width), markers = orders.gene.shape, in_both(single)
    is_marker, bits = (orders.gene >= 0) & _at(single, orders.gene >> 1), length.bit_length()
    # One more family stands for padding, and for all genes that are no markers.
    orders = orders._replace(gene=jnp.where(is_marker, orders.gene, 2 * len(single)))
    single = jnp.pad(jnp.int32(single), ((0, 1), (0, 0)))
    places = jnp.where(is_marker, jnp.arange(length, dtype=jnp.int32)[:, None], -1)
    position = jnp.full_like(single, -1).at[orders.gene >> 1, jnp.arange(width)].set(places)

    def compare(tips: Array) -> _Totals:
        loci = _loci(orders, single[:, :1] if alike else single[:, tips], bits, rings)
        if alike:
            loci_of: Callable[..., Array] = partial(
                _rows, jnp.where(position < 0, -1, _at(loci[..., 0], position))
            )
        else:

            def loci_of(families: Array) -> Array:
                places = _rows(position, families)
                cells = (places * width + np.arange(width)) * len(tips) + np.arange(len(tips))[:, None]
                return jnp.where(places < 0, -1, _rows(loci.ravel(), cells))

        own = jax.tree.map(lambda table: table[:, tips], orders)
        return _totals(own, loci_of, partial(_linked, bits, signed, rings))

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
