"""Simulate any Markov jump process: a finite chain, a reaction network, or a process of your own.

Build a `MarkovChain`, `Reactions` or `Process`, or call `read_sbml`, and pass it to `simulate`.
`time_course` keeps only the means and quantiles of the runs.
"""

from zombi_jax.gillespie.chain import MarkovChain
from zombi_jax.gillespie.course import TimeCourse
from zombi_jax.gillespie.custom import Process
from zombi_jax.gillespie.pooling import time_course
from zombi_jax.gillespie.reactions import Reactions
from zombi_jax.gillespie.result import History, Run, Runs
from zombi_jax.gillespie.rules import Event
from zombi_jax.gillespie.sbml import read_sbml
from zombi_jax.gillespie.simulate import simulate
from zombi_jax.gillespie.statespace import StateSpace

__all__ = [
    "Event",
    "History",
    "MarkovChain",
    "Process",
    "Reactions",
    "Run",
    "Runs",
    "StateSpace",
    "TimeCourse",
    "read_sbml",
    "simulate",
    "time_course",
]
