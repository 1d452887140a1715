"""Traits that evolve along given trees: Brownian motion, Ornstein-Uhlenbeck, Mk and threshold models.

`read_tips` puts observed values into the same kind of result. `discrete` and `continuous` describe the traits
of joint runs.
"""

from zombi_jax.rates.switching import discrete
from zombi_jax.traits.read import read_tips
from zombi_jax.traits.result import Trait, Traits
from zombi_jax.traits.simulate import continuous, simulate_continuous, simulate_discrete

__all__ = [
    "Trait",
    "Traits",
    "continuous",
    "discrete",
    "read_tips",
    "simulate_continuous",
    "simulate_discrete",
]
