"""An Mk trait at the nodes only, drawn from exp(Qt).

Time is measured in units of the fastest state's mean stay, which makes `R = I + Q` a matrix of chances and
`exp(Qx)` proportional to the sum of `(xR)**n / n!`. No term is negative, so tiny chances keep their digits,
whatever the matrix. A piece longer than 1 is crossed by powers of two, whose matrices come from squaring.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.along.drivers import VALUES
from zombi_jax.along.ratemap import Ground, rate_map
from zombi_jax.along.walk import Move, Piece, Place, Walk, walk_job
from zombi_jax.engine.job import Cancelled
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import Stream, uniform
from zombi_jax.engine.step import Event
from zombi_jax.engine.xla import get
from zombi_jax.errors import LimitError
from zombi_jax.ragged import Table, offsets_of
from zombi_jax.traits.model import Evolved
from zombi_jax.traits.states import STATE
from zombi_jax.traits.switching import SwitchParams, first_state, hopped, pick_state

TERMS = 18  # of the series; the rest is below 2e-16
_DEPTHS = 4, 16, 64  # powers of two that a table holds; each number is compiled separately


class _Tables(NamedTuple):
    """`series` is by state and power of `x`, `leaps` by power of two and state. Both hold running sums."""

    series: Any
    leaps: Any
    speed: Any
    start_edges: Any
    hop: Any


class _Stretch(NamedTuple):
    exposure: Any
    is_split: Any


@dataclass(frozen=True)
class _Endpoints(Walk):
    """The memo is what is left of a piece that has been partly crossed, or else 0."""

    def blank(self) -> np.ndarray:
        return np.zeros((), STATE)

    def root(self, numbers: _Tables, stream: Stream) -> tuple[Array, Array, Stream]:
        state, stream = first_state(numbers.start_edges, stream)
        return state, jnp.float64(0), stream

    def move(self, numbers: _Tables, piece: Piece, place: Place, event: Event, stream: Stream) -> Move:
        share, stream = uniform(stream)
        left = jnp.where(place.memo > 0, place.memo, numbers.speed * piece.data.exposure)
        power = lax.bitcast_convert_type(left, jnp.int64) >> 52
        leaps = power >= 1023
        *terms, edges = get(numbers.series, place.value)
        for term in reversed(terms):
            edges = term + left * edges
        edges = jnp.where(leaps, get(get(numbers.leaps, power - 1023), place.value), edges)
        state = pick_state(edges, share)
        if numbers.hop is not None:
            state = jnp.where(piece.data.is_split, hopped(state, len(edges), numbers.hop, share), state)
        left = jnp.where(leaps, left - lax.bitcast_convert_type(power << 52, jnp.float64), 0)
        return Move(state, left, stream, left == 0, state, piece.closes & (left == 0))


def _tables(jumps: np.ndarray, fastest: np.ndarray, depth: int) -> tuple[np.ndarray, np.ndarray]:
    identity = np.eye(jumps.shape[1])
    unit = np.where(fastest > 0, fastest, 1)[:, None, None]
    chances = jumps / unit + identity * (1 - jumps.sum(axis=2, keepdims=True) / unit)
    terms = [np.broadcast_to(identity, chances.shape)]
    for power in range(1, TERMS):
        terms.append(terms[-1] @ chances / power)
    leaps, leap = (
        np.zeros((len(jumps), next(each for each in _DEPTHS if each >= depth), *identity.shape)),
        sum(terms),
    )
    for power in range(depth):
        leaps[:, power] = leap / leap.sum(axis=2, keepdims=True)
        leap = leaps[:, power] @ leaps[:, power]
    return np.stack(terms, axis=2).cumsum(axis=3), leaps.cumsum(axis=3)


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
    job = walk_job(
        _Endpoints(), rates.pieces, rates.rows, _Stretch(exposure, rates.is_split), tables, ground.address
    )
    outcomes, states = plan.run_whole(job, cancelled)
    start = np.where(outcomes.records > 0, outcomes.summary, STATE(-1))
    return Evolved({"start": start}, {VALUES: Table(offsets_of(outcomes.records), {"value": states})})
