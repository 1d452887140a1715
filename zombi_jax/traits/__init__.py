"""Traits on given trees."""

from zombi_jax.traits.read import read_tips
from zombi_jax.traits.simulate import simulate_continuous, simulate_discrete
from zombi_jax.traits.switching import discrete
from zombi_jax.traits.trait import Trait
from zombi_jax.traits.traits import Traits

__all__ = ["Trait", "Traits", "discrete", "read_tips", "simulate_continuous", "simulate_discrete"]
