"""An Mk trait at the nodes only, drawn from exp(Qt).

Time is measured in units of the fastest state's mean stay, which makes `R = I + Q` a matrix of chances and
`exp(Qx)` proportional to the sum of `(xR)**n / n!`. No term is negative, so tiny chances keep their digits,
whatever the matrix. Whole units of time are crossed by powers of two, whose matrices come from squaring.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import mul
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.along.closed import ClosedForm, Crossing, cross_all
from zombi_jax.along.drivers import VALUES
from zombi_jax.along.ratemap import Ground, rate_map
from zombi_jax.engine.job import Cancelled
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import Stream, uniform
from zombi_jax.engine.xla import get, select
from zombi_jax.errors import LimitError
from zombi_jax.traits.model import Evolved
from zombi_jax.traits.states import STATE
from zombi_jax.traits.switching import SwitchParams, first_state, hopped, pick_state

TERMS = 18  # of the series; the rest is below 2e-16
_DEPTHS = 4, 16, 64  # powers of two that a table holds; each number is compiled separately
_MOST_SHARED = 64


class _Tables(NamedTuple):
    """`series` is by state and power of `x`, and `leaps` by power of two and state."""

    series: Any
    leaps: Any
    speed: Any
    start_edges: Any
    hop: Any


class _Stretch(NamedTuple):
    exposure: Any
    is_split: Any


def _times(weights: Any, matrix: Array) -> Any:
    """Rows times a matrix. They are an array, or lists of scalars."""
    if isinstance(weights, list):
        return [[sum(map(mul, row, column)) for column in matrix.T] for row in weights]
    return (weights[:, :, None] * matrix).sum(axis=1)


def _exponential(terms: Sequence[Any], leaps: Array, units: Array) -> Any:
    """Some rows of exp(Q * units), but for a factor, from those rows of the series."""
    whole, rows = units.astype(jnp.uint64), terms[-1]
    for term in reversed(terms[:-1]):
        rows = jax.tree.map(lambda low, high: low + (units - whole) * high, term, rows)

    def leap(carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
        rows, left, power = carry
        return select(left & 1, _times(rows, get(leaps, power)), rows), left >> 1, power + 1

    return lax.while_loop(lambda carry: carry[1] > 0, leap, (rows, whole, jnp.int32(0)))[0]


@dataclass(frozen=True)
class _Endpoints(ClosedForm):
    """`all_rows` works out the whole matrix, which replicates abreast can share, and not one state's row."""

    all_rows: bool = False

    def abreast(self, numbers: _Tables) -> "_Endpoints":
        return _Endpoints(
            len(numbers.series) == len(numbers.speed) == 1 and numbers.series.shape[1] <= _MOST_SHARED
        )

    def blank(self) -> np.ndarray:
        return np.zeros((), STATE)

    def begin(self, numbers: _Tables, stream: Stream) -> tuple[Array, None, Stream]:
        state, stream = first_state(numbers.start_edges, stream)
        return state, None, stream

    def cross(
        self, numbers: _Tables, data: _Stretch, value: Array, odd: Array, spare: None, stream: Stream
    ) -> Crossing:
        share, stream = uniform(stream)
        series, count, units = numbers.series, len(numbers.series), numbers.speed * data.exposure
        if count == 2:
            # Scalars, with no row to look up, make vector code abreast and a short chain of waits otherwise.
            first, second = _exponential(
                [[list(row) for row in term] for term in series.swapaxes(0, 1)], numbers.leaps, units
            )
            zero, one = select(value == 0, first, second)
            state = (zero <= share * (zero + one)).astype(STATE)
        else:
            terms = (series if self.all_rows else get(series, value)[None]).swapaxes(0, 1)
            rows = _exponential(list(terms), numbers.leaps, units)
            state = pick_state(get(rows.cumsum(axis=1), value if self.all_rows else 0), share)
        if numbers.hop is not None:
            state = jnp.where(data.is_split, hopped(state, count, numbers.hop, share), state)
        return Crossing(state, None, stream, state)


def _tables(jumps: np.ndarray, fastest: np.ndarray, depth: int) -> tuple[np.ndarray, np.ndarray]:
    identity = np.eye(jumps.shape[1])
    unit = np.where(fastest > 0, fastest, 1)[:, None, None]
    chances = jumps / unit + identity * (1 - jumps.sum(axis=2, keepdims=True) / unit)
    terms = [np.broadcast_to(identity, chances.shape)]
    for power in range(1, TERMS):
        terms.append(terms[-1] @ chances / power)
    leaps, leap = (
        np.zeros((len(jumps), next(each for each in _DEPTHS if each >= depth), *identity.shape)),
        np.sum(terms, axis=0),
    )
    for power in range(depth):
        leaps[:, power] = leap / leap.sum(axis=2, keepdims=True)
        leap = leaps[:, power] @ leaps[:, power]
    return np.stack(terms, axis=2), leaps


def draw_endpoints(numbers: SwitchParams, ground: Ground, plan: Plan, cancelled: Cancelled) -> Evolved:
    """The state at every node. All the rates must have the same modifiers."""
    rates, jumps = rate_map(ground, plan, cancelled, splits=numbers.hop is not None), numbers.jumps[:, :, 0]
    with np.errstate(over="ignore", invalid="ignore"):
        fastest, exposure = jumps.sum(axis=2).max(axis=1), rates.factors[:, 0] * rates.lengths
        speed = fastest * numbers.scale
        longest = speed.max() * exposure.max(initial=0)
    if not longest < 2.0 ** _DEPTHS[-1]:
        raise LimitError(f"switch is so high that a branch would have over {2.0 ** _DEPTHS[-1]:.0e} switches")
    tables = _Tables(
        *_tables(jumps, fastest, int(longest).bit_length()), speed, numbers.start_edges, numbers.hop
    )
    walk, data = _Endpoints(), _Stretch(exposure, rates.is_split)
    table, start = cross_all(walk, rates.pieces, rates.rows, data, tables, ground.address, plan, cancelled)
    return Evolved({"start": np.where(table.counts > 0, start, STATE(-1))}, {VALUES: table})
