"""The states that a reaction network can reach, and its generator over them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import add
from typing import Any

import numpy as np
from scipy import sparse

from zombi_jax.errors import LimitError
from zombi_jax.inputs.checks import whole_count


@dataclass(frozen=True, repr=False)
class StateSpace:
    """A generator with the counts behind its states. It serves wherever a generator does.

    Attributes:
        matrix: The sparse generator or, with `OnTime`, a dict from a time to the one that holds from then.
        states: The count of each species, in each state. State 0 is the start.
    """

    matrix: Any
    states: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(next(iter(self.states.values())))

    def __repr__(self) -> str:
        return f"<StateSpace: {len(self):,} states of {', '.join(self.states)}>"

    def _keys(self, counts: dict[str, Any]) -> np.ndarray:
        rows = np.stack([np.asarray(counts[name]) for name in self.states], axis=-1).astype(np.int64)
        return rows.view(f"S{8 * len(self.states)}")[..., 0]

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(self._keys(self.states), return_index=True)

    def index(self, counts: dict[str, Any]) -> np.ndarray:
        """The state that has these counts, or -1. The counts may be arrays."""
        if not isinstance(counts, dict) or set(counts) != set(self.states):
            raise ValueError(f"a state of this generator has a count for each of {', '.join(self.states)}")
        (known, order), keys = self._sorted, self._keys(counts)
        place = np.minimum(np.searchsorted(known, keys), len(known) - 1)
        return np.where(known[place] == keys, order[place], -1)


def explore(
    species: Sequence[str],
    start: np.ndarray,
    combinations: Callable[[Any], list[Any]],
    changes: Sequence[tuple[int, ...]],
    pieces: dict[float, np.ndarray],
    max_states: int,
) -> StateSpace:
    """Search from the start. `pieces` has the rate constants from each time on."""
    limit = whole_count("max_states", max_states, 10**8)
    active = [j for j, change in enumerate(changes) if any(change) and any(row[j] for row in pieces.values())]
    states = [tuple(map(int, start))]
    numbers, edges = {states[0]: 0}, []
    for source, state in enumerate(states):
        ways = combinations(state)
        for reaction in active:
            if ways[reaction]:
                after = tuple(map(add, state, changes[reaction]))
                if (target := numbers.setdefault(after, len(states))) == len(states):
                    states.append(after)
                edges.append((source, target, reaction, ways[reaction]))
        if len(states) > limit:
            raise LimitError(
                f"the network reaches more than max_states={limit:,} states, perhaps without end"
            )

    table, matrices = np.array(edges, float).reshape(-1, 4), {}
    sources, targets, reactions = table[:, :3].T.astype(np.int64)
    for time, constants in pieces.items():
        # Entries with the same source and target are added up.
        jumps = sparse.csr_array((constants[reactions] * table[:, 3], (sources, targets)), (len(states),) * 2)
        matrices[time] = sparse.csr_array(jumps - sparse.diags_array(jumps.sum(axis=1)))
    counts = dict(zip(species, np.array(states, np.int64).T, strict=True))
    return StateSpace(matrices if len(matrices) > 1 else matrices[0.0], counts)
