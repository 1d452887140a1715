"""Encodings of trees as tensors for neural networks, and the training files that phyddle reads."""

from zombi_jax.encode.phyddle import write_phyddle
from zombi_jax.encode.vectors import Encoding, cblv, cdv

__all__ = ["Encoding", "cblv", "cdv", "write_phyddle"]
