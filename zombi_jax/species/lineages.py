"""The living lineages of a growing tree, inside compiled code.

They fill the first `size` slots of a buffer. A split puts one daughter in the parent's slot and the
other on top; a removal moves the top lineage into the gap. So an event writes two slots.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from zombi_jax.engine.process import Process
from zombi_jax.engine.random import Stream
from zombi_jax.engine.sumtree import SumTree
from zombi_jax.engine.xla import get, put, select
from zombi_jax.rates.factors import Spreads, lognormal_pair, own_factors


class Lineage(NamedTuple):
    """One lineage, or a buffer of them. What the model does not need is None.

    Attributes:
        id: Its place in birth order.
        left: Whether it descends from the root's first daughter.
        inherited: For each rate, the factor that it passes on.
        weight: For each rate, the product of all its random factors. In a buffer this is a sum tree.
    """

    id: Array
    left: Any
    inherited: tuple[Any, ...]
    weight: tuple[Any, ...]


class Living(NamedTuple):
    """The counters of the pool, and the two lineages that the last event left to be stored."""

    size: Array
    next_id: Array
    left_count: Any
    slot: Array
    in_slot: Lineage
    top: Array
    on_top: Lineage


class Record(NamedTuple):
    """One row of a tree's log: at `time`, `lineage` met this `fate`."""

    time: Any
    lineage: Any
    fate: Any


class Counts(NamedTuple):
    """What a finished tree reports. `survivors` are alive at the present, sampled or not."""

    n_extant: Any
    survivors: Any
    speciations: Any


