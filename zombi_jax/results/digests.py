"""Tells whether two values, or two results, are the same."""

from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from numbers import Real
from typing import Any

import numpy as np

from zombi_jax.results.ensemble import Ensemble
from zombi_jax.results.part import Part


@dataclass
class Cut:
    """Cuts the arrays that are as long as a run to their first rows. `only` has the paths that may be cut.

    A list for all replicates can be that long by chance, but not both before and after an extension.
    """

    length: int | None = None
    count: int = 0
    only: Container[str] | None = None
    paths: list[str] = field(default_factory=list)

    def __call__(self, path: str, rows: Any) -> Any:
        if len(rows) != self.length or (self.only is not None and path not in self.only):
            return rows
        self.paths.append(path)
        return rows[: self.count]


def plain(value: Any, cut: Cut | None = None, path: str = "") -> Any:
    """A value as lists and text, however it was spelled. Of a foreign object only the type counts."""
    if isinstance(value, Ensemble) or hasattr(value, "as_ensemble"):
        return "an input"
    if isinstance(value, Mapping):
        return [(str(key), plain(each, cut, f"{path}/{key}")) for key, each in value.items()]
    if hasattr(value, "tocoo"):
        return plain([value.shape, *value.tocoo().coords, value.tocoo().data])
    if isinstance(value, list | tuple | range) or (hasattr(value, "__array__") and np.ndim(value)):
        rows = value if isinstance(value, list | tuple) else np.asarray(value)
        rows = cut(path, rows) if cut else rows
        with suppress(ValueError):
            if _is_numeric(rows) and (array := np.asarray(rows)).dtype.kind in "biuf":
                return array.shape, sha256(np.ascontiguousarray(array, np.float64).data).hexdigest()
        return [plain(each, cut, f"{path}/{index}") for index, each in enumerate(rows)]
    if isinstance(value, Real) or hasattr(value, "__array__"):
        item = np.asarray(value).item()
        return int(item) if isinstance(item, float) and item.is_integer() else item
    if isinstance(value, str | None):
        return value
    if isinstance(value, type):
        return value.__name__
    kind = type(value)
    fields = getattr(value, "__dict__", {}) if kind.__module__.startswith("zombi_jax") else {}
    given = {k: x for k, x in fields.items() if not isinstance(getattr(kind, k, None), cached_property)}
    return kind.__name__, plain(given, cut, path)


def _is_numeric(rows: Any) -> bool:
    """Whether it looks like one array, and not like a list of arrays that each have a row per replicate."""
    if isinstance(rows, np.ndarray):
        return True
    while isinstance(rows, list | tuple) and rows:
        rows = rows[0]
    return isinstance(rows, Real)


def content_of(ensemble: Ensemble[Any], rows: np.ndarray) -> Any:
    """A digest of some rows of an ensemble, which owes nothing to how they are cut into parts."""
    distinct, order = np.unique(rows, return_inverse=True)
    digests: dict[str, Any] = {}
    for part in ensemble.parts_with(distinct):
        for name, column in _arrays(part):
            data = "".join(f"{x}\0" for x in column).encode() if column.dtype == object else column
            digests.setdefault(name, sha256()).update(np.ascontiguousarray(data))
    return ensemble.layout, order, sorted((name, each.hexdigest()) for name, each in digests.items())


def _arrays(part: Part) -> Iterable[tuple[str, np.ndarray]]:
    yield from part.columns.items()
    for prefix, table in part.tables.items():
        yield f"{prefix}:", table.counts
        yield from ((f"{prefix}:{name}", column) for name, column in table.columns.items())


def agree(first: Part, second: Part) -> bool:
    """Whether the rows that both parts have are the same, but for rounding and padding."""
    rows = slice(0, min(len(first), len(second)))
    ours, theirs = (dict(_arrays(part.take(rows))) for part in (first, second))
    return ours.keys() == theirs.keys() and all(_close(x, theirs[name]) for name, x in ours.items())


def _close(ours: np.ndarray, theirs: np.ndarray) -> bool:
    if ours.ndim != theirs.ndim or len(ours) != len(theirs):
        return False
    common = tuple(slice(min(sizes)) for sizes in zip(ours.shape, theirs.shape, strict=True))
    if ours.dtype.kind != "f" or ours.dtype != theirs.dtype:
        return ours.dtype == theirs.dtype and np.array_equal(ours[common], theirs[common])
    margin = float(np.finfo(ours.dtype).eps) ** 0.5
    scale = np.abs(ours[np.isfinite(ours)]).max(initial=0)
    return np.allclose(ours[common], theirs[common], margin, margin * scale, equal_nan=True)
