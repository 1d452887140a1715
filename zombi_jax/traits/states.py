"""The states of a discrete trait, the law of the first one, and the thresholds between them."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from zombi_jax.along.exponential import stationary_law
from zombi_jax.execution import whole_number
from zombi_jax.inputs import first_breach, real_array, show
from zombi_jax.labels import labelled, match_names
from zombi_jax.starts import checked_start, is_of_a_chunk, two_readings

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
