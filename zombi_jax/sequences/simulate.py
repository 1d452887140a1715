"""The public call of the sequence level."""

from typing import Any

from zombi_jax.genomes import Genome, Genomes
from zombi_jax.models import Substitutions, public_call
from zombi_jax.run.simulate import simulate
from zombi_jax.run.simulator import simulator_for
from zombi_jax.sequences.model import SequenceSimulator
from zombi_jax.sequences.sequences import Sequences
from zombi_jax.species import SpeciesTree, SpeciesTrees


@public_call(Substitutions)
def simulate_sequences(
    genomes_or_trees: Genomes | Genome | SpeciesTrees | SpeciesTree, **keywords: Any
) -> Sequences:
    """Evolve sequences down every gene tree of some genomes, or down species trees.

    Args:
        genomes_or_trees: One replicate or an ensemble. Read a phylogram with `ragged="keep"`.

    Example:
        >>> from zombi_jax import sequences, species
        >>> trees = species.simulate_species_tree(1.0, n_extant=5, replicates=3)
        >>> simulate_sequences(trees, model=sequences.jc69(), length=40, divergence=0.2).tip_states.shape
        (3, 5, 40)
    """
    return simulate(Substitutions, keywords, genomes_or_trees)


simulator_for.register(Substitutions, SequenceSimulator)
