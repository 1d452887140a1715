"""Brownian motion and the Ornstein-Uhlenbeck process along the segments of a rate map, in closed form."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.columns.ragged import Table
from zombi_jax.engine.elementary import exp
from zombi_jax.engine.job import Cancelled
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import Stream, in_turn, normal_pair
from zombi_jax.engine.xla import get
from zombi_jax.errors import LimitError
from zombi_jax.fixed_tree.simulator import Evolved
from zombi_jax.rates.factors import Spreads
from zombi_jax.trees.branch_process import ClosedForm, SegmentEnd
from zombi_jax.trees.drivers import VALUES
from zombi_jax.trees.rate_map import MapInputs, rate_map
from zombi_jax.trees.scaled_forms import run_on_rate_map


class Diffusion(NamedTuple):
    """The numbers of a replicate, with the traits on the last axis. What the model lacks is None.

    Attributes:
        deviation, jump: The square roots of the variance rate, and of the variance of a jump.
        mixing: The symmetric square root of the correlation matrix.
        optima: A row for each regime.
    """

    start: Any
    deviation: Any
    jump: Any
    mixing: Any
    pull: Any
    optima: Any

    def reads_integrals(self, columns: Sequence[int]) -> bool:
        """Whether the integrals of the rates settle a branch. A covariance follows the root of two rates."""
        return self.pull is None and (self.mixing is None or not any(columns))


class Stretch(NamedTuple):
    """What the walk reads of a segment. What the model lacks is None.

    Attributes:
        reach: The square root of factor times length.
        loadings: The weight of each independent shock in each trait, where correlated traits differ in
            `OnTotalDiversity`.
    """

    reach: Any
    length: Any
    regime: Any
    is_split: Any
    loadings: Any = None


def _normals(count: int, stream: Stream) -> tuple[Array, Stream]:
    if count == 1:
        pair, stream = normal_pair(stream)
        return pair[:, None], stream
    stream, pairs = lax.scan(lambda stream, _: normal_pair(stream)[::-1], stream, length=count)
    return pairs.T, stream


def _mixed(mixing: Array, shock: Array) -> Array:
    """`shock @ mixing`. A reduction would round differently abreast, and JAX 0.10 fails on a large one."""
    return lax.fori_loop(
        0, len(shock), lambda row, total: total + get(shock, row) * get(mixing, row), jnp.zeros_like(shock)
    )


def _loaded(mixing: Array, shocks: Array, loadings: Array) -> Array:
    """The sum of several mixed shocks, with a weight for each shock and trait."""

    def add(row: Array, total: Array) -> Array:
        return total + get(loadings, row) * _mixed(mixing, get(shocks, row))

    return lax.fori_loop(0, len(shocks), add, jnp.zeros_like(shocks[0]))


@dataclass(frozen=True)
class Gaussian(ClosedForm):
    """The walk of so many traits, each of which draws so many normal `shocks` on a segment."""

    traits: int
    shocks: int = 1
    shares_work = False

    def blank(self) -> np.ndarray:
        return np.zeros(self.traits)

    def scaled(self, data: Stretch, factor: Array) -> Stretch:
        return data._replace(reach=data.reach * jnp.sqrt(factor))

    def begin(self, numbers: Diffusion, stream: Stream) -> tuple[Array, Array, Stream]:
        return numbers.start, jnp.zeros(self.shocks * self.traits), stream

    def draw_end(
        self, numbers: Diffusion, data: Stretch, value: Array, odd: Any, spare: Any, stream: Stream
    ) -> SegmentEnd:
        shock, spare, stream = in_turn(partial(_normals, len(spare)), odd, spare, stream)
        if data.loadings is not None:
            shock = _loaded(numbers.mixing, shock.reshape(self.shocks, -1), data.loadings)
        elif numbers.mixing is not None:
            shock = _mixed(numbers.mixing, shock)
        mean, deviation = value, numbers.deviation * data.reach
        if numbers.pull is not None:
            optimum = numbers.optima[0] if data.regime is None else get(numbers.optima, data.regime)
            pulled = numbers.pull * data.length
            # `expm1` would take three times as long. The series stands in where the difference cancels.
            closed = 1 - exp(-pulled)
            slight = 1 - pulled * (1 - pulled * (2 - pulled) / 3)
            mean = mean + closed * (optimum - mean)
            deviation *= jnp.sqrt(jnp.where(pulled < 1e-3, slight, closed * (1 - closed / 2) / pulled))
        if numbers.jump is not None:
            deviation = jnp.where(data.is_split, numbers.jump, deviation)
        value = mean + deviation * shock
        return SegmentEnd(value, spare, stream, value)


@np.errstate(over="ignore", invalid="ignore")
def diffuse(
    numbers: Diffusion,
    spreads: Spreads,
    columns: list[int],
    has_regimes: bool,
    is_named: bool,
    map_inputs: MapInputs,
    plan: Plan,
    cancelled: Cancelled,
) -> Evolved:
    """The values at every node. `columns` tells which column of the rate map each trait reads."""
    decay = None if numbers.pull is None else 2 * numbers.pull
    splits, integrals = numbers.jump is not None, numbers.reads_integrals(columns)
    rates = rate_map(map_inputs, plan, cancelled, splits=splits, decay=decay, integrals=integrals)
    lengths = rates.lengths
    factors = rates.factors[:, columns] if any(columns) else rates.factors
    loadings = (
        None
        if numbers.mixing is None or rates.diversity_by_rate is None
        else rates.diversity_by_rate.loadings(columns)
    )
    stretches = Stretch(
        np.sqrt(factors * lengths[:, None]),
        None if numbers.pull is None else lengths,
        rates.states[0] if has_regimes else None,
        rates.is_split,
        loadings,
    )
    walk, address = Gaussian(len(columns), 1 if loadings is None else loadings.shape[1]), map_inputs.address
    table, start = run_on_rate_map(walk, rates, spreads, stretches, numbers, address, plan, cancelled)
    values = table["value"]
    if not np.isfinite(values).all():
        row = table.rows[np.isfinite(values).all(axis=1).argmin()]
        raise LimitError(f"the trait of replicate {address.ids[row]} overflowed; lower its rate")
    start = np.where(table.counts[:, None] > 0, start, np.nan)
    if not is_named:
        table, start = Table(table.offsets, {"value": values[:, 0]}), start[:, 0]
    return Evolved({"start": start}, {VALUES: table})
