"""The public call of the sequence level."""

from os import PathLike
from typing import Any

from zombi_jax.along.run import run
from zombi_jax.execution import Execution
from zombi_jax.inputs import Ids
from zombi_jax.sequences.model import SequenceModel
from zombi_jax.sequences.partitions import checked_partitions
from zombi_jax.sequences.sequences import Sequences
from zombi_jax.sequences.substitution import SubstitutionModel


def simulate_sequences(
    genomes_or_trees: Any,
    *,
    model: SubstitutionModel | None = None,
    length: Any = None,
    partitions: Any = None,
    substitution: Any = 1.0,
    divergence: Any = None,
    ancestral: bool = False,
    seed: int | None = None,
    replicates: int | Ids | None = None,
    on_limit: str = "raise",
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    execution: Execution | None = None,
) -> Sequences:
    """Evolve sequences down every gene tree of some genomes, or down species trees.

    Args:
        genomes_or_trees: One replicate or an ensemble. Read a phylogram with `ragged="keep"`.
        model: Such as `hky85(2.0).across_sites(gamma_shape=0.5)`.
        length: The number of sites. With 0, only phylograms are made, and no model is needed.
        partitions: In place of those two, a list of `(model, length)` or `(model, length, relative rate)`.
        substitution: The substitutions per site in a unit of time, with any modifiers.
        divergence: The expected substitutions per site from the origin to the deepest tip, in place of the
            number in `substitution`.
        ancestral: Whether to keep every other node's sequence too, the founding ones, and the rate classes.
        replicates: A count, or a range of ids. Of K inputs, replicate `i` runs on input `i % K`.
        seed, on_limit, out, overwrite, execution: As for `species.simulate_species_tree`.

    Example:
        >>> from zombi_jax import sequences, species
        >>> trees = species.simulate_species_tree(1.0, n_extant=5, replicates=3)
        >>> simulate_sequences(trees, model=sequences.jc69(), length=40, divergence=0.2).tip_states.shape
        (3, 5, 40)
    """
    keywords = dict(locals())
    checked = SequenceModel(
        genomes_or_trees,
        checked_partitions(model, length, partitions),
        substitution,
        divergence,
        ancestral,
        on_limit,
    )
    return run(Sequences, checked, checked.trees, keywords)
