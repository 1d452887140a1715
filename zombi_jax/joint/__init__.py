"""Joint runs: species trees that grow together with a trait that drives their birth and death."""

from zombi_jax.joint.result import JointRun, JointRuns
from zombi_jax.joint.simulate import simulate_joint

__all__ = ["JointRun", "JointRuns", "simulate_joint"]
