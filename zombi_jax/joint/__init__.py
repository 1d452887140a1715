"""Joint runs, whose parts drive each other: a tree and its trait, or several traits on given trees."""

from zombi_jax.joint.dependent import simulate_traits
from zombi_jax.joint.result import JointRun, JointRuns
from zombi_jax.joint.simulate import simulate_joint

__all__ = ["JointRun", "JointRuns", "simulate_joint", "simulate_traits"]