@dataclass(frozen=True)
class Pool:
    """The operations on living lineages.

    Attributes:
        crown: Whether to follow the two sides of the root.
        inherits: For each rate, whether it has a `FromParent` factor.
        weighted: For each rate, whether it has any random factor.
        shelves, shelf: The buffers may hold several pools side by side, of which this is one.
    """

    crown: bool
    inherits: tuple[bool, ...] = ()
    weighted: tuple[bool, ...] = ()
    shelves: int = 1
    shelf: Any = 0

    def _sums(self, buffers: Lineage) -> SumTree:
        return SumTree(len(buffers.id) // self.shelves, self.shelf)

    def _place(self, buffer: Array, slot: Array) -> Array:
        return slot + self.shelf * (len(buffer) // self.shelves)

    def allocate(self, capacity: int) -> Lineage:
        one = Lineage(
            id=jnp.zeros(capacity, jnp.int32),
            left=jnp.zeros(capacity, jnp.int8) if self.crown else None,
            inherited=tuple(jnp.zeros(capacity) if has else None for has in self.inherits),
            weight=tuple(SumTree(capacity).allocate() if has else None for has in self.weighted),
        )
        return jax.tree.map(lambda buffer: jnp.tile(buffer, self.shelves), one)

    def start(self, spreads: Sequence[Spreads], stream: Stream) -> tuple[Living, Stream]:
        """The root alone."""
        weights = []
        for spread, weighted in zip(spreads, self.weighted, strict=True):
            factors, stream = own_factors(spread, stream)
            weights.append(factors[0] if weighted else None)
        zero = jnp.int32(0)
        inherited = tuple(jnp.float64(1) if has else None for has in self.inherits)
        root = Lineage(zero, jnp.int8(0) if self.crown else None, inherited, tuple(weights))
        return Living(zero + 1, zero + 1, zero if self.crown else None, zero, root, zero, root), stream

    def store(self, living: Living, buffers: Lineage) -> Lineage:
        tree = self._sums(buffers)
        slots = (living.top, living.slot)
        top, slot = (self._place(buffers.id, each) for each in slots)
        sources = (buffers, living.on_top, living.in_slot)
        plain = jax.tree.map(
            lambda buffer, on_top, in_slot: put(put(buffer, top, on_top), slot, in_slot),
            *(source._replace(weight=()) for source in sources),
        )
        weight = jax.tree.map(
            lambda buffer, *weights: tree.write(buffer, slots, weights, living.size),
            *(source.weight for source in sources),
        )
        return plain._replace(weight=weight)

    def total_weight(self, living: Living, buffers: Lineage, rate: int) -> Array:
        """The sum of one rate's random factors over the living lineages."""
        if self.weighted[rate]:
            return self._sums(buffers).total(buffers.weight[rate], living.size)
        return living.size.astype(jnp.float64)

    def pick(self, living: Living, buffers: Lineage, rate: Array, share: Array) -> Array:
        """The slot that an event of this rate hits, given a uniform `share`."""
        slot = (share * living.size).astype(jnp.int32)
        for index, weight in enumerate(buffers.weight):
            if weight is not None:
                count = jnp.where(rate == index, living.size, 0)
                slot = jnp.where(rate == index, self._sums(buffers).pick(weight, count, share), slot)
        return slot

    def awaits_crown(self, living: Living) -> Array:
        """Whether the root has yet to make its split at time 0."""
        return (living.next_id == 1) & self.crown

    def lost_a_side(self, living: Living) -> Array:
        """Whether a crown tree has no lineage left on one side of its root."""
        if not self.crown:
            return jnp.bool_(False)
        return (living.next_id > 1) & ((living.left_count == 0) | (living.left_count == living.size))

    def _daughters(
        self, parent: Lineage, next_id: Array, spreads: Sequence[Spreads], stream: Stream
    ) -> tuple[Lineage, Lineage, Stream]:
        inherited, weights = [], []
        for spread, passed_on, weighted in zip(spreads, parent.inherited, self.weighted, strict=True):
            factors, stream = own_factors(spread, stream)
            if passed_on is not None:
                nudges, stream = lognormal_pair(spread.inherited, stream)
                passed_on = passed_on * nudges
                factors = factors * passed_on
            inherited.append(passed_on)
            weights.append(factors if weighted else None)

        def daughter(i: int) -> Lineage:
            left = jnp.where(parent.id == 0, jnp.int8(i == 0), parent.left) if self.crown else None
            return Lineage(
                next_id + i, left, *jax.tree.map(lambda x: x[i], (tuple(inherited), tuple(weights)))
            )

        return daughter(0), daughter(1), stream

    def change(
        self,
        living: Living,
        buffers: Lineage,
        slot: Array,
        split: Array,
        remove: Array,
        spreads: Sequence[Spreads],
        stream: Stream,
    ) -> tuple[Living, Lineage, Stream]:
        """Split the lineage in `slot`, remove it, or do neither. Also gives that lineage."""
        last_slot = jnp.maximum(living.size - 1, 0)
        target = jax.tree.map(lambda buffer: get(buffer, self._place(buffer, slot)), buffers)
        last = jax.tree.map(lambda buffer: get(buffer, self._place(buffer, last_slot)), buffers)
        # Drawing factors at every step costs less than a branch that the processor mispredicts.
        first, second, stream = self._daughters(target, living.next_id, spreads, stream)
        left_count = None
        if self.crown:
            left_count = living.left_count + jnp.where(split, first.left, jnp.where(remove, -target.left, 0))
        living = Living(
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
    """The part of the engine's `Process` that is the same for every state with a `living` field."""

    pool: Pool

    @property
    def has_fixed_steps(self) -> bool:
        return True

    def allocate(self, capacity: int) -> Lineage:
        return self.pool.allocate(capacity)

    def size(self, state: Any) -> Array:
        return state.living.size

    def store(self, state: Any, buffers: Lineage) -> Lineage:
        return self.pool.store(state.living, buffers)

    def observe(self, state: Any) -> Array:
        return state.living.size

    def summary(self, params: Any, state: Any) -> Counts:
        return Counts(state.living.size, state.living.size + state.unsampled, state.living.next_id >> 1)
