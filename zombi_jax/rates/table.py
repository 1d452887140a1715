"""Several rates under one keyword, such as `{"a->b": 0.1, "b->a": 0.2 * DrivenBy(...)} * OnTime(...)`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from zombi_jax.inputs.bounds import NON_NEGATIVE
from zombi_jax.inputs.checks import check
from zombi_jax.inputs.labels import as_dict, by_name
from zombi_jax.inputs.traced import is_traced, namespace
from zombi_jax.rates.rate import Rate, ScaledMatrix, is_matrix, rate_for

ROW_SUM_TOLERANCE = 2e-5  # of the row's exit rate, which lets in numbers saved with six digits
_COARSE_SUM_TOLERANCE = 5e-3  # the same, for numbers copied from a paper with three digits


@np.errstate(invalid="ignore", over="ignore")
def is_transposed(matrices: np.ndarray) -> np.ndarray:
    """For each square matrix, whether its columns sum to zero and its rows do not."""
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
    """`common` multiplies every entry, so its random factors are the same for all of them.

    Attributes:
        entries: The rates of a dict, by its keys.
        matrix: The numbers of a matrix, yet to be checked, or None.
    """

    slot: str
    common: Rate
    entries: dict[Any, Rate]
    matrix: Any

    @property
    def modified(self) -> list[Any]:
        """The keys of the entries that have modifiers of their own."""
        return [key for key, rate in self.entries.items() if rate.modifiers]

    @property
    def rates(self) -> list[Rate]:
        """A rate for each column of a rate map: the common one, and those of the modified entries."""
        return [self.common, *(self.entries[key] for key in self.modified)]

    def column(self, key: Any) -> int:
        """The column of a rate map that holds an entry's factors."""
        return 1 + self.modified.index(key) if key in self.entries and self.entries[key].modifiers else 0

    def numbers(self) -> dict[str, np.ndarray]:
        numbers = self.common.numbers(self.slot)
        for key, rate in self.entries.items():
            numbers |= rate.numbers(f"{self.slot}.{key}")
        return numbers

    def __repr__(self) -> str:
        if self.matrix is None and not self.entries:
            return repr(self.common)
        table = repr(self.entries) if self.entries else "<a matrix>"
        return table if repr(self.common) == "1" else f"{table} * {self.common!r}"


def table_for(slot: str, value: Any, scopes: Sequence[type], modifiers: Sequence[type]) -> RateTable:
    """What was given for a slot that takes a rate, or a dict or a matrix of them."""

    def checked(name: str, given: Any) -> Rate:
        rate = rate_for(name, given, scopes, modifiers)
        return Rate(check(name, rate.base, NON_NEGATIVE), rate.scope, rate.modifiers)

    if slot != "switch" and not is_matrix(value):
        by_name(slot, value.labelled_factor if isinstance(value, Rate) else value)
    table, common = (value, 1.0) if is_matrix(value) else (None, value)
    if isinstance(value, ScaledMatrix):
        table, common = value.matrix, value.rate
    table = as_dict(table)
    if not isinstance(table, Mapping):
        return RateTable(slot, checked(slot, common), {}, table)
    if not table:
        raise ValueError(f"the dict of {slot} is empty")
    entries = {key: checked(f"{slot} of {key!r}", rate) for key, rate in table.items()}
    return RateTable(slot, checked(slot, common), entries, None)
