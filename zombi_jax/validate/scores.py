"""The statistics of the checks: from counts to normal scores, to p-values, and to the rows of a report.

A cell is one count, such as the events of one channel in one state. Its residual is that count less what was
expected of it, step by step, given everything before. So the residual is a martingale, with mean zero however
the run was stopped. The cells of one test are uncorrelated, so their normal scores are independent, and can
be combined into a p-value that is uniform for a correct simulator.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from zombi_jax.validate.findings import Comparison

LEAST_VARIANCE = 30.0  # the least that a cell must have for its score to be trusted as normal
_GUARD_SHARE = 0.05  # the share of a check's false alarms that is allowed for gross errors in single cells
_MOST_ROWS = 300  # comparisons that are listed for one array of cells
_FURTHEST = 20  # how many of those are chosen for their low p-values, and not for their precision


class Cells(NamedTuple):
    """Observed counts, each with the mean, variance and third cumulant that the model gives it.

    The four arrays have the same shape, which may be any.
    """

    observed: np.ndarray
    expected: np.ndarray
    variance: np.ndarray
    third: np.ndarray

    @staticmethod
    def poisson(observed: np.ndarray, expected: np.ndarray) -> "Cells":
        """Counts that should be Poisson with the means `expected`."""
        return Cells(observed, expected, expected, expected)

    @staticmethod
    def binomial(observed: np.ndarray, trials: int | np.ndarray, chance: np.ndarray) -> "Cells":
        """Counts that should be binomial, of so many `trials` that each succeed with this `chance`."""
        variance = trials * chance * np.maximum(1 - chance, 1e-12)
        return Cells(observed, trials * chance, variance, variance * (1 - 2 * chance))

    def at(self, *index: int | slice | np.ndarray | None) -> "Cells":
        """The cells that a NumPy index selects."""
        return Cells(*(array[index] for array in self))

    def sum(self, axis: int | tuple[int, ...] | None = None) -> "Cells":
        """The cells added up along some axes, or along all."""
        return Cells(*(array.sum(axis) for array in self))

    def pooled(self, sizes: np.ndarray) -> "Cells":
        """Merge neighbouring cells until the `sizes` of each pool reach `LEAST_VARIANCE`.

        If all of them together do not, there is no pool.
        """
        starts = run_starts(sizes, LEAST_VARIANCE)
        return Cells(*(np.add.reduceat(array, starts) if len(starts) else array[:0] for array in self))

    def scores(self) -> np.ndarray:
        """A standard normal score for each cell, with its skewness allowed for.

        It is the signed root of the deviance of a Poisson count that has the same skewness.
        """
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
        """The p-value of each cell alone: from its score if it is large enough, and otherwise a bound."""
        return np.where(self.variance >= LEAST_VARIANCE, two_sided(self.scores()), self.bounds())


def _bennett(step: np.ndarray) -> np.ndarray:
    """Bennett's function, (1 + x) log(1 + x) - x, which gives both the Poisson deviance and the bound."""
    return special.xlog1py(1 + step, step) - step


def run_starts(sizes: np.ndarray, least: float) -> np.ndarray:
    """The first index of each run, when a sequence is cut into runs whose `sizes` sum to at least `least`."""
    ends, starts, start = np.cumsum(sizes), [], 0
    while start < len(ends) and ends[-1] - (passed := ends[start - 1] if start else 0) >= least:
        starts.append(start)
        start = max(start, int(np.searchsorted(ends, passed + least))) + 1
    return np.array(starts, np.intp)


def two_sided(scores: np.ndarray) -> np.ndarray:
    """The two-sided p-values of standard normal scores."""
    return 2 * special.ndtr(-np.abs(scores))


def without_common_shift(
    scores: Float[np.ndarray, " cell"], variances: Float[np.ndarray, " cell"]
) -> Float[np.ndarray, " cell-1"]:
    """Remove from some cells' scores what an error common to all the cells would put there.

    A Householder reflection leaves one score fewer. They are independent of each other and of the cells' sum.
    """
    if len(scores) < 2:
        return scores[:0]
    weights, pivot = np.sqrt(variances / variances.sum()), np.argmax(variances)
    return np.delete(scores - weights * (scores @ weights + scores[pivot]) / (1 + weights[pivot]), pivot)


def contrasts(cells: Cells, sizes: np.ndarray | None = None) -> np.ndarray:
    """Independent scores that test whether cells differ from each other, whatever their overall error.

    Small cells are first pooled with their neighbours, by `sizes` or else by their variance. The order of the
    cells must not depend on the outcome: cells that were sorted by their exposure would pool the short waits.
    """
    large = cells.pooled(cells.variance if sizes is None else sizes)
    large = large.at(large.variance > 0)
    return without_common_shift(large.scores(), large.variance)


def overall(cells: Cells) -> np.ndarray:
    """An array with the score of the cells' sum, or an empty one if that sum is too small to have a score."""
    whole = cells.sum()
    return np.atleast_1d(whole.scores())[: int(whole.variance >= LEAST_VARIANCE)]


def _least_of(p_values: list[float] | np.ndarray) -> float:
    """The p-value of the smallest of some independent p-values (Sidak 1967)."""
    return float(-special.expm1(special.xlog1py(len(p_values), -np.min(p_values))))


def _joint(scores: np.ndarray) -> float:
    """One p-value for independent scores, which responds both to one large score and to many fairly large."""
    p_values = np.sort(two_sided(scores))
    if len(p_values) == 1 or p_values[0] in (0, 1):
        return float(p_values[0])
    # Given the least p-value, the others are independent and uniform above it.
    others = np.maximum((p_values[1:] - p_values[0]) / (1 - p_values[0]), np.finfo(float).eps * p_values[1:])
    return _least_of(
        [_least_of(p_values), special.chdtrc(len(others), (special.ndtri(others / 2) ** 2).sum())]
    )


def combined(families: list[np.ndarray], *guarded: Cells) -> float:
    """One p-value for a check, from independent families of scores that each get an equal weight.

    A cell that is too small for a score can still be grossly wrong. So each cell in `guarded` is also tested
    alone, by its bound.
    """
    joint = [_joint(scores) for scores in families if len(scores)]
    bounds = np.concatenate([np.empty(0), *(cells.bounds()[cells.variance > 0] for cells in guarded)])
    guard = len(bounds) * bounds.min() / _GUARD_SHARE if len(bounds) else 1.0
    return float(min(_least_of(joint) if joint else 1.0, guard))


def evidence(scores: np.ndarray) -> float:
    """By how much the sum of squares of some scores exceeds its expected value."""
    return float((scores**2).sum() - len(scores))


def compare(cells: Cells, label: Callable[..., str], keep_all: bool = False) -> list[Comparison]:
    """The cells as rows of a report. Of very many, only the most precise and the most deviant are listed.

    `label` gets a cell's index along each axis, and names it. With `keep_all` every cell is listed, even one
    that has no data.
    """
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
    """The row of a report for a rule that must hold exactly. It fails if `broken` is above `allowed`."""
    return Comparison(label, float(broken), 0.0, np.nan, float(broken <= allowed), np.nan)
