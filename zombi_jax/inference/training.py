"""A training set, its conversions and its file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np

from zombi_jax.columns.part import PARAMETER
from zombi_jax.convert.summaries import to_matrix
from zombi_jax.errors import StoreError
from zombi_jax.inference.prior import Arrays
from zombi_jax.inference.seeds import attempt_seed
from zombi_jax.io.files import written_whole
from zombi_jax.results.contents import Contents
from zombi_jax.results.frames import arrow_table, dataset, optional

CONDITIONS = {
    None: "every simulation is kept",
    "retry": "the prior is kept, and the data are conditioned",
    "redraw": "the prior is tilted by the chance of the condition",
}
_COLUMNS = ("replicate_ids", "attempts", "status", "accepted")


def features(data: Mapping[str, Any], fill: float | None = None) -> np.ndarray:
    """A dict of arrays side by side, as float32.

    With `fill`, that number replaces NaN, and a last column for each array is 1 where any of it was NaN.
    """
    blocks = [np.asarray(to_matrix({name: data[name]}).values, np.float32) for name in data]
    if fill is not None:
        gaps = [np.isnan(block).any(axis=1, keepdims=True) for block in blocks]
        blocks = [*(np.where(np.isnan(x), np.float32(fill), x) for x in blocks), *map(np.asarray, gaps)]
    return np.concatenate(blocks, axis=1)


class Rejected(NamedTuple):
    """The draws that "redraw" replaced, each with the id of its replicate."""

    replicate_ids: np.ndarray
    parameters: Arrays


@dataclass(repr=False, eq=False)
class TrainingSet:
    """Parameters and data, with a row for every replicate.

    Attributes:
        data: What the simulator returned. A flagged row has NaN or -1, or 0 in a type that has neither.
        attempts: How often the simulator ran the row.
        status: 0, or the `Status` that stopped it.
        accepted: Whether it met the simulator's condition.
        condition: None, "retry" or "redraw".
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

    def __len__(self) -> int:
        return len(self.replicate_ids)

    def __repr__(self) -> str:
        def shapes(arrays: Arrays) -> str:
            return ", ".join(f"{name}{list(x.shape[1:]) or ''}" for name, x in arrays.items())

        return (
            f"Training set of {len(self):,} replicates, seed {self.seed}\n"
            f"  condition={self.condition!r}: {CONDITIONS[self.condition]}\n"
            f"  parameters: {shapes(self.parameters)}\n"
            f"  data: {shapes(self.data)}\n"
            f"  {self.attempts.sum():,} attempts, {self.accepted.sum():,} accepted, "
            f"{np.count_nonzero(self.status):,} flagged"
        )

    def seed_of(self, row: int) -> int:
        """The seed that the simulator had in a row's last attempt. With its id, it gives the row again."""
        return attempt_seed(self.seed, int(self.attempts[row]))

    def with_gaps(self, name: str) -> np.ndarray:
        """One array of the data, with NaN in the flagged rows even if it holds integers."""
        values = self.data[name]
        if values.dtype.kind == "f":
            return values
        return np.where(self.status.reshape(-1, *[1] * (values.ndim - 1)) == 0, values, np.nan)

    def matrices(self, fill: float | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The `features` of the parameters and of the data."""
        return features(self.parameters), features({name: self.with_gaps(name) for name in self.data}, fill)

    def features(self, observed: Mapping[str, Any], fill: float | None = None) -> np.ndarray:
        """Real data in the columns that `matrices` gives the simulated data, matched by name."""
        for name, values in self.data.items():
            if name not in observed or np.shape(observed[name])[1:] != values.shape[1:]:
                raise ValueError(f"the observed data need {name}, as rows of shape {values.shape[1:]}")
        return features({name: np.atleast_1d(observed[name]) for name in self.data}, fill)

    def _arrays(self) -> dict[str, Any]:
        own = {name.removesuffix("_ids"): getattr(self, name) for name in _COLUMNS}
        own["condition"] = np.full(len(self), self._attributes()["condition"])
        if clash := own.keys() & self.data.keys():
            raise ValueError(f"the data have an array {clash.pop()!r}, which is a column of every table")
        return own | {PARAMETER + name: values for name, values in self.parameters.items()} | self.data

    def _attributes(self) -> dict[str, str]:
        return {"seed": str(self.seed), "condition": self.condition or "none"}

    def to_arrow(self) -> Any:
        """An Arrow table with a row for each replicate. The conditioning is a column, so a CSV keeps it."""
        return arrow_table(self._arrays(), Contents()).replace_schema_metadata(self._attributes())

    def to_pandas(self) -> Any:
        """The table of `to_arrow` as a DataFrame."""
        optional("pandas")
        return self.to_arrow().to_pandas()

    def to_xarray(self) -> Any:
        """A Dataset with a variable for each array."""
        return dataset(self._arrays(), Contents(), self._attributes())

    def write(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Store everything as one NumPy `.npz` file, for `inference.load`."""
        groups = {"parameters": self.parameters, "data": self.data, "rejected": self.rejected.parameters}
        arrays: dict[str, Any] = {
            f"{group}/{name}": x for group in groups for name, x in groups[group].items()
        }
        arrays |= {name: getattr(self, name) for name in _COLUMNS}
        about = json.dumps({"seed": self.seed, "condition": self.condition})
        with written_whole(path, overwrite) as draft, draft.open("wb") as file:
            np.savez(file, about=about, rejected_ids=self.rejected.replicate_ids, **arrays)


def load(path: str | PathLike[str]) -> TrainingSet:
    """Read what `TrainingSet.write` stored."""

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
