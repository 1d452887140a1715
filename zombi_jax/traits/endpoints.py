"""An Mk trait at the nodes only, drawn from exp(Qt). For two states, that is one number."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from zombi_jax.along.drivers import VALUES
from zombi_jax.along.model import Evolved
from zombi_jax.along.ratemap import Ground, rate_map
from zombi_jax.along.scaled import cross_map
from zombi_jax.along.walk import ClosedForm, Crossing
from zombi_jax.engine.exp import exp
from zombi_jax.engine.job import Cancelled
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import Stream, uniform
from zombi_jax.errors import LimitError
from zombi_jax.rates.factors import Spreads
from zombi_jax.traits.states import STATE
from zombi_jax.traits.switching import SwitchParams, first_state, hopped
from zombi_jax.traits.transitions import DEPTHS, draw_by_stages, draw_from_row, tables_of

_FEW_STATES = 32  # with more, a draw in stages is faster even than a matrix that replicates share


class _Numbers(NamedTuple):
    """`speed` turns a piece's exposure into the unit of time of `tables`."""

    tables: Any
    speed: Any
    start_edges: Any
    hop: Any


class _Stretch(NamedTuple):
    exposure: Any
    is_split: Any


@dataclass(frozen=True)
class _Endpoints(ClosedForm):
    """`all_rows` is that of `draw_from_row`."""

    states: int
    all_rows: bool = False

    def abreast(self, numbers: _Numbers) -> "_Endpoints":
        return _Endpoints(self.states, len(numbers.tables[0]) == len(numbers.speed) == 1)

    def blank(self) -> np.ndarray:
        return np.zeros((), STATE)

    def scaled(self, data: _Stretch, factor: Array) -> _Stretch:
        return data._replace(exposure=data.exposure * factor)

    def begin(self, numbers: _Numbers, stream: Stream) -> tuple[Array, None, Stream]:
        state, stream = first_state(numbers.start_edges, stream)
        return state, None, stream

    def cross(
        self, numbers: _Numbers, data: _Stretch, value: Array, odd: Any, spare: None, stream: Stream
    ) -> Crossing:
        share, stream = uniform(stream)
        tables, units = numbers.tables, numbers.speed * data.exposure
        if self.states == 2:
            state = value ^ (share < jnp.where(value == 0, tables[0], tables[1]) * (1 - exp(-units)))
        elif self.states <= _FEW_STATES:
            state = draw_from_row(tables, value, units, share, self.all_rows)
        else:
            state, stream = draw_by_stages(tables, value, units, share, stream)
        if numbers.hop is not None:
            state = jnp.where(data.is_split, hopped(value, self.states, numbers.hop, share), state)
        return Crossing(state, None, stream, state)


@np.errstate(over="ignore", invalid="ignore")
def draw_endpoints(
    numbers: SwitchParams, spreads: Spreads | None, ground: Ground, plan: Plan, cancelled: Cancelled
) -> Evolved:
    """The state at every node. All the rates must have the same modifiers."""
    rates = rate_map(ground, plan, cancelled, splits=numbers.hop is not None, integrals=True)
    jumps = numbers.jumps[:, :, 0]
    exits, exposure, states = jumps.sum(axis=2), rates.factors[:, 0] * rates.lengths, len(jumps[0])
    unit = exits.sum(axis=1) if states == 2 else exits.max(axis=1)
    speed = unit * numbers.scale
    longest = speed.max() * exposure.max(initial=0)
    if not longest < 2.0 ** DEPTHS[-1]:
        raise LimitError(f"switch is so high that a branch would have over {2.0 ** DEPTHS[-1]:.0e} switches")
    jumps = jumps / np.where(unit > 0, unit, 1)[:, None, None]
    tables = (jumps[:, 0, 1], jumps[:, 1, 0]) if states == 2 else tables_of(jumps, int(longest).bit_length())
    own, data = _Numbers(tables, speed, numbers.start_edges, numbers.hop), _Stretch(exposure, rates.is_split)
    table, start = cross_map(_Endpoints(states), rates, spreads, data, own, ground.address, plan, cancelled)
    return Evolved({"start": np.where(table.counts > 0, start, STATE(-1))}, {VALUES: table})
