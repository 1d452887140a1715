"""`FromParent` and `ByLineage` on fixed trees: a walk that draws the factors of each branch."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from zombi_jax.along.branches import follows_split
from zombi_jax.along.closed import ClosedForm, Crossing, cross_all
from zombi_jax.along.walk import Address
from zombi_jax.engine.job import Cancelled
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import Stream, factors_level, in_turn
from zombi_jax.ragged import Table
from zombi_jax.rates.factors import Spreads, lognormal_pair, own_factors


def _two_branches(spreads: tuple[Spreads, ...], stream: Stream) -> tuple[Array, Stream]:
    """By branch, kind and rate: the step of the inherited factor, and the branch's own factor."""
    draws = []
    for spread in spreads:
        own, stream = own_factors(spread, stream)
        nudge = jnp.ones(2)
        if spread.inherited is not None:
            nudge, stream = lognormal_pair(spread.inherited, stream)
        draws.append(jnp.stack([nudge, own], axis=1))
    return jnp.stack(draws, axis=2), stream


@dataclass(frozen=True)
class _Factors(ClosedForm):
    """The value is the inherited factor of each of so many rates."""

    rates: int

    def blank(self) -> np.ndarray:
        return np.zeros(self.rates)

    def begin(self, numbers: Any, stream: Stream) -> tuple[Array, Array, Stream]:
        return jnp.ones(self.rates), jnp.zeros((2, self.rates)), stream

    def cross(
        self, numbers: Any, data: Any, value: Array, odd: Array, spare: Any, stream: Stream
    ) -> Crossing:
        (nudge, own), spare, stream = in_turn(partial(_two_branches, numbers), odd, spare, stream)
        inherited = jnp.where(data, value * nudge, value)
        return Crossing(inherited, spare, stream, inherited * own)


def draw_factors(
    branches: Table,
    rows: np.ndarray,
    spreads: tuple[Spreads, ...],
    address: Address,
    plan: Plan,
    cancelled: Cancelled,
) -> np.ndarray:
    """The factor of each rate on each branch, for replicates on these rows of the branches, end to end."""
    address = address._replace(level=factors_level(address.level))
    walk, is_daughter = _Factors(len(spreads)), follows_split(branches)
    return cross_all(walk, branches, rows, is_daughter, spreads, address, plan, cancelled)[0]["value"]
