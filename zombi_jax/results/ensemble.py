"""`Ensemble`, the base class of every level's result: its indexing, storing and conversions."""

from __future__ import annotations

import operator
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, overload

import numpy as np

from zombi_jax.columns.part import PARAMETER, Part, PartSource, whole
from zombi_jax.columns.ragged import Table
from zombi_jax.columns.scores import SCORES, Scores, rates_in
from zombi_jax.engine.host import host_memory
from zombi_jax.errors import LimitError
from zombi_jax.inputs.attempts import sealed_if_stand_ins
from zombi_jax.results import frames
from zombi_jax.results.contents import Contents
from zombi_jax.results.trace import Trace, trace_of
from zombi_jax.store.origin import Origin

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    import xarray as xr

One = TypeVar("One")  # the class of a single replicate
_TABLE_ENTRIES = 2**20  # table entries turned into a long table at a time
TEXT_ENTRIES = 2**15  # table entries turned into text at a time, so that the work stays in the cache


def is_among(values: np.ndarray, ids: range) -> np.ndarray:
    """For each value, whether it is in the range `ids`."""
    place, remainder = np.divmod(values - ids.start, ids.step)
    return (remainder == 0) & (place >= 0) & (place < len(ids))


def _as_slice(rows: np.ndarray, count: int) -> slice | np.ndarray:
    """Ascending rows as a slice, if they have no gap and are a good share of their part's `count` rows.

    A slice gives a view and so costs no copy, but it keeps the whole part in memory.
    """
    is_consecutive = 8 * len(rows) >= count and (np.diff(rows) == 1).all()
    return slice(int(rows[0]), int(rows[-1]) + 1) if is_consecutive else rows


