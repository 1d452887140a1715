"""The acts in which a genome gains or loses genes."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from zombi_jax.engine.xla import get, select
from zombi_jax.genomes import log
from zombi_jax.genomes.cells import (
    Chromosome,
    Edit,
    cell,
    count_family,
    find_chromosome,
    high,
    middle,
    nth_copy,
    resized,
)
from zombi_jax.genomes.numbers import below
from zombi_jax.genomes.records import GENE, MOVE
from zombi_jax.genomes.scene import DROP, FIRST_GENE, IDLE, Act, Result, Scene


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
    is_self, wanted = act.slot == act.to, (act.replaces > 0) & (act.cleared == 0)
    first, spared = source.start + act.start, jnp.where(is_self & wanted, act.length, 0)
    copies = count_family(cells, other.first_gene, other.genes * wanted, family)
    copies -= count_family(cells, first, spared, family)
    rank = jnp.where(copies > 0, below(scene.shares[2], copies), -1)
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
    gene = get(scene.cells, first + act.done)
    is_transfer, gains = act.kind == log.TRANSFER, act.kind <= log.TRANSFER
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
    plants, repeats = copies > 0, act.done + 1 < copies
    goes_on = family + numbers.chromosomes < numbers.founders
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
