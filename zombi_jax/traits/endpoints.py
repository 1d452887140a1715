"""An Mk trait at the nodes only, drawn from exp(Qt).

Time is in the unit of `along.exponential`. Whole units are crossed by leaps, and the rest by the series.
Two states need none of that, since their exponential is one number.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.along.closed import cross_all
from zombi_jax.along.drivers import VALUES
from zombi_jax.along.exponential import leaps_of, series_of, steps_of
from zombi_jax.along.model import Evolved
from zombi_jax.along.ratemap import Ground, rate_map
from zombi_jax.along.walk import ClosedForm, Crossing
from zombi_jax.engine.job import Cancelled
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import Stream, uniform
from zombi_jax.engine.xla import get
from zombi_jax.errors import LimitError
from zombi_jax.traits.states import STATE
from zombi_jax.traits.switching import SwitchParams, first_state, hopped, pick_state

_DEPTHS = 4, 16, 64  # powers of two that a table holds; each number is compiled separately
_MOST_SHARED = 64


class _Numbers(NamedTuple):
    """`speed` turns a piece's exposure into the unit of time of `tables`."""

    tables: Any
    speed: Any
    start_edges: Any
    hop: Any


class _Stretch(NamedTuple):
    exposure: Any
    is_split: Any


def _rows_of_exponential(series: Array, leaps: Array, units: Array) -> Array:
    """Some rows of exp(Q * units), but for a factor. `series` is by row and power, `leaps` by power of 2."""
    whole = units.astype(jnp.uint64)
    *terms, rows = series.swapaxes(0, 1)
    for term in reversed(terms):
        rows = term + (units - whole) * rows

    def leap(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rows, left, power = carry
        further = (rows[:, :, None] * get(leaps, power)).sum(axis=1)
        return jnp.where(left & 1, further, rows), left >> 1, power + 1

    return lax.while_loop(lambda carry: carry[1] > 0, leap, (rows, whole, jnp.int32(0)))[0]


@dataclass(frozen=True)
class _Endpoints(ClosedForm):
    """`all_rows` works out the whole matrix, which replicates abreast can share, and not one state's row."""

    states: int
    all_rows: bool = False

    def abreast(self, numbers: _Numbers) -> "_Endpoints":
        is_shared = len(numbers.tables[0]) == len(numbers.speed) == 1
        return _Endpoints(self.states, is_shared and self.states <= _MOST_SHARED)

    def blank(self) -> np.ndarray:
        return np.zeros((), STATE)

    def begin(self, numbers: _Numbers, stream: Stream) -> tuple[Array, None, Stream]:
        state, stream = first_state(numbers.start_edges, stream)
        return state, None, stream

    def _end(self, tables: Any, state: Array, units: Array, share: Array) -> Array:
        if self.states == 2:
            return state ^ (share < jnp.where(state == 0, tables[0], tables[1]) * (1 - jnp.exp(-units)))
        series, leaps = tables
        rows = _rows_of_exponential(series if self.all_rows else get(series, state)[None], leaps, units)
        return pick_state(get(rows.cumsum(axis=1), state if self.all_rows else 0), share)

    def cross(
        self, numbers: _Numbers, data: _Stretch, value: Array, odd: Any, spare: None, stream: Stream
    ) -> Crossing:
        share, stream = uniform(stream)
        state = self._end(numbers.tables, value, numbers.speed * data.exposure, share)
        if numbers.hop is not None:
            state = jnp.where(data.is_split, hopped(value, self.states, numbers.hop, share), state)
        return Crossing(state, None, stream, state)


def _tables(jumps: np.ndarray, depth: int) -> tuple[np.ndarray, np.ndarray]:
    """For two states, their rates. For more, the series and the leaps. `jumps` are in the unit of time."""
    if len(jumps[0]) == 2:
        return jumps[:, 0, 1], jumps[:, 1, 0]
    terms, room = series_of(steps_of(jumps)), next(each for each in _DEPTHS if each >= depth)
    leaps = np.zeros((len(jumps), room, *jumps.shape[1:]))
    for power, leap in enumerate(leaps_of(terms, depth)):
        leaps[:, power] = leap
    return np.stack(terms, axis=2), leaps


@np.errstate(over="ignore", invalid="ignore")
def draw_endpoints(numbers: SwitchParams, ground: Ground, plan: Plan, cancelled: Cancelled) -> Evolved:
    """The state at every node. All the rates must have the same modifiers."""
    rates = rate_map(ground, plan, cancelled, splits=numbers.hop is not None, integrals=True)
    jumps = numbers.jumps[:, :, 0]
    exits, exposure, states = jumps.sum(axis=2), rates.factors[:, 0] * rates.lengths, len(jumps[0])
    unit = exits.sum(axis=1) if states == 2 else exits.max(axis=1)
    speed = unit * numbers.scale
    longest = speed.max() * exposure.max(initial=0)
    if not longest < 2.0 ** _DEPTHS[-1]:
        raise LimitError(f"switch is so high that a branch would have over {2.0 ** _DEPTHS[-1]:.0e} switches")
    tables = _tables(jumps / np.where(unit > 0, unit, 1)[:, None, None], int(longest).bit_length())
    own, data = _Numbers(tables, speed, numbers.start_edges, numbers.hop), _Stretch(exposure, rates.is_split)
    table, start = cross_all(
        _Endpoints(states), rates.pieces, rates.rows, data, own, ground.address, plan, cancelled
    )
    return Evolved({"start": np.where(table.counts > 0, start, STATE(-1))}, {VALUES: table})
