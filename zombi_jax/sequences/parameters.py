"""Checks of the numbers of a substitution model. Each is given once, or once for each replicate."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zombi_jax.along.exponential import as_chances
from zombi_jax.inputs import (
    NON_NEGATIVE,
    Rule,
    checked,
    first_breach,
    real_array,
    run_length,
    show,
    side_by_side,
)
from zombi_jax.labels import vector_in_order
from zombi_jax.traced import is_traced, spoiled

_ROUNDING = 1.001e-3  # times the root of their number, how far chances with three decimals miss a sum of 1
_MOST_SHOWN = 64


class Parameter(NamedTuple):
    """`values` have the replicates on their first axis if it `varies`, and else no such axis."""

    values: Any
    varies: bool

    def at(self, rows: slice) -> Any:
        """With a row for each of some replicates, or one for all."""
        return self.values[rows] if self.varies else self.values[None]

    def breach(self, holds: np.ndarray) -> tuple[int, str] | None:
        """As `first_breach`, of a test with a row for each replicate or one for all."""
        return first_breach(holds if self.varies else holds[0])

    def spoiled(self, holds: Any) -> "Parameter":
        """With NaN if a traced test fails."""
        return self._replace(values=spoiled(self.values, holds.all()))

    def __repr__(self) -> str:
        if self.varies or is_traced(self.values) or self.values.size > _MOST_SHOWN:
            shape = (run_length(self.values), *self.values.shape[1:]) if self.varies else self.values.shape
            return f"<{' x '.join(f'{size:,}' for size in shape)} values>"
        return repr(self.values.tolist()) if self.values.ndim else show(self.values)


def number(name: str, value: Any, rule: Rule) -> Parameter:
    """One number."""
    values = checked(name, value, rule)
    return Parameter(values, values.ndim > 0)


def vector(name: str, value: Any, *keys: Sequence[str]) -> Parameter:
    """Numbers that are at least 0: as many as one of the lists of `keys` has, or labelled with them."""
    if isinstance(value, Mapping):
        known = max(keys, key=lambda each: len(value.keys() & set(each)), default=[])
        if odd := sorted(map(str, value.keys() ^ set(known))):
            fault = "lacks" if odd[0] in known else "has the unknown key"
            raise ValueError(f"the dict of {name} {fault} {odd[0]!r}; it takes {' '.join(known) or 'a list'}")
        value = side_by_side([checked(name, value[x], NON_NEGATIVE) for x in known], axis=-1)
    values = real_array(name, vector_in_order(name, value, *keys))
    if values.ndim not in (1, 2) or (keys and values.shape[-1] not in map(len, keys)):
        wanted = " or ".join(f"{len(x)} values ({' '.join(x[:20])}{' ...' * (len(x) > 20)})" for x in keys)
        found = values.size if values.ndim < 2 else f"an array of shape {values.shape}"
        raise ValueError(f"{name} must be {wanted or 'a list'}, or a row of them per replicate, not {found}")
    given = Parameter(values, values.ndim == 2)
    rows = given.at(slice(None))
    if breach := given.breach(NON_NEGATIVE.holds(rows).all(axis=1)):
        wrong = rows[breach[0]][~NON_NEGATIVE.holds(rows[breach[0]])][0]
        raise ValueError(f"{name} must be {NON_NEGATIVE.words}, but one is {show(wrong)}{breach[1]}")
    return given.spoiled(NON_NEGATIVE.holds(values))


def chances(name: str, given: Parameter, groups: int = 1) -> Parameter:
    """A vector that sums to 1, in each of some equal groups, with its rounding taken out."""
    grouped = given.at(slice(None)).reshape(-1, groups, given.values.shape[-1] // groups)
    sums = grouped.sum(axis=2)
    holds = (abs(sums - 1) <= _ROUNDING * grouped.shape[2] ** 0.5).all(axis=1)
    if breach := given.breach(holds):
        found = " and ".join(f"{total:.6g}" for total in sums[breach[0]])
        raise ValueError(f"{name} must sum to 1, but sum to {found}{breach[1]}")
    return given._replace(values=as_chances(grouped).reshape(given.values.shape)).spoiled(holds)
