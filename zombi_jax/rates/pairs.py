"""`Between`, the weights of a transfer by the states of both its donor and its recipient."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from zombi_jax.inputs.bounds import NON_NEGATIVE
from zombi_jax.inputs.checks import checked, columns_of, common_length, show
from zombi_jax.inputs.labels import as_dict, match_names, some_names
from zombi_jax.rates.rate import Modifier


def _pair(key: object) -> tuple[str, str]:
    """The two states in a key such as ("a", "b") or "a->b", as text."""
    pair = [side.strip() for side in key.split("->")] if isinstance(key, str) else key
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ValueError(f"a key of Between must be like ('a', 'b') or 'a->b', not {key!r:.80}")
    return str(pair[0]), str(pair[1])


class Between:
    """Weights for pairs of states, of a transfer's donor and of its recipient.

    With `transfer_to=DrivenBy(habitat, Between({("water", "water"): 5}))`, a donor in water is five times as
    likely to give to a lineage in water as to any other. The weights choose the recipient, and do not change
    the rate of transfer. But a transfer does not happen if all lineages have the weight 0.

    Args:
        weights: A dict from `(donor, recipient)` or `"donor->recipient"` to a weight. Each is a number, or an
            array with one for each replicate.
        default: The weight of the pairs that are not named.
    """

    def __init__(self, weights: Mapping[Any, ArrayLike], default: ArrayLike = 1.0) -> None:
        weights = as_dict(weights)
        if not isinstance(weights, Mapping) or not weights:
            raise TypeError(f"Between needs a dict from (donor, recipient) to weight, not {weights!r:.80}")
        self.weights = {
            _pair(key): checked(f"the weight of Between for {key!r}", weight, NON_NEGATIVE)
            for key, weight in weights.items()
        }
        if len(self.weights) < len(weights):
            raise ValueError("Between has the same pair of states twice")
        self.default = checked("the default of Between", default, NON_NEGATIVE)
        common_length(self.numbers())

    def numbers(self) -> dict[str, np.ndarray]:
        """The weights and the default, by name."""
        named = {f"weight.{donor}.{recipient}": x for (donor, recipient), x in self.weights.items()}
        return named | {"default": self.default}

    def table(self, states: Sequence[Hashable], rows: slice) -> Float[np.ndarray, "#replicate state state"]:
        """The weights by the state of the donor and that of the recipient, in the replicates `rows`."""
        columns = np.zeros((len(states), len(states)), np.intp)
        for column, pair in enumerate(self.weights, 1):
            places = [match_names([state], states)[0] for state in pair]
            if min(places) < 0:
                odd = pair[places.index(-1)]
                raise ValueError(f"Between names the state {odd!r}, but the states are {some_names(states)}")
            columns[*places] = column
        return columns_of([self.default, *self.weights.values()], rows)[:, columns]

    def __repr__(self) -> str:
        weights = ", ".join(f"{pair!r}: {show(weight)}" for pair, weight in self.weights.items())
        default = "" if show(self.default) == "1" else f", default={show(self.default)}"
        return f"Between({{{weights}}}{default})"


class DrivenByPair(Modifier):
    """What `DrivenBy` makes of a `Between`. It is a weight for `transfer_to`, and no factor on a rate."""

    def __init__(self, source: Any, between: Between) -> None:
        self.source, self.between = source, between

    def numbers(self) -> dict[str, np.ndarray]:
        return self.between.numbers()

    def __repr__(self) -> str:
        source = "<a trait>" if hasattr(self.source, "status") else repr(self.source)
        return f"DrivenBy({source}, {self.between!r})"
