"""The public functions that make a mixture over sites, or a model by clade, of other models."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from jax.typing import ArrayLike

from zombi_jax.inputs.checks import common_length, first_failure
from zombi_jax.inputs.labels import some_names
from zombi_jax.rates.drivers import Clade, state_index
from zombi_jax.sequences.mixtures import checked_profiles, mixed, on_clades, with_profiles
from zombi_jax.sequences.model_files import Profiles, read_profiles
from zombi_jax.sequences.model_strings import ModelLike, checked_substitution_model
from zombi_jax.sequences.substitution import SubstitutionModel, VectorLike, Vectors


def mixture(
    models: Sequence[ModelLike], weights: VectorLike | None = None, rates: VectorLike | None = None
) -> SubstitutionModel:
    """A mixture of models on one alphabet. Each site draws one of them, and keeps it on all branches.

    Args:
        models: The components, which have no rate classes. Call `across_sites` on the mixture for those.
        weights: The chance of each. By default they are equal.
        rates: The relative rate of each, scaled so that the mean over all sites is 1. By default equal.

    Example:
        >>> mixture(["JC", "K2P{4}"], weights=[0.75, 0.25], rates=[1, 5]).generator[:, 0, 0].round(2)
        array([-0.5, -2.5])
    """
    if isinstance(models, str) or not isinstance(models, Sequence) or not models:
        raise TypeError(f"models must be a list of substitution models, not {models!r:.80}")
    return mixed([checked_substitution_model("each of models", each) for each in models], weights, rates)


def profile_mixture(
    model: ModelLike,
    profiles: ArrayLike | Sequence[Sequence[float]] | Profiles | str | PathLike[str],
    weights: VectorLike | None = None,
) -> SubstitutionModel:
    """A mixture of one model's exchangeabilities with several sets of frequencies, as in LG+C20.

    Each component has one substitution per site in a unit of length.

    Args:
        model: A reversible model. Its rate classes are kept, and its own frequencies are not used.
        profiles: A row of frequencies for each component, or a file for `read_profiles`. Rows are scaled to
            sum to 1.
        weights: The chance of each. By default those in the file, or else equal.
    """
    own = checked_substitution_model("model", model)
    given = read_profiles(profiles) if isinstance(profiles, str | PathLike) else profiles
    if weights is None and isinstance(given, Profiles):
        weights = given.weights
    return with_profiles(own, checked_profiles("profiles", given, own.alphabet), weights)


def _all_agree(lists: Sequence[Sequence[Vectors]]) -> bool:
    """Whether some lists of arrays are equal but for rounding. A traced test is deferred."""
    return all(
        x.shape[1] == y.shape[1] and not first_failure((abs(x - y) <= 1e-9).all())
        for other in lists[1:]
        for x, y in zip(lists[0], other, strict=True)
    )


def by_clade(clades: Clade | Mapping[Any, object], models: Mapping[Any, ModelLike]) -> SubstitutionModel:
    """Other models on named clades. A branch of a gene tree has the model of the species that it is in.

    Each model is scaled on its own. A site keeps its rate class and its component on the whole tree, so the
    models that have rate classes must have the same, and those that are mixtures the same weights.

    Args:
        clades: A `Clade`, or the dict to make one of, from each name to the tips that span the clade.
        models: A dict from the name of each clade, and from "rest" for all other branches, to a model.
    """
    driver = clades if isinstance(clades, Clade) else Clade(clades)
    if not isinstance(models, Mapping):
        raise TypeError(f"models must be a dict from the name of a clade to a model, not {models!r:.80}")
    given = {
        state_index(driver.states, name, "models"): checked_substitution_model(f"the model of {name!r}", x)
        for name, x in models.items()
    }
    if missing := [name for index, name in enumerate(driver.states) if index not in given]:
        raise ValueError(f"models has no model for {some_names(missing)}")
    own = [given[index] for index in range(len(driver.states))]
    if any(each.clades for each in own):
        raise ValueError("a model by clade cannot be in another; name all clades in one, nested ones too")
    common_length(
        {f"{k} of {driver.states[at]!r}": x for at in given for k, x in given[at].numbers().items()}
    )
    with_rates = [each for each in own if each.sites]
    if not _all_agree([each.classes(slice(None)) for each in with_rates]):
        raise ValueError("a site keeps its rate class on the whole tree, so clades cannot differ in those")
    if not _all_agree([[each.shares(slice(None))] for each in own if each.n_components > 1]):
        raise ValueError("a site keeps its component on the whole tree, so clades need the same weights")
    return on_clades(driver, own, with_rates[0].sites if with_rates else {})
