"""The factor of `OnTotalDiversity` on fixed trees.

The factor changes at every node of a tree, so cutting all branches wherever it changes would cost the square
of the tree's size. Instead its integral over time is computed once, and each segment gets its exact mean.
Here an *epoch* is the time between two successive nodes of a tree, in which the number of lineages, and so
the factor, is constant.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from zombi_jax.columns.operations import doublings, indices_of, order_of, row_sort_keys
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.host import host_memory
from zombi_jax.errors import LimitError
from zombi_jax.inputs.traced import assigned, namespace
from zombi_jax.trees.segments import Timeline

_ROUNDING = 1e-12
_TINY = 1e-300  # stands for 0 in `expm1(x) / x`


def lineages_through_time(branches: Table, children: Int[np.ndarray, " branch"]) -> Timeline:
    """The epochs between the nodes of each tree, with the number of lineages in each as the column `alive`.

    `children` is the number of daughters of each branch.
    """
    order = order_of(row_sort_keys(branches.rows, branches["end"]))
    gained = offsets_of(children[order] - 1)
    alive = 1 + gained[:-1] - branches.spread(gained[branches.offsets[:-1]])
    return Timeline(Table(branches.offsets, {"time": branches["end"][order], "alive": alive}))


def at_rows(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The values for some rows, given one value for each tree or one for all."""
    return values if len(values) == 1 else values[rows]


