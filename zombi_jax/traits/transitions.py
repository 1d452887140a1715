"""Two ways to draw the next state from exp(Q * units), in the unit of time of `along.exponential`.

Both cross whole units by leaps, and the rest by the series. Their tables hold the running sums along each
row of a matrix, which is what a draw needs.
"""

import math
from itertools import accumulate
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.along.exponential import TERMS, leaps_of, series_of, steps_of
from zombi_jax.engine.random import Stream, uniform
from zombi_jax.engine.xla import get
from zombi_jax.traits.states import STATE
from zombi_jax.traits.switching import pick_state

DEPTHS = 4, 16, 64  # powers of two that a table holds; each number is compiled separately


class Tables(NamedTuple):
    """The terms of the series and the leaps, each by power, state and next state."""

    series: Any
    leaps: Any


def tables_of(jumps: np.ndarray, depth: int) -> Tables:
    """The tables of a stack of rates, with at least so many leaps."""
    terms, room = series_of(steps_of(jumps)), next(each for each in DEPTHS if each >= depth)
    leaps = np.zeros((len(jumps), room, *jumps.shape[1:]))
    for power, leap in enumerate(leaps_of(terms, depth)):
        leaps[:, power] = leap
    series = np.stack(terms, axis=1)
    for table in series, leaps[:, :depth]:
        for state in range(1, jumps.shape[2]):  # `cumsum` is slow on so short an axis
            table[..., state] += table[..., state - 1]
    return Tables(series, leaps)


def draw_from_row(tables: Tables, state: Array, units: Array, share: Array, all_rows: bool) -> Array:
    """Work out the state's row, or with `all_rows` the whole matrix, which replicates abreast can share."""
    whole = units.astype(jnp.uint64)
    *terms, rows = tables.series if all_rows else lax.dynamic_slice_in_dim(tables.series, state, 1, axis=1)
    for term in reversed(terms):
        rows = term + (units - whole) * rows

    def leap(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rows, left, power = carry
        further = (jnp.diff(rows, prepend=0.0)[:, :, None] * get(tables.leaps, power)).sum(axis=1)
        return jnp.where(left & 1, further, rows), left >> 1, power + 1

    rows = lax.while_loop(lambda carry: carry[1] > 0, leap, (rows, whole, jnp.int32(0)))[0]
    return pick_state(get(rows, state if all_rows else 0), share)


def _bisect(table: Array, state: Array, power: Array, stream: Stream) -> tuple[Array, Stream]:
    """A draw from one row of a table."""
    states, (share, stream) = table.shape[-1], uniform(stream)
    first, edges = (power * states + state) * states, table.ravel()
    point, below = share * get(edges, first + states - 1), jnp.int32(0)
    for bit in reversed(range((states - 1).bit_length())):
        edge = get(edges, first + jnp.minimum(below + (1 << bit), states) - 1)
        below += (edge <= point).astype(jnp.int32) << bit
    return below.astype(STATE), stream


def draw_by_stages(
    tables: Tables, state: Array, units: Array, share: Array, stream: Stream
) -> tuple[Array, Stream]:
    """Take a Poisson number of the steps `R` at once, and then each leap. No row is worked out."""

    def leap(carry: tuple[Array, Array, Stream]) -> tuple[Array, Array, Stream]:
        left, state, stream = carry
        lower = left & (left - 1)
        power = 63 - lax.clz(left - lower).astype(jnp.int32)
        return lower, *_bisect(tables.leaps, state, power, stream)

    whole = units.astype(jnp.uint64)
    powers = accumulate([units - whole] * (TERMS - 1), jnp.multiply, initial=jnp.float64(1))
    *edges, total = accumulate(power * (1 / math.factorial(n)) for n, power in enumerate(powers))
    count = sum(((edge <= share * total).astype(jnp.int32) for edge in edges), jnp.int32(0))
    rest = _bisect(tables.series, state, count, stream)
    return lax.while_loop(lambda carry: carry[0] > 0, leap, (whole, *rest))[1:]
