"""Encodings of trees as tensors for neural networks, and the training files that phyddle reads."""

from zombi_jax.encode.phyddle import write_phyddle
from zombi_jax.encode.phylodeep import (
    PHYLODEEP_STATISTICS,
    PhyloDeepInput,
    phylodeep_cblv,
    phylodeep_statistics,
)
from zombi_jax.encode.vectors import Encoding, cblv, cdv

__all__ = [
    "PHYLODEEP_STATISTICS",
    "Encoding",
    "PhyloDeepInput",
    "cblv",
    "cdv",
    "phylodeep_cblv",
    "phylodeep_statistics",
    "write_phyddle",
]
