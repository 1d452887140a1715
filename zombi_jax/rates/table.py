"""Several rates under one keyword, as a dict or a matrix.

An example is `{"a->b": 0.1, "b->a": 0.2 * DrivenBy(...)} * OnTime(...)`.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from zombi_jax.inputs.bounds import NON_NEGATIVE
from zombi_jax.inputs.checks import check
from zombi_jax.inputs.labels import as_dict, by_name
from zombi_jax.inputs.traced import is_traced, namespace
from zombi_jax.rates.rate import Rate, ScaledMatrix, is_matrix, rate_for

# How far from zero a generator's row may sum, as a share of its exit rate.
ROW_SUM_TOLERANCE = 2e-5  # lets in numbers saved with six digits
_COARSE_SUM_TOLERANCE = 5e-3  # lets in numbers copied from a paper with three digits


@np.errstate(invalid="ignore", over="ignore")
def is_transposed(matrices: Float[np.ndarray, "... state state"]) -> Bool[np.ndarray, "..."]:
    """Whether each generator seems to be transposed: its columns sum to zero, and its rows do not."""
    einsum = namespace(matrices).einsum
    diagonal = einsum("...ii->...i", matrices)
    if not is_traced(matrices) and not (diagonal < 0).any():
        return np.zeros(matrices.shape[:-2], bool)
    rows, columns = (abs(einsum(f"...ij->...{axis}", matrices)) for axis in "ij")
    exactly, roughly = (
        (columns <= -tolerance * diagonal).all(axis=-1) & (rows > -tolerance * diagonal).any(axis=-1)
        for tolerance in (ROW_SUM_TOLERANCE, _COARSE_SUM_TOLERANCE)
    )
    return exactly | roughly


@dataclass(frozen=True)
class RateTable:
    """The rates that were given for one keyword: a single rate, or a dict or a matrix times a common factor.

    Attributes:
        keyword: The name of the keyword.
        common: The rate that multiplies every entry. Its random factors are the same draws for all of them.
        entries: The rates of a dict, by its keys. It is empty if no dict was given.
        matrix: The matrix as the user gave it, not yet checked, or None.
    """

    keyword: str
    common: Rate
    entries: dict[Any, Rate]
    matrix: Any

    @property
    def modified(self) -> list[Hashable]:
        """The keys of the entries that have modifiers of their own."""
        return [key for key, rate in self.entries.items() if rate.modifiers]

    @property
    def rates(self) -> list[Rate]:
        """The rate of each column of a rate map: first the common one, then each entry with modifiers."""
        return [self.common, *(self.entries[key] for key in self.modified)]

    def column(self, key: Hashable) -> int:
        """The column of a rate map that holds the factors of the entry with this key."""
        return 1 + self.modified.index(key) if key in self.entries and self.entries[key].modifiers else 0

    def numbers(self) -> dict[str, np.ndarray]:
        """Every number in the common rate and in the entries of the dict, by name."""
        numbers = self.common.numbers(self.keyword)
        for key, rate in self.entries.items():
            numbers |= rate.numbers(f"{self.keyword}.{key}")
        return numbers

    def __repr__(self) -> str:
        if self.matrix is None and not self.entries:
            return repr(self.common)
        table = repr(self.entries) if self.entries else "<a matrix>"
        return table if repr(self.common) == "1" else f"{table} * {self.common!r}"


def table_for(keyword: str, value: object, scopes: Sequence[type], modifiers: Sequence[type]) -> RateTable:
    """Convert the value of a keyword that takes a rate, or a dict or a matrix of them, to a `RateTable`.

    Scopes and modifiers other than those listed are refused.
    """

    def checked(name: str, given: object) -> Rate:
        rate = rate_for(name, given, scopes, modifiers)
        return Rate(check(name, rate.base, NON_NEGATIVE), rate.scope, rate.modifiers)

    if keyword != "switch" and not is_matrix(value):
        by_name(keyword, value.labelled_factor if isinstance(value, Rate) else value)
    table, common = (value, 1.0) if is_matrix(value) else (None, value)
    if isinstance(value, ScaledMatrix):
        table, common = value.matrix, value.rate
    table = as_dict(table)
    if not isinstance(table, Mapping):
        return RateTable(keyword, checked(keyword, common), {}, table)
    if not table:
        raise ValueError(f"the dict of {keyword} is empty")
    entries = {key: checked(f"{keyword} of {key!r}", rate) for key, rate in table.items()}
    return RateTable(keyword, checked(keyword, common), entries, None)
