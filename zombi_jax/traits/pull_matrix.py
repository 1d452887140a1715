"""The Ornstein-Uhlenbeck process of several traits whose pull is a matrix, as a closed form.

The traits `x` follow `dx = (b - A x) dt + noise`, where `A` is the pull, `b = A optimum + trend`, and the
noise has the covariance `S` per unit of time. After a time `t` they are normal, with the mean `F x + d` and
the covariance `C`:

    F = exp(-A t),    d = integral of exp(-A s) b,    C = integral of exp(-A s) S exp(-A' s),

both from 0 to `t`. These are worked out once for each segment of the rate map, from their series over a short
time, which is then doubled. So `A` may be singular, or lack a basis of eigenvectors.

The segments are on the last axis of all matrices here, since NumPy is slow on stacks of small ones.
"""

from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, PyTree

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.closed_form import SegmentEnd
from zombi_jax.engine.random import Stream, in_turn
from zombi_jax.inputs.traced import in_jax, namespace
from zombi_jax.traits.diffusion import DiffusionParams, Gaussian, normals, times_matrix
from zombi_jax.trees.rate_map import RateMap

MAX_TRAITS = 32
_HALVINGS = 3  # the series are summed over a time in which the pull moves a trait by at most 2**-3
_TERMS = 12  # the rest of each series is then below 1e-16 of its sum
_ROUNDING = 1e-14

_Matrices: TypeAlias = Float[np.ndarray, "trait column #segment"]


class LinearSegment(NamedTuple):
    """The law of the traits at the end of a branch segment, given their values at its start.

    Attributes:
        kept: The weight of each trait at the start in each trait at the end.
        shift: What is added to the mean.
        loadings: The weight of each independent shock in each trait.
        is_split: Whether the segment is the instant of a speciation. None if the traits do not jump there.
    """

    kept: Float[AnyArray, "trait trait"]
    shift: Float[AnyArray, " trait"]
    loadings: Float[AnyArray, "shock trait"]
    is_split: Bool[AnyArray, ""] | None


def _product(left: _Matrices, right: _Matrices) -> _Matrices:
    return reduce(add, (left[:, index, None] * row for index, row in enumerate(right)))


def _transition(
    pull: _Matrices, drift: _Matrices, noise: _Matrices, length: Float[np.ndarray, " segment"]
) -> tuple[_Matrices, _Matrices, _Matrices]:
    """`F`, `d` and `C`, from `A`, `b`, `S` and `t`."""
    xp = namespace(pull, drift, noise, length)
    doublings = xp.maximum(xp.frexp(abs(pull).sum(axis=1).max(axis=0) * length)[1] + _HALVINGS, 0)
    time = xp.ldexp(length, -doublings)
    step, identity = -pull * time, np.eye(len(pull))[..., None]
    integral, covariance = identity, noise
    for term in range(_TERMS, 1, -1):
        integral, half = identity + _product(step, integral) / term, _product(step, covariance) / term
        covariance = noise + half + half.swapaxes(0, 1)

    # It carries `F - I`, since `F` would lose the digits of a weak pull beside a strong one.
    def doubled(turn: int, law: PyTree) -> PyTree:
        change, shift, covariance = law
        kept = identity + change
        twice = (
            change + _product(kept, change),
            shift + _product(kept, shift),
            covariance + _product(_product(kept, covariance), kept.swapaxes(0, 1)),
        )
        return tuple(xp.where(turn < doublings, new, old) for new, old in zip(twice, law, strict=True))

    law = _product(step, integral), _product(integral, drift) * time, covariance * time
    if in_jax(*law):
        law = lax.fori_loop(0, doublings.max(), doubled, law)
    else:
        for turn in range(doublings.max(initial=0)):
            law = doubled(turn, law)
    return identity + law[0], law[1], law[2]


def _loadings(covariance: _Matrices) -> _Matrices:
    """The transposed Cholesky factor of a covariance, which may be singular."""
    xp, rest, rows = namespace(covariance), covariance, []
    for index in range(len(covariance)):
        variance = rest[index, index]
        is_nil = variance < _ROUNDING * covariance[index, index] + np.finfo(float).tiny
        rows.append(rest[index] / xp.sqrt(xp.where(is_nil, np.inf, variance)))
        rest = rest - rows[-1][:, None] * rows[-1]
    return xp.stack(rows)


def linear_segments(
    numbers: DiffusionParams,
    rates: RateMap,
    factors: Float[np.ndarray, "segment column"],
    regime: np.ndarray | None,
) -> LinearSegment:
    """The law on each segment of a rate map, which must have a row for each replicate if the numbers do."""
    xp, rows = namespace(factors, *numbers), rates.segments.rows

    def by_segment(values: np.ndarray) -> np.ndarray:
        return xp.moveaxis(values if len(values) == 1 else values[rows], 0, -1).copy()

    pull, optima = by_segment(numbers.pull), numbers.optima
    optimum = by_segment(optima[:, 0]) if regime is None else optima[rows * (len(optima) > 1), regime].T
    drift = _product(pull, optimum[:, None])
    if numbers.trend is not None:
        drift = drift + by_segment(numbers.trend)[:, None]
    mixing = np.eye(len(pull))[..., None] if numbers.mixing is None else by_segment(numbers.mixing)
    correlation, deviation = _product(mixing, mixing), by_segment(numbers.deviation) * xp.sqrt(factors.T)
    lengths = rates.segments.masked(rates.lengths, 0)
    noise = deviation[:, None] * correlation * deviation
    kept, shift, covariance = _transition(pull, drift, noise, lengths)
    if rates.smooth is not None and (smooth := rates.smooth.smooth[0]) and smooth.growth is not None:
        # Seen from the end of a segment, noise that grows is like noise that fades under a stronger pull.
        growth = by_segment(smooth.growth)
        stronger = pull + np.eye(len(pull))[..., None] * (growth / 2)
        covariance = _transition(stronger, drift, noise, lengths)[2] * xp.exp(growth * rates.segments["end"])
    if numbers.jump is not None:
        jump = by_segment(numbers.jump)
        covariance = xp.where(rates.is_split, jump[:, None] * correlation * jump, covariance)
    return LinearSegment(kept.T, shift[:, 0].T, xp.moveaxis(_loadings(covariance), -1, 0), rates.is_split)


@dataclass(frozen=True)
class LinearGaussian(Gaussian):
    """The closed form whose segments are `LinearSegment`."""

    def scaled(self, data: PyTree, factor: Array) -> PyTree:
        factor = factor if data.is_split is None else jnp.where(data.is_split, 1, factor)
        return data._replace(loadings=data.loadings * jnp.sqrt(factor))

    def draw_end(
        self, numbers: DiffusionParams, data: PyTree, value: Array, odd: bool, spare: Array, stream: Stream
    ) -> SegmentEnd:
        shock, spare, stream = in_turn(partial(normals, len(spare)), odd, spare, stream)
        value = times_matrix(value, data.kept) + data.shift + times_matrix(shock, data.loadings)
        return SegmentEnd(value, spare, stream)
