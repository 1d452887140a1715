"""Genomes whose genes depend on each other: all the lineages of a tree together, in order of time.

A sum tree over the slots has a column for each channel. The tree's agenda gives the horizons. An event with
nothing to act on does nothing, and so does what `ByFamily` thins out from the rate of the fastest family.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.engine.process import RUNNING, Change, Process
from zombi_jax.engine.random import Stream, uniform
from zombi_jax.engine.step import HORIZON, Event
from zombi_jax.engine.sumtree import SumTree
from zombi_jax.engine.xla import get, put, select, when
from zombi_jax.errors import Status
from zombi_jax.genomes import acts, log
from zombi_jax.genomes.acts import IDLE, Act, Ids, Result, Scene
from zombi_jax.genomes.agenda import Agenda
from zombi_jax.genomes.cells import (
    Chromosome,
    Edit,
    Slot,
    carry_out,
    count_family,
    find_chromosome,
    high,
    nth_chromosome,
)
from zombi_jax.genomes.numbers import Form, Numbers, Unit, family_factors
from zombi_jax.genomes.recipients import Census, pick_recipient
from zombi_jax.genomes.records import WIDTH
from zombi_jax.rates.factors import crowded

MAX_CELLS = 2**26
_CELLS_PER_STEP = 64  # moving or reading so many counts as a step towards `max_events`
_CELLS_PER_FAMILY = 4  # of the capacity, where families have factors


class Params(NamedTuple):
    agenda: Agenda
    census: Census
    numbers: Numbers
    max_events: Any


class _Buffers(NamedTuple):
    """`sizes` has the chromosomes, the genes and the piece of each slot. `factors` is by family."""

    cells: Array
    sizes: Array
    weights: Array
    factors: Any


class _Pending(NamedTuple):
    """What the last step left to be stored: an edit, a slot's sizes and weights, and a family's factors."""

    edit: Edit
    slot: Array
    sizes: Array
    weights: Array
    family: Array
    factors: Any


class _State(NamedTuple):
    """`item` is the next of the agenda. `used` of the `slots` are open, and one more is for scratch."""

    item: Array
    alive: Array
    used: Array
    slots: Array
    act: Act
    ids: Ids
    fastest: Any
    family: Array
    work: Array
    size: Array
    pending: _Pending


def _shares(stream: Stream, count: int) -> tuple[tuple[Array, ...], Stream]:
    shares = []
    for _ in range(count):
        share, stream = uniform(stream)
        shares.append(share)
    return tuple(shares), stream


def _below(share: Array, count: Array) -> Array:
    return (share * count).astype(jnp.int32)


@dataclass(frozen=True)
class Sweep(Process):
    """The process, for trees with fewer leaves than `most_slots`."""

    form: Form
    most_slots: int

    @property
    def _kinds(self) -> list[int]:
        return [kind for kind, _ in self.form.units]

    def _of_channel(self, values: list[Any], channel: Array) -> Array:
        return get(jnp.stack([jnp.asarray(value) for value in values]), channel)

    def allocate(self, capacity: int) -> _Buffers:
        weights = SumTree(self.most_slots).allocate(len(self._kinds) + sum(self.form.is_global))
        families = (
            jnp.zeros((capacity // _CELLS_PER_FAMILY + 1, len(self._kinds))) if self.form.by_family else None
        )
        return _Buffers(
            jnp.zeros(capacity + WIDTH, jnp.int64),
            jnp.zeros((self.most_slots, 3), jnp.int32),
            weights,
            families,
        )

    def start(self, params: Params, stream: Stream) -> tuple[_State, Stream]:
        zero, agenda = jnp.int32(0), params.agenda
        ones = jnp.ones(len(self._kinds)) if self.form.by_family else None
        weights = jnp.zeros(len(self._kinds) + sum(self.form.is_global))
        pending = _Pending(
            Edit().typed(),
            zero,
            jnp.stack([zero, zero, get(agenda.items.piece, agenda.first)]),
            weights,
            zero,
            ones,
        )
        act = Act(jnp.where(agenda.slots > 0, acts.FIRST_CHROMOSOME, IDLE)).typed()
        ids, fastest = Ids(zero, zero, params.numbers.founders), None if ones is None else 0 * ones
        return _State(
            agenda.first,
            zero,
            zero + 1,
            agenda.slots,
            act,
            ids,
            fastest,
            zero,
            jnp.int64(0),
            jnp.int64(1),
            pending,
        ), stream

    def size(self, state: _State) -> Array:
        return state.size

    def _stride(self, state: _State, buffers: _Buffers) -> Array:
        return lax.div(jnp.int32(len(buffers.cells) - WIDTH), state.slots + 1)

    def store(self, state: _State, buffers: _Buffers) -> _Buffers:
        pending = state.pending
        return _Buffers(
            carry_out(pending.edit, buffers.cells, state.slots * self._stride(state, buffers)),
            put(buffers.sizes, pending.slot, pending.sizes),
            SumTree(self.most_slots).write(buffers.weights, (pending.slot,), (pending.weights,), state.used),
            None if buffers.factors is None else put(buffers.factors, pending.family, pending.factors),
        )

    def _slot(self, state: _State, buffers: _Buffers, index: Array) -> Slot:
        return Slot(index * self._stride(state, buffers), *get(buffers.sizes, index))

    def propensities(self, params: Params, state: _State, buffers: _Buffers) -> list[Array]:
        totals, rates = SumTree(self.most_slots).total(buffers.weights, state.used), []
        counts = iter(totals[len(self._kinds) :])
        for index, (channel, is_global) in enumerate(
            zip(params.numbers.channels.values(), self.form.is_global, strict=True)
        ):
            weight = totals[index] / jnp.maximum(next(counts), 1) if is_global else totals[index]
            rate = crowded(channel.base, channel.caps, state.alive) * weight
            rates.append(rate if state.fastest is None else rate * state.fastest[index])
        return rates

    def horizon(self, params: Params, state: _State, time: Array) -> Array:
        return jnp.where(state.act.kind == IDLE, get(params.agenda.items.time, state.item), time)

    def _fits_cap(self, cap: Array, cells: Array, source: Chromosome, act: Act, other: Slot) -> Array:
        """Whether no family of a segment that is copied would have more than `cap` copies."""
        length = act.length * (act.kind <= log.TRANSFER)

        def look(index: Array, fits: Array) -> Array:
            family = high(get(cells, source.start + lax.rem(act.start + index, source.length)))
            tail = jnp.minimum(length, source.length - act.start)
            ranges = (
                (other.first_gene, other.genes),
                (source.start + act.start, tail),
                (source.start, length - tail),
            )
            copies = [count_family(cells, start, count, family) for start, count in ranges]
            return fits & (copies[0] + copies[1] + copies[2] <= cap)

        return lax.fori_loop(jnp.int32(0), length, look, jnp.bool_(True))

    def _choose(
        self, params: Params, state: _State, buffers: _Buffers, event: Event, stream: Stream
    ) -> tuple[Act, Stream]:
        """The act of an event."""
        numbers, cells, channel = params.numbers, buffers.cells, event.channel
        (lineage, target, place, reach, second, opening, chance, replacing), stream = _shares(stream, 8)
        kind, unit = (
            self._of_channel([jnp.int32(x) for x in each], channel)
            for each in zip(*self.form.units, strict=True)
        )
        slot = SumTree(self.most_slots).pick(buffers.weights, state.used, lineage, channel)
        own, by_gene = self._slot(state, buffers, slot), (unit == Unit.COPY) | (unit == Unit.GENOME)
        rank = jnp.where(by_gene, own.chromosomes, _below(target, own.chromosomes))
        source = find_chromosome(cells, own, rank, jnp.where(by_gene, _below(target, own.genes), own.genes))
        rank, size, start = source.place - own.base, source.length, _below(place, source.length)

        length = jnp.int32(1)
        if numbers.extents:
            goes_on = self._of_channel(
                [numbers.extents.get(each, jnp.float64(0)) for each in self._kinds], channel
            )
            length = jnp.minimum(
                1 + jnp.log(reach) / jnp.log(jnp.minimum(goes_on, 1 - 2.0**-53)), size
            ).astype(jnp.int32)
            length = jnp.where(source.is_ring, length, jnp.minimum(length, size - start))
        # The middle of the interval has the same lineages as the event, and no rounding can put it outside.
        time = event.time if numbers.decay is not None else (event.start + event.horizon) / 2
        receive = partial(pick_recipient, params.census, own.piece, time, self.form.self_transfer)
        piece, stream = when(kind == log.TRANSFER, lambda nobody: receive(nobody[1]), (jnp.int32(-1), stream))
        to = jnp.where(piece < 0, slot, get(params.agenda.slot, piece))
        partner = _below(second, own.chromosomes - 1)
        partner = partner + (partner >= rank)
        replaces = (
            False
            if numbers.replacement is None
            else (kind == log.TRANSFER) & (replacing < numbers.replacement)
        )
        act = Act(kind, slot, to, rank, partner, start, length, was=start, replaces=replaces).typed()

        is_segment = (kind <= log.TRANSLOCATION) & (kind != log.ORIGINATION)
        happens = (~is_segment | (size > 0)) & ((kind != log.TRANSFER) | (piece >= 0))
        if buffers.factors is not None:
            factor = get(get(buffers.factors, high(get(cells, source.start + start))), channel)
            happens &= ~is_segment | (chance * get(state.fastest, channel) < factor)
        if numbers.max_family_size is not None:
            checked = act._replace(length=act.length * happens)
            happens &= self._fits_cap(
                numbers.max_family_size, cells, source, checked, self._slot(state, buffers, to)
            )
        if self.form.ordered:
            act, possible = self._on_chromosomes(
                act, is_segment, source, nth_chromosome(cells, own, partner), own, (reach, opening)
            )
            happens &= possible
        return act._replace(
            kind=jnp.where(happens, act.kind, IDLE),
            turn=act.turn * happens,
            partner_turn=act.partner_turn * happens,
        ).typed(), stream

    def _on_chromosomes(
        self, act: Act, is_segment: Array, source: Chromosome, partner: Chromosome, own: Slot, shares: Any
    ) -> tuple[Act, Array]:
        """The act with its turns and cuts, and whether the genome allows it."""
        kind, size = act.kind, source.length
        cuts, fuses, drops = kind == log.FISSION, kind == log.FUSION, kind == log.CHROMOSOME_LOSS
        turn = act.start * source.is_ring * (cuts | fuses | (is_segment & (act.start + act.length > size)))
        partner_turn = _below(shares[1], partner.length) * (fuses & partner.is_ring)
        act = act._replace(
            kind=jnp.where(drops & (size == 0), acts.DROP, kind),
            start=jnp.where(is_segment, act.start - turn, 0),
            length=jnp.where(cuts, 1 + _below(shares[0], size - 1), jnp.where(drops, size, act.length)),
            turn=turn,
            partner_turn=partner_turn,
            was=jnp.where(is_segment, act.start, turn),
            partner_was=partner_turn,
        )
        needs_two = fuses | drops | (kind == log.TRANSLOCATION)
        return act, (~needs_two | (own.chromosomes > 1)) & (~cuts | (size > 1))

    def _perform(self, scene: Scene) -> Result:
        act = scene.act
        kinds = [*self._kinds, IDLE, acts.FIRST_CHROMOSOME, acts.FIRST_GENE, acts.OPEN, acts.CLOSE]
        kinds += [acts.TURN, acts.DROP] * self.form.ordered
        steps = list(dict.fromkeys(acts.STEPS[kind] for kind in kinds))
        branch = np.zeros(acts.CLOSE + 2, np.int32)
        branch[np.add(kinds, 1)] = [steps.index(acts.STEPS[kind]) for kind in kinds]
        kind = jnp.where(act.turn + act.partner_turn > 0, acts.TURN, act.kind)
        return lax.switch(
            get(jnp.asarray(branch), kind + 1), [lambda step=step: step(scene).typed() for step in steps]
        )

    def _weights(self, agenda: Agenda, genome: Slot, is_alive: Array) -> Array:
        counts = {
            Unit.COPY: genome.genes,
            Unit.CHROMOSOME: genome.chromosomes,
            Unit.GENOME: genome.genes > 0,
            Unit.LINEAGE: 1,
        }
        own = [jnp.float64(counts[unit]) * is_alive for _, unit in self.form.units]
        factors = [1] * len(own) if agenda.factors is None else get(agenda.factors, genome.piece)
        weights = [count * factor for count, factor in zip(own, factors, strict=True)]
        return jnp.stack(
            weights + [count for count, is_global in zip(own, self.form.is_global, strict=True) if is_global]
        )

    def _new_factors(
        self, numbers: Numbers, state: _State, is_new: Array, family: Array, stream: Stream
    ) -> tuple[Array, Any, Any, Stream]:
        """The family whose factors are to be stored, those factors, and the largest so far."""
        if state.fastest is None:
            return family, None, None, stream

        def draw(stream: Stream) -> tuple[Array, Stream]:
            factors, stream = family_factors(numbers, stream)
            return jnp.stack([factors.get(kind, jnp.float64(1)) for kind in self._kinds]), stream

        factors, stream = lax.cond(is_new, draw, lambda same: (state.pending.factors, same), stream)
        return (
            jnp.where(is_new, family, state.pending.family),
            factors,
            jnp.maximum(state.fastest, factors),
            stream,
        )

    def apply(self, params: Params, state: _State, buffers: _Buffers, event: Event, stream: Stream) -> Change:
        agenda, numbers, fired = params.agenda, params.numbers, event.channel != HORIZON
        arrives = (state.act.kind == IDLE) & ~fired & (state.item < agenda.stop)
        item = jax.tree.map(lambda column: get(column, state.item), agenda.items)
        slot = get(agenda.slot, item.piece)
        listed = Act(
            jnp.where(item.closes, acts.CLOSE, acts.OPEN), jnp.where(item.source < 0, slot, item.source), slot
        ).typed()
        choose = partial(self._choose, params, state, buffers, event)
        act, stream = lax.cond(fired, choose, lambda same: (select(arrives, listed, state.act), same), stream)

        own, other = self._slot(state, buffers, act.slot), self._slot(state, buffers, act.to)
        other = other._replace(piece=jnp.where(arrives, item.piece, other.piece))
        shares, stream = _shares(stream, 3)
        nodes = get(agenda.node, own.piece), get(agenda.node, other.piece)
        result = self._perform(
            Scene(self.form, numbers, buffers.cells, act, own, other, nodes, state.ids, shares)
        )
        other = other._replace(
            genes=other.genes + result.genes, chromosomes=other.chromosomes + result.chromosomes
        )

        is_new = (act.kind == log.ORIGINATION) | (
            (act.kind == acts.FIRST_GENE) & (act.done == 0) & (act.start < numbers.founders)
        )
        new_family = jnp.where(act.kind == log.ORIGINATION, state.ids.family, act.start)
        family, factors, fastest, stream = self._new_factors(numbers, state, is_new, new_family, stream)
        weights = self._weights(agenda, other, act.kind != acts.CLOSE)
        pending = _Pending(result.edit, act.to, jnp.stack(other[1:]), weights, family, factors)
        ids = jax.tree.map(jnp.add, state.ids, result.ids)
        size = (state.slots + 1) * jnp.int64(other.chromosomes + other.genes + 1)
        searched = (
            other.genes
            * act.length
            * (numbers.max_family_size is not None or numbers.replacement is not None)
        )
        after = _State(
            item=state.item + arrives,
            alive=jnp.where(arrives, item.alive, state.alive),
            used=jnp.maximum(state.used, act.to + 1),
            slots=state.slots,
            act=result.act,
            ids=ids,
            fastest=fastest,
            family=jnp.where(
                act.kind <= log.TRANSFER, jnp.maximum(result.record["words"][3], 0), state.family
            ),
            work=state.work + result.edit.shift_count + jnp.int64(searched) * fired,
            size=size if fastest is None else jnp.maximum(size, _CELLS_PER_FAMILY * jnp.int64(ids.family)),
            pending=pending,
        )
        status = jnp.where(
            (after.item < agenda.stop) | (after.act.kind != IDLE), RUNNING, int(Status.COMPLETE)
        )
        status = jnp.where(after.work > _CELLS_PER_STEP * params.max_events, int(Status.EVENT_LIMIT), status)
        status = jnp.where(after.size > MAX_CELLS, int(Status.SIZE_LIMIT), status)
        return Change(
            after, stream, result.record | {"time": event.time}, result.record["tables"] > 0, status
        )

    def summary(self, params: Params, state: _State) -> tuple[Array, Array]:
        """The number of families, and the one that last gained a copy."""
        return state.ids.family, state.family

    def observe(self, state: _State) -> Array:
        return state.alive
