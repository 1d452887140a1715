"""Rate classes across sites."""

from typing import Any

import numpy as np

from zombi_jax.along.exponential import as_chances
from zombi_jax.execution import whole_number
from zombi_jax.inputs import POSITIVE, Rule, common_length
from zombi_jax.sequences.parameters import Parameter, chances, number, vector

MAX_CATEGORIES = 100
_BELOW_ONE = Rule("at least 0 and below 1", lambda x: (x >= 0) & (x < 1))
_SHAPES = 1e-10, 1e14  # beyond them, the rates of gamma classes are those of the limit to 7 digits


def _free_rates(rates: Any, weights: Any) -> dict[str, Parameter]:
    speeds = vector("rates", rates)
    count = whole_number("the number of rates", speeds.values.shape[-1], 1, MAX_CATEGORIES)
    shares = vector("weights", np.full(count, 1 / count) if weights is None else weights)
    if shares.values.shape[-1] != count:
        raise ValueError(f"there are {count} rates, but {shares.values.shape[-1]} weights")
    given = {"rates": speeds, "weights": chances("weights", shares)}
    common_length({name: each.values for name, each in given.items() if each.varies})
    if not (speeds.values * shares.values).sum(axis=-1).all():
        raise ValueError("some class must have both a rate and a weight above 0")
    return given


def site_parameters(
    gamma_shape: Any, invariant: Any, rate_categories: int, rates: Any, weights: Any
) -> dict[str, Parameter]:
    """The arguments of `across_sites` that are in use."""
    count = whole_number("rate_categories", rate_categories, 1, MAX_CATEGORIES)
    given = {}
    if gamma_shape is not None:
        if rates is not None or weights is not None:
            raise ValueError("rates and weights take the place of gamma_shape; give one or the other")
        given["gamma_shape"] = number("gamma_shape", gamma_shape, POSITIVE)
        given["rate_categories"] = Parameter(np.array(count), False)
    elif count != 4:
        raise ValueError("rate_categories counts the classes of gamma_shape, which is missing")
    elif rates is not None:
        given = _free_rates(rates, weights)
    elif weights is not None:
        raise ValueError("weights are the chances of the classes in rates, which is missing")
    return given | ({} if invariant is None else {"invariant": number("invariant", invariant, _BELOW_ONE)})


def _gamma_means(shape: np.ndarray, count: int) -> np.ndarray:
    """In proportion to the means of equally likely slices (Yang 1994)."""
    from scipy.special import gammainc, gammaincinv

    shape = shape.clip(*_SHAPES)[:, None]
    return np.diff(gammainc(shape + 1, gammaincinv(shape, np.arange(count + 1) / count)))


def rate_classes(
    gamma_shape: Any = None,
    rate_categories: Any = None,
    rates: Any = None,
    weights: Any = None,
    invariant: Any = None,
) -> tuple[Any, Any]:
    """The rate and the chance of each class. All have a row for each replicate, or one for all."""
    if gamma_shape is not None:
        rates = _gamma_means(gamma_shape, int(rate_categories[0]))
    rates = np.ones((1, 1)) if rates is None else rates
    weights = as_chances(np.ones((1, rates.shape[1]))) if weights is None else weights
    if invariant is not None:
        shifted, is_first = np.arange(-1, rates.shape[1]), np.arange(rates.shape[1] + 1) == 0
        rates = rates[:, shifted] * ~is_first
        weights = weights[:, shifted] * ~is_first * (1 - invariant[:, None]) + is_first * invariant[:, None]
    return rates / (rates * weights).sum(axis=1, keepdims=True), weights
