"""What a user's simulator returns: checked, and gathered into the rows of a study."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from zombi_jax.inference.prior import Arrays


class Outcome(NamedTuple):
    """One attempt of some replicates. A flagged row is not accepted, but is no rejection either."""

    data: Arrays
    accept: np.ndarray
    status: np.ndarray

    @property
    def rejected(self) -> np.ndarray:
        return ~self.accept & (self.status == 0)


def checked_outcome(returned: Any, count: int, conditioned: bool) -> Outcome:
    """From the simulator's dict for `count` replicates."""
    if not isinstance(returned, Mapping):
        raise TypeError(f"the simulator must return a dict of arrays, not {returned!r:.80}")
    if conditioned and not {"accept", "status"} <= returned.keys():
        raise ValueError(
            'with a condition, the simulator must return "accept", the rows that meet it, and "status", '
            "that of its last level, so that a flagged row is not taken for a rejected one"
        )
    data = {name: np.asarray(values) for name, values in returned.items()}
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
    return Outcome(data, accept & (status == 0), status)


def blank_like(arrays: Arrays, count: int) -> Arrays:
    """`count` rows of padding: NaN, -1, or 0 in a type that has neither."""
    return {
        name: np.full((count, *x.shape[1:]), {"f": np.nan, "i": -1}.get(x.dtype.kind, 0), x.dtype)
        for name, x in arrays.items()
    }


def fill_rows(whole: Arrays, rows: np.ndarray, batch: Arrays, kept: np.ndarray | slice) -> None:
    """Write some rows of a batch, which must be laid out like every other batch."""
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
