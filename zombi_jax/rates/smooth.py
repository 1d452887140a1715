"""Smooth time: the factors of `Exponential` and of curves of time, as compiled code takes them.

A process that runs forward in time proposes its events at a *ceiling* on each such factor, and thins them.
A curve's ceiling is its bound. That of an `Exponential` is renewed at every step. If it declines, its value
at the start of the step holds for ever. If it grows, the ceiling holds for one *stride* of time, and the
end of that is a horizon.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add, mul
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from zombi_jax.engine.aliases import AnyArray, BoolScalar, FloatScalar, IntScalar
from zombi_jax.engine.elementary import exp
from zombi_jax.engine.job import Job
from zombi_jax.engine.lane import Outcome
from zombi_jax.engine.random import Stream, uniform
from zombi_jax.engine.step import HORIZON, Propensities
from zombi_jax.engine.thinning import BoundedCurve, Reading, first_bad, is_kept
from zombi_jax.engine.xla import get
from zombi_jax.errors import OR_FLAG, LimitError, Status
from zombi_jax.inputs.checks import rows_of
from zombi_jax.inputs.traced import namespace
from zombi_jax.rates.curves import Exponential, TimeCurve, smooth_modifiers
from zombi_jax.rates.rate import Rate

_STRIDE = 1 / 8  # by how much the logarithm of a factor may grow in one stride
# Below this exponent a factor counts as 0. The wait for an event at a lower one could overflow the clock.
_LEAST_EXPONENT, _MOST_EXPONENT = -600, 709
_REJECTED = 100  # steps for each event, from which a limit on steps is blamed on thinning

Ceilings: TypeAlias = tuple[FloatScalar, ...]  # one for each factor of some `SmoothRates`


class SmoothFactor(NamedTuple):
    """All the smooth time of one rate: `exp(growth * t)` times some curves of `t`.

    `growth` is the sum of the rates of its `Exponential`s, or None if it has none.
    """

    growth: Float[AnyArray, "*replicate"] | None
    curves: tuple[BoundedCurve, ...]


def smooth_factor(rate: Rate, rows: slice) -> SmoothFactor | None:
    """The smooth time of a rate in the replicates `rows`, or None if it has none."""
    growths = [rows_of(each.rate, rows) for each in rate.of_kind(Exponential)]
    curves = tuple(each.curve.params(rows) for each in rate.of_kind(TimeCurve))
    return SmoothFactor(reduce(add, growths) if growths else None, curves) if growths or curves else None


class Thinned(NamedTuple):
    """What became of a step: whether it was a proposal that is rejected, and the next step's ceilings."""

    is_rejected: BoolScalar
    ceilings: Ceilings
    reading: Reading | None
    stream: Stream


