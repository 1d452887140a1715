"""Summary statistics of simulated and of real data."""

from zombi_jax.stats.summarize import summarize

__all__ = ["summarize"]
