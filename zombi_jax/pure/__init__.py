"""Simulations as pure functions of a key, for use under `jax.jit`, `jax.vmap` and `jax.lax.scan`.

Each makes one replicate, as arrays whose shapes are fixed by a capacity. It runs the same process as the
*ordinary call* of its level, such as `species.simulate_species_tree`. Compiled code cannot raise an error, so
check the `status` of each result.
"""

from zombi_jax.columns.fixed import (
    AlignmentArrays,
    CountArrays,
    GeneAlignmentArrays,
    GeneLogArrays,
    GeneTreeArrays,
    GenomeArrays,
    TraitArrays,
    TreeArrays,
)
from zombi_jax.columns.scores import Scores
from zombi_jax.pure.alignments import sequences
from zombi_jax.pure.arguments import key, tree_arrays
from zombi_jax.pure.content import joint_genomes
from zombi_jax.pure.families import gene_counts
from zombi_jax.pure.gene_trees import completeness, copy_number, genomes, presence
from zombi_jax.pure.lineages import SampledArrays, sampled_tree
from zombi_jax.pure.processes import ProcessArrays, process
from zombi_jax.pure.scores import expectation
from zombi_jax.pure.species import joint, species_tree
from zombi_jax.pure.traits import continuous, discrete, joint_traits, path

__all__ = [
    "AlignmentArrays",
    "CountArrays",
    "GeneAlignmentArrays",
    "GeneLogArrays",
    "GeneTreeArrays",
    "GenomeArrays",
    "ProcessArrays",
    "SampledArrays",
    "Scores",
    "TraitArrays",
    "TreeArrays",
    "completeness",
    "continuous",
    "copy_number",
    "discrete",
    "expectation",
    "gene_counts",
    "genomes",
    "joint",
    "joint_genomes",
    "joint_traits",
    "key",
    "path",
    "presence",
    "process",
    "sampled_tree",
    "sequences",
    "species_tree",
    "tree_arrays",
]
