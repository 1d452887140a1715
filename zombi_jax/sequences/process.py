"""The evolution of a block of sites, as a closed form. `draws` defines leaps, remainders and shares.

In each step, every rate class takes its next leap or, after the last, crosses its remainder. A step is a list
of *hits*, each of which redraws one site from the state that it had before the step:

- A leap hits each site of the class once.
- A remainder `x` hits a Poisson number of sites, chosen with replacement, so that a site is hit with the
  chance `1 - exp(-x)` that it takes any step of `R`. The hit then draws how many it takes, given that it
  takes some. Only the last hit on a site counts.

So no hit depends on another. A CPU makes them one by one, and spends nothing on the other sites. A GPU finds
the last hit on every site, and redraws all sites at once. Each hit has a random word of its own, which is
addressed by the block, the family and the node, so neither the device nor the order of branches matters.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, PyTree, UInt

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.closed_form import ClosedForm, SegmentEnd
from zombi_jax.engine.elementary import exp
from zombi_jax.engine.random import Stream, substream, word_at
from zombi_jax.engine.xla import get, put, without_open_loops
from zombi_jax.sequences.draws import (
    POWERS,
    SHARE_BITS,
    SITE_BITS,
    AlphabetConfig,
    DrawTables,
    entries,
    outcome,
    poisson_above,
)

_FOUNDING = 2**32 - 1  # stands for a node in the address of a family's rate classes and founding sequence
_HIT_BITS = SITE_BITS + 1  # of the number of a hit within a step
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Block(NamedTuple):
    """The parameters of one block of sites.

    Attributes:
        family, partition, number: They select its random words. `number` counts within the partition.
        model, mixture: The index of its matrices and of its rate classes in the `tables`.
        sites: Its number of sites.
        root: Where the branches of its tree begin in `lengths`.
        lengths: The length of each branch, in expected substitutions per site.
    """

    family: Int[AnyArray, ""]
    partition: Int[AnyArray, ""]
    number: Int[AnyArray, ""]
    model: Int[AnyArray, ""]
    mixture: Int[AnyArray, ""]
    sites: Int[AnyArray, ""]
    root: Int[AnyArray, ""]
    lengths: Float[AnyArray, " branch"]
    tables: DrawTables


class Branch(NamedTuple):
    """What a block reads of a branch: the id of its node.

    A block that goes down the trees of several families in one walk also reads the branch's `family`, and its
    `entry` in the lengths.
    """

    node: Int[AnyArray, ""]
    family: Int[AnyArray, ""] | None = None
    entry: Int[AnyArray, ""] | None = None


class _Family(NamedTuple):
    """What is drawn once for the block of a family. Without rate classes, all but `founder` are None.

    Attributes:
        founder: The sequence at the origin.
        classes: The rate class of each site.
        members, counts: The sites in order of class, and the number in each class.
    """

    founder: Int[Array, " site"] | None
    classes: Int[Array, " site"] | None = None
    members: Int[Array, " site"] | None = None
    counts: Int[Array, " rate_class"] | None = None


class _Hits(NamedTuple):
    """The hits of one step, with an entry for each rate class, or for the class of one hit.

    Attributes:
        key: The key of their random words.
        first, stop: The range of their numbers.
        offset, stride, spread: Hit `j` falls on one of `spread` members, from `offset + stride * j` on.
        matrix: The first row of the leap, or of `R`.
        remainder: `x`, or 0 for a leap.
        one, two, kept: Bounds on a hit's *level*, which is a share. Below `one` it takes one step, and in the
            next `one * x**(n - 1) / n!` it takes `n`. From `kept` on, which is the sum of all those, it is
            void. That makes up for the higher mean of `poisson_above`.
    """

    key: UInt[Array, "..."]
    first: Int[Array, "..."]
    stop: Int[Array, "..."]
    offset: Int[Array, "..."]
    stride: Int[Array, "..."]
    spread: Int[Array, "..."]
    matrix: Int[Array, "..."]
    remainder: Float[Array, "..."]
    one: UInt[Array, "..."]
    two: UInt[Array, "..."]
    kept: UInt[Array, "..."]

    def of_class(self, index: Array) -> "_Hits":
        """The entries of one rate class, or of the class of each of some hits."""
        return _Hits(*(x[0] if len(x) == 1 else entries(x, index) for x in self))

    def draw(self, number: Array) -> tuple[Array, Array, Array]:
        """The member that a hit falls on, its level, and the share that picks its new state."""
        # The first two cut the range of the word into intervals. In any interval, the multiples of the golden
        # ratio are spread evenly to about 1e-17, so the share is as good as a word of its own.
        word = word_at(self.key, number)
        member, level = jnp.divmod((word >> SITE_BITS) * jnp.uint64(self.spread), np.uint64(2**SHARE_BITS))
        return self.offset + self.stride * number + jnp.int32(member), level, word * GOLDEN >> SITE_BITS


def _share(key: Array, index: Array | np.ndarray) -> Array:
    """One of the shares of a key."""
    return word_at(key, index) >> SITE_BITS


def _key(stream: Stream, family: Array, node: Array | int) -> UInt[Array, ""]:
    """The key of a block's random words on the branch to a node."""
    address = jnp.uint64(family) << 32 | jnp.uint64(node)
    return word_at(stream.a, address) ^ word_at(stream.b, address)


