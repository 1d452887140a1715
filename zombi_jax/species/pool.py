"""The living lineages of a growing tree, inside compiled code.

They form a *pool*, which fills the first `size` slots of a buffer. A speciation puts one daughter in the
parent's slot and the other on top. A removal moves the top lineage into the gap. So every event writes two
slots, however large the tree is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int, PyTree

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.process import Process
from zombi_jax.engine.random import Stream
from zombi_jax.engine.sumtree import RADIX, SumTree
from zombi_jax.engine.xla import get, put, put_each, select
from zombi_jax.rates.factors import Spreads, lognormal_pair, own_factors

# The sizes of pools that lie side by side. A few are scalars, which XLA compiles better than a short array.
PoolSizes: TypeAlias = tuple[Int[Array, ""], ...] | Int[Array, " pool"]
_MOST_COMPARED = 32  # pools, up to which a step adds to every size, and does not index one


def pool_sizes(sizes: Int[AnyArray, "*row pool"]) -> PoolSizes:
    """Sizes in the form that suits their number."""
    return tuple(sizes.T) if sizes.shape[-1] <= RADIX else sizes


def size_of(sizes: PoolSizes, pool_id: Array) -> Array:
    """The size of one pool."""
    if isinstance(sizes, tuple):
        return reduce(add, (jnp.where(pool_id == index, size, 0) for index, size in enumerate(sizes)))
    return get(sizes, pool_id)


def resized(sizes: PoolSizes, pool_id: Array, gain: Array) -> PoolSizes:
    """The sizes, after one pool has gained some lineages."""
    if isinstance(sizes, tuple):
        return tuple(size + jnp.where(pool_id == index, gain, 0) for index, size in enumerate(sizes))
    if len(sizes) > _MOST_COMPARED:
        return put(sizes, pool_id, get(sizes, pool_id) + gain)
    return sizes + jnp.where(pool_id == jnp.arange(len(sizes)), gain, 0)


class Lineage(NamedTuple):
    """One lineage, or a buffer of them. What the model does not need is None.

    Attributes:
        id: Its place in birth order.
        left: Whether it descends from the root's first daughter.
        inherited: For each rate, the `FromParent` factor that it passes on.
        weight: For each rate, the product of all its random factors. In a buffer this is a sum tree.
        carried: What else a joint run keeps of it, such as a trait's value. Daughters inherit it.
    """

    id: Int[Array, "..."]
    left: Int[AnyArray, "..."]
    inherited: tuple[Float[Array, "..."] | None, ...]
    weight: tuple[Float[Array, "..."] | None, ...]
    carried: PyTree = None


class PoolState(NamedTuple):
    """The counters of a pool, and the two lineages that the last event left for `store` to write.

    Attributes:
        size: The number of living lineages.
        next_id: The id that the next lineage will get.
        left_count: How many of them descend from the root's first daughter. None unless it is a crown tree.
        slot, in_slot: The slot that the last event hit, and the lineage that belongs there now.
        top, on_top: The same for the highest slot in use.
        own: What else a joint run keeps from step to step. `Pool.change` leaves it to the run.
    """

    size: Int[Array, ""]
    next_id: Int[Array, ""]
    left_count: Int[AnyArray, ""]
    slot: Int[Array, ""]
    in_slot: Lineage
    top: Int[Array, ""]
    on_top: Lineage
    own: PyTree = None


class Record(NamedTuple):
    """One row of a tree's log: at `time`, the lineage with the id `lineage` met this `fate`."""

    time: Float[AnyArray, ""]
    lineage: Int[AnyArray, ""]
    fate: Int[AnyArray, ""]


class Counts(NamedTuple):
    """What a finished tree reports. `survivors` are the lineages alive at the present, sampled or not."""

    n_extant: Int[AnyArray, ""]
    survivors: Int[AnyArray, ""]
    speciations: Int[AnyArray, ""]


