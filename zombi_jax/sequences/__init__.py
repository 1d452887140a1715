"""Sequences that evolve on gene trees, species trees or phylograms, and their substitution models."""

from zombi_jax.rates.extents import Extent, Geometric, Lavalette, NegativeBinomial, Zipf
from zombi_jax.sequences.charsets import read_partitions
from zombi_jax.sequences.dna.result import GenomeDna, GenomeSequences
from zombi_jax.sequences.heterogeneity import by_clade, mixture, profile_mixture
from zombi_jax.sequences.model_files import read_paml, read_profiles
from zombi_jax.sequences.model_strings import parse_model
from zombi_jax.sequences.named_models import (
    dayhoff,
    from_generator,
    gtr,
    gy94,
    hky85,
    jc69,
    jtt,
    k80,
    lg,
    poisson,
    reversible,
    wag,
)
from zombi_jax.sequences.read import ObservedAlignment, read_alignment
from zombi_jax.sequences.result import Alignments, Sequences
from zombi_jax.sequences.simulate import simulate_sequences
from zombi_jax.sequences.site_models import m1a, m2a, m3, m7, m8
from zombi_jax.sequences.substitution import SubstitutionModel

__all__ = [
    "Alignments",
    "Extent",
    "GenomeDna",
    "GenomeSequences",
    "Geometric",
    "Lavalette",
    "NegativeBinomial",
    "ObservedAlignment",
    "Sequences",
    "SubstitutionModel",
    "Zipf",
    "by_clade",
    "dayhoff",
    "from_generator",
    "gtr",
    "gy94",
    "hky85",
    "jc69",
    "jtt",
    "k80",
    "lg",
    "m1a",
    "m2a",
    "m3",
    "m7",
    "m8",
    "mixture",
    "parse_model",
    "poisson",
    "profile_mixture",
    "read_alignment",
    "read_paml",
    "read_partitions",
    "read_profiles",
    "reversible",
    "simulate_sequences",
    "wag",
]