class Ensemble(Generic[One]):
    """The replicates of one model. They may be on disk, and are then read as they are needed.

    `len(result)` counts the replicates, and a loop goes through them. An integer index gives one replicate. A
    slice, a mask or an array of row numbers gives a smaller ensemble.

    Args:
        parts: The results, a few replicates at a time.
        origin: How they were made.
        **inputs: The ensembles that this one ran on and still needs, such as its trees. They are stored with
            it.
    """

    level: ClassVar[str]
    # For the error about a missing attribute: other classes that may have it, by the code that leads to them.
    # For example, {"[0]": SpeciesTree} makes `result.newick` suggest `result[0].newick`.
    _holders: ClassVar[dict[str, type]] = {}

    def __init__(self, parts: Sequence[PartSource], origin: Origin, **inputs: Ensemble[Any]) -> None:
        self._parts, self._origin, self._inputs = parts, origin, inputs
        self._starts = [0, *accumulate(map(len, parts))]
        self._columns: dict[str, np.ndarray] = {}
        self.digests: dict[int, str] = {}  # `content_digest` of the first n rows, cached by n

    def _one(self, part: Part) -> One:
        """The single replicate that a part of one row holds."""
        raise NotImplementedError

    def _contents(self) -> Contents:
        """What the level adds to the conversions, beside the columns with one value per replicate."""
        return Contents()

    def _table_pieces(self, table: str) -> Iterator[Part]:
        """The pieces from which a long table is made, one at a time."""
        return self.pieces(_TABLE_ENTRIES)

    def __getattr__(self, name: str) -> Any:
        hints = [f"; use result{way}.{name}" for way, kind in self._holders.items() if hasattr(kind, name)]
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}{''.join(hints[:1])}")

    def _column(self, name: str) -> np.ndarray:
        """One column with a value for each replicate, read-only. It is read once, and then kept."""
        if name not in self._columns:
            self._columns[name] = np.concatenate([chunk[name] for chunk in self.column_chunks([name])])
            self._columns[name].flags.writeable = False
        return self._columns[name]

    def _padded(self, table_of: Callable[[Part], Table], name: str, width: int | None = None) -> np.ndarray:
        """A ragged column as one read-only array, whose second axis is padded with NaN or -1.

        Args:
            table_of: Gives the table that has the column, for a part.
            width: The length of that axis. By default that of the longest row.
        """
        if width is None:
            width = max(int(table_of(whole(part)).counts.max(initial=0)) for part in self._parts)
        like = table_of(self._parts[0].take(slice(0, 0)))[name]
        shape = len(self), width, *like.shape[1:]
        if (size := np.prod(shape, dtype=float) * like.itemsize) > host_memory() / 2:
            raise LimitError(
                f"{len(self):,} rows, padded to the widest tree's {width:,} values, would take "
                f"{size / 1e9:,.1f} GB; take some rows at a time, as in result[:1000]"
            )
        padded = np.empty(shape, like.dtype)
        for start, part in zip(self._starts, self._parts, strict=False):
            table, block = table_of(whole(part)), padded[start : start + len(part)]
            if (table.counts == width).all():
                block[:] = table[name].reshape(block.shape)
            else:
                block[:] = np.nan if like.dtype.kind == "f" else -1
                block[np.arange(width) < table.counts[:, None]] = table[name]
        padded.flags.writeable = False
        return padded

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[One]:
        for part in map(whole, self._parts):
            for row in range(len(part)):
                yield self._one(part.take(np.array([row])))

    @overload
    def __getitem__(self, index: int) -> One: ...

    @overload
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray) -> Self: ...

    def __getitem__(self, index: Any) -> One | Self:
        if not isinstance(index, Integral) and (isinstance(index, slice) or np.ndim(index)):
            return type(self)(self._select(self._rows(index)), self._origin, **self._inputs)
        row = operator.index(index)
        if not -len(self) <= row < len(self):
            raise IndexError(f"row {row} is out of range for {len(self):,} replicates")
        row %= len(self)
        number = bisect_right(self._starts, row) - 1
        # Taken as a copy: a view would keep the whole part alive.
        return self._one(self._parts[number].take(np.array([row - self._starts[number]])))

    def _rows(self, index: slice | Sequence[int] | np.ndarray) -> np.ndarray:
        """The row numbers that a slice, a mask or an array of indices selects."""
        if isinstance(index, slice):
            return np.arange(*index.indices(len(self)))
        if np.ndim(index) != 1:
            raise IndexError("an ensemble takes one flat index")
        return np.arange(len(self))[index]

    def _select(self, rows: np.ndarray) -> list[Part]:
        """Parts that hold these rows, in the order given. There is at least one part, even for no rows."""
        if not rows.size:
            return [self._parts[0].take(rows)]
        if (np.diff(rows) < 0).any():
            distinct, inverse = np.unique(rows, return_inverse=True)
            return [Part.join(self._select(distinct)).take(inverse)]
        return list(self.parts_with(rows))

    def parts_with(self, rows: np.ndarray) -> Iterator[Part]:
        """The parts that hold some rows, each cut down to those rows, which must not descend."""
        groups = np.split(rows, np.searchsorted(rows, self._starts[1:-1]))
        chosen = zip(self._parts, self._starts, groups, strict=False)
        return (part.take(_as_slice(group - start, len(part))) for part, start, group in chosen if group.size)

    @property
    def parts(self) -> Sequence[PartSource]:
        """The results as they are held, a few replicates at a time, in memory or on disk."""
        return self._parts

    @property
    def origin(self) -> Origin:
        """How the ensemble was made: its level, seed and model, and the versions of the libraries."""
        return self._origin

    def is_stored_whole(self, count: int) -> bool:
        """Whether this is the whole of a stored run of `count` replicates, and not a selection from it."""
        return len(self) == count and not any(isinstance(part, Part) for part in self._parts)

    def take(self, rows: np.ndarray) -> Part:
        """The columns and tables of the replicates with these row numbers, as one part in memory."""
        return Part.join(self._select(rows))

    def rows_with(self, ids: np.ndarray) -> np.ndarray:
        """The row number of each of these replicate ids, all of which the ensemble must have."""
        return self._order[np.searchsorted(self._ids, ids, sorter=self._order)]

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self._ids, kind="stable")

    @property
    def layout(self) -> dict[str, Any]:
        """What is needed to interpret the stored columns, such as the names of the states."""
        return self._origin.layout

    def pieces(self, entries: int, ids: range | None = None) -> Iterator[Part]:
        """The replicates in order, as parts in memory of about `entries` table entries each.

        With `ids`, only the replicates with those ids are included.
        """
        for part in self._parts:
            if ids is None:
                yield from whole(part).pieces(entries)
            elif (rows := np.flatnonzero(is_among(part.read(["replicate"])["replicate"], ids))).size:
                yield from part.take(rows).pieces(entries)

    def column_chunks(self, names: list[str]) -> Iterator[dict[str, np.ndarray]]:
        """The columns with these `names`, which have one value per replicate, a part at a time."""
        return (part.read(names) for part in self._parts)

    @property
    def seed(self) -> int:
        """The seed of the run: the one that was given, or else the one that was drawn."""
        return self._origin.seed

    @property
    def model(self) -> dict[str, str]:
        """The keywords of the call that made the ensemble, each as text."""
        return dict(self._origin.model)

    @property
    def replicate_ids(self) -> np.ndarray:
        """The id of each replicate. The same id, seed and model always give the same replicate."""
        return sealed_if_stand_ins(self._ids)

    @property
    def _ids(self) -> np.ndarray:
        """The same for the package itself, which may read the stand-ins of merged attempts."""
        return self._column("replicate")

    @property
    def status(self) -> np.ndarray:
        """For each replicate, 0 if it is complete, or else the `Status` of the limit that stopped it."""
        return self._column("status")

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """The parameters that were given as arrays, by name, each with its value in every replicate."""
        names = [name for name in self._parts[0].names() if name.startswith(PARAMETER)]
        return {name.removeprefix(PARAMETER): self._column(name) for name in names}

    @property
    def nbytes(self) -> int:
        """The size of the results in bytes, in memory or on disk."""
        return sum(part.nbytes for part in self._parts)

    def joined(self) -> Part:
        """The columns and tables of all replicates, as one part in memory."""
        return Part.join([whole(part) for part in self._parts])

    @property
    def trace(self) -> Trace:
        """Every step of every attempt, with its propensities, if the call had `trace=True`.

        It is assembled anew on each use, so keep it in a variable.
        """
        return trace_of(self.joined(), self._origin.layout)

    @property
    def scores(self) -> Scores:
        """The event counts and integrated propensities of each replicate, if the call had `scores=True`."""
        if SCORES not in self.layout:
            raise ValueError("this run has no scores; simulate it with scores=True")
        return Scores.of(self._column(SCORES), rates_in(self.layout[SCORES], self.parameters))

    @property
    def is_conditioned(self) -> bool:
        """Whether the model kept only the runs that met a condition, such as survival."""
        return "attempts" in self._parts[0].names() and bool((self._column("attempts") > 1).any())

    def traces(self) -> Iterator[Trace]:
        """The trace in pieces of whole replicates, for a run that is larger than memory."""
        return (trace_of(whole(part), self._origin.layout) for part in self._parts)

    def write(self, directory: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Store the ensemble in a folder, from which `zombi_jax.load` opens it again.

        Args:
            directory: The folder, which is created if need be.
            overwrite: Whether to replace a run that is already there. Otherwise that is an error.
        """
        from zombi_jax.store.writer import write_run

        write_run(directory, self._parts, self._origin, self.replicate_ids, overwrite, self._inputs_in_use())

    def to_arrow(self, table: str = "replicates") -> pa.Table:
        """The results as an Arrow table, whose metadata give the level, the seed and the model.

        Args:
            table: "replicates" for a row for each replicate, or the name of one of the level's long tables,
                such as "nodes". A flagged replicate has no rows in a long table.
        """
        contents = self._contents()
        if table not in (known := ["replicates", *contents.tables]):
            raise ValueError(f"there is no table {table!r:.80}; this ensemble has {', '.join(known)}")
        if table == "replicates":
            result = frames.arrow_table(self._all_columns(), contents)
        else:
            result = frames.long_table(table, self._table_pieces(table), contents)
        return result.replace_schema_metadata(frames.attributes_of(self))

    def to_pandas(self, table: str = "replicates") -> pd.DataFrame:
        """The results as a pandas DataFrame.

        Args:
            table: "replicates" for a row for each replicate, or the name of a long table, as in `to_arrow`.
        """
        frames.optional("pandas")
        return self.to_arrow(table).to_pandas()

    def to_xarray(self) -> xr.Dataset:
        """The results as an xarray Dataset with labelled axes, the first of which is the replicate."""
        frames.optional("xarray")
        contents = self._contents()
        arrays = self._all_columns() | {name: make() for name, make in contents.arrays.items()}
        return frames.dataset(arrays, contents, frames.attributes_of(self))

    def _all_columns(self) -> dict[str, np.ndarray]:
        return {name: self._column(name) for name in self._parts[0].names() if name != SCORES}

    def _inputs_in_use(self) -> dict[str, Ensemble[Any]]:
        """The input ensembles to store with this one. A level may cut them down to the rows that it uses."""
        return self._inputs
