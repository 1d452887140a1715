"""Whole studies, from a model file or from a Python function of replicate ids."""

from zombi_jax.results.arrays import Arrays
from zombi_jax.study.mapping import map_replicates
from zombi_jax.study.running import run

__all__ = ["Arrays", "map_replicates", "run"]
