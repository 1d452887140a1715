"""Scopes: what a rate is counted over."""

from typing import Any

from zombi_jax.rates.rate import Rate, checked_rate

__all__ = ["Global", "PerChromosome", "PerCopy", "PerLineage", "PerSite"]


class _Scope(Rate):
    def __init__(self, base: Any) -> None:
        inner = checked_rate(base)
        if inner.scope:
            raise TypeError(
                f"a rate has one scope, not both {type(self).__name__} and {inner.scope.__name__}"
            )
        super().__init__(inner.base, type(self), inner.modifiers)
        self.labelled_factor = inner.labelled_factor


class Global(_Scope):
    """The total rate is `base`, as long as the event has anything to act on."""


class PerLineage(_Scope):
    """Each living lineage has the rate `base`."""


class PerCopy(_Scope):
    """Each gene copy has the rate `base`."""


class PerSite(_Scope):
    """Each site of a sequence has the rate `base`."""


class PerChromosome(_Scope):
    """Each chromosome has the rate `base`."""
