"""Approximate Bayesian computation (ABC) by rejection, and ranks that test a posterior's calibration."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from zombi_jax.convert.summaries import to_matrix
from zombi_jax.inference.labels import axis_labels, comparable, matched
from zombi_jax.inference.prior import Arrays
from zombi_jax.inference.seeds import seed_from
from zombi_jax.inference.training import TrainingSet
from zombi_jax.inputs.bounds import NON_NEGATIVE
from zombi_jax.inputs.checks import checked, real_array, resolve_seed, whole_count
from zombi_jax.inputs.labels import as_dict, labelled


class Posterior(NamedTuple):
    """A sample from an approximate posterior: the rows of a training set that are closest to the data.

    Attributes:
        parameters: The values of each parameter in those rows, by name.
        rows: Their positions in the training set, in rising order.
        distances: The distance of each from the observed statistics.
        condition: How the training set was conditioned, which decides what posterior this is.
    """

    parameters: Arrays
    rows: np.ndarray
    distances: np.ndarray
    condition: str | None


def _scale(values: np.ndarray) -> float:
    """The median absolute deviation, or where that is 0, as for a rare count, the standard deviation."""
    values = values[np.isfinite(values)]
    if not values.size:
        return 1.0
    return float(np.median(abs(values - np.median(values))) or values.std() or 1.0)


def _distances(training: TrainingSet, observed: Mapping[str, ArrayLike]) -> np.ndarray:
    """The scaled Euclidean distance of each row from the observed statistics.

    It is NaN if the row lacks one.
    """
    squares = np.zeros(len(training))
    for name, given in observed.items():
        if name not in training.data:
            raise ValueError(f"the training set has no {name!r}; it has {', '.join(training.data)}")
        values = training.with_gaps(name)
        known = training.labels.get(name) or [None] * (values.ndim - 1)
        row = comparable(f"the observed {name}", given, known).astype(float)
        if row.shape not in (values.shape[1:], (1, *values.shape[1:])):
            raise ValueError(
                f"the observed {name} must be one row of shape {values.shape[1:]}, not {row.shape}"
            )
        target = to_matrix({name: row.reshape(1, *values.shape[1:])}).values[0]
        if not np.isfinite(target).all():
            raise ValueError(f"the observed {name} is NaN or infinite, so nothing is close; leave it out")
        for column, value in zip(to_matrix({name: values}).values.T, target, strict=True):
            squares += ((column - value) / _scale(column)) ** 2
    return np.sqrt(squares)


def rejection(
    training: TrainingSet,
    observed: Mapping[str, ArrayLike],
    *,
    keep: int | None = None,
    tolerance: float | None = None,
) -> Posterior:
    """Approximate the posterior by the rows of a training set that are closest to the observed statistics.

    The distance is Euclidean, with each column divided by its median absolute deviation. A row that is
    flagged, or NaN in one of the statistics, is never close. Give either `keep` or `tolerance`.

    Args:
        training: The result of `inference.simulate`.
        observed: The statistics to compare, by name, each as one row. The labels of a pandas or xarray object
            are matched to those that the simulator gave, and refused if it gave none.
        keep: How many rows to keep. Rows that tie with the last are kept too.
        tolerance: The greatest distance to keep. 0 asks for an exact match.
    """
    observed = as_dict(observed)
    if not isinstance(training, TrainingSet) or not isinstance(observed, Mapping) or not observed:
        raise TypeError("rejection takes a result of inference.simulate, and a dict of observed statistics")
    if (keep is None) == (tolerance is None):
        raise ValueError("give either keep or tolerance")
    if tolerance is not None and np.ndim(tolerance):
        raise ValueError("tolerance must be one number, since the statistics share one distance")
    distances = _distances(training, observed)
    if keep is None:
        limit = checked("tolerance", tolerance, NON_NEGATIVE).item()
    elif (keep := whole_count("keep", keep, 2**62)) > (usable := np.isfinite(distances).sum()):
        raise ValueError(f"keep is {keep:,}, but only {usable:,} rows have all the observed statistics")
    else:
        limit = np.partition(distances, keep - 1)[keep - 1]
    rows = np.flatnonzero(distances <= limit)
    parameters = {name: values[rows] for name, values in training.parameters.items()}
    return Posterior(parameters, rows, distances[rows], training.condition)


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
