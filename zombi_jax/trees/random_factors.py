"""`FromParent` and `ByLineage` on fixed trees: a walk that draws the factors of each branch."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from zombi_jax.columns.ragged import Table
from zombi_jax.engine.job import Cancelled
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import Stream, factors_level, in_turn
from zombi_jax.rates.factors import Spreads, lognormal_pair, own_factors
from zombi_jax.trees.branch_process import Address, ClosedForm, Crossing, walk_job
from zombi_jax.trees.closed_forms import cross_apart
from zombi_jax.trees.segments import follows_split


def _two_branches(spreads: tuple[Spreads, ...], stream: Stream) -> tuple[Any, Stream]:
    """For each rate: the step of the inherited factor, and the own factor, of two branches. None is 1."""
    draws = []
    for spread in spreads:
        own = nudge = None
        if spread._replace(inherited=None).vary:
            own, stream = own_factors(spread, stream)
        if spread.inherited is not None:
            nudge, stream = lognormal_pair(spread.inherited, stream)
        draws.append((nudge, own))
    return draws, stream


def _by_rate(draws: Any) -> Array:
    return jnp.stack([jnp.float64(1) if draw is None else draw for draw in draws])


@dataclass(frozen=True)
class RandomFactors(ClosedForm):
    """The value is the inherited factor of each of so many rates."""

    rates: int

    def blank(self) -> np.ndarray:
        return np.zeros(self.rates)

    def begin(self, numbers: Any, stream: Stream) -> tuple[Array, Any, Stream]:
        spare = jax.tree.map(lambda _: jnp.float64(0), jax.eval_shape(_two_branches, numbers, stream)[0])
        return jnp.ones(self.rates), spare, stream

    def cross(self, numbers: Any, data: Any, value: Array, odd: Any, spare: Any, stream: Stream) -> Crossing:
        draws, spare, stream = in_turn(partial(_two_branches, numbers), odd, spare, stream)
        nudge, own = map(_by_rate, zip(*draws, strict=True))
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
    # Not abreast: vector code may round these draws differently, and the size of a chunk would then matter.
    walk = RandomFactors(len(spreads))
    job = walk_job(walk, branches, rows, follows_split(branches), spreads, address)
    return cross_apart(walk, job, plan, cancelled)[0]["value"]


def draw_family_factors(
    counts: np.ndarray, spreads: Spreads, address: Address, plan: Plan, cancelled: Cancelled
) -> np.ndarray:
    """A factor for each of so many families in each replicate, end to end."""
    nowhere = np.zeros(counts.sum(), np.int32)
    families = Table.of(counts, {"node": nowhere, "source": nowhere, "closes": nowhere == 0})
    address = address._replace(level=factors_level(address.level))
    return draw_factors(families, np.arange(len(counts)), (spreads,), address, plan, cancelled)[:, 0]
