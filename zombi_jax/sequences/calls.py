"""The text of substitution models in flags and model files: a name, a call, or the notation of IQ-TREE."""

from collections.abc import Callable
from typing import Any

from zombi_jax.rates import parse
from zombi_jax.sequences.charsets import read_partitions
from zombi_jax.sequences.heterogeneity import by_clade, mixture, profile_mixture
from zombi_jax.sequences.model_files import read_paml, read_profiles
from zombi_jax.sequences.model_strings import checked_substitution_model, parse_model
from zombi_jax.sequences.named_models import NAMED, from_generator, reversible
from zombi_jax.sequences.site_models import m1a, m2a, m3, m7, m8
from zombi_jax.sequences.substitution import SubstitutionModel


def across_sites(model: object, *arguments: Any, **keywords: Any) -> SubstitutionModel:
    """`SubstitutionModel.across_sites` for the parser, whose `model` may turn out to be no model."""
    return checked_substitution_model("what across_sites follows", model).across_sites(*arguments, **keywords)


_OF_OTHERS = across_sites, mixture, profile_mixture, by_clade
_READERS = parse_model, read_paml, read_profiles, read_partitions
_FUNCTIONS = reversible, from_generator, m1a, m2a, m3, m7, m8, *_OF_OTHERS, *_READERS
MODEL_CALLS: dict[str, Callable[..., Any]] = NAMED | {each.__name__: each for each in _FUNCTIONS}


def is_call(text: str) -> bool:
    """Whether the text of a model, or of partitions, is written as in Python."""
    return "(" in text or text.lstrip().startswith("[")


def named_model(text: str) -> Callable[..., SubstitutionModel]:
    """The function that makes the model of a text that is no call: one of our names, or else IQ-TREE's."""
    return NAMED.get(text.strip().lower(), lambda code=1: parse_model(text, code=code))


def parse_models(text: str) -> Any:
    """Parse the text of a model or of partitions, such as `"[(hky85(2), 600), (jc69(), 300)]"`."""
    return parse(text, *MODEL_CALLS.values())
