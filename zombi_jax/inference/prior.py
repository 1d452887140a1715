"""A prior: for each parameter a distribution, a number, an array, or a function of those before."""

from collections.abc import Callable
from typing import Any

import numpy as np

from zombi_jax.inference.seeds import uniforms
from zombi_jax.inputs.checks import first_breach

Arrays = dict[str, np.ndarray]
_WANTED = (
    "a distribution with a ppf or icdf method, a number, an array with a row per replicate, or a function"
)


def _quantiles(entry: Any) -> Callable[[np.ndarray], Any] | None:
    return getattr(entry, "ppf", None) or getattr(entry, "icdf", None)


def _numbers(name: str, entry: Any) -> np.ndarray:
    values = np.asarray(entry)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"the prior of {name} must be {_WANTED}, not {entry!r:.80}")
    return values


class Prior:
    """`table` holds the entries that came as arrays. A data frame is a prior of only those."""

    def __init__(self, entries: Any) -> None:
        self._entries = dict(entries.items()) if hasattr(entries, "items") else {}
        if not self._entries or not all(isinstance(name, str) for name in self._entries):
            raise TypeError(
                f"prior must be a dict with an entry for each parameter's name, not {entries!r:.80}"
            )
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
        """The parameters of the replicates with these ids, which are in these rows of the table."""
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
    """A row for each id."""
    if values.shape[:1] not in ((), ids.shape):
        raise ValueError(f"the prior of {name} gave the shape {values.shape} for {len(ids):,} replicates")
    values = np.broadcast_to(values, ids.shape + values.shape[1:])
    if breach := first_breach(~np.isnan(values).reshape(len(ids), -1).any(axis=1), ids):
        raise ValueError(f"the prior of {name} is NaN{breach[1]}; check its arguments")
    return values