def mean_decay(exponent: Float[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
    """The mean of `exp(-x)` for `x` from 0 to an exponent that is not negative."""
    xp = namespace(exponent)
    power = xp.minimum(-exponent, -_TINY)
    return xp.expm1(power) / power


def diversity_factors(
    timeline: Timeline, caps: Sequence[Float[np.ndarray, "#tree"]]
) -> Float[np.ndarray, " epoch"]:
    """The factor in each epoch: the product over the caps of `1 - lineages / cap`, each at least 0."""
    epochs = timeline.ends
    factor = epochs.xp.ones(epochs.size)
    for cap in caps:
        factor *= epochs.xp.maximum(1 - epochs["alive"] / at_rows(cap, epochs.rows), 0)
    return factor


class Intervals(NamedTuple):
    """Intervals of time, and the factor's integral over them.

    Attributes:
        rows: The tree of each interval.
        start, end: Its limits in time.
        first, last: The first and the last epoch that it overlaps.
        before: The integral from time 0 to its start.
        mean: The constant factor that has the same integral over it.
    """

    rows: Int[np.ndarray, " interval"]
    start: Float[np.ndarray, " interval"]
    end: Float[np.ndarray, " interval"]
    first: Int[np.ndarray, " interval"]
    last: Int[np.ndarray, " interval"]
    before: Float[np.ndarray, " interval"]
    mean: Float[np.ndarray, " interval"]


class DiversityIntegral:
    """The integral over time of a factor that is constant in each epoch.

    Args:
        factor: Its value in each epoch of the timeline.
        decay: What lies a time `t` before the end of the integral has the weight `exp(-decay * t)`. An
            Ornstein-Uhlenbeck process forgets its variance in this way. It is None for a plain integral.
    """

    def __init__(
        self,
        timeline: Timeline,
        factor: Float[np.ndarray, " epoch"],
        decay: Float[np.ndarray, "#tree"] | None,
    ) -> None:
        self._timeline, self._decay, self._factor = timeline, decay, factor
        epochs = timeline.ends
        self._xp = xp = epochs.xp
        ends, rank = epochs["time"], epochs.places
        self._begins = xp.where(rank > 0, xp.roll(ends, 1), 0)
        total = self._factor * self._weighted_length(epochs.rows, ends - self._begins)
        self._positive_before = offsets_of(total > 0)
        # A running sum by repeated doubling stays within each tree. With `cumsum`, its rounding would depend
        # on the other trees of the chunk.
        for step in doublings(rank, len(rank) - 1):
            earlier = self._decayed(total[:-step], epochs.rows[step:], ends[step:] - ends[:-step])
            total = assigned(total, np.s_[step:], total[step:] + xp.where(rank[step:] >= step, earlier, 0))
        self._before, self._after = xp.where(rank > 0, xp.roll(total, 1), 0), total

    def _decayed(self, amount: np.ndarray, rows: np.ndarray, time: np.ndarray) -> np.ndarray:
        """What is left of an amount after a time."""
        if self._decay is None:
            return amount
        return amount * self._xp.exp(-at_rows(self._decay, rows) * self._xp.maximum(time, 0))

    def _weighted_length(self, rows: np.ndarray, time: np.ndarray) -> np.ndarray:
        """The integral of the weight alone over a time."""
        if self._decay is None:
            return time
        return time * mean_decay(at_rows(self._decay, rows) * time)

    def _up_to(self, rows: np.ndarray, epoch: np.ndarray, time: np.ndarray) -> np.ndarray:
        """The integral from time 0 to a time in the given epoch."""
        spent = time - self._begins[epoch]
        return self._decayed(self._before[epoch], rows, spent) + self._factor[epoch] * self._weighted_length(
            rows, spent
        )

    def intervals(
        self,
        rows: Int[np.ndarray, " interval"],
        start: Float[np.ndarray, " interval"],
        end: Float[np.ndarray, " interval"],
    ) -> Intervals:
        """The factor's mean over each interval from `start` to `end`, in the trees of `rows`."""
        (first, last), xp = self._timeline.epochs(rows, start, end), self._xp
        before = self._up_to(rows, first, start)
        integral = self._up_to(rows, last, end) - self._decayed(before, rows, end - start)
        with np.errstate(invalid="ignore", divide="ignore"):
            mean = xp.clip(integral / self._weighted_length(rows, end - start), 0, 1)
        is_zero = self._positive_before[last + 1] == self._positive_before[first]
        mean = xp.where(first == last, self._factor[first], xp.where(is_zero, 0, mean))
        return Intervals(rows, start, end, first, last, before, mean)

    def real_times(
        self, intervals: Intervals, time: Float[np.ndarray, " interval"]
    ) -> Float[np.ndarray, " interval"]:
        """The true times of events that were drawn as if the factor were its mean throughout each interval.

        The true time is that at which the factor's integral reaches what the mean had reached by `time`.
        """
        goal = intervals.before + (time - intervals.start) * intervals.mean
        integrals = Timeline(Table(self._timeline.ends.offsets, {"time": self._after}))
        epoch = integrals.epoch_at(intervals.rows, goal).clip(intervals.first, intervals.last)
        factor = self._factor[epoch]
        real = self._begins[epoch] + (goal - self._before[epoch]) / self._xp.where(factor > 0, factor, np.inf)
        return real.clip(intervals.start, intervals.end)


class DiversityByRate:
    """The factors of several rates that have different caps, on some branch segments.

    No single change of the time scale makes all of them constant. A closed form needs only their `means`. A
    jump process proposes its events at their `ceilings`, and accepts each in proportion to `factors`.

    Args:
        caps: The caps of each rate. The first rate multiplies the others, so its caps apply to all.
        decay: As for `DiversityIntegral`.

    Attributes:
        factors: The factor by epoch and curve, where a *curve* is one course of the factor through time.
            Rates without caps of their own share the first curve.
        curves: The index of each rate's curve.
    """

    def __init__(
        self,
        timeline: Timeline,
        caps: Sequence[tuple[np.ndarray, ...]],
        segments: Table,
        decay: np.ndarray | None,
    ) -> None:
        self.timeline, self._decay, self._xp = timeline, decay, segments.xp
        self._table, self._segments = segments, (segments.rows, segments["start"], segments["end"])
        has_own = np.array([False, *map(bool, caps[1:])])
        self.curves = np.cumsum(has_own) * has_own
        own_caps = [(), *filter(None, caps[1:])]
        self.factors = self._xp.stack([diversity_factors(timeline, caps[0] + x) for x in own_caps], axis=1)

    def epochs(self) -> tuple[Int[np.ndarray, " segment"], Int[np.ndarray, " segment"]]:
        """The first and the last epoch of each segment."""
        return self.timeline.epochs(*self._segments)

    def _mean(self, factor: Float[np.ndarray, " epoch"]) -> Float[np.ndarray, " segment"]:
        return DiversityIntegral(self.timeline, factor, self._decay).intervals(*self._segments).mean

    def means(self) -> Float[np.ndarray, "segment rate"]:
        """The mean factor, by segment and rate."""
        return self._xp.stack([self._mean(factor) for factor in self.factors.T], axis=1)[:, self.curves]

    @cached_property
    def ceilings(self) -> Float[np.ndarray, "segment rate"]:
        """The highest factor, by segment and rate."""
        (first, last), highest = self.epochs(), self.factors
        found, count = highest[first], last + 1 - first
        # `highest[i]` covers `width` epochs from `i`. Two such runs, which may overlap, cover a segment.
        for width in doublings(count, len(highest))[1:]:
            highest, long = (
                self._xp.maximum(highest[: -width // 2], highest[width // 2 :]),
                indices_of(count >= width),
            )
            found = assigned(
                found, long, self._xp.maximum(highest[first[long]], highest[last[long] + 1 - width])
            )
        return found[:, self.curves]

    def loadings(self, rates: Sequence[int]) -> Float[np.ndarray, "segment shock rate"]:
        """As `loadings_of`, for diffusions at these rates."""
        used, curve_of = np.unique(self.curves[rates], return_inverse=True)
        roots = self._xp.sqrt(self.factors[:, used].T)
        return loadings_of(lambda one, other: self._mean(roots[one] * roots[other]), curve_of, self._table)


def loadings_of(
    shared: Callable[[int, int], Float[np.ndarray, " segment"]],
    curve_of: Int[np.ndarray, " rate"],
    segments: Table,
) -> Float[np.ndarray, "segment shock rate"]:
    """The weights of independent normal shocks that correctly correlate diffusions at some rates.

    Two diffusions that share all their noise still end a segment less than perfectly correlated if their
    rates are high at different times. Their covariance is the integral of the square root of the product of
    their factors.

    Args:
        shared: The mean of that square root on each segment, for two courses of the factor through time.
        curve_of: The index of each rate's course.
    """
    count, xp = int(curve_of.max()) + 1, segments.xp
    if (size := 8 * segments.size * count * len(curve_of)) > host_memory() / 8:
        raise LimitError(
            f"{len(curve_of):,} correlated traits with {count:,} different OnTotalDiversity, Exponential or "
            f"curves would take {size / 1e9:,.1f} GB for their covariances alone; let the whole dict of "
            "rates share one"
        )
    deviations = [xp.sqrt(shared(one, one)) for one in range(count)]
    correlations = xp.tile(xp.eye(count), (segments.size, 1, 1))
    for one, other in combinations(range(count), 2):
        scale = deviations[one] * deviations[other]
        correlation = (shared(one, other) / xp.where(scale > 0, scale, np.inf)).clip(max=1)
        # A rate that overflows is reported by its variance.
        correlation = xp.nan_to_num(correlation)[:, None]
        correlations = assigned(correlations, np.s_[:, [one, other], [other, one]], correlation)
    # A segment of length 0 is a jump at a speciation, which no rate scales.
    correlations = xp.where((segments["start"] == segments["end"])[:, None, None], 1, correlations)
    scales, axes = xp.linalg.eigh(correlations)
    scales = xp.sqrt(xp.where(scales > _ROUNDING, scales, 0))
    return ((axes * scales[:, None, :]) @ axes.swapaxes(1, 2))[:, :, curve_of]
