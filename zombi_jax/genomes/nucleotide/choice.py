"""Draws the details of an event in a nucleotide genome: its cuts, and whether it can happen.

An event has up to three cuts. Its *arc* runs from a `start` to an `end` on one chromosome, and may land at a
third. New DNA is an arc of no length, and a fission cuts off an arc.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int, PyTree

from zombi_jax.engine.elementary import minus_log
from zombi_jax.engine.random import Stream, uniform, uniforms
from zombi_jax.engine.step import HORIZON, Event
from zombi_jax.engine.thinning import Reading
from zombi_jax.engine.xla import get, select
from zombi_jax.genomes import log
from zombi_jax.genomes.coupled.choice import ChoiceInputs, of_channel, recipient_of
from zombi_jax.genomes.coupled.context import IDLE, PendingEvent
from zombi_jax.genomes.coupled.edits import Cells, ChromosomeCells, Slot, middle, nth_chromosome
from zombi_jax.genomes.nucleotide.cuts import (
    BASES,
    CUTS,
    GENE_BASES,
    GENIC,
    LOWER_INSIDE,
    UPPER_INSIDE,
    Blocks,
    Counts,
    Cut,
    arc_length,
    flags_of,
    origin,
)
from zombi_jax.genomes.nucleotide.events import Details
from zombi_jax.genomes.parameters import BaseNumbers, below
from zombi_jax.models.nucleotides import MAX_CHROMOSOME_BASES

ARCS = log.DUPLICATION, log.TRANSFER, log.LOSS, log.INVERSION, log.TRANSPOSITION, log.TRANSLOCATION
_INDELS = log.INSERTION, log.DELETION
_NEW_DNA = log.ORIGINATION, log.CHROMOSOME_ORIGINATION, log.INSERTION


class _Kind(NamedTuple):
    """The kind of an event, and all the kinds that the model has."""

    kind: Int[Array, ""]
    possible: tuple[int, ...]

    def may_be(self, *kinds: int) -> bool:
        """Whether the model has any of these kinds. What it lacks is not compiled."""
        return any(each in self.possible for each in kinds)

    def __call__(self, *kinds: int) -> Bool[Array, ""]:
        """Whether it is one of these kinds."""
        mask = sum(1 << each + 1 for each in kinds if each in self.possible)
        return mask >> self.kind + 1 & 1 == 1 if mask else jnp.bool_(False)


def _weighted(
    cells: Cells, genome: Slot, weigh: Callable[[Blocks], tuple[Array, Counts]], stream: Stream
) -> tuple[Blocks, Counts, Bool[Array, ""], Stream]:
    """Draw a chromosome by the weights of `weigh`. Gives it, its counts, and whether any has a weight."""
    first = nth_chromosome(cells, genome, 0)
    if genome.config.one_chromosome:
        weight, totals = weigh(blocks := Blocks.of(cells, genome, first))
        return blocks, totals, weight > 0, stream

    def turn(carry: PyTree) -> PyTree:
        here, chosen, total, stream = carry
        weight, totals = weigh(Blocks.of(cells, genome, here))
        share, stream = uniform(stream)
        chosen = select(share * (total + weight) < weight, (here, totals), chosen)
        return here.following(cells), chosen, total + weight, stream

    carry = first, (first, origin().before), jnp.int64(0), stream
    _, (chosen, totals), total, stream = lax.while_loop(lambda x: x[0].place < genome.first_gene, turn, carry)
    return Blocks.of(cells, genome, chosen), totals, total > 0, stream


def _extent(numbers: BaseNumbers, is_a: _Kind, decay: Float[Array, ""], share: Float[Array, ""]) -> Array:
    """The number of bases of an indel or of a new gene."""
    extent = 1 + (minus_log(share) / decay).astype(jnp.int32)
    for kind, tails in numbers.tails.items():

        def halve(step: Array, passed: Array, tails: Array = jnp.asarray(tails)) -> Array:  # noqa: B008
            further = jnp.minimum(passed + (1 << len(tails).bit_length() - 1 >> step), len(tails))
            return jnp.where(share < get(tails, further - 1), further, passed)

        passed = lax.fori_loop(jnp.int32(0), jnp.int32(len(tails).bit_length()), halve, jnp.int32(0))
        extent = jnp.where(is_a(kind), 1 + passed, extent)
    return extent


class _Arc(NamedTuple):
    """The stretch of a chromosome that an event acts on.

    Attributes:
        blocks, totals: The chromosome, and what it has.
        start, end: The two cuts.
        wraps: Whether it runs past the origin of a ring.
        exists: Whether the genome has such cuts.
    """

    blocks: Blocks
    totals: Counts
    start: Cut
    end: Cut
    wraps: Bool[Array, ""]
    exists: Bool[Array, ""]

    @property
    def counts(self) -> Counts:
        """What it has."""
        each = zip(self.start.counts, self.end.counts, self.totals, strict=True)
        return Counts(*(end - start + total * self.wraps for start, end, total in each))


def _draw_arc(
    cells: Cells, own: Slot, is_a: _Kind, decay: Array, extent: Array, stream: Stream
) -> tuple[_Arc, Stream]:
    """Draw the chromosome of an event, and its arc. `extent` is the length that a deletion would have."""
    (target, place, second), stream = uniforms(stream, 3)
    wanted, is_anywhere = own.base + below(target, own.chromosomes), is_a(*ARCS, *_INDELS)

    def places(blocks: Blocks, totals: Counts) -> Array:
        gaps = totals.bases + (is_a(log.INSERTION) & ~blocks.chromosome.is_circular)
        return jnp.where(is_a(*_INDELS), gaps, totals.cuts)

    def weigh(blocks: Blocks) -> tuple[Array, Counts]:
        is_wanted = blocks.chromosome.place == wanted
        totals = blocks.totals((is_anywhere | is_wanted) & (is_a.kind != IDLE))
        return jnp.where(is_anywhere, places(blocks, totals), is_wanted), totals

    blocks, totals, exists, stream = _weighted(cells, own, weigh, stream)
    is_ring, count = blocks.chromosome.is_circular, places(blocks, totals)
    has_start = is_anywhere | is_a(log.ORIGINATION) | (is_a(log.FISSION, log.FUSION) & is_ring)
    exists &= ~has_start | (count > 0)
    start = blocks.find(jnp.where(is_a(*_INDELS), BASES, CUTS), below(place, count), has_start & exists)

    first, size = start.counts.bases, totals.bases
    longest = jnp.where(is_ring, size - 1, size - first)
    bases, stream = arc_length(blocks, start, longest, decay, is_a(*ARCS) & exists, stream)
    bases = jnp.where(is_a(log.DELETION), jnp.minimum(jnp.minimum(extent, longest), size - 1), bases)
    last = first + jnp.where(is_a(log.CHROMOSOME_LOSS), size, bases)
    splits, cut = is_a(log.FISSION), below(second, totals.cuts)
    wraps = jnp.where(splits, cut < start.counts.cuts, last > size)
    end = blocks.find(
        jnp.where(splits, CUTS, BASES),
        jnp.where(splits, cut, last - size * wraps),
        exists & (splits | (last > first)),
        select(wraps, origin(), start),
    )
    return _Arc(blocks, totals, start, end, wraps, exists), stream


class _Landing(NamedTuple):
    """Where an arc lands, or where the partner of a fusion opens. The attributes are as in `_Arc`."""

    blocks: Blocks
    totals: Counts
    cut: Cut
    exists: Bool[Array, ""]


def _draw_landing(
    cells: Cells, own: Slot, other: Slot, is_a: _Kind, arc: _Arc, stream: Stream
) -> tuple[_Landing, Stream]:
    """Draw the third cut of an event. If it needs none, that is the end of its arc."""
    (target, place), stream = uniforms(stream, 2)
    source, leaves, stays = arc.blocks.chromosome, is_a(log.TRANSLOCATION), is_a(log.TRANSPOSITION)
    rank = below(target, other.chromosomes - leaves)
    rank += leaves & (rank >= source.place - own.base)
    into, exists = nth_chromosome(cells, other, rank), ~leaves | (own.chromosomes > 1)
    if is_a.may_be(log.FUSION):

        def weigh(blocks: Blocks) -> tuple[Array, Counts]:
            each = blocks.chromosome
            return (each.is_circular == source.is_circular) & (each.place != source.place), arc.totals

        partner, _, has_partner, stream = _weighted(cells, own, weigh, stream)
        into, exists = select(is_a(log.FUSION), (partner.chromosome, has_partner), (into, exists))
    is_elsewhere = is_a(log.TRANSFER, log.TRANSLOCATION, log.FUSION) & exists
    blocks = Blocks.of(cells, other, select(is_elsewhere, into, source))
    totals = select(is_elsewhere, blocks.totals(is_elsewhere), arc.totals)

    # The rest of a chromosome has its legal cuts but those after the start of the arc, up to its end.
    taken = arc.counts.cuts * stays
    number = below(place, totals.cuts - taken)
    number += stays * jnp.where(arc.wraps, arc.end.counts.cuts + 1, taken * (number > arc.start.counts.cuts))
    is_last = stays & source.is_circular & (arc.end.counts.cuts == totals.cuts)
    number = jnp.where(is_last, 1 + below(place, totals.cuts - taken), number)
    has_cut = stays | (is_elsewhere & (~is_a(log.FUSION) | source.is_circular))
    exists &= ~has_cut | (totals.cuts > 0)
    cut = blocks.find(CUTS, number, has_cut & exists & arc.exists)
    return _Landing(blocks, totals, select(stays | is_elsewhere, cut, arc.end), exists), stream


def _is_allowed(is_a: _Kind, arc: _Arc, own: Slot) -> Bool[Array, ""]:
    """Whether an event has bases to act on, and leaves no chromosome empty or without its last gene."""
    (_, bases, genic), totals = arc.counts, arc.totals
    keeps = (bases < totals.bases) & ((genic < totals.gene_bases) | (genic == 0))
    return (
        (~is_a(*ARCS, log.DELETION, log.FISSION) | (bases > 0))
        & (~is_a(log.LOSS, log.DELETION, log.TRANSLOCATION, log.FISSION) | keeps)
        & (~is_a(log.FISSION) | (genic > 0) | (totals.gene_bases == 0))
        & (~is_a(log.CHROMOSOME_LOSS) | (own.chromosomes > 1))
    )


def _in_blocks(is_a: _Kind, arc: _Arc, landing: _Landing) -> tuple[PendingEvent, Int[Array, ""], list[Array]]:
    """An event's places as they will be after its cuts. Also gives the `gap` and the `cuts` of `Details`."""
    source, into = arc.blocks.chromosome, landing.blocks.chromosome
    cuts = (source, arc.start), (source, arc.end), (into, landing.cut)
    keys = [jnp.int64(chromosome.start + x.block) << 32 | x.offset for chromosome, x in cuts]
    is_new = [x.offset > 0 for _, x in cuts]
    is_new[1] &= keys[1] != keys[0]
    is_new[2] &= (keys[2] != keys[0]) & (keys[2] != keys[1])

    def added(chromosome: ChromosomeCells, most: Array | int = 2**62) -> Array:
        """How many blocks a chromosome gains from the cuts whose keys are at most `most`."""
        each = zip(cuts, keys, is_new, strict=True)
        return jnp.int32(
            sum(new & (x.place == chromosome.place) & (key <= most) for (x, _), key, new in each)
        )

    start, end, gap = (x.block + added(on, key) for (on, x), key in zip(cuts, keys, strict=True))
    size, fuses = source.length + added(source), is_a(log.FUSION)
    length, turns = end - start + size * arc.wraps, arc.wraps | is_a(log.FISSION) | fuses
    turn, position, stays = start * turns, landing.cut.counts.bases, is_a(log.TRANSPOSITION)

    def rotated(place: Array, by: Array, total: Array) -> Array:
        return jnp.where(arc.wraps & (into.place == source.place), place - by + total * (place < by), place)

    gap, position = rotated(gap, turn, size), rotated(position, arc.start.counts.bases, arc.totals.bases)
    is_after = (stays | is_a(log.INVERSION)) & (gap > start - turn)
    pending = PendingEvent(
        start=start - turn,
        length=length,
        turn=turn,
        partner_turn=gap * fuses,
        was=arc.start.counts.bases,
        partner_was=jnp.where(is_a(log.LOSS, log.DELETION), -1, position - arc.counts.bases * is_after),
    )
    a, b, c = (key * new for key, new in zip(keys, is_new, strict=True))
    most, least = jnp.maximum(jnp.maximum(a, b), c), jnp.minimum(jnp.minimum(a, b), c)
    return pending, gap - length * is_after, [most, a + b + c - most - least, least]


