"""Brownian motion as a pure function of a key and a time, so that it can be read anywhere and in any order.

It is the Lévy-Ciesielski sum. The unit interval is halved again and again, and each interval adds a tent of
normal height, which the key and the interval's number select. A reading adds the one tent of each level that
covers it, and no term depends on another.

After `LEVELS` halvings, one more term has all the variance that is left. So every reading has its exact law,
and so has every set of readings of which no two share one of the smallest intervals.
"""

import math
from collections.abc import Callable
from functools import cache
from statistics import NormalDist

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, UInt64

from zombi_jax.engine.aliases import FloatScalar, IntScalar
from zombi_jax.engine.elementary import exp
from zombi_jax.engine.random import word_at
from zombi_jax.engine.xla import for_gpu, get, trip_count

# Readings in one of the smallest intervals change the variance of a path's integral by a share 4**-LEVELS.
LEVELS = 26
_PART_BITS, _DEGREE = 4, 6  # each octave of the normal quantile has 2**4 polynomials, good to 1e-13
_CELL = math.log(16)  # the length of a cell of `scaled_motion`, on the logarithmic scale
_MEMORY = 26  # after so many cells, a value has a weight of 2**-52

_Key = UInt64[Array, ""]
# From the number of a term, or from an array of those, to the index of its normal draw and its weight.
_Term = Callable[[Int[Array, "*term"]], tuple[Int[Array, "*term"], Float[Array, "*term"]]]


@cache
def _quantile_table() -> Float[np.ndarray, "part power"]:
    """Polynomials for the normal quantile of `size / 2**64`, by the leading bits of the float `size`."""
    points = (1 - np.cos(np.pi * (np.arange(_DEGREE + 1) + 0.5) / (_DEGREE + 1))) / 2
    octave, part = np.divmod(np.arange((63 << _PART_BITS) + 1)[:, None], 2**_PART_BITS)
    quantiles = np.vectorize(NormalDist().inv_cdf)(np.ldexp(1 + (part + points) / 2**_PART_BITS, octave - 64))
    return np.linalg.solve(np.vander(points), quantiles.T).T.copy()


def normal_at(key: _Key, index: Int[Array, "*term"]) -> Float[Array, "*term"]:
    """The standard normal draw at an index of a key. Only `for_gpu` can the index be an array."""
    word = lax.bitcast_convert_type(word_at(key, index) | 1, jnp.int64)
    size = abs(word.astype(jnp.float64))
    if for_gpu.value:
        # The inverse of `erf` loses the digits of a small share, but only beyond 6 standard deviations.
        value = math.sqrt(2) * lax.erf_inv(jnp.maximum(size * 2.0**-63 - 1, 2.0**-53 - 1))
    else:
        bits, low = lax.bitcast_convert_type(size, jnp.int64), 52 - _PART_BITS
        place, table = (bits & 2**low - 1) * 2.0**-low, jnp.asarray(_quantile_table())
        value, *coefficients = get(table, (bits >> low) - (1023 << _PART_BITS))
        for each in coefficients:
            value = value * place + each
    return jnp.where(word < 0, value, -value)


def _normal_sum(key: _Key, term: _Term, count: IntScalar | int, most: int) -> FloatScalar:
    """The sum of the first `count` terms. Any later ones, up to `most`, must have the weight 0."""

    def weighted(number: Array) -> Array:
        index, weight = term(number)
        return weight * normal_at(key, index)

    if for_gpu.value:
        return weighted(jnp.arange(most)).sum()
    turns = count if isinstance(count, int) else trip_count(count, most)
    return lax.fori_loop(0, turns, lambda number, total: total + weighted(number), jnp.float64(0))


def _power_of_two(exponent: Int[Array, "*term"]) -> Float[Array, "*term"]:
    return lax.bitcast_convert_type(1023 + jnp.int64(exponent) << 52, jnp.float64)


def bridge(key: _Key, share: FloatScalar) -> FloatScalar:
    """The standard Brownian bridge of a key, at a time from 0 to 1."""
    place = (share * 2.0**62).astype(jnp.int64)

    def tent(level: Array) -> tuple[Array, Array]:
        # As a signed number, what the shift leaves is the distance to the nearer end of the interval.
        distance = abs((place << level + 2).astype(jnp.float64))
        scale = _power_of_two(-64 - (level >> 1)) * jnp.where(level & 1, math.sqrt(0.5), 1)
        return (2**62 | place) >> 62 - level, distance * scale

    index, height = tent(jnp.int64(LEVELS))
    rest = jnp.sqrt(height * (2.0 ** (-LEVELS / 2) - height)) * normal_at(key, index)
    return _normal_sum(key, tent, LEVELS, LEVELS) + rest


def scaled_motion(key: _Key, last: FloatScalar, depth: FloatScalar) -> FloatScalar:
    """`W(u) / sqrt(u)` at `u = exp(-depth)`, for the Brownian motion `W` of a key that has `W(1) = last`.

    Under a strong pull, most of a branch lies at times `u` that no halving would reach. So time is first cut
    into cells that end at 1, 1/16, 1/256 and so on. The scaled values there are a chain in which each is a
    quarter of the one before plus a normal draw, and each cell has a bridge of its own.
    """
    cell = jnp.minimum(depth * (1 / _CELL), 2.0**52).astype(jnp.int64)
    time, fresh = exp(jnp.clip(cell * _CELL - depth, -_CELL, 0)), math.sqrt(15 / 16)

    def earlier(back: Array) -> tuple[Array, Array]:
        return 2 * (cell - 1 - back), jnp.where(back < cell, _power_of_two(-2 * back), 0)

    upper = fresh * _normal_sum(key, earlier, jnp.minimum(cell, _MEMORY), _MEMORY)
    upper += last * _power_of_two(-2 * jnp.minimum(cell, 500))
    lower = (upper / 4 + fresh * normal_at(key, 2 * cell)) / 4
    share = jnp.clip((16 * time - 1) / 15, 0, 1)
    between = lower + share * (upper - lower) + fresh * bridge(word_at(key, 2 * cell + 1), share)
    return between * lax.rsqrt(time)
