"""The forward birth-death process with a discrete trait, which has three channels for each state.

They are a birth, a death and a switch. Each state has a pool of lineages of its own, so picking a lineage
costs the same however rare its state is. A switch takes a lineage out of one pool and puts it on top of
another. After a speciation, two steps that take no time give each daughter its chance to change state.
"""

from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add, or_
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int, PyTree

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.process import Change
from zombi_jax.engine.random import Stream, uniform
from zombi_jax.engine.scores import ScoreTerms
from zombi_jax.engine.step import HORIZON, Event, Propensities, Summed, choose_among_many
from zombi_jax.engine.sumtree import BITS, RADIX, locate
from zombi_jax.engine.xla import get, put, select
from zombi_jax.rates.switching import MOST_SCORED_STATES, STATE, daughter_state, first_state, pick_state
from zombi_jax.species.pool import Lineage, Pool, PoolSizes, PoolState, pool_sizes, resized, size_of
from zombi_jax.species.process import BIRTH, DEATH, ForwardParams, ForwardProcess, LineageEvent, State
from zombi_jax.trees.nodes import FATES

SWITCH = 2
# A switch along a branch, and one at a speciation. In the log they follow the fates.
ON_BRANCH, AT_SPLIT = len(FATES), len(FATES) + 1
MANY_STATES = 32  # with more, a step must not go through all the states


class TraitParams(NamedTuple):
    """The parameters of the trait for one replicate. The total rate of leaving a state is in `RateParams`.

    Attributes:
        edges: For each state, the running sums of its rates to the others.
        start_edges, change_at_split: As in `SwitchParams`.
        can_reach: For birth and for death, whether each state can lead to a state in which that can happen.
        by_state: Only for `ManyStatesProcess`: the three rates' `by_state` and `can_reach`, side by side.
    """

    edges: Float[AnyArray, "state state"]
    start_edges: Float[AnyArray, " state"]
    change_at_split: Float[AnyArray, ""] | None
    can_reach: Bool[AnyArray, "2 state"]
    by_state: Float[AnyArray, "state 5"] = None


class Record(NamedTuple):
    """A row of the log: the fate of a lineage, or its change of state. `state` is its state from then on."""

    time: Float[AnyArray, ""]
    lineage: Int[AnyArray, ""]
    fate: Int[AnyArray, ""]
    state: Int[AnyArray, ""]


class Counts(NamedTuple):
    """What a finished run reports: its tree's counts, its state at time 0, and its switches on branches."""

    n_extant: Int[AnyArray, ""]
    survivors: Int[AnyArray, ""]
    speciations: Int[AnyArray, ""]
    start: Int[AnyArray, ""]
    switches: Int[AnyArray, ""]


class _Pools(NamedTuple):
    """The living lineages of all the pools.

    Attributes:
        size, next_id, left_count: As in `PoolState`, for all the pools together.
        sizes: The size of each pool.
        pool_id, changed: The pool that the last event hit, and what it has yet to store.
        target, arrival: The pool and the slot for `changed.on_top`. After a switch, that is the lineage which
            moved, and else they repeat `pool_id` and `changed.top`.
        unsettled: How many daughters of the last speciation may yet change state, and the slot of the first.
            None if the trait never changes at a speciation.
        start: The state at time 0.
        switches: The number of switches along branches so far.
        group_weights: The sums that `ManyStatesProcess` keeps, or None.
    """

    size: Int[Array, ""]
    next_id: Int[Array, ""]
    left_count: Int[AnyArray, ""]
    sizes: PoolSizes
    pool_id: Int[Array, ""]
    changed: PoolState
    target: Int[Array, ""]
    arrival: Int[Array, ""]
    unsettled: tuple[Array, Array] | None
    start: Int[Array, ""]
    switches: Int[Array, ""]
    group_weights: Float[AnyArray, "group 5"] = None


