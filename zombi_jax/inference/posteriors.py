"""Rejection ABC, and the ranks that test whether any posterior is calibrated."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from zombi_jax.convert.summaries import to_matrix
from zombi_jax.inference.prior import Arrays
from zombi_jax.inference.seeds import seed_from
from zombi_jax.inference.training import TrainingSet
from zombi_jax.inputs.bounds import NON_NEGATIVE
from zombi_jax.inputs.checks import checked, real_array, resolve_seed, whole_count
from zombi_jax.inputs.labels import as_dict, labelled, vector_in_order


class Posterior(NamedTuple):
    """The closest `rows` of a training set, in its order, and the conditioning that it had."""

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


def _distances(training: TrainingSet, observed: Mapping[str, Any]) -> np.ndarray:
    squares = np.zeros(len(training))
    for name, given in observed.items():
        if name not in training.data:
            raise ValueError(f"the training set has no {name!r}; it has {', '.join(training.data)}")
        values, row = training.with_gaps(name), np.asarray(given, float)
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
    observed: Mapping[str, Any],
    *,
    keep: int | None = None,
    tolerance: float | None = None,
) -> Posterior:
    """The parameters of the rows that are closest to the data, in the statistics that `observed` has.

    Distance is Euclidean, with each column divided by its median absolute deviation. A row that is flagged,
    or NaN in one of those statistics, is never close.

    Args:
        keep: How many rows, and any more that tie with the last.
        tolerance: Or the greatest distance. 0 asks for an exact match.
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


def calibration_ranks(truth: Any, draws: Any, *, seed: int | None = None) -> np.ndarray:
    """How many posterior draws lie below each true value, with ties broken at random.

    Args:
        truth: Replicates, and any further axes, such as one of parameters.
        draws: Replicates, L independent draws from the posterior of each, and the same further axes.

    Returns:
        Ranks in the shape of `truth`. If the posteriors are right, they are uniform from 0 to L.
    """
    if (table := labelled(truth)) and table.ndim > 1 and table.axes[-1]:
        draws = vector_in_order("draws", draws, table.axes[-1])
    truth, draws = real_array("truth", truth), real_array("draws", draws)
    if draws.ndim < 2 or draws.shape[:1] + draws.shape[2:] != truth.shape:
        raise ValueError(
            f"draws must have the axes of truth, {truth.shape}, and the draws of each replicate as its "
            f"second, but has the shape {draws.shape}"
        )
    if np.isnan(truth).any() or np.isnan(draws).any():
        raise ValueError("NaN has no rank; give every replicate a posterior, also one that died out")
    below, ties = (draws < truth[:, None]).sum(axis=1), (draws == truth[:, None]).sum(axis=1)
    # Mixed with a label, or the seed that made the draws would give the same numbers again here.
    return below + np.random.default_rng(seed_from("ranks", resolve_seed(seed))).integers(ties + 1)
