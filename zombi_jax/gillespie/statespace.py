"""The states that a reaction network can reach, and its generator over them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy import sparse

from zombi_jax.errors import LimitError, ModelError
from zombi_jax.inputs.checks import whole_count
from zombi_jax.inputs.traced import namespace

_MIX = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, repr=False)
class StateSpace:
    """A reaction network as a finite chain. It can be passed wherever a generator is asked for.

    `Reactions.generator` makes one, and `len` gives its number of states.

    Attributes:
        matrix: The sparse generator. If a rate has `OnTime`, it is a dict from a time to the generator that
            holds from then on.
        states: A dict from each species to its count in each state. State 0 is the network's start.
    """

    matrix: sparse.csr_array | dict[float, sparse.csr_array]
    states: dict[str, Int[np.ndarray, " state"]]

    def __len__(self) -> int:
        return len(next(iter(self.states.values())))

    def __repr__(self) -> str:
        return f"<StateSpace: {len(self):,} states of {', '.join(self.states)}>"

    def _keys(self, counts: Mapping[str, ArrayLike]) -> np.ndarray:
        """A 64-bit hash of the counts of each state, which NumPy and JAX can sort and search."""
        xp, key = namespace(*counts.values()), np.zeros(1, np.uint64)
        for name in self.states:
            key = (key ^ (key >> np.uint64(32)) ^ xp.asarray(counts[name]).astype(np.uint64)) * _MIX
        return key.reshape(np.broadcast_shapes(*map(np.shape, counts.values())))

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(self._keys(self.states), return_index=True)

    def index(self, counts: Mapping[str, ArrayLike]) -> np.ndarray:
        """The number of the state that has these counts, or -1 if the network cannot reach it.

        Args:
            counts: A dict from each species to its count, or to an array of counts.
        """
        if not isinstance(counts, dict) or set(counts) != set(self.states):
            raise ValueError(f"a state of this generator has a count for each of {', '.join(self.states)}")
        xp, (known, order) = namespace(*counts.values()), self._sorted
        found = xp.asarray(order)[xp.searchsorted(known, self._keys(counts)).clip(max=len(known) - 1)]
        agrees = [xp.asarray(own)[found] == xp.asarray(counts[name]) for name, own in self.states.items()]
        return xp.where(reduce(xp.logical_and, agrees), found, -1)


def _after(state: tuple[int, ...], changes: tuple[tuple[int, int], ...]) -> tuple[int, ...]:
    counts = list(state)
    for species, gain in changes:
        counts[species] += gain
    return tuple(counts)


def explore(
    species: Sequence[str],
    start: Float[np.ndarray, " species"],
    combinations: Callable[[Sequence[float]], list[float]],
    changes: Sequence[tuple[tuple[int, int], ...]],
    schedule: dict[float, Float[np.ndarray, " reaction"]],
    max_states: int,
) -> StateSpace:
    """Find the states that a network can reach, breadth first, and build its generator over them.

    Args:
        species: The names of the species.
        start: Their counts at time 0.
        combinations: Gives, for some counts, each reaction's propensity over its rate constant.
        changes: For each reaction, the species that it changes, and what it adds to their counts.
        schedule: The rate constants that hold from each time on.
        max_states: The most states to allow.
    """
    limit = whole_count("max_states", max_states, 10**8)
    active = [j for j, change in enumerate(changes) if change and any(row[j] for row in schedule.values())]
    states = [tuple(map(int, start))]
    numbers, edges = {states[0]: 0}, []
    for source, state in enumerate(states):
        ways = combinations(state)
        for reaction in active:
            if ways[reaction]:
                after = _after(state, changes[reaction])
                if not 0 < ways[reaction] < np.inf or min(after) < 0:
                    named = dict(zip(species, state, strict=True))
                    raise ModelError(
                        f"reaction {reaction}, counted from 0, has a propensity that is negative or not "
                        f"finite, or makes a count negative, in the state {named}"
                    )
                if (target := numbers.setdefault(after, len(states))) == len(states):
                    states.append(after)
                edges.append((source, target, reaction, ways[reaction]))
        if len(states) > limit:
            raise LimitError(
                f"the network reaches more than max_states={limit:,} states, perhaps without end"
            )

    table, matrices = np.array(edges, float).reshape(-1, 4), {}
    sources, targets, reactions = table[:, :3].T.astype(np.int64)
    for time, constants in schedule.items():
        # Entries with the same source and target are added up.
        jumps = sparse.csr_array((constants[reactions] * table[:, 3], (sources, targets)), (len(states),) * 2)
        matrices[time] = sparse.csr_array(jumps - sparse.diags_array(jumps.sum(axis=1)))
    counts = dict(zip(species, np.array(states, np.int64).T, strict=True))
    return StateSpace(matrices if len(matrices) > 1 else matrices[0.0], counts)
