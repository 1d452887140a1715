"""What each kind of event does to the genes and the chromosomes of a genome.

Each public function takes one step of a pending event, and `perform` chooses among them.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int

from zombi_jax.engine.xla import get, select, switch
from zombi_jax.genomes import log
from zombi_jax.genomes.coupled.context import (
    ADD_DOUBLE,
    CLOSE,
    DOUBLE,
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
    StepResult,
    record,
)
from zombi_jax.genomes.coupled.edits import (
    ChromosomeCells,
    Edit,
    IntLike,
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
from zombi_jax.genomes.parameters import FOUNDING, below

Step = Callable[[EventContext], StepResult]


def inserted(context: EventContext, into: ChromosomeCells, gap: IntLike, count: IntLike, edit: Edit) -> Edit:
    """Complete an edit, so that it inserts the `count` genes that it takes at a gap of a chromosome."""
    edit, end = edit._replace(place=into.place, value=resized(into.header, count)), context.other.end
    if context.config.ordered:
        return edit._replace(to=into.start + gap).shifting(into.start + gap, end, count)
    # Without an order there is one gene, and it goes last.
    gene = cell(high(get(context.cells, edit.source)), edit.lines, 0)
    return edit._replace(length=0, to=end, other_place=end, other_value=gene)


def _removed(context: EventContext, out_of: ChromosomeCells, at: Int[Array, ""], count: IntLike) -> Edit:
    """The edit that removes `count` genes, from the cell `at`, out of a chromosome."""
    edit, end = Edit(place=out_of.place, value=resized(out_of.header, -count)), context.other.end
    # Without an order, the last gene fills the gap.
    return (
        edit.shifting(at + count, end, -count)
        if context.config.ordered
        else edit._replace(other_place=at, other_value=get(context.cells, end - 1))
    )


def _replace_resident(
    context: EventContext, source: ChromosomeCells, family: Array, otherwise: StepResult
) -> StepResult:
    """The step that removes the resident which a transferred gene replaces, or else `otherwise`.

    In a transfer to the donor itself, the genes that are being transferred are never the ones replaced.
    """
    pending, cells, other = context.pending, context.cells, context.other
    is_self, wanted = pending.slot == pending.to, (pending.replaces > 0) & (pending.cleared == 0)
    first, spared = source.start + pending.start, jnp.where(is_self & wanted, pending.length, 0)
    copies = count_family(cells, other.first_gene, other.genes * wanted, family)
    copies -= count_family(cells, first, spared, family)
    rank = jnp.where(copies > 0, below(context.shares[2], copies), -1)
    at = nth_copy(cells, other, family, rank, (first, first + spared))
    holder = find_chromosome(cells, other, other.chromosomes, at - other.first_gene)
    start = pending.start - (is_self & (holder.place == source.place) & (at < first))
    if not context.config.ordered:
        start = jnp.where(is_self & (first == other.end - 1), at - source.start, pending.start)
    gone = context.record(
        GENE, log.REPLACED, lineage=context.nodes[1], line=middle(get(cells, at)), family=family
    )
    result = StepResult(pending._replace(start=start, cleared=1), _removed(context, holder, at, 1), gone, -1)
    return select(copies > 0, result.typed(), otherwise.typed())


def pass_gene(context: EventContext) -> StepResult:
    """Log the next gene of a duplication, a transfer or a loss. With the last one, make the edit."""
    pending, source = context.pending, context.chromosome()
    first, is_last = source.start + pending.start, pending.done + 1 == pending.length
    gene = get(context.cells, first + pending.done)
    is_transfer, gains = pending.kind == log.TRANSFER, pending.kind <= log.TRANSFER
    into = select(is_transfer, context.any_chromosome(), source)
    gap = jnp.where(is_transfer, context.gap(into), pending.start + pending.length)
    copied = Edit(first, pending.length, lines=context.ids.line - pending.done)
    edit = select(
        gains,
        inserted(context, into, gap, pending.length, copied).typed(),
        _removed(context, source, first, pending.length).typed(),
    )
    arrival: dict[str, IntLike] = {
        "destination": jnp.where(gains, middle(into.header), -1),
        "position": jnp.where(gains, gap, -1),
    }
    drops = pending.kind == log.CHROMOSOME_LOSS
    entry = context.record(
        GENE | MOVE * (is_last & ~drops),
        jnp.minimum(pending.kind, log.LOSS),
        line=middle(gene),
        family=high(gene),
        **context.gene_segment(source) | arrival,
    )
    rest = pending._replace(
        kind=jnp.where(is_last, jnp.where(drops, DROP, IDLE), pending.kind), done=pending.done + 1, cleared=0
    )
    genes = is_last * jnp.where(gains, pending.length, -pending.length)
    result = StepResult(rest, select(is_last, edit, Edit().typed()), entry, genes, ids=(gains, 0, 0))
    return (
        result
        if context.numbers.replacement is None
        else _replace_resident(context, source, high(gene), result)
    )


def new_family(context: EventContext) -> Int[Array, ""]:
    """The id of the family that originates now: the next unused one, unless a point names the family."""
    placed = context.numbers.founders + FOUNDING - 1 - context.point
    return jnp.where(context.point < FOUNDING, placed, context.ids.family)


def originate(context: EventContext) -> StepResult:
    """Put the first gene of a new family into a uniform gap of a uniform chromosome."""
    into, line, family = context.any_chromosome(), context.ids.line, new_family(context)
    gap = context.gap(into)
    edit = inserted(context, into, gap, 1, Edit())
    edit = edit._replace(other_place=edit.to, other_value=cell(family, line, 0))
    arrival: dict[str, IntLike] = {"destination": middle(into.header), "position": gap, "length": 1}
    entry = context.record(GENE | MOVE, log.ORIGINATION, line=line, family=family, **arrival)
    return StepResult(PendingEvent(), edit, entry, 1, ids=(1, 0, context.point >= FOUNDING))


def add_founder(context: EventContext) -> StepResult:
    """Add the next gene of the genome at time 0.

    Of n chromosomes, number `rank` gets the families `rank`, `rank + n` and so on, at its end. The pending
    event keeps the current family in `start`, and the number of its copies so far in `done`.
    """
    pending, numbers, line = context.pending, context.numbers, context.ids.line
    family, into = pending.start, context.chromosome()
    copies = jnp.where(family < numbers.founders, numbers.copies_of(family), 0)
    edit = Edit(
        place=into.place,
        value=resized(into.header, 1),
        other_place=into.start + into.length,
        other_value=cell(family, line, 0),
    ).shifting(into.start + into.length, context.own.end, 1)
    adds_founder, repeats = copies > 0, pending.done + 1 < copies
    goes_on = family + context.own.chromosomes < numbers.founders
    rank = pending.rank + (~repeats & ~goes_on)
    start = jnp.where(repeats, family, jnp.where(goes_on, family + context.own.chromosomes, rank))
    kind = jnp.where(rank < context.own.chromosomes, FIRST_GENE, IDLE)
    entry = context.record(
        GENE * adds_founder,
        jnp.where(pending.done > 0, log.ROOT_COPY, log.FOUNDER),
        line=line - pending.done,
        family=family,
    )
    rest = PendingEvent(kind, rank=rank, start=start, done=(pending.done + 1) * repeats)
    return StepResult(
        rest,
        select(adds_founder, edit.typed(), Edit().typed()),
        entry,
        adds_founder,
        ids=(adds_founder, 0, 0),
    )


def nothing(context: EventContext) -> StepResult:
    """The step that changes nothing and logs nothing."""
    return StepResult(PendingEvent(), Edit(), context.record(0, 0))


def turn(context: EventContext) -> StepResult:
    """Rotate a circular chromosome, so that the edit that follows need not wrap round its end."""
    pending, is_first = context.pending, context.pending.turn > 0
    ring = nth_chromosome(context.cells, context.own, jnp.where(is_first, pending.rank, pending.partner))
    edit = moved(
        ring.start, jnp.where(is_first, pending.turn, pending.partner_turn), ring.start + ring.length
    )
    return StepResult(
        pending._replace(turn=0, partner_turn=pending.partner_turn * is_first), edit, context.record(0, 0)
    )


def rearrange(context: EventContext) -> StepResult:
    """Make an inversion, a transposition or a translocation."""
    pending, source = context.pending, context.chromosome()
    stays, leaves = pending.kind == log.INVERSION, pending.kind == log.TRANSLOCATION
    into = nth_chromosome(context.cells, context.own, jnp.where(leaves, pending.partner, pending.rank))
    gap = jnp.where(stays, pending.start, context.gap(into, pending.length * ~leaves))
    flip = stays | (context.shares[2] < context.numbers.flip)
    before = into.start + gap + pending.length * (~leaves & (gap > pending.start))
    edit = moved(source.start + pending.start, pending.length, before, flip)._replace(
        place=source.place,
        value=resized(source.header, -pending.length * leaves),
        other_place=into.place,
        other_value=resized(into.header, pending.length * leaves),
    )
    arrival = {"destination": middle(into.header), "position": gap, "flipped": flip}
    return StepResult(
        PendingEvent(), edit, context.record(MOVE, pending.kind, **context.gene_segment(source) | arrival)
    )


def split(context: EventContext) -> StepResult:
    """Make a fission: one chromosome becomes two with new ids."""
    source, cut, new = context.chromosome(), context.pending.length, context.ids.chromosome
    edit = Edit(
        place=source.place,
        value=cell(cut, new, source.is_circular),
        other_place=source.place + 1,
        other_value=cell(source.length - cut, new + 1, source.is_circular),
    ).shifting(source.place + 1, context.own.end, 1)
    return StepResult(
        PendingEvent(),
        edit,
        context.record(MOVE, log.FISSION, **context.gene_segment(source), new=new),
        0,
        1,
        (0, 2, 0),
    )


def fuse(context: EventContext) -> StepResult:
    """Begin a fusion, by appending the partner's genes. Its header is dropped in the next step."""
    pending, source, new = context.pending, context.chromosome(), context.ids.chromosome
    partner = nth_chromosome(context.cells, context.own, pending.partner)
    edit = moved(partner.start, partner.length, source.start + source.length)._replace(
        place=source.place,
        value=cell(source.length + partner.length, new, source.is_circular),
        other_place=partner.place,
    )
    fields = context.gene_segment(source) | {
        "destination": middle(partner.header),
        "position": pending.partner_was,
        "length": -1,
    }
    rest = pending._replace(kind=DROP, rank=pending.partner, was=-1)
    return StepResult(rest, edit, context.record(MOVE, log.FUSION, **fields, new=new), ids=(0, 1, 0))


