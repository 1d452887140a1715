"""A tree that grows together with the gene content of its lineages, and perhaps with a discrete trait.

It is `LiveProcess` with two more channels, birth and death. The steps of `ForwardProcess` take the place of a
given tree's schedule. A lineage has the same slot in the tree's pool as among the genomes, so each change of
the pool is followed by two steps that take no time, and move the genomes to match. The id of a lineage serves
as its branch segment.

The number of slots is not known beforehand. So slot `i` begins at the share of the buffer whose binary digits
are those of `i` in reverse: 0, 1/2, 1/4, 3/4 and so on. The first `2**k` slots then share it equally.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int, PyTree

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.process import RUNNING, Change
from zombi_jax.engine.random import Stream
from zombi_jax.engine.step import HORIZON, Event
from zombi_jax.engine.thinning import first_bad
from zombi_jax.engine.xla import get, select, switch
from zombi_jax.errors import Status
from zombi_jax.genomes.coupled.context import FATE, IDLE, OPEN, PendingEvent, record
from zombi_jax.genomes.coupled.edits import SPARE
from zombi_jax.genomes.coupled.live import LiveProcess
from zombi_jax.genomes.coupled.process import MAX_GENOME_CELLS, CoupledParams, Task
from zombi_jax.genomes.coupled.schedule import EventSchedule, ScheduleItem
from zombi_jax.genomes.recipients import RecipientDraw, draw_among
from zombi_jax.species.pool import Lineage, Record
from zombi_jax.species.process import BIRTH, DEATH, ForwardParams, ForwardProcess, State
from zombi_jax.trees.nodes import SPECIATION

LEAST_CELLS = 16  # of the capacity, for each slot
_TREE_RATES = BIRTH, DEATH  # among the tree's rates, the columns of the slots come after these


class Counts(NamedTuple):
    """What a finished run reports: its tree's counts, and then the summary of `LiveProcess`."""

    n_extant: Int[AnyArray, ""]
    survivors: Int[AnyArray, ""]
    speciations: Int[AnyArray, ""]
    families: Int[AnyArray, ""]
    family: Int[AnyArray, ""]
    fired: tuple[Int[AnyArray, ""], ...]
    start: Int[AnyArray, ""]


class _Growth(NamedTuple):
    """The state of the tree, and the work that its last step has left for the genomes.

    Attributes:
        moves: How many of the two steps after a split or a removal are still to come.
        split: Which of those it was.
        stale: How many slots, from the bottom up, still have the factors of the epoch before.
        largest: The most cells that a genome has needed.
    """

    tree: State
    moves: Int[Array, ""]
    split: Bool[Array, ""]
    stale: Int[Array, ""]
    largest: Int[Array, ""]


@dataclass(frozen=True)
class WeighedTree(ForwardProcess):
    """The birth-death process among lineages whose weights are kept elsewhere.

    Attributes:
        pick: Gives the slot of an event from the index of its rate and a uniform draw. Each step sets it.
    """

    pick: Callable[[Array, Array], Array] | None = None

    def _target(self, living: PyTree, buffers: Lineage, channel: Array, share: Array) -> tuple[Array, PyTree]:
        assert self.pick is not None
        return channel, self.pick(channel, share)

    def totals(self, params: ForwardParams, state: State, weights: list[Array]) -> list[Array]:
        """The propensities of birth and death, from the sums of their weights."""
        return [self._total(params, state, index, weights[index]) for index in _TREE_RATES]

    def is_frozen(self, params: ForwardParams, state: State) -> Array:
        """Whether the run has no end in time, and no lineage can ever split or die."""
        birth, death = (self._common_rate(params, state, index) for index in _TREE_RATES)
        return (birth + death == 0) & (self._planned(params, state) == jnp.inf)


def _reversed_bits(slot: Array) -> Array:
    """The 32 bits of a slot's number, in reverse order."""
    bits = jnp.uint32(slot)
    for width, mask in (1, 0x55555555), (2, 0x33333333), (4, 0x0F0F0F0F), (8, 0x00FF00FF), (16, 0xFFFF):
        bits = (bits >> width) & mask | (bits & mask) << width
    return bits


def _scheduled(params: CoupledParams) -> CoupledParams:
    """The parameters with the schedule of a root that has nothing ahead of it."""
    zero, column = jnp.int32(0), jnp.zeros(1, jnp.int32)
    items = ScheduleItem(jnp.zeros(1), column, column > 0, column, column)
    return params._replace(
        schedule=EventSchedule(items, zero, zero, zero + 1, column, column, None, None, None)
    )


def _with_growth(state: PyTree, growth: _Growth) -> PyTree:
    return state._replace(live=state.live._replace(rows=state.live.rows._replace(tree=growth)))


