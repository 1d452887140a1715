"""The mean of smooth time over stretches of branches, which is all that a closed form needs of it.

`Exponential` has a formula. A curve of time has a table if it is the same in all replicates, and otherwise
takes a quadrature on each stretch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import mul
from typing import TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, PyTree

from zombi_jax.columns.ragged import Table
from zombi_jax.engine.aliases import FloatScalar
from zombi_jax.engine.thinning import BoundedCurve, Reading, first_bad
from zombi_jax.rates.smooth import SmoothFactor
from zombi_jax.trees.diversity import at_rows, loadings_of, mean_decay
from zombi_jax.trees.integral_table import LEAST_HEIGHT, tabulated_means
from zombi_jax.trees.quadrature import mean_of

_PANELS = 32  # the fewest that a quadrature takes over the height of a tree
_STEEPEST = 300  # the exponent up to which a table holds an `Exponential`
_ROUNDING = 1e-15  # of a curve's values, as a share of its bound

_Decay: TypeAlias = Float[np.ndarray, " #row"] | None  # as `DiversityIntegral` takes it


@dataclass(frozen=True)
class _Product:
    """The integrand that is a product of curves, each to its power, and of `exp(slope * (t - anchor))`."""

    powers: tuple[float, ...]

    def __call__(self, numbers: PyTree, time: FloatScalar) -> tuple[FloatScalar, Reading]:
        curves, slope, anchor = numbers
        readings = [curve.read(time) for curve in curves]
        values = [
            x.value if power == 1 else x.value**power for x, power in zip(readings, self.powers, strict=True)
        ]
        weights = [] if slope is None else [jnp.exp(slope * (time - anchor))]
        return reduce(mul, values + weights), cast(Reading, first_bad(readings))


@dataclass(frozen=True)
class SmoothMeans:
    """The smooth time of the rates of a rate map. Numbers have an entry for each of its rows, or one for all.

    Attributes:
        smooth: That of each rate, or None. The first rate multiplies the others.
        segments: The branch segments.
        steady: The product of each rate's other modifiers on each segment.
        heights: The height of each row's tree.
        ids: The replicate of each row, or None if replicates share the rows.
        is_common: Whether the smooth time, and any decay, is the same in all replicates of the run.
    """

    smooth: tuple[SmoothFactor | None, ...]
    segments: Table
    steady: Float[np.ndarray, "segment rate"]
    heights: Float[np.ndarray, " row"]
    ids: Int[np.ndarray, " row"] | None
    is_common: bool

    def between(
        self,
        rows: Int[np.ndarray, " interval"],
        start: Float[np.ndarray, " interval"],
        end: Float[np.ndarray, " interval"],
        powers: Mapping[int, float],
        decay: _Decay = None,
    ) -> Float[np.ndarray, " interval"]:
        """The mean over some intervals of a product of the rates' own factors, each to its power."""
        xp, fading = self.segments.xp, np.zeros(1) if decay is None else at_rows(decay, rows)
        own = [(factor, power) for rate, power in powers.items() if (factor := self.smooth[rate])]
        growths = [power * at_rows(x.growth, rows) for x, power in own if x.growth is not None]
        pairs = [(curve, power) for factor, power in own for curve in factor.curves]
        if not growths and decay is None:
            return self._of_curves(pairs, rows, start, end) if pairs else xp.ones(len(start))
        growth = sum(growths, np.zeros(1))
        # The weighted `Exponential` is highest at the anchor. Relative to that, it cannot overflow.
        slope = growth + fading
        anchor = xp.where(slope > 0, end, start)
        if pairs:
            mean = self._of_curves(pairs, rows, start, end, slope, anchor)
        else:
            mean = mean_decay(abs(slope) * (end - start))
        if decay is None:
            return xp.exp(growth * anchor) * mean
        return xp.exp(growth * anchor - fading * (end - anchor)) * mean / mean_decay(fading * (end - start))

    def _of_curves(
        self,
        pairs: Sequence[tuple[BoundedCurve, float]],
        rows: Int[np.ndarray, " interval"],
        start: Float[np.ndarray, " interval"],
        end: Float[np.ndarray, " interval"],
        slope: Float[np.ndarray, " #interval"] | None = None,
        anchor: Float[np.ndarray, " interval"] | None = None,
    ) -> Float[np.ndarray, " interval"]:
        """The mean of the `_Product` of some curves, each of which comes with its power."""
        curves, function = [curve for curve, _ in pairs], _Product(tuple(power for _, power in pairs))

        noise = reduce(mul, (curve.bound**power for curve, power in pairs), _ROUNDING)

        def by_quadrature(some: np.ndarray | slice) -> np.ndarray:
            own = rows[some]
            own_curves, own_noise = jax.tree.map(lambda values: at_rows(values, own), (curves, noise))
            numbers = own_curves, slope, None if anchor is None else anchor[some]
            widest, ids = self.heights[own] / _PANELS, None if self.ids is None else self.ids[own]
            return mean_of(function, numbers, start[some], end[some], widest, own_noise, ids)

        if not self.is_common:
            return by_quadrature(slice(None))
        from_origin = curves, slope, None if slope is None else np.zeros(1)
        mean = tabulated_means(function, from_origin, start, end, np.asarray(noise).item())
        if slope is not None:
            with np.errstate(over="ignore", invalid="ignore"):
                mean *= np.where(abs(slope * end) < _STEEPEST, np.exp(-slope * anchor), np.nan)
        if (is_low := self.heights < LEAST_HEIGHT).any():
            mean[is_low[rows]] = np.nan
        if len(left := np.flatnonzero(np.isnan(mean))):
            mean[left] = by_quadrature(left)
        return mean

    def _mean(self, powers: Mapping[int, float], decay: _Decay) -> Float[np.ndarray, " segment"]:
        start, end = (self.segments.masked(self.segments[name], 0) for name in ("start", "end"))
        return self.between(self.segments.rows, start, end, powers, decay)

    def _distinct(self, rates: Sequence[int]) -> tuple[list[int], Int[np.ndarray, " rate"]]:
        """Those of some rates whose smooth time differs, and the index among them of each rate's."""
        used, places = np.unique([rate if self.smooth[rate] else 0 for rate in rates], return_inverse=True)
        return used.tolist(), places

    def factors(self, rates: Sequence[int], decay: _Decay) -> Float[np.ndarray, "segment rate"]:
        """The mean of the whole factor of some rates on each segment."""
        used, places = self._distinct(rates)
        means = self.segments.xp.stack([self._mean({0: 1, rate: 1}, decay) for rate in used], axis=1)
        return self.steady[:, np.array(rates)] * means[:, places]

    def loadings(self, rates: Sequence[int], decay: _Decay) -> Float[np.ndarray, "segment shock rate"] | None:
        """As `loadings_of`, for diffusions at these rates. None if all have the same smooth time."""
        used, places = self._distinct(rates)

        def shared(one: int, other: int) -> np.ndarray:
            return self._mean({used[one]: 0.5, used[other]: 1 if one == other else 0.5, 0: 1}, decay)

        return loadings_of(shared, places, self.segments) if len(used) > 1 else None
