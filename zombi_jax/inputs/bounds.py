"""The ranges that numbers must lie in. This module imports no NumPy, so that `--help` stays quick."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import numpy as np


class Bounds(NamedTuple):
    """The values that a parameter may take.

    Attributes:
        words: The requirement, as it ends the sentence "birth must be ...".
        holds: A function that says of each value in an array whether it meets the requirement.
    """

    words: str
    holds: Callable[[np.ndarray], Any]


FINITE = Bounds("finite", lambda x: abs(x) < inf)
NON_NEGATIVE = Bounds("finite and at least 0", lambda x: (x >= 0) & (x < inf))
POSITIVE = Bounds("finite and above 0", lambda x: (x > 0) & (x < inf))
FRACTION = Bounds("from 0 to 1", lambda x: (x >= 0) & (x <= 1))
POSITIVE_FRACTION = Bounds("above 0 and at most 1", lambda x: (x > 0) & (x <= 1))
COUNT = Bounds("a whole number, at least 0", lambda x: NON_NEGATIVE.holds(x) & (x == x.round()))
POSITIVE_COUNT = Bounds("a whole number, at least 1", lambda x: COUNT.holds(x) & (x > 0))


def whole_between(lowest: int, highest: int) -> Bounds:
    """Whole numbers from `lowest` to `highest`, both included."""
    return Bounds(
        f"a whole number from {lowest} to {highest:,}",
        lambda x: COUNT.holds(x) & (x >= lowest) & (x <= highest),
    )