@dataclass(frozen=True)
class ContentProcess(LiveProcess):
    """The process of a tree with gene content. Its parameters have no schedule and no contemporaries.

    The rates of `tree` are birth, death, and those of the columns before the rules for recipients. Its pool
    draws their random factors.
    """

    tree: WeighedTree

    @property
    def _factor_count(self) -> int:
        return super()._factor_count + len(_TREE_RATES)

    @property
    def _width(self) -> int:
        return super()._width + len(_TREE_RATES)

    @property
    def _birth_channel(self) -> int:
        return len(self._kinds) + bool(self.live.switches)

    @property
    def _rate_indices(self) -> list[int]:
        """The index among the tree's rates of each channel before birth."""
        columns = [*range(len(self._kinds)), self._first_switch][: self._birth_channel]
        return [len(_TREE_RATES) + column for column in columns]

    def _room(self, capacity: int) -> int:
        return max(capacity // LEAST_CELLS, 1)

    def _base(self, state: PyTree, buffers: PyTree, slot: Array) -> Array:
        return (jnp.int64(_reversed_bits(slot)) * (len(buffers.cells) - SPARE) >> 32).astype(jnp.int32)

    def _node(self, params: CoupledParams, segment: Array) -> Array:
        return segment

    def allocate(self, capacity: int) -> PyTree:
        buffers = super().allocate(capacity)
        return buffers._replace(live=buffers.live._replace(tree=self.tree.allocate(self._room(capacity))))

    def start(self, params: CoupledParams, stream: Stream) -> tuple[PyTree, Stream]:
        state, stream = super().start(_scheduled(params), stream)
        (tree, stream), zero = self.tree.start(params.live.tree, stream), jnp.int32(0)
        return _with_growth(state._replace(alive=zero + 1), _Growth(tree, zero, zero > 0, zero, zero)), stream

    def store(self, state: PyTree, buffers: PyTree) -> PyTree:
        buffers = super().store(state, buffers)
        pool = self.tree.store(state.live.rows.tree.tree, buffers.live.tree)
        return buffers._replace(live=buffers.live._replace(tree=pool))

    def propensities(self, params: CoupledParams, state: PyTree, buffers: PyTree) -> list[Float[Array, ""]]:
        own, tree, rates = (
            params.live.tree,
            state.live.rows.tree.tree,
            super().propensities(params, state, buffers),
        )
        if own.smooth is not None:
            rates = [
                own.smooth.raised(*each, tree.ceilings)
                for each in zip(self._rate_indices, rates, strict=True)
            ]
        # Genes and switches would otherwise go on for ever.
        is_frozen = self.tree.is_frozen(own, tree)
        weights = [self._total(state, buffers, super(ContentProcess, self)._width + x) for x in _TREE_RATES]
        return [*(jnp.where(is_frozen, 0, rate) for rate in rates), *self.tree.totals(own, tree, weights)]

    def _is_busy(self, state: PyTree) -> Array:
        growth = state.live.rows.tree
        return (state.pending.kind != IDLE) | (growth.moves + growth.stale > 0)

    def horizon(self, params: CoupledParams, state: PyTree, time: Float[Array, ""]) -> Float[Array, ""]:
        planned = self.tree.horizon(params.live.tree, state.live.rows.tree.tree, time)
        return jnp.where(self._is_busy(state), time, planned)

    def _receive(
        self, params: CoupledParams, state: PyTree, buffers: PyTree, *transfer: Array, further: object = None
    ) -> Array:
        donor, family, _, seed = transfer

        def listed(slot: Array) -> tuple[Array, Array]:
            return slot, self.config.self_transfer | (slot != donor)

        scores = self._scores(params, state, buffers, donor, family)
        return draw_among(state.alive, listed, scores, seed, RecipientDraw()).best

    def _unlinked(self, params: CoupledParams, state: PyTree, buffers: PyTree) -> dict[int, Array]:
        columns = [
            *(super(ContentProcess, self)._factor_count + x for x in _TREE_RATES),
            *range(self._first_rule),
        ]
        factors, epoch = {}, state.live.rows.tree.tree.epoch
        for index, (column, weights) in enumerate(zip(columns, buffers.live.tree.weight, strict=True)):
            factors[column] = jnp.float64(1) if weights is None else get(weights, state.writes.slot)
            # The tree applies the schedules of birth and death itself.
            if index not in _TREE_RATES and (by_epoch := params.live.tree.rates[index].by_epoch) is not None:
                factors[column] *= get(by_epoch, epoch)
        return factors

    def _further_weights(self, params: CoupledParams, factors: list[Array], trait: Array) -> list[Array]:
        return super()._further_weights(params, factors, trait) + factors[-len(_TREE_RATES) :]

    def _is_alive(self, state: PyTree, task: Task) -> Array:
        return state.writes.slot < state.live.rows.tree.tree.living.size

    def _grown(
        self, params: CoupledParams, state: PyTree, buffers: PyTree, event: Event, stream: Stream
    ) -> tuple[Change, Array]:
        """Take a step of the tree, if it is the tree's turn. Also gives the channel that is left to fire."""
        own, tree, channel = params.live.tree, state.live.rows.tree.tree, event.channel
        is_due = (channel >= self._birth_channel) | ((channel == HORIZON) & ~self._is_busy(state))

        def pick(rate: Array, share: Array) -> Array:
            return self._pick(state, buffers, self._width - len(_TREE_RATES) + jnp.maximum(rate, 0), share)

        def grow() -> tuple[Change, Array]:
            rate = jnp.where(channel == HORIZON, HORIZON, channel - self._birth_channel)
            apply = replace(self.tree, pick=pick).apply
            change = apply(own, tree, buffers.live.tree, event._replace(channel=rate), stream)
            return change._replace(status=jnp.int32(change.status)), jnp.int32(HORIZON)

        def stay() -> tuple[Change, Array]:
            entry = Record(event.time, jnp.int32(0), jnp.int8(0))
            change = Change(tree, stream, entry, jnp.bool_(False), jnp.int32(RUNNING))
            if own.smooth is None:
                return change, channel
            rate = get(jnp.int32([HORIZON, *self._rate_indices]), channel + 1)
            thinned = own.smooth.thinned(tree.ceilings, rate, event.time, stream)
            after = tree._replace(ceilings=thinned.ceilings)
            change = change._replace(state=after, stream=thinned.stream, reading=thinned.reading)
            return change, jnp.where(thinned.is_rejected, HORIZON, channel)

        return switch(is_due, [stay, grow])

    def _next_task(self, state: PyTree, buffers: PyTree, alive: Array) -> tuple[Task, _Growth]:
        """What was pending, or else the next work that the tree has left, or else a renewal of slot 0."""
        growth, arrives = state.live.rows.tree, state.pending.kind == IDLE
        living, is_moving = growth.tree.living, growth.moves > 0
        # At a split the new slot copies the parent's. At a removal the top one fills the gap.
        source, copy = select(growth.split, (living.slot, living.top), (living.top, living.slot))
        source = jnp.where(is_moving, source, jnp.maximum(growth.stale - 1, 0))
        to = jnp.where(growth.moves == 2, copy, source)
        pending = select(arrives, PendingEvent(OPEN, source, to).typed(), state.pending)
        left = growth._replace(
            moves=growth.moves - is_moving, stale=growth.stale - (~is_moving & (growth.stale > 0))
        )
        return Task(pending, arrives, get(buffers.live.tree.id, to), alive), left

    def apply(
        self, params: CoupledParams, state: PyTree, buffers: PyTree, event: Event, stream: Stream
    ) -> Change:
        grown, channel = self._grown(params, state, buffers, event, stream)
        before, tree = state.live.rows.tree, grown.state
        task, growth = self._next_task(state, buffers, tree.living.size)
        task = task._replace(arrives=task.arrives & (channel == HORIZON))
        growth = growth._replace(
            tree=tree,
            moves=jnp.where(grown.logged, 2, growth.moves),
            split=jnp.where(grown.logged, grown.record.fate == SPECIATION, growth.split),
        )
        if any(rate.by_epoch is not None for rate in params.live.tree.rates[len(_TREE_RATES) :]):
            stale = jnp.where(tree.epoch != before.tree.epoch, tree.living.size, growth.stale)
            growth = growth._replace(stale=stale)
        step = partial(self._live_step, _scheduled(params), _with_growth(state, growth), buffers)
        at_split = (before.moves > 0) & before.split
        change = step(event._replace(channel=channel), grown.stream, task, at_split)

        after = change.state
        largest = jnp.maximum(growth.largest, after.writes.sizes[0] + after.writes.sizes[1] + 1)
        slots = jnp.int64(1) << 32 - lax.clz(jnp.maximum(after.used, tree.living.size) - 1)
        size = jnp.maximum(after.size, slots * jnp.maximum(largest, LEAST_CELLS))
        after = _with_growth(after._replace(size=size), growth._replace(largest=largest))
        own = record(self.config, FATE, grown.record.fate, lineage=grown.record.lineage) | {
            "time": event.time
        }
        status = jnp.where(change.status > int(Status.COMPLETE), change.status, grown.status)
        return Change(
            after,
            change.stream,
            select(grown.logged, own, change.record),
            grown.logged | change.logged,
            jnp.where(size > MAX_GENOME_CELLS, int(Status.SIZE_LIMIT), status),
            first_bad([grown.reading, change.reading]),
        )

    def summary(self, params: CoupledParams, state: PyTree) -> PyTree:
        of_tree = self.tree.summary(params.live.tree, state.live.rows.tree.tree)
        return Counts(*of_tree, *super().summary(params, state))
