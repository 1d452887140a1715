"""The standard genetic code, and the exchangeabilities and frequencies of codons that follow from it."""

from itertools import product

import numpy as np

from zombi_jax.rates.exponential import as_chances
from zombi_jax.sequences.substitution import Matrices, Numbers, Vectors

_CODE = "KNKNTTTTRSRSIIMIQHQHPPPPRRRRLLLLEDEDAAAAGGGGVVVV*Y*YSSSS*CWCLFLF"  # from AAA to TTT
_SENSE = np.array([acid != "*" for acid in _CODE])
_BASES, _ACIDS = np.array(list(product(range(4), repeat=3)))[_SENSE], np.array(list(_CODE))[_SENSE]
CODONS = tuple("".join("ACGT"[base] for base in codon) for codon in _BASES)
BY_POSITION = tuple(f"{base}{position}" for position in "123" for base in "ACGT")


def exchangeabilities(kappa: Numbers, omega: Numbers) -> Matrices:
    """The symmetric matrix of Goldman and Yang's model, for each pair of `kappa` and `omega`."""
    steps = np.abs(_BASES[:, None] - _BASES)
    is_transition, is_silent = steps.sum(axis=2) == 2, _ACIDS[:, None] == _ACIDS
    by_base = ((steps > 0).sum(axis=2) == 1) * (kappa[:, None, None] * is_transition + ~is_transition)
    return by_base * (omega[:, None, None] * ~is_silent + is_silent)


def codon_frequencies(given: Vectors | None) -> Vectors | None:
    """The frequencies of the codons, from those of codons, of bases, or of bases by position."""
    if given is None or given.shape[1] == len(CODONS):
        return given
    return as_chances(given[:, (_BASES + np.array([0, 4, 8])) % given.shape[1]].prod(axis=2))
