"""What each event does to the genes and the chromosomes of a genome, one step at a time."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.engine.xla import get, select, switch
from zombi_jax.genomes import log
from zombi_jax.genomes.coupled.context import (
    CLOSE,
    DROP,
    FIRST_CHROMOSOME,
    FIRST_GENE,
    GENE,
    IDLE,
    KARYOTYPE,
    MOVE,
    OPEN,
    ORDER,
    TURN,
    WIDTH,
    EventContext,
    PendingEvent,
    Result,
    record,
)
from zombi_jax.genomes.coupled.edits import (
    Chromosome,
    Edit,
    cell,
    count_family,
    find_chromosome,
    high,
    middle,
    moved,
    nth_chromosome,
    nth_copy,
    resized,
)
from zombi_jax.genomes.parameters import below


def _inserted(context: EventContext, into: Chromosome, gap: Array, count: Any, edit: Edit) -> Edit:
    edit, end = edit._replace(place=into.place, value=resized(into.header, count)), context.other.end
    if context.form.ordered:
        return edit._replace(to=into.start + gap).shifting(into.start + gap, end, count)
    # Without an order there is one gene, and it goes last.
    gene = cell(high(get(context.cells, edit.source)), edit.lines, 0)
    return edit._replace(count=0, to=end, other_place=end, other_value=gene)


def _removed(context: EventContext, out_of: Chromosome, at: Array, count: Any) -> Edit:
    edit, end = Edit(place=out_of.place, value=resized(out_of.header, -count)), context.other.end
    # Without an order, the last gene fills the gap.
    return (
        edit.shifting(at + count, end, -count)
        if context.form.ordered
        else edit._replace(other_place=at, other_value=get(context.cells, end - 1))
    )


def _replace_resident(context: EventContext, source: Chromosome, family: Array, otherwise: Result) -> Result:
    """Remove a copy of the family from the recipient, if one is to go. The gene segment itself is spared."""
    act, cells, other = context.act, context.cells, context.other
    is_self, wanted = act.slot == act.to, (act.replaces > 0) & (act.cleared == 0)
    first, spared = source.start + act.start, jnp.where(is_self & wanted, act.length, 0)
    copies = count_family(cells, other.first_gene, other.genes * wanted, family)
    copies -= count_family(cells, first, spared, family)
    rank = jnp.where(copies > 0, below(context.shares[2], copies), -1)
    at = nth_copy(cells, other, family, rank, (first, first + spared))
    holder = find_chromosome(cells, other, other.chromosomes, at - other.first_gene)
    start = act.start - (is_self & (holder.place == source.place) & (at < first))
    if not context.form.ordered:
        start = jnp.where(is_self & (first == other.end - 1), at - source.start, act.start)
    gone = context.record(
        GENE, log.REPLACED, lineage=context.nodes[1], line=middle(get(cells, at)), family=family
    )
    result = Result(act._replace(start=start, cleared=1), _removed(context, holder, at, 1), gone, -1)
    return select(copies > 0, result.typed(), otherwise.typed())


def pass_gene(context: EventContext) -> Result:
    """Log the next gene of a duplication, a transfer or a loss. After the last one, make the edit."""
    act, source = context.act, context.chromosome()
    first, is_last = source.start + act.start, act.done + 1 == act.length
    gene = get(context.cells, first + act.done)
    is_transfer, gains = act.kind == log.TRANSFER, act.kind <= log.TRANSFER
    into = select(is_transfer, context.any_chromosome(), source)
    gap = jnp.where(is_transfer, into.gap(context.shares[1]), act.start + act.length)
    copied = Edit(first, act.length, lines=context.ids.line - act.done)
    edit = select(
        gains,
        _inserted(context, into, gap, act.length, copied).typed(),
        _removed(context, source, first, act.length).typed(),
    )
    arrival = {
        "destination": jnp.where(gains, middle(into.header), -1),
        "position": jnp.where(gains, gap, -1),
    }
    drops = act.kind == log.CHROMOSOME_LOSS
    entry = context.record(
        GENE | MOVE * (is_last & ~drops),
        jnp.minimum(act.kind, log.LOSS),
        line=middle(gene),
        family=high(gene),
        **context.gene_segment(source) | arrival,
    )
    rest = act._replace(
        kind=jnp.where(is_last, jnp.where(drops, DROP, IDLE), act.kind), done=act.done + 1, cleared=0
    )
    genes = is_last * jnp.where(gains, act.length, -act.length)
    result = Result(rest, select(is_last, edit, Edit().typed()), entry, genes, ids=(gains, 0, 0))
    return (
        result
        if context.numbers.replacement is None
        else _replace_resident(context, source, high(gene), result)
    )


def originate(context: EventContext) -> Result:
    into, ids = context.any_chromosome(), context.ids
    gap = into.gap(context.shares[1])
    edit = _inserted(context, into, gap, 1, Edit())
    edit = edit._replace(other_place=edit.to, other_value=cell(ids.family, ids.line, 0))
    arrival = {"destination": middle(into.header), "position": gap, "length": 1}
    entry = context.record(GENE | MOVE, log.ORIGINATION, line=ids.line, family=ids.family, **arrival)
    return Result(PendingEvent(), edit, entry, 1, ids=(1, 0, 1))


def add_founder(context: EventContext) -> Result:
    """Chromosome `rank` of n gets the families `rank`, `rank + n`, ... The family is in `start`."""
    act, numbers, line = context.act, context.numbers, context.ids.line
    family, into = act.start, context.chromosome()
    copies = jnp.where(family < numbers.founders, numbers.copies_of(family), 0)
    edit = Edit(
        place=into.place,
        value=resized(into.header, 1),
        other_place=context.own.end,
        other_value=cell(family, line, 0),
    )
    plants, repeats = copies > 0, act.done + 1 < copies
    goes_on = family + numbers.chromosomes < numbers.founders
    rank = act.rank + (~repeats & ~goes_on)
    start = jnp.where(repeats, family, jnp.where(goes_on, family + numbers.chromosomes, rank))
    kind = jnp.where(rank < numbers.chromosomes, FIRST_GENE, IDLE)
    entry = context.record(
        GENE * plants,
        jnp.where(act.done > 0, log.ROOT_COPY, log.FOUNDER),
        line=line - act.done,
        family=family,
    )
    rest = PendingEvent(kind, rank=rank, start=start, done=(act.done + 1) * repeats)
    return Result(rest, select(plants, edit.typed(), Edit().typed()), entry, plants, ids=(plants, 0, 0))


def nothing(context: EventContext) -> Result:
    return Result(PendingEvent(), Edit(), context.record(0, 0))


def turn(context: EventContext) -> Result:
    """Turn a ring, so that what follows need not wrap round it."""
    act, is_first = context.act, context.act.turn > 0
    ring = nth_chromosome(context.cells, context.own, jnp.where(is_first, act.rank, act.partner))
    edit = moved(ring.start, jnp.where(is_first, act.turn, act.partner_turn), ring.start + ring.length)
    return Result(act._replace(turn=0, partner_turn=act.partner_turn * is_first), edit, context.record(0, 0))


def rearrange(context: EventContext) -> Result:
    """An inversion, a transposition or a translocation."""
    act, source = context.act, context.chromosome()
    stays, leaves = act.kind == log.INVERSION, act.kind == log.TRANSLOCATION
    into = nth_chromosome(context.cells, context.own, jnp.where(leaves, act.partner, act.rank))
    gap = jnp.where(stays, act.start, into.gap(context.shares[1], act.length * ~leaves))
    flip = stays | (context.shares[2] < context.numbers.flip)
    before = into.start + gap + act.length * (~leaves & (gap > act.start))
    edit = moved(source.start + act.start, act.length, before, flip)._replace(
        place=source.place,
        value=resized(source.header, -act.length * leaves),
        other_place=into.place,
        other_value=resized(into.header, act.length * leaves),
    )
    arrival = {"destination": middle(into.header), "position": gap, "flipped": flip}
    return Result(
        PendingEvent(), edit, context.record(MOVE, act.kind, **context.gene_segment(source) | arrival)
    )


def split(context: EventContext) -> Result:
    source, cut, new = context.chromosome(), context.act.length, context.ids.chromosome
    edit = Edit(
        place=source.place,
        value=cell(cut, new, source.is_ring),
        other_place=source.place + 1,
        other_value=cell(source.length - cut, new + 1, source.is_ring),
    ).shifting(source.place + 1, context.own.end, 1)
    return Result(
        PendingEvent(),
        edit,
        context.record(MOVE, log.FISSION, **context.gene_segment(source), new=new),
        0,
        1,
        (0, 2, 0),
    )


def fuse(context: EventContext) -> Result:
    """Move the partner's genes. Its header is dropped in the next step."""
    act, source, new = context.act, context.chromosome(), context.ids.chromosome
    partner = nth_chromosome(context.cells, context.own, act.partner)
    edit = moved(partner.start, partner.length, source.start + source.length)._replace(
        place=source.place,
        value=cell(source.length + partner.length, new, source.is_ring),
        other_place=partner.place,
    )
    fields = context.gene_segment(source) | {
        "destination": middle(partner.header),
        "position": act.partner_was,
        "length": -1,
    }
    rest = act._replace(kind=DROP, rank=act.partner, was=-1)
    return Result(rest, edit, context.record(MOVE, log.FUSION, **fields, new=new), ids=(0, 1, 0))