def choose_event(
    inputs: ChoiceInputs, event: Event, stream: Stream
) -> tuple[PendingEvent, Reading | None, Stream]:
    """Draw the genome, the cuts and any recipient of an event. Its kind is `IDLE` if it cannot happen."""
    numbers, cells, channel = inputs.numbers.bases, inputs.cells, event.channel
    assert numbers is not None
    kinds = tuple(kind for kind, _ in inputs.config.units)
    kind = jnp.where(channel == HORIZON, IDLE, of_channel(list(map(jnp.int32, kinds)), channel))
    is_a, ((lineage, reach, chance), stream) = _Kind(kind, kinds), uniforms(stream, 3)
    slot = inputs.pick(lineage, channel)
    recipient, stream = recipient_of(inputs, event, is_a(log.TRANSFER), slot, jnp.int32(0), stream)
    to = jnp.where(recipient < 0, slot, recipient)
    own, other = inputs.genome(slot), inputs.genome(to)

    decay = of_channel([numbers.decays.get(each, jnp.float64(1)) for each in kinds], channel)
    extent = _extent(numbers, is_a, decay, reach)
    arc, stream = _draw_arc(cells, own, is_a, decay, extent, stream)
    landing, stream = _draw_landing(cells, own, other, is_a, arc, stream)
    happens = arc.exists & landing.exists & _is_allowed(is_a, arc, own)
    happens &= ~is_a(log.TRANSFER) | (recipient >= 0)
    blocks, start = arc.blocks, arc.start
    if inputs.is_kept is not None:
        # An arc has the factor of its first gene, or that of its spacer if it has no gene.
        is_last = start.counts.gene_bases == arc.totals.gene_bases
        has_gene = happens & (arc.counts.gene_bases > 0)
        after = select(has_gene & is_last, origin(), start)
        first = blocks.find(GENE_BASES, after.counts.gene_bases, has_gene, after)
        happens &= ~is_a(*ARCS) | inputs.is_kept(chance, channel, middle(blocks.at(first.block)), slot)
    reading = None
    if inputs.thinning is not None:
        stays, reading, stream = inputs.thinning.is_kept(channel, own.segment, event.time, happens, stream)
        happens &= stays

    bases = jnp.where(is_a(*_NEW_DNA), extent, arc.counts.bases)
    gains = is_a(log.DUPLICATION, log.TRANSFER, log.TRANSLOCATION, log.ORIGINATION, log.INSERTION)
    gain = jnp.where(is_a(log.FUSION), arc.totals.bases, bases * gains)
    too_long = happens & (gain > MAX_CHROMOSOME_BASES - landing.totals.bases)
    is_inside = jnp.where(
        start.offset > 0, flags_of(blocks.at(start.block)) > 0, blocks.inside_before(start.block) == 2
    )
    flags = jnp.where(is_a(log.INSERTION), is_inside * (LOWER_INSIDE | UPPER_INSIDE), GENIC)

    pending, gap, cuts = _in_blocks(is_a, arc, landing)
    rank, partner = blocks.chromosome.place - own.base, landing.blocks.chromosome.place - other.base
    details = Details((cuts[0], cuts[1], cuts[2]), *map(jnp.int32, (to, gap, bases, flags, False)))
    pending = pending._replace(
        kind=kind, slot=slot, to=details.next_slot(slot, own), rank=rank, partner=partner, details=details
    )
    idle = PendingEvent(IDLE, slot, slot, details=Details.blank()._replace(too_long=jnp.int32(too_long)))
    return select(happens & ~too_long, pending.typed(), idle.typed()), reading, stream
