"""The compiled process for genomes whose genes affect each other.

It follows all lineages of a tree together, in order of time. A sum tree has each lineage's weight for each
channel, so that the lineage of an event is picked in logarithmic time. The tree's schedule gives the
horizons.

An event that has nothing to act on does nothing. If families differ, events are proposed at the rate of the
fastest family, and thinned to that of the family that they hit.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int, PyTree

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.process import RUNNING, Change, Process
from zombi_jax.engine.random import Stream, uniforms
from zombi_jax.engine.step import HORIZON, Event
from zombi_jax.engine.sumtree import SumTree
from zombi_jax.engine.tally import counted
from zombi_jax.engine.thinning import is_kept
from zombi_jax.engine.xla import get, put, select, switch
from zombi_jax.errors import Status
from zombi_jax.genomes import log
from zombi_jax.genomes.coupled.choice import ChoiceInputs, choose_event
from zombi_jax.genomes.coupled.context import (
    CLOSE,
    DOUBLE,
    FAMILY,
    FIRST_CHROMOSOME,
    FIRST_GENE,
    IDLE,
    OPEN,
    EventContext,
    NextIds,
    PendingEvent,
)
from zombi_jax.genomes.coupled.edits import SPARE, Cells, Edit, Slot, carry_out
from zombi_jax.genomes.coupled.events import new_family, perform
from zombi_jax.genomes.coupled.schedule import EventSchedule
from zombi_jax.genomes.parameters import FOUNDING, NO_POINT, GenomeConfig, GenomeNumbers, Unit, family_factors
from zombi_jax.genomes.recipients import Contemporaries, RecipientDraw, draw_recipient
from zombi_jax.rates.factors import with_diversity_factors
from zombi_jax.trees.map_curves import MapThinning

MAX_GENOME_CELLS = 2**26  # in the buffer that has all the genomes of one replicate
_CELLS_PER_STEP = 64  # moving or reading so many cells counts as one step towards `max_events`
_CELLS_PER_HEADER = 3  # so many could be moved in the time that an event spends on each chromosome
CELLS_PER_FAMILY = 4  # under `ByFamily`, the table of factors has a row for every so many cells of capacity


class CoupledParams(NamedTuple):
    """The tables of the tree, the model's parameters and its limit. `tips` is for a recorder to read.

    Here and in the state and the buffers, `live` is what a joint run adds.
    """

    schedule: EventSchedule
    contemporaries: Contemporaries
    numbers: GenomeNumbers
    max_events: Int[AnyArray, ""]
    tips: Int[AnyArray, "node 2"] | None = None
    live: PyTree = None
    thinning: MapThinning | None = None


class _Buffers(NamedTuple):
    """The large arrays of one replicate.

    Attributes:
        cells: The genomes, as `edits` describes them.
        sizes: For each slot, its number of chromosomes, its number of genes, and its branch segment.
        weights: The sum tree of the weights of the slots.
        factors: The `ByFamily` factors, or None.
    """

    cells: Cells
    sizes: Int[Array, "slot 3"]
    weights: Float[Array, "..."]
    factors: Float[Array, "family channel"] | None
    live: PyTree = None


class _Writes(NamedTuple):
    """What the last step left for `store`: an edit, a slot's sizes and weights, and a family's factors."""

    edit: Edit
    slot: Int[Array, ""]
    sizes: Int[Array, " 3"]
    weights: Float[Array, " column"]
    family: Int[Array, ""]
    factors: Float[Array, " channel"] | None


class _State(NamedTuple):
    """The state of one replicate, apart from its buffers.

    Attributes:
        item: The index of the next item of the schedule.
        alive: The number of living lineages.
        used, slots: The number of slots that have been opened, and that the tree needs. One more is scratch.
        pending: The event in progress.
        ids: The next unused ids.
        fastest: The largest `ByFamily` factor of each channel so far, or None.
        family: The family that last gained a copy, which an error can name.
        fired: The number of events of each channel, including those that did nothing.
        work: The number of cells that have been moved or searched.
        size: The capacity that the last step needs.
        writes: What is yet to be written to the buffers.
    """

    item: Int[Array, ""]
    alive: Int[Array, ""]
    used: Int[Array, ""]
    slots: Int[Array, ""]
    pending: PendingEvent
    ids: NextIds
    fastest: Float[Array, " channel"] | None
    family: Int[Array, ""]
    fired: tuple[Int[Array, ""], ...]
    work: Int[Array, ""]
    size: Int[Array, ""]
    writes: _Writes
    live: PyTree = None


class Task(NamedTuple):
    """What a step has to do, unless an event fires.

    Attributes:
        pending: The work.
        arrives: Whether it is new, and takes a lineage to another branch segment or to its end.
        segment, alive: In that case the branch segment, and the number of lineages afterwards.
    """

    pending: PendingEvent
    arrives: Array
    segment: Int[Array, ""]
    alive: Int[Array, ""]


@dataclass(frozen=True)
class CoupledProcess(Process):
    """Genomes whose genes affect each other, as a process for the engine.

    Attributes:
        config: The structure of the model.
        most_slots: The size of the sum tree. Every species tree must have fewer leaves than this.
        has_factors: Whether the rate map has factors for the channels.
    """

    config: GenomeConfig
    most_slots: int
    has_factors: bool

    _choose, _perform = staticmethod(choose_event), staticmethod(perform)

    @property
    def _kinds(self) -> list[int]:
        return [kind for kind, _ in self.config.units]

    @property
    def _columns(self) -> list[tuple[Unit, int | None]]:
        """For each column of the sum tree, what it counts and the channel whose factors it has, if any."""
        units = [unit for _, unit in self.config.units]
        bare = [
            (unit, None) for unit, is_global in zip(units, self.config.is_global, strict=True) if is_global
        ]
        return list(dict.fromkeys([*map(self._weighing, range(len(units))), *bare]))

    def _weighing(self, channel: int) -> tuple[Unit, int | None]:
        """The column of the sum tree that a channel uses. Without factors, channels share them."""
        return self.config.units[channel][1], channel if self.has_factors else None

    @property
    def _width(self) -> int:
        """The number of columns in the sum tree. A joint run has more of them, after `_columns`."""
        return len(self._columns)

    def _room(self, capacity: int) -> int:
        """The number of slots in the sum tree."""
        return self.most_slots

    def allocate(self, capacity: int) -> _Buffers:
        slots = self._room(capacity)
        weights = SumTree(slots).allocate(self._width)
        families = (
            jnp.zeros((capacity // CELLS_PER_FAMILY + 1, len(self._kinds))) if self.config.by_family else None
        )
        return _Buffers(
            jnp.zeros(capacity + SPARE, jnp.int64),
            jnp.zeros((slots, 3), jnp.int32),
            weights,
            families,
        )

    def start(self, params: CoupledParams, stream: Stream) -> tuple[_State, Stream]:
        zero, schedule = jnp.int32(0), params.schedule
        ones = jnp.ones(len(self._kinds)) if self.config.by_family else None
        weights = jnp.zeros(self._width)
        sizes = jnp.stack([zero, zero, get(schedule.items.segment, schedule.first)])
        state = _State(
            item=schedule.first,
            alive=zero,
            used=zero + 1,
            slots=schedule.slots,
            pending=PendingEvent(jnp.where(schedule.slots > 0, FIRST_CHROMOSOME, IDLE)).typed(),
            ids=NextIds(zero, zero, params.numbers.known),
            fastest=None if ones is None else 0 * ones,
            family=zero,
            fired=(zero,) * len(self._kinds),
            work=jnp.int64(0),
            size=jnp.int64(1),
            writes=_Writes(Edit().typed(), zero, sizes, weights, zero, ones),
        )
        return state, stream

    def size(self, state: _State) -> Int[Array, ""]:
        return state.size

    def _base(self, state: _State, buffers: _Buffers, slot: Array) -> Array:
        """The first cell of a slot."""
        return slot * lax.div(jnp.int32(len(buffers.cells) - SPARE), state.slots + 1)

    def store(self, state: _State, buffers: _Buffers) -> _Buffers:
        writes = state.writes
        return _Buffers(
            carry_out(
                writes.edit, buffers.cells, self._base(state, buffers, state.slots), self.config.ordered
            ),
            put(buffers.sizes, writes.slot, writes.sizes),
            SumTree(len(buffers.sizes)).write(buffers.weights, (writes.slot,), (writes.weights,), state.used),
            None
            if buffers.factors is None or writes.factors is None
            else put(buffers.factors, writes.family, writes.factors),
        )

    def _slot(self, state: _State, buffers: _Buffers, index: Array) -> Slot:
        chromosomes, genes, segment = get(buffers.sizes, index)
        return Slot(self._base(state, buffers, index), chromosomes, genes, segment, self.config)

    def _bound(self, numbers: GenomeNumbers, state: _State, index: int, rate: Array) -> Array:
        """A channel's `rate` in the run, raised to that of the fastest family."""
        rate = rate if state.fastest is None else rate * state.fastest[index]
        if numbers.own_rates is None or index > log.LOSS:
            return rate
        return jnp.maximum(rate, numbers.own_rates.base[:, index].max())

    def _is_kept(
        self, params: CoupledParams, state: _State, buffers: _Buffers, chance: Array, *event: Array
    ) -> Array:
        """Thin an event from the rate of the fastest family, given its channel, family and slot."""
        (channel, family, slot), numbers = event, params.numbers
        factor = 1 if buffers.factors is None else get(get(buffers.factors, family), channel)
        if numbers.own_rates is None:
            assert state.fastest is not None
            return is_kept(chance, factor, get(state.fastest, channel))
        rates = [with_diversity_factors(x.base, x.caps, state.alive) for x in numbers.channels.values()]
        bound = get(jnp.stack([self._bound(numbers, state, *each) for each in enumerate(rates)]), channel)
        own, column = (get(each, channel) for each in numbers.own_rates_of(family))
        usual = get(jnp.stack(rates), channel) * factor, channel
        rate, column = select((own < 0) | (channel > log.LOSS), usual, (own, column))
        if (factors := self._factors(params, state, buffers, slot)) is not None:
            bound, rate = bound * get(factors[0], channel), rate * get(factors[1], column)
        return is_kept(chance, rate, bound)

    def _factors(
        self, params: CoupledParams, state: _State, buffers: _Buffers, slot: Array
    ) -> tuple[Array, Array] | None:
        """A slot's rows of the schedule's `factors` and `own_factors`, if there are both."""
        schedule, segment = params.schedule, self._slot(state, buffers, slot).segment
        if schedule.factors is None or schedule.own_factors is None:
            return None
        return get(schedule.factors, segment), get(schedule.own_factors, segment)

    def _receive(
        self,
        params: CoupledParams,
        state: _State,
        buffers: _Buffers,
        *transfer: Array,
        further: Callable[[Array], Array] | None = None,
    ) -> Array:
        """`ChoiceInputs.receive`. `further` is as for `draw_recipient`."""
        slot, family, time, seed = transfer
        donor, rule = self._slot(state, buffers, slot).segment, params.numbers.rule_of(family)
        draw = partial(draw_recipient, params.contemporaries, donor, time, self.config.self_transfer, seed)
        segment = draw(RecipientDraw(), None, rule, further)[0].best
        return jnp.where(segment < 0, -1, get(params.schedule.slot, segment))

    def propensities(self, params: CoupledParams, state: _State, buffers: _Buffers) -> list[Float[Array, ""]]:
        totals, rates = SumTree(len(buffers.sizes)).total(buffers.weights, state.used), []
        by_column = dict(zip(self._columns, totals, strict=False))
        for index, channel in enumerate(params.numbers.channels.values()):
            weight = by_column[self._weighing(index)]
            if self.config.is_global[index]:
                weight /= jnp.maximum(by_column[self.config.units[index][1], None], 1)
            rate = with_diversity_factors(channel.base, channel.caps, state.alive)
            rates.append(self._bound(params.numbers, state, index, rate) * weight)
        return rates

    def horizon(self, params: CoupledParams, state: _State, time: Float[Array, ""]) -> Float[Array, ""]:
        return jnp.where(state.pending.kind == IDLE, get(params.schedule.items.time, state.item), time)

    def _choice_inputs(self, params: CoupledParams, state: _State, buffers: _Buffers) -> ChoiceInputs:
        columns = jnp.int32([self._columns.index(self._weighing(x)) for x in range(len(self._kinds))])

        def pick(share: Array, channel: Array) -> Array:
            return SumTree(len(buffers.sizes)).pick(buffers.weights, state.used, share, get(columns, channel))

        differ = self.config.by_family or params.numbers.own_rates is not None
        return ChoiceInputs(
            self.config,
            params.numbers,
            partial(self._receive, params, state, buffers),
            buffers.cells,
            partial(self._is_kept, params, state, buffers) if differ else None,
            partial(self._slot, state, buffers),
            pick,
            params.thinning,
        )

    def _weights(self, schedule: EventSchedule, genome: Slot, is_alive: Array) -> Float[Array, " column"]:
        """A genome's weight in each column of the sum tree."""
        counts = {
            Unit.COPY: genome.genes,
            Unit.CHROMOSOME: genome.chromosomes,
            Unit.GENOME: genome.genes > 0,
            Unit.LINEAGE: 1,
        }
        return jnp.stack(
            [
                jnp.float64(counts[unit])
                * is_alive
                * (1 if x is None or schedule.factors is None else get(schedule.factors, genome.segment)[x])
                for unit, x in self._columns
            ]
        )

    def _new_factors(
        self, numbers: GenomeNumbers, state: _State, is_new: Array, family: Array, stream: Stream
    ) -> tuple[Int[Array, ""], Float[Array, " channel"] | None, Float[Array, " channel"] | None, Stream]:
        """Draw factors if a family `is_new`. Gives the family and the factors to store, and `fastest`."""
        if state.fastest is None:
            return family, None, None, stream

        def draw(stream: Stream) -> tuple[Array, Stream]:
            factors, stream = family_factors(numbers, stream)
            return jnp.stack([factors.get(kind, jnp.float64(1)) for kind in self._kinds]), stream

        factors, stream = switch(is_new, [lambda: (state.writes.factors, stream), partial(draw, stream)])
        return (
            jnp.where(is_new, family, state.writes.family),
            factors,
            jnp.maximum(state.fastest, factors),
            stream,
        )

    def _task(self, params: CoupledParams, state: _State, buffers: _Buffers, event: Event) -> Task:
        """What was pending or, at a horizon, the next item of the schedule."""
        schedule, fired = params.schedule, event.channel != HORIZON
        arrives = (state.pending.kind == IDLE) & ~fired & (state.item < schedule.stop)
        item = jax.tree.map(lambda column: get(column, state.item), schedule.items)
        slot = get(schedule.slot, item.segment)
        listed = PendingEvent(
            jnp.where(item.closes, CLOSE, OPEN), jnp.where(item.source < 0, slot, item.source), slot
        ).typed()
        if schedule.point is not None:
            point = get(schedule.point, item.segment)
            kinds = (
                [point > NO_POINT, point == FOUNDING, point < FOUNDING],
                [DOUBLE, FIRST_GENE, log.ORIGINATION],
            )
            chromosomes = self._slot(state, buffers, slot).chromosomes
            listed = listed._replace(kind=jnp.select(*kinds, listed.kind), partner=chromosomes).typed()
        listed = listed._replace(details=state.pending.details)
        return Task(select(arrives, listed, state.pending), arrives, item.segment, item.alive)

    def _node(self, params: CoupledParams, segment: Array) -> Array:
        """The id of the branch that a branch segment is on."""
        return get(params.schedule.node, segment)

    def apply(
        self, params: CoupledParams, state: _State, buffers: _Buffers, event: Event, stream: Stream
    ) -> Change:
        return self._step(params, state, buffers, event, stream, self._task(params, state, buffers, event))

    def _step(
        self,
        params: CoupledParams,
        state: _State,
        buffers: _Buffers,
        event: Event,
        stream: Stream,
        task: Task,
    ) -> Change:
        """Begin the event that has fired, or else take one step of the task."""
        schedule, numbers, arrives = params.schedule, params.numbers, task.arrives
        fired = event.channel != HORIZON
        choose = partial(self._choose, self._choice_inputs(params, state, buffers), event, stream)
        unfired = task.pending, params.thinning and params.thinning.no_reading(), stream
        pending, reading, stream = switch(fired, [lambda: unfired, choose])

        own, other = self._slot(state, buffers, pending.slot), self._slot(state, buffers, pending.to)
        other = other._replace(segment=jnp.where(arrives, task.segment, other.segment))
        shares, stream = uniforms(stream, 3)
        nodes = self._node(params, own.segment), self._node(params, other.segment)
        here = NO_POINT if schedule.point is None else get(schedule.point, other.segment)
        context = EventContext(
            self.config, numbers, buffers.cells, pending, own, other, nodes, state.ids, shares, here
        )
        result = self._perform(context)
        other = other._replace(
            genes=other.genes + result.genes, chromosomes=other.chromosomes + result.chromosomes
        )

        is_new = (pending.kind == log.ORIGINATION) | (
            (pending.kind == FIRST_GENE) & (pending.done == 0) & (pending.start < numbers.founders)
        )
        family = jnp.where(pending.kind == log.ORIGINATION, new_family(context), pending.start)
        family, factors, fastest, stream = self._new_factors(numbers, state, is_new, family, stream)
        weights = self._weights(schedule, other, pending.kind != CLOSE)
        sizes = jnp.stack([other.chromosomes, other.genes, other.segment])
        writes = _Writes(result.edit, pending.to, sizes, weights, family, factors)
        ids = jax.tree.map(jnp.add, state.ids, result.ids)
        size = (state.slots + 1) * jnp.int64(other.chromosomes + other.genes + 1)
        searches = numbers.max_family_size is not None or numbers.replacement is not None
        searched = jnp.int64(other.genes) * pending.length * searches
        # An event finds its chromosomes by reading the headers in turn. A step may read a few for free.
        headers = jnp.maximum(jnp.maximum(own.chromosomes, other.chromosomes) - _CELLS_PER_STEP, 0)
        headers *= fired | ((pending.kind != CLOSE) & (pending.kind != FIRST_CHROMOSOME))
        gains = (pending.kind == log.DUPLICATION) | (pending.kind == log.TRANSFER)
        after = _State(
            item=state.item + arrives,
            alive=jnp.where(arrives, task.alive, state.alive),
            used=jnp.maximum(state.used, pending.to + 1),
            slots=state.slots,
            pending=result.pending,
            ids=ids,
            fastest=fastest,
            family=jnp.where(gains, jnp.maximum(result.record["words"][FAMILY], 0), state.family),
            fired=counted(state.fired, event.channel),
            work=state.work + result.edit.shift_count + searched * fired + _CELLS_PER_HEADER * headers,
            size=size if fastest is None else jnp.maximum(size, CELLS_PER_FAMILY * jnp.int64(ids.family)),
            writes=writes,
        )
        status = jnp.where(
            (after.item < schedule.stop) | (after.pending.kind != IDLE), RUNNING, int(Status.COMPLETE)
        )
        status = jnp.where(after.work > _CELLS_PER_STEP * params.max_events, int(Status.EVENT_LIMIT), status)
        status = jnp.where(after.size > MAX_GENOME_CELLS, int(Status.SIZE_LIMIT), status)
        return Change(
            after, stream, result.record | {"time": event.time}, result.record["tables"] > 0, status, reading
        )

    def summary(self, params: CoupledParams, state: _State) -> tuple[Array, Array, tuple[Array, ...]]:
        """The number of families, the one that last gained a copy, and the events of each channel."""
        return state.ids.family, state.family, state.fired

    def observe(self, state: _State) -> Int[Array, ""]:
        """The number of living lineages."""
        return state.alive
