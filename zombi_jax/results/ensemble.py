"""What the results of every level have in common."""

import operator
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from numbers import Integral
from os import PathLike
from typing import Any, ClassVar, Generic, Self, TypeVar, overload

import numpy as np

from zombi_jax.columns.part import PARAMETER, Part, Source, whole
from zombi_jax.results.contents import Contents
from zombi_jax.results.trace import Trace, trace_of
from zombi_jax.store.origin import Origin

One = TypeVar("One")
TEXT_ENTRIES = 2**15  # table entries turned into text at a time, so that the work stays in the cache


def is_among(values: np.ndarray, ids: range) -> np.ndarray:
    """`value in ids`, for each value."""
    place, remainder = np.divmod(values - ids.start, ids.step)
    return (remainder == 0) & (place >= 0) & (place < len(ids))


def _run_of(rows: np.ndarray, count: int) -> slice | np.ndarray:
    """Ascending rows as a slice, whose view costs no copy, if they are a good share of all, with no gap."""
    is_run = 8 * len(rows) >= count and (np.diff(rows) == 1).all()
    return slice(int(rows[0]), int(rows[-1]) + 1) if is_run else rows


class Ensemble(Generic[One]):
    """Replicates of one model. They may be on disk, and are then read as they are needed.

    An integer index gives one replicate. A slice, a mask or an array of row numbers gives an ensemble.
    `inputs` are the ensembles that it ran on and needs, by name. They are stored with it.
    """

    level: ClassVar[str]
    # Where else a missing attribute may be: the text that leads there, as "[0]", and the class that is there.
    _holders: ClassVar[dict[str, type]] = {}

    def __init__(self, parts: Sequence[Source], origin: Origin, **inputs: "Ensemble[Any]") -> None:
        self._parts, self._origin, self._inputs = parts, origin, inputs
        self._starts = [0, *accumulate(map(len, parts))]
        self._columns: dict[str, np.ndarray] = {}
        self.digests: dict[int, str] = {}  # of its first so many rows, as far as they have been worked out

    def _one(self, part: Part) -> One:
        raise NotImplementedError

    def _contents(self) -> Contents:
        """What a level adds to the conversions."""
        return Contents()

    def __getattr__(self, name: str) -> Any:
        hints = [f"; use result{way}.{name}" for way, kind in self._holders.items() if hasattr(kind, name)]
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}{''.join(hints[:1])}")

    def _column(self, name: str) -> np.ndarray:
        if name not in self._columns:
            self._columns[name] = np.concatenate([chunk[name] for chunk in self.column_chunks([name])])
            self._columns[name].flags.writeable = False
        return self._columns[name]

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

    def _rows(self, index: Any) -> np.ndarray:
        if isinstance(index, slice):
            return np.arange(*index.indices(len(self)))
        if np.ndim(index) != 1:
            raise IndexError("an ensemble takes one flat index")
        return np.arange(len(self))[index]

    def _select(self, rows: np.ndarray) -> list[Part]:
        if not rows.size:
            return [self._parts[0].take(rows)]
        if (np.diff(rows) < 0).any():
            distinct, inverse = np.unique(rows, return_inverse=True)
            return [Part.join(self._select(distinct)).take(inverse)]
        return list(self.parts_with(rows))

    def parts_with(self, rows: np.ndarray) -> Iterator[Part]:
        """The raw columns of some rows, which must not descend, a part at a time."""
        groups = np.split(rows, np.searchsorted(rows, self._starts[1:-1]))
        chosen = zip(self._parts, self._starts, groups, strict=False)
        return (part.take(_run_of(group - start, len(part))) for part, start, group in chosen if group.size)

    @property
    def origin(self) -> Origin:
        """How it was made."""
        return self._origin

    def is_stored_whole(self, count: int) -> bool:
        """Whether it is all of a stored run of `count` replicates, and no selection from it."""
        return len(self) == count and not any(isinstance(part, Part) for part in self._parts)

    def take(self, rows: np.ndarray) -> Part:
        """The raw columns of some rows, in memory."""
        return Part.join(self._select(rows))

    def rows_with(self, ids: np.ndarray) -> np.ndarray:
        """A row for each of these replicate ids, all of which it must have."""
        return self._order[np.searchsorted(self.replicate_ids, ids, sorter=self._order)]

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self.replicate_ids, kind="stable")

    @property
    def layout(self) -> dict[str, Any]:
        """What it takes to read the raw columns."""
        return self._origin.layout

    def pieces(self, entries: int, ids: range | None = None) -> Iterator[Part]:
        """The raw columns in order, about `entries` table entries at a time; all, or those of some ids."""
        for part in self._parts:
            if ids is None:
                yield from whole(part).pieces(entries)
            elif (rows := np.flatnonzero(is_among(part.read(["replicate"])["replicate"], ids))).size:
                yield from part.take(rows).pieces(entries)

    def column_chunks(self, names: list[str]) -> Iterator[dict[str, np.ndarray]]:
        """Some columns with one value per replicate, a part at a time."""
        return (part.read(names) for part in self._parts)

    @property
    def seed(self) -> int:
        """The seed that was given, or drawn."""
        return self._origin.seed

    @property
    def model(self) -> dict[str, str]:
        """The keywords of the call, as text."""
        return dict(self._origin.model)

    @property
    def replicate_ids(self) -> np.ndarray:
        """The id of each row. With the seed and the model, it is all that a replicate depends on."""
        return self._column("replicate")

    @property
    def status(self) -> np.ndarray:
        """0 for a complete replicate, or else the `Status` of the limit that stopped it."""
        return self._column("status")

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """The parameters that were given per replicate."""
        names = [name for name in self._parts[0].names() if name.startswith(PARAMETER)]
        return {name.removeprefix(PARAMETER): self._column(name) for name in names}

    @property
    def nbytes(self) -> int:
        """What its raw columns take, in memory or on disk."""
        return sum(part.nbytes for part in self._parts)

    def joined(self) -> Part:
        """The raw columns of all rows, in memory."""
        return Part.join([whole(part) for part in self._parts])

    @property
    def trace(self) -> Trace:
        """Every step of every attempt, if the call had `trace=True`. It is put together anew each time."""
        return trace_of(self.joined(), self._origin.layout)

    def traces(self) -> Iterator[Trace]:
        """The trace in pieces of whole replicates, for a run that is larger than memory."""
        return (trace_of(whole(part), self._origin.layout) for part in self._parts)

    def write(self, directory: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Store the ensemble, for `zombi_jax.load`. A run that is already there stays, unless `overwrite`."""
        from zombi_jax.store.writer import write_run

        write_run(directory, self._parts, self._origin, self.replicate_ids, overwrite, self._inputs_in_use())

    def to_arrow(self, table: str = "replicates") -> Any:
        """An Arrow table with a row for each replicate, or a long table of the level, such as "nodes"."""
        from zombi_jax.results.frames import ensemble_table

        return ensemble_table(self, table)

    def to_pandas(self, table: str = "replicates") -> Any:
        """The table of `to_arrow` as a DataFrame."""
        from zombi_jax.results.frames import optional

        optional("pandas")
        return self.to_arrow(table).to_pandas()

    def to_xarray(self) -> Any:
        """A Dataset of what each replicate has, with labelled axes."""
        from zombi_jax.results.frames import ensemble_dataset

        return ensemble_dataset(self)

    def _inputs_in_use(self) -> "dict[str, Ensemble[Any]]":
        return self._inputs
