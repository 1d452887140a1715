"""Gene families and ordered genomes that evolve along given species trees, and the reading of real ones."""

from zombi_jax.genomes.forest import KINDS
from zombi_jax.genomes.gene_tree import GeneTree
from zombi_jax.genomes.nucleotide.result import NucleotideGenome, NucleotideGenomes
from zombi_jax.genomes.nucleotide.simulate import simulate_genomes_nucleotide
from zombi_jax.genomes.read import ObservedGenomes, from_orders, read_counts
from zombi_jax.genomes.result import Genome, Genomes
from zombi_jax.genomes.simulate import genome, simulate_genomes_family, simulate_genomes_ordered
from zombi_jax.models.genomes import Distance
from zombi_jax.models.named_families import Family, family

__all__ = [
    "KINDS",
    "Distance",
    "Family",
    "GeneTree",
    "Genome",
    "Genomes",
    "NucleotideGenome",
    "NucleotideGenomes",
    "ObservedGenomes",
    "family",
    "from_orders",
    "genome",
    "read_counts",
    "simulate_genomes_family",
    "simulate_genomes_nucleotide",
    "simulate_genomes_ordered",
]
