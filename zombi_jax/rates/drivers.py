"""`DrivenBy`: a factor that follows a state on the tree. The state is a discrete trait's, or a clade's."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from zombi_jax.inputs.bounds import NON_NEGATIVE
from zombi_jax.inputs.checks import as_pairs, checked, columns_of, common_length, show
from zombi_jax.inputs.labels import as_dict, match_names, some_names
from zombi_jax.rates.rate import Modifier

REST = "rest"


class Clade:
    """Named clades, as states on a tree. A branch in none of them has the state "rest".

    `Clade({"apes": ["Homo", "Hylobates"]})` is the last common ancestor of those tips, the branch above it,
    and all that descends from it. One label stands for that node. Of nested clades the inner one counts.
    """

    def __init__(self, clades: Any) -> None:
        pairs = as_pairs("the clades of Clade", as_dict(clades), "name, tips")
        self.states = [*(str(name) for name, _ in pairs), REST]
        if not pairs or len(set(self.states)) < len(self.states):
            raise ValueError(f"Clade needs one or more clades with different names, none of them {REST!r}")
        self.labels = [
            list(
                map(str, labels if isinstance(labels, Iterable) and not isinstance(labels, str) else [labels])
            )
            for _, labels in pairs
        ]
        if not all(self.labels):
            raise ValueError(f"the clade {self.states[self.labels.index([])]!r} names no tip")

    def __repr__(self) -> str:
        return f"Clade({dict(zip(self.states, self.labels, strict=False))})"


def state_index(states: Sequence[Any], state: Any, user: str) -> int:
    """The place of a state, compared as text. `user` says what names it."""
    (place,) = match_names([state], states)
    if place < 0:
        raise ValueError(f"{user} names the state {str(state)!r}, but the states are {some_names(states)}")
    return place


def states_of(source: Any, user: str) -> Sequence[Any]:
    """The states of something that can drive a later level."""
    if not isinstance(source, Clade) and not getattr(source, "has_history", False):
        if hasattr(source, "has_history"):
            raise ValueError(
                f"{user} needs to know the state at every moment, so its trait must be discrete, "
                "with `switch` and record='history'"
            )
        raise TypeError(f"{user} needs the result of simulate_discrete, or a Clade, not {source!r:.80}")
    return source.states


class DrivenBy(Modifier):
    """A factor for each state of a driver: `DrivenBy(habitat, {"water": 4.0})`.

    Args:
        source: A discrete trait with its history, on the same trees; a `Clade`; or "trait" in a joint run.
        mapping: The factor of each state that it names.
        default: The factor of the other states.
    """

    def __init__(self, source: Any, mapping: Any, default: Any = 1.0) -> None:
        mapping = as_dict(mapping)
        if not isinstance(mapping, Mapping) or not mapping:
            raise TypeError(
                f"the mapping of DrivenBy must be a dict from state to factor, not {mapping!r:.80}"
            )
        self.source, self.default = source, checked("the default of DrivenBy", default, NON_NEGATIVE)
        self.mapping = {
            str(state): checked(f"the factor of DrivenBy for {state!r}", factor, NON_NEGATIVE)
            for state, factor in mapping.items()
        }
        if len(self.mapping) < len(mapping):
            raise ValueError("the mapping of DrivenBy has the same state twice")
        common_length(self.numbers())
        if not isinstance(source, str):
            self.factors(states_of(source, "DrivenBy"), slice(0, 1))

    def factors(self, states: Sequence[Any], rows: slice) -> np.ndarray:
        """The factor of each state, with a row for each of some replicates or one for all."""
        columns = [self.default] * len(states)
        for state, factor in self.mapping.items():
            columns[state_index(states, state, "DrivenBy")] = factor
        return columns_of(columns, rows)

    def numbers(self) -> dict[str, np.ndarray]:
        return {f"factor.{state}": factor for state, factor in self.mapping.items()} | {
            "default": self.default
        }

    def __repr__(self) -> str:
        source = repr(self.source) if isinstance(self.source, str | Clade) else "<a trait>"
        factors = ", ".join(f"{state!r}: {show(factor)}" for state, factor in self.mapping.items())
        default = "" if show(self.default) == "1" else f", default={show(self.default)}"
        return f"DrivenBy({source}, {{{factors}}}{default})"
