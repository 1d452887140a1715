"""The exponential function for scalar loops, where XLA's own has branches and takes twice as long."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.engine.xla import get

_BITS = 7
_STEP = math.log(2) / 2**_BITS
_POWERS = np.exp2(np.arange(2**_BITS) / 2**_BITS).view(np.int64)
_ROUNDER = 1.5 * 2.0**52  # added to a number, it leaves the nearest integer in the low bits


def exp(x: Array) -> Array:
    """For a scalar below 709, to a relative 4e-16 * (1 + |x|). From -709.1 down it is 0."""
    x = jnp.maximum(x, -1023 * math.log(2))
    steps = lax.bitcast_convert_type(x * (1 / _STEP) + _ROUNDER, jnp.int64).astype(jnp.int32)
    power = get(jnp.asarray(_POWERS), steps & 2**_BITS - 1) + (jnp.int64(steps >> _BITS) << 52)
    rest = x - steps * _STEP
    series = 1 + rest * (1 + rest * (1 / 2 + rest * (1 / 6 + rest * (1 / 24 + rest * (1 / 120)))))
    return lax.bitcast_convert_type(power, jnp.float64) * series
