"""A sum tree, which picks one of many slots in proportion to its weight, in logarithmic time.

The buffer holds the weights, then the sums of each `RADIX` of them, and so on up to their total. Sums
are recomputed and never adjusted, so rounding does not build up however far apart the weights are.
Only the first `count` weights exist; what lies beyond them is stale and counts as zero. Adding zeros
changes no sum, so a pick does not depend on the capacity.
"""

from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, PyTree

from zombi_jax.engine.aliases import (
    FloatScalar,
    IntScalar,
)
from zombi_jax.engine.xla import for_gpu, get, put_each, trip_count

BITS = 3
RADIX = 1 << BITS  # the children of a node

_Sums: TypeAlias = Float[Array, "entry ..."]


def _level_starts(capacity: int) -> Int[np.ndarray, " level"]:
    """Where each level begins, then the end of the last. Every level is whole groups long."""
    sizes = [capacity]
    while len(sizes) < 2 or sizes[-1] > 1:
        sizes.append(-(-sizes[-1] // RADIX))
    return np.cumsum([0] + [-(-size // RADIX) * RADIX for size in sizes], dtype=np.int32)


def locate(weights: Iterable[FloatScalar], point: FloatScalar) -> tuple[IntScalar, FloatScalar]:
    """Which of a few weights, laid end to end, holds a point, and how far into that weight it lies."""
    *edges, total = accumulate(weights)
    # Rounding on the way down a tree can leave the point at the very end of its group.
    point = jnp.minimum(point, total * (1 - 2.0**-53))
    child, passed = jnp.int32(0), jnp.float64(0)
    for edge in edges:
        child, passed = child + (edge <= point), jnp.where(edge <= point, edge, passed)
    return child, point - passed


class SumTree:
    """The operations on a sum tree, whose entries are in a buffer that the caller holds.

    Args:
        capacity: The most weights that it has room for.
        number: Which tree this is, if the buffer holds several of that capacity end to end.
    """

    def __init__(self, capacity: int, number: IntScalar | int = 0) -> None:
        self._starts, self._number = _level_starts(capacity), number

    def allocate(self, *columns: int) -> _Sums:
        """An empty buffer. With a number of `columns`, a slot has so many weights, each in its own tree."""
        return jnp.zeros((self._starts[-1], *columns))

    def _start(self, level: IntScalar) -> IntScalar:
        return get(jnp.asarray(self._starts), level) + self._number * int(self._starts[-1])

    def _height(self, count: IntScalar) -> IntScalar:
        """The level whose first entry is the total."""
        if for_gpu.value:
            return jnp.int32(len(self._starts) - 2)
        bits = 32 - lax.clz(jnp.maximum(count - 1, 0))
        return trip_count(lax.div(bits + (BITS - 1), jnp.int32(BITS)), len(self._starts) - 2)

    def _by_level(
        self, height: IntScalar, turn: Callable[[IntScalar, PyTree], PyTree], carry: PyTree
    ) -> PyTree:
        """A loop with a turn for each level below the total. A GPU takes all levels, and needs no loop."""
        if not for_gpu.value:
            return lax.fori_loop(jnp.int32(0), height, turn, carry)
        for level in range(len(self._starts) - 2):
            # Without the barrier, XLA would read a group again in each kernel that needs its sum.
            carry = turn(jnp.int32(level), lax.optimization_barrier(carry))
        return lax.optimization_barrier(carry)

    def _group(self, buffer: _Sums, level: IntScalar, group: IntScalar, count: IntScalar) -> Array:
        """The `RADIX` entries of a level that have the parent `group`, with stale ones set to zero."""
        first = group << BITS
        values = lax.dynamic_slice_in_dim(buffer, jnp.uint32(self._start(level) + first), RADIX)
        last = ((count - 1) >> (BITS * level)) - first
        return jnp.where(jnp.arange(RADIX, dtype=jnp.int32) <= last, values.T, 0.0)

    def write(
        self, buffer: _Sums, slots: tuple[IntScalar, ...], weights: tuple[Array, ...], count: IntScalar
    ) -> _Sums:
        """Set weights, in order. The slots must include any that `count` has gained or lost."""

        def put_level(buffer: _Sums, level: IntScalar, values: tuple[Array, ...]) -> Array:
            return put_each(buffer, [self._start(level) + (slot >> (BITS * level)) for slot in slots], values)

        def climb(
            level: IntScalar, carry: tuple[Array, tuple[Array, ...]]
        ) -> tuple[Array, tuple[Array, ...]]:
            buffer = put_level(carry[0], level, carry[1])
            groups = (self._group(buffer, level, slot >> (BITS * (level + 1)), count) for slot in slots)
            return buffer, tuple(group.sum(axis=-1) for group in groups)

        height = self._height(count)
        buffer, sums = self._by_level(height, climb, (buffer, weights))
        return put_level(buffer, height, sums)

    def total(self, buffer: _Sums, count: IntScalar) -> Float[Array, "*column"]:
        """The sum of the first `count` weights."""
        return jnp.where(count > 0, get(buffer, self._start(self._height(count))), 0.0)

    def pick(
        self, buffer: _Sums, count: IntScalar, share: FloatScalar, column: IntScalar | None = None
    ) -> IntScalar:
        """The slot that lies a `share` of the way through the total. Its weight is positive if any is."""
        height = self._height(count)

        def own(values: Array) -> Array:
            return values if column is None else get(values, column)

        def descend(depth: IntScalar, carry: tuple[IntScalar, FloatScalar]) -> tuple[IntScalar, FloatScalar]:
            group, point = carry
            child, point = locate(own(self._group(buffer, height - 1 - depth, group, count)), point)
            return (group << BITS) + child, point

        slot, _ = self._by_level(height, descend, (jnp.int32(0), share * own(self.total(buffer, count))))
        return jnp.clip(slot, 0, jnp.maximum(count - 1, 0))
