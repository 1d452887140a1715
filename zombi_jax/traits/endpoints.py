"""An Mk trait at the nodes only, as a closed form: the state at the end of a segment is drawn from exp(Qt).

With two states there is a formula. With more, time is counted in units of the shortest mean stay in a state.
The whole units of a segment are crossed by *leaps*, which are the transition matrices for 1, 2, 4, ... units,
and the remainder by the uniformisation series of `rates.exponential`. `draw_from_row` multiplies these out to
one row of probabilities, and `draw_by_stages` draws a state from each in turn.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int, PyTree

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.closed_form import ClosedForm, SegmentEnd
from zombi_jax.engine.elementary import exp
from zombi_jax.engine.random import Stream, uniform
from zombi_jax.engine.xla import get, select, without_open_loops
from zombi_jax.inputs.traced import assigned, namespace
from zombi_jax.rates.exponential import TERMS, leaps_of, series_of, steps_of
from zombi_jax.rates.switching import STATE, daughter_state, first_state, pick_state

DEPTHS = 4, 16, 64  # the numbers of leaps that a table may hold; each is compiled separately


class TransitionTables(NamedTuple):
    """The terms of the series, and the leaps. Each row holds running sums, which is what a draw needs."""

    series: Float[AnyArray, "term state state"]
    leaps: Float[AnyArray, "leap state state"]


def tables_of(jumps: Float[np.ndarray, "#replicate state state"], depth: int) -> TransitionTables:
    """The tables for a stack of matrices of switch rates, with at least `depth` leaps."""
    terms, capacity = series_of(steps_of(jumps)), next(each for each in DEPTHS if each >= depth)
    xp, leaps = namespace(jumps), leaps_of(terms, depth)
    tables = [xp.stack(each, axis=1) for each in (terms, leaps + [0 * jumps] * (capacity - depth))]
    for state in range(1, jumps.shape[2]):  # `cumsum` is slow on so short an axis
        tables = [assigned(x, np.s_[..., state], x[..., state] + x[..., state - 1]) for x in tables]
    return TransitionTables(*tables)


def _while_any_left(most: int, leap: Callable[[PyTree], PyTree], carry: PyTree) -> PyTree:
    """Call `leap` until the first entry of `carry`, the whole units that are left, is 0, or `most` times."""
    if not without_open_loops.value:
        return lax.while_loop(lambda carry: carry[0] > 0, leap, carry)
    return lax.fori_loop(0, most, lambda _, carry: select(carry[0] > 0, leap(carry), carry), carry)


def draw_from_row(
    tables: TransitionTables,
    state: Int[Array, ""],
    units: Float[Array, ""],
    share: Float[Array, ""],
    all_rows: bool,
) -> Int[Array, ""]:
    """Draw the state after a time of `units`, from its row of exp(Qt), given a uniform `share`.

    With `all_rows` the whole matrix is computed, and not one row. In the vectorised loop, replicates with the
    same rates then share that work.
    """
    whole = units.astype(jnp.uint64)
    *terms, rows = tables.series if all_rows else lax.dynamic_slice_in_dim(tables.series, state, 1, axis=1)
    for term in reversed(terms):
        rows = term + (units - whole) * rows

    def leap(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        left, rows, power = carry
        further = (jnp.diff(rows, prepend=0.0)[:, :, None] * get(tables.leaps, power)).sum(axis=1)
        return left >> 1, jnp.where(left & 1, further, rows), power + 1

    rows = _while_any_left(len(tables.leaps), leap, (whole, rows, jnp.int32(0)))[1]
    return pick_state(get(rows, state if all_rows else 0), share)


def _bisect(table: Array, state: Array, power: Array, stream: Stream) -> tuple[Array, Stream]:
    """Draw the next state from the row `state` of the matrix `table[power]`, by bisection."""
    states, (share, stream) = table.shape[-1], uniform(stream)
    first, edges = (power * states + state) * states, table.ravel()
    point, below = share * get(edges, first + states - 1), jnp.int32(0)
    for bit in reversed(range((states - 1).bit_length())):
        edge = get(edges, first + jnp.minimum(below + (1 << bit), states) - 1)
        below += (edge <= point).astype(jnp.int32) << bit
    return below.astype(STATE), stream


def draw_by_stages(
    tables: TransitionTables,
    state: Int[Array, ""],
    units: Float[Array, ""],
    share: Float[Array, ""],
    stream: Stream,
) -> tuple[Array, Stream]:
    """Draw the state after a time of `units`, without computing a row of exp(Qt).

    The remainder is crossed by a Poisson number of steps of the uniformised chain, all in one draw. Then each
    leap takes one more draw.
    """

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
    return _while_any_left(len(tables.leaps), leap, (whole, *rest))[1:]


_FEW_STATES = 32  # with more, a draw in stages is faster even than a matrix that replicates share


class EndpointParams(NamedTuple):
    """The parameters of one replicate.

    Attributes:
        tables: `TransitionTables` or, for two states, the share of the total rate that leaves each.
        speed: What turns a segment's exposure into the unit of time of `tables`.
        start_edges, change_at_split: As in `SwitchParams`.
    """

    tables: PyTree
    speed: Float[AnyArray, ""]
    start_edges: Float[AnyArray, " state"]
    change_at_split: Float[AnyArray, ""] | None


class EndpointSegment(NamedTuple):
    """A branch segment: its factor times its length, and whether it is the instant of a speciation."""

    exposure: Float[AnyArray, ""]
    is_split: Bool[AnyArray, ""]


@dataclass(frozen=True)
class MkEndpoints(ClosedForm):
    """The closed form of an Mk trait with a number of `states`. `all_rows` is passed to `draw_from_row`."""

    states: int
    all_rows: bool = False

    def vectorised(self, numbers: EndpointParams) -> "MkEndpoints":
        return MkEndpoints(self.states, len(numbers.tables[0]) == len(numbers.speed) == 1)

    def blank(self) -> np.ndarray:
        return np.zeros((), STATE)

    def scaled(self, data: EndpointSegment, factor: Array) -> EndpointSegment:
        return data._replace(exposure=data.exposure * factor)

    def begin(self, numbers: EndpointParams, stream: Stream) -> tuple[Array, None, Stream]:
        state, stream = first_state(numbers.start_edges, stream)
        return state, None, stream

    def draw_end(
        self,
        numbers: EndpointParams,
        data: EndpointSegment,
        value: Array,
        odd: bool,
        spare: None,
        stream: Stream,
    ) -> SegmentEnd:
        share, stream = uniform(stream)
        tables, units = numbers.tables, numbers.speed * data.exposure
        if self.states == 2:
            state = value ^ (share < jnp.where(value == 0, tables[0], tables[1]) * (1 - exp(-units)))
        elif self.states <= _FEW_STATES:
            state = draw_from_row(tables, value, units, share, self.all_rows)
        else:
            state, stream = draw_by_stages(tables, value, units, share, stream)
        if numbers.change_at_split is not None:
            state = jnp.where(
                data.is_split, daughter_state(value, self.states, numbers.change_at_split, share), state
            )
        return SegmentEnd(state, None, stream)