@dataclass(frozen=True)
class JointProcess(ForwardProcess):
    """The birth-death process of a joint run.

    The id of a pool is its state, and the third rate is the switch.
    """

    def _pool(self, pool_id: int | Int[Array, ""]) -> Pool:
        """The operations on one of the pools."""
        return replace(self.pool, pool_id=pool_id)

    def _pool_state(self, pools: _Pools, pool_id: Array) -> PoolState:
        """The counters of one of the pools, as `Pool` takes them."""
        size = size_of(pools.sizes, pool_id)
        return pools.changed._replace(size=size, next_id=pools.next_id, left_count=pools.left_count)

    def start(self, params: ForwardParams, stream: Stream) -> tuple[State, Stream]:
        state, stream = super().start(params, stream)
        first, stream = first_state(params.trait.start_edges, stream)
        root, pool_id, zero, count = state.living, first.astype(jnp.int32), jnp.int32(0), self.pool.n_pools
        sizes = resized(pool_sizes(jnp.zeros(count, jnp.int32)), pool_id, zero + 1)
        unsettled = None if params.trait.change_at_split is None else (zero, zero)
        return state._replace(
            living=_Pools(
                root.size,
                root.next_id,
                root.left_count,
                sizes,
                pool_id,
                root,
                pool_id,
                zero,
                unsettled,
                first,
                zero,
            )
        ), stream

    def size(self, state: State) -> Array:
        return jnp.maximum(state.living.changed.size, state.living.arrival + 1)

    def store(self, state: State, buffers: Lineage) -> Lineage:
        pools = state.living
        size = jnp.where(pools.target == pools.pool_id, pools.changed.size, pools.arrival + 1)
        arrival = self._pool(pools.target), pools.arrival, size
        return self._pool(pools.pool_id).store(pools.changed, buffers, arrival)

    def propensities(self, params: ForwardParams, state: State, buffers: Lineage) -> Propensities:
        pools = state.living
        totals: list[PyTree] = []

        def total(index: int, pool_id: int | Int[Array, ""], size: Array) -> Array:
            weight = self._pool(pool_id).total_weight(pools.changed._replace(size=size), buffers, index)
            return self._total(params, state, index, weight * get(params.rates[index].by_state, pool_id))

        for index in BIRTH, DEATH, SWITCH:
            if isinstance(pools.sizes, tuple):
                totals.append([total(index, pool_id, size) for pool_id, size in enumerate(pools.sizes)])
                continue
            pool_ids = jnp.arange(len(pools.sizes), dtype=jnp.int32)
            if self.pool.weighted[index]:
                # Under `vmap`, a sum tree would look for its total at a level that was never written.
                totals.append(lax.map(lambda pool, index=index: total(index, *pool), (pool_ids, pools.sizes)))
            else:
                totals.append(jax.vmap(partial(total, index))(pool_ids, pools.sizes))
        totals[SWITCH] = jax.tree.map(
            lambda x: jnp.where(self._is_frozen(params, state), 0, x), totals[SWITCH]
        )
        return (
            [x for each in totals for x in each]
            if isinstance(pools.sizes, tuple)
            else jnp.concatenate(totals)
        )

    def score_terms(self, params: ForwardParams, state: State, event: Event, change: Change) -> ScoreTerms:
        """With few states, the channel of each state's switch is split up by the state that it leads to."""
        terms, count = super().score_terms(params, state, event, change), self.pool.n_pools
        if count > MOST_SCORED_STATES:
            return terms
        rates, edges, first = jnp.asarray(event.propensities), params.trait.edges, SWITCH * count
        shares = jnp.diff(edges, axis=1, prepend=0) / jnp.where(edges[:, -1:] > 0, edges[:, -1:], 1)
        pair = first + (event.channel - first) * count + change.record.state
        return terms._replace(
            channel=jnp.where(event.channel < first, event.channel, pair),
            propensities=jnp.append(rates[:first], rates[first:, None] * shares),
        )

    def _is_frozen(self, params: ForwardParams, state: State) -> Array:
        """Whether the run has no end in time, and no birth or death can come.

        Switches must then stop, or they would go on for ever.
        """
        possible = [self._common_rate(params, state, index) > 0 for index in (BIRTH, DEATH)]
        goes_on = self._can_go_on(params.trait, state.living, possible)
        return ~goes_on & (jnp.minimum(self._epoch_end(params, state), params.total_time) == jnp.inf)

    def _can_go_on(self, trait: TraitParams, pools: _Pools, possible: list[Array]) -> Array:
        """Whether some lineage can get to a birth or a death, given which of the two are `possible` now."""
        can_reach = (possible[0] & trait.can_reach[BIRTH]) | (possible[1] & trait.can_reach[DEATH])
        if isinstance(pools.sizes, tuple):
            return reduce(or_, (can_reach[i] & (size > 0) for i, size in enumerate(pools.sizes)))
        return (can_reach & (pools.sizes > 0)).any()

    def _switched(self, edges: Float[Array, " state"], share: Array) -> Array:
        """The state that a switch leads to, from the running sums of the rates to each."""
        return pick_state(edges, share)

    def _paused(self, state: State) -> Array:
        unsettled = state.living.unsettled
        return super()._paused(state) if unsettled is None else super()._paused(state) | (unsettled[0] > 0)

    def _target(self, living: _Pools, buffers: Lineage, channel: Array, share: Array) -> tuple[Array, PyTree]:
        count, idle = self.pool.n_pools, channel == HORIZON
        rate = (channel >= count).astype(jnp.int32) + (channel >= 2 * count)
        # A step with no event stays on the last pool, which is the root's until the crown has split.
        pool_id = jnp.where(idle, living.pool_id, channel - rate * count)
        rate = jnp.where(idle, HORIZON, rate)
        slot = self._pool(pool_id).pick(self._pool_state(living, pool_id), buffers, rate, share)
        if living.unsettled is not None:
            waiting, first = living.unsettled
            slot = jnp.where(waiting == 2, living.changed.top, jnp.where(waiting == 1, first, slot))
        return rate, (pool_id, slot)

    def _slot(self, living: _Pools, rank: Array) -> tuple[Array, Array]:
        sizes = jnp.asarray(living.sizes)
        below = jnp.where(jnp.cumsum(sizes) <= rank, 1, 0)[:-1]
        return below.sum(dtype=jnp.int32), rank - (below * sizes[:-1]).sum(dtype=jnp.int32)

    def _change(
        self, params: ForwardParams, living: _Pools, buffers: Lineage, event: LineageEvent, stream: Stream
    ) -> tuple[_Pools, Record, Array, Stream]:
        pool_id, slot = event.slot
        trait, unsettled, count = params.trait, living.unsettled, self.pool.n_pools
        target, fate = 1 - pool_id, jnp.where(event.rate == SWITCH, jnp.int8(ON_BRANCH), event.fate)
        if count > 2 or trait.change_at_split is not None:
            share, stream = uniform(stream)
            target = self._switched(get(trait.edges, pool_id), share).astype(jnp.int32)
        target = jnp.where(event.rate == SWITCH, target, pool_id)
        if unsettled is not None:
            waits = unsettled[0] > 0
            target = jnp.where(waits, daughter_state(pool_id, count, trait.change_at_split, share), target)
            fate = jnp.where(waits, jnp.int8(AT_SPLIT), fate)
            unsettled = select(event.split, (jnp.int32(2), slot), (unsettled[0] - waits, unsettled[1]))

        moves, before = target != pool_id, self._pool_state(living, pool_id)
        spreads = [rate.spreads for rate in params.rates]
        changed, lineage, stream = self._pool(pool_id).change(
            before, buffers, slot, event.split, event.remove | moves, spreads, stream
        )
        pools = _Pools(
            size=living.size + event.split - event.remove,
            next_id=changed.next_id,
            left_count=select(moves, living.left_count, changed.left_count),
            sizes=resized(
                resized(living.sizes, pool_id, changed.size - before.size), target, moves.astype(jnp.int32)
            ),
            pool_id=pool_id,
            changed=changed._replace(on_top=select(moves, lineage, changed.on_top)),
            target=target,
            arrival=jnp.where(moves, size_of(living.sizes, target), changed.top),
            unsettled=unsettled,
            start=living.start,
            switches=living.switches + (event.rate == SWITCH),
        )
        return (
            pools,
            Record(event.time, lineage.id, fate, target.astype(STATE)),
            event.split | event.remove | moves,
            stream,
        )

    def observe(self, state: State) -> Array:
        return jnp.asarray(state.living.sizes)

    def summary(self, params: ForwardParams, state: State) -> PyTree:
        return Counts(*super().summary(params, state), state.living.start, state.living.switches)


