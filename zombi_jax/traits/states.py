"""The states of a discrete trait, and the law of the first one."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from zombi_jax import inputs
from zombi_jax.along.exponential import stationary_law
from zombi_jax.execution import whole_number
from zombi_jax.inputs import checked, columns_of, first_breach, real_array
from zombi_jax.rates.drivers import state_index
from zombi_jax.traced import holds_traced, is_traced, refuse_traced, spoiled

STATE = np.int16
MAX_STATES = 1024
_ROUNDING = 1e-6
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
    for index, name in enumerate(names):
        if not isinstance(name, str | int) or name == "":
            raise TypeError(f"a state must be a name or a whole number, not {name!r:.80}")
        if state_index(names[: index + 1], name, "states") < index:
            raise ValueError(f"states has {name!r} twice")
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
        elif isinstance(start, Mapping) or holds_traced(start) or np.asarray(start).dtype.kind == "f":
            if is_traced(start) and start.dtype.kind != "f":
                refuse_traced("a state as start", start, "give probabilities, as from jax.nn.one_hot")
            law = self._checked_law(states, start)
            self._law, self.values = (law, None) if law.ndim == 1 else (None, law)
        elif np.ndim(start) == 0:
            self._law = np.eye(self._size)[state_index(states, start, "start")]
        elif np.ndim(start) == 1:
            names, inverse = np.unique(np.asarray(start, str), return_inverse=True)
            self.values = np.array([state_index(states, name, "start") for name in names], STATE)[inverse]
        else:
            raise ValueError(
                "start must be a state, one for each replicate, or probabilities written as floats"
            )
        if self.values is not None:
            self.text = f"<{len(self.values):,} values>"

    def _checked_law(self, states: list[Any], start: Any) -> np.ndarray:
        if isinstance(start, Mapping):
            columns = [np.zeros(())] * self._size
            for state, chance in start.items():
                columns[state_index(states, state, "start")] = checked(
                    f"start of {state!r}", chance, inputs.FRACTION
                )
            arrays = inputs.common_length(
                {f"start of {x!r}": each for x, each in zip(states, columns, strict=True)}
            )
            start = columns_of(columns, slice(None))[slice(None) if arrays else 0]
        law = real_array("start", start)
        if law.ndim not in (1, 2) or law.shape[-1] != self._size:
            raise ValueError(
                f"start must be a state, or {self._size} probabilities, or a row of them for each replicate; "
                f"it has numbers of shape {law.shape}"
            )
        if breach := first_breach(holds := (law >= 0).all(axis=-1) & (abs(law.sum(axis=-1) - 1) < _ROUNDING)):
            raise ValueError(
                f"the probabilities of start must be at least 0 and sum to 1, but do not{breach[1]}"
            )
        return spoiled(law, holds[..., None])

    def edges(self, jumps: np.ndarray, rows: slice) -> np.ndarray:
        """The running sums of the chances, with a row for each of some replicates or one for all."""
        if self.is_stationary:
            law = stationary_law(jumps, _NO_STATIONARY_LAW)
        elif self.values is None:
            law = self._law[None]  # type: ignore[index]
        else:
            law = self.values[rows] if self.values.ndim == 2 else np.eye(self._size)[self.values[rows]]
        return law.cumsum(axis=1)
