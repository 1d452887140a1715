"""The logarithm for scalar loops, where a call to the library's makes XLA put all its registers away."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.engine.xla import get

_BITS = 7
_LOW = 52 - _BITS
_TOPS = (1 + np.arange(1, 2**_BITS + 1) / 2**_BITS) / 2  # the upper ends of equal parts of 1/2 to 1


def minus_log(share: Array) -> Array:
    """For a scalar from 1e-300 up to but without 1, to a relative 4e-16. No term is negative."""
    bits = lax.bitcast_convert_type(share, jnp.int64)
    part = bits >> _LOW & 2**_BITS - 1
    gap = (2**_LOW - (bits & 2**_LOW - 1)) * get(jnp.asarray(2.0**-53 / _TOPS), part)
    square = gap * gap
    higher = 1 / 4 + gap * (1 / 5) + square * (1 / 6 + gap * (1 / 7))
    series = gap + square * (1 / 2 + gap * (1 / 3) + square * higher)
    return (1022 - (bits >> 52)) * math.log(2) + get(jnp.asarray(-np.log(_TOPS)), part) + series
