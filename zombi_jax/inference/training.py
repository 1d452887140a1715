"""The training set that `inference.simulate` returns, its conversion to matrices and tables, and its file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
from numpy.typing import ArrayLike

from zombi_jax.columns.part import PARAMETER
from zombi_jax.convert.summaries import to_matrix
from zombi_jax.errors import StoreError
from zombi_jax.inference.labels import AxisLabels, comparable_rows
from zombi_jax.inference.prior import Arrays
from zombi_jax.inference.seeds import attempt_seed
from zombi_jax.io.files import written_whole
from zombi_jax.results.contents import Contents
from zombi_jax.results.frames import arrow_table, dataset, optional

if TYPE_CHECKING:
    import pandas
    import pyarrow
    import xarray

CONDITIONS = {
    None: "every simulation is kept",
    "retry": "the prior is kept, and the data are conditioned",
    "redraw": "the prior is tilted by the chance of the condition",
}
_COLUMNS = ("replicate_ids", "attempts", "status", "accepted")


def features(data: Mapping[str, ArrayLike], fill: float | None = None) -> np.ndarray:
    """Put a dict of arrays side by side, as one float32 matrix with a row for each replicate.

    The columns follow the order of the dict and of each array, so labelled columns are refused. To give real
    data the columns of a training set, use `TrainingSet.features`.

    Args:
        data: Arrays by name, such as the result of `stats.summarize`.
        fill: A number that replaces NaN. Each array then gets one more column, at the end of the matrix,
            which is 1 in the rows where it had a NaN.
    """
    arrays = comparable_rows(data, {})
    blocks = [np.asarray(to_matrix({name: x}).values, np.float32) for name, x in arrays.items()]
    if fill is not None:
        gaps = [np.isnan(block).any(axis=1, keepdims=True) for block in blocks]
        blocks = [*(np.where(np.isnan(x), np.float32(fill), x) for x in blocks), *map(np.asarray, gaps)]
    return np.concatenate(blocks, axis=1)


class Rejected(NamedTuple):
    """The draws from the prior that `condition="redraw"` replaced, because their simulation was not accepted.

    Attributes:
        replicate_ids: For each draw, the id of the replicate that it was made for.
        parameters: The values that were drawn, by name.
    """

    replicate_ids: np.ndarray
    parameters: Arrays


@dataclass(repr=False, eq=False)
class TrainingSet:
    """Parameters drawn from a prior and the data simulated with them, with a row for every replicate.

    Attributes:
        parameters: The values of each parameter, by name.
        data: The arrays that the simulator returned, by name. A flagged row has NaN or -1, or 0 in a type
            that has neither.
        replicate_ids: The id of each row.
        attempts: How often the simulator ran each row.
        status: For each row 0, or the `Status` of the limit that stopped it.
        accepted: Whether each row met the simulator's condition.
        rejected: The parameters that "redraw" replaced.
        seed: The seed of the whole set.
        condition: How it was conditioned: None, "retry" or "redraw".
        labels: For the data that the simulator returned as pandas or xarray objects, the labels of each axis
            after the rows, or None for an axis without any. Observed statistics are matched to them.
        device: The kind of device on which a `PureSimulator` ran, such as "cpu". Otherwise None.
    """

    parameters: Arrays
    data: Arrays
    replicate_ids: np.ndarray
    attempts: np.ndarray
    status: np.ndarray
    accepted: np.ndarray
    rejected: Rejected
    seed: int
    condition: str | None
    labels: dict[str, AxisLabels] = field(default_factory=dict)
    device: str | None = None

    def __len__(self) -> int:
        return len(self.replicate_ids)

    def __repr__(self) -> str:
        def shapes(arrays: Arrays) -> str:
            return ", ".join(f"{name}{list(x.shape[1:]) or ''}" for name, x in arrays.items()) or "none"

        return (
            f"Training set of {len(self):,} replicates, seed {self.seed}\n"
            f"  condition={self.condition!r}: {CONDITIONS[self.condition]}\n"
            f"  parameters: {shapes(self.parameters)}\n"
            f"  data: {shapes(self.data)}\n"
            f"  {self.attempts.sum():,} attempts, {self.accepted.sum():,} accepted, "
            f"{np.count_nonzero(self.status):,} flagged"
        )

    def seed_of(self, row: int) -> int:
        """The seed that the simulator was given in the last attempt of a row.

        Calling the simulator with this seed, and with the row's id and parameters, makes the replicate again.

        Args:
            row: The position of the replicate in the training set.
        """
        return attempt_seed(self.seed, int(self.attempts[row]))

    def with_gaps(self, name: str) -> np.ndarray:
        """One array of the data, with NaN in the flagged rows even if it holds integers.

        Args:
            name: The array's name in `data`.
        """
        values = self.data[name]
        if values.dtype.kind == "f":
            return values
        return np.where(self.status.reshape(-1, *[1] * (values.ndim - 1)) == 0, values, np.nan)

    def matrices(self, fill: float | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The parameters and the data as two float32 matrices, with a row for each replicate.

        Args:
            fill: A number that replaces NaN in the data, as in `inference.features`.
        """
        theta = features(self.parameters) if self.parameters else np.empty((len(self), 0), np.float32)
        return theta, features({name: self.with_gaps(name) for name in self.data}, fill)

    def features(self, observed: Mapping[str, ArrayLike], fill: float | None = None) -> np.ndarray:
        """Real data as a matrix with the columns that `matrices` gives the simulated data.

        Args:
            observed: Every statistic of `data` by name, with a row for each real data set. The labels of a
                pandas or xarray object are matched to `labels`, and refused if there are none to match.
            fill: A number that replaces NaN. Give the same one as to `matrices`.
        """
        arrays = comparable_rows(
            {name: observed[name] for name in self.data if name in observed}, self.labels
        )
        for name, values in self.data.items():
            if name not in arrays or arrays[name].shape[1:] != values.shape[1:]:
                raise ValueError(f"the observed data need {name}, as rows of shape {values.shape[1:]}")
        return features({name: np.atleast_1d(x) for name, x in arrays.items()}, fill)

    def _arrays(self) -> Arrays:
        """All that the table and the Dataset hold, by the name that it has there."""
        own = {name.removesuffix("_ids"): getattr(self, name) for name in _COLUMNS}
        own["condition"] = np.full(len(self), self._attributes()["condition"])
        if clash := own.keys() & self.data.keys():
            raise ValueError(f"the data have an array {clash.pop()!r}, which is a column of every table")
        return own | {PARAMETER + name: values for name, values in self.parameters.items()} | self.data

    def _attributes(self) -> dict[str, str]:
        return {"seed": str(self.seed), "condition": self.condition or "none"}

    def to_arrow(self) -> "pyarrow.Table":
        """An Arrow table with a row for each replicate.

        The conditioning is a column, so that a CSV file made from the table keeps it.
        """
        return arrow_table(self._arrays(), Contents()).replace_schema_metadata(self._attributes())

    def to_pandas(self) -> "pandas.DataFrame":
        """The table of `to_arrow` as a DataFrame."""
        optional("pandas")
        return self.to_arrow().to_pandas()

    def to_xarray(self) -> "xarray.Dataset":
        """An xarray Dataset with a variable for each parameter and each array of the data."""
        return dataset(self._arrays(), Contents(), self._attributes())

    def write(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Store the whole training set as one NumPy `.npz` file, which `inference.load` reads.

        Args:
            path: The file to write.
            overwrite: Whether an existing file may be replaced.
        """
        groups = {"parameters": self.parameters, "data": self.data, "rejected": self.rejected.parameters}
        arrays: dict[str, Any] = {
            f"{group}/{name}": x for group in groups for name, x in groups[group].items()
        }
        arrays |= {name: getattr(self, name) for name in _COLUMNS}
        told = {"seed": self.seed, "condition": self.condition, "labels": self.labels}
        about = json.dumps(told | ({"device": self.device} if self.device else {}))
        with written_whole(path, overwrite) as draft, draft.open("wb") as file:
            np.savez(file, about=about, rejected_ids=self.rejected.replicate_ids, **arrays)


def load(path: str | PathLike[str]) -> TrainingSet:
    """Read a training set that `TrainingSet.write` stored. A damaged file raises a `StoreError`.

    Args:
        path: The `.npz` file.
    """

    def group(prefix: str) -> Arrays:
        return {name.removeprefix(prefix): file[name] for name in file if name.startswith(prefix)}

    try:
        with Path(path).expanduser().open("rb") as handle, np.load(handle, allow_pickle=False) as file:
            return TrainingSet(
                group("parameters/"),
                group("data/"),
                rejected=Rejected(file["rejected_ids"], group("rejected/")),
                **{name: file[name] for name in _COLUMNS},
                **json.loads(file["about"].item()),
            )
    except (BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise StoreError(f"{path} is damaged, or is not a training set of zombi_jax") from error
