"""The forward birth-death process with a discrete trait: a birth, a death and a switch channel per state.

Each state has a pool of its own, so a pick costs the same however rare the state is. A switch takes a
lineage out of one pool and puts it on top of another. After a split, two steps that take no time give each
daughter its chance to change.
"""

from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from zombi_jax.engine.random import Stream, uniform
from zombi_jax.engine.step import HORIZON
from zombi_jax.engine.sumtree import RADIX
from zombi_jax.engine.xla import get, select
from zombi_jax.rates.switching import STATE, daughter_state, first_state, pick_state
from zombi_jax.species.lineages import Lineage, Living, Pool
from zombi_jax.species.process import BIRTH, DEATH, Forward, ForwardParams, LineageEvent, State

SWITCH = 2
ON_BRANCH, AT_SPLIT = 4, 5  # stand in the log where a fate does


class TraitParams(NamedTuple):
    """The numbers of the trait, beyond its rate of leaving each state.

    Attributes:
        edges: For each state, the running sums of its rates to the others.
        hopeful: For birth and for death, whether each state leads to one where that can happen.
    """

    edges: Any
    start_edges: Any
    hop: Any
    hopeful: Any


class Record(NamedTuple):
    """A row of a tree's log, or a change of state. `state` is the lineage's from then on."""

    time: Any
    lineage: Any
    fate: Any
    state: Any


class Counts(NamedTuple):
    """Those of a tree, the state at time 0, and the switches along branches."""

    n_extant: Any
    survivors: Any
    speciations: Any
    start: Any
    switches: Any


class _Pools(NamedTuple):
    """All the living lineages.

    Attributes:
        sizes: Those of the pools, as scalars if they are few.
        shelf, changed: The pool that the last event hit, and what it has yet to store.
        target, arrived: The same for the pool that a lineage moved to. Without a move they repeat those.
        unsettled: How many daughters of the last split may yet change, and the slot of the first.
    """

    size: Array
    next_id: Array
    left_count: Any
    sizes: Any
    shelf: Array
    changed: Living
    target: Array
    arrived: Living
    unsettled: Any
    start: Array
    switches: Array


def _size_of(sizes: Any, shelf: Array) -> Array:
    if isinstance(sizes, tuple):
        return sum(jnp.where(shelf == index, size, 0) for index, size in enumerate(sizes))  # type: ignore[return-value]
    return get(sizes, shelf)


def _added(sizes: Any, shelf: Array, gain: Array) -> Any:
    if isinstance(sizes, tuple):
        return tuple(size + jnp.where(shelf == index, gain, 0) for index, size in enumerate(sizes))
    return sizes + jnp.where(shelf == jnp.arange(len(sizes)), gain, 0)


