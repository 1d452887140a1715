"""The random, per-lineage factors of a rate, and their draws inside compiled code."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from zombi_jax.engine.elementary import exp
from zombi_jax.engine.random import Stream, gamma_pair, normal_pair
from zombi_jax.inputs.checks import rows_of
from zombi_jax.inputs.traced import namespace
from zombi_jax.rates.modifiers import ByFamily, ByLineage, FromParent
from zombi_jax.rates.rate import Rate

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

    @property
    def vary(self) -> bool:
        return self.inherited is not None or self.lognormal is not None or bool(self.gammas)


def _spreads(modifiers: Sequence[Any], inherited: list[np.ndarray], rows: slice) -> Spreads:
    """Stacked lognormal factors are one, with the variances added."""
    lognormal, gammas = (
        [rows_of(each.spread, rows) for each in modifiers if each.dist == dist]
        for dist in ("lognormal", "gamma")
    )
    return Spreads(
        reduce(namespace(*inherited).hypot, inherited) if inherited else None,
        reduce(namespace(*lognormal).hypot, lognormal) if lognormal else None,
        tuple(gammas),
    )


def family_spreads(rate: Rate, rows: slice) -> Spreads:
    """The spreads of `ByFamily` in some replicates."""
    return _spreads(rate.of_kind(ByFamily), [], rows)


def spreads_of(rate: Rate, rows: slice) -> Spreads:
    """The spreads of the factors of lineages in some replicates."""
    return _spreads(
        rate.of_kind(ByLineage), [rows_of(each.spread, rows) for each in rate.of_kind(FromParent)], rows
    )


def without_spreads(rate: Rate) -> Rate:
    """The rate less the modifiers that `spreads_of` reads."""
    kept = tuple(each for each in rate.modifiers if not isinstance(each, ByLineage | FromParent))
    return Rate(rate.base, rate.scope, kept)


def crowded(scale: Any, caps: Sequence[Array], count: Array) -> Array:
    """`scale` times the factors of `OnTotalDiversity`, among `count` lineages."""
    for cap in caps:
        # Not 1 - count / cap: XLA may multiply by a rounded 1 / cap, and miss zero at the cap.
        scale = scale * (jnp.maximum(cap - count, 0) / cap)
    return scale


def lognormal_pair(spread: Array, stream: Stream) -> tuple[Array, Stream]:
    """Two independent lognormal factors of mean 1."""
    normal, stream = normal_pair(stream)
    return jnp.stack([exp(spread * (each - spread / 2)) for each in normal]), stream


def own_factors(spreads: Spreads, stream: Stream) -> tuple[Array, Stream]:
    """The `ByLineage` factors of two lineages."""
    factors = jnp.ones(2)
    if spreads.lognormal is not None:
        factors, stream = lognormal_pair(spreads.lognormal, stream)
    for spread in spreads.gammas:
        draws, stream = gamma_pair(1 / jnp.maximum(spread, _TINY_SPREAD) ** 2, stream)
        factors = factors * jnp.where(spread < _TINY_SPREAD, 1.0, draws)
    return factors, stream
