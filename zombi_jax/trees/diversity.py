"""The factor of `OnTotalDiversity` on fixed trees.

The factor changes at every node of a tree, so cutting all branches wherever it changes would cost the square
of the tree's size. Instead its integral over time is computed once, and each segment gets its exact mean.
Here an *epoch* is the time between two successive nodes of a tree, in which the number of lineages, and so
the factor, is constant.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import exprel

from zombi_jax.columns.operations import row_sort_keys
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.host import host_memory
from zombi_jax.errors import LimitError
from zombi_jax.trees.segments import Timeline

_ROUNDING = 1e-12


def lineages_through_time(branches: Table, children: Int[np.ndarray, " branch"]) -> Timeline:
    """The epochs between the nodes of each tree, with the number of lineages in each as the column `alive`.

    `children` is the number of daughters of each branch.
    """
    order = np.argsort(row_sort_keys(branches.rows, branches["end"]), kind="stable")
    gained = offsets_of(children[order] - 1)
    alive = 1 + gained[:-1] - branches.spread(gained[branches.offsets[:-1]])
    return Timeline(Table(branches.offsets, {"time": branches["end"][order], "alive": alive}))


def _at_rows(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The values for some rows, given one value for each tree or one for all."""
    return values if len(values) == 1 else values[rows]


def diversity_factors(
    timeline: Timeline, caps: Sequence[Float[np.ndarray, "#tree"]]
) -> Float[np.ndarray, " epoch"]:
    """The factor in each epoch: the product over the caps of `1 - lineages / cap`, each at least 0."""
    alive, factor = timeline.ends["alive"], np.ones(len(timeline.ends["alive"]))
    for cap in caps:
        factor *= np.maximum(1 - alive / _at_rows(cap, timeline.ends.rows), 0)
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
            Ornstein-Uhlenbeck process forgets its variance in this way. It is 0 for a plain integral.
    """

    def __init__(
        self, timeline: Timeline, factor: Float[np.ndarray, " epoch"], decay: Float[np.ndarray, "#tree"]
    ) -> None:
        self._timeline, self._decay, self._factor = timeline, decay, factor
        epochs = timeline.ends
        ends, rank = epochs["time"], epochs.places
        self._begins = np.where(rank > 0, np.roll(ends, 1), 0)
        total = self._factor * self._weighted_length(epochs.rows, ends - self._begins)
        self._positive_before = offsets_of(total > 0)
        # A running sum by repeated doubling stays within each tree. With `cumsum`, its rounding would depend
        # on the other trees of the chunk.
        for power in range(int(rank.max(initial=0)).bit_length()):
            later = np.flatnonzero(rank >= 1 << power)
            earlier = later - (1 << power)
            total[later] += self._decayed(total[earlier], epochs.rows[later], ends[later] - ends[earlier])
        self._before, self._after = np.where(rank > 0, np.roll(total, 1), 0), total

    def _decayed(self, amount: np.ndarray, rows: np.ndarray, time: np.ndarray) -> np.ndarray:
        """What is left of an amount after a time."""
        return amount * np.exp(-_at_rows(self._decay, rows) * time) if self._decay.any() else amount

    def _weighted_length(self, rows: np.ndarray, time: np.ndarray) -> np.ndarray:
        """The integral of the weight alone over a time."""
        return time * exprel(-_at_rows(self._decay, rows) * time) if self._decay.any() else time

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
        first, last = self._timeline.epochs(rows, start, end)
        before = self._up_to(rows, first, start)
        integral = self._up_to(rows, last, end) - self._decayed(before, rows, end - start)
        with np.errstate(invalid="ignore", divide="ignore"):
            mean = np.clip(integral / self._weighted_length(rows, end - start), 0, 1)
        is_zero = self._positive_before[last + 1] == self._positive_before[first]
        mean = np.where(first == last, self._factor[first], np.where(is_zero, 0, mean))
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
        real = self._begins[epoch] + (goal - self._before[epoch]) / np.where(factor > 0, factor, np.inf)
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
        self, timeline: Timeline, caps: Sequence[tuple[np.ndarray, ...]], segments: Table, decay: np.ndarray
    ) -> None:
        self.timeline, self._decay = timeline, decay
        self._segments = segments.rows, segments["start"], segments["end"]
        has_own = np.array([False, *map(bool, caps[1:])])
        self.curves = np.cumsum(has_own) * has_own
        own_caps = [(), *filter(None, caps[1:])]
        self.factors = np.stack([diversity_factors(timeline, caps[0] + own) for own in own_caps], axis=1)

    def epochs(self) -> tuple[Int[np.ndarray, " segment"], Int[np.ndarray, " segment"]]:
        """The first and the last epoch of each segment."""
        return self.timeline.epochs(*self._segments)

    def _mean(self, factor: Float[np.ndarray, " epoch"]) -> Float[np.ndarray, " segment"]:
        return DiversityIntegral(self.timeline, factor, self._decay).intervals(*self._segments).mean

    def means(self) -> Float[np.ndarray, "segment rate"]:
        """The mean factor, by segment and rate."""
        return np.stack([self._mean(factor) for factor in self.factors.T], axis=1)[:, self.curves]

    @cached_property
    def ceilings(self) -> Float[np.ndarray, "segment rate"]:
        """The highest factor, by segment and rate."""
        (first, last), highest = self.epochs(), self.factors
        found, count = highest[first], last + 1 - first
        # `highest[i]` covers `width` epochs from `i`. Two such runs, which may overlap, cover a segment.
        for width in (1 << power for power in range(1, int(count.max(initial=0)).bit_length())):
            highest = np.maximum(highest[: -width // 2], highest[width // 2 :])
            long = np.flatnonzero(count >= width)
            found[long] = np.maximum(highest[first[long]], highest[last[long] + 1 - width])
        return found[:, self.curves]

    def loadings(self, rates: Sequence[int]) -> Float[np.ndarray, "segment shock rate"]:
        """The weights of independent normal shocks that correctly correlate diffusions at these rates.

        Two diffusions that share all their noise still end a segment less than perfectly correlated if their
        rates are high at different times. Their covariance is the integral of the square root of the product
        of their factors.
        """
        used, curve_of = np.unique(self.curves[rates], return_inverse=True)
        segments, roots = len(self._segments[0]), np.sqrt(self.factors[:, used].T)
        if (size := 8 * segments * len(used) * len(rates)) > host_memory() / 8:
            raise LimitError(
                f"{len(rates):,} correlated traits with {len(used):,} different OnTotalDiversity would take "
                f"{size / 1e9:,.1f} GB for their covariances alone; let the whole dict of rates share one"
            )
        deviations = [np.sqrt(self._mean(root**2)) for root in roots]
        correlations = np.tile(np.eye(len(used)), (segments, 1, 1))
        for one, other in combinations(range(len(used)), 2):
            scale = deviations[one] * deviations[other]
            shared = self._mean(roots[one] * roots[other]) / np.where(scale > 0, scale, np.inf)
            correlations[:, one, other] = correlations[:, other, one] = np.minimum(shared, 1)
        # A segment of length 0 is a jump at a speciation, which no rate scales.
        correlations[self._segments[1] == self._segments[2]] = 1
        scales, axes = np.linalg.eigh(correlations)
        scales = np.sqrt(np.where(scales > _ROUNDING, scales, 0))
        return ((axes * scales[:, None, :]) @ axes.swapaxes(1, 2))[:, :, curve_of]
