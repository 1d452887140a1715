"""Joint runs, whose parts drive each other: a tree with its trait or genes, or traits on given trees."""

from zombi_jax.joint import content_simulate  # noqa: F401, which registers its simulator
from zombi_jax.joint.dependent import simulate_traits
from zombi_jax.joint.result import JointRun, JointRuns
from zombi_jax.joint.simulate import simulate_joint

__all__ = ["JointRun", "JointRuns", "simulate_joint", "simulate_traits"]
