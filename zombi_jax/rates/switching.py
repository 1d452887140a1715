"""The states of a discrete trait, the law of its first state, and the rates at which it switches."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from zombi_jax.engine.random import Stream, uniform
from zombi_jax.execution import whole_number
from zombi_jax.inputs import bounds, checks
from zombi_jax.inputs.checks import checked, first_breach, real_array, rows_of, show
from zombi_jax.inputs.labels import as_dict, labelled, match_names, matrix_in_order
from zombi_jax.inputs.starts import checked_start, is_of_a_chunk, two_readings
from zombi_jax.inputs.traced import namespace, placed, spoiled
from zombi_jax.rates.drivers import state_index
from zombi_jax.rates.exponential import stationary_law
from zombi_jax.rates.modifiers import ByLineage, DrivenBy, FromParent, OnTime, OnTotalDiversity
from zombi_jax.rates.scope import PerLineage
from zombi_jax.rates.table import is_transposed, table_for

STATE = np.int16
MAX_STATES = 1024
_NO_STATIONARY_LAW = (
    "start='stationary' is not defined: switch has groups of states that never reach each other"
)


def checked_states(states: Any) -> list[Any]:
    """The states as a list of text or whole numbers. A count stands for 0, 1, ..."""
    if isinstance(states, Integral):
        states = range(whole_number("a count of states", states, 2, MAX_STATES))
    if isinstance(states, str) or not (isinstance(states, Sequence) or np.ndim(states) == 1):
        raise TypeError(f"states must be a list of names such as ['land', 'water'], not {states!r:.80}")
    if not 2 <= len(states) <= MAX_STATES:
        raise ValueError(f"a trait needs from 2 to {MAX_STATES:,} states, not {len(states):,}")
    names = [state.item() if isinstance(state, np.generic) else state for state in states]
    seen = set()
    for name in names:
        if not isinstance(name, str | int) or name == "":
            raise TypeError(f"a state must be a name or a whole number, not {name!r:.80}")
        if str(name) in seen:
            raise ValueError(f"states has {name!r} twice")
        seen.add(str(name))
    return names


class Start:
    """The keyword `start`. `values` has a row per replicate, or is None."""

    def __init__(self, states: list[Any], start: Any) -> None:
        self._size, self.values, self.is_stationary = len(states), None, False
        self.text = "uniform" if start is None else str(start)
        self._law: np.ndarray | None = None
        if start is None or (
            start in ("uniform", "stationary") if isinstance(start, str) and start not in states else False
        ):
            self._law, self.is_stationary = np.ones(self._size), start == "stationary"
        elif (first := checked_start(states, start)).dtype.kind == "f":
            self._law, self.values = (first, None) if first.ndim == 1 else (None, first)
            if labelled(start):
                self.text = str(dict(zip(states, first.tolist(), strict=False)))
        elif first.ndim == 0:
            self._law = np.eye(self._size)[first]
        else:
            self.values = first.astype(STATE)
        if self.values is not None:
            self.text = show(self.values)

    def identity(self) -> object:
        """What the fingerprint of a stored run covers."""
        return "stationary" if self.is_stationary else self._law if self.values is None else self.values

    def edges(self, jumps: np.ndarray, rows: slice) -> np.ndarray:
        """The running sums of the chances, with a row for each of some replicates or one for all."""
        if self.is_stationary:
            law = stationary_law(jumps, _NO_STATIONARY_LAW)
        elif self.values is None:
            law = self._law[None]  # type: ignore[index]
        else:
            law = self.values[rows] if self.values.ndim == 2 else np.eye(self._size)[self.values[rows]]
        return law.cumsum(axis=1)


def checked_cuts(states: list[Any], threshold: Any) -> np.ndarray:
    """The thresholds between these states, or a row of them for each replicate."""
    cuts, wanted = np.atleast_1d(real_array("threshold", threshold)), len(states) - 1
    labels = table.axes[-1] if (table := labelled(threshold)) else None
    if labels and isinstance(labels[0], str) and max(match_names(labels, states)) >= 0:
        raise ValueError(
            "a threshold lies between two states, so give the thresholds as a list, lowest first"
        )
    if wanted == 1 and cuts.shape == (2,) and cuts[0] < cuts[1] and not is_of_a_chunk(threshold):
        raise two_readings("threshold", cuts.tolist(), "two thresholds", "name three states")
    if wanted == 1 and cuts.ndim == 1 and len(cuts) > 1:
        cuts = cuts[:, None]
    if cuts.ndim > 2 or cuts.shape[-1] != wanted:
        raise ValueError(
            f"{len(states)} states need {wanted} thresholds, or a row of them for each replicate, "
            f"not an array of shape {cuts.shape}"
        )
    if breach := first_breach(np.isfinite(cuts).all(axis=-1) & (np.diff(cuts) > 0).all(axis=-1)):
        raise ValueError(f"the thresholds must be finite and increasing, but are not{breach[1]}")
    return cuts


_MOST_CELLS = 2**25


class SwitchParams(NamedTuple):
    """The numbers of a replicate.

    Attributes:
        jumps: The rates by state, column of the rate map, and state to go to. `scale` multiplies them.
        start_edges: The running sums of the chances of the first state.
        hop: The chance that a daughter changes state at speciation, or None.
    """

    jumps: Any
    scale: Any
    start_edges: Any
    hop: Any


def pick_state(edges: Array, share: Array) -> Array:
    """The state that lies a `share` of the way through these running sums."""
    return (edges[:-1] <= share * edges[-1]).sum(dtype=STATE)


def first_state(start_edges: Array, stream: Stream) -> tuple[Array, Stream]:
    """The state at time 0."""
    share, stream = uniform(stream)
    return pick_state(start_edges, share), stream


def hopped(state: Array, count: int, chance: Array, share: Array) -> Array:
    """A daughter's state: with this chance, one of the other states, all equally likely."""
    other = jnp.minimum(share / chance * (count - 1), count - 2).astype(STATE)
    return jnp.where(share < chance, other + (other >= state), state)


