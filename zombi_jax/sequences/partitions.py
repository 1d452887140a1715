"""Partitions, the sets of sites that each have a substitution model, and their checks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, product
from os import PathLike
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from zombi_jax.errors import LimitError
from zombi_jax.inputs.bounds import COUNT, NON_NEGATIVE, Bounds
from zombi_jax.inputs.checks import checked, first_failure, rows_of, show
from zombi_jax.sequences.charsets import MAX_SITES, Charset, order_of_sites, read_partitions
from zombi_jax.sequences.draws import BLOCK
from zombi_jax.sequences.mixtures import checked_profiles, profile_components, same_alphabet, with_profiles
from zombi_jax.sequences.model_arrays import PartitionArrays, arrays_of
from zombi_jax.sequences.model_strings import checked_substitution_model
from zombi_jax.sequences.substitution import Components, SubstitutionModel, SubstitutionParameter

_LENGTH = Bounds(f"a whole number from 0 to {MAX_SITES:,}", lambda x: COUNT.holds(x) & (x <= MAX_SITES))
# The most cells in the matrices of one replicate's sites with profiles: in one partition, and in all.
_PARTITION_CELLS, _PROFILE_CELLS = 2**20, 2**27


class Partition(NamedTuple):
    """One partition, checked.

    Attributes:
        prefix: What the names of its parameters start with, such as "partition0.", or "" if it is the only
            one.
        model: Its substitution model.
        sites, rate: Its length and its relative rate, each one number or one for each replicate.
        charset: Its places in the alignment, if it need not follow the partition before it.
        profiles: Pairs of a family, or None for all, and the frequencies of each site of the alignment.
            Such an alignment is cut into partitions of one block each.
        start: Its first site in those.
    """

    prefix: str
    model: SubstitutionModel
    sites: np.ndarray
    rate: np.ndarray
    charset: Charset | None = None
    profiles: tuple[tuple[int | str | None, SubstitutionParameter], ...] = ()
    start: int = 0

    def numbers(self) -> dict[str, np.ndarray]:
        """Its numeric parameters by name."""
        numbers = self.model.numbers() | {"length": self.sites, "rate": self.rate}
        for family, each in self.profiles:
            numbers |= {"profiles" + f".{family}" * (family is not None): each.values} if each.varies else {}
        return {self.prefix + name: values for name, values in numbers.items()}

    def identity(self) -> tuple[object, ...]:
        """What enters the fingerprint of a stored run."""
        return self.model, self.sites, self.rate, *filter(None, (self.charset, self.profiles))

    @property
    def families(self) -> list[int | str]:
        """The families that have profiles of their own."""
        return [family for family, _ in self.profiles if family is not None]

    @property
    def own_matrices(self) -> int:
        """How many matrices each replicate has to itself."""
        differing = self.model.numbers().keys() - self.model.sites.keys()
        if not (differing or any(each.varies for _, each in self.profiles)):
            return 0
        components = int(self.sites) if self.profiles else self.model.n_components
        return len(self.model.clade_models) * (len(self.families) + 1) * components

    def _regimes(self, rows: slice) -> list[Components]:
        """The components by clade, and then by family with profiles. All other families come last."""
        regimes = []
        for model in self.model.clade_models:
            for _, each in self.profiles:
                own = each.at(rows)[:, self.start : self.start + int(self.sites)]
                regimes.append(profile_components(rows, model, profiles=own))
            if self.families or not self.profiles:
                regimes.append(model.components(rows))
        return regimes

    def arrays(self, rows: slice) -> PartitionArrays:
        """Its parameters for some replicates."""
        sites, rate = rows_of(self.sites, rows).astype(np.int64), rows_of(self.rate, rows)
        return arrays_of(self._regimes(rows), self.model.classes(rows), sites, rate, bool(self.profiles))

    def __repr__(self) -> str:
        return f"({self.model!r}, {self.charset or show(self.sites)}, {show(self.rate)})"


def _partition(prefix: str, model: object, length: object, rate: object = 1.0) -> Partition:
    charset = length if isinstance(length, Charset) else None
    sites = checked(f"{prefix}length", length if charset is None else charset.size, _LENGTH)
    speed = checked(f"{prefix}rate", rate, NON_NEGATIVE)
    return Partition(prefix, checked_substitution_model(f"{prefix}model", model), sites, speed, charset)


def _with_profiles(model: object, length: object, profiles: object) -> list[Partition]:
    """The partitions of an alignment in which each site has frequencies of its own."""
    own, pairs = checked_substitution_model("model", model), []
    for family, value in profiles.items() if isinstance(profiles, Mapping) else [(None, profiles)]:
        name = "profiles" if family is None else f"the profiles of family {family!r}"
        pairs.append((family, checked_profiles(name, value, own.alphabet)))
        sites = pairs[-1][1].values.shape[-2]
        length = checked("length", sites if length is None else length, _LENGTH)
        if first_failure(length == sites):
            raise ValueError(f"{name} are for {sites:,} sites, but the length is {show(length)}")
    if not pairs:
        raise ValueError("profiles is an empty dict; give it the profiles of some family, or leave it out")
    cells = len(own.clade_models) * (len(pairs) + isinstance(profiles, Mapping)) * len(own.alphabet) ** 2
    if sites * cells > _PROFILE_CELLS:
        raise LimitError(f"with this model, at most {_PROFILE_CELLS // cells:,} sites may have profiles")
    count = -(-sites // min(BLOCK - 1, max(1, _PARTITION_CELLS // cells)))
    cuts = list(pairwise([*range(0, sites, -(-sites // count)), sites]))
    for each, (_, given), (start, stop) in product(own.clade_models, pairs, cuts):
        some = given._replace(values=given.values[..., start:stop, :])
        with_profiles(replace(each, sites={}), some)  # which checks that they go together
    return [
        Partition("", own, np.array(float(stop - start)), np.ones(()), None, tuple(pairs), start)
        for start, stop in cuts
    ]


def checked_partitions(
    model: object, length: object, partitions: object, profiles: object = None
) -> list[Partition]:
    """The partitions that these keywords describe. There are none if only phylograms are wanted."""
    if partitions is None:
        if profiles is not None:
            return _with_profiles(model, length, profiles)
        if length is None:
            raise TypeError("give length, the number of sites; with length=0, only phylograms are made")
        if model is None and not checked("length", length, _LENGTH).any():
            return []
        return [_partition("", model, length)]
    if model is not None or length is not None:
        raise ValueError("partitions takes the place of model and length; give one or the other")
    if profiles is not None:
        raise ValueError("profiles go with one model for all sites, and not with partitions")
    rows = read_partitions(partitions) if isinstance(partitions, str | PathLike) else partitions
    if not (
        isinstance(rows, Sequence)
        and rows
        and all(isinstance(each, list | tuple) and len(each) in (2, 3) for each in rows)
    ):
        raise TypeError(
            "partitions must be a list of (model, length) or (model, length, rate), or the name of a "
            f"partition file, not {partitions!r:.120}"
        )
    given = [_partition(f"partition{index}.", *each) for index, each in enumerate(rows)]
    same_alphabet([each.model for each in given], "partitions")
    return given


def column_order(partitions: Sequence[Partition]) -> Int[np.ndarray, " site"] | None:
    """For each site of the alignment, its place among those of all partitions in turn.

    It is None if partitions simply follow one another.
    """
    charsets = [each.charset for each in partitions if each.charset]
    if charsets and len(charsets) < len(partitions):
        raise ValueError("either all partitions have their sites from a file, or all have a length")
    return order_of_sites(charsets) if charsets else None
