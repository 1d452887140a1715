"""Rates: scopes, modifiers and their text form."""

from zombi_jax.rates import modifiers, scope
from zombi_jax.rates.rate import Rate
from zombi_jax.rates.text import parse

__all__ = ["Rate", "modifiers", "parse", "scope"]
