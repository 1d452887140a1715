"""Exact answers from a generator."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from zombi_jax.gillespie.generator import Generator, as_generator, chain_start
from zombi_jax.inputs import NON_NEGATIVE, checked
from zombi_jax.validate.exponential import propagate


@dataclass(frozen=True)
class Benchmarks:
    """What a chain does by `total_time`.

    Attributes:
        probabilities: The chance of being in each state at that time.
        occupation: The expected time in each state.
        transitions: The expected jumps from each state to each other. It is sparse if the generator was.
    """

    probabilities: np.ndarray
    occupation: np.ndarray
    transitions: Any


def expectations(
    generator: Generator, start: np.ndarray, total_time: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From a distribution: the last distribution, the time by state, and the jumps by edge."""
    ends, rates = generator.until(total_time)
    occupation, jumps = np.zeros(generator.size), np.zeros(len(generator.source))
    for length, edges in zip(np.diff(ends, prepend=0).tolist(), rates, strict=True):
        start, times = propagate(generator.matrix(edges), start, length)
        occupation += times
        jumps += times[generator.source] * edges
    return start, occupation, jumps


def generator_benchmarks(generator: Any, start: Any = 0, *, total_time: float) -> Benchmarks:
    """State probabilities, occupation times and transition counts, from the matrix exponential.

    Args:
        generator: Any that `gillespie.MarkovChain` takes, but the same for all replicates. The results
            are in the order of its rows.
        start: A state, or the probability of each state.

    Example:
        >>> generator_benchmarks([[-1, 1], [0, 0]], start=0, total_time=2).probabilities.round(4)
        array([0.1353, 0.8647])
    """
    edges, end = as_generator(generator), checked("total_time", total_time, NON_NEGATIVE)
    if end.ndim:
        raise ValueError("total_time must be one number")
    # There are no replicates here, so a list of whole numbers can only be probabilities.
    first = chain_start(np.multiply(start, 1.0) if np.ndim(start) else start, edges)
    if first.ndim and first.dtype.kind != "f":
        raise ValueError(f"start must be one state, or {edges.size} probabilities")
    final, occupation, jumps = expectations(
        edges, first if first.ndim else 1.0 * (np.arange(edges.size) == first), float(end)
    )
    transitions = edges.matrix(jumps)
    return Benchmarks(final, occupation, transitions if edges.is_sparse else transitions.toarray())
