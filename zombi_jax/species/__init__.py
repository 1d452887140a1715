"""Species trees: simulated under birth-death models, or read from Newick and NEXUS."""

from zombi_jax.species.likelihood import log_likelihood
from zombi_jax.species.read import parse_trees, read_trees
from zombi_jax.species.result import SpeciesTree, SpeciesTrees
from zombi_jax.species.simulate import simulate_species_tree
from zombi_jax.trees.nodes import FATES

__all__ = [
    "FATES",
    "SpeciesTree",
    "SpeciesTrees",
    "log_likelihood",
    "parse_trees",
    "read_trees",
    "simulate_species_tree",
]
