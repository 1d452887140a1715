"""Sequences that evolve on gene trees, species trees or phylograms, and their substitution models."""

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
