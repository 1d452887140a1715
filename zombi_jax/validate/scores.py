"""From counts to p-values that are uniform for a correct simulator, and those as the rows of a report.

Each cell holds a martingale: a count, less what was expected of it given everything before. The cells of a
test are uncorrelated, so their normal scores are independent and can be combined exactly.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from zombi_jax.validate.findings import Comparison

LEAST_VARIANCE = 30.0  # of a cell whose score is trusted to be normal
_GUARD_SHARE = 0.05  # of the false alarms go to the cells below that


class Cells(NamedTuple):
    """Counts, with the first three cumulants that the model gives them. The arrays have one shape."""

    observed: np.ndarray
    expected: np.ndarray
    variance: np.ndarray
    third: np.ndarray

    @staticmethod
    def poisson(observed: np.ndarray, expected: np.ndarray) -> "Cells":
        return Cells(observed, expected, expected, expected)

    @staticmethod
    def binomial(observed: np.ndarray, trials: Any, chance: np.ndarray) -> "Cells":
        variance = trials * chance * np.maximum(1 - chance, 1e-12)
        return Cells(observed, trials * chance, variance, variance * (1 - 2 * chance))

    def at(self, *index: Any) -> "Cells":
        return Cells(*(array[index] for array in self))

    def sum(self, axis: int | tuple[int, ...] | None = None) -> "Cells":
        return Cells(*(array.sum(axis) for array in self))

    def pooled(self, sizes: np.ndarray) -> "Cells":
        """Runs of neighbours, whose sizes add up to at least `LEAST_VARIANCE`. There may be none."""
        starts = run_starts(sizes, LEAST_VARIANCE)
        return Cells(*(np.add.reduceat(array, starts) if len(starts) else array[:0] for array in self))

    def scores(self) -> np.ndarray:
        """Standard normal scores: the signed root of the deviance of a Poisson count of the same skewness."""
        residual, variance = self.observed - self.expected, np.maximum(self.variance, 1e-150)
        step = np.maximum(residual * (self.third / variance) / variance, -1)
        step = np.where(np.abs(step) < 1e-5, 1e-5, step)
        return residual / np.sqrt(variance) * np.sqrt(2 * _bennett(step)) / np.abs(step)

    def bounds(self) -> np.ndarray:
        """Upper bounds on the p-values, which hold however small a cell is (Freedman 1975)."""
        variance = np.maximum(self.variance, 1e-150)
        return np.minimum(
            1, 2 * np.exp(-variance * _bennett(np.abs(self.observed - self.expected) / variance))
        )

    def p_values(self) -> np.ndarray:
        """The p-value of each cell alone."""
        return np.where(self.variance >= LEAST_VARIANCE, two_sided(self.scores()), self.bounds())


def _bennett(step: np.ndarray) -> np.ndarray:
    return special.xlog1py(1 + step, step) - step


def run_starts(sizes: np.ndarray, least: float) -> np.ndarray:
    """Where to cut a sequence so that each run has a size of at least `least`."""
    ends, starts, start = np.cumsum(sizes), [], 0
    while start < len(ends) and ends[-1] - (passed := ends[start - 1] if start else 0) >= least:
        starts.append(start)
        start = max(start, int(np.searchsorted(ends, passed + least))) + 1
    return np.array(starts, np.intp)


def two_sided(scores: np.ndarray) -> np.ndarray:
    """The p-values of normal scores."""
    return 2 * special.ndtr(-np.abs(scores))


def without_common_shift(scores: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """One score fewer, independent of each other and of the cells' sum (a Householder reflection)."""
    if len(scores) < 2:
        return scores[:0]
    weights, pivot = np.sqrt(variances / variances.sum()), np.argmax(variances)
    return np.delete(scores - weights * (scores @ weights + scores[pivot]) / (1 + weights[pivot]), pivot)


def contrasts(cells: Cells, sizes: np.ndarray | None = None) -> np.ndarray:
    """Scores of how cells differ. Small ones join their neighbours, by `sizes` or else by variance.

    The order must not depend on the outcome: cells sorted by their exposure would pool the short waits.
    """
    large = cells.pooled(cells.variance if sizes is None else sizes)
    large = large.at(large.variance > 0)
    return without_common_shift(large.scores(), large.variance)


def overall(cells: Cells) -> np.ndarray:
    """The score of the cells' sum, if that is large enough to have one."""
    whole = cells.sum()
    return np.atleast_1d(whole.scores())[: int(whole.variance >= LEAST_VARIANCE)]


def _least_of(p_values: list[float] | np.ndarray) -> float:
    """The p-value of the least of independent ones (Sidak 1967)."""
    return float(-special.expm1(special.xlog1py(len(p_values), -np.min(p_values))))


def _joint(scores: np.ndarray) -> float:
    """One p-value, which sees both a single large score and many slightly large ones."""
    p_values = np.sort(two_sided(scores))
    if len(p_values) == 1 or p_values[0] in (0, 1):
        return float(p_values[0])
    # Given the least p-value, the others are independent and uniform above it.
    others = np.maximum((p_values[1:] - p_values[0]) / (1 - p_values[0]), np.finfo(float).eps * p_values[1:])
    return _least_of(
        [_least_of(p_values), special.chdtrc(len(others), (special.ndtri(others / 2) ** 2).sum())]
    )


def combined(families: list[np.ndarray], *guarded: Cells) -> float:
    """The p-value of independent families of scores, or that of a gross error in any `guarded` cell."""
    joint = [_joint(scores) for scores in families if len(scores)]
    bounds = np.concatenate([np.empty(0), *(cells.bounds()[cells.variance > 0] for cells in guarded)])
    guard = len(bounds) * bounds.min() / _GUARD_SHARE if len(bounds) else 1.0
    return float(min(_least_of(joint) if joint else 1.0, guard))


def evidence(scores: np.ndarray) -> float:
    """How far the sum of squares of some scores is above chance."""
    return float((scores**2).sum() - len(scores))


_MOST_ROWS, _FURTHEST = 300, 20


def compare(cells: Cells, label: Callable[..., str], keep_all: bool = False) -> list[Comparison]:
    """A row for each cell that has data, or the most telling of many. `label` gets the cell's index."""
    flat = Cells(*(np.ravel(array) for array in cells))
    p_values, errors = flat.p_values(), np.sqrt(np.maximum(flat.variance, 0))
    rows = np.flatnonzero((flat.variance > 0) | (flat.observed != flat.expected) | keep_all)
    if len(rows) > _MOST_ROWS and not keep_all:
        precise = np.argsort(-errors, kind="stable")[: _MOST_ROWS - _FURTHEST]
        rows = np.union1d(precise, np.argsort(p_values, kind="stable")[:_FURTHEST])
    with np.errstate(divide="ignore"):
        numbers = np.stack([flat.observed, flat.expected, errors, p_values, 1 / errors], axis=1)
    shape = np.shape(cells.observed)
    return [Comparison(label(*np.unravel_index(row, shape)), *numbers[row].tolist()) for row in rows]


def rule(label: str, broken: float, allowed: float = 0) -> Comparison:
    """A rule that must hold exactly."""
    return Comparison(label, float(broken), 0.0, np.nan, float(broken <= allowed), np.nan)
