"""What the events of nucleotide genomes do.

An event first cuts the blocks that it begins, ends or lands in. What is left is an event of an ordered genome
whose genes are blocks, and the steps of `coupled.events` carry it out.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Int

from zombi_jax.engine.xla import get, put
from zombi_jax.genomes import log
from zombi_jax.genomes.coupled import events
from zombi_jax.genomes.coupled.context import (
    CLOSE,
    DROP,
    FIRST_CHROMOSOME,
    GENE,
    IDLE,
    MOVE,
    OPEN,
    TURN,
    WIDTH,
    EventContext,
    PendingEvent,
    StepResult,
)
from zombi_jax.genomes.coupled.edits import (
    ChromosomeCells,
    Edit,
    IntLike,
    Slot,
    cell,
    find_chromosome,
    high,
    middle,
    nth_chromosome,
)
from zombi_jax.genomes.nucleotide.cuts import (
    GENIC,
    LOWER_INSIDE,
    UPPER_INSIDE,
    block_cell,
    flags_of,
    length_of,
)

CUT, INDEL_CUT = log.DELETION + 1, log.DELETION + 2  # the kinds of record for a cut, and for that of an indel


class Details(NamedTuple):
    """The `details` of a `PendingEvent`.

    In the event itself, `start`, `length` and the turns count blocks, as they will be once all cuts are made.
    `was` and `partner_was` are where the arc starts and where it lands, in bases. `partner` is the chromosome
    that it lands on, and `to` is the genome of the next cut for as long as there is one.

    Attributes:
        cuts: The cuts that are yet to be made, each as `cell << 32 | offset`. They go from the last to the
            first, so that none moves another, and then come zeros.
        recipient: The slot of the genome that the event changes.
        gap: The block before which it lands.
        bases: The length of the arc, or of the new DNA.
        flags: Those of the new DNA.
        too_long: Whether the event would make a chromosome longer than the limit, which ends the replicate.
    """

    cuts: tuple[Int[Array, ""], Int[Array, ""], Int[Array, ""]]
    recipient: Int[Array, ""]
    gap: Int[Array, ""]
    bases: Int[Array, ""]
    flags: Int[Array, ""]
    too_long: Int[Array, ""]

    @staticmethod
    def blank() -> "Details":
        return Details((jnp.int64(0), jnp.int64(0), jnp.int64(0)), *[jnp.int32(0)] * 5)

    def next_slot(self, slot: IntLike, own: Slot) -> Int[Array, ""]:
        """The slot that the next step changes, for an event in the genome `own`, which is in `slot`."""
        place = self.cuts[0] >> 32
        return jnp.where((place >= own.first_gene) & (place < own.end), slot, self.recipient)


class BlockContext(EventContext):
    """The context of an event whose destination has been drawn already, and whose records are in bases."""

    def any_chromosome(self) -> ChromosomeCells:
        return nth_chromosome(self.cells, self.other, self.pending.partner)

    def gap(self, into: ChromosomeCells, without: IntLike = 0) -> Int[Array, ""]:
        return self.pending.details.gap

    def gene_segment(self, chromosome: ChromosomeCells) -> dict[str, IntLike]:
        return super().gene_segment(chromosome) | {"length": self.pending.details.bases}

    def record(self, tables: IntLike, kind: IntLike, **fields: IntLike) -> dict[str, Array]:
        if "position" in fields:
            fields["position"] = self.pending.partner_was
            kind = jnp.where(self.pending.kind == log.DELETION, log.DELETION, kind)
        return super().record(tables, kind, **fields)


def cut(context: EventContext) -> StepResult:
    """Make two new blocks of one. The record has their lengths as its `family` and its `target`."""
    pending, genome, new = context.pending, context.other, context.ids.line
    first, *later = pending.details.cuts
    place, offset = high(first), first.astype(jnp.int32)
    block = get(context.cells, place)
    size, flags, is_reversed = length_of(block), flags_of(block), block.astype(jnp.int32) & 1
    lower = jnp.where(is_reversed, size - offset, offset)
    halves = (
        block_cell(lower, (flags | UPPER_INSIDE) * (flags > 0), new, is_reversed),
        block_cell(size - lower, (flags | LOWER_INSIDE) * (flags > 0), new + 1, is_reversed),
    )
    into = find_chromosome(context.cells, genome, genome.chromosomes, place - genome.first_gene)
    edit = events.inserted(context, into, place - into.start + 1, 1, Edit())._replace(
        other_place=place + is_reversed, other_value=halves[0], third=(place + 1 - is_reversed, halves[1])
    )
    kind = jnp.where(pending.kind >= log.INSERTION, INDEL_CUT, CUT)
    entry = context.record(GENE, kind, line=middle(block), family=lower, target=size - lower)
    details = pending.details._replace(cuts=(*later, jnp.int64(0)))
    rest = pending._replace(to=details.next_slot(pending.slot, context.own), details=details)
    return StepResult(rest, edit, entry, 1, ids=(2, 0, 0))


def _new_block(context: EventContext, **fields: IntLike) -> tuple[Array, dict[str, Array], Array]:
    """The cell and the record of an event's new DNA, and whether that is a gene."""
    details, line = context.pending.details, context.ids.line
    block = block_cell(details.bases, details.flags, line)
    fields |= {"line": line, "family": high(block), "length": details.bases}
    return block, context.record(GENE | MOVE, context.pending.kind, **fields), details.flags >= GENIC