@partial(
    jax.tree_util.register_dataclass,
    data_fields=["factors", "headroom", "stride", "present"],
    meta_fields=["places"],
)
@dataclass(frozen=True)
class SmoothRates:
    """The smooth time of the rates of a process that runs forward, among its `params`.

    Attributes:
        factors: The distinct factors.
        headroom: For each, its ceiling over the value of its `Exponential` at the start of a step.
        stride: How long the ceilings hold, which is for ever if none grows. None without an `Exponential`.
        present: If the factors read ages, the time from which those count back. Otherwise None.
        places: For each rate, the index of its factor, or None.
    """

    factors: tuple[SmoothFactor, ...]
    headroom: tuple[Float[AnyArray, "*replicate"], ...]
    stride: Float[AnyArray, "*replicate"] | None
    present: Float[AnyArray, "*replicate"] | None
    places: tuple[int | None, ...]

    @staticmethod
    @np.errstate(divide="ignore", over="ignore")
    def of(rates: Sequence[Rate], rows: slice, present: np.ndarray | None = None) -> "SmoothRates | None":
        """Those of some rates in the replicates `rows`, or None if none has smooth time."""
        keys = [tuple(map(id, smooth_modifiers(rate))) for rate in rates]
        distinct = {key: rate for key, rate in zip(keys, rates, strict=True) if key}
        factors = tuple(filter(None, (smooth_factor(rate, rows) for rate in distinct.values())))
        if not factors:
            return None
        xp, sign = namespace(*(each.growth for each in factors)), 1 if present is None else -1
        slopes = [np.zeros(1) if x.growth is None else xp.maximum(sign * x.growth, 0) for x in factors]
        steepest = reduce(xp.maximum, slopes)
        headroom = tuple(
            reduce(mul, (x.bound for x in factor.curves), xp.exp(_STRIDE * slope / (steepest + (slope == 0))))
            for factor, slope in zip(factors, slopes, strict=True)
        )
        stride = _STRIDE / abs(steepest) if any(x.growth is not None for x in factors) else None
        place_of = {key: place for place, key in enumerate(distinct)}
        return SmoothRates(factors, headroom, stride, present, tuple(map(place_of.get, keys)))

    def _argument(self, time: FloatScalar) -> FloatScalar:
        return time if self.present is None else self.present - time

    def _exponentials(self, time: FloatScalar) -> list[FloatScalar]:
        """The value of each factor's `Exponential`."""

        def value(exponent: FloatScalar) -> FloatScalar:
            within = jnp.where(exponent < _MOST_EXPONENT, exp(exponent), jnp.inf)
            return jnp.where(exponent > _LEAST_EXPONENT, within, 0)

        growths = (factor.growth for factor in self.factors)
        return [jnp.float64(1) if x is None else value(x * self._argument(time)) for x in growths]

    def first_ceilings(self) -> Ceilings:
        """The ceilings at time 0."""
        return tuple(map(mul, self._exponentials(jnp.float64(0)), self.headroom))

    def raised(self, index: int, rate: Array, ceilings: Ceilings) -> Array:
        """The rate with this index at its ceiling, given its value without smooth time."""
        place = self.places[index]
        return rate if place is None else jnp.where(rate == 0, 0, rate * ceilings[place])

    def all_raised(self, rates: Propensities, ceilings: Ceilings) -> Propensities:
        """`raised` for every rate."""
        if isinstance(rates, Sequence):
            return [self.raised(index, rate, ceilings) for index, rate in enumerate(rates)]
        places = np.array([len(ceilings) if place is None else place for place in self.places])
        return jnp.where(rates == 0, 0, rates * jnp.stack([*ceilings, jnp.float64(1)])[places])

    def matter(self, rates: Propensities) -> BoolScalar:
        """Whether any rate that has smooth time is above 0 without it."""
        has_factor = [place is not None for place in self.places]
        if isinstance(rates, Sequence):
            return reduce(jnp.maximum, (x for x, has in zip(rates, has_factor, strict=True) if has)) > 0
        return (np.array(has_factor) & (rates > 0)).any()

    def horizon(self, planned: FloatScalar, time: FloatScalar, rates: Propensities) -> FloatScalar:
        """The `planned` horizon, or the end of the ceilings if that comes first and they `matter`."""
        if self.stride is None:
            return planned
        return jnp.where(self.matter(rates), jnp.minimum(planned, time + self.stride), planned)

    def thinned(self, ceilings: Ceilings, index: IntScalar, time: FloatScalar, stream: Stream) -> Thinned:
        """Decide on the proposal at `time` of the rate with this index. `HORIZON` stands for none."""
        (share, stream), exponentials = uniform(stream), self._exponentials(time)
        is_rejected, readings = jnp.bool_(False), []
        for place, (factor, value) in enumerate(zip(self.factors, exponentials, strict=True)):
            counts = (index != HORIZON) & (value > 0)
            for curve in factor.curves:
                readings.append(curve.read(self._argument(time)).only_if(counts))
                value = value * readings[-1].value
            is_rejected |= self._has_factor(index, place) & ~is_kept(share, value, ceilings[place])
        return Thinned(is_rejected, tuple(map(mul, exponentials, self.headroom)), first_bad(readings), stream)

    def _has_factor(self, index: IntScalar, place: int) -> BoolScalar:
        """Whether the rate with this index has the factor at this place. A horizon has none."""
        if self.places.count(place) == 1:
            return index == self.places.index(place)
        return get(jnp.asarray([False, *(each == place for each in self.places)]), index + 1)


def mostly_rejected(job: Job, outcomes: Outcome, row: int, events: int) -> LimitError | None:
    """The error for a row of a job that rejected proposals took to `max_events`, or None if they did not.

    `events` are those that happened in its last attempt.
    """
    attempts = int(outcomes.attempts[row])
    if outcomes.status[row] != Status.EVENT_LIMIT or _REJECTED * attempts * (1 + events) > job.max_events:
        return None
    return LimitError(
        f"replicate {job.ids[row]} passed the limit of max_events={job.max_events:,} at time "
        f"{outcomes.time[row]:.6g}, mostly in proposed events that did not happen. A curve may be far below "
        "its bound, or may have fallen to 0 in a run that has no total_time; lower the bound, stop sooner, "
        f"raise the limit, {OR_FLAG}"
    )
