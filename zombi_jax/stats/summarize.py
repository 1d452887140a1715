"""`stats.summarize`, which checks the names of statistics and sends each to the module of its level.

Such a module has `NAMES`, the statistics that it offers, and a function `summarize(data, names, *, ...)`
whose keywords are its options. It is imported only when data of its level are summarized.
"""

import inspect
from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType
from typing import Any

from jaxtyping import PyTree

from zombi_jax.errors import described

# For each class of data, the modules whose statistics it has.
_MODULES = {
    "SpeciesTrees": ("trees",),
    "SpeciesTree": ("trees",),
    "TreeArrays": ("trees",),
    "SampledTrees": ("traits", "trees"),
    "SampledTree": ("traits", "trees"),
    "Traits": ("traits", "trees"),
    "Trait": ("traits", "trees"),
    "TraitArrays": ("traits", "trees"),
    "JointRuns": ("traits", "trees"),
    "JointRun": ("traits", "trees"),
    "ContentRun": ("traits", "trees", "genomes"),
    "Genomes": ("genomes",),
    "Genome": ("genomes",),
    "NucleotideGenomes": ("genomes",),
    "NucleotideGenome": ("genomes",),
    "ObservedGenomes": ("genomes",),
    "CountArrays": ("genomes",),
    "GenomeArrays": ("genomes",),
    "Coalescents": ("gene_trees",),
    "Loci": ("gene_trees",),
    "ObservedGeneTrees": ("gene_trees",),
    "Sequences": ("sequences",),
    "Alignments": ("sequences",),
    "ObservedAlignment": ("sequences",),
    "AlignmentArrays": ("sequences",),
    "GeneAlignmentArrays": ("sequences",),
}


def _modules(kind: str) -> list[ModuleType]:
    return [import_module(f"zombi_jax.stats.{name}") for name in _MODULES[kind]]


def names_for(kind: str) -> list[str]:
    """The names of all the statistics that data may have whose class is called `kind`."""
    return [name for module in _modules(kind) for name in module.NAMES]


def _genes_of(data: object) -> object:
    """The genomes of a joint run, or None if the data are of another kind."""
    name = {"JointRuns": "genomes", "ContentRun": "genome"}.get(type(data).__name__)
    return None if name is None else getattr(data, name, None)


def summarize(data: object, names: str | Iterable[str], **options: Any) -> dict[str, PyTree]:
    """Compute summary statistics of simulated or real trees, traits, genomes or sequences.

    The manual's pages on statistics list the names and the options of each level.

    Args:
        data: An ensemble, which may be on disk; one replicate; real data from a reader such as `read_trees`,
            `read_tips`, `read_counts` or `read_alignment`; or a result of `pure`, whose arrays have fixed
            shapes.
        names: The name of a statistic, or several.
        options: Those that the statistics take, such as `ltt_ages` for "ltt" or `min_tips` for genomes.

    Returns:
        An array of float64 for each name, with a row for every replicate. It is NaN where the statistic is
            undefined, and in a flagged row. The arrays are NumPy's, except that a result of `pure` gives JAX
            arrays, also under `jit` and `vmap`.
    """
    if type(data).__name__ in ("GenomeSequences", "GenomeDna"):
        raise TypeError("the DNA of nucleotide genomes has no statistics, but the genomes themselves have")
    if type(data).__name__ not in _MODULES:
        raise TypeError(
            f"summarize takes trees, traits, genomes, gene trees or sequences, not {described(data)}"
        )
    genes = _genes_of(data)
    kind = type(data).__name__ if genes is None else "ContentRun"
    modules, known = _modules(kind), names_for(kind)
    names = list(dict.fromkeys([names] if isinstance(names, str) else names))
    if unknown := [name for name in names if name not in known]:
        hint = "".join(f" (did you mean {x!r}?)" for x in get_close_matches(str(unknown[0]), known, 1))
        raise ValueError(f"there is no statistic {unknown[0]!r}{hint}; these data have {', '.join(known)}")
    taken = {module: list(inspect.signature(module.summarize).parameters)[2:] for module in modules}
    if unknown := [name for name in options if not any(name in each for each in taken.values())]:
        offered = ", ".join(name for each in taken.values() for name in each) or "none"
        raise TypeError(f"there is no option {unknown[0]!r}; these data have {offered}")
    values: dict[str, PyTree] = {}
    for module in modules:
        if own := [name for name in names if name in module.NAMES]:
            part = genes if genes is not None and module is modules[-1] else data
            values |= module.summarize(part, own, **{k: x for k, x in options.items() if k in taken[module]})
    return {name: values[name] for name in names}