def add_block(context: EventContext) -> StepResult:
    """Make an origination or an insertion."""
    into, gap = context.chromosome(), context.pending.start
    block, entry, is_gene = _new_block(context, destination=middle(into.header), position=gap)
    edit = events.inserted(context, into, gap, 1, Edit())
    return StepResult(
        PendingEvent(), edit._replace(other_place=edit.to, other_value=block), entry, 1, ids=(1, 0, is_gene)
    )


def add_ring(context: EventContext) -> StepResult:
    """Add a circular chromosome that is one new gene."""
    own, new = context.own, context.ids.chromosome
    block, entry, _ = _new_block(context, new=new)
    edit = Edit(place=own.first_gene, value=cell(1, new, True), other_place=own.end + 1, other_value=block)
    return StepResult(PendingEvent(), edit.shifting(own.first_gene, own.end, 1), entry, 1, 1, (1, 1, 1))


def add_founder(context: EventContext) -> StepResult:
    """Add the next cell of the genome at time 0, which is a header or a block."""
    founding, done = context.numbers.bases, context.pending.done
    assert founding is not None
    value, is_block = get(founding.cells, founding.first + done), done >= context.numbers.chromosomes
    rest = PendingEvent(jnp.where(done + 1 < founding.count, FIRST_CHROMOSOME, IDLE), done=done + 1)
    entry = context.record(GENE * is_block, log.FOUNDER, line=middle(value), family=high(value))
    edit = Edit(place=context.own.end, value=value)
    return StepResult(rest, edit, entry, is_block, ~is_block, (is_block, ~is_block, 0))


def _next_runs(context: EventContext, at: Int[Array, ""]) -> tuple[Int[Array, " word"], Array, Array]:
    """List the blocks from the cell `at` on as `tables.ORDERS` does, for `events.close_branch`."""
    own = context.own
    # Under lockstep this runs in every step, so it must be over at once unless a branch closes.
    end = jnp.where((context.pending.kind == CLOSE) & (at >= own.first_gene), own.end, at)

    def word(place: Array) -> Array:
        return get(context.cells, place).astype(jnp.int32)

    def turn(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        words, used, first = carry
        last, most = word(first - 1), jnp.where(first > own.first_gene, end, first)
        step = 2 - 4 * (last & 1)
        stop = lax.while_loop(
            lambda x: (x < most) & (word(x) == last + step * (x + 1 - first)), lambda x: x + 1, first
        )
        words = put(words, used, jnp.where(stop > first, first - stop, word(first)))
        return words, used + 1, jnp.maximum(stop, first + 1)

    first = jnp.zeros(WIDTH, jnp.int32), jnp.int32(0), at
    words, used, stop = lax.while_loop(lambda carry: (carry[1] < WIDTH) & (carry[2] < end), turn, first)
    return words, used, stop - at


_STEPS: dict[int, events.Step] = events.STEPS | {
    CLOSE: partial(events.close_branch, listing=_next_runs),
    **dict.fromkeys([log.ORIGINATION, log.INSERTION], add_block),
    log.DELETION: events.pass_gene,
    log.CHROMOSOME_ORIGINATION: add_ring,
    FIRST_CHROMOSOME: add_founder,
    CUT: cut,
}


def no_cell() -> tuple[Array, Array]:
    """The `third` of an `Edit` that sets no third cell."""
    return jnp.int32(-1), jnp.int64(0)


def perform(context: EventContext) -> StepResult:
    """Take the next step of the pending event."""
    pending = context.pending

    def with_details(step: events.Step) -> events.Step:
        def detailed(context: EventContext) -> StepResult:
            result = step(context)
            rest = result.pending._replace(details=result.pending.details or pending.details)
            return result._replace(
                pending=rest, edit=result.edit._replace(third=result.edit.third or no_cell())
            )

        return detailed

    kinds = [
        IDLE,
        *(kind for kind, _ in context.config.units),
        FIRST_CHROMOSOME,
        OPEN,
        CLOSE,
        TURN,
        DROP,
        CUT,
    ]
    wrapped = {step: with_details(step) for step in _STEPS.values()}
    kind = jnp.where(pending.details.cuts[0] > 0, CUT, events.next_kind(pending))
    return events.take_step(BlockContext(*context), {x: wrapped[_STEPS[x]] for x in kinds}, kind)