@dataclass(frozen=True)
class ManyStatesProcess(JointProcess):
    """The same process, for many states and no random factors on lineages.

    The states are taken in groups of `RADIX` neighbours. A group's weight for a rate is the sum, over its
    states, of the pool's size times the state's factor on that rate. A step picks a rate, a group and a
    state in it, and afterwards sums again only the two groups whose pools it may have changed.
    Two further weights count the lineages that can get to a birth, and to a death.
    """

    def _terms(self, params: ForwardParams, pools: _Pools) -> Float[Array, "group member 5"]:
        """What each state adds to the weights of its group. XLA computes only the groups that are read."""
        terms = jnp.asarray(pools.sizes)[:, None] * params.trait.by_state
        return jnp.pad(terms, ((0, -len(terms) % RADIX), (0, 0))).reshape(-1, RADIX, terms.shape[1])

    def start(self, params: ForwardParams, stream: Stream) -> tuple[State, Stream]:
        state, stream = super().start(params, stream)
        weights = self._terms(params, state.living).sum(axis=1)
        return state._replace(living=state.living._replace(group_weights=weights)), stream

    def propensities(self, params: ForwardParams, state: State, buffers: Lineage) -> Propensities:
        pools, count = state.living, self.pool.n_pools
        # The rate of each kind of event, per unit of weight.
        units = [self._total(params, state, index, jnp.float64(1)) for index in (BIRTH, DEATH, SWITCH)]
        units[SWITCH] = jnp.where(self._is_frozen(params, state), 0, units[SWITCH])
        totals = [unit * weight for unit, weight in zip(units, pools.group_weights.sum(axis=0), strict=False)]
        total = reduce(add, totals)

        def find(share: Array) -> Array:
            rate, point = locate(totals, share * total)
            share = point / lax.select_n(rate, *totals)
            _, group, point = choose_among_many(get(pools.group_weights.T, rate), share)
            members = get(get(self._terms(params, pools), group).T, rate)
            return rate * count + group * RADIX + locate(members, point)[0]

        # Only a trace reads all the propensities. Without one, XLA does not compute them.
        values = jnp.asarray(super().propensities(params, state, buffers))
        return cast(Propensities, Summed(values, total, find))

    def _can_go_on(self, trait: TraitParams, pools: _Pools, possible: list[Array]) -> Array:
        births, deaths = pools.group_weights.sum(axis=0)[-2:] > 0
        return (possible[0] & births) | (possible[1] & deaths)

    def _switched(self, edges: Float[Array, " state"], share: Array) -> Array:
        return jnp.searchsorted(edges, share * edges[-1], side="right", method="scan_unrolled")

    def _change(
        self, params: ForwardParams, living: _Pools, buffers: Lineage, event: LineageEvent, stream: Stream
    ) -> tuple[_Pools, Record, Array, Stream]:
        pools, record, logged, stream = super()._change(params, living, buffers, event, stream)
        weights, terms = living.group_weights, self._terms(params, pools)
        for group in pools.pool_id >> BITS, pools.target >> BITS:
            weights = put(weights, group, get(terms, group).sum(axis=0))
        return pools._replace(group_weights=weights), record, logged, stream
