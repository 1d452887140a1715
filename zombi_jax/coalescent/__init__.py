"""The multispecies coalescent: gene trees within species trees, or within the gene trees of genomes."""

from zombi_jax.coalescent.result import Coalescents, Genealogy, Loci
from zombi_jax.coalescent.simulate import simulate

__all__ = ["Coalescents", "Genealogy", "Loci", "simulate"]
