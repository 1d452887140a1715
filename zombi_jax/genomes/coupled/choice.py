"""Draws the details of an event whose channel has fired: where it falls, its extent, and if it can happen."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int, Shaped

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.random import Stream, next_word, uniforms
from zombi_jax.engine.step import Event
from zombi_jax.engine.thinning import Reading
from zombi_jax.engine.xla import get, switch
from zombi_jax.genomes import log
from zombi_jax.genomes.coupled.context import DROP, IDLE, PendingEvent
from zombi_jax.genomes.coupled.edits import (
    Cells,
    ChromosomeCells,
    Slot,
    count_family,
    find_chromosome,
    high,
    nth_chromosome,
)
from zombi_jax.genomes.parameters import GenomeConfig, GenomeNumbers, Unit, below
from zombi_jax.trees.map_curves import MapThinning


class ChoiceInputs(NamedTuple):
    """All that the draw of an event's details reads.

    Attributes:
        config, numbers: The structure and the parameters of the model.
        receive: Draws the slot that receives a transfer, or -1 if none can. It is given the donor's slot, the
            family, the time and a seed.
        cells: The buffer of genomes.
        is_kept: Thins an event, given a uniform draw, its channel, its family and its slot. None if all
            families have the same rates.
        genome: Gives the genome in a slot.
        pick: From a uniform draw and a channel, picks a slot in proportion to its rate.
        thinning: Thins an event from the ceilings of its curves. None if the rates have none.
    """

    config: GenomeConfig
    numbers: GenomeNumbers
    receive: Callable[[Array, Array, Array, Array], Array]
    cells: Cells
    is_kept: Callable[[Array, Array, Array, Array], Array] | None
    genome: Callable[[Array], Slot]
    pick: Callable[[Array, Array], Array]
    thinning: MapThinning | None = None


def of_channel(values: list[AnyArray], channel: Int[Array, ""]) -> Shaped[Array, ""]:
    """The one of some values, a value for each channel, that belongs to the channel that fired."""
    return get(jnp.stack(values), channel)


def _fits_cap(
    cap: Float[AnyArray, ""], cells: Cells, source: ChromosomeCells, pending: PendingEvent, other: Slot
) -> Bool[Array, ""]:
    """Whether, once a gene segment is copied into `other`, none of its families has over `cap` copies."""
    length = pending.length * (pending.kind <= log.TRANSFER)
    if not other.config.ordered:
        family = high(get(cells, source.start + pending.start))
        return (length == 0) | (count_family(cells, other.first_gene, other.genes * length, family) < cap)

    def look(index: Array, fits: Array) -> Array:
        family = high(get(cells, source.start + lax.rem(pending.start + index, source.length)))
        tail = jnp.minimum(length, source.length - pending.start)
        ranges = (
            (other.first_gene, other.genes),
            (source.start + pending.start, tail),
            (source.start, length - tail),
        )
        copies = [count_family(cells, start, count, family) for start, count in ranges]
        return fits & (copies[0] + copies[1] + copies[2] <= cap)

    return lax.fori_loop(jnp.int32(0), length, look, jnp.bool_(True))


def recipient_of(
    inputs: ChoiceInputs, event: Event, is_transfer: Array, slot: Array, family: Array, stream: Stream
) -> tuple[Int[Array, ""], Stream]:
    """Draw the slot that receives a transfer from `slot`. It is -1 if none can, or for any other event."""
    # The same lineages live all the way to the horizon. Unless weights depend on the exact time, we take the
    # middle, which no rounding can put outside that interval.
    time = event.time if inputs.numbers.decay is not None else (event.start + event.horizon) / 2
    seed, stream = next_word(stream)
    return switch(
        is_transfer, [lambda: jnp.int32(-1), lambda: inputs.receive(slot, family, time, seed)]
    ), stream


def choose_event(
    inputs: ChoiceInputs, event: Event, stream: Stream
) -> tuple[PendingEvent, Reading | None, Stream]:
    """Draw the genome, the chromosome, the gene segment and any recipient of an event.

    Its kind is `IDLE` if it cannot happen, or if it is thinned out.
    """
    numbers, cells, channel = inputs.numbers, inputs.cells, event.channel
    (lineage, target, place, reach, second, opening, chance, replacing), stream = uniforms(stream, 8)
    kind, unit = (
        of_channel([jnp.int32(x) for x in each], channel) for each in zip(*inputs.config.units, strict=True)
    )
    slot = inputs.pick(lineage, channel)
    own, by_gene = inputs.genome(slot), (unit == Unit.COPY) | (unit == Unit.GENOME)
    rank = jnp.where(by_gene, own.chromosomes, below(target, own.chromosomes))
    source = find_chromosome(cells, own, rank, jnp.where(by_gene, below(target, own.genes), own.genes))
    rank, size, start = source.place - own.base, source.length, below(place, source.length)

    length = jnp.int32(1)
    if numbers.extents:
        goes_on = of_channel(
            [numbers.extents.get(each, jnp.float64(0)) for each in numbers.channels], channel
        )
        length = jnp.minimum(1 + jnp.log(reach) / jnp.log(jnp.minimum(goes_on, 1 - 2.0**-53)), size).astype(
            jnp.int32
        )
        length = jnp.where(source.is_circular, length, jnp.minimum(length, size - start))
    family = high(get(cells, source.start + start))
    recipient, stream = recipient_of(inputs, event, kind == log.TRANSFER, slot, family, stream)
    to = jnp.where(recipient < 0, slot, recipient)
    partner = below(second, own.chromosomes - 1)
    partner = partner + (partner >= rank)
    replaces = (
        False if numbers.replacement is None else (kind == log.TRANSFER) & (replacing < numbers.replacement)
    )
    pending = PendingEvent(kind, slot, to, rank, partner, start, length, was=start, replaces=replaces).typed()

    is_gene_segment = (kind <= log.TRANSLOCATION) & (kind != log.ORIGINATION)
    happens = (~is_gene_segment | (size > 0)) & ((kind != log.TRANSFER) | (recipient >= 0))
    if inputs.is_kept is not None:
        happens &= ~is_gene_segment | inputs.is_kept(chance, channel, family, slot)
    reading = None
    if inputs.thinning is not None:
        column = channel if numbers.own_rates is None else numbers.own_rates_of(family).column_of(channel)
        stays, reading, stream = inputs.thinning.is_kept(column, own.segment, event.time, happens, stream)
        happens &= stays
    if numbers.max_family_size is not None:
        checked = pending._replace(length=pending.length * happens)
        happens &= _fits_cap(numbers.max_family_size, cells, source, checked, inputs.genome(to))
    if inputs.config.ordered:
        pending, possible = _on_chromosomes(
            pending, is_gene_segment, source, nth_chromosome(cells, own, partner), own, (reach, opening)
        )
        happens &= possible
    pending = pending._replace(
        kind=jnp.where(happens, pending.kind, IDLE),
        turn=pending.turn * happens,
        partner_turn=pending.partner_turn * happens,
    )
    return pending.typed(), reading, stream


def _on_chromosomes(
    pending: PendingEvent,
    is_gene_segment: Bool[Array, ""],
    source: ChromosomeCells,
    partner: ChromosomeCells,
    own: Slot,
    shares: tuple[Float[Array, ""], Float[Array, ""]],
) -> tuple[PendingEvent, Bool[Array, ""]]:
    """Add an event's rotations and cuts in an ordered genome, and tell whether the genome allows it."""
    kind, size = pending.kind, source.length
    cuts, fuses, drops = kind == log.FISSION, kind == log.FUSION, kind == log.CHROMOSOME_LOSS
    turn = (
        pending.start
        * source.is_circular
        * (cuts | fuses | (is_gene_segment & (pending.start + pending.length > size)))
    )
    partner_turn = below(shares[1], partner.length) * (fuses & partner.is_circular)
    pending = pending._replace(
        kind=jnp.where(drops & (size == 0), DROP, kind),
        start=jnp.where(is_gene_segment, pending.start - turn, 0),
        length=jnp.where(cuts, 1 + below(shares[0], size - 1), jnp.where(drops, size, pending.length)),
        turn=turn,
        partner_turn=partner_turn,
        was=jnp.where(is_gene_segment, pending.start, turn),
        partner_was=partner_turn,
    )
    needs_two = fuses | drops | (kind == log.TRANSLOCATION)
    return pending, (~needs_two | (own.chromosomes > 1)) & (~cuts | (size > 1))
