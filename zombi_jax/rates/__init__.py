"""Rates of events: a base number, a `scope` that says what it is counted over, and `modifiers` that scale it.

`parse` reads a rate from text. `RateLike` is the type of all that may be given as one rate, and
`RatesLike` that of a keyword with several.
"""

from zombi_jax.rates import modifiers, scope
from zombi_jax.rates.rate import Rate, RateLike, RatesLike
from zombi_jax.rates.text import parse

__all__ = ["Rate", "RateLike", "RatesLike", "modifiers", "parse", "scope"]
