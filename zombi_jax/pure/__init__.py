"""Simulations as pure functions of a key, for use under `jax.jit`, `jax.vmap` and `jax.lax.scan`."""

from zombi_jax.arrays import AlignmentArrays, CountArrays, TraitArrays, TreeArrays
from zombi_jax.pure.alignments import sequences
from zombi_jax.pure.calls import key
from zombi_jax.pure.genes import gene_counts
from zombi_jax.pure.given import tree_arrays
from zombi_jax.pure.growing import joint, species_tree
from zombi_jax.pure.jumps import ProcessArrays, process
from zombi_jax.pure.walks import continuous, discrete

__all__ = [
    "AlignmentArrays",
    "CountArrays",
    "ProcessArrays",
    "TraitArrays",
    "TreeArrays",
    "continuous",
    "discrete",
    "gene_counts",
    "joint",
    "key",
    "process",
    "sequences",
    "species_tree",
    "tree_arrays",
]
