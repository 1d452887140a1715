"""exp(Qt) and its limit, for a stack of any generators.

Time is measured in units of the fastest state's mean stay, which makes `R = I + Q` a matrix of chances and
`exp(Qx)` proportional to the sum of `(xR)**n / n!` (Jensen 1953). No term is negative, so tiny chances keep
their digits, whatever the matrix. A leap is the matrix of a power of two of units, and comes from squaring.
"""

from typing import Any

import numpy as np

from zombi_jax.inputs.checks import first_breach
from zombi_jax.inputs.traced import namespace, spoiled

TERMS = 18  # of the series; the rest is below 2e-16


def steps_of(jumps: Any) -> Any:
    """`R`, from the rates off the diagonal in the unit of time."""
    return jumps + np.eye(jumps.shape[-1]) * (1 - jumps.sum(axis=-1, keepdims=True)).clip(0)


def series_of(steps: Any) -> list[Any]:
    """The terms `R**n / n!`."""
    terms = [0 * steps + np.eye(steps.shape[-1]), steps]
    for power in range(2, TERMS):
        terms.append(terms[-1] @ steps / power)
    return terms


def as_chances(weights: Any) -> Any:
    """Scaled to a sum of 1 along the last axis."""
    return weights / weights.sum(axis=-1, keepdims=True)


def leaps_of(terms: list[Any], depth: int) -> list[Any]:
    """The first `depth` leaps."""
    leaps = [as_chances(sum(terms))]
    while len(leaps) < depth:
        leaps.append(as_chances(leaps[-1] @ leaps[-1]))
    return leaps[:depth]


def reachable(jumps: np.ndarray) -> np.ndarray:
    """For each matrix of rates, whether the state of each row can lead to that of each column."""
    size = jumps.shape[-1]
    reach = ((jumps > 0) | np.eye(size, dtype=bool)).astype(np.float32)
    for _ in range((size - 2).bit_length()):
        reach = (reach @ reach).clip(max=1)
    return reach > 0


def stationary_law(jumps: np.ndarray, refusal: str) -> np.ndarray:
    """The stationary distribution of each matrix of rates. `refusal` is the message if one has several."""
    lasting: Any = reachable(jumps).all(axis=1)
    if first_breach(defined := lasting.any(axis=1)):
        raise ValueError(refusal)
    exits = jumps.sum(axis=2, keepdims=True)
    generator = (jumps - exits * np.eye(jumps.shape[1])) / exits.max(axis=1, keepdims=True)
    xp = namespace(jumps)
    law = xp.linalg.solve(generator.swapaxes(1, 2) + 1, np.ones(exits.shape))[..., 0]
    return spoiled(xp.where(lasting, law.clip(0), 0), defined[:, None])
