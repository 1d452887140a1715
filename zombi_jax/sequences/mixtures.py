"""Models that are made of others: mixtures over sites, and other models on named clades.

Each site of a *mixture* draws one *component*, which is a rate matrix, and keeps it on all branches.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import NoReturn

import numpy as np
from jaxtyping import Float

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.errors import LimitError
from zombi_jax.inputs.bounds import NON_NEGATIVE
from zombi_jax.inputs.checks import common_length, first_failure, real_array
from zombi_jax.inputs.labels import labelled, order_of
from zombi_jax.inputs.traced import namespace
from zombi_jax.rates.drivers import Clade
from zombi_jax.rates.exponential import as_chances
from zombi_jax.sequences.codons import are_codons
from zombi_jax.sequences.model_files import Profiles, read_profiles
from zombi_jax.sequences.named_models import reversible_rates, scalable
from zombi_jax.sequences.substitution import (
    Components,
    Matrices,
    SubstitutionModel,
    SubstitutionParameter,
    VectorLike,
    Vectors,
    chances,
    vector,
)

_MOST_CELLS = 2**22  # in the matrices of all components
_MOST_SITE_CLASSES = 2**15  # which the two bytes of a site's class can tell apart
_MOST_SHOWN = 12  # components in the text of a mixture


@dataclass(frozen=True, eq=False, repr=False)
class Mixture(SubstitutionModel):
    """A model in which each site keeps one of several matrices.

    Attributes:
        build, weigh: From some rows, the `parts`, and the values of the `parameters`, the first gives the
            rates and the frequencies of the components, and the second their chances.
        size: The number of components.
        parts: The models that it is made of, by what the names of their parameters start with.
    """

    weigh: Callable[..., Vectors]
    size: int
    parts: Mapping[str, SubstitutionModel]

    def __post_init__(self) -> None:
        super().__post_init__()
        most = _MOST_CELLS // len(self.alphabet) ** 2
        if (count := self.size * len(self.clade_models)) > most:
            raise LimitError(f"the model has {count:,} matrices, and the limit for its alphabet is {most:,}")
        if (count := len(self.site_components)) > _MOST_SITE_CLASSES:
            raise LimitError(f"the model has {count:,} classes of sites, over {_MOST_SITE_CLASSES:,}")

    def numbers(self) -> dict[str, np.ndarray]:
        parts = {prefix + k: x for prefix, each in self.parts.items() for k, x in each.numbers().items()}
        return parts | super().numbers()

    @property
    def n_components(self) -> int:
        return self.size

    def _values(self, rows: slice) -> dict[str, AnyArray]:
        return {name: each.at(rows) for name, each in self.parameters.items()}

    def matrices(self, rows: slice) -> tuple[Matrices, Vectors]:
        return self.build(rows, *self.parts.values(), **self._values(rows))

    def shares(self, rows: slice) -> Vectors:
        return self.weigh(rows, *self.parts.values(), **self._values(rows))

    def components(self, rows: slice) -> Components:
        return Components(*self.matrices(rows), self.shares(rows))

    def _arguments(self) -> list[str]:
        parts = ", ".join(map(repr, list(self.parts.values())[:_MOST_SHOWN]))
        parts += ", ..." * (len(self.parts) > _MOST_SHOWN)
        return [parts if "" in self.parts else f"[{parts}]"] * bool(parts) + super()._arguments()


@dataclass(frozen=True, eq=False, repr=False)
class ByClade(Mixture):
    """A model that differs between clades. Its `parts` are in the order of the states of `driver`."""

    driver: Clade

    @property
    def clades(self) -> Clade:
        return self.driver

    @property
    def clade_models(self) -> Sequence[SubstitutionModel]:
        return list(self.parts.values())

    def _arguments(self) -> list[str]:
        return [repr(self.driver), repr(dict(zip(self.driver.states, self.clade_models, strict=True)))]


def one_for_each(name: str, value: VectorLike, count: int, what: str) -> SubstitutionParameter:
    """Check a list of numbers, of which there must be as many as of something else."""
    given = vector(name, value)
    if given.values.shape[-1] != count:
        raise ValueError(f"there are {count:,} {what}, but {given.values.shape[-1]:,} {name}")
    return given


def checked_weights(weights: VectorLike | None, count: int, what: str) -> dict[str, SubstitutionParameter]:
    """The chances of so many components as a parameter, or no parameter if they are equal by default."""
    if weights is None:
        return {}
    return {"weights": chances("weights", one_for_each("weights", weights, count, what))}


def _no_matrix(*_: object) -> NoReturn:
    raise ValueError("a model by clade has no single matrix; each of its clade_models has its own")


def _clade_shares(rows: slice, *models: SubstitutionModel) -> Vectors:
    return max(models, key=lambda each: each.n_components).shares(rows)


def on_clades(
    driver: Clade, models: Sequence[SubstitutionModel], sites: Mapping[str, SubstitutionParameter]
) -> SubstitutionModel:
    """The model that has these in the states of `driver`, and on all branches the rate classes `sites`."""
    parts = {f"{name}.": replace(each, sites={}) for name, each in zip(driver.states, models, strict=True)}
    alphabet, size = same_alphabet(models, "clades"), max(each.n_components for each in models)
    return ByClade("by_clade", alphabet, _no_matrix, {}, sites, _clade_shares, size, parts, driver)


def same_alphabet(models: Sequence[SubstitutionModel], what: str) -> tuple[str, ...]:
    """The alphabet of some models, which must all have the same."""
    if other := next((each for each in models if each.alphabet != models[0].alphabet), None):
        if are_codons(other.alphabet) and are_codons(models[0].alphabet):
            raise ValueError(
                f"all {what} need the same sense codons, but their genetic codes have other stops"
            )
        raise ValueError(f"all {what} need one alphabet, but {models[0].name} and {other.name} differ in it")
    return models[0].alphabet


def end_to_end(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Join arrays along their second axis. One that has a single row is repeated for all replicates."""
    xp, rows = namespace(*arrays), max(map(len, arrays))
    return xp.concatenate([xp.broadcast_to(x, (rows, *x.shape[1:])) for x in arrays], axis=1)


