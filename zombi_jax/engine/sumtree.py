"""Picks in proportion to weights, in logarithmic time.

The buffer holds the weights, then the sums of each `RADIX` of them, and so on up to their total. Sums
are recomputed and never adjusted, so rounding does not build up however far apart the weights are.
Only the first `count` weights exist; what lies beyond them is stale and counts as zero. Adding zeros
changes no sum, so a pick does not depend on the capacity.
"""

from collections.abc import Iterable
from itertools import accumulate

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.engine.xla import get, put, trip_count

BITS = 3
RADIX = 1 << BITS


def _level_starts(capacity: int) -> np.ndarray:
    """Where each level begins, then the end of the last. Every level is whole groups long."""
    sizes = [capacity]
    while len(sizes) < 2 or sizes[-1] > 1:
        sizes.append(-(-sizes[-1] // RADIX))
    return np.cumsum([0] + [-(-size // RADIX) * RADIX for size in sizes], dtype=np.int32)


def locate(weights: Iterable[Array], point: Array) -> tuple[Array, Array]:
    """Which of a few weights, laid end to end, holds a point, and how far into that weight it lies."""
    *edges, total = accumulate(weights)
    # Rounding on the way down a tree can leave the point at the very end of its group.
    point = jnp.minimum(point, total * (1 - 2.0**-53))
    child, passed = jnp.int32(0), jnp.float64(0)
    for edge in edges:
        child, passed = child + (edge <= point), jnp.where(edge <= point, edge, passed)
    return child, point - passed


class SumTree:
    """The operations on a tree of one capacity. It is number `shelf` of those in a buffer."""

    def __init__(self, capacity: int, shelf: Array | int = 0) -> None:
        self._starts, self._shelf = _level_starts(capacity), shelf

    def allocate(self, *columns: int) -> Array:
        """A buffer. With a number of `columns` it holds so many trees, which are written together."""
        return jnp.zeros((self._starts[-1], *columns))

    def _start(self, level: Array) -> Array:
        return get(jnp.asarray(self._starts), level) + self._shelf * int(self._starts[-1])

    def _height(self, count: Array) -> Array:
        """The level whose first entry is the total."""
        bits = 32 - lax.clz(jnp.maximum(count - 1, 0))
        return trip_count(lax.div(bits + (BITS - 1), jnp.int32(BITS)), len(self._starts) - 2)

    def _group(self, buffer: Array, level: Array, group: Array, count: Array) -> Array:
        first = group << BITS
        values = lax.dynamic_slice_in_dim(buffer, jnp.uint32(self._start(level) + first), RADIX)
        last = ((count - 1) >> (BITS * level)) - first
        return jnp.where(jnp.arange(RADIX, dtype=jnp.int32) <= last, values.T, 0.0)

    def write(
        self, buffer: Array, slots: tuple[Array, ...], weights: tuple[Array, ...], count: Array
    ) -> Array:
        """Set weights, in order. The slots must include any that `count` has gained or lost."""

        def put_level(buffer: Array, level: Array, values: tuple[Array, ...]) -> Array:
            for slot, value in zip(slots, values, strict=True):
                buffer = put(buffer, self._start(level) + (slot >> (BITS * level)), value)
            return buffer

        def climb(level: Array, carry: tuple[Array, tuple[Array, ...]]) -> tuple[Array, tuple[Array, ...]]:
            buffer = put_level(carry[0], level, carry[1])
            groups = (self._group(buffer, level, slot >> (BITS * (level + 1)), count) for slot in slots)
            return buffer, tuple(group.sum(axis=-1) for group in groups)

        height = self._height(count)
        buffer, sums = lax.fori_loop(jnp.int32(0), height, climb, (buffer, weights))
        return put_level(buffer, height, sums)

    def total(self, buffer: Array, count: Array) -> Array:
        return jnp.where(count > 0, get(buffer, self._start(self._height(count))), 0.0)

    def pick(self, buffer: Array, count: Array, share: Array, column: Array | None = None) -> Array:
        """The slot that lies a `share` of the way through the total. Its weight is positive if any is."""
        height = self._height(count)

        def own(values: Array) -> Array:
            return values if column is None else get(values, column)

        def descend(depth: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            group, point = carry
            child, point = locate(own(self._group(buffer, height - 1 - depth, group, count)), point)
            return (group << BITS) + child, point

        slot, _ = lax.fori_loop(
            jnp.int32(0), height, descend, (jnp.int32(0), share * own(self.total(buffer, count)))
        )
        return jnp.clip(slot, 0, jnp.maximum(count - 1, 0))
