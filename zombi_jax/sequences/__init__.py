"""Sequences on gene trees, species trees and phylograms."""

from zombi_jax.sequences.alignments import Alignments
from zombi_jax.sequences.custom import from_generator, reversible
from zombi_jax.sequences.models import dayhoff, gtr, gy94, hky85, jc69, jtt, k80, lg, poisson, wag
from zombi_jax.sequences.observed import ObservedAlignment, read_alignment
from zombi_jax.sequences.sequences import Sequences
from zombi_jax.sequences.simulate import simulate_sequences
from zombi_jax.sequences.substitution import SubstitutionModel

__all__ = [
    "Alignments",
    "ObservedAlignment",
    "Sequences",
    "SubstitutionModel",
    "dayhoff",
    "from_generator",
    "gtr",
    "gy94",
    "hky85",
    "jc69",
    "jtt",
    "k80",
    "lg",
    "poisson",
    "read_alignment",
    "reversible",
    "simulate_sequences",
    "wag",
]
