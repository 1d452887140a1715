"""The exponential function and the logarithm for scalar loops, from tables.

XLA's own `exp` has branches, and its `log` is a call that makes it put all its registers away. A GPU gets
XLA's own, which agree with these to rounding: its compiler ends a kernel after a few reads of tables.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from zombi_jax.engine.aliases import FloatScalar
from zombi_jax.engine.xla import for_gpu, get

_EXP_BITS = 7
_STEP = math.log(2) / 2**_EXP_BITS
_POWERS = np.exp2(np.arange(2**_EXP_BITS) / 2**_EXP_BITS).view(np.int64)
_ROUNDER = 1.5 * 2.0**52  # added to a number, it leaves the nearest integer in the low bits


def _exp_parts(x: FloatScalar) -> tuple[FloatScalar, FloatScalar]:
    """Two numbers such that `exp(x)` is `power * (1 + excess)`. The excess is small."""
    x = jnp.maximum(x, -1023 * math.log(2))
    steps = lax.bitcast_convert_type(x * (1 / _STEP) + _ROUNDER, jnp.int64).astype(jnp.int32)
    power = get(jnp.asarray(_POWERS), steps & 2**_EXP_BITS - 1) + (jnp.int64(steps >> _EXP_BITS) << 52)
    rest = x - steps * _STEP
    excess = rest * (1 + rest * (1 / 2 + rest * (1 / 6 + rest * (1 / 24 + rest * (1 / 120)))))
    return lax.bitcast_convert_type(power, jnp.float64), excess


def exp(x: FloatScalar) -> FloatScalar:
    """The exponential of a scalar below 709, to a relative 4e-16 * (1 + |x|). From -709.1 down it is 0."""
    if for_gpu.value:
        return jnp.exp(x)
    power, excess = _exp_parts(x)
    return power * (1 + excess)


def expm1(x: FloatScalar) -> FloatScalar:
    """`exp(x) - 1` for a scalar below 709, to a relative 1e-13 * (1 + |x|) also near 0."""
    if for_gpu.value:
        return jnp.expm1(x)
    power, excess = _exp_parts(x)
    return (power - 1) + power * excess


_LOG_BITS = 7
_LOW = 52 - _LOG_BITS
_TOPS = (1 + np.arange(1, 2**_LOG_BITS + 1) / 2**_LOG_BITS) / 2  # the upper ends of equal parts of 1/2 to 1


def minus_log(share: FloatScalar) -> FloatScalar:
    """Minus the logarithm of a scalar from 1e-300 up to but not including 1, to a relative 4e-16.

    It is a sum in which no term is negative, so it keeps that precision close to 1. From 1 up, it has
    only the absolute precision of the largest term.
    """
    if for_gpu.value:
        return -jnp.log(share)
    bits = lax.bitcast_convert_type(share, jnp.int64)
    part = bits >> _LOW & 2**_LOG_BITS - 1
    gap = (2**_LOW - (bits & 2**_LOW - 1)) * get(jnp.asarray(2.0**-53 / _TOPS), part)
    square = gap * gap
    higher = 1 / 4 + gap * (1 / 5) + square * (1 / 6 + gap * (1 / 7))
    series = gap + square * (1 / 2 + gap * (1 / 3) + square * higher)
    return (1022 - (bits >> 52)) * math.log(2) + get(jnp.asarray(-np.log(_TOPS)), part) + series


def log1p(x: FloatScalar) -> FloatScalar:
    """`log(1 + x)` for a scalar, to a relative 1e-12. From -1 down it is -690 or less, and never NaN."""
    if for_gpu.value:
        return jnp.log1p(jnp.maximum(x, -1))
    series = x * (1 - x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x * (1 / 5)))))
    return jnp.where(abs(x) < 2**-9, series, -minus_log(jnp.maximum(1 + x, 1e-300)))
