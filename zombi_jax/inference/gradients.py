"""Gradients of a statistic's mean, and the weights that move an ensemble to other rates.

Both follow from the likelihood of each run (Glynn 1990; Plyasunov and Arkin 2007). Statistics are centred and
weights are divided by their sum, so both also hold for runs that were conditioned, as on survival. That takes
out the chance of meeting the condition, which is the same only among runs with the same parameters.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from zombi_jax.columns.scores import Scores
from zombi_jax.errors import described
from zombi_jax.inputs.bounds import FRACTION, NON_NEGATIVE
from zombi_jax.inputs.checks import checked, real_array
from zombi_jax.results.ensemble import Ensemble

_FEWEST_EFFECTIVE = 30  # replicates; with fewer, the effective size is itself too uncertain to trust


class Gradient(NamedTuple):
    """The derivative of a statistic's mean in the logarithm of one rate.

    Attributes:
        value, standard_error: Each has the shape of one replicate's statistic.
    """

    value: Float[np.ndarray, "..."]
    standard_error: Float[np.ndarray, "..."]


def _scores_of(result: Ensemble[Any]) -> Scores:
    if not isinstance(result, Ensemble):
        raise TypeError(
            f"this needs an ensemble that was simulated with scores=True, not {described(result)}"
        )
    scores = result.scores
    if flagged := np.count_nonzero(result.status):
        raise ValueError(
            f"{flagged:,} replicates are flagged, and leaving them out would bias the answer; raise the "
            "limit that they met, or condition on it with result[result.status == 0]"
        )
    if len(result) < 2:
        raise ValueError("this needs at least two replicates")
    return scores


def _statistic(values: ArrayLike, count: int) -> Float[np.ndarray, "replicate ..."]:
    """Check a statistic that has a value, or an array of them, for each of so many replicates."""
    values = np.asarray(values)
    values = real_array("the statistic", values.astype(float) if values.dtype == bool else values)
    if values.shape[:1] != (count,):
        raise ValueError(f"the statistic needs a row for each of {count:,} replicates, not {values.shape}")
    if bad := np.count_nonzero(~np.isfinite(values).reshape(count, -1).all(axis=1)):
        raise ValueError(
            f"the statistic is NaN or infinite in {bad:,} replicates; give it a value there, or condition on "
            "the others by selecting them from both the ensemble and the statistic"
        )
    return values


def _groups(result: Ensemble[Any], new: Iterable[np.ndarray] = ()) -> Int[np.ndarray, " replicate"]:
    """Number the replicates so that those which had the same chance of meeting a condition are alike."""
    groups = np.zeros(len(result), int)
    for values in (*result.parameters.values(), *new) if result.is_conditioned else ():
        for column in values.reshape(len(result), -1).T if values.ndim else ():
            distinct, own = np.unique(column, return_inverse=True)
            groups = np.unique(groups * len(distinct) + own, return_inverse=True)[1]
    sizes = np.bincount(groups)
    # Dividing by a group's sum has a bias of about 1 / size, which must stay below the standard error.
    if len(sizes) > 1 and sizes.min() < (least := max(_FEWEST_EFFECTIVE, len(sizes))):
        raise ValueError(
            "these runs are conditioned, so only those with the same parameters can be compared; each of "
            f"their {len(sizes):,} sets of parameters needs {least:,} replicates, but one has "
            f"{sizes.min():,}. Simulate at a few sets, or without the condition and select rows"
        )
    return groups


def _centred(
    values: Float[np.ndarray, " replicate"], groups: Int[np.ndarray, " replicate"]
) -> Float[np.ndarray, " replicate"]:
    return values - (np.bincount(groups, values) / np.bincount(groups))[groups]


def gradient(result: Ensemble[Any], statistic: ArrayLike) -> dict[str, Gradient]:
    """The derivative of a statistic's mean in the logarithm of each rate, from one ensemble.

    It is the covariance of the statistic with the rate's score, and is unbiased. If the runs were conditioned
    or selected, it is that of the conditional mean. A rate of 0 is left out. If a rate differs between
    replicates, it is the derivative in a factor on all its values.

    Args:
        result: An ensemble that was simulated with `scores=True`.
        statistic: A value for each of its replicates, or an array with a row for each. It may come from a
            later level that ran on these replicates.

    Example:
        >>> from zombi_jax.species import simulate_species_tree
        >>> trees = simulate_species_tree(1.0, until_extant=10, replicates=20_000, seed=1, scores=True)
        >>> print(gradient(trees, trees.age)["birth"].value.round())
        -3.0
    """
    scores, count = _scores_of(result), len(result)
    values = _statistic(statistic, count)
    groups = _groups(result)
    centred, sizes = values.reshape(count, -1).astype(float), np.bincount(groups)[groups]
    centred -= centred.mean(axis=0)
    for column in centred.T if groups.any() else ():
        column[:] = _centred(column, groups)
    squares, integrals, found = centred**2, scores.integrals, {}
    for name, events in scores.counts.items():
        if scores.rates[name].any():
            score = _centred(events - integrals[name], groups) * sizes / (sizes - 1)
            mean = score @ centred / count
            variance = np.maximum(score**2 @ squares / count - mean**2, 0)
            both = mean, np.sqrt(variance / (count - 1))
            found[name] = Gradient(*(each.reshape(values.shape[1:])[()] for each in both))
    return found


@dataclass(frozen=True)
class Reweighted:
    """An ensemble as it would be at other rates.

    Attributes:
        weights: The weight of each replicate. They sum to 1.
        effective_size: How many runs at the new rates the weighted ones are worth: `1 / sum(weights**2)`.
    """

    weights: Float[np.ndarray, " replicate"]
    effective_size: float

    def mean(self, statistic: ArrayLike) -> Float[np.ndarray, "..."]:
        """The mean at the new rates of a statistic that has a row for each replicate."""
        return np.tensordot(self.weights, _statistic(statistic, len(self.weights)), 1)[()]

    def standard_error(self, statistic: ArrayLike) -> Float[np.ndarray, "..."]:
        """The standard error of that mean."""
        deviations = _statistic(statistic, len(self.weights)) - self.mean(statistic)
        return np.sqrt(np.tensordot(self.weights**2, deviations**2, 1))


def _predicted_share(scores: Scores, new: Mapping[str, np.ndarray]) -> float:
    """The effective size as a share of the replicates, if the logarithms of the weights were normal.

    The weights themselves can look even when they have collapsed. Far above the birth rate that was
    simulated, all weight falls on the many trees that died at once, and those that matter were never drawn.
    """
    counts, integrals, logs = scores.counts, scores.integrals, np.zeros(len(scores.table))
    for name, value in new.items():
        old = scores.rates[name]
        logs += (counts[name] - integrals[name]) * (value - old) / np.where(old > 0, old, 1)
    return float(np.exp(-logs.var()))


def reweight(
    result: Ensemble[Any],
    rates: Mapping[str, ArrayLike] | None = None,
    /,
    *,
    least_share: float = 0.01,
    **named: ArrayLike,
) -> Reweighted:
    """Weight the replicates of an ensemble so that they stand for one at nearby rates.

    The more events a run has, the less a rate can move: with 1,000 events, by about 3%.

    Args:
        result: An ensemble that was simulated with `scores=True`.
        rates: New values by name, for names such as "A -> B" that cannot be keywords.
        least_share: The smallest effective size to accept, as a share of the replicates. It must also reach
            30, or half of the replicates if that is less.
        **named: New values as keywords, such as `birth=1.1`.

    Raises:
        ValueError: If the weights have collapsed on a few replicates.
    """
    scores, count = _scores_of(result), len(result)
    if not isinstance(rates, Mapping | None):
        raise TypeError(f"give the new rates by name, as in birth=1.1, not {described(rates)}")
    new = {name: checked(name, value, NON_NEGATIVE) for name, value in {**(rates or {}), **named}.items()}
    for name, value in new.items():
        if value.ndim and len(value) != count:
            raise ValueError(f"{name} has {len(value):,} values, but there are {count:,} replicates")
        if name in scores.rates and ((scores.rates[name] == 0) & (value > 0)).any():
            raise ValueError(f"{name} was 0, so no run has its events; simulate at a value above 0")
    logs, groups = scores.log_likelihood(**new) - scores.log_likelihood(), _groups(result, new.values())
    sizes = np.bincount(groups)
    np.maximum.at(tops := np.full(len(sizes), -np.inf), groups, logs)
    weights, size = np.zeros(count), 0.0
    if np.isfinite(tops).all():
        weights = np.exp(logs - tops[groups])
        weights *= (sizes / count / np.bincount(groups, weights))[groups]
        size = float(1 / (weights @ weights))
    least = max(count * checked("least_share", least_share, FRACTION), min(_FEWEST_EFFECTIVE, count / 2))
    if (worth := min(size, count * _predicted_share(scores, new))) < least * (1 - 1e-9):
        raise ValueError(
            f"the weights have collapsed: the {count:,} replicates are worth {worth:.3g} at these rates, and "
            f"{least:,.0f} are needed; move the rates less, or simulate closer to them"
        )
    return Reweighted(weights, size)
