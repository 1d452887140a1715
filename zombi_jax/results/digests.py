"""Compares results: by a digest of their exact values, or value by value within rounding."""

import json
from collections.abc import Iterable
from hashlib import sha256
from typing import Any

import numpy as np

from zombi_jax.columns.part import Part
from zombi_jax.results.ensemble import Ensemble


def content_digest(ensemble: Ensemble[Any], rows: np.ndarray) -> str:
    """A digest of all the values in some rows of an ensemble, however those rows are divided into parts."""
    are_first = np.array_equal(rows, np.arange(len(rows)))
    if are_first and len(rows) in ensemble.digests:
        return ensemble.digests[len(rows)]
    distinct, order = np.unique(rows, return_inverse=True)
    columns = {"": sha256(order.astype(np.int64).tobytes())}
    for part in ensemble.parts_with(distinct):
        for name, column in _arrays(part):
            is_text = column.dtype == object
            data = (
                "".join(f"{x}\0" for x in column).encode() if is_text else np.ascontiguousarray(column).data
            )
            columns.setdefault(name, sha256()).update(data)
    content = ensemble.layout, {name: each.hexdigest() for name, each in columns.items()}
    digest = sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    if are_first:
        ensemble.digests[len(rows)] = digest
    return digest


def _arrays(part: Part) -> Iterable[tuple[str, np.ndarray]]:
    """Every array in a part, each under a name of its own."""
    yield from part.columns.items()
    for prefix, table in part.tables.items():
        yield f"{prefix}:", table.counts
        yield from ((f"{prefix}:{name}", column) for name, column in table.columns.items())


def agree(first: Part, second: Part) -> bool:
    """Whether two parts are the same in the first rows that both have, apart from rounding and padding."""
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
