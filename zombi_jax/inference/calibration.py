"""Simulation-based calibration: whether true values fall in their posteriors as often as they should."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from zombi_jax.inference.labels import axis_labels, matched
from zombi_jax.inference.posteriors import Neighbours, observed_rows, require_statistics
from zombi_jax.inference.prior import Arrays
from zombi_jax.inference.seeds import seed_from
from zombi_jax.inference.training import TrainingSet
from zombi_jax.inputs.bounds import FRACTION
from zombi_jax.inputs.checks import checked, real_array, resolve_seed, whole_count
from zombi_jax.inputs.labels import Labelled, labelled

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BINS = 10
_LEVELS = 0.5, 0.9
_DEFAULT_TESTS = 1000


def calibration_ranks(truth: ArrayLike, draws: ArrayLike, *, seed: int | None = None) -> np.ndarray:
    """Count how many posterior draws lie below each true value, for simulation-based calibration.

    Args:
        truth: The true values, by replicate and by any further axes, such as one of parameters.
        draws: By replicate, then by L independent draws from its posterior, then by the same further axes. An
            axis that has labels here and in `truth` is matched by them.
        seed: The seed with which ties are broken at random.

    Returns:
        Ranks in the shape of `truth`. If the posteriors are right, they are uniform from 0 to L.
    """
    if labelled(truth) and labelled(draws) and np.ndim(draws) == np.ndim(truth) + 1:
        rows, *further = axis_labels(truth)
        truth, draws = matched("truth", truth, []), matched("draws", draws, [rows, None, *further])
    truth, draws = real_array("truth", truth), real_array("draws", draws)
    if draws.ndim < 2 or draws.shape[:1] + draws.shape[2:] != truth.shape:
        raise ValueError(
            f"draws must have the axes of truth, {truth.shape}, and the draws of each replicate as its "
            f"second, but has the shape {draws.shape}"
        )
    if np.isnan(truth).any() or np.isnan(draws).any():
        raise ValueError("NaN has no rank; give every replicate a posterior, also one that died out")
    below, ties = (draws < truth[:, None]).sum(axis=1), (draws == truth[:, None]).sum(axis=1)
    # The seed is mixed with a word: if it also made the draws, it would give the same numbers again here.
    return below + np.random.default_rng(seed_from("ranks", resolve_seed(seed))).integers(ties + 1)


@dataclass(frozen=True, repr=False, eq=False)
class Calibration:
    """The outcome of `calibrate`.

    Attributes:
        ranks: For each parameter that varies, the share of each test's posterior that lies below the true
            value. They are uniform from 0 to 1 if the posteriors are right. The entries of a parameter that
            is an array have names such as `rates[0]`.
        rows: The position of each test in the set that it came from.
    """

    ranks: Arrays
    rows: np.ndarray

    def coverage(self, level: float = 0.9) -> dict[str, float]:
        """The share of the tests whose central interval holds the true value, for each parameter.

        Args:
            level: The share of the posterior that the interval holds.
        """
        half = checked("level", level, FRACTION).item() / 2
        return {name: float(np.mean(abs(x - 0.5) <= half)) for name, x in self.ranks.items()}

    @property
    def p_values(self) -> dict[str, float]:
        """For each parameter, the chi-square test that its ranks fill ten bins evenly."""
        from scipy.stats import chisquare

        return {
            name: float(chisquare(np.histogram(x, _BINS, (0, 1))[0]).pvalue) for name, x in self.ranks.items()
        }

    def plot(self) -> "Figure":
        """Draw the histogram of the ranks and the coverage at every level, for each parameter."""
        from zombi_jax.inference.plot import plot_calibration

        return plot_calibration(self.ranks, self.p_values, _BINS)

    def __repr__(self) -> str:
        covered, width = {level: self.coverage(level) for level in _LEVELS}, max(map(len, self.ranks))
        lines = [f"Calibration on {len(self.rows):,} tests"]
        for name, p in self.p_values.items():
            shares = ", ".join(f"{covered[x][name]:.1%} in the {x:.0%} interval" for x in _LEVELS)
            lines.append(f"  {name:<{width}}  {shares}, ranks p = {p:.2g}")
        return "\n".join(lines)


def _entries(parameters: Arrays) -> Arrays:
    """A column for each number among the parameters."""
    return {
        name + (str(list(cell)) if cell else ""): values[:, *cell]
        for name, values in parameters.items()
        for cell in np.ndindex(values.shape[1:])
    }


def _check_test_set(training: TrainingSet, tests: TrainingSet, names: Sequence[str]) -> None:
    if missing := [x for x in training.parameters if x not in tests.parameters] + [
        x for x in names if x not in tests.data
    ]:
        raise ValueError(f"the test set has no {missing[0]!r}; make it with the same prior and simulator")
    if tests.seed == training.seed and np.isin(tests.replicate_ids, training.replicate_ids).any():
        raise ValueError("the test set repeats rows of the training set; give it another seed or other ids")


def calibrate(
    training: TrainingSet,
    tests: int | TrainingSet | None = None,
    *,
    statistics: str | Sequence[str] | None = None,
    keep: int | None = None,
    tolerance: float | None = None,
    adjust: bool = False,
    plot: str | PathLike[str] | None = None,
) -> Calibration:
    """Run `rejection` on simulated data whose parameters are known, and rank those in their posteriors.

    Args:
        training: The result of `inference.simulate`.
        tests: How many of its own rows to test, each with the other rows as its training set. The default is
            1,000, or all if it has fewer. Or another result of `inference.simulate`, whose rows are all
            tested. A row that is flagged, or NaN in one of the statistics, is never a test.
        statistics: The names of the statistics to compare. By default all of `training.data`.
        keep, tolerance, adjust: As in `rejection`.
        plot: A file in which to save `Calibration.plot`, such as "calibration.png".
    """
    if not isinstance(training, TrainingSet):
        raise TypeError(f"calibrate takes a result of inference.simulate, not {training!r:.80}")
    names = (
        [statistics]
        if isinstance(statistics, str)
        else list(training.data if statistics is None else statistics)
    )
    require_statistics(training, names)
    varying = [name for name, x in _entries(training.parameters).items() if (x != x[0]).any()]
    if not varying or not names:
        raise ValueError("calibration needs a statistic, and a parameter that varies among the rows")
    neighbours = Neighbours(training, names, keep, tolerance, adjust)
    # The seed is the training set's, so that the same call gives the same ranks.
    random = np.random.default_rng(seed_from("calibration", training.seed))
    if isinstance(tests, TrainingSet):
        _check_test_set(training, tests, names)
        observed = {
            x: Labelled(tests.with_gaps(x), (None, *tests.labels[x]))
            if x in tests.labels
            else tests.with_gaps(x)
            for x in names
        }
        targets, truth, left_out = observed_rows(training, observed), tests.parameters, None
        rows = np.flatnonzero(np.isfinite(targets).all(axis=1))
        targets = targets[rows]
    else:
        usable = len(neighbours.rows)
        count = min(_DEFAULT_TESTS, usable) if tests is None else whole_count("tests", tests, 2**62)
        if count > usable:
            raise ValueError(f"tests is {count:,}, but only {usable:,} rows have all the statistics")
        left_out = np.sort(random.choice(usable, count, replace=False))
        rows, targets, truth = neighbours.rows[left_out], neighbours.statistics[left_out], training.parameters
    if not rows.size:
        raise ValueError("no row has all the statistics; leave out those that are NaN")
    true, ranks = _entries(truth), {name: np.empty(len(rows)) for name in varying}
    for place, posterior in enumerate(neighbours.posteriors(targets, left_out)):
        if not len(posterior.rows):
            raise ValueError(
                f"no row is within the tolerance of test {rows[place]:,}; raise it, or give keep"
            )
        draws = _entries(posterior.parameters)
        for name in varying:
            value = true[name][rows[place]]
            # The true value takes a random place among its ties and within its rank, to make the share
            # uniform.
            below, ties = (draws[name] < value).sum(), (draws[name] == value).sum()
            ranks[name][place] = (below + random.random() * (ties + 1)) / (len(posterior.rows) + 1)
    found = Calibration(ranks, rows)
    if plot is not None:
        from zombi_jax.inference.plot import save

        save(found.plot(), plot)
    return found
