"""`Arrays`, the result of a study or of `map_replicates`: named arrays with a row for each replicate."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np

from zombi_jax.columns.part import PARAMETER, Part, PartSource
from zombi_jax.columns.ragged import padded
from zombi_jax.engine.host import host_memory
from zombi_jax.errors import LimitError
from zombi_jax.execution import MEMORY_SHARE
from zombi_jax.results.contents import Contents
from zombi_jax.results.ensemble import Ensemble
from zombi_jax.results.frames import flattened
from zombi_jax.store.origin import Origin

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    import xarray as xr

    from zombi_jax.results.export import Texts

_ENCODING = re.compile(r"\.(cblv|cdv)(\.mask)?$")  # the names of tree encodings, which are not exported
_TEXT_CELLS = 2**20  # how many numbers are turned into text at a time
_LIKE_IDS = re.compile("replicate_*")


def column_name(name: str) -> str:
    """The name under which an array is stored. The ids take "replicate", so an array so named gets a `_`."""
    return name + "_" * bool(_LIKE_IDS.fullmatch(name))


class _Rows(Ensemble[None]):
    """The ensemble behind `Arrays`.

    A column may be wider in some parts than in others, as a statistic of each tip is. It is padded with NaN.
    """

    level = "arrays"

    def shape_of(self, name: str) -> tuple[int, ...]:
        """The shape of one row of a column, after padding."""
        shapes = (chunk[name].shape[1:] for chunk in self.column_chunks([name]))
        return tuple(map(max, zip(*shapes, strict=True)))

    def _column(self, name: str) -> np.ndarray:
        pieces, size = [], 0
        for chunk in self.column_chunks([name]):
            pieces.append(chunk[name])
            if (size := size + chunk[name].nbytes) > MEMORY_SHARE * host_memory() / 2:
                raise LimitError(f"{name} is too large for the memory that is left; read it with chunks()")
        shape = np.max([piece.shape[1:] for piece in pieces], axis=0).astype(int)
        return np.concatenate([padded(piece, tuple(shape), np.nan) for piece in pieces])


class Arrays(Mapping[str, np.ndarray]):
    """A read-only dict of arrays with a row for each replicate, each read from disk when it is first used.

    It holds what `map_replicates` stored, or the summary of a study.
    """

    level = _Rows.level

    def __init__(self, parts: Sequence[PartSource], origin: Origin) -> None:
        self._rows, self._columns = _Rows(parts, origin), dict[str, np.ndarray]()
        self._names = {
            name[:-1] if _LIKE_IDS.fullmatch(name) else name: name
            for name in parts[0].names()
            if name != "replicate"
        }

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise KeyError(f"there is no array {name!r}; there are {', '.join(self._names)}")
        if name not in self._columns:
            self._columns[name] = self._rows._column(self._names[name])
        return self._columns[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    @property
    def origin(self) -> Origin:
        """How the arrays were made: the seed, the model and the versions of the libraries."""
        return self._rows.origin

    @property
    def seed(self) -> int:
        """The seed of the study."""
        return self.origin.seed

    @cached_property
    def replicate_ids(self) -> np.ndarray:
        """The id of the replicate in each row."""
        return self._rows.replicate_ids

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """The parameters of the study, by their names in the model file, each with a value for every row."""
        return {name.removeprefix(PARAMETER): self[name] for name in self if name.startswith(PARAMETER)}

    def chunks(self, names: Sequence[str] | None = None) -> Iterator[dict[str, np.ndarray]]:
        """The arrays a few rows at a time, for results that are larger than memory.

        Args:
            names: The arrays to read. The default is all of them.
        """
        wanted = {name: self._names[name] for name in ([names] if isinstance(names, str) else names or self)}
        for chunk in self._rows.column_chunks(list(wanted.values())):
            yield {name: chunk[column] for name, column in wanted.items()}

    def to_arrow(self) -> pa.Table:
        """An Arrow table with a row for each replicate. An array with further axes gives several columns."""
        return self._rows.to_arrow()

    def to_pandas(self) -> pd.DataFrame:
        """The table of `to_arrow` as a pandas DataFrame."""
        return self._rows.to_pandas()

    def to_xarray(self) -> xr.Dataset:
        """An xarray Dataset with a variable for each array."""
        return self._rows.to_xarray()

    def export(
        self,
        directory: str | PathLike[str],
        *,
        replicates: int | range | None = None,
        folders: bool = False,
        overwrite: bool = False,
    ) -> int:
        """Write `summary.tsv`, with all arrays but the tree encodings, and return the number of replicates.

        Args:
            directory: The folder to write to, which is created if need be.
            replicates: A range of ids to export, or a count `n` for the ids below `n`. The default is all.
            folders: Whether each replicate gets a folder of its own, `replicate_<id>`.
            overwrite: Whether to replace an earlier export in that folder. Otherwise that is an error.
        """
        from zombi_jax.results.export import export_text, summary_text

        shapes = {name: self._rows.shape_of(name) for name in ["replicate", *self._names.values()]}
        shapes = {name: shape for name, shape in shapes.items() if not _ENCODING.search(name)}

        def texts(part: Part, _: bool) -> Texts:
            blocks = flattened({k: padded(part.columns[k], x, np.nan) for k, x in shapes.items()}, Contents())
            columns = {title: x for titles, block in blocks for title, x in zip(titles, block.T, strict=True)}
            return {"summary.tsv": summary_text(Part(columns, {}))}

        rows = max(1, _TEXT_CELLS // sum(map(math.prod, shapes.values())))
        return export_text(
            self._rows, ["summary.tsv"], texts, directory, replicates, folders, overwrite, None, rows
        )

    def __repr__(self) -> str:
        count, flagged = len(self._rows), 0
        lines = [f"{count:,} replicate{'s' * (count != 1)}"]
        if levels := self.origin.layout.get("levels"):
            lines[0] += f" of {', '.join(levels)}, seed {self.seed}"
            flagged = sum(int(np.count_nonzero(x["status"])) for x in self.chunks("status"))
        lines.append(f"arrays: {', '.join(self)}")
        lines += [f"{flagged:,} ({flagged / max(count, 1):.2%}) flagged by a limit"] * bool(flagged)
        return "\n  ".join(lines)
