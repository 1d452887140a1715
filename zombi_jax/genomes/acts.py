"""The acts on chromosomes and whole genomes, and `perform`, which takes a step of any act."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from zombi_jax.engine.xla import get, select, switch
from zombi_jax.genomes import log
from zombi_jax.genomes.acts_genes import add_founder, originate, pass_gene
from zombi_jax.genomes.cells import (
    Edit,
    cell,
    high,
    middle,
    moved,
    nth_chromosome,
    resized,
)
from zombi_jax.genomes.records import KARYOTYPE, MOVE, ORDER, WIDTH, record
from zombi_jax.genomes.scene import (
    CLOSE,
    DROP,
    FIRST_CHROMOSOME,
    FIRST_GENE,
    IDLE,
    OPEN,
    TURN,
    Act,
    Result,
    Scene,
)


def nothing(scene: Scene) -> Result:
    return Result(Act(), Edit(), scene.record(0, 0))


def turn(scene: Scene) -> Result:
    """Turn a ring, so that what follows need not wrap round it."""
    act, is_first = scene.act, scene.act.turn > 0
    ring = nth_chromosome(scene.cells, scene.own, jnp.where(is_first, act.rank, act.partner))
    edit = moved(ring.start, jnp.where(is_first, act.turn, act.partner_turn), ring.start + ring.length)
    return Result(act._replace(turn=0, partner_turn=act.partner_turn * is_first), edit, scene.record(0, 0))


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


def perform(scene: Scene, in_lockstep: bool) -> Result:
    """Take the next step of an act. Only the kinds that the model can have are compiled."""
    act, kinds = scene.act, [IDLE, *(kind for kind, _ in scene.form.units)]
    kinds += [FIRST_CHROMOSOME, FIRST_GENE, OPEN, CLOSE, *[TURN, DROP] * scene.form.ordered]
    steps = list(dict.fromkeys(_STEPS[kind] for kind in kinds))
    branch = np.zeros(CLOSE - IDLE + 1, np.int32)
    branch[np.subtract(kinds, IDLE)] = [steps.index(_STEPS[kind]) for kind in kinds]
    kind = jnp.where(act.turn + act.partner_turn > 0, TURN, act.kind)
    branches = [lambda step=step: step(scene).typed() for step in steps]
    return switch(get(jnp.asarray(branch), kind - IDLE), branches, in_lockstep)
