"""Tests the means of quantities that each replicate has, by their spread between replicates."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import numpy as np
from jax import Array

from zombi_jax.engine.devices import on_host
from zombi_jax.validate.findings import Check, Comparison
from zombi_jax.validate.scores import LEAST_VARIANCE, Cells, combined, compare, run_starts

_GROUPS = 16  # the quantities are tested together, in at most this many groups of neighbours
_BATCH = 4096
_SAMPLE = 2**16  # replicates that are kept, to tell skewness
_LEAST_REPLICATES = 200  # that a score must rest on, in effect


@jax.jit
def _moments(batch: Array) -> tuple[Array, Array]:
    return batch.sum(axis=0), batch.T @ batch


@dataclass(frozen=True)
class Spread:
    """Sums over replicates.

    Attributes:
        group: The group of each quantity.
        powers: For each quantity, the sums of its first three powers and the replicates that have any.
        first, second: The sums of the groups' errors, and of their products.
        sample: The groups' errors in the first replicates.
    """

    expected: np.ndarray
    group: np.ndarray
    count: int
    powers: np.ndarray
    first: np.ndarray
    second: np.ndarray
    sample: np.ndarray

    @staticmethod
    def around(expected: np.ndarray) -> "Spread":
        """Empty sums, for quantities with these means."""
        starts = np.arange(len(expected))
        if len(expected) > _GROUPS:
            starts = run_starts(expected, max(expected.sum() / _GROUPS, 1e-300))[:_GROUPS]
        group = np.searchsorted(starts[1:], np.arange(len(expected)), side="right")
        zeros = np.zeros((_GROUPS, _GROUPS))
        return Spread(expected, group, 0, np.zeros((4, len(expected))), zeros[0], zeros, zeros[:0])

    def of(self, count: int, row: np.ndarray, quantity: np.ndarray, value: np.ndarray) -> "Spread":
        """The sums of `count` other replicates, from their values that are not zero."""
        size = len(self.expected)
        powers = np.stack(
            [
                np.bincount(quantity, weights, size)
                for weights in (value, value * value, value * value * value, None)
            ]
        )
        errors: np.ndarray = np.bincount(
            row * _GROUPS + self.group[quantity], value, -(-count // _BATCH) * _BATCH * _GROUPS
        )
        errors = errors.astype(np.float64, copy=False).reshape(-1, _GROUPS)
        errors[:count] -= np.bincount(self.group, self.expected, _GROUPS)
        with on_host():
            moments = [_moments(batch) for batch in errors.reshape(-1, _BATCH, _GROUPS)]
        first, second = (np.sum(each, axis=0) for each in zip(*moments, strict=True))
        return Spread(self.expected, self.group, count, powers, first, second, errors[: min(count, _SAMPLE)])

    def __add__(self, later: "Spread") -> "Spread":
        room = _SAMPLE - len(self.sample)
        return replace(
            self,
            count=self.count + later.count,
            powers=self.powers + later.powers,
            first=self.first + later.first,
            second=self.second + later.second,
            sample=np.concatenate([self.sample, later.sample[:room]]) if room else self.sample,
        )

    def _scores(self) -> np.ndarray:
        """Uncorrelated scores. Each is that of one group, less what the earlier ones predict of it."""
        count, mean = self.count, self.first / self.count
        covariance, sample = (
            self.second / count - np.outer(mean, mean),
            self.sample - self.sample.mean(axis=0),
        )
        scale = np.diag(self.second) / count + 1e-4 * np.bincount(self.group, self.expected, _GROUPS) ** 2
        directions, scores = np.zeros((0, _GROUPS)), []
        for group in np.argsort(-scale, kind="stable"):
            direction = np.eye(_GROUPS)[group] - directions.T @ (directions @ covariance[group])
            # A group that the others determine, as the last does when times sum to the whole, adds nothing.
            if not (variance := direction @ covariance @ direction) > 1e-8 * scale[group] > 0:
                continue
            direction /= np.sqrt(variance)
            squares = (values := sample @ direction) ** 2
            if squares.mean() < 0.5 or count * squares.mean() ** 2 < _LEAST_REPLICATES * (squares**2).mean():
                continue
            # This removes the skewness of a t statistic (Hall 1992).
            t, skew = direction @ mean, (squares * values).mean() / squares.mean() ** 1.5
            scores.append(
                np.sqrt(count - 1) * (t + skew * t**2 / 3 + skew**2 * t**3 / 27 + skew / (6 * count))
            )
            directions = np.vstack([directions, direction])
        return np.array(scores)

    def _cells(self, variance: np.ndarray, known: np.ndarray) -> Cells:
        """The quantities as counts, whose variance is the number of replicates that should be behind them."""
        count, (mean, square, cube, _) = self.count, self.powers / self.count
        unit = np.sqrt(np.where(known, variance * count / np.maximum(self.powers[3], 1), np.inf))
        third = count * (cube - 3 * mean * square + 2 * mean**3) / unit**3
        # A rare quantity that comes out low also comes out with a low spread.
        ratio = np.where(known, self.expected.clip(1e-12 * mean) / np.where(known, mean, 1), 0)
        return Cells(count * mean / unit, count * self.expected / unit, self.powers[3] * ratio, third * ratio)

    def check(self, label: Callable[[int], str], applies: bool) -> Check:
        """The test of all the means."""
        count, scores = self.count, self._scores()
        mean, square = self.powers[:2] / count
        variance = np.maximum(square - mean**2, 0)
        known = (variance > 1e-12 * square) & (self.powers[3] >= LEAST_VARIANCE)
        cells, largest = self._cells(variance, known), np.argsort(-self.expected * known, kind="stable")
        rows = []
        for row in compare(cells.at(largest), str, keep_all=not known.any() and 0 < len(known) <= _GROUPS):
            index = largest[int(row.label)]
            error, expected = float(np.sqrt(variance[index] / count)), float(self.expected[index])
            precision = error / expected if len(scores) and expected and known[index] else np.inf
            rows.append(
                row._replace(
                    label=label(index),
                    observed=float(mean[index]),
                    expected=expected,
                    standard_error=error,
                    precision=precision,
                )
            )
        # If all replicates do the same, as on a one-way path to absorption, no more of them would tell more.
        # But a faulty simulator may also do the same each time, so it must be what nearly all should do.
        is_usual = count * np.abs(mean - self.expected).sum() < LEAST_VARIANCE * mean.max(initial=0)
        is_alike = count >= _LEAST_REPLICATES and not (variance > 1e-12 * square).any()
        applies = applies and not (is_usual and is_alike and not len(scores))
        total = Comparison("all", float(mean.sum()), float(self.expected.sum()), np.nan, 1.0, np.inf)
        return Check(
            combined([scores]), rows[:_GROUPS] or [total], rows[_GROUPS:], max(1, len(scores)), applies
        )
