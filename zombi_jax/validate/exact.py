"""Exact answers from a generator Q: the state probabilities `start @ exp(Q t)`, and their integral in time.

There are three methods, of which `propagate` picks the cheapest. All begin by uniformisation, which writes
the chain as one that steps at a constant rate, the highest of any state, and often stays where it is. Their
arguments are that chain's transposed matrix `step`, the distribution at the `start`, and the `mean` number of
steps. A chain is stiff if that number is large.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from jaxtyping import Float
from scipy import sparse, special
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from zombi_jax.errors import LimitError
from zombi_jax.gillespie.generator import Generator, GeneratorLike, StartLike, as_generator, chain_start
from zombi_jax.inputs.bounds import NON_NEGATIVE
from zombi_jax.inputs.checks import checked

# The unit of cost is one pass over one stored entry of a matrix.
_CALL = 4000  # the overhead of one product of a matrix and a vector
_QUICK = 1e9  # a series that costs less is used without a look at the alternative
_MOST = 1e11  # no method may cost more
_MOST_DENSE = 2500  # states, up to which a dense matrix may be squared
_TOLERANCE = 1e-10

ByState: TypeAlias = Float[np.ndarray, " state"]
# The probabilities at the end, and their mean over the whole time.
Answer: TypeAlias = tuple[ByState, ByState]


def _one_jump(jumps: sparse.csr_array) -> tuple[sparse.csr_array, float]:
    """The uniformised chain's matrix, transposed, and the rate of its steps."""
    exits = jumps.sum(axis=1)
    return sparse.csr_array((jumps + sparse.diags_array(exits.max() - exits)).T / exits.max()), exits.max()


def _series(step: sparse.csr_array, start: ByState, mean: float) -> Answer:
    """Sum over the number of steps, which is Poisson (Jensen 1953). No term is negative, so none cancel."""
    counts = np.arange(int(mean + 10 * math.sqrt(mean) + 25))
    # The Poisson weights come from the ratios of neighbours. The usual formula loses digits at large means.
    logs = np.append(0, np.log(mean / counts[1:]))
    mode = int(mean)
    weights = np.exp(np.concatenate([-np.cumsum(logs[mode:0:-1])[::-1], [0], np.cumsum(logs[mode + 1 :])]))
    weights /= weights.sum()
    tails = np.append(np.cumsum(weights[:0:-1])[::-1], 0) / mean
    final, integral = np.zeros_like(start), np.zeros_like(start)
    for weight, tail in zip(weights.tolist(), tails.tolist(), strict=True):
        if weight:
            final += weight * start
        integral += tail * start
        start = step @ start
    return final, integral


def _by_squaring(step: sparse.csr_array, start: ByState, mean: float) -> Answer:
    """Sum the series for a short time, and double that time by squaring the dense matrix.

    Nothing is subtracted, so slow rates keep their precision beside fast ones.
    """
    doublings = max(0, math.ceil(math.log2(mean)))
    short = math.ldexp(mean, -doublings)
    matrix, integral = _series(step, np.eye(len(start)), short)[0], _series(step, start, short)[1]
    for _ in range(doublings):
        integral = (integral + matrix @ integral) / 2
        matrix = matrix @ matrix
        matrix /= matrix.sum(axis=0)
        matrix[matrix < 1e-150] = 0  # products that underflow are very slow
    return matrix @ start, integral


def _pade_fractions(order: int = 6) -> list[tuple[complex, complex]]:
    """The partial fractions of the (order - 1, order) Pade approximant of exp, as poles and residues.

    The poles come in conjugate pairs, of which only the one above the real axis is listed.
    """
    top, bottom = (
        np.polynomial.Polynomial(
            [sign**j * special.comb(degree, j) / special.perm(2 * order - 1, j) for j in range(degree + 1)]
        )
        for degree, sign in ((order - 1, 1), (order, -1))
    )
    return [(pole, top(pole) / bottom.deriv()(pole)) for pole in bottom.roots().tolist() if pole.imag > 0]


def _by_solving(step: sparse.csr_array, start: ByState, mean: float) -> Answer:
    """Cross the time in equal parts, each by a Pade approximant, which needs only sparse linear solves.

    The approximant damps the fast modes of a stiff chain. The number of parts, `power`, is tripled until the
    answer stops changing.
    """
    identity = sparse.eye_array(len(start))
    # The diagonal is taken from the other entries, so that a slow state's is not rounded against 1.
    flows = (step - sparse.diags_array(step.diagonal())) * mean
    generator, earlier, power = flows - sparse.diags_array(flows.sum(axis=0)), None, 4
    while power * len(start) < _MOST / 100:
        solvers = [
            (pole, residue, splu(sparse.csc_array(generator / power - pole * identity), "MMD_AT_PLUS_A"))
            for pole, residue in _pade_fractions()
        ]
        final, integral = start, np.zeros_like(start)
        for _ in range(power):
            # The offset keeps the solver clear of underflow, which is very slow.
            terms = [(pole, 2 * residue * lu.solve(final + (1e-200 + 0j))) for pole, residue, lu in solvers]
            integral = integral + np.sum([(term / pole).real for pole, term in terms], axis=0) / power
            final = np.sum([term.real for _, term in terms], axis=0)
        answer = np.stack([final / final.sum(), integral / integral.sum()])
        if earlier is not None and np.abs(answer - earlier).sum() < _TOLERANCE + 1e-16 * mean:
            return np.maximum(answer[0], 0), np.maximum(answer[1], 0)
        earlier, power = answer, 3 * power
    raise LimitError("the exponential of this generator does not settle; shorten total_time")


