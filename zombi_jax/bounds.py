"""The ranges that numbers must lie in. This module imports no NumPy, so that `--help` stays quick."""

from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple


class Rule(NamedTuple):
    """What the values of a parameter must be, in words and as a test of an array."""

    words: str
    holds: Callable[[Any], Any]


FINITE = Rule("finite", lambda x: abs(x) < inf)
NON_NEGATIVE = Rule("finite and at least 0", lambda x: (x >= 0) & (x < inf))
POSITIVE = Rule("finite and above 0", lambda x: (x > 0) & (x < inf))
FRACTION = Rule("from 0 to 1", lambda x: (x >= 0) & (x <= 1))
POSITIVE_FRACTION = Rule("above 0 and at most 1", lambda x: (x > 0) & (x <= 1))
COUNT = Rule("a whole number, at least 0", lambda x: NON_NEGATIVE.holds(x) & (x == x.round()))
POSITIVE_COUNT = Rule("a whole number, at least 1", lambda x: COUNT.holds(x) & (x > 0))


def whole_between(lowest: int, highest: int) -> Rule:
    """Whole numbers from `lowest` to `highest`, both included."""
    return Rule(
        f"a whole number from {lowest} to {highest:,}",
        lambda x: COUNT.holds(x) & (x >= lowest) & (x <= highest),
    )
