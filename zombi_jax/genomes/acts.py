"""What an event does to the genomes of a sweep.

An event becomes an act, which takes one step for each edit or record that it needs. The clock stands still
until it is done.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from zombi_jax.engine.xla import get, select
from zombi_jax.genomes import log
from zombi_jax.genomes.cells import (
    Chromosome,
    Edit,
    Slot,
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
from zombi_jax.genomes.numbers import Form, Numbers
from zombi_jax.genomes.records import GENE, KARYOTYPE, MOVE, ORDER, WIDTH, record

IDLE = -1
# Acts that are no kind of event, after those that are.
TURN, DROP, FIRST_CHROMOSOME, FIRST_GENE, OPEN, CLOSE = range(11, 17)


class Act(NamedTuple):
    """An act in progress.

    Attributes:
        slot, to: The slots of the genome that it befalls, and of the one that it changes.
        rank, partner: The chromosome, and the other one of a translocation or a fusion.
        start, length: The segment. For a fission, `length` is where to cut.
        turn, partner_turn: How far those rings are yet to be turned.
        was, partner_was: What the log is to say of where the segment starts, and where the partner opens.
        done: The genes of the segment that have been logged.
        replaces, cleared: Whether residents are replaced, and whether that of the next gene has gone.
    """

    kind: Any = IDLE
    slot: Any = 0
    to: Any = 0
    rank: Any = 0
    partner: Any = 0
    start: Any = 0
    length: Any = 0
    turn: Any = 0
    partner_turn: Any = 0
    was: Any = 0
    partner_was: Any = 0
    done: Any = 0
    replaces: Any = 0
    cleared: Any = 0

    def typed(self) -> "Act":
        return Act(*map(jnp.int32, self))


class Ids(NamedTuple):
    """The next id of each kind."""

    line: Array
    chromosome: Array
    family: Array


class Scene(NamedTuple):
    """What a step of an act works with. `own` and `other` are its genomes, and `shares` are uniform draws."""

    form: Form
    numbers: Numbers
    cells: Array
    act: Act
    own: Slot
    other: Slot
    nodes: tuple[Array, Array]
    ids: Ids
    shares: tuple[Array, ...]

    def record(self, tables: Any, kind: Any, **fields: Any) -> dict[str, Array]:
        tables = tables if self.form.ordered else tables & GENE
        return record(self.form, tables, kind, **{"lineage": self.nodes[0], "target": self.nodes[1]} | fields)

    def chromosome(self) -> Chromosome:
        return nth_chromosome(self.cells, self.own, self.act.rank)

    def any_chromosome(self) -> Chromosome:
        """A uniform one of the genome that changes."""
        return nth_chromosome(
            self.cells, self.other, (self.shares[0] * self.other.chromosomes).astype(jnp.int32)
        )

    def segment(self, chromosome: Chromosome) -> dict[str, Array]:
        return {"chromosome": middle(chromosome.header), "start": self.act.was, "length": self.act.length}


class Result(NamedTuple):
    """What a step did: the rest of the act, the edit, and the genes, chromosomes and ids that it adds."""

    act: Act
    edit: Edit
    record: dict[str, Array]
    genes: Any = 0
    chromosomes: Any = 0
    ids: Any = (0, 0, 0)

    def typed(self) -> "Result":
        gains = jnp.int32(self.genes), jnp.int32(self.chromosomes), Ids(*map(jnp.int32, self.ids))
        return Result(self.act.typed(), self.edit.typed(), self.record, *gains)


def nothing(scene: Scene) -> Result:
    return Result(Act(), Edit(), scene.record(0, 0))


def turn(scene: Scene) -> Result:
    """Turn a ring, so that what follows need not wrap round it."""
    act, is_first = scene.act, scene.act.turn > 0
    ring = nth_chromosome(scene.cells, scene.own, jnp.where(is_first, act.rank, act.partner))
    edit = moved(ring.start, jnp.where(is_first, act.turn, act.partner_turn), ring.start + ring.length)
    return Result(act._replace(turn=0, partner_turn=act.partner_turn * is_first), edit, scene.record(0, 0))


def _inserted(scene: Scene, into: Chromosome, gap: Array, count: Any, edit: Edit) -> Edit:
    edit, end = edit._replace(place=into.place, value=resized(into.header, count)), scene.other.end
    if scene.form.ordered:
        return edit._replace(to=into.start + gap).shifting(into.start + gap, end, count)
    # Without an order there is one gene, and it goes last.
    gene = cell(high(get(scene.cells, edit.source)), edit.lines, 0)
    return edit._replace(count=0, to=end, other_place=end, other_value=gene)


def _removed(scene: Scene, out_of: Chromosome, at: Array, count: Any) -> Edit:
    edit, end = Edit(place=out_of.place, value=resized(out_of.header, -count)), scene.other.end
    # Without an order, the last gene fills the gap.
    return (
        edit.shifting(at + count, end, -count)
        if scene.form.ordered
        else edit._replace(other_place=at, other_value=get(scene.cells, end - 1))
    )


def _replace_resident(scene: Scene, source: Chromosome, family: Array, otherwise: Result) -> Result:
    """Remove a copy of the family from the recipient, if one is to go. The segment itself is spared."""
    act, cells, other = scene.act, scene.cells, scene.other
    is_self, wanted, first = (
        act.slot == act.to,
        (act.replaces > 0) & (act.cleared == 0),
        source.start + act.start,
    )
    spared = jnp.where(is_self & wanted, act.length, 0)
    copies = count_family(cells, other.first_gene, other.genes * wanted, family) - count_family(
        cells, first, spared, family
    )
    rank = jnp.where(copies > 0, (scene.shares[2] * copies).astype(jnp.int32), -1)
    at = nth_copy(cells, other, family, rank, (first, first + spared))
    holder = find_chromosome(cells, other, other.chromosomes, at - other.first_gene)
    start = act.start - (is_self & (holder.place == source.place) & (at < first))
    if not scene.form.ordered:
        start = jnp.where(is_self & (first == other.end - 1), at - source.start, act.start)
    gone = scene.record(
        GENE, log.REPLACED, lineage=scene.nodes[1], line=middle(get(cells, at)), family=family
    )
    result = Result(act._replace(start=start, cleared=1), _removed(scene, holder, at, 1), gone, -1)
    return select(copies > 0, result.typed(), otherwise.typed())


def pass_gene(scene: Scene) -> Result:
    """Log the next gene of a duplication, a transfer or a loss. After the last one, make the edit."""
    act, source = scene.act, scene.chromosome()
    first, is_last = source.start + act.start, act.done + 1 == act.length
    gene, is_transfer, gains = (
        get(scene.cells, first + act.done),
        act.kind == log.TRANSFER,
        act.kind <= log.TRANSFER,
    )
    into = select(is_transfer, scene.any_chromosome(), source)
    gap = jnp.where(is_transfer, into.gap(scene.shares[1]), act.start + act.length)
    copied = Edit(first, act.length, lines=scene.ids.line - act.done)
    edit = select(
        gains,
        _inserted(scene, into, gap, act.length, copied).typed(),
        _removed(scene, source, first, act.length).typed(),
    )
    arrival = {
        "destination": jnp.where(gains, middle(into.header), -1),
        "position": jnp.where(gains, gap, -1),
    }
    drops = act.kind == log.CHROMOSOME_LOSS
    entry = scene.record(
        GENE | MOVE * (is_last & ~drops),
        jnp.minimum(act.kind, log.LOSS),
        line=middle(gene),
        family=high(gene),
        **scene.segment(source) | arrival,
    )
    rest = act._replace(
        kind=jnp.where(is_last, jnp.where(drops, DROP, IDLE), act.kind), done=act.done + 1, cleared=0
    )
    genes = is_last * jnp.where(gains, act.length, -act.length)
    result = Result(rest, select(is_last, edit, Edit().typed()), entry, genes, ids=(gains, 0, 0))
    return (
        result if scene.numbers.replacement is None else _replace_resident(scene, source, high(gene), result)
    )


def originate(scene: Scene) -> Result:
    into, ids = scene.any_chromosome(), scene.ids
    gap = into.gap(scene.shares[1])
    edit = _inserted(scene, into, gap, 1, Edit())
    edit = edit._replace(other_place=edit.to, other_value=cell(ids.family, ids.line, 0))
    arrival = {"destination": middle(into.header), "position": gap, "length": 1}
    entry = scene.record(GENE | MOVE, log.ORIGINATION, line=ids.line, family=ids.family, **arrival)
    return Result(Act(), edit, entry, 1, ids=(1, 0, 1))


def rearrange(scene: Scene) -> Result:
    """An inversion, a transposition or a translocation."""
    act, source = scene.act, scene.chromosome()
    stays, leaves = act.kind == log.INVERSION, act.kind == log.TRANSLOCATION
    into = nth_chromosome(scene.cells, scene.own, jnp.where(leaves, act.partner, act.rank))
    gap = jnp.where(stays, act.start, into.gap(scene.shares[1], act.length * ~leaves))
    flip = stays | (scene.shares[2] < scene.numbers.flip)
    before = into.start + gap + act.length * (~leaves & (gap > act.start))
    edit = moved(source.start + act.start, act.length, before, flip)._replace(
        place=source.place,
        value=resized(source.header, -act.length * leaves),
        other_place=into.place,
        other_value=resized(into.header, act.length * leaves),
    )
    arrival = {"destination": middle(into.header), "position": gap, "flipped": flip}
    return Result(Act(), edit, scene.record(MOVE, act.kind, **scene.segment(source) | arrival))


def split(scene: Scene) -> Result:
    source, cut, new = scene.chromosome(), scene.act.length, scene.ids.chromosome
    edit = Edit(
        place=source.place,
        value=cell(cut, new, source.is_ring),
        other_place=source.place + 1,
        other_value=cell(source.length - cut, new + 1, source.is_ring),
    ).shifting(source.place + 1, scene.own.end, 1)
    return Result(
        Act(), edit, scene.record(MOVE, log.FISSION, **scene.segment(source), new=new), 0, 1, (0, 2, 0)
    )


def fuse(scene: Scene) -> Result:
    """Move the partner's genes. Its header is dropped in the next step."""
    act, source, new = scene.act, scene.chromosome(), scene.ids.chromosome
    partner = nth_chromosome(scene.cells, scene.own, act.partner)
    edit = moved(partner.start, partner.length, source.start + source.length)._replace(
        place=source.place,
        value=cell(source.length + partner.length, new, source.is_ring),
        other_place=partner.place,
    )
    fields = scene.segment(source) | {
        "destination": middle(partner.header),
        "position": act.partner_was,
        "length": -1,
    }
    rest = act._replace(kind=DROP, rank=act.partner, was=-1)
    return Result(rest, edit, scene.record(MOVE, log.FUSION, **fields, new=new), ids=(0, 1, 0))


