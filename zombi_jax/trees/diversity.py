"""`OnTotalDiversity` on fixed trees.

Its factor steps at every node of a tree, so cutting the branches there would cost the square of the tree's
size. Its integral over time is worked out once instead, and each segment gets its exact mean. An epoch is the
time between two successive nodes, in which the number of lineages, and so the factor, is constant.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import exprel

from zombi_jax.columns.ragged import Table, keyed, offsets_of
from zombi_jax.engine.host import host_memory
from zombi_jax.errors import LimitError
from zombi_jax.trees.segments import Timeline

_ROUNDING = 1e-12


def lineages_through_time(branches: Table, children: np.ndarray) -> Timeline:
    """Epochs that end at the nodes of each tree. Their table also has the lineages `alive` in each."""
    order = np.argsort(keyed(branches.rows, branches["end"]), kind="stable")
    gained = offsets_of(children[order] - 1)
    alive = 1 + gained[:-1] - branches.spread(gained[branches.offsets[:-1]])
    return Timeline(Table(branches.offsets, {"time": branches["end"][order], "alive": alive}))


def _at_rows(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The entries of some rows, of values that have one row for each tree or one for all."""
    return values if len(values) == 1 else values[rows]


def crowding(timeline: Timeline, caps: Sequence[np.ndarray]) -> np.ndarray:
    """The factor in each epoch."""
    alive, factor = timeline.ends["alive"], np.ones(len(timeline.ends["alive"]))
    for cap in caps:
        factor *= np.maximum(1 - alive / _at_rows(cap, timeline.ends.rows), 0)
    return factor


class Spans(NamedTuple):
    """Stretches of time, with their first and last epochs, the integral `before` each, and their `mean`.

    That is the constant factor which has the same integral.
    """

    rows: np.ndarray
    start: np.ndarray
    end: np.ndarray
    first: np.ndarray
    last: np.ndarray
    before: np.ndarray
    mean: np.ndarray


class Diversity:
    """The integral of a factor by epoch. What lies `t` before its end counts `exp(-decay * t)` times."""

    def __init__(self, timeline: Timeline, factor: np.ndarray, decay: np.ndarray) -> None:
        self._timeline, self._decay, self._factor = timeline, decay, factor
        epochs = timeline.ends
        ends, rank = epochs["time"], epochs.places
        self._begins = np.where(rank > 0, np.roll(ends, 1), 0)
        total = self._factor * self._faded_length(epochs.rows, ends - self._begins)
        self._open_before = offsets_of(total > 0)
        # Sums by doubling stay within a tree, so that their rounding owes nothing to the trees before it.
        for power in range(int(rank.max(initial=0)).bit_length()):
            later = np.flatnonzero(rank >= 1 << power)
            earlier = later - (1 << power)
            total[later] += self._fade(total[earlier], epochs.rows[later], ends[later] - ends[earlier])
        self._before, self._after = np.where(rank > 0, np.roll(total, 1), 0), total

    def _fade(self, amount: np.ndarray, rows: np.ndarray, time: np.ndarray) -> np.ndarray:
        return amount * np.exp(-_at_rows(self._decay, rows) * time) if self._decay.any() else amount

    def _faded_length(self, rows: np.ndarray, time: np.ndarray) -> np.ndarray:
        return time * exprel(-_at_rows(self._decay, rows) * time) if self._decay.any() else time

    def _up_to(self, rows: np.ndarray, epoch: np.ndarray, time: np.ndarray) -> np.ndarray:
        spent = time - self._begins[epoch]
        return self._fade(self._before[epoch], rows, spent) + self._factor[epoch] * self._faded_length(
            rows, spent
        )

    def spans(self, rows: np.ndarray, start: np.ndarray, end: np.ndarray) -> Spans:
        first, last = self._timeline.epochs(rows, start, end)
        before = self._up_to(rows, first, start)
        integral = self._up_to(rows, last, end) - self._fade(before, rows, end - start)
        with np.errstate(invalid="ignore", divide="ignore"):
            mean = np.clip(integral / self._faded_length(rows, end - start), 0, 1)
        is_closed = self._open_before[last + 1] == self._open_before[first]
        mean = np.where(first == last, self._factor[first], np.where(is_closed, 0, mean))
        return Spans(rows, start, end, first, last, before, mean)

    def real_times(self, spans: Spans, time: np.ndarray) -> np.ndarray:
        """When the integral from the start of each span is what its mean has made of it by `time`."""
        goal = spans.before + (time - spans.start) * spans.mean
        integrals = Timeline(Table(self._timeline.ends.offsets, {"time": self._after}))
        epoch = integrals.epoch_at(spans.rows, goal).clip(spans.first, spans.last)
        factor = self._factor[epoch]
        real = self._begins[epoch] + (goal - self._before[epoch]) / np.where(factor > 0, factor, np.inf)
        return real.clip(spans.start, spans.end)