def even_unless(weights: Vectors | None, count: int) -> Vectors:
    """The chances of so many components, which are equal by default."""
    return np.full((1, count), 1 / count) if weights is None else weights


def _owners(models: Sequence[SubstitutionModel]) -> np.ndarray:
    """The index of the model that each component comes from. A model that is a mixture gives several."""
    return np.arange(len(models)).repeat([each.n_components for each in models])


def _of_models(
    rows: slice, *models: SubstitutionModel, weights: Vectors | None = None, rates: Vectors | None = None
) -> tuple[Matrices, Vectors]:
    """The components of all the models in turn, at relative rates that are scaled to a mean of 1."""
    parts = [each.components(rows) for each in models]
    jumps = end_to_end([each.jumps for each in parts])
    if rates is not None:
        mean = (rates * even_unless(weights, len(models))).sum(axis=1, keepdims=True)
        jumps = jumps * (rates / mean)[:, _owners(models), None, None]
    return jumps, end_to_end([each.frequencies for each in parts])


def _model_shares(
    rows: slice, *models: SubstitutionModel, weights: Vectors | None = None, **_: Vectors
) -> Vectors:
    return even_unless(weights, len(models))[:, _owners(models)] * end_to_end(
        [x.shares(rows) for x in models]
    )


def mixed(
    models: Sequence[SubstitutionModel], weights: VectorLike | None, rates: VectorLike | None
) -> SubstitutionModel:
    """The mixture of some models, as `mixture` describes it."""
    if any(each.sites or each.clades for each in models):
        raise ValueError(
            "the models in a mixture cannot have rate classes or clades; give those to the whole mixture"
        )
    given = checked_weights(weights, len(models), "models")
    if rates is not None:
        given["rates"] = one_for_each("rates", rates, len(models), "models")
        common_length({name: each.values for name, each in given.items() if each.varies})
        shares = given["weights"].values if "weights" in given else 1
        if first_failure((given["rates"].values * shares).sum(axis=-1) > 0):
            raise ValueError("some model must have both a rate and a weight above 0")
    parts = {f"component{index}.": each for index, each in enumerate(models)}
    alphabet, size = same_alphabet(models, "models of a mixture"), sum(x.n_components for x in models)
    return Mixture("mixture", alphabet, _of_models, given, {}, _model_shares, size, parts)


def checked_profiles(name: str, value: object, alphabet: Sequence[str]) -> SubstitutionParameter:
    """Check a table of frequencies with a row for each profile, or its file. Each row is scaled to 1."""
    value = read_profiles(value) if isinstance(value, str | PathLike) else value
    value = value.frequencies if isinstance(value, Profiles) else value
    if (table := labelled(value)) and table.ndim > 1:
        value = table.values[..., order_of(f"the columns of {name}", table.axes[-1], alphabet)]
    values = real_array(name, value)
    if values.ndim not in (2, 3) or values.shape[-1] != len(alphabet):
        raise ValueError(
            f"{name} must be rows of {len(alphabet)} frequencies, or such a table for each replicate, "
            f"not an array of shape {values.shape}"
        )
    given = SubstitutionParameter(values, values.ndim == 3)
    rows = given.at(slice(None))
    holds = NON_NEGATIVE.holds(rows).all(axis=2) & ((rows > 0).sum(axis=2) > 1)
    if failure := given.failure(holds.all(axis=1)):
        raise ValueError(
            f"{name} must be {NON_NEGATIVE.words}, with two or more above 0 in each row, "
            f"unlike row {holds[failure[0]].argmin() + 1:,}{failure[1]}"
        )
    return given._replace(values=as_chances(values)).nan_unless(holds)


def _of_profiles(
    rows: slice, model: SubstitutionModel, profiles: Matrices, **_: Vectors
) -> tuple[Matrices, Vectors]:
    """A model's exchangeabilities with each of some profiles, each scaled to a rate of 1 on its own."""
    given = {name: each.at(rows) for name, each in model.parameters.items()}
    given["frequencies"] = even_unless(None, len(model.alphabet))
    return reversible_rates(model.build(**given)[0][:, None], profiles)


def _profile_shares(*_: object, profiles: Matrices, weights: Vectors | None = None) -> Vectors:
    return even_unless(weights, profiles.shape[1])


def profile_components(
    rows: slice, model: SubstitutionModel, profiles: Float[AnyArray, "replicate component state"]
) -> Components:
    """A component for each of some profiles, with the exchangeabilities of a model."""
    return Components(*_of_profiles(rows, model, profiles), _profile_shares(profiles=profiles))


def with_profiles(
    model: SubstitutionModel, profiles: SubstitutionParameter, weights: VectorLike | None = None
) -> SubstitutionModel:
    """The mixture of a model with each of some checked profiles. It keeps the model's rate classes."""
    if isinstance(model, Mixture) or "generator" in model.parameters:
        raise ValueError(
            f"profiles need a model with one set of exchangeabilities, such as lg(), unlike {model!r:.80}"
        )
    count = profiles.values.shape[-2]
    given = {"profiles": profiles} | checked_weights(weights, count, "profiles")
    plain = replace(model, sites={})
    mixture = Mixture(
        "profile_mixture",
        model.alphabet,
        _of_profiles,
        given,
        model.sites,
        _profile_shares,
        count,
        {"": plain},
    )
    return scalable(mixture, profiles, *model.parameters.values())
