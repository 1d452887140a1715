"""Draws of the random, per-lineage factors inside compiled code."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from zombi_jax.engine.random import Stream, gamma_pair, normal_pair

# Below this, a gamma factor is 1 to within the precision of the method that draws it.
_TINY_SPREAD = 1e-7


class Spreads(NamedTuple):
    """The random modifiers of one rate. None means that the rate has none of that kind.

    Attributes:
        inherited: The spread of `FromParent`.
        lognormal: The spread of lognormal `ByLineage`.
        gammas: The spread of each gamma `ByLineage`.
    """

    inherited: Any
    lognormal: Any
    gammas: tuple[Any, ...]


def lognormal_pair(spread: Array, stream: Stream) -> tuple[Array, Stream]:
    """Two independent lognormal factors of mean 1."""
    normal, stream = normal_pair(stream)
    return jnp.exp(spread * (normal - spread / 2)), stream


def own_factors(spreads: Spreads, stream: Stream) -> tuple[Array, Stream]:
    """The `ByLineage` factors of two lineages."""
    factors = jnp.ones(2)
    if spreads.lognormal is not None:
        factors, stream = lognormal_pair(spreads.lognormal, stream)
    for spread in spreads.gammas:
        draws, stream = gamma_pair(1 / jnp.maximum(spread, _TINY_SPREAD) ** 2, stream)
        factors = factors * jnp.where(spread < _TINY_SPREAD, 1.0, draws)
    return factors, stream
