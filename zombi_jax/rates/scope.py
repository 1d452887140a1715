"""Scopes: what a rate is counted over.

A scope wraps a base rate, as in `PerLineage(0.5)`. The base is a number, an array with one for each
replicate, or a product with modifiers.
"""

from zombi_jax.rates.rate import Rate, RateLike, checked_rate

__all__ = ["Global", "PerChromosome", "PerCopy", "PerLineage", "PerSite"]


class _Scope(Rate):
    """A rate whose scope is its own class."""

    def __init__(self, base: RateLike) -> None:
        inner = checked_rate(base)
        if inner.scope:
            raise TypeError(
                f"a rate has one scope, not both {type(self).__name__} and {inner.scope.__name__}"
            )
        super().__init__(inner.base, type(self), inner.modifiers)
        self.labelled_factor = inner.labelled_factor


class Global(_Scope):
    """`base` is the total rate of the event, as long as it has any lineage or gene to act on."""


class PerLineage(_Scope):
    """Each living lineage has the rate `base`, so the total grows with the number of lineages."""


class PerCopy(_Scope):
    """Each gene copy has the rate `base`, so the total grows with the number of copies."""


class PerSite(_Scope):
    """Each site of a sequence has the rate `base`."""


class PerChromosome(_Scope):
    """Each chromosome has the rate `base`."""
