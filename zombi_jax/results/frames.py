"""Named arrays, with the replicate axis first, as flat columns, an Arrow table or an xarray Dataset."""

from collections.abc import Mapping
from importlib import import_module
from itertools import product
from math import prod
from typing import Any

import numpy as np

from zombi_jax.columns.part import Part
from zombi_jax.results.contents import Contents
from zombi_jax.results.ensemble import Ensemble

PAIR = ("tip", "other_tip")  # the axes of a symmetric matrix
_PIECE_ENTRIES = 2**20


def optional(name: str) -> Any:
    """Import a package that only conversions need."""
    try:
        return import_module(name)
    except ImportError as error:
        raise ImportError(f"this conversion needs {name}: pip install {name}") from error


def _axes(name: str, values: Any, contents: Contents) -> tuple[str, ...]:
    known = contents.axes.get(name, ())
    return tuple(known[at] if at < len(known) else f"{name}_axis{at + 1}" for at in range(values.ndim - 1))


class _Labels(dict[tuple[str, int], np.ndarray]):
    """By axis and size, the labels of a level, or else the numbers of the places. Each is made once."""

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
        """The labels if all replicates have the same, and otherwise numbers."""
        return self[axis, size] if self[axis, size].ndim == 1 else np.arange(size)


def flattened(arrays: Mapping[str, Any], contents: Contents) -> list[tuple[list[str], Any]]:
    """For each array, titles such as `name[A,B]` and a matrix with those columns. A pair has one column."""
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


def arrow_table(arrays: Mapping[str, Any], contents: Contents) -> Any:
    """A column for each array, or for each place along its further axes."""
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


def dataset(arrays: Mapping[str, Any], contents: Contents, attributes: dict[str, str]) -> Any:
    """`arrays["replicate"]` labels the first axis. Labels that differ by replicate are `<axis>_name`."""
    xarray, labels, variables, coordinates = optional("xarray"), _Labels(contents), {}, dict[str, Any]()
    for name, values in arrays.items():
        axes = _axes(name, values, contents)
        variables[name] = ("replicate", *axes), np.asarray(values)
        for axis, size in zip(axes, values.shape[1:], strict=True):
            coordinates[axis] = labels.shared(axis, size)
            if labels[axis, size].ndim > 1:
                coordinates[f"{axis}_name"] = ("replicate", axis), labels[axis, size]
    return xarray.Dataset(variables, coordinates, attributes)


def _columns(ensemble: Ensemble[Any]) -> dict[str, np.ndarray]:
    return {name: ensemble._column(name) for name in ensemble._parts[0].names()}


def attributes_of(ensemble: Ensemble[Any]) -> dict[str, str]:
    """How it was made, as text: a seed may not fit the integers of a file format."""
    model = ", ".join(f"{name}={text}" for name, text in ensemble.model.items())
    return {"level": ensemble.level, "seed": str(ensemble.seed), "model": model}


def ensemble_table(ensemble: Ensemble[Any], table: str) -> Any:
    """The table of replicates, or a long table, in which a flagged replicate has no lines."""
    import pyarrow as pa

    def lines(part: Part) -> pa.Table:
        complete = part.take(np.flatnonzero(part.columns["status"] == 0))
        made = contents.tables[table](complete)
        return arrow_table({"replicate": made.spread(complete.columns["replicate"])} | made.columns, contents)

    contents = ensemble._contents()
    if table not in (known := ["replicates", *contents.tables]):
        raise ValueError(f"there is no table {table!r:.80}; this ensemble has {', '.join(known)}")
    if table == "replicates":
        result = arrow_table(_columns(ensemble), contents)
    else:
        result = pa.concat_tables(map(lines, ensemble.pieces(_PIECE_ENTRIES)))
    return result.replace_schema_metadata(attributes_of(ensemble))


def ensemble_dataset(ensemble: Ensemble[Any]) -> Any:
    """Its columns and its padded arrays."""
    optional("xarray")
    contents = ensemble._contents()
    arrays = _columns(ensemble) | {name: make() for name, make in contents.arrays.items()}
    return dataset(arrays, contents, attributes_of(ensemble))
