"""Rate classes across sites."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.along.exponential import as_chances
from zombi_jax.execution import whole_number
from zombi_jax.inputs import POSITIVE, Rule, common_length, first_breach
from zombi_jax.labels import labelled, vector_in_order
from zombi_jax.sequences.parameters import Parameter, chances, number, vector
from zombi_jax.traced import is_traced

MAX_CATEGORIES = 100
_BELOW_ONE = Rule("at least 0 and below 1", lambda x: (x >= 0) & (x < 1))
_TRACED_SHAPE = Rule("above 0 and at most 1e6", lambda x: (x > 0) & (x <= 1e6))
_NEWTON_STEPS = 10
_SHAPES = 1e-10, 1e14  # beyond them, the rates of gamma classes are those of the limit to 7 digits


def _free_rates(rates: Any, weights: Any) -> dict[str, Parameter]:
    speeds = vector("rates", rates)
    count = whole_number("the number of rates", speeds.values.shape[-1], 1, MAX_CATEGORIES)
    if (table := labelled(rates)) and table.axes[-1]:
        weights = vector_in_order("weights", weights, table.axes[-1])
    shares = vector("weights", np.full(count, 1 / count) if weights is None else weights)
    if shares.values.shape[-1] != count:
        raise ValueError(f"there are {count} rates, but {shares.values.shape[-1]} weights")
    given = {"rates": speeds, "weights": chances("weights", shares)}
    common_length({name: each.values for name, each in given.items() if each.varies})
    if first_breach((speeds.values * shares.values).sum(axis=-1) > 0):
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
        given["gamma_shape"] = number(
            "gamma_shape", gamma_shape, _TRACED_SHAPE if is_traced(gamma_shape) else POSITIVE
        )
        given["rate_categories"] = Parameter(np.array(count), False)
    elif count != 4:
        raise ValueError("rate_categories counts the classes of gamma_shape, which is missing")
    elif rates is not None:
        given = _free_rates(rates, weights)
    elif weights is not None:
        raise ValueError("weights are the chances of the classes in rates, which is missing")
    return given | ({} if invariant is None else {"invariant": number("invariant", invariant, _BELOW_ONE)})


def _traced_quantiles(shape: Array, shares: np.ndarray) -> Array:
    """JAX has no inverse of the gamma law. Its logarithm is concave in log(x), so Newton's method is safe."""
    small = (np.log(shares) + lax.lgamma(shape + 1)) / shape

    def closer(_: Array, log: Array) -> Array:
        below = lax.igamma(*jnp.broadcast_arrays(shape, jnp.exp(log)))
        return log - jnp.log(below / shares) * below / jnp.exp(shape * log - jnp.exp(log) - lax.lgamma(shape))

    first = jnp.maximum(small, jnp.log(jnp.maximum(shape - 3 * jnp.sqrt(shape), 1e-20)))
    return jnp.exp(jnp.where(small < -40, small, lax.fori_loop(0, _NEWTON_STEPS, closer, first)))


def _gamma_means(shape: Any, count: int) -> Any:
    """In proportion to the means of equally likely slices (Yang 1994)."""
    shape, shares = shape.clip(*_SHAPES)[:, None], np.arange(1, count) / count
    if is_traced(shape):
        shape = lax.stop_gradient(shape)
        below = lax.igamma(*jnp.broadcast_arrays(shape + 1, _traced_quantiles(shape, shares)))
        return jnp.diff(below, prepend=0.0, append=1.0)
    from scipy.special import gammainc, gammaincinv

    return np.diff(gammainc(shape + 1, gammaincinv(shape, shares)), prepend=0.0, append=1.0)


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
