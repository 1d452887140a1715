"""Tests the means of quantities that each replicate has, such as its time in each state.

Their exact means are known but their variances are not, so the test uses the covariance between replicates.
The quantities are merged into a few groups of neighbours, and a group's error is its sum in one replicate
less the exact mean of that sum.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from zombi_jax.columns.operations import sums_by
from zombi_jax.columns.ragged import Table
from zombi_jax.engine.devices import on_host
from zombi_jax.inputs.traced import in_jax
from zombi_jax.validate.findings import Check, Comparison
from zombi_jax.validate.scores import LEAST_VARIANCE, Cells, combined, compare, run_starts

_GROUPS = 16  # the quantities are tested together, in at most this many groups of neighbours
_BATCH = 4096  # replicates in one compiled product, so that only one shape is compiled
_SAMPLE = 2**16  # replicates whose errors are kept, to estimate the skewness
_LEAST_REPLICATES = 200  # the effective sample size that a score needs


@jax.jit
def _moments(
    batch: Float[Array, "replicate group"],
) -> tuple[Float[Array, " group"], Float[Array, "group group"]]:
    return batch.sum(axis=0), batch.T @ batch


def _powers_and_errors(
    offsets: np.ndarray,
    value: np.ndarray,
    quantity: np.ndarray,
    group: np.ndarray,
    means: np.ndarray,
    count: int,
) -> tuple[Float[np.ndarray, "4 quantity"], Float[np.ndarray, "replicate group"]]:
    """The `powers` of `Moments`, and the errors of the groups, padded with zeros to whole batches.

    `group` has a further entry, for the values that are left out. `means` has the exact mean of each group.
    """
    table, size = Table(offsets, {}, len(value)), len(group) - 1
    xp, quantity, rows = table.xp, table.masked(quantity, size), -(-(len(offsets) - 1) // _BATCH) * _BATCH
    weights = value, value * value, value * value * value, None
    powers = xp.stack([sums_by(quantity, size + 1, each)[:size] for each in weights])
    sums = sums_by(table.rows * _GROUPS + group[quantity], rows * _GROUPS, value * (quantity < size))
    return powers, sums.reshape(-1, _GROUPS) - (xp.arange(rows) < count)[:, None] * means


_powers_and_errors_on_device = jax.jit(_powers_and_errors)


@dataclass(frozen=True)
class Moments:
    """The sums over some replicates that the test needs. They add up over chunks.

    Attributes:
        expected: The exact mean of each quantity.
        group: The group of each quantity.
        count: The number of replicates.
        powers: Four rows: the sums of each quantity's first, second and third powers, and the number of
            replicates in which it is not zero.
        first: The sum of each group's errors.
        second: The sums of the products of each two groups' errors.
        sample: The groups' errors in the first replicates.
    """

    expected: Float[np.ndarray, " quantity"]
    group: Int[np.ndarray, " quantity"]
    count: int
    powers: Float[np.ndarray, "4 quantity"]
    first: Float[np.ndarray, " group"]
    second: Float[np.ndarray, "group group"]
    sample: Float[np.ndarray, "replicate group"]

    @staticmethod
    def around(expected: np.ndarray) -> "Moments":
        """The sums of no replicates, for quantities that have these exact means."""
        starts = np.arange(len(expected))
        if len(expected) > _GROUPS:
            starts = run_starts(expected, max(expected.sum() / _GROUPS, 1e-300))[:_GROUPS]
        group = np.searchsorted(starts[1:], np.arange(len(expected)), side="right")
        zeros = np.zeros((_GROUPS, _GROUPS))
        return Moments(expected, group, 0, np.zeros((4, len(expected))), zeros[0], zeros, zeros[:0])

    def of(self, count: int, values: Table, quantity: Int[np.ndarray, " entry"]) -> "Moments":
        """The sums of `count` other replicates, for the same quantities.

        Args:
            values: For each replicate, its values that are not zero, in the column `sum`. It may be in JAX.
            quantity: The quantity of each value. One past the last leaves the value out.
        """
        means = np.bincount(self.group, self.expected, _GROUPS)
        arrays = values.offsets, values["sum"], quantity, np.append(self.group, 0), means, count
        if in_jax(quantity):
            powers, errors = _powers_and_errors_on_device(*arrays)
            moments = [_moments(errors)]
        else:
            powers, errors = _powers_and_errors(*arrays)
            with on_host():
                moments = [_moments(batch) for batch in errors.reshape(-1, _BATCH, _GROUPS)]
        first, second = (np.sum(each, axis=0) for each in zip(*moments, strict=True))
        return Moments(
            self.expected,
            self.group,
            count,
            np.asarray(powers),
            first,
            second,
            np.asarray(errors[:_SAMPLE])[:count],
        )

    def __add__(self, later: "Moments") -> "Moments":
        wanted = _SAMPLE - len(self.sample)
        return replace(
            self,
            count=self.count + later.count,
            powers=self.powers + later.powers,
            first=self.first + later.first,
            second=self.second + later.second,
            sample=np.concatenate([self.sample, later.sample[:wanted]]) if wanted else self.sample,
        )

    def _scores(self) -> np.ndarray:
        """Uncorrelated normal scores: that of each group's mean error, less what earlier groups predict."""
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
        """The quantities rescaled as counts, for the rows of the report.

        The variance of each is the number of replicates in which it should be other than zero. `known` marks
        those that have enough such replicates for their `variance` to be trusted.
        """
        count, (mean, square, cube, _) = self.count, self.powers / self.count
        unit = np.sqrt(np.where(known, variance * count / np.maximum(self.powers[3], 1), np.inf))
        third = count * (cube - 3 * mean * square + 2 * mean**3) / unit**3
        # A rare quantity that comes out low also comes out with a low variance, which this corrects.
        ratio = np.where(known, self.expected.clip(1e-12 * mean) / np.where(known, mean, 1), 0)
        return Cells(count * mean / unit, count * self.expected / unit, self.powers[3] * ratio, third * ratio)

    def check(self, label: Callable[[int], str], applies: bool) -> Check:
        """Test all the means at once. `label` names a quantity, and `applies` is False if none can vary."""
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
        # But a faulty simulator may also do the same each time, so what they did must be the usual path.
        is_usual = count * np.abs(mean - self.expected).sum() < LEAST_VARIANCE * mean.max(initial=0)
        is_alike = count >= _LEAST_REPLICATES and not (variance > 1e-12 * square).any()
        applies = applies and not (is_usual and is_alike and not len(scores))
        total = Comparison("all", float(mean.sum()), float(self.expected.sum()), np.nan, 1.0, np.inf)
        return Check(
            combined([scores]), rows[:_GROUPS] or [total], rows[_GROUPS:], max(1, len(scores)), applies
        )
