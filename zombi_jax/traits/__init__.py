"""Traits on given trees."""

from zombi_jax.rates.switching import discrete
from zombi_jax.traits.read import read_tips
from zombi_jax.traits.result import Trait, Traits
from zombi_jax.traits.simulate import simulate_continuous, simulate_discrete

__all__ = ["Trait", "Traits", "discrete", "read_tips", "simulate_continuous", "simulate_discrete"]