def drop(context: EventContext) -> StepResult:
    """Remove the header of an emptied chromosome. Unless it has fused, that is logged as its loss."""
    source = context.chromosome()
    entry = context.record(
        MOVE * (context.pending.was >= 0), log.CHROMOSOME_LOSS, **context.gene_segment(source)
    )
    return StepResult(PendingEvent(), Edit().shifting(source.place + 1, context.own.end, -1), entry, 0, -1)


def add_chromosome(context: EventContext) -> StepResult:
    """Add an empty chromosome: one that originates, or the next one of the genome at time 0."""
    own, new, founds = context.own, context.ids.chromosome, context.pending.kind == FIRST_CHROMOSOME
    is_circular = True if context.numbers.circular is None else ~founds | get(context.numbers.circular, new)
    edit = Edit(place=own.first_gene, value=cell(0, new, is_circular)).shifting(own.first_gene, own.end, 1)
    following = FIRST_GENE if context.numbers.burn_in is None else IDLE
    kind = jnp.where(
        founds, jnp.where(new + 1 < context.numbers.chromosomes, FIRST_CHROMOSOME, following), IDLE
    )
    entry = context.record(MOVE * ~founds, log.CHROMOSOME_ORIGINATION, new=new)
    return StepResult(PendingEvent(kind), edit, entry, 0, 1, (0, 1, 0))


