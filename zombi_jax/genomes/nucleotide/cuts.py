"""How blocks are stored in compiled code, and the search for a place among them.

A block takes the cell of a gene in `coupled.edits`, with its id as the gene lineage. In place of the family
it has `length << 3 | flags`. Where it lies in its source is of no concern to the process.

A *cut* is a place between two bases, or an end of a line. It is *legal* unless it is inside a gene. Indels
may cut anywhere, and the edges that they leave within a gene are flagged. An insertion between two such edges
has both flags itself, so the pieces of a gene always stay together. Only a block without flags has legal cuts
within it.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from zombi_jax.engine.elementary import exp, expm1, log1p
from zombi_jax.engine.random import Stream, uniform
from zombi_jax.engine.xla import get, select
from zombi_jax.genomes.coupled.edits import Cells, ChromosomeCells, IntLike, Slot, cell, high

# The edge towards the start of the source is inside a gene; the other edge is; the block is part of a gene.
LOWER_INSIDE, UPPER_INSIDE, GENIC = 1, 2, 4
FLAG_BITS = 3
CUTS, BASES, GENE_BASES = range(3)  # what a search can count, in the order of `Counts`
_WINDOW = 8  # blocks that are counted at a time


def block_cell(length: IntLike, flags: IntLike, line: IntLike, is_reversed: IntLike = 0) -> Int[Array, ""]:
    """Pack a block into a cell."""
    return cell(jnp.int64(length) << FLAG_BITS | flags, line, is_reversed)


def length_of(blocks: Int[Array, "*block"]) -> Int[Array, "*block"]:
    """The number of bases of a block."""
    return (blocks.astype(jnp.uint64) >> 32 + FLAG_BITS).astype(jnp.int32)


def flags_of(blocks: Int[Array, "*block"]) -> Int[Array, "*block"]:
    """The flags of a block."""
    return high(blocks) & 2**FLAG_BITS - 1


def edges_inside(left: Int[Array, "*block"], right: Int[Array, "*block"]) -> Int[Array, "*block"]:
    """Of the two edges at which neighbouring blocks meet, how many are inside a gene."""
    return ((left >> 33 - (left & 1) & 1) + (right >> 32 + (right & 1) & 1)).astype(jnp.int32)


class Counts(NamedTuple):
    """What a stretch of a chromosome has: legal cuts (with one at its start), bases, and bases of genes."""

    cuts: Int[Array, ""]
    bases: Int[Array, ""]
    gene_bases: Int[Array, ""]

    def of(self, measure: IntLike) -> Int[Array, ""]:
        """One of the three, by its index."""
        return jnp.where(measure == CUTS, self.cuts, jnp.where(measure == BASES, self.bases, self.gene_bases))

    def plus(self, other: "Counts") -> "Counts":
        return Counts(*(a + b for a, b in zip(self, other, strict=True)))


_Passed: TypeAlias = tuple[Int[Array, ""], Counts]  # the index of a block, and what all earlier ones have


class Cut(NamedTuple):
    """A place in a chromosome.

    Attributes:
        block: The index of the block that follows it or contains it. At the end, the number of blocks.
        offset: The bases of that block that come before it.
        before: What all earlier blocks have.
        counts: What comes before the place itself.
    """

    block: Int[Array, ""]
    offset: Int[Array, ""]
    before: Counts
    counts: Counts


def origin() -> Cut:
    """The start of a chromosome."""
    nothing = Counts(*[jnp.int32(0)] * 3)
    return Cut(jnp.int32(0), jnp.int32(0), nothing, nothing)


class Blocks(NamedTuple):
    """The blocks of one chromosome.

    Attributes:
        size: Their number.
        has_indels: Whether any edge may be inside a gene.
    """

    cells: Cells
    chromosome: ChromosomeCells
    size: Int[Array, ""]
    has_indels: bool

    @staticmethod
    def of(cells: Cells, genome: Slot, chromosome: ChromosomeCells) -> "Blocks":
        # An idle lane of lockstep may read anything as a header, and its searches must still be short.
        return Blocks(cells, chromosome, chromosome.length.clip(0, genome.genes), genome.config.has_indels)

    def at(self, index: IntLike) -> Int[Array, ""]:
        """The cell of one block."""
        return get(self.cells, self.chromosome.start + index)

    def inside_before(self, index: IntLike) -> Int[Array, ""]:
        """How many of the edges that meet before a block are inside a gene. The ends of a line have none."""
        if not self.has_indels:
            return jnp.int32(0)
        inside = edges_inside(self.at(jnp.where(index > 0, index, self.size) - 1), self.at(index))
        return inside * ((index < self.size) & ((index > 0) | self.chromosome.is_circular))

    def _counts(self, index: Int[Array, ""], width: int) -> Counts:
        """What `width` blocks from `index` on have."""
        cells = lax.dynamic_slice_in_dim(self.cells, jnp.uint32(self.chromosome.start + index), width)
        # XLA would take a sum over the slice through memory, at three times the cost of these scalars.
        blocks = [cells[place] for place in range(width)]
        cuts = sum(jnp.where(flags_of(x) == 0, length_of(x), 1) for x in blocks)
        cuts -= self.inside_before(index) > 0
        if self.has_indels:
            cuts -= sum(edges_inside(*pair) > 0 for pair in pairwise(blocks))
        genic = sum(jnp.where(flags_of(x) >= GENIC, length_of(x), 0) for x in blocks)
        return Counts(*map(jnp.int32, (cuts, sum(map(length_of, blocks)), genic)))

    def _passed(self, start: _Passed, fits: Callable[[Counts], IntLike], is_needed: IntLike) -> _Passed:
        """Go on from a block for as long as all that has been passed `fits`."""

        def by(width: int, start: _Passed) -> _Passed:
            def goes_on(carry: tuple[Array, Counts, Counts]) -> Array:
                index, _, through = carry
                return (index + width <= self.size * is_needed) & fits(through)

            def turn(carry: tuple[Array, Counts, Counts]) -> tuple[Array, Counts, Counts]:
                index, _, through = carry
                return index + width, through, through.plus(self._counts(index + width, width))

            index, before, _ = lax.while_loop(goes_on, turn, (start[0] - width, start[1], start[1]))
            return jnp.maximum(index, start[0]), before

        return by(1, by(_WINDOW, start))

    def totals(self, is_needed: IntLike = True) -> Counts:
        """What the whole chromosome has. The end of a line is one more legal cut."""
        totals = self._passed((jnp.int32(0), origin().before), lambda _: True, is_needed)[1]
        return totals._replace(cuts=totals.cuts + ~self.chromosome.is_circular)

    def find(self, measure: IntLike, number: Array, is_needed: IntLike, after: Cut | None = None) -> Cut:
        """The legal cut with this number, or the place before the base or the base of a gene with it.

        Args:
            measure: What is numbered, from 0: `CUTS`, `BASES` or `GENE_BASES`.
            is_needed: If it is false, no time is spent and the result is `after`.
            after: A place to search from. By default it is the `origin`.
        """
        after = after or origin()
        index, before = self._passed(
            (after.block, after.before), lambda x: x.of(measure) <= number, is_needed
        )
        flags, is_illegal = flags_of(self.at(index)), self.inside_before(index) > 0
        offset = number - before.of(measure) + ((measure == CUTS) & is_illegal)
        within = Counts(jnp.maximum(offset - is_illegal, 0), offset, offset * (flags >= GENIC))
        return select(is_needed, Cut(index, offset, before, before.plus(within)), after)


class _Search(NamedTuple):
    """How far the draw of an arc has come.

    Attributes:
        passed, distance: The blocks that it has passed, and the bases from the arc's start to the next one.
        nearest: The distance of the first legal cut, or 0 before that is found.
        weight: That of all legal cuts so far.
        target: The weight at which it stops.
        first, cuts: The distance of the first legal cut of the last block, and the number of them.
        within: How far the target lies into their weight, in units of what all cuts from `first` on may have.
        goes_on: Whether the target is yet to be reached.
    """

    passed: Int[Array, ""]
    distance: Int[Array, ""]
    nearest: Int[Array, ""]
    weight: Float[Array, ""]
    target: Float[Array, ""]
    first: Int[Array, ""]
    cuts: Int[Array, ""]
    within: Float[Array, ""]
    goes_on: Bool[Array, ""]
    stream: Stream


def arc_length(
    blocks: Blocks,
    start: Cut,
    longest: Array,
    decay: Float[Array, ""],
    is_needed: Bool[Array, ""],
    stream: Stream,
) -> tuple[Int[Array, ""], Stream]:
    """Draw how many bases lie between a cut and the legal one at which its arc ends, or 0 if there is none.

    A cut `d` bases on, up to `longest`, has the weight `exp(-decay * d)`. Their sum is not known without
    visiting them all. So the target is drawn below a bound, as if every later cut were legal, and is drawn
    again below a lower bound as soon as it is known to be past the sum. That visits only nearby blocks.
    """
    zero, none = jnp.int32(0), jnp.float64(0)

    def turn(search: _Search) -> _Search:
        index, distance = start.block + search.passed, search.distance
        index -= blocks.size * ((index >= blocks.size) & blocks.chromosome.is_circular)
        block, is_end = blocks.at(index), index >= blocks.size
        size = jnp.where(is_end, 1, length_of(block))
        first = jnp.maximum(distance + (blocks.inside_before(index) > 0), 1)
        last = jnp.minimum(distance + jnp.where(flags_of(block) == 0, size - 1, 0), longest)
        count = jnp.maximum(last + 1 - first, 0)
        nearest = jnp.where((search.nearest == 0) & (count > 0), first, search.nearest)
        # Weights are relative to that of the nearest cut, and would add up to 1 if all after it were legal.
        height = exp(-decay * (first - nearest))
        weight = search.weight - height * expm1(-decay * count)
        within = (search.target - search.weight) / height

        distance += size
        left = jnp.maximum(longest + 1 - distance, 0) * (search.passed < blocks.size)
        bound = weight - exp(-decay * (distance - nearest)) * expm1(-decay * left)
        share, stream = uniform(search.stream)
        target = jnp.where((nearest > 0) & (search.target >= bound), share * bound, search.target)
        goes_on = ~(search.target < weight) & ((left > 0) | (weight > 0))
        onward = _Search(
            search.passed + 1, distance, nearest, weight, target, first, count, within, goes_on, stream
        )
        return select(
            target < weight, onward._replace(passed=zero, distance=-start.offset, weight=none), onward
        )

    share, stream = uniform(stream)
    first = _Search(zero, -start.offset, zero, none, share, zero, zero, none, is_needed, stream)
    last = lax.while_loop(lambda search: search.goes_on, turn, first)
    further = jnp.minimum(-log1p(-last.within) / decay, last.cuts - 1).astype(jnp.int32)
    return jnp.where(last.cuts > 0, last.first + further, 0), last.stream
