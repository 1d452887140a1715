"""Any jump process on the engine: finite chains, reaction networks, and your own JAX functions."""

from zombi_jax.gillespie.chain import MarkovChain
from zombi_jax.gillespie.custom import Process
from zombi_jax.gillespie.reactions import Reactions
from zombi_jax.gillespie.result import History, Run, Runs
from zombi_jax.gillespie.simulate import simulate
from zombi_jax.gillespie.statespace import StateSpace

__all__ = ["History", "MarkovChain", "Process", "Reactions", "Run", "Runs", "StateSpace", "simulate"]
