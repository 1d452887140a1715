"""Converts named arrays with a row for each replicate to flat columns, Arrow tables or xarray Datasets.

The arrays may be NumPy's or JAX's. Their further axes take their names and labels from a `Contents`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from importlib import import_module
from itertools import product
from math import prod
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from zombi_jax.columns.part import Part
from zombi_jax.results.contents import Contents

if TYPE_CHECKING:
    import pyarrow as pa
    import xarray as xr

PAIR = ("tip", "other_tip")  # the axes of a symmetric matrix


class _Simulated(Protocol):
    """A result that knows how it was made, as an ensemble does."""

    @property
    def level(self) -> str: ...

    @property
    def seed(self) -> int: ...

    @property
    def model(self) -> dict[str, str]: ...


def optional(name: str) -> ModuleType:
    """Import a package that only conversions need, or say how to install it."""
    try:
        return import_module(name)
    except ImportError as error:
        raise ImportError(f"this conversion needs {name}: pip install {name}") from error


def _axes(name: str, values: np.ndarray, contents: Contents) -> tuple[str, ...]:
    """The names of an array's axes after the first. One that `contents` does not name is numbered."""
    known = contents.axes.get(name, ())
    return tuple(known[at] if at < len(known) else f"{name}_axis{at + 1}" for at in range(values.ndim - 1))


class _Labels(dict[tuple[str, int], np.ndarray]):
    """The labels along each axis, by the axis's name and size. Each is worked out when it is first needed.

    An axis for which the level has no labels is numbered from 0.
    """

    def __init__(self, contents: Contents) -> None:
        self._makers = contents.labels

    def __missing__(self, key: tuple[str, int]) -> np.ndarray:
        axis, size = key
        maker = self._makers.get(axis.removeprefix("other_"))
        labels = np.asarray(maker()) if maker else np.arange(size)
        if labels.shape[-1] != size:
            raise ValueError(f"the axis {axis!r} has {size:,} places, but {labels.shape[-1]:,} labels")
        self[key] = labels
        return labels

    def shared(self, axis: str, size: int) -> np.ndarray:
        """The labels of an axis if they are the same in all replicates, and otherwise numbers from 0."""
        return self[axis, size] if self[axis, size].ndim == 1 else np.arange(size)


def flattened(arrays: Mapping[str, Any], contents: Contents) -> list[tuple[list[str], Any]]:
    """Flatten each array to a matrix with a row for each replicate, and give the titles of its columns.

    A title is like `name[A,B]`. Of a symmetric matrix over tips, only the part above the diagonal is kept.
    """
    labels, blocks = _Labels(contents), []
    for name, values in arrays.items():
        axes, shape = _axes(name, values, contents), values.shape[1:]
        cells = product(*(labels.shared(*each).tolist() for each in zip(axes, shape, strict=True)))
        titles = [f"{name}[{','.join(map(str, cell))}]" for cell in cells] if axes else [name]
        block = values.reshape(len(values), prod(shape))
        if axes == PAIR:
            upper = np.ravel_multi_index(np.triu_indices(shape[0], 1), shape)
            titles, block = [titles[at] for at in upper], block[:, upper]
        blocks.append((titles, block))
    return blocks


def arrow_table(arrays: Mapping[str, Any], contents: Contents) -> pa.Table:
    """An Arrow table of the arrays. An array with further axes is flattened into several columns."""
    import pyarrow as pa

    titles, columns = [], []
    for name, values in arrays.items():
        if isinstance(values, pa.Array):
            titles.append(name)
            columns.append(values)
        else:
            ((own, block),) = flattened({name: np.asarray(values)}, contents)
            titles += own
            columns += list(np.ascontiguousarray(block.T))
    return pa.table(columns, titles)


def dataset(arrays: Mapping[str, Any], contents: Contents, attributes: dict[str, str]) -> xr.Dataset:
    """An xarray Dataset of the arrays, with `arrays["replicate"]` as the coordinate of their first axis.

    Labels that differ between replicates, such as tip names, become a coordinate called `<axis>_name`.
    """
    xarray, labels, variables, coordinates = optional("xarray"), _Labels(contents), {}, dict[str, Any]()
    for name, values in arrays.items():
        axes = _axes(name, values, contents)
        variables[name] = ("replicate", *axes), np.asarray(values)
        for axis, size in zip(axes, values.shape[1:], strict=True):
            coordinates[axis] = labels.shared(axis, size)
            if labels[axis, size].ndim > 1:
                coordinates[f"{axis}_name"] = ("replicate", axis), labels[axis, size]
    return xarray.Dataset(variables, coordinates, attributes)


def attributes_of(result: _Simulated) -> dict[str, str]:
    """The level, seed and model of a result, as metadata. All are text: a seed may not fit 63 bits."""
    model = ", ".join(f"{name}={text}" for name, text in result.model.items())
    return {"level": result.level, "seed": str(result.seed), "model": model}


def long_table(name: str, parts: Iterable[Part], contents: Contents) -> pa.Table:
    """One of the long tables of `contents`, for all the parts. A flagged replicate has no rows in it."""
    import pyarrow as pa

    def rows_of(part: Part) -> pa.Table:
        complete = part.take(np.flatnonzero(part.columns["status"] == 0))
        made = contents.tables[name](complete)
        return arrow_table({"replicate": made.spread(complete.columns["replicate"])} | made.columns, contents)

    return pa.concat_tables(map(rows_of, parts))