class Switching:
    """A discrete trait that switches at given rates. `traits.discrete` makes one."""

    def __init__(self, states: Any, switch: Any, start: Any, at_speciation: Any) -> None:
        self.states = checked_states(states)
        labels = table.axes[0] if (table := labelled(switch)) and table.ndim == 1 else None
        if labels and isinstance(labels[0], tuple) and max(match_names(labels[0], self.states)) >= 0:
            switch = as_dict(switch)
        elif labels and isinstance(labels[0], str) and max(match_names(labels, self.states)) >= 0:
            raise ValueError("switch is labelled by states, but a rate needs a pair of them, such as 'a->b'")
        self.table = table_for(
            "switch", switch, [PerLineage], [OnTime, OnTotalDiversity, FromParent, ByLineage, DrivenBy]
        )
        self.start = Start(self.states, start)
        self.hop = None if at_speciation is None else checked("at_speciation", at_speciation, bounds.FRACTION)
        self._matrix = self._checked_matrix()
        self._cells = {key: self._cell(key) for key in self.table.entries}
        if len(set(self._cells.values())) < len(self._cells):
            raise ValueError("switch has the same pair of states twice")
        self.cells = len(self.states) ** 2 * len(self.table.rates)
        if self.cells > _MOST_CELLS:
            raise ValueError(
                "switch has too many entries with modifiers of their own; multiply the whole dict"
            )
        checks.common_length(self.numbers())
        self.params(slice(0, 1))

    def _checked_matrix(self) -> np.ndarray:
        size = len(self.states)
        matrix = np.full((size, size), float(not self.table.entries))
        if self.table.matrix is not None:
            matrix = real_array("switch", matrix_in_order("switch", self.table.matrix, self.states))
        if matrix.ndim > 3 or matrix.shape[-2:] != (size, size):
            raise ValueError(
                f"with {size} states, a matrix for switch must be {size} x {size}, or one such for each "
                f"replicate, not of shape {matrix.shape}"
            )
        forwards = ~is_transposed(matrix)
        if breach := first_breach(forwards):
            raise ValueError(
                f"the columns of switch sum to zero, and its rows do not{breach[1]}; a rate leads from the "
                "state of its row to that of its column, so transpose it"
            )
        matrix = spoiled(matrix, forwards[..., None, None])
        matrix = namespace(matrix).where(np.eye(size, dtype=bool), 0.0, matrix)
        holds = bounds.NON_NEGATIVE.holds(matrix)
        if breach := first_breach(holds.all(axis=(-2, -1))):
            raise ValueError(f"switch must be finite and at least 0 off its diagonal, but is not{breach[1]}")
        return spoiled(matrix, holds)

    def _cell(self, key: Any) -> tuple[int, int]:
        """The states of a key such as "a->b" or ("a", "b")."""
        pair = key
        if isinstance(key, str):
            names = list(map(str, self.states))
            pair = [side if side in names else side.strip() for side in key.split("->")]
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError(f"a key of switch must be like 'a->b' or ('a', 'b'), not {key!r:.80}")
        source, target = (state_index(self.states, side, "switch") for side in pair)
        if source == target:
            raise ValueError(f"switch has {key!r}, but a switch leads to another state")
        return source, target

    def numbers(self) -> dict[str, np.ndarray]:
        matrices = self._matrix if self._matrix.ndim == 3 else None
        optional = {"switch.matrix": matrices, "start": self.start.values, "at_speciation": self.hop}
        return self.table.numbers() | {name: x for name, x in optional.items() if x is not None}

    def text(self) -> dict[str, str]:
        switch = repr(self.table)
        if self._matrix.ndim == 2 and len(self._matrix) <= 16:
            switch = switch.replace("<a matrix>", str(self._matrix.tolist()))
        text = {"states": repr(self.states), "switch": switch, "start": self.start.text}
        return text if self.hop is None else text | {"at_speciation": show(self.hop)}

    def identity(self) -> dict[str, object]:
        """What the fingerprint of a stored run covers, by keyword."""
        entries = {self._cells[key]: rate for key, rate in self.table.entries.items()}
        switch = self._matrix, entries, self.table.common
        return {"states": self.states, "switch": switch, "start": self.start, "at_speciation": self.hop}

    def layout(self, history: bool) -> dict[str, Any]:
        """What it takes to read a result with or without the switches."""
        events = ["switch", *["at_speciation"] * (self.hop is not None)] if history else []
        return {"names": None, "states": self.states, "history": history, "events": events}

    @property
    def has_own_matrices(self) -> bool:
        """Whether replicates differ in more than one factor on all rates."""
        return self._matrix.ndim == 3 or any(rate.base.ndim for rate in self.table.entries.values())

    def params(self, rows: slice) -> SwitchParams:
        """The numbers of some replicates, each with a row for every replicate or one for all."""
        matrix = self._matrix[rows] if self._matrix.ndim == 3 else self._matrix[None]
        bases = {key: rows_of(rate.base, rows) for key, rate in self.table.entries.items()}
        size = len(self.states)
        jumps = np.zeros((max(map(len, [matrix, *bases.values()])), size, len(self.table.rates), size))
        jumps = placed(jumps, np.s_[:, :, 0], matrix)
        for key, (source, target) in self._cells.items():
            jumps = placed(jumps, np.s_[:, source, self.table.column(key), target], bases[key])
        hop = None if self.hop is None else rows_of(self.hop, rows)
        return SwitchParams(
            jumps, rows_of(self.table.common.base, rows), self.start.edges(jumps.sum(axis=2), rows), hop
        )

    def __repr__(self) -> str:
        return f"discrete({', '.join(f'{name}={text}' for name, text in self.text().items())})"


def discrete(*, states: Any, switch: Any, start: Any = None, at_speciation: Any = None) -> Switching:
    """A discrete trait for `joint.simulate_joint`. The keywords are those of `simulate_discrete`."""
    return Switching(states, switch, start, at_speciation)