def _running_sums(counts: Int[Array, " rate_class"]) -> Int[Array, " rate_class"]:
    """`cumsum`, in a form that XLA can put in one kernel with the rest."""
    return (
        counts if len(counts) == 1 else (np.tri(len(counts), dtype=np.int32) * counts).sum(1, dtype=np.int32)
    )


def _in_order_of_class(classes: Array, counts: Array, sites: Array) -> Int[Array, " site"]:
    """The first `sites` sites in order of their class, and then padding."""
    if without_open_loops.value:
        return jnp.sort(jnp.int32(classes) << SITE_BITS | np.arange(len(classes), dtype=np.int32)).astype(
            jnp.int16
        ) & (2**SITE_BITS - 1)

    def place(site: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (members, filled), own = carry, get(classes, site)
        return put(members, get(filled, own), site), filled + (np.arange(len(filled)) == own)

    first = jnp.zeros(len(classes), jnp.int16), _running_sums(counts) - counts
    return lax.fori_loop(jnp.int32(0), sites, place, first)[0]


@dataclass(frozen=True)
class Evolving(ClosedForm):
    """The closed form whose value is the sequence of a block. Its numbers are a `Block`, its data a `Branch`.

    Attributes:
        width: The length to which sequences are padded. The last place is no site: it takes the void hits.
        families: How many families a walk takes in turn. None if it takes just that of its `Block`.
    """

    config: AlphabetConfig
    width: int
    families: int | None = None
    shares_work = False
    has_stages = True

    def blank(self) -> np.ndarray:
        return np.zeros(self.width, self.config.dtype)

    def _found(self, block: Block, stream: Stream, family: Array) -> _Family:
        """Draw the founding sequence of a family from the model's frequencies, and its rate classes."""
        (state_bits, class_bits), tables = self.config, block.tables
        key, site = _key(stream, family, _FOUNDING), np.arange(self.width)
        founder = outcome(tables.edges, state_bits, block.model * tables.rows, _share(key, 2 * site))
        if not class_bits:
            return _Family(founder.astype(self.config.dtype))
        classes = outcome(tables.class_edges, class_bits, block.mixture, _share(key, 2 * site + 1))
        classes = jnp.where(site < block.sites, classes, 2**class_bits).astype(jnp.uint8)
        counts = (classes == np.arange(2**class_bits)[:, None]).sum(axis=1, dtype=jnp.int32)
        members = _in_order_of_class(classes, counts, block.sites)
        return _Family(founder.astype(self.config.dtype), classes, members, counts)

    def begin(self, numbers: Block, stream: Stream) -> tuple[Array, tuple[_Family, Array], Stream]:
        stream = substream(stream, jnp.uint64(numbers.partition) << 32 | jnp.uint64(numbers.number))
        left = jnp.zeros(2**self.config.class_bits, jnp.uint64)
        if self.families is None:
            family = self._found(numbers, stream, numbers.family)
            family = lax.optimization_barrier(family)  # or XLA would draw the founder for each use of it
            return family.founder, (family._replace(founder=None), left), stream
        found, ids = (lambda family: self._found(numbers, stream, family)), jnp.arange(self.families)
        families = jax.vmap(found)(ids) if without_open_loops.value else lax.map(found, ids)
        return jnp.asarray(self.blank()), (families, left), stream

    def _hits(
        self, block: Block, family: _Family, key: Array, length: Array, left: Array
    ) -> tuple[_Hits, Array]:
        """The hits of the next step on a branch, and what is `left` after it.

        `left` has a bit for each leap that a class has yet to take, and below those one for its remainder. It
        is all zeros at the start of a branch.
        """
        tables, classes = block.tables, np.arange(len(left), dtype=np.int32)
        counts = block.sites[None] if family.counts is None else family.counts
        halves = 2 * length * entries(tables.speeds, (block.mixture << self.config.class_bits) + classes)
        left = jnp.where(left.any(), left, halves.astype(jnp.uint64) << 1 | 1)
        stage = jnp.int32(63 - lax.clz(left | 1))
        is_leap = stage > 0
        remainder = jnp.where((left == 1) & (halves < 2.0**53), (halves - jnp.floor(halves)) / 2, 0)
        key = word_at(key, classes << 6 | stage)
        count, mean = poisson_above(remainder * counts, key)
        count = jnp.where(is_leap, counts, count * (remainder * counts > 0))
        stop, offset = _running_sums(count), _running_sums(counts) - counts
        # The sum of `x**(n - 1) / n!`. For a small `x` the subtraction would lose its digits.
        kept = jnp.where(
            remainder < 1e-4,
            1 + remainder * (1 / 2 + remainder * (1 / 6 + remainder * (1 / 24))),
            (jax.vmap(exp)(remainder) - 1) / remainder,
        )
        one = jnp.where(is_leap, 1, remainder * counts / mean) * 2.0**SHARE_BITS
        hits = _Hits(
            key,
            stop - count,
            stop,
            jnp.where(is_leap, offset - (stop - count), offset),
            jnp.int32(is_leap),
            jnp.where(is_leap, 1, counts),
            block.model * tables.rows + 1 + jnp.where(is_leap, POWERS - 1 + stage, 0) * tables.states,
            remainder,
            *(jnp.uint64(bound) for bound in (one / kept, one / kept * (1 + remainder / 2), one)),
        )
        return lax.optimization_barrier(hits), left & ~(np.uint64(1) << jnp.uint64(stage))

    def _redrawn(
        self, tables: DrawTables, hits: _Hits, number: Array, level: Array, share: Array, state: Array
    ) -> Array:
        """The state in which a hit leaves its site."""
        state, bits = jnp.int32(state), self.config.state_bits

        def in_many_steps() -> Array:
            steps, term, rest = jnp.int32(3), hits.one * (hits.remainder / 2), jnp.float64(level - hits.two)
            for count in range(3, 2**POWERS - 1):
                term *= hits.remainder * (1 / count)
                rest -= term
                steps += rest >= 0
            end = state
            for power in range(POWERS):
                row = hits.matrix + power * tables.states + end
                moved = outcome(tables.edges, bits, row, _share(hits.key, number + (power + 1 << _HIT_BITS)))
                end = jnp.where(steps >> power & 1, jnp.int32(moved), end)
            return end

        # Nearly all hits take one step or two.
        end = jnp.int32(
            outcome(tables.edges, bits, hits.matrix + (level >= hits.one) * tables.states + state, share)
        )
        is_more = (
            level - hits.two < jnp.maximum(hits.kept, hits.two) - hits.two
        )  # unsigned, so both ends count
        return (
            jnp.where(is_more, in_many_steps(), end)
            if end.ndim
            else lax.cond(is_more, in_many_steps, lambda: end)
        )

    def _one_by_one(self, tables: DrawTables, family: _Family, hits: _Hits, before: Array) -> Array:
        """The sequence after some hits, which are made in turn."""

        def located(own: _Hits, number: Array) -> tuple[Array, Array, Array]:
            member, level, share = own.draw(number)
            return member if family.members is None else jnp.int32(get(family.members, member)), level, share

        # Leaps and remainders have a loop each, in which what they do not need is constant and drops out.
        def in_class(index: Array, after: Array) -> Array:
            own = hits.of_class(index)
            leap = own._replace(stride=np.int32(1), spread=np.int32(1))
            rest = own._replace(
                stride=np.int32(0), offset=np.int32(0) if family.members is None else own.offset
            )

            def hit_of_leap(number: Array, after: Array) -> Array:
                site, _, share = located(leap, number)
                return put(
                    after,
                    site,
                    outcome(tables.edges, self.config.state_bits, own.matrix + get(before, site), share),
                )

            # Each hit is drawn a turn ahead, so that the processor need not wait for it.
            def hit_of_rest(number: Array, carry: tuple[Array, PyTree]) -> tuple[Array, PyTree]:
                after, (site, level, share) = carry
                state = self._redrawn(tables, rest, number, level, share, get(before, site))
                return put(after, jnp.where(level < own.kept, site, self.width - 1), state), located(
                    rest, number + 1
                )

            middle = jnp.where(own.stride, own.stop, own.first)
            after = lax.fori_loop(own.first, middle, hit_of_leap, after)
            return lax.fori_loop(middle, own.stop, hit_of_rest, (after, located(rest, middle)))[0]

        classes = len(hits.key)
        return in_class(jnp.int32(0), before) if classes == 1 else lax.fori_loop(0, classes, in_class, before)

    def _all_at_once(self, tables: DrawTables, family: _Family, hits: _Hits, before: Array) -> Array:
        """The sequence after some hits, which are made together."""
        # A class has a hit for each site, or a Poisson number. More than these come less than once in 1e18.
        mean = 0.57 * self.width + len(hits.key) / 16
        most = max(self.width, mean + 9 * math.sqrt(mean) + 20) if len(hits.key) == 1 else self.width + 80
        numbers = jnp.arange(math.ceil(most), dtype=jnp.int32)
        own = hits.of_class(sum((numbers >= stop for stop in hits.stop[:-1]), jnp.int32(0)))
        member, level, _ = own.draw(numbers)
        site = member if family.members is None else jnp.int32(entries(family.members, member))
        site = jnp.where((numbers < hits.stop[-1]) & (level < own.kept), site, self.width)
        last = jnp.full(self.width, -1, jnp.int16).at[jnp.uint32(site)].max(jnp.int16(numbers), mode="drop")
        own, numbers = hits.of_class(family.classes), jnp.int32(last)
        after = self._redrawn(tables, own, numbers, *own.draw(numbers)[1:], before)
        return jnp.where(last < 0, before, after.astype(before.dtype))

    def draw_end(
        self,
        numbers: Block,
        data: Branch,
        value: Array,
        odd: bool,
        spare: tuple[_Family, Array],
        stream: Stream,
    ) -> SegmentEnd:
        (family, left), index, entry = spare, numbers.family, numbers.root + data.node
        if data.family is not None:
            family, index, entry = (
                jax.tree.map(lambda x: get(x, data.family), family),
                data.family,
                data.entry,
            )
            value = jnp.where((data.node == 0) & ~left.any(), family.founder, value)
        key = _key(stream, index, data.node)
        hits, left = self._hits(numbers, family, key, get(numbers.lengths, entry), left)
        value = (self._all_at_once if without_open_loops.value else self._one_by_one)(
            numbers.tables, family, hits, value
        )
        return SegmentEnd(value, (spare[0], left), stream, value, ~left.any())


@dataclass(frozen=True)
class RateClasses(Evolving):
    """A closed form to run over no branches. Its first value is the rate class of each site of a block."""

    def begin(self, numbers: Block, stream: Stream) -> tuple[Array, tuple[_Family, Array], Stream]:
        _, (family, left), stream = super().begin(numbers, stream)
        return jnp.asarray(family.classes, self.config.dtype), (family, left), stream
