"""The genetic codes of NCBI, and the exchangeabilities and frequencies of codons that follow from one."""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Shaped

from zombi_jax.execution import whole_number
from zombi_jax.rates.exponential import as_chances
from zombi_jax.sequences.substitution import Matrices, Numbers, Vectors

_TRIPLETS = ["".join(bases) for bases in product("ACGT", repeat=3)]
_STANDARD = "KNKNTTTTRSRSIIMIQHQHPPPPRRRRLLLLEDEDAAAAGGGGVVVV*Y*YSSSS*CWCLFLF"  # from AAA to TTT
# By NCBI's number, the codons that differ from the standard code, each with its amino acid or * for stop.
# In the codes 27, 28 and 31, codons that may be either count as amino acids.
_CHANGES = {
    1: "",
    2: "AGA* AGG* ATAM TGAW",
    3: "ATAM CTAT CTCT CTGT CTTT TGAW",
    4: "TGAW",
    5: "AGAS AGGS ATAM TGAW",
    6: "TAAQ TAGQ",
    9: "AAAN AGAS AGGS TGAW",
    10: "TGAC",
    11: "",
    12: "CTGS",
    13: "AGAG AGGG ATAM TGAW",
    14: "AAAN AGAS AGGS TAAY TGAW",
    15: "TAGQ",
    16: "TAGL",
    21: "AAAN AGAS AGGS ATAM TGAW",
    22: "TAGL TCA*",
    23: "TTA*",
    24: "AGAS AGGK TGAW",
    25: "TGAG",
    26: "CTGA",
    27: "TAAQ TAGQ TGAW",
    28: "TAAQ TAGQ TGAW",
    29: "TAAY TAGY",
    30: "TAAE TAGE",
    31: "TAAE TAGE TGAW",
    32: "TAGW",
    33: "AGAS AGGK TAAY TGAW",
}
BY_POSITION = tuple(f"{base}{position}" for position in "123" for base in "ACGT")


class GeneticCode(NamedTuple):
    """The sense codons of a genetic code in alphabetical order, with their bases and their amino acids."""

    codons: tuple[str, ...]
    bases: Int[np.ndarray, "codon 3"]
    acids: Shaped[np.ndarray, " codon"]

    def exchangeabilities(self, kappa: Numbers, omega: Numbers) -> Matrices:
        """The symmetric matrix of Goldman and Yang's model, for each pair of `kappa` and `omega`."""
        steps = np.abs(self.bases[:, None] - self.bases)
        is_transition, is_silent = steps.sum(axis=2) == 2, self.acids[:, None] == self.acids
        by_base = ((steps > 0).sum(axis=2) == 1) * (kappa[..., None, None] * is_transition + ~is_transition)
        return by_base * (omega[..., None, None] * ~is_silent + is_silent)

    def frequencies(self, given: Vectors | None) -> Vectors:
        """The frequencies of the codons, from those of codons, of bases, or of bases by position."""
        if given is None:
            return np.full((1, len(self.codons)), 1 / len(self.codons))
        if given.shape[1] == len(self.codons):
            return given
        return as_chances(given[:, (self.bases + np.array([0, 4, 8])) % given.shape[1]].prod(axis=2))


@cache
def _code(number: int) -> GeneticCode:
    acids = dict(zip(_TRIPLETS, _STANDARD, strict=True)) | {x[:3]: x[3] for x in _CHANGES[number].split()}
    sense = {codon: acid for codon, acid in acids.items() if acid != "*"}
    bases = np.array([list(map("ACGT".index, codon)) for codon in sense])
    return GeneticCode(tuple(sense), bases, np.array(list(sense.values())))


def genetic_code(number: object) -> GeneticCode:
    """The genetic code that has this number at NCBI."""
    if (known := whole_number("code", number, 1, max(_CHANGES))) not in _CHANGES:
        raise ValueError(f"NCBI has no genetic code {known}; its codes are 1 to 6, 9 to 16 and 21 to 33")
    return _code(known)


def are_codons(alphabet: tuple[str, ...]) -> bool:
    """Whether an alphabet is the sense codons of some genetic code."""
    return len(alphabet[0]) == 3 and any(alphabet == _code(number).codons for number in _CHANGES)
