"""How a level describes its results, so that they can become tables and labelled arrays."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table


class Contents(NamedTuple):
    """What an ensemble has beside its columns with one value per replicate. Functions wait until needed.

    Attributes:
        arrays: Padded arrays with the replicate axis first, for xarray.
        axes: The names of the further axes of those arrays, of columns, and of the columns of long tables.
        labels: What the places along an axis are called: one list, or a row for each replicate.
        tables: Long tables. Each function takes a part without flagged rows. Columns may be Arrow arrays.
    """

    arrays: Mapping[str, Callable[[], np.ndarray]] = {}
    axes: Mapping[str, tuple[str, ...]] = {}
    labels: Mapping[str, Callable[[], Any]] = {}
    tables: Mapping[str, Callable[[Part], Table]] = {}
