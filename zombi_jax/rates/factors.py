"""The factors of a rate that are worked out inside compiled code.

Those of `FromParent`, `ByLineage` and `ByFamily` are random, and that of `OnTotalDiversity` follows the
number of lineages.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PyTree

from zombi_jax.engine.elementary import exp
from zombi_jax.engine.random import Stream, gamma_pair, normal_pair
from zombi_jax.inputs.checks import rows_of
from zombi_jax.inputs.traced import namespace
from zombi_jax.rates.modifiers import ByFamily, ByLineage, FromParent
from zombi_jax.rates.rate import Rate

# Below this spread, a gamma factor is 1 to within the precision of the method that draws it.
_TINY_SPREAD = 1e-7


class Spreads(NamedTuple):
    """The spreads of one rate's random modifiers, as a pytree. None means that it has none of that kind.

    Each leaf is a NumPy array by replicate outside compiled code, and one replicate's scalar inside.

    Attributes:
        inherited: The spread of `FromParent`.
        lognormal: The spread of lognormal `ByLineage` or `ByFamily`.
        gammas: The spread of each gamma `ByLineage` or `ByFamily`.
    """

    inherited: PyTree
    lognormal: PyTree
    gammas: tuple[PyTree, ...]

    @property
    def vary(self) -> bool:
        """Whether the rate has any random factor."""
        return self.inherited is not None or self.lognormal is not None or bool(self.gammas)


def _spreads(modifiers: Sequence[ByLineage | ByFamily], inherited: list[np.ndarray], rows: slice) -> Spreads:
    """Collect the spreads. A product of lognormal factors is one such factor, whose variance is their sum."""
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
    """The spreads of a rate's `ByFamily` modifiers in the replicates `rows`."""
    return _spreads(rate.of_kind(ByFamily), [], rows)


def spreads_of(rate: Rate, rows: slice) -> Spreads:
    """The spreads of a rate's `ByLineage` and `FromParent` modifiers in the replicates `rows`."""
    return _spreads(
        rate.of_kind(ByLineage), [rows_of(each.spread, rows) for each in rate.of_kind(FromParent)], rows
    )


def without_spreads(rate: Rate) -> Rate:
    """The rate without its `ByLineage` and `FromParent` modifiers."""
    kept = tuple(each for each in rate.modifiers if not isinstance(each, ByLineage | FromParent))
    return Rate(rate.base, rate.scope, kept)


def with_diversity_factors(
    scale: float | Float[Array, "..."], caps: Sequence[Float[Array, ""]], count: Int[Array, "..."]
) -> Float[Array, "..."]:
    """`scale` times the factor of `OnTotalDiversity` for each of the `caps`, while `count` lineages live."""
    for cap in caps:
        # Not 1 - count / cap: XLA may multiply by a rounded 1 / cap, and miss zero at the cap.
        scale = scale * (jnp.maximum(cap - count, 0) / cap)
    return cast(Array, scale)


def lognormal_pair(spread: Float[Array, ""], stream: Stream) -> tuple[Float[Array, "2"], Stream]:
    """Draw two independent lognormal factors of mean 1."""
    normal, stream = normal_pair(stream)
    return jnp.stack([exp(spread * (each - spread / 2)) for each in normal]), stream


def own_factors(spreads: Spreads, stream: Stream) -> tuple[Float[Array, "2"], Stream]:
    """Draw the `ByLineage` factors of two lineages, such as the daughters of a split."""
    factors = jnp.ones(2)
    if spreads.lognormal is not None:
        factors, stream = lognormal_pair(spreads.lognormal, stream)
    for spread in spreads.gammas:
        draws, stream = gamma_pair(1 / jnp.maximum(spread, _TINY_SPREAD) ** 2, stream)
        factors = factors * jnp.where(spread < _TINY_SPREAD, 1.0, draws)
    return factors, stream