def drop(scene: Scene) -> Result:
    """Remove an emptied chromosome. Unless it has fused, that is logged as its loss."""
    source = scene.chromosome()
    entry = scene.record(MOVE * (scene.act.was >= 0), log.CHROMOSOME_LOSS, **scene.segment(source))
    return Result(Act(), Edit().shifting(source.place + 1, scene.own.end, -1), entry, 0, -1)


def add_chromosome(scene: Scene) -> Result:
    own, new, founds = scene.own, scene.ids.chromosome, scene.act.kind == FIRST_CHROMOSOME
    is_ring = True if scene.numbers.circular is None else ~founds | get(scene.numbers.circular, new)
    edit = Edit(place=own.first_gene, value=cell(0, new, is_ring)).shifting(own.first_gene, own.end, 1)
    kind = jnp.where(
        founds, jnp.where(new + 1 < scene.numbers.chromosomes, FIRST_CHROMOSOME, FIRST_GENE), IDLE
    )
    entry = scene.record(MOVE * ~founds, log.CHROMOSOME_ORIGINATION, new=new)
    return Result(Act(kind), edit, entry, 0, 1, (0, 1, 0))


def add_founder(scene: Scene) -> Result:
    """Chromosome `rank` of n gets the families `rank`, `rank + n`, ... The family is in `start`."""
    act, numbers, line = scene.act, scene.numbers, scene.ids.line
    family, into = act.start, scene.chromosome()
    copies = jnp.where(family < numbers.founders, numbers.copies_of(family), 0)
    edit = Edit(
        place=into.place,
        value=resized(into.header, 1),
        other_place=scene.own.end,
        other_value=cell(family, line, 0),
    )
    plants, repeats, goes_on = (
        copies > 0,
        act.done + 1 < copies,
        family + numbers.chromosomes < numbers.founders,
    )
    rank = act.rank + (~repeats & ~goes_on)
    start = jnp.where(repeats, family, jnp.where(goes_on, family + numbers.chromosomes, rank))
    kind = jnp.where(rank < numbers.chromosomes, FIRST_GENE, IDLE)
    entry = scene.record(
        GENE * plants,
        jnp.where(act.done > 0, log.ROOT_COPY, log.FOUNDER),
        line=line - act.done,
        family=family,
    )
    rest = Act(kind, rank=rank, start=start, done=(act.done + 1) * repeats)
    return Result(rest, select(plants, edit.typed(), Edit().typed()), entry, plants, ids=(plants, 0, 0))


