"""The text form of substitution models."""

from collections.abc import Callable
from typing import Any

from zombi_jax.rates import parse
from zombi_jax.sequences.custom import from_generator, reversible
from zombi_jax.sequences.models import dayhoff, gtr, gy94, hky85, jc69, jtt, k80, lg, poisson, wag
from zombi_jax.sequences.partitions import checked_substitution_model

NAMED = {make.__name__: make for make in (jc69, k80, hky85, gtr, poisson, jtt, dayhoff, wag, lg, gy94)}


def across_sites(model: Any, *arguments: Any, **keywords: Any) -> Any:
    """The method, on what may turn out to be no model."""
    return checked_substitution_model("what across_sites follows", model).across_sites(*arguments, **keywords)


def named_model(name: str) -> Callable[..., Any]:
    """The function that makes a model, by its name in either case."""
    if name.lower() not in NAMED:
        raise ValueError(f"there is no model {name!r:.60}; the models are {', '.join(NAMED)}")
    return NAMED[name.lower()]


MODEL_CALLS = NAMED | {each.__name__: each for each in (reversible, from_generator, across_sites)}


def parse_models(text: str) -> Any:
    """The value of a text such as `"[(hky85(2).across_sites(0.5), 600), (jc69(), 300)]"`."""
    return parse(text, *MODEL_CALLS.values())