def _factoring_cost(jumps: sparse.csr_array) -> float:
    """An estimate of the cost of a sparse LU factorisation.

    It comes from the width of the band into which the matrix can be ordered, once the few states that have
    very many neighbours are set aside.
    """
    links = sparse.csr_array(jumps + jumps.T + sparse.eye_array(jumps.shape[0]))
    usual = np.diff(links.indptr) <= max(50, math.sqrt(links.shape[0]))
    links = links[usual][:, usual]
    if not usual.any():
        return float(len(usual)) ** 3
    place = np.argsort(reverse_cuthill_mckee(links, symmetric_mode=True))
    widths = place - np.minimum.reduceat(place[links.indices], links.indptr[:-1]) + (~usual).sum()
    return float((widths.astype(float) ** 2).sum() + float((~usual).sum()) ** 3)


def propagate(jumps: sparse.csr_array, start: ByState, time: float) -> Answer:
    """The state probabilities after `time`, and the expected time spent in each state until then.

    `jumps` is the generator without its diagonal.
    """
    size = len(start)
    if not jumps.sum() * time:
        return start, start * time
    step, rate = _one_jump(jumps)
    if not (mean := float(rate) * time) < 1e100:
        raise ValueError("the rates times total_time must be below 1e100")
    series_cost = mean * (step.nnz + 2 * size + _CALL)
    if size <= _MOST_DENSE and size**3 * math.log2(2 + mean) / 10 < series_cost:
        method = _by_squaring
    elif series_cost > _QUICK and _factoring_cost(jumps) < min(_MOST, series_cost / 4):
        method = _by_solving
    elif series_cost < _MOST:
        method = _series
    else:
        raise LimitError(
            f"a generator of {size:,} states is too stiff (fastest rate x time = {mean:.3g}) to be "
            "summed, and too widely connected to be factored; shorten total_time or slow its fastest states"
        )
    final, integral = method(step, start, mean)
    return final, integral * time


@dataclass(frozen=True)
class Benchmarks:
    """The exact expectations of a finite chain, from time 0 to `total_time`.

    Attributes:
        probabilities: The probability of being in each state at `total_time`.
        occupation: The expected time spent in each state.
        transitions: The expected number of jumps from each state to each other, as sources x targets. It is
            sparse if the generator was.
    """

    probabilities: ByState
    occupation: ByState
    transitions: Float[np.ndarray, "state state"] | sparse.csr_array


def expectations(
    generator: Generator, start: ByState, total_time: float
) -> tuple[ByState, ByState, Float[np.ndarray, " edge"]]:
    """The final probabilities, the expected time in each state, and the expected jumps along each edge."""
    ends, rates = generator.until(total_time)
    occupation, jumps = np.zeros(generator.size), np.zeros(len(generator.source))
    for length, edges in zip(np.diff(ends, prepend=0).tolist(), rates, strict=True):
        start, times = propagate(generator.matrix(edges), start, length)
        occupation += times
        jumps += times[generator.source] * edges
    return start, occupation, jumps


def generator_benchmarks(generator: GeneratorLike, start: StartLike = 0, *, total_time: float) -> Benchmarks:
    """A finite chain's exact state probabilities, occupation times and numbers of jumps, with no simulation.

    Args:
        generator: The generator, in any form that `gillespie.MarkovChain` takes but that with a matrix for
            each replicate. The results are in the order of its rows.
        start: The state at time 0, or the probability of each state.
        total_time: The time up to which the chain runs.

    Example:
        >>> generator_benchmarks([[-1, 1], [0, 0]], start=0, total_time=2).probabilities.round(4)
        array([0.1353, 0.8647])
    """
    edges, end = as_generator(generator), checked("total_time", total_time, NON_NEGATIVE)
    if end.ndim:
        raise ValueError("total_time must be one number")
    # There are no replicates here, so a list of whole numbers can only be probabilities.
    first = chain_start(
        start if isinstance(start, Mapping) or not np.ndim(start) else np.multiply(start, 1.0), edges
    )
    if first.ndim and first.dtype.kind != "f":
        raise ValueError(f"start must be one state, or {edges.size} probabilities")
    final, occupation, jumps = expectations(
        edges, first if first.ndim else 1.0 * (np.arange(edges.size) == first), float(end)
    )
    transitions = edges.matrix(jumps)
    return Benchmarks(final, occupation, transitions if edges.is_sparse else transitions.toarray())
