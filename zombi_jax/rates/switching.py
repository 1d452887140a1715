"""The model of a discrete trait: its states, its first state, and the rates at which it switches.

Traits on fixed trees and joint runs share it. `Switching` checks the user's keywords and arranges them as
`SwitchParams`, and the functions beside that class draw states inside compiled code.
"""

from collections.abc import Callable, Sequence
from itertools import permutations
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PyTree
from numpy.typing import ArrayLike

from zombi_jax.columns.scores import Cells, ScoredRate, ScoredRates
from zombi_jax.engine.random import Stream, uniform
from zombi_jax.engine.xla import get
from zombi_jax.execution import whole_number
from zombi_jax.inputs import bounds, checks
from zombi_jax.inputs.checks import checked, first_failure, real_array, rows_of, show
from zombi_jax.inputs.labels import as_dict, labelled, match_names, matrix_in_order
from zombi_jax.inputs.starts import StartLike, checked_start, is_of_a_chunk, two_readings
from zombi_jax.inputs.traced import assigned, is_traced, namespace, nan_unless
from zombi_jax.rates.curves import DrivenByCurve, Exponential, TimeCurve
from zombi_jax.rates.drivers import state_index
from zombi_jax.rates.exponential import stationary_law
from zombi_jax.rates.modifiers import ByLineage, DrivenBy, FromParent, OnTime, OnTotalDiversity
from zombi_jax.rates.rate import Rate, RatesLike
from zombi_jax.rates.scope import PerLineage
from zombi_jax.rates.table import is_transposed, table_for

# What users may give as `states`: their names, or how many there are.
StatesLike: TypeAlias = int | Sequence[str | int] | np.ndarray

STATE = np.int16  # the type of the index of a state
MAX_STATES = 1024
MOST_SCORED_STATES = 16  # up to which each pair of states has a score of its own
NO_STATIONARY_LAW = (
    "start='stationary' is not defined: switch has groups of states that never reach each other"
)


def checked_states(states: Any) -> list[str | int]:
    """Check `states`, and return a list of names or whole numbers. A count `n` stands for 0 to `n - 1`."""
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
    """The distribution of a discrete trait's first state, checked from the keyword `start`.

    Attributes:
        values: The index of a state, or a row of probabilities, for each replicate. It is None if all
            replicates start alike.
        is_stationary: Whether the first state is drawn from the stationary distribution of the rates.
        text: The keyword as the text of the model shows it.
    """

    def __init__(self, states: list[str | int], start: StartLike | None) -> None:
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
        """The part of it that enters the fingerprint of a stored run."""
        return "stationary" if self.is_stationary else self._law if self.values is None else self.values

    def edges(
        self, jumps: Float[np.ndarray, "#replicate state state"], rows: slice
    ) -> Float[np.ndarray, "#replicate state"]:
        """The cumulative weights of the first state in the replicates `rows`, whose rates are `jumps`."""
        if self.is_stationary:
            law = stationary_law(jumps, NO_STATIONARY_LAW)
        elif self.values is None:
            assert self._law is not None
            law = self._law[None]
        else:
            law = self.values[rows] if self.values.ndim == 2 else np.eye(self._size)[self.values[rows]]
        return law.cumsum(axis=1)


def checked_thresholds(states: list[str | int], threshold: ArrayLike) -> np.ndarray:
    """Check the thresholds of a threshold trait: one between each two states, or such a row per replicate."""
    cuts, wanted = real_array("threshold", threshold), len(states) - 1
    cuts = cuts if cuts.ndim else cuts[None]
    labels = table.axes[-1] if (table := labelled(threshold)) else None
    if labels and isinstance(labels[0], str) and max(match_names(labels, states)) >= 0:
        raise ValueError(
            "a threshold lies between two states, so give the thresholds as a list, lowest first"
        )
    if (
        wanted == 1
        and cuts.shape == (2,)
        and not is_traced(cuts)
        and cuts[0] < cuts[1]
        and not is_of_a_chunk(threshold)
    ):
        raise two_readings("threshold", cuts.tolist(), "two thresholds", "name three states")
    if wanted == 1 and cuts.ndim == 1 and len(cuts) > 1:
        cuts = cuts[:, None]
    if cuts.ndim > 2 or cuts.shape[-1] != wanted:
        raise ValueError(
            f"{len(states)} states need {wanted} thresholds, or a row of them for each replicate, "
            f"not an array of shape {cuts.shape}"
        )
    if failure := first_failure(
        (abs(cuts) < np.inf).all(axis=-1) & (cuts[..., 1:] > cuts[..., :-1]).all(axis=-1)
    ):
        raise ValueError(f"the thresholds must be finite and increasing, but are not{failure[1]}")
    return cuts


MOST_CELLS = 2**25  # the largest size of one replicate's `SwitchParams.jumps`


class SwitchParams(NamedTuple):
    """The parameters of a discrete trait, as compiled code takes them.

    The shapes given are those of one replicate. Outside compiled code, each is a NumPy array with a further
    axis in front, for the replicates.

    Attributes:
        jumps: The switch rates, by present state, column of the rate map, and next state.
        scale: A factor on all those rates.
        start_edges: The cumulative weights of the first state, by state.
        change_at_split: The probability that a daughter changes state at speciation, or None. For traits
            that drive each other it is a matrix, with the cumulative weights of a daughter's state.
    """

    jumps: PyTree
    scale: PyTree
    start_edges: PyTree
    change_at_split: PyTree


