"""Matching the labels of pandas and xarray objects to the axes of simulated statistics.

Observed and simulated statistics are compared entry by entry, so their tips or states must be in one order.
If the simulator labelled an axis, the observed labels are matched to those. If it did not, nothing tells
which label belongs where, and the labels are refused.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from zombi_jax.inputs.labels import Labelled, labelled, matrix_in_order, order_of, some_names

AxisLabels = list[list[str] | None]  # for each axis of an array, its labels as text, or None


def _with_labels(value: ArrayLike) -> Labelled:
    """Any array with the labels of its axes. A DataArray's dimension "replicate" becomes the first."""
    if "replicate" in getattr(value, "dims", ()) and hasattr(value, "transpose"):
        value = value.transpose("replicate", ...)
    values = np.asarray(value)
    return labelled(value) or Labelled(values, (None,) * values.ndim)


def axis_labels(value: ArrayLike) -> AxisLabels:
    """The labels along each axis of an array."""
    return [None if labels is None else list(map(str, labels)) for labels in _with_labels(value).axes]


def matched(what: str, value: ArrayLike, known: Sequence[list[str] | None]) -> np.ndarray:
    """The array with its last axes in the order of the `known` labels, wherever both have labels."""
    table, own = _with_labels(value), axis_labels(value)
    count = min(table.ndim, len(known))
    if count > 1 and known[-1] and known[-1] == known[-2] and (own[-1] is None) != (own[-2] is None):
        # In a matrix of pairs, labels on one side hold for both.
        return matched(
            what, Labelled(matrix_in_order(what, table, known[-1]), (*own[:-2], None, None)), known
        )
    values = table.values
    for axis in range(-count, 0):
        if (names := known[axis]) is not None and own[axis] not in (None, names):
            values = values.take(np.asarray(order_of(what, own[axis], names)), axis)
    return values


def comparable(what: str, value: ArrayLike, known: AxisLabels) -> np.ndarray:
    """An observed statistic in the order of a simulated one, whose axes after the rows have `known` labels.

    Where the simulated axis has none, only labels that cannot be out of order are allowed: a single one, or
    the numbers from 0 or 1 upwards, which `convert.to_xarray` gives to positions and to a spectrum's bins.
    """
    for labels, names in zip(reversed(axis_labels(value)), reversed(known), strict=False):
        if names is None and labels is not None and len(labels) > 1:
            numbers = list(map(str, range(len(labels) + 1)))
            if labels not in (numbers[:-1], numbers[1:]):
                raise ValueError(
                    f"{what} has the labels {some_names(labels)}, but there are no simulated labels to match "
                    "them to; put it in the order of the simulations and give its .to_numpy(), or let the "
                    "simulator return labelled arrays too, and use rejection or TrainingSet.features"
                )
    return matched(what, value, known)


def comparable_rows(data: Mapping[str, ArrayLike], known: Mapping[str, AxisLabels]) -> dict[str, np.ndarray]:
    """Statistics with a row for each data set, each made `comparable` with its `known` labels.

    Labelled rows are put in the order of the first statistic that has such labels.
    """
    arrays, first = dict[str, np.ndarray](), list[str]()
    for name in data:
        own = axis_labels(data[name])
        arrays[name] = comparable(name, data[name], known.get(name) or [None] * (len(own) - 1))
        if own and (rows := own[0]) is not None and len(rows) > 1:
            first = first or rows
            if rows != first:
                arrays[name] = arrays[name][order_of(f"the rows of {name}", rows, first)]
    return arrays
