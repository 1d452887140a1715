"""The arrays of a partition's model for some replicates, and the tables that `process` draws from."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from zombi_jax.columns.ragged import offsets_of
from zombi_jax.engine.aliases import AnyArray
from zombi_jax.inputs.checks import side_by_side
from zombi_jax.inputs.traced import namespace
from zombi_jax.rates.exponential import leaps_of, limit_of, steps_of
from zombi_jax.sequences.draws import POWERS, AlphabetConfig, ComponentTables, DrawTables, edges_of
from zombi_jax.sequences.substitution import Components, Vectors

# Components are sorted by speed into *tiers*, each with the unit of time of its fastest. So a slow site has
# few idle steps, and a branch has few classes however many components there are. A model has as many tiers as
# the first number, or fewer if it would then have more classes than the second.
_MOST_TIERS, _MOST_CLASSES = 4, 8
_MIDDLE_EDGE, _EDGE_RATIO = 1.4031, 1.8221  # over the mean speed. No usual model lies on an edge.
_COEFFICIENTS = np.array([0.5**n / math.factorial(n) for n in range(16)]).reshape(
    4, 4
)  # the rest are < 1e-18


def _half_unit(first: AnyArray, second: AnyArray, fourth: AnyArray) -> AnyArray:
    """The series for half a unit of time, from these powers of `R`, in four more products.

    It is a polynomial in the fourth power (Paterson and Stockmeyer 1973), in which no term is negative.
    """
    low = side_by_side([np.eye(first.shape[-1]), first, second, first @ second], axis=0)
    parts = namespace(low).tensordot(_COEFFICIENTS[::-1], low, 1)
    return reduce(lambda total, part: total @ fourth + part, parts)


class PartitionArrays(NamedTuple):
    """The parameters of a partition, each with a row for each of some replicates or one row for all.

    Attributes:
        sites: The number of sites.
        frequencies: The distribution of the founding sequence.
        steps: The matrix `R` of uniformization (see `draws`).
        speeds: By regime, tier and rate class, the units of time in one expected substitution.
        weights, shares: The chance of each rate class, and of each component.
        tiers: The tier of each component.
        by_site: Whether each site has the component of its own number.
    """

    sites: Int[AnyArray, " replicate"]
    frequencies: Float[AnyArray, "replicate regime component state"]
    steps: Float[AnyArray, "replicate regime component state state"]
    speeds: Float[AnyArray, "replicate speed"]
    weights: Float[AnyArray, "replicate rate_class"]
    shares: Float[AnyArray, "replicate component"]
    tiers: Int[AnyArray, "replicate component"]
    by_site: bool

    @property
    def config(self) -> AlphabetConfig:
        """The structure of its model."""
        regimes, components, states = self.frequencies.shape[1:]
        bits = ((x - 1).bit_length() for x in (states, self.speeds.shape[1] // regimes, components))
        return AlphabetConfig._make([*bits, self.by_site, regimes > 1])

    def draw_tables(self, leaps: int, with_limits: bool = False) -> DrawTables:
        """The tables to draw from, with so many leaps. It needs the equal row counts that `joined` gives.

        `with_limits`, a last row of each component has the stationary frequencies that its own settle at.
        """
        config, (regimes, components, states) = self.config, self.frequencies.shape[1:]
        matrices = [*accumulate(range(POWERS - 1), lambda power, _: power @ power, initial=self.steps)]
        matrices += leaps_of([_half_unit(*matrices[:3])], leaps) if leaps else []
        matrices += [limit_of(self.frequencies[..., None, :], self.steps)] if with_limits else []
        xp = namespace(self.frequencies, self.steps)
        rows = xp.concatenate([self.frequencies[..., None, :], *matrices], axis=-2)
        speeds = self.speeds.reshape(len(self.speeds), regimes, -1)
        tables = DrawTables(
            edges_of(rows, config.state_bits).ravel(),
            edges_of(self.weights, config.class_bits).ravel(),
            speeds[..., np.arange(2**config.class_bits) % speeds.shape[2]].ravel(),
            np.int32(regimes * components * rows.shape[-2]),
            np.int32(states),
        )
        if regimes * components == 1:
            return tables
        classes, tiers = (
            self.weights.shape[1],
            self.tiers[:, np.arange(2**config.component_bits) % components],
        )
        own = ComponentTables(
            edges_of(self.shares, config.component_bits).ravel(),
            (tiers * classes).astype(np.uint32).ravel(),
            np.uint32(classes),
            *map(np.int32, (regimes, components * rows.shape[-2], rows.shape[-2])),
        )
        return tables._replace(components=own)


def fastest_of(partitions: Sequence[PartitionArrays]) -> Float[np.ndarray, "#replicate partition"]:
    """The highest of the `speeds` of each partition."""
    return side_by_side([each.speeds.max(axis=1) for each in partitions], axis=1)


def _stacked(count: int, *columns: Sequence[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """Join each of some columns, which have an array for each partition, into one table.

    The arrays of one partition are first repeated to equally many rows. Also gives the row of each of `count`
    replicates in each partition.
    """
    sizes = np.max([list(map(len, column)) for column in columns], axis=0)
    tables = [
        np.concatenate([x if len(x) == n else x.repeat(n, axis=0) for x, n in zip(own, sizes, strict=True)])
        for own in columns
    ]
    return tables, offsets_of(sizes)[:-1] + np.arange(count)[:, None] * (sizes > 1)


def joined(
    partitions: Sequence[PartitionArrays], count: int
) -> tuple[PartitionArrays, np.ndarray, np.ndarray]:
    """Join partitions into one. Also gives, by replicate and partition, the row of its model and mixture."""
    sites, frequencies, steps, *others, by_site = zip(*partitions, strict=True)
    (matrices, models), (classes, mixtures) = _stacked(count, frequencies, steps), _stacked(count, *others)
    return PartitionArrays._make([sites, *matrices, *classes, by_site[0]]), models, mixtures


def _tiers(
    fastest: Float[np.ndarray, "replicate regime component"], shares: Vectors, count: int
) -> Int[np.ndarray, "replicate component"]:
    """Sort components into so many tiers, given the rate of the fastest state in each."""
    mean = (fastest * shares[:, None]).sum(axis=2, keepdims=True)
    relative = (fastest / (mean + (mean == 0))).max(axis=1)
    return (relative[..., None] > _MIDDLE_EDGE * _EDGE_RATIO ** (np.arange(1, count) - count / 2)).sum(axis=2)


def arrays_of(
    regimes: Sequence[Components],
    classes: tuple[Vectors, Vectors],
    sites: Int[AnyArray, " replicate"],
    rate: Float[AnyArray, " replicate"],
    by_site: bool = False,
) -> PartitionArrays:
    """The arrays of a partition.

    Args:
        regimes: The components in each regime. One that has a single component gives it to all sites.
        classes: The rates and the chances of the rate classes.
        sites, rate: The length of the partition, and its relative rate.
    """
    (rates, weights), jumps = classes, side_by_side([each.jumps for each in regimes], axis=1)
    shares = max((each.weights for each in regimes), key=lambda weights: weights.shape[1])
    frequencies = side_by_side([each.frequencies for each in regimes], axis=1)
    units = fastest = jumps.sum(axis=-1).max(axis=-1)
    tiers = np.zeros((1, 1), np.int64)
    if shares.shape[1] > 1:
        count = min(shares.shape[1], _MOST_TIERS, max(2, _MOST_CLASSES // weights.shape[1]))
        count = min(count, 2**7 // weights.shape[1])  # a byte must hold a class, and the padding
        tiers = _tiers(fastest, shares, count)
        is_in = (tiers[:, None] == np.arange(count)[:, None])[:, None]
        units = (fastest[:, :, None] * is_in).max(axis=3)
        fastest = (units[..., None] * is_in).sum(axis=2)
    steps = steps_of(jumps / (fastest + (fastest == 0))[..., None, None])
    speeds = rates[:, None, None] * (units * rate[:, None, None])[..., None] * (weights > 0)[:, None, None]
    return PartitionArrays(
        sites, frequencies, steps, speeds.reshape(len(speeds), -1), weights, shares, tiers, by_site
    )
