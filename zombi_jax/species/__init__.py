"""Species trees."""

from zombi_jax.species.fates import FATES
from zombi_jax.species.read import parse_trees, read_trees
from zombi_jax.species.simulate import simulate_species_tree
from zombi_jax.species.tree import SpeciesTree
from zombi_jax.species.trees import SpeciesTrees

__all__ = ["FATES", "SpeciesTree", "SpeciesTrees", "parse_trees", "read_trees", "simulate_species_tree"]
