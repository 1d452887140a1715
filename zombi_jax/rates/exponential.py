"""The transition matrix exp(Qt) and the stationary distribution, for stacks of Markov generators Q.

The method is uniformisation (Jensen 1953). Time is measured in units of the mean stay in the fastest state.
Then `R = I + Q` is a matrix of probabilities, and `exp(Qx)` is proportional to the sum of `(xR)**n / n!`. No
term is negative, so tiny probabilities keep their digits, whatever the matrix.

The series serves for less than one unit of time. Whole units are crossed with *leaps*: the transition
matrices of 1, 2, 4, ... units, each the square of the one before.
"""

from typing import TypeAlias, TypeVar, cast

import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from zombi_jax.inputs.checks import first_failure
from zombi_jax.inputs.traced import in_jax, namespace, nan_unless

TERMS = 18  # how many terms of the series are summed; the rest add up to less than 2e-16
_SETTLED, _MOST_SQUARINGS = 1e-14, 64  # frequencies are stationary once a step moves none by more

_Matrices: TypeAlias = Float[np.ndarray, "... state state"]
_Stack = TypeVar("_Stack", np.ndarray, Array)  # square matrices along the last two axes, in NumPy or in JAX


def steps_of(jumps: _Stack) -> _Stack:
    """The matrix `R = I + Q`, from the rates off the diagonal of Q in the uniformised unit of time."""
    return jumps + np.eye(jumps.shape[-1]) * (1 - jumps.sum(axis=-1, keepdims=True)).clip(0)


def series_of(steps: _Stack) -> list[_Stack]:
    """The first `TERMS` matrices `R**n / n!`, from `R`."""
    terms = [0 * steps + np.eye(steps.shape[-1]), steps]
    for power in range(2, TERMS):
        terms.append(terms[-1] @ steps / power)
    return terms


def as_chances(weights: _Stack) -> _Stack:
    """Weights scaled into probabilities, which sum to 1 along the last axis."""
    return weights / weights.sum(axis=-1, keepdims=True)


def leaps_of(terms: list[_Stack], depth: int) -> list[_Stack]:
    """The transition matrices of 1, 2, 4, ... units of time, `depth` in all, from the terms of the series."""
    leaps = [as_chances(sum(terms[1:], terms[0]))]
    while len(leaps) < depth:
        leaps.append(as_chances(leaps[-1] @ leaps[-1]))
    return leaps[:depth]


def limit_of(frequencies: _Stack, steps: _Stack) -> _Stack:
    """The stationary distributions that some rows of frequencies settle at, each under its own `R`."""

    def goes_on(carry: tuple[_Stack, _Stack, int]) -> bool | Array:
        return (abs(carry[0] @ steps - carry[0]).max() > _SETTLED) & (carry[2] < _MOST_SQUARINGS)

    def further(carry: tuple[_Stack, _Stack, int]) -> tuple[_Stack, _Stack, int]:
        return as_chances(carry[0] @ carry[1]), as_chances(carry[1] @ carry[1]), carry[2] + 1

    # A chain that stays put in half of its steps has no period.
    carry = frequencies + 0 * steps[..., :1, :], (steps + np.eye(steps.shape[-1])) / 2, 0
    if in_jax(*carry):
        return lax.while_loop(goes_on, further, lax.stop_gradient(carry))[0]
    while goes_on(carry):
        carry = further(carry)
    return carry[0]


def reachable(jumps: _Matrices) -> Bool[np.ndarray, "... state state"]:
    """For each matrix of rates, whether the state of each row can ever lead to the state of each column."""
    size = jumps.shape[-1]
    reach = ((jumps > 0) | np.eye(size, dtype=bool)).astype(np.float32)
    for _ in range((size - 2).bit_length()):
        reach = (reach @ reach).clip(max=1)
    return reach > 0


def stationary_law(jumps: _Matrices, refusal: str) -> Float[np.ndarray, "matrix state"]:
    """The stationary distribution of each matrix of rates. `refusal` is the error if one has several."""
    # The distribution is unique if some state can be reached from all. Only such states have any weight.
    lasting = cast(np.ndarray, reachable(jumps).all(axis=1))
    if first_failure(defined := cast(np.ndarray, lasting.any(axis=1))):
        raise ValueError(refusal)
    exits = jumps.sum(axis=2, keepdims=True)
    generator = (jumps - exits * np.eye(jumps.shape[1])) / exits.max(axis=1, keepdims=True)
    xp = namespace(jumps)
    law = xp.linalg.solve(generator.swapaxes(1, 2) + 1, np.ones(exits.shape))[..., 0]
    return nan_unless(xp.where(lasting, law.clip(0), 0), defined[:, None])
