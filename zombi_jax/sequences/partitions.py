"""Partitions, the ranges of sites that each have a substitution model: their checks, and their arrays."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from zombi_jax.columns.ragged import offsets_of
from zombi_jax.engine.aliases import AnyArray
from zombi_jax.inputs.bounds import COUNT, NON_NEGATIVE, Bounds
from zombi_jax.inputs.checks import checked, rows_of, show
from zombi_jax.inputs.traced import namespace
from zombi_jax.rates.exponential import leaps_of, series_of, steps_of
from zombi_jax.sequences.draws import POWERS, AlphabetConfig, DrawTables, edges_of
from zombi_jax.sequences.substitution import SubstitutionModel

MAX_SITES = 5 * 10**8
_LENGTH = Bounds(f"a whole number from 0 to {MAX_SITES:,}", lambda x: COUNT.holds(x) & (x <= MAX_SITES))


class PartitionArrays(NamedTuple):
    """The parameters of a partition, each with a row for each of some replicates or one row for all.

    Attributes:
        sites: The number of sites.
        frequencies: The distribution of the founding sequence.
        steps: The matrix `R` of uniformization (see `draws`).
        speeds: By rate class, the units of time in one expected substitution.
        weights: The chance of each rate class.
    """

    sites: Int[AnyArray, " replicate"]
    frequencies: Float[AnyArray, "replicate state"]
    steps: Float[AnyArray, "replicate state state"]
    speeds: Float[AnyArray, "replicate rate_class"]
    weights: Float[AnyArray, "replicate rate_class"]

    @property
    def config(self) -> AlphabetConfig:
        """The bits that its states and its rate classes need."""
        return AlphabetConfig(*((x.shape[1] - 1).bit_length() for x in (self.frequencies, self.weights)))

    def draw_tables(self, leaps: int) -> DrawTables:
        """The tables to draw from, with so many leaps. It needs the equal row counts that `joined` gives."""
        config, states, classes = self.config, self.steps.shape[1], self.speeds.shape[1]
        matrices = [*accumulate(range(POWERS - 1), lambda power, _: power @ power, initial=self.steps)]
        matrices += leaps_of(series_of(self.steps / 2), leaps) if leaps else []
        rows = namespace(self.frequencies, self.steps).concatenate(
            [self.frequencies[:, None], *matrices], axis=1
        )
        return DrawTables(
            edges_of(rows, config.state_bits).ravel(),
            edges_of(self.weights, config.class_bits).ravel(),
            self.speeds[:, np.arange(2**config.class_bits) % classes].ravel(),
            *map(np.int32, (rows.shape[1], states)),
        )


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
    sites, frequencies, steps, speeds, weights = zip(*partitions, strict=True)
    (matrices, models), (classes, mixtures) = (
        _stacked(count, frequencies, steps),
        _stacked(count, speeds, weights),
    )
    return PartitionArrays(sites, *matrices, *classes), models, mixtures


def arrays_of(
    model: SubstitutionModel,
    rows: slice,
    sites: Int[AnyArray, " replicate"],
    rate: Float[AnyArray, " replicate"],
) -> PartitionArrays:
    """The arrays of a partition for some replicates, from its model, its length and its relative rate."""
    (jumps, frequencies), (rates, weights) = model.matrices(rows), model.classes(rows)
    fastest = jumps.sum(axis=2).max(axis=1)
    steps = steps_of(jumps / (fastest + (fastest == 0))[:, None, None])
    return PartitionArrays(
        sites, frequencies, steps, rates * (fastest * rate)[:, None] * (weights > 0), weights
    )


class Partition(NamedTuple):
    """One partition, checked.

    Attributes:
        prefix: What the names of its parameters start with, such as "partition0.", or "" if it is the only
            one.
        model: Its substitution model.
        sites, rate: Its length and its relative rate, each one number or one for each replicate.
    """

    prefix: str
    model: SubstitutionModel
    sites: np.ndarray
    rate: np.ndarray

    def numbers(self) -> dict[str, np.ndarray]:
        """Its numeric parameters by name."""
        numbers = self.model.numbers() | {"length": self.sites, "rate": self.rate}
        return {self.prefix + name: values for name, values in numbers.items()}

    def arrays(self, rows: slice) -> PartitionArrays:
        """Its parameters for some replicates."""
        return arrays_of(
            self.model, rows, rows_of(self.sites, rows).astype(np.int64), rows_of(self.rate, rows)
        )

    def __repr__(self) -> str:
        return f"({self.model!r}, {show(self.sites)}, {show(self.rate)})"


def checked_substitution_model(name: str, model: object) -> SubstitutionModel:
    """The argument `name`, or a `TypeError` if it is no substitution model."""
    if not isinstance(model, SubstitutionModel):
        raise TypeError(f"{name} must be a substitution model such as sequences.jc69(), not {model!r:.80}")
    return model


def _partition(prefix: str, model: object, length: object, rate: object = 1.0) -> Partition:
    numbers = checked(f"{prefix}length", length, _LENGTH), checked(f"{prefix}rate", rate, NON_NEGATIVE)
    return Partition(prefix, checked_substitution_model(f"{prefix}model", model), *numbers)


def checked_partitions(
    model: object, length: object, partitions: Sequence[Sequence[object]] | None
) -> list[Partition]:
    """The partitions that these keywords describe. There are none if only phylograms are wanted."""
    if partitions is None:
        if length is None:
            raise TypeError("give length, the number of sites; with length=0, only phylograms are made")
        if model is None and not checked("length", length, _LENGTH).any():
            return []
        return [_partition("", model, length)]
    if model is not None or length is not None:
        raise ValueError("partitions takes the place of model and length; give one or the other")
    is_list = isinstance(partitions, Sequence) and partitions
    if not is_list or not all(isinstance(each, list | tuple) and len(each) in (2, 3) for each in partitions):
        raise TypeError(
            f"partitions must be a list of (model, length) or (model, length, rate), not {partitions!r:.120}"
        )
    given = [_partition(f"partition{index}.", *each) for index, each in enumerate(partitions)]
    if other := next((each for each in given if each.model.alphabet != given[0].model.alphabet), None):
        raise ValueError(
            f"all partitions need one alphabet, but {given[0].model.name} and {other.model.name} differ in it"
        )
    return given
