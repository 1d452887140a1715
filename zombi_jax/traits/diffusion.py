"""Brownian motion and the Ornstein-Uhlenbeck process, as a closed form: a normal draw for each segment."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.closed_form import ClosedForm, SegmentEnd
from zombi_jax.engine.elementary import exp
from zombi_jax.engine.random import Stream, in_turn, normal_pair
from zombi_jax.engine.xla import get


class DiffusionParams(NamedTuple):
    """The parameters of one replicate. What the model lacks is None.

    Attributes:
        start: The value at time 0.
        deviation: The square root of the variance per unit of time.
        jump: The standard deviation of a jump at speciation.
        mixing: The symmetric square root of the correlation matrix.
        pull: The rate of return to the optimum: one for all traits, one for each, or a matrix.
        optima: The optimum in each regime.
        trend: The mean change per unit of time, apart from the pull.
    """

    start: Float[AnyArray, " trait"]
    deviation: Float[AnyArray, " trait"]
    jump: Float[AnyArray, " trait"] | None
    mixing: Float[AnyArray, "trait trait"]
    pull: Float[AnyArray, "*trait"]
    optima: Float[AnyArray, "regime trait"]
    trend: Float[AnyArray, " trait"] | None = None

    def reads_integrals(self, columns: Sequence[int]) -> bool:
        """Whether the value at the end of a branch depends only on each rate's integral over the branch.

        That fails under a pull, and for correlated traits with modifiers of their own, whose covariance
        follows the square root of the product of two rates. `columns` has the column of the rate map for each
        trait.
        """
        return self.pull is None and (self.mixing is None or not any(columns))


class DiffusionSegment(NamedTuple):
    """What a diffusion reads of a branch segment. What the model lacks is None.

    Attributes:
        root_exposure: The square root of factor times length.
        length: The length, which only a pull or a trend needs.
        regime: The state that selects the optimum.
        is_split: Whether the segment is the instant of a speciation.
        loadings: The weight of each independent shock in each trait, where correlated traits differ in
            `OnTotalDiversity`.
    """

    root_exposure: Float[AnyArray, "#trait"]
    length: Float[AnyArray, ""] | None
    regime: Int[AnyArray, ""] | None
    is_split: Bool[AnyArray, ""]
    loadings: Float[AnyArray, "shock trait"] | None = None


def transition(
    numbers: DiffusionParams, value: Array, length: Array | None, regime: Array | None = None
) -> tuple[Array, Array | float]:
    """The mean value after some time, and its standard deviation as a share of Brownian motion's."""
    if numbers.pull is None:
        return value if numbers.trend is None else value + numbers.trend * length, 1.0
    optimum = numbers.optima[0] if regime is None else get(numbers.optima, regime)
    pulled = numbers.pull * length
    # `gained` is the share of the way to the optimum. `expm1` would take three times as long, so a series
    # gives the variance where the subtraction loses its digits.
    gained = 1 - (jax.vmap(exp) if pulled.ndim else exp)(-pulled)
    series = 1 - pulled * (1 - pulled * (2 - pulled) / 3)
    mean = value + gained * (optimum - value)
    if numbers.trend is not None:
        kept = jnp.where(pulled < 1e-4, 1 - pulled * (1 / 2 - pulled / 6), gained / pulled)
        mean = mean + numbers.trend * length * kept
    return mean, jnp.sqrt(jnp.where(pulled < 1e-3, series, gained * (1 - gained / 2) / pulled))


def normals(count: int, stream: Stream) -> tuple[Float[Array, "2 count"], Stream]:
    """Standard normal deviates for two segments, `count` for each."""
    if count == 1:
        pair, stream = normal_pair(stream)
        return pair[:, None], stream
    stream, pairs = lax.scan(lambda stream, _: normal_pair(stream)[::-1], stream, length=count)
    return pairs.T, stream


def times_matrix(row: Float[Array, " trait"], matrix: Float[Array, "trait trait"]) -> Float[Array, " trait"]:
    """`row @ matrix`, as a loop.

    A reduction would round differently when vectorised, and JAX 0.10 fails on a large one.
    """
    return lax.fori_loop(
        0, len(row), lambda index, total: total + get(row, index) * get(matrix, index), jnp.zeros_like(row)
    )


def _weighted_sum(
    mixing: Float[Array, "trait trait"],
    shocks: Float[Array, "shock trait"],
    loadings: Float[Array, "shock trait"],
) -> Float[Array, " trait"]:
    """The sum of several shocks, each made correlated, with a weight for each shock and trait."""

    def add(row: Array, total: Array) -> Array:
        return total + get(loadings, row) * times_matrix(get(shocks, row), mixing)

    return lax.fori_loop(0, len(shocks), add, jnp.zeros_like(shocks[0]))


@dataclass(frozen=True)
class Gaussian(ClosedForm):
    """The closed form of a diffusion.

    Attributes:
        traits: The number of traits.
        shocks: The number of independent normal deviates that each trait draws on a segment.
    """

    traits: int
    shocks: int = 1
    shares_work = False

    def blank(self) -> np.ndarray:
        return np.zeros(self.traits)

    def scaled(self, data: DiffusionSegment, factor: Array) -> DiffusionSegment:
        return data._replace(root_exposure=data.root_exposure * jnp.sqrt(factor))

    def begin(self, numbers: DiffusionParams, stream: Stream) -> tuple[Array, Array, Stream]:
        return numbers.start, jnp.zeros(self.shocks * self.traits), stream

    def draw_end(
        self,
        numbers: DiffusionParams,
        data: DiffusionSegment,
        value: Array,
        odd: bool,
        spare: Array,
        stream: Stream,
    ) -> SegmentEnd:
        shock, spare, stream = in_turn(partial(normals, len(spare)), odd, spare, stream)
        if data.loadings is not None:
            shock = _weighted_sum(numbers.mixing, shock.reshape(self.shocks, -1), data.loadings)
        elif numbers.mixing is not None:
            shock = times_matrix(shock, numbers.mixing)
        mean, share = transition(numbers, value, data.length, data.regime)
        deviation = numbers.deviation * data.root_exposure * share
        if numbers.jump is not None:
            deviation = jnp.where(data.is_split, numbers.jump, deviation)
        value = mean + deviation * shock
        return SegmentEnd(value, spare, stream)
