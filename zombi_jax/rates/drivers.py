"""`DrivenBy`, the modifier whose factor depends on a state or a number on the tree, and `Clade`.

What supplies the state is called the *driver*. It is a discrete trait, or a set of clades. A driver that is a
number is a continuous trait, or one that changes in steps, such as the copy number of a gene family.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from zombi_jax.columns.fixed import TraitArrays
from zombi_jax.inputs.bounds import NON_NEGATIVE
from zombi_jax.inputs.checks import as_pairs, checked, columns_of, common_length, show
from zombi_jax.inputs.labels import as_dict, match_names, some_names
from zombi_jax.rates.curves import Curve, DrivenByCurve, refuse_bare_function
from zombi_jax.rates.pairs import Between, DrivenByPair
from zombi_jax.rates.rate import Modifier

REST = "rest"


class Clade:
    """Named clades, as a driver for `DrivenBy`. The state of a branch is the name of the clade that it is in.

    `Clade({"apes": ["Homo", "Hylobates"]})` names the last common ancestor of those tips, the branch above
    it, and all that descends from it. A branch in several nested clades belongs to the innermost, and a
    branch in none has the state "rest".

    Args:
        clades: A dict from the name of each clade to the labels of tips that span it. A single label stands
            for the node with that label.
    """

    def __init__(self, clades: Mapping[Any, object] | Iterable[tuple[Hashable, object]]) -> None:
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


def state_index(states: Sequence[Hashable], state: object, user: str) -> int:
    """The index of a state, compared as text. `user` is the keyword that names the state, for the error."""
    (place,) = match_names([state], states)
    if place < 0:
        raise ValueError(f"{user} names the state {str(state)!r}, but the states are {some_names(states)}")
    return place


def _layout(source: Any) -> Mapping[str, Any] | None:
    """What a trait is, in the words of an ensemble's `layout`. None for anything else."""
    if isinstance(source, TraitArrays):
        history, is_float = source.history, source.values.dtype.kind == "f"
        return {
            "states": None if is_float else () if history is None else history.states,
            "history": history is not None,
        } | ({} if source.path is None else {"path": source.path.refusal or {}})
    return source.as_ensemble().layout if hasattr(source, "has_history") else None


def is_diffusion(source: Any) -> bool:
    """Whether a driver is a continuous trait, whose number changes all the while."""
    return (layout := _layout(source)) is not None and layout["states"] is None and not layout["history"]


def require_path(source: Any, user: str) -> None:
    """Raise unless the path of a continuous trait between its nodes can be drawn."""
    layout = _layout(source) or {}
    reason = layout.get(
        "path", "this one lacks the numbers of its model; simulate it with simulate_continuous"
    )
    if not is_diffusion(source):
        raise ValueError(f"{user} needs a continuous trait from simulate_continuous")
    if isinstance(reason, str):
        raise ValueError(f"{user} needs the path of the trait between its nodes, but {reason}")


def check_number(source: Any, curve: Curve) -> None:
    """Check that `source` is a number on the tree that can drive a later level through this curve."""
    if (layout := _layout(source)) is None and not isinstance(source, Clade):
        raise TypeError(
            "DrivenBy with a Curve needs the result of simulate_continuous, or the copy_number or the "
            f"completeness of genomes, not {source!r:.80}"
        )
    if layout is None or layout["states"] is not None:
        raise TypeError("this driver has states, so DrivenBy needs a dict from state to factor, not a Curve")
    if is_diffusion(source):
        require_path(source, "DrivenBy")
        if curve.bound is None:
            raise ValueError(
                "a Curve of a continuous trait needs a bound, which is a number that it never passes"
            )


def states_of(source: Any, user: str) -> Sequence[Any]:
    """Check that `source` can drive a later level, and return its states. `user` is named in the error."""
    if (layout := _layout(source)) is not None and layout["states"] is None:
        remedy = "; for a number, give DrivenBy a Curve in place of the dict" * (user == "DrivenBy")
        raise ValueError(f"{user} needs the state at every moment, so its trait must be discrete{remedy}")
    if isinstance(source, TraitArrays):
        if source.history is None:
            raise ValueError(
                f"{user} needs every switch of a discrete trait; give its pure function `switches`"
            )
        return source.history.states
    if not isinstance(source, Clade) and not getattr(source, "has_history", False):
        if hasattr(source, "has_history"):
            raise ValueError(
                f"{user} needs to know the state at every moment, so its trait must be discrete, "
                "with `switch` and record='history'"
            )
        raise TypeError(f"{user} needs the result of simulate_discrete, or a Clade, not {source!r:.80}")
    return source.states


class DrivenBy(Modifier):
    """A factor that depends on the state of a driver, such as a trait: `DrivenBy(habitat, {"water": 4.0})`.

    The factor changes at the very moment at which the driver's state does, also in the middle of a branch.

    Args:
        source: The driver. It is a discrete trait that was simulated with its history on the same trees, a
            `Clade`, or the word "trait" for a joint run's own trait. With a `Curve`, it is a continuous
            trait, or the `copy_number` or the `completeness` of genomes.
        mapping: A dict from state to factor. Each factor is a number, or an array with one for each
            replicate. For a driver that is a number, it is a `Curve`. In `transfer_to` it may be a
            `Between`.
        default: The factor of the states that `mapping` does not name.
    """

    def __new__(
        cls, source: Any, mapping: Mapping[Any, ArrayLike] | Curve | Between, default: ArrayLike = 1.0
    ) -> Any:
        if isinstance(mapping, Between):
            if not np.array_equal(default, 1):
                raise TypeError("DrivenBy takes no default with a Between; give it to Between")
            if not isinstance(source, str):
                mapping.table(states_of(source, "DrivenBy"), slice(0, 1))
            return DrivenByPair(source, mapping)
        if not isinstance(mapping, Curve):
            return super().__new__(cls)
        if not np.array_equal(default, 1):
            raise TypeError("DrivenBy takes no default with a Curve, which gives the factor at every value")
        if not isinstance(source, str):
            check_number(source, mapping)
        return DrivenByCurve(source, mapping)

    def __getnewargs__(self) -> tuple[None, None]:
        return None, None

    def __init__(self, source: Any, mapping: Any, default: ArrayLike = 1.0) -> None:
        refuse_bare_function("DrivenBy", mapping)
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

    def factors(self, states: Sequence[Hashable], rows: slice) -> Float[np.ndarray, "#replicate state"]:
        """The factor of each of the `states` in the replicates `rows`. It has one row if all share it."""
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