@dataclass(frozen=True)
class WithTrait(Forward):
    """The process. Its pool has a shelf for each state, and its third rate is the switch."""

    def _on(self, shelf: Any) -> Pool:
        return replace(self.pool, shelf=shelf)

    def _living(self, pools: _Pools, shelf: Array) -> Living:
        size = _size_of(pools.sizes, shelf)
        return pools.changed._replace(size=size, next_id=pools.next_id, left_count=pools.left_count)

    def start(self, params: ForwardParams, stream: Stream) -> tuple[State, Stream]:
        state, stream = super().start(params, stream)
        first, stream = first_state(params.trait.start_edges, stream)
        root, shelf, zero, count = state.living, first.astype(jnp.int32), jnp.int32(0), self.pool.shelves
        sizes = _added((zero,) * count if count <= RADIX else jnp.zeros(count, jnp.int32), shelf, zero + 1)
        unsettled = None if params.trait.hop is None else (zero, zero)
        return state._replace(
            living=_Pools(
                root.size,
                root.next_id,
                root.left_count,
                sizes,
                shelf,
                root,
                shelf,
                root,
                unsettled,
                first,
                zero,
            )
        ), stream

    def size(self, state: State) -> Array:
        return jnp.maximum(state.living.changed.size, state.living.arrived.size)

    def store(self, state: State, buffers: Lineage) -> Lineage:
        pools = state.living
        return self._on(pools.target).store(
            pools.arrived, self._on(pools.shelf).store(pools.changed, buffers)
        )

    def propensities(self, params: ForwardParams, state: State, buffers: Lineage) -> Any:
        pools = state.living
        totals: list[Any] = []

        def total(index: int, shelf: Any, size: Array) -> Array:
            weight = self._on(shelf).total_weight(pools.changed._replace(size=size), buffers, index)
            return self._total(params, state, index, weight * get(params.rates[index].by_state, shelf))

        for index in BIRTH, DEATH, SWITCH:
            if isinstance(pools.sizes, tuple):
                totals.append([total(index, shelf, size) for shelf, size in enumerate(pools.sizes)])
                continue
            shelves = jnp.arange(len(pools.sizes), dtype=jnp.int32)
            if self.pool.weighted[index]:
                # Under `vmap`, a sum tree would look for its total at a level that was never written.
                totals.append(lax.map(lambda pool, index=index: total(index, *pool), (shelves, pools.sizes)))
            else:
                totals.append(jax.vmap(partial(total, index))(shelves, pools.sizes))
        totals[SWITCH] = jax.tree.map(
            lambda x: jnp.where(self._is_frozen(params, state), 0, x), totals[SWITCH]
        )
        return (
            [x for each in totals for x in each]
            if isinstance(pools.sizes, tuple)
            else jnp.concatenate(totals)
        )

    def _is_frozen(self, params: ForwardParams, state: State) -> Array:
        """Whether the run has no end in time, and no birth or death is to come. Switches must then stop."""
        possible = [self._scale(params.rates[index], state) > 0 for index in (BIRTH, DEATH)]
        hopeful = (possible[0] & params.trait.hopeful[BIRTH]) | (possible[1] & params.trait.hopeful[DEATH])
        sizes = state.living.sizes
        goes_on = (
            reduce(or_, (hopeful[i] & (size > 0) for i, size in enumerate(sizes)))
            if isinstance(sizes, tuple)
            else (hopeful & (sizes > 0)).any()
        )
        return ~goes_on & (jnp.minimum(self._epoch_end(params, state), params.total_time) == jnp.inf)

    def _paused(self, state: State) -> Array:
        unsettled = state.living.unsettled
        return super()._paused(state) if unsettled is None else super()._paused(state) | (unsettled[0] > 0)

    def _target(self, living: _Pools, buffers: Lineage, channel: Array, share: Array) -> tuple[Array, Any]:
        count, idle = self.pool.shelves, channel == HORIZON
        rate = (channel >= count).astype(jnp.int32) + (channel >= 2 * count)
        # A step with no event stays on the last pool, which is the root's until the crown has split.
        shelf, rate = jnp.where(idle, living.shelf, channel - rate * count), jnp.where(idle, HORIZON, rate)
        slot = self._on(shelf).pick(self._living(living, shelf), buffers, rate, share)
        if living.unsettled is not None:
            waiting, first = living.unsettled
            slot = jnp.where(waiting == 2, living.changed.top, jnp.where(waiting == 1, first, slot))
        return rate, (shelf, slot)

    def _slot(self, living: _Pools, rank: Array) -> Any:
        sizes = jnp.asarray(living.sizes)
        below = jnp.where(jnp.cumsum(sizes) <= rank, 1, 0)[:-1]
        return below.sum(dtype=jnp.int32), rank - (below * sizes[:-1]).sum(dtype=jnp.int32)

    def _change(
        self, params: ForwardParams, living: _Pools, buffers: Lineage, blow: LineageEvent, stream: Stream
    ) -> tuple[_Pools, Record, Array, Stream]:
        (shelf, slot), trait, unsettled, count = blow.slot, params.trait, living.unsettled, self.pool.shelves
        target, fate = 1 - shelf, jnp.where(blow.rate == SWITCH, jnp.int8(ON_BRANCH), blow.fate)
        if count > 2 or trait.hop is not None:
            share, stream = uniform(stream)
            target = pick_state(get(trait.edges, shelf), share).astype(jnp.int32)
        target = jnp.where(blow.rate == SWITCH, target, shelf)
        if unsettled is not None:
            waits = unsettled[0] > 0
            target = jnp.where(waits, daughter_state(shelf, count, trait.hop, share), target)
            fate = jnp.where(waits, jnp.int8(AT_SPLIT), fate)
            unsettled = select(blow.split, (jnp.int32(2), slot), (unsettled[0] - waits, unsettled[1]))

        moves, before, spreads = (
            target != shelf,
            self._living(living, shelf),
            [x.spreads for x in params.rates],
        )
        changed, lineage, stream = self._on(shelf).change(
            before, buffers, slot, blow.split, blow.remove | moves, spreads, stream
        )
        top = _size_of(living.sizes, target)
        arrived = changed._replace(size=top + 1, slot=top, in_slot=lineage, top=top, on_top=lineage)
        pools = _Pools(
            size=living.size + blow.split - blow.remove,
            next_id=changed.next_id,
            left_count=select(moves, living.left_count, changed.left_count),
            sizes=_added(
                _added(living.sizes, shelf, changed.size - before.size), target, moves.astype(jnp.int32)
            ),
            shelf=shelf,
            changed=changed,
            target=target,
            arrived=select(moves, arrived, changed),
            unsettled=unsettled,
            start=living.start,
            switches=living.switches + (blow.rate == SWITCH),
        )
        return (
            pools,
            Record(blow.time, lineage.id, fate, target.astype(STATE)),
            blow.split | blow.remove | moves,
            stream,
        )

    def observe(self, state: State) -> Array:
        return jnp.asarray(state.living.sizes)

    def summary(self, params: Any, state: State) -> Any:
        return Counts(*super().summary(params, state), state.living.start, state.living.switches)
