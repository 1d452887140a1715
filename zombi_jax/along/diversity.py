"""`OnTotalDiversity` on fixed trees.

Its factor steps at every node of a tree, so cutting the branches there would cost the square of the tree's
size. Its integral over time is worked out once instead, and each piece gets its exact mean.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import exprel

from zombi_jax.along.branches import Timeline
from zombi_jax.ragged import Table, keyed, offsets_of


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
    """The integral of the factor. What lies `t` before its end counts `exp(-fading * t)` times."""

    def __init__(self, timeline: Timeline, caps: Sequence[np.ndarray], fading: np.ndarray) -> None:
        self._timeline, self._fading, self._factor = timeline, fading, crowding(timeline, caps)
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
        return amount * np.exp(-_at_rows(self._fading, rows) * time) if self._fading.any() else amount

    def _faded_length(self, rows: np.ndarray, time: np.ndarray) -> np.ndarray:
        return time * exprel(-_at_rows(self._fading, rows) * time) if self._fading.any() else time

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