def double(context: EventContext) -> StepResult:
    """Take a WGD past the next gene of a chromosome or, after the last, close the gaps that have opened.

    The genes of the chromosome's copy gather at the end of the genome. A pair that is not retained has its
    gene on either of the two with the same chance. Of the `done` genes so far, `start` have stayed and
    `length` have gone to the copy. `partner` is the number of chromosomes before the WGD.
    """
    pending, source, end = context.pending, context.chromosome(), context.own.end
    assert context.numbers.retention is not None
    gene, has_gene = get(context.cells, source.start + pending.done), pending.done < source.length
    is_pair = has_gene & (context.shares[0] < get(context.numbers.retention, context.point))
    is_first = context.shares[1] < 0.5
    stays, goes = is_pair | is_first, is_pair | ~is_first
    edit = Edit(
        place=jnp.where(stays, source.start + pending.start, -1),
        value=gene,
        other_place=jnp.where(goes, end, -1),
        other_value=jnp.where(is_pair, cell(high(gene), context.ids.line, gene & 1), gene),
    )
    entry = context.record(GENE * is_pair, log.WGD, line=middle(gene), family=high(gene))
    rest = pending._replace(done=pending.done + 1, start=pending.start + stays, length=pending.length + goes)
    passed = StepResult(rest, edit, entry, goes, ids=(is_pair, 0, 0))

    gap, new = source.length - pending.start, context.ids.chromosome
    if context.config.ordered:
        edit = Edit(place=source.place, value=cell(pending.start, new, source.is_circular))
        entry = context.record(MOVE, log.WGD, chromosome=middle(source.header), length=source.length, new=new)
        rest = pending._replace(kind=ADD_DOUBLE)
    else:
        edit = Edit(place=source.place, value=resized(source.header, pending.length - gap))
        entry, rest = context.record(0, 0), PendingEvent()
    closed = StepResult(rest, edit.shifting(source.start + source.length, end, -gap), entry, -gap)
    return select(has_gene, passed.typed(), closed.typed())


