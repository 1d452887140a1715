"""Checks what a user's simulator returned for a batch, and copies it into the arrays of a training set."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from zombi_jax.inference.labels import AxisLabels, axis_labels, matched
from zombi_jax.inference.prior import Arrays
from zombi_jax.inputs.labels import labelled


class AttemptOutcome(NamedTuple):
    """What the simulator returned for one attempt of some replicates.

    A flagged row, whose `status` is not 0, is neither accepted nor rejected.
    """

    data: Arrays
    accept: np.ndarray
    status: np.ndarray

    @property
    def rejected(self) -> np.ndarray:
        """Which rows ran to their end and failed the condition."""
        return ~self.accept & (self.status == 0)

    def take(self, rows: np.ndarray) -> "AttemptOutcome":
        """The outcome of some of the rows."""
        return AttemptOutcome(rows_taken(self.data, rows), self.accept[rows], self.status[rows])


def rows_taken(arrays: Arrays, rows: np.ndarray) -> Arrays:
    """Some rows of each array."""
    return {name: values[rows] for name, values in arrays.items()}


def first_difference(one: Arrays, other: Arrays) -> str | None:
    """The name of the first array that differs by more than rounding, if any does."""
    unlike = (n for n, x in one.items() if not np.allclose(x, other[n], rtol=1e-4, atol=1e-6, equal_nan=True))
    return next(unlike, None)


def checked_outcome(
    returned: object, count: int, conditioned: bool, labels: dict[str, AxisLabels]
) -> AttemptOutcome:
    """Check the dict that the simulator returned for `count` replicates.

    `labels` has those of the first batch that labelled each array, and gains any that are new. Later batches
    are put in the same order.
    """
    if not isinstance(returned, Mapping):
        raise TypeError(f"the simulator must return a dict of arrays, not {returned!r:.80}")
    if conditioned and not {"accept", "status"} <= returned.keys():
        raise ValueError(
            'with a condition, the simulator must return "accept", the rows that meet it, and "status", '
            "that of its last level, so that a flagged row is not taken for a rejected one"
        )
    data = {}
    for name, given in returned.items():
        if labelled(given) and any(further := axis_labels(given)[1:]):
            labels.setdefault(name, further)
        data[name] = matched(f"the simulator's {name!r}", given, labels.get(name, []))
    for name, values in data.items():
        if values.shape[:1] != (count,) or values.dtype.kind not in "biuf":
            raise ValueError(
                f"the simulator's {name!r} must be numbers with a row for each of {count:,} replicates, "
                f"not {values.dtype.name} of shape {values.shape}"
            )
    accept, status = data.pop("accept", np.ones(count, bool)), data.pop("status", np.zeros(count, np.int8))
    if accept.dtype != bool or accept.ndim != 1:
        raise TypeError(
            f'"accept" must be one boolean a row, not {accept.dtype.name} of shape {accept.shape}'
        )
    if status.dtype.kind not in "iu" or status.ndim != 1 or not np.isin(status, range(128)).all():
        raise TypeError(f'"status" must be one integer from 0 to 127 a row, not {status!r:.80}')
    return AttemptOutcome(data, accept & (status == 0), status)


def blank_like(arrays: Arrays, count: int) -> Arrays:
    """Arrays like these with `count` rows of padding: NaN, -1, or 0 in a type that has neither."""
    return {
        name: np.full((count, *x.shape[1:]), {"f": np.nan, "i": -1}.get(x.dtype.kind, 0), x.dtype)
        for name, x in arrays.items()
    }


def fill_rows(whole: Arrays, rows: np.ndarray, batch: Arrays, kept: np.ndarray | slice) -> None:
    """Copy the `kept` rows of a batch to their `rows` of `whole`. The types and shapes must agree."""
    if batch.keys() != whole.keys():
        raise ValueError(f"one batch has the arrays {list(whole)}, and another {list(batch)}")
    for name, values in batch.items():
        first, now = (f"{x.dtype.name} of shape {x.shape[1:]}" for x in (whole[name], values))
        if first != now:
            raise ValueError(
                f"a row of {name!r} is {first} in one batch and {now} in another; "
                "give it one type, and pad it to a fixed width"
            )
        whole[name][rows[kept]] = values[kept]