def drop(context: EventContext) -> Result:
    """Remove an emptied chromosome. Unless it has fused, that is logged as its loss."""
    source = context.chromosome()
    entry = context.record(MOVE * (context.act.was >= 0), log.CHROMOSOME_LOSS, **context.gene_segment(source))
    return Result(PendingEvent(), Edit().shifting(source.place + 1, context.own.end, -1), entry, 0, -1)


def add_chromosome(context: EventContext) -> Result:
    own, new, founds = context.own, context.ids.chromosome, context.act.kind == FIRST_CHROMOSOME
    is_ring = True if context.numbers.circular is None else ~founds | get(context.numbers.circular, new)
    edit = Edit(place=own.first_gene, value=cell(0, new, is_ring)).shifting(own.first_gene, own.end, 1)
    kind = jnp.where(
        founds, jnp.where(new + 1 < context.numbers.chromosomes, FIRST_CHROMOSOME, FIRST_GENE), IDLE
    )
    entry = context.record(MOVE * ~founds, log.CHROMOSOME_ORIGINATION, new=new)
    return Result(PendingEvent(kind), edit, entry, 0, 1, (0, 1, 0))


def open_piece(context: EventContext) -> Result:
    """A daughter in a new slot copies her parent's genome."""
    own, other = context.own, context.other
    edit = Edit().shifting(
        own.base, jnp.where(own.base == other.base, own.base, own.end), other.base - own.base
    )
    return Result(
        PendingEvent(),
        edit,
        context.record(0, 0),
        own.genes - other.genes,
        own.chromosomes - other.chromosomes,
    )