def pick_state(edges: Float[Array, " state"], share: Float[Array, ""]) -> Int[Array, ""]:
    """Choose a state by its cumulative weights `edges`, given a uniform draw `share`."""
    return (edges[:-1] <= share * edges[-1]).sum(dtype=STATE)


def first_state(start_edges: Float[Array, " state"], stream: Stream) -> tuple[Int[Array, ""], Stream]:
    """Draw the state at time 0."""
    share, stream = uniform(stream)
    return pick_state(start_edges, share), stream


def daughter_state(
    state: Int[Array, ""], count: int, chance: Float[Array, "..."], share: Float[Array, ""]
) -> Int[Array, ""]:
    """The state of a daughter lineage after speciation, given a uniform draw `share`.

    With probability `chance` it is one of the other `count - 1` states, all equally likely. Otherwise it is
    the parent's `state`. A matrix has the cumulative weights for each state of the parent.
    """
    if jnp.ndim(chance):
        return pick_state(get(chance, state), share)
    other = jnp.minimum(share / chance * (count - 1), count - 2).astype(STATE)
    return jnp.where(share < chance, other + (other >= state), state)


class Switching:
    """A discrete trait that switches between its states at given rates. `traits.discrete` makes one.

    Args:
        keyword: What messages call `switch`.

    Attributes:
        states: The names of the states.
        table: The rates of the keyword `switch`.
        start: The distribution of the first state.
        change_at_split: The probability of a change of state at speciation, or None.
        cells: How many numbers one replicate's table of rates holds.
    """

    def __init__(
        self,
        states: StatesLike,
        switch: RatesLike,
        start: StartLike | None,
        at_speciation: ArrayLike | None,
        keyword: str = "switch",
    ) -> None:
        self.states = checked_states(states)
        labels = table.axes[0] if (table := labelled(switch)) and table.ndim == 1 else None
        if labels and isinstance(labels[0], tuple) and max(match_names(labels[0], self.states)) >= 0:
            switch = as_dict(switch)
        elif labels and isinstance(labels[0], str) and max(match_names(labels, self.states)) >= 0:
            raise ValueError(
                f"{keyword} is labelled by states, but a rate needs a pair of them, such as 'a->b'"
            )
        steps = OnTime, OnTotalDiversity, FromParent, ByLineage, DrivenBy
        self.table = table_for(keyword, switch, [PerLineage], [*steps, Exponential, TimeCurve, DrivenByCurve])
        self.start = Start(self.states, start)
        self.change_at_split = (
            None if at_speciation is None else checked("at_speciation", at_speciation, bounds.FRACTION)
        )
        self._matrix = self._checked_matrix()
        self._cells = {key: self.cell(key) for key in self.table.entries}
        if len(set(self._cells.values())) < len(self._cells):
            raise ValueError(f"{keyword} has the same pair of states twice")
        self.cells = len(self.states) ** 2 * len(self.table.rates)
        if self.cells > MOST_CELLS:
            raise ValueError(
                "switch has too many entries with modifiers of their own; multiply the whole dict"
            )
        checks.common_length(self.numbers())
        self.params(slice(0, 1))

    def _checked_matrix(self) -> np.ndarray:
        """The rates with a zero diagonal: the matrix given, ones for a single rate, or zeros for a dict."""
        size, keyword = len(self.states), self.table.keyword
        matrix = np.full((size, size), float(not self.table.entries))
        if self.table.matrix is not None:
            matrix = real_array(keyword, matrix_in_order(keyword, self.table.matrix, self.states))
        if matrix.ndim > 3 or matrix.shape[-2:] != (size, size):
            raise ValueError(
                f"with {size} states, a matrix for {keyword} must be {size} x {size}, or one such for each "
                f"replicate, not of shape {matrix.shape}"
            )
        forwards = ~is_transposed(matrix)
        if failure := first_failure(forwards):
            raise ValueError(
                f"the columns of {keyword} sum to zero, and its rows do not{failure[1]}; a rate leads from "
                "the "
                "state of its row to that of its column, so transpose it"
            )
        matrix = nan_unless(matrix, forwards[..., None, None])
        matrix = namespace(matrix).where(np.eye(size, dtype=bool), 0.0, matrix)
        holds = bounds.NON_NEGATIVE.holds(matrix)
        if failure := first_failure(holds.all(axis=(-2, -1))):
            raise ValueError(
                f"{keyword} must be finite and at least 0 off its diagonal, but is not{failure[1]}"
            )
        return nan_unless(matrix, holds)

    def cell(self, key: object) -> tuple[int, int]:
        """The indices of the two states in a key such as "a->b" or ("a", "b")."""
        pair, keyword = key, self.table.keyword
        if isinstance(key, str):
            names = list(map(str, self.states))
            pair = [side if side in names else side.strip() for side in key.split("->")]
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError(f"a key of {keyword} must be like 'a->b' or ('a', 'b'), not {key!r:.80}")
        source, target = (state_index(self.states, side, keyword) for side in pair)
        if source == target:
            raise ValueError(f"{keyword} has {key!r}, but it must lead to another state")
        return source, target

    def pairs(self) -> dict[tuple[int, int], Rate]:
        """The rate of each switch that may happen, by the indices of its two states."""
        if self.table.entries:
            return {self._cells[key]: rate * self.table.common for key, rate in self.table.entries.items()}
        cells = {cell: self._matrix[..., *cell] for cell in permutations(range(len(self.states)), 2)}
        return {cell: self.table.common * x for cell, x in cells.items() if is_traced(x) or x.any()}

    def numbers(self) -> dict[str, np.ndarray]:
        """Every number of the trait that may differ between replicates, by name."""
        matrices = self._matrix if self._matrix.ndim == 3 else None
        optional = {
            "switch.matrix": matrices,
            "start": self.start.values,
            "at_speciation": self.change_at_split,
        }
        return self.table.numbers() | {name: x for name, x in optional.items() if x is not None}

    def scored_pairs(self, cells_of: Callable[[int, int], Cells]) -> ScoredRates:
        """The entries of a dict or a matrix of rates, given the cells of each pair of states.

        There are none if the states are many, or if a stationary first state depends on them too.
        """
        if self.start.is_stationary or len(self.states) > MOST_SCORED_STATES:
            return {}
        table, states = self.table, self.states
        entries = {self._cells[key]: (key, rate.base) for key, rate in table.entries.items()}
        if table.matrix is not None and self._matrix.ndim == 2:
            pairs = permutations(range(len(states)), 2)
            entries = {(i, j): (f"{states[i]}->{states[j]}", self._matrix[i, j, ...]) for i, j in pairs}
        return {
            f"{table.keyword}.{key}": ScoredRate(value, (cells_of(*pair),))
            for pair, (key, value) in entries.items()
        }

    def text(self) -> dict[str, str]:
        """The text of each keyword, as the description of a run shows it."""
        switch = repr(self.table)
        if self._matrix.ndim == 2 and len(self._matrix) <= 16:
            switch = switch.replace("<a matrix>", str(self._matrix.tolist()))
        text = {"states": repr(self.states), "switch": switch, "start": self.start.text}
        return text if self.change_at_split is None else text | {"at_speciation": show(self.change_at_split)}

    def identity(self) -> dict[str, object]:
        """The values that enter the fingerprint of a stored run, by keyword."""
        entries = {self._cells[key]: rate for key, rate in self.table.entries.items()}
        switch = self._matrix, entries, self.table.common
        return {
            "states": self.states,
            "switch": switch,
            "start": self.start,
            "at_speciation": self.change_at_split,
        }

    def layout(self, history: bool) -> dict[str, Any]:
        """What a result must store for its columns to be read. `history` says if it records the switches."""
        events = ["switch", *["at_speciation"] * (self.change_at_split is not None)] if history else []
        return {"names": None, "states": self.states, "history": history, "events": events}

    @property
    def has_own_matrices(self) -> bool:
        """Whether the replicates' matrices of rates differ by more than one common factor."""
        return self._matrix.ndim == 3 or any(rate.base.ndim for rate in self.table.entries.values())

    def params(self, rows: slice) -> SwitchParams:
        """The parameters of the replicates `rows`. Each has a row for every replicate, or one for all."""
        matrix = self._matrix[rows] if self._matrix.ndim == 3 else self._matrix[None]
        bases = {key: rows_of(rate.base, rows) for key, rate in self.table.entries.items()}
        size = len(self.states)
        jumps = np.zeros((max(map(len, [matrix, *bases.values()])), size, len(self.table.rates), size))
        jumps = assigned(jumps, np.s_[:, :, 0], matrix)
        for key, (source, target) in self._cells.items():
            jumps = assigned(jumps, np.s_[:, source, self.table.column(key), target], bases[key])
        change_at_split = None if self.change_at_split is None else rows_of(self.change_at_split, rows)
        return SwitchParams(
            jumps,
            rows_of(self.table.common.base, rows),
            self.start.edges(jumps.sum(axis=2), rows),
            change_at_split,
        )

    def __repr__(self) -> str:
        return f"discrete({', '.join(f'{name}={text}' for name, text in self.text().items())})"


def discrete(
    *,
    states: StatesLike,
    switch: RatesLike,
    start: StartLike | None = None,
    at_speciation: ArrayLike | None = None,
) -> Switching:
    """Describe a discrete trait of a joint run, for `joint.simulate_joint` or `joint.simulate_traits`.

    Args:
        states: The names of the states, or how many there are.
        switch: The rates of switching: one rate for every pair of states, a dict such as `{"a->b": 0.1}`, or
            a matrix from the state of the row to that of the column.
        start: The first state: a state, one for each replicate, the probability of each state, "stationary"
            or "uniform". The default is "uniform".
        at_speciation: The probability that each daughter of a split changes to another state, chosen
            uniformly.
    """
    return Switching(states, switch, start, at_speciation)