class DiversityByRate:
    """The factors of several rates that have different caps, on the segments of some branches.

    No one change of the time scale makes them all constant. A closed form needs only their `means`. A jump
    process draws its events at their `ceilings`, and thins them by `factors`.

    Args:
        caps: Those of each rate. The first rate multiplies the others, so its caps apply to all.

    Attributes:
        factors: By epoch and curve. Rates without caps of their own share the first curve.
        curves: The curve of each rate.
    """

    def __init__(
        self, timeline: Timeline, caps: Sequence[tuple[np.ndarray, ...]], segments: Table, decay: np.ndarray
    ) -> None:
        self.timeline, self._decay = timeline, decay
        self._stretches = segments.rows, segments["start"], segments["end"]
        has_own = np.array([False, *map(bool, caps[1:])])
        self.curves = np.cumsum(has_own) * has_own
        own_caps = [(), *filter(None, caps[1:])]
        self.factors = np.stack([crowding(timeline, caps[0] + own) for own in own_caps], axis=1)

    def epochs(self) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last epoch of each segment."""
        return self.timeline.epochs(*self._stretches)

    def _mean(self, factor: np.ndarray) -> np.ndarray:
        return Diversity(self.timeline, factor, self._decay).spans(*self._stretches).mean

    def means(self) -> np.ndarray:
        """The mean factor, by segment and rate."""
        return np.stack([self._mean(factor) for factor in self.factors.T], axis=1)[:, self.curves]

    @cached_property
    def ceilings(self) -> np.ndarray:
        """The highest factor, by segment and rate."""
        (first, last), highest = self.epochs(), self.factors
        found, count = highest[first], last + 1 - first
        # `highest[i]` covers `width` epochs from `i`. Two such runs, which may overlap, cover a segment.
        for width in (1 << power for power in range(1, int(count.max(initial=0)).bit_length())):
            highest = np.maximum(highest[: -width // 2], highest[width // 2 :])
            long = np.flatnonzero(count >= width)
            found[long] = np.maximum(highest[first[long]], highest[last[long] + 1 - width])
        return found[:, self.curves]

    def loadings(self, rates: Sequence[int]) -> np.ndarray:
        """Weights on independent shocks that correlate diffusions at these rates: by segment, shock and rate.

        Two diffusions that share all their noise still end a segment less than perfectly correlated if their
        rates are high at different times. Their covariance is the integral of the root of both factors.
        """
        used, curve_of = np.unique(self.curves[rates], return_inverse=True)
        segments, roots = len(self._stretches[0]), np.sqrt(self.factors[:, used].T)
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
        # An instant is a jump at a speciation, which no rate scales.
        correlations[self._stretches[1] == self._stretches[2]] = 1
        scales, axes = np.linalg.eigh(correlations)
        scales = np.sqrt(np.where(scales > _ROUNDING, scales, 0))
        return ((axes * scales[:, None, :]) @ axes.swapaxes(1, 2))[:, :, curve_of]
