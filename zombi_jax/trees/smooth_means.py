"""The mean of smooth time over stretches of branches, which is all that a closed form needs of it.

`Exponential` has a formula. A curve of time takes a quadrature.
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
from zombi_jax.engine.thinning import Reading, first_bad
from zombi_jax.rates.smooth import SmoothFactor
from zombi_jax.trees.diversity import at_rows, loadings_of, mean_decay
from zombi_jax.trees.quadrature import mean_of

_PANELS = 32  # the fewest that a quadrature takes over the height of a tree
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
    """

    smooth: tuple[SmoothFactor | None, ...]
    segments: Table
    steady: Float[np.ndarray, "segment rate"]
    heights: Float[np.ndarray, " row"]
    ids: Int[np.ndarray, " row"] | None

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
        growth = sum(growths, np.zeros(1))
        # The weighted `Exponential` is highest at the anchor. Relative to that, it cannot overflow.
        slope = growth + fading
        anchor = xp.where(slope > 0, end, start)
        if pairs := [(curve, power) for factor, power in own for curve in factor.curves]:
            curves = jax.tree.map(lambda values: at_rows(values, rows), [curve for curve, _ in pairs])
            function = _Product(tuple(power for _, power in pairs))
            bounds = (curve.bound**power for curve, power in zip(curves, function.powers, strict=True))
            numbers = curves, slope if growths or decay is not None else None, anchor
            widest, ids = self.heights[rows] / _PANELS, None if self.ids is None else self.ids[rows]
            mean = mean_of(function, numbers, start, end, widest, reduce(mul, bounds, _ROUNDING), ids)
        else:
            mean = mean_decay(abs(slope) * (end - start))
        if decay is None:
            return xp.exp(growth * anchor) * mean
        return xp.exp(growth * anchor - fading * (end - anchor)) * mean / mean_decay(fading * (end - start))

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