def add_double(context: EventContext) -> StepResult:
    """Give the genes that `double` has gathered a header, and go on to the next chromosome."""
    pending, own = context.pending, context.own
    header = cell(pending.length, context.ids.chromosome + 1, context.chromosome().is_circular)
    edit = Edit(place=own.first_gene, value=header).shifting(own.first_gene, own.end, 1)
    kind = jnp.where(pending.rank + 1 < pending.partner, DOUBLE, IDLE)
    rest = PendingEvent(kind, pending.slot, pending.to, pending.rank + 1, pending.partner)
    return StepResult(rest, edit, context.record(0, 0), 0, 1, (0, 2, 0))


def open_segment(context: EventContext) -> StepResult:
    """Open a branch segment. If it begins a daughter in a new slot, copy her parent's genome there."""
    own, other = context.own, context.other
    edit = Edit().shifting(
        own.base, jnp.where(own.base == other.base, own.base, own.end), other.base - own.base
    )
    return StepResult(
        PendingEvent(),
        edit,
        context.record(0, 0),
        own.genes - other.genes,
        own.chromosomes - other.chromosomes,
    )


def _next_genes(context: EventContext, at: Int[Array, ""]) -> tuple[Int[Array, " word"], Array, Array]:
    """The words that list the genes from the cell `at` on, how many are used, and for how many genes."""
    count = jnp.minimum(context.own.end - at, WIDTH)
    return lax.dynamic_slice_in_dim(context.cells, at, WIDTH).astype(jnp.int32), count, count


def close_branch(
    context: EventContext, listing: Callable[[EventContext, Array], tuple[Array, Array, Array]] = _next_genes
) -> StepResult:
    """Log the next piece of the gene order at the end of a branch: a header, or a `listing` of genes."""
    if not context.config.ordered:
        return nothing(context)
    own, at = context.own, context.own.base + context.pending.done
    (words, used, count), first, is_header = listing(context, at), get(context.cells, at), at < own.first_gene
    count = jnp.where(is_header, 1, count)
    header = context.record(KARYOTYPE, first & 1, chromosome=middle(first), length=high(first))
    entry = select(is_header, header, record(context.config, ORDER, used, words))
    # The steps are taken even if nothing is kept, since each of them draws from the stream.
    entry["tables"] *= context.config.history
    rest = context.pending._replace(
        kind=jnp.where(at + count < own.end, CLOSE, IDLE), done=context.pending.done + count
    )
    return StepResult(rest, Edit(), entry)


STEPS: dict[int, Step] = {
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
    OPEN: open_segment,
    CLOSE: close_branch,
    DOUBLE: double,
    ADD_DOUBLE: add_double,
}


def perform(context: EventContext) -> StepResult:
    """Take the next step of the pending event. Only the kinds that the model can have are compiled."""
    pending, kinds = context.pending, [IDLE, *(kind for kind, _ in context.config.units)]
    kinds += [FIRST_CHROMOSOME, FIRST_GENE, OPEN, CLOSE, *[TURN, DROP] * context.config.ordered]
    kinds += [DOUBLE, *[ADD_DOUBLE] * context.config.ordered] * context.config.has_wgd
    return take_step(context, {kind: STEPS[kind] for kind in kinds}, next_kind(pending))


def next_kind(pending: PendingEvent) -> Int[Array, ""]:
    """The kind of the next step of an event: its own, once its chromosomes have been rotated."""
    return jnp.where(pending.turn + pending.partner_turn > 0, TURN, pending.kind)


def take_step(context: EventContext, by_kind: dict[int, Step], kind: Int[Array, ""]) -> StepResult:
    """Take the step that belongs to a kind. One that several kinds share is compiled once."""
    steps, branch = list(dict.fromkeys(by_kind.values())), np.zeros(max(by_kind) - IDLE + 1, np.int32)
    branch[np.subtract(list(by_kind), IDLE)] = [steps.index(step) for step in by_kind.values()]
    branches = [lambda step=step: step(context).typed() for step in steps]
    return switch(get(jnp.asarray(branch), kind - IDLE), branches)