def close_branch(context: EventContext) -> Result:
    """Log the gene order: the header of each chromosome, and then the genes, several at a time."""
    if not context.form.ordered:
        return nothing(context)
    own, at = context.own, context.own.base + context.act.done
    cells, is_header = lax.dynamic_slice_in_dim(context.cells, at, WIDTH), at < own.first_gene
    count = jnp.where(is_header, 1, jnp.minimum(own.end - at, WIDTH))
    header = context.record(KARYOTYPE, cells[0] & 1, chromosome=middle(cells[0]), length=high(cells[0]))
    entry = select(is_header, header, record(context.form, ORDER, count, cells.astype(jnp.int32)))
    # The steps are taken even if nothing is kept, since each of them draws from the stream.
    entry["tables"] *= context.form.history
    rest = context.act._replace(
        kind=jnp.where(at + count < own.end, CLOSE, IDLE), done=context.act.done + count
    )
    return Result(rest, Edit(), entry)


_STEPS = {
    IDLE: nothing,
    **dict.fromkeys([log.DUPLICATION, log.TRANSFER, log.LOSS, log.CHROMOSOME_LOSS], pass_gene),
    log.ORIGINATION: originate,
    **dict.fromkeys([log.INVERSION, log.TRANSPOSITION, log.TRANSLOCATION], rearrange),
    log.FISSION: split,
    log.FUSION: fuse,
    **dict.fromkeys([log.CHROMOSOME_ORIGINATION, FIRST_CHROMOSOME], add_chromosome),
    TURN: turn,
    DROP: drop,
    FIRST_GENE: add_founder,
    OPEN: open_piece,
    CLOSE: close_branch,
}


def perform(context: EventContext, in_lockstep: bool) -> Result:
    """Take the next step of an act. Only the kinds that the model can have are compiled."""
    act, kinds = context.act, [IDLE, *(kind for kind, _ in context.form.units)]
    kinds += [FIRST_CHROMOSOME, FIRST_GENE, OPEN, CLOSE, *[TURN, DROP] * context.form.ordered]
    steps = list(dict.fromkeys(_STEPS[kind] for kind in kinds))
    branch = np.zeros(CLOSE - IDLE + 1, np.int32)
    branch[np.subtract(kinds, IDLE)] = [steps.index(_STEPS[kind]) for kind in kinds]
    kind = jnp.where(act.turn + act.partner_turn > 0, TURN, act.kind)
    branches = [lambda step=step: step(context).typed() for step in steps]
    return switch(get(jnp.asarray(branch), kind - IDLE), branches, in_lockstep)
