"""A part as a Parquet file, with a row per replicate. Column `x` of table `t` is the list column `t:x`.

Each further axis of a column is a list of fixed size, but a row of bytes is one binary value. In memory,
a column of text has the dtype `object`.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from zombi_jax.errors import StoreError
from zombi_jax.ragged import Table, offsets_of
from zombi_jax.results.part import Form, Part

_GROUP_ENTRIES = 2**17  # in a row group, which is the least that can be read
# A page cannot end within a row, nor hold 2 GB. So a replicate with more than this goes on in further rows,
# each a group of its own. The file's metadata lists those groups.
_ROW_BYTES = 2**28
_CONTINUED = b"continued"


def _element(values: pa.Array) -> pa.Field:
    return pa.field("element", values.type, nullable=False)


def _arrow_column(column: np.ndarray) -> pa.Array:
    """An array with any number of axes as an Arrow column."""
    if column.dtype == np.int8 and column.ndim == 2:
        buffers = [None, pa.py_buffer(np.ascontiguousarray(column).ravel())]
        return pa.Array.from_buffers(pa.binary(column.shape[1]), len(column), buffers)
    values = pa.array(column.ravel(), pa.string() if column.dtype == object else None)
    for size in column.shape[:0:-1]:
        values = pa.FixedSizeListArray.from_arrays(values, type=pa.list_(_element(values), size))
    return values


def _numpy_column(values: pa.Array) -> np.ndarray:
    shape = [len(values)]
    if pa.types.is_fixed_size_binary(values.type):
        width = values.type.byte_width
        cells = np.frombuffer(values.buffers()[1] or b"", np.int8, len(values) * width, values.offset * width)
        return cells.reshape(len(values), width)
    while pa.types.is_fixed_size_list(values.type):
        shape.append(values.type.list_size)
        values = values.flatten()
    return values.to_numpy(zero_copy_only=False).reshape(shape)


def _to_arrow(part: Part) -> pa.Table:
    arrays = {name: _arrow_column(column) for name, column in part.columns.items()}
    for prefix, table in part.tables.items():
        for name, column in table.columns.items():
            values = _arrow_column(column)
            arrays[f"{prefix}:{name}"] = pa.ListArray.from_arrays(
                table.offsets.astype(np.int32), values, pa.list_(_element(values))
            )
    fields = [pa.field(name, array.type, nullable=False) for name, array in arrays.items()]
    return pa.Table.from_arrays(list(arrays.values()), schema=pa.schema(fields))


def _from_arrow(arrow: pa.Table) -> Part:
    part = Part({}, {})
    for name, chunks in zip(arrow.column_names, arrow.columns, strict=True):
        array = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
        if pa.types.is_list(array.type):
            prefix, _, name = name.partition(":")
            if prefix not in part.tables:
                part.tables[prefix] = Table(offsets_of(array.value_lengths().to_numpy()), {})
            part.tables[prefix].columns[name] = _numpy_column(array.flatten())
        else:
            part.columns[name] = _numpy_column(array)
    return part


def _in_rows(piece: Part) -> list[Part]:
    """The piece; or, if it is one large replicate, copies of it that each have a share of its entries."""
    count = -(-piece.nbytes // _ROW_BYTES)
    if len(piece) != 1 or count == 1:
        return [piece]
    cuts = {name: table.offsets[-1] * np.arange(count + 1) // count for name, table in piece.tables.items()}
    tables = {name: Table(cuts[name], table.columns) for name, table in piece.tables.items()}
    return [
        Part(piece.columns, {name: x.take(slice(row, row + 1)) for name, x in tables.items()})
        for row in range(count)
    ]


def _replicates(part: Part, begins: np.ndarray) -> Part:
    """The part with each row that does not begin a replicate joined to the one before."""
    if begins.all():
        return part
    tables = {name: Table(x.offsets[np.append(begins, True)], x.columns) for name, x in part.tables.items()}
    return Part({name: column[begins] for name, column in part.columns.items()}, tables)


@dataclass(frozen=True, eq=False)
class StoredPart:
    """A part on disk, from row `first` of its run. `holds` names its replicates. It is read when needed."""

    path: Path
    first: int
    rows: int
    nbytes: int
    holds: str

    def __len__(self) -> int:
        return self.rows

    @contextmanager
    def opened(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(self.path, page_checksum_verification=True) as file:
                yield file
        except FileNotFoundError:
            raise StoreError(
                f"{self.path} is missing; the run was moved or replaced after it was opened"
            ) from None
        except (OSError, pa.ArrowInvalid) as error:
            raise StoreError(
                f"{self.path}, with {self.holds}, is damaged: {error}. Delete that file, and the command "
                "of the run will make them again"
            ) from None

    def names(self) -> list[str]:
        with self.opened() as file:
            return [field.name for field in file.schema_arrow if not pa.types.is_list(field.type)]

    def read(self, names: list[str]) -> dict[str, np.ndarray]:
        return self.read_groups(range(len(_groups(self)[0])), names).columns

    def take(self, rows: slice | np.ndarray) -> Part:
        counts, begins = _groups(self)
        starts = offsets_of(counts * begins)
        ends = (
            [rows.start, rows.stop - 1] if isinstance(rows, slice) else rows[[0, -1]] if rows.size else [0, 0]
        )
        first, last = np.searchsorted(starts[1:-1], ends, side="right").tolist()
        last += int(np.argmax(np.append(begins[last + 1 :], True)))
        part = _read_group(self, first) if first == last else self.read_groups(range(first, last + 1))
        skipped = int(starts[first])
        return part.take(
            slice(rows.start - skipped, rows.stop - skipped) if isinstance(rows, slice) else rows - skipped
        )

    def read_groups(self, groups: range, names: list[str] | None = None) -> Part:
        counts, begins = (column[groups] for column in _groups(self))
        with self.opened() as file:
            part = _from_arrow(file.read_row_groups(groups, names, use_threads=False))
        return _replicates(part, begins.repeat(counts))


@lru_cache(maxsize=4096)
def _groups(stored: StoredPart) -> tuple[np.ndarray, np.ndarray]:
    """For each row group, its rows, and whether they begin replicates."""
    with stored.opened() as file:
        counts = np.array([file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)], np.int64)
        continued = json.loads((file.metadata.metadata or {}).get(_CONTINUED, b"[]"))
        begins = np.isin(np.arange(len(counts)), continued, invert=True)
        if (found := counts[begins].sum()) != stored.rows:
            raise OSError(f"it has {found:,} rows and not {stored.rows:,}")
    return counts, begins


@lru_cache(maxsize=1)
def _read_group(stored: StoredPart, group: int) -> Part:
    """Cached, so that a loop over row numbers reads each group once."""
    return stored.read_groups(range(group, group + 1))


def _levels(part: Part) -> dict[str, int]:
    """Zstandard's level for each column, by its path. Below 0 it looks only for repeats, as suits floats."""
    columns = {name + ".list.element" * (x.ndim - 1): x for name, x in part.columns.items()}
    for prefix, table in part.tables.items():
        columns |= {f"{prefix}:{name}" + ".list.element" * x.ndim: x for name, x in table.columns.items()}
    return {path: -1 if x.dtype.kind == "f" else 1 for path, x in columns.items()}


class Encoded(NamedTuple):
    """A part as the bytes of its file."""

    rows: int
    form: Form
    data: Any


def encoded(part: Part) -> Encoded:
    """Make the file of a part in memory."""
    pieces = [_in_rows(piece) for piece in part.pieces(_GROUP_ENTRIES)]
    groups = [_to_arrow(share) for shares in pieces for share in shares]
    continued = np.flatnonzero([index > 0 for shares in pieces for index in range(len(shares))]).tolist()
    file = pa.BufferOutputStream()
    with pq.ParquetWriter(
        file,
        groups[0].schema,
        compression="zstd",
        compression_level=_levels(part),
        use_dictionary=False,
        write_statistics=["replicate"],
        write_page_checksum=True,
    ) as writer:
        for group in groups:
            writer.write_table(group)
        if continued:
            writer.add_key_value_metadata({_CONTINUED: json.dumps(continued)})
    return Encoded(len(part), part.form, file.getvalue())