@dataclass(frozen=True)
class Pool:
    """The operations on a pool of living lineages. It holds only the structure of the model, and no state.

    Attributes:
        crown: Whether the root splits at time 0, so that its two sides must be followed.
        inherits: For each rate, whether it has a `FromParent` factor.
        weighted: For each rate, whether it has any random factor.
        n_pools: How many pools lie side by side in the buffers. A joint run has one for each state.
        pool_id: Which of them this is.
    """

    crown: bool
    inherits: tuple[bool, ...] = ()
    weighted: tuple[bool, ...] = ()
    n_pools: int = 1
    pool_id: int | Int[Array, ""] = 0

    def _sums(self, buffers: Lineage) -> SumTree:
        return SumTree(len(buffers.id) // self.n_pools, self.pool_id)

    def _place(self, buffer: Array, slot: Array) -> Array:
        """The index in a buffer of one of this pool's slots."""
        return slot + self.pool_id * (len(buffer) // self.n_pools)

    def allocate(self, capacity: int) -> Lineage:
        """Empty buffers with `capacity` slots for each pool."""
        one = Lineage(
            id=jnp.zeros(capacity, jnp.int32),
            left=jnp.zeros(capacity, jnp.int8) if self.crown else None,
            inherited=tuple(jnp.zeros(capacity) if has else None for has in self.inherits),
            weight=tuple(SumTree(capacity).allocate() if has else None for has in self.weighted),
        )
        return jax.tree.map(lambda buffer: jnp.tile(buffer, self.n_pools), one)

    def start(self, spreads: Sequence[Spreads], stream: Stream) -> tuple[PoolState, Stream]:
        """A pool that has only the root. `spreads` are the sizes of each rate's random factors."""
        weights = []
        for spread, weighted in zip(spreads, self.weighted, strict=True):
            factors, stream = own_factors(spread, stream)
            weights.append(factors[0] if weighted else None)
        zero = jnp.int32(0)
        inherited = tuple(jnp.float64(1) if has else None for has in self.inherits)
        root = Lineage(zero, jnp.int8(0) if self.crown else None, inherited, tuple(weights))
        return PoolState(zero + 1, zero + 1, zero if self.crown else None, zero, root, zero, root), stream

    def store(
        self, living: PoolState, buffers: Lineage, arrival: "tuple[Pool, Array, Array] | None" = None
    ) -> Lineage:
        """Write the two lineages that the last event changed into the buffers.

        Args:
            arrival: Where `on_top` goes, if that may be another pool: the pool, its slot there, and its size.
        """
        pool, top, size = arrival or (self, living.top, living.size)
        places = pool._place(buffers.id, top), self._place(buffers.id, living.slot)

        def write_weights(buffer: Array, on_top: Array, in_slot: Array) -> Array:
            buffer = self._sums(buffers).write(
                buffer, (living.top, living.slot), (on_top, in_slot), living.size
            )
            return pool._sums(buffers).write(buffer, (top,), (on_top,), size) if arrival else buffer

        sources = (buffers, living.on_top, living.in_slot)
        plain = jax.tree.map(
            lambda buffer, *values: put_each(buffer, places, values),
            *(source._replace(weight=()) for source in sources),
        )
        return plain._replace(weight=jax.tree.map(write_weights, *(source.weight for source in sources)))

    def total_weight(self, living: PoolState, buffers: Lineage, rate: int) -> Float[Array, ""]:
        """The sum of one rate's random factors over the living lineages."""
        if (weight := buffers.weight[rate]) is not None:
            return self._sums(buffers).total(weight, living.size)
        return living.size.astype(jnp.float64)

    def pick(
        self, living: PoolState, buffers: Lineage, rate: Int[Array, ""], share: Float[Array, ""]
    ) -> Int[Array, ""]:
        """The slot that an event hits, in proportion to the weights of the rate with this index.

        `share` is a uniform draw.
        """
        slot = (share * living.size).astype(jnp.int32)
        for index, weight in enumerate(buffers.weight):
            if weight is not None:
                count = jnp.where(rate == index, living.size, 0)
                slot = jnp.where(rate == index, self._sums(buffers).pick(weight, count, share), slot)
        return slot

    def awaits_crown(self, living: PoolState) -> Bool[Array, ""]:
        """Whether the root has yet to make its split at time 0."""
        return (living.next_id == 1) & self.crown

    def lost_a_side(self, living: PoolState) -> Bool[Array, ""]:
        """Whether a crown tree has no lineage left on one side of its root."""
        if not self.crown:
            return jnp.bool_(False)
        return (living.next_id > 1) & ((living.left_count == 0) | (living.left_count == living.size))

    def _daughters(
        self, parent: Lineage, next_id: Array, spreads: Sequence[Spreads], stream: Stream
    ) -> tuple[Lineage, Lineage, Stream]:
        """The two daughters of a lineage, with their random factors newly drawn."""
        inherited, weights = [], []
        for spread, passed_on, weighted in zip(spreads, parent.inherited, self.weighted, strict=True):
            factors, stream = own_factors(spread, stream)
            if passed_on is not None:
                changes, stream = lognormal_pair(spread.inherited, stream)
                passed_on = passed_on * changes
                factors = factors * passed_on
            inherited.append(passed_on)
            weights.append(factors if weighted else None)

        def daughter(i: int) -> Lineage:
            left = jnp.where(parent.id == 0, jnp.int8(i == 0), parent.left) if self.crown else None
            passed_on, weight = jax.tree.map(lambda x: x[i], (tuple(inherited), tuple(weights)))
            return Lineage(next_id + i, left, passed_on, weight, parent.carried)

        return daughter(0), daughter(1), stream

    def change(
        self,
        living: PoolState,
        buffers: Lineage,
        slot: Int[Array, ""],
        split: Bool[Array, ""],
        remove: Bool[Array, ""],
        spreads: Sequence[Spreads],
        stream: Stream,
    ) -> tuple[PoolState, Lineage, Stream]:
        """Split the lineage in `slot`, remove it, or do neither.

        It returns the new state of the pool, the lineage that was in the slot, and the stream.
        """
        last_slot = jnp.maximum(living.size - 1, 0)
        target = jax.tree.map(lambda buffer: get(buffer, self._place(buffer, slot)), buffers)
        last = jax.tree.map(lambda buffer: get(buffer, self._place(buffer, last_slot)), buffers)
        # Drawing factors at every step costs less than a branch that the processor mispredicts.
        first, second, stream = self._daughters(target, living.next_id, spreads, stream)
        left_count = None
        if self.crown:
            left_count = living.left_count + jnp.where(split, first.left, jnp.where(remove, -target.left, 0))
        living = PoolState(
            size=living.size + split - remove,
            next_id=jnp.where(split, living.next_id + 2, living.next_id),
            left_count=left_count,
            slot=slot,
            in_slot=select(split, first, select(remove, last, target)),
            top=last_slot + split,
            on_top=select(split, second, last),
        )
        return living, target, stream


class PoolProcess(Process):
    """The base class of the processes that grow a tree in a pool.

    A subclass's state must have `living`, with the counters of a `PoolState`, and `unsampled`, the number of
    survivors that were dropped at the present.
    """

    pool: Pool

    @property
    def has_fixed_steps(self) -> bool:
        return True

    def allocate(self, capacity: int) -> Lineage:
        return self.pool.allocate(capacity)

    def size(self, state: PyTree) -> Array:
        return state.living.size

    def store(self, state: PyTree, buffers: Lineage) -> Lineage:
        return self.pool.store(state.living, buffers)

    def observe(self, state: PyTree) -> Array:
        return state.living.size

    def summary(self, params: PyTree, state: PyTree) -> Counts:
        return Counts(state.living.size, state.living.size + state.unsampled, state.living.next_id >> 1)
