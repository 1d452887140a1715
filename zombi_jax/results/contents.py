"""`Contents`, with which a level tells the conversions how to turn its results into tables and arrays."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table


class Contents(NamedTuple):
    """What an ensemble holds beside its columns with one value per replicate.

    Arrays, labels and tables are given as functions, so that only those that are asked for are computed.

    Attributes:
        arrays: Padded arrays with the replicate axis first, for xarray.
        axes: For an array, a column, or a column of a long table, the names of its axes after the first.
        labels: For an axis, the label of each position along it: one list, or a row for each replicate.
        tables: The *long* tables, which have several rows for each replicate, such as its nodes. Each
            function takes a part without flagged replicates, and its columns may be Arrow arrays.
    """

    arrays: Mapping[str, Callable[[], np.ndarray]] = {}
    axes: Mapping[str, tuple[str, ...]] = {}
    labels: Mapping[str, Callable[[], ArrayLike | None]] = {}
    tables: Mapping[str, Callable[[Part], Table]] = {}
