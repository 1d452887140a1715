"""The prior of a training set: checking its entries, and drawing parameters from them.

Each parameter has a distribution, a number, an array, or a function of the parameters before it.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from zombi_jax.inference.seeds import uniforms
from zombi_jax.inputs.checks import first_failure

if TYPE_CHECKING:
    import pandas

Arrays = dict[str, np.ndarray]
# The distributions of SciPy and of other libraries share no type, so an entry may be any object.
PriorLike: TypeAlias = "Mapping[str, object] | pandas.DataFrame"
_WANTED = (
    "a distribution with a ppf or icdf method, a number, an array with a row per replicate, or a function"
)


def _quantiles(entry: object) -> Callable[[np.ndarray], ArrayLike] | None:
    """The quantile function of a distribution, or None if the entry is no distribution."""
    return getattr(entry, "ppf", None) or getattr(entry, "icdf", None)


def _numbers(name: str, entry: object) -> np.ndarray:
    values = np.asarray(entry)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"the prior of {name} must be {_WANTED}, not {entry!r:.80}")
    return values


class Prior:
    """A checked prior.

    Attributes:
        table: The entries that were given as arrays with a row for each replicate. All the columns of a data
            frame are such entries.
    """

    def __init__(self, entries: "PriorLike | None") -> None:
        entries = {} if entries is None else entries
        if not hasattr(entries, "items") or not all(isinstance(name, str) for name in entries):
            raise TypeError(
                f"prior must be a dict with an entry for each parameter's name, or None, not {entries!r:.80}"
            )
        self._entries = dict(entries.items())
        fixed = {
            name: _numbers(name, entry)
            for name, entry in self._entries.items()
            if not (callable(entry) or _quantiles(entry))
        }
        for name, entry in self._entries.items():
            if (quantiles := _quantiles(entry)) and np.size(quantiles(np.full(1, 0.5))) > 1:
                raise ValueError(
                    f"the prior of {name} is several distributions; give each an entry of its own, or return "
                    "them from a function if there is one for each replicate"
                )
        self.table = {name: values for name, values in fixed.items() if values.ndim}

    def draw(self, seed: int, ids: np.ndarray, rows: np.ndarray) -> Arrays:
        """Draw the parameters of the replicates with these `ids`, whose given values are in `rows` of
        `table`.
        """
        drawn: Arrays = {}
        for name, entry in self._entries.items():
            if name in self.table:
                entry = self.table[name][rows]
            elif not _quantiles(entry) and callable(entry):
                entry = entry(dict(drawn))
            if quantiles := _quantiles(entry):
                entry = quantiles(uniforms(seed, name, ids))
            drawn[name] = _rows(name, _numbers(name, entry), ids)
        return drawn


def _rows(name: str, values: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """The values of a parameter with a row for each id. One number is repeated, and NaN is refused."""
    if values.shape[:1] not in ((), ids.shape):
        raise ValueError(f"the prior of {name} gave the shape {values.shape} for {len(ids):,} replicates")
    values = np.broadcast_to(values, ids.shape + values.shape[1:])
    if failure := first_failure(~np.isnan(values).reshape(len(ids), -1).any(axis=1), ids):
        raise ValueError(f"the prior of {name} is NaN{failure[1]}; check its arguments")
    return values