def open_piece(scene: Scene) -> Result:
    """A daughter in a new slot copies her parent's genome."""
    own, other = scene.own, scene.other
    edit = Edit().shifting(
        own.base, jnp.where(own.base == other.base, own.base, own.end), other.base - own.base
    )
    return Result(
        Act(), edit, scene.record(0, 0), own.genes - other.genes, own.chromosomes - other.chromosomes
    )


def close_branch(scene: Scene) -> Result:
    """Log the gene order: the header of each chromosome, and then the genes, several at a time."""
    if not scene.form.ordered:
        return nothing(scene)
    own, at = scene.own, scene.own.base + scene.act.done
    cells, is_header = lax.dynamic_slice_in_dim(scene.cells, at, WIDTH), at < own.first_gene
    count = jnp.where(is_header, 1, jnp.minimum(own.end - at, WIDTH))
    header = scene.record(KARYOTYPE, cells[0] & 1, chromosome=middle(cells[0]), length=high(cells[0]))
    entry = select(is_header, header, record(scene.form, ORDER, count, cells.astype(jnp.int32)))
    # The steps are taken even if nothing is kept, since each of them draws from the stream.
    entry["tables"] *= scene.form.history
    rest = scene.act._replace(kind=jnp.where(at + count < own.end, CLOSE, IDLE), done=scene.act.done + count)
    return Result(rest, Edit(), entry)


STEPS = {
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
