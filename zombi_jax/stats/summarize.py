"""Hands each statistic to the module of its level.

Such a module has `NAMES`, and a function `summarize(data, names, *, ...)` whose keywords are its options.
"""

import inspect
from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType
from typing import Any

# The modules whose statistics each kind of data has. The first gives the default ones.
_MODULES = {
    "SpeciesTrees": ("trees",),
    "SpeciesTree": ("trees",),
    "TreeArrays": ("trees",),
    "Traits": ("traits", "trees"),
    "Trait": ("traits", "trees"),
    "TraitArrays": ("traits", "trees"),
    "JointRuns": ("traits", "trees"),
    "JointRun": ("traits", "trees"),
    "Genomes": ("genomes",),
    "Genome": ("genomes",),
    "ObservedGenomes": ("genomes",),
    "CountArrays": ("genomes",),
    "Sequences": ("sequences",),
    "Alignments": ("sequences",),
    "ObservedAlignment": ("sequences",),
    "AlignmentArrays": ("sequences",),
}


def _modules(kind: str) -> list[ModuleType]:
    return [import_module(f"zombi_jax.stats.{name}") for name in _MODULES[kind]]


def names_for(kind: str) -> list[str]:
    """The statistics that data of the class with this name may have."""
    return [name for module in _modules(kind) for name in module.NAMES]


def summarize(data: Any, names: str | Iterable[str], **options: Any) -> dict[str, Any]:
    """Statistics by name, each with a row for every replicate. One that is undefined there is NaN.

    An ensemble gives NumPy arrays. Results in fixed shapes give JAX arrays, also under `jit` and `vmap`.
    """
    if type(data).__name__ not in _MODULES:
        raise TypeError(f"summarize takes trees, traits, genomes or sequences, not {data!r:.80}")
    modules, known = _modules(type(data).__name__), names_for(type(data).__name__)
    names = list(dict.fromkeys([names] if isinstance(names, str) else names))
    if unknown := [name for name in names if name not in known]:
        hint = "".join(f" (did you mean {x!r}?)" for x in get_close_matches(str(unknown[0]), known, 1))
        raise ValueError(f"there is no statistic {unknown[0]!r}{hint}; these data have {', '.join(known)}")
    taken = {module: list(inspect.signature(module.summarize).parameters)[2:] for module in modules}
    if unknown := [name for name in options if not any(name in each for each in taken.values())]:
        offered = ", ".join(name for each in taken.values() for name in each) or "none"
        raise TypeError(f"there is no option {unknown[0]!r}; these data have {offered}")
    values: dict[str, Any] = {}
    for module in modules:
        if own := [name for name in names if name in module.NAMES]:
            values |= module.summarize(data, own, **{k: x for k, x in options.items() if k in taken[module]})
    return {name: values[name] for name in names}
