"""Stores a part as a Parquet file with a row for each replicate, and reads it back.

Column `x` of the ragged table `t` becomes the list column `t:x`. Each further axis of a column is one more
level of lists, but a row of bytes, such as a sequence, is one binary value. The lengths of those axes are in
the file's metadata and not in its schema. So all the parts of a run have one schema, even where their rows
differ in width. In memory, a column of text has the dtype `object`.
"""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from zombi_jax.columns.part import ColumnTypes, Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.errors import StoreError
from zombi_jax.io import checksums

_GROUP_ENTRIES = 2**17  # table entries in a row group, which is the least that can be read
# A page cannot end within a row, nor hold 2 GB. So a replicate with more than this goes on in further rows,
# each a group of its own. The file's metadata lists those groups.
_ROW_BYTES = 2**28
# Writing or reading a row takes several times its size. The column `PACKED` is large in every replicate, and
# no other reader needs it whole, so a replicate that has it takes smaller rows.
PACKED, _PACKED_ROW_BYTES = "packed", 2**24
_READ_BYTES = 2**30  # the most that one call of Arrow reads, since its lists hold less than 2 GB
_CONTINUED, _SHAPES = b"continued", b"shapes"  # keys of the file's metadata

Shape = tuple[int, ...]


def _is_bytes(column: np.ndarray) -> bool:
    """Whether each row of a column is a string of bytes, as a sequence is."""
    return column.dtype == np.int8 and column.ndim == 2


def _element(values: pa.Array) -> pa.Field:
    return pa.field("element", values.type, nullable=False)


def _arrow_column(column: np.ndarray) -> pa.Array:
    """An array with any number of axes as an Arrow column."""
    if _is_bytes(column):
        starts, cells = np.arange(len(column) + 1) * column.shape[1], np.ascontiguousarray(column).ravel()
        buffers = [None, pa.py_buffer(starts), pa.py_buffer(cells)]
        return pa.Array.from_buffers(pa.large_binary(), len(column), buffers)
    values = pa.array(column.ravel(), pa.string() if column.dtype == object else None)
    for size in column.shape[:0:-1]:
        values = pa.FixedSizeListArray.from_arrays(values, type=pa.list_(_element(values), size))
    return values


def _numpy_column(values: pa.Array, shape: Shape) -> np.ndarray:
    """The inverse of `_arrow_column`, given the shape of a row."""
    count = len(values)
    if pa.types.is_binary(values.type) or pa.types.is_fixed_size_binary(values.type):
        # An array that was just read begins at the beginning of its buffer.
        cells = np.frombuffer(values.buffers()[-1] or b"", np.int8, count * math.prod(shape))
        return cells.reshape(count, *shape)
    for _ in shape:
        values = values.flatten()
    return values.to_numpy(zero_copy_only=False).reshape(count, *shape)


def _fixed_shape(kind: pa.DataType) -> Shape:
    """The shape of a row in format version 1, where the schema gives it."""
    if pa.types.is_fixed_size_binary(kind):
        return (kind.byte_width,)
    if pa.types.is_fixed_size_list(kind):
        return kind.list_size, *_fixed_shape(kind.value_type)
    return _fixed_shape(kind.value_type) if pa.types.is_list(kind) else ()


def _is_of_table(kind: pa.DataType, shape: Shape) -> bool:
    """Whether a column belongs to a ragged table: it then has one more axis than `shape` accounts for."""
    axes = 0
    while pa.types.is_nested(kind):
        axes, kind = axes + 1, kind.value_type
    return axes + (pa.types.is_binary(kind) or pa.types.is_fixed_size_binary(kind)) > len(shape)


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


def _from_arrow(batch: pa.RecordBatch, shapes: dict[str, Shape]) -> Part:
    part = Part({}, {})
    for name, array in zip(batch.column_names, batch.columns, strict=True):
        shape = shapes.get(name, ())
        if _is_of_table(array.type, shape):
            prefix, _, name = name.partition(":")
            offsets = array.offsets.to_numpy().astype(np.int64)
            table = part.tables.setdefault(prefix, Table(offsets - offsets[0], {}))
            if not np.array_equal(table.offsets, offsets - offsets[0]):
                raise ValueError(f"the columns of {prefix} differ in length")
            table.columns[name] = _numpy_column(array.flatten(), shape)
        else:
            part.columns[name] = _numpy_column(array, shape)
    return part


def _in_rows(piece: Part) -> list[Part]:
    """Split one replicate that is too large for a Parquet row into several, each with some of its entries.

    Any other piece is returned alone in a list.
    """
    is_packed = any(PACKED in table.columns for table in piece.tables.values())
    count = -(-piece.nbytes // (_PACKED_ROW_BYTES if is_packed else _ROW_BYTES))
    if len(piece) != 1 or count == 1:
        return [piece]
    cuts = {name: table.offsets[-1] * np.arange(count + 1) // count for name, table in piece.tables.items()}
    tables = {name: Table(cuts[name], table.columns) for name, table in piece.tables.items()}
    return [
        Part(piece.columns, {name: x.take(slice(row, row + 1)) for name, x in tables.items()})
        for row in range(count)
    ]


def _rejoined(part: Part, begins: np.ndarray) -> Part:
    """Undo `_in_rows`: join each row that does not begin a replicate to the row before it."""
    if begins.all():
        return part
    tables = {name: Table(x.offsets[np.append(begins, True)], x.columns) for name, x in part.tables.items()}
    return Part({name: column[begins] for name, column in part.columns.items()}, tables)


@dataclass(frozen=True, eq=False)
class StoredPart:
    """A part on disk, as a `PartSource`. It is read when needed, and what is read is checked.

    Attributes:
        path: Its file.
        first: The row of its run at which it begins.
        rows: How many replicates it holds.
        nbytes: The size that its file must have.
        holds: Words that name its replicates, for messages.
        checksum: The checksum of its footer, or None in format version 1.
        ids: The ids of its replicates, or None if they are not evenly spaced.
    """

    path: Path
    first: int
    rows: int
    nbytes: int
    holds: str
    checksum: str | None
    ids: range | None

    def __len__(self) -> int:
        return self.rows

    @contextmanager
    def opened(self) -> Iterator[tuple[pa.NativeFile, pq.ParquetFile]]:
        """Open the file both as bytes and as Parquet. Any fault in its contents becomes a `StoreError`."""
        try:
            with pa.OSFile(str(self.path)) as file:
                if file.size() != self.nbytes:
                    raise ValueError(f"it has {file.size():,} bytes and not {self.nbytes:,}")
                if self.checksum and self.checksum != checksums.of_footer(file, self.path.parent, self.first):
                    raise ValueError("its footer does not have the checksum that is in its name")
                yield file, pq.ParquetFile(file, page_checksum_verification=True)
        except FileNotFoundError:
            raise StoreError(
                f"{self.path} is missing; the run was moved or replaced after it was opened"
            ) from None
        except (OSError, ValueError, LookupError, TypeError, pa.ArrowException) as error:
            # Without a checksum, a damaged size can ask for any amount of memory.
            if isinstance(error, PermissionError) or (isinstance(error, MemoryError) and self.checksum):
                raise
            raise StoreError(
                f"{self.path}, with {self.holds}, is damaged: {str(error).strip()}. Delete that file, and "
                "the command of the run will make them again"
            ) from None

    def names(self) -> list[str]:
        return list(_layout(self).names)

    def read(self, names: list[str]) -> dict[str, np.ndarray]:
        return self.read_groups(range(len(_layout(self).counts)), names).columns

    def take(self, rows: slice | np.ndarray) -> Part:
        counts, begins, *_ = _layout(self)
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
        """Read some row groups: whole, or only the columns `names`, which have one value per replicate."""
        layout, parts = _layout(self), []
        columns = range(layout.n_columns) if names is None else [layout.names[name] for name in names]
        calls = np.cumsum(layout.sizes[groups]) // _READ_BYTES
        with self.opened() as (file, parquet):
            if self.checksum:
                checksums.check_chunks(file, parquet.metadata, groups, columns)
            for some in np.split(groups, np.flatnonzero(np.diff(calls)) + 1):
                if self.checksum:
                    table = parquet.reader.read_row_groups(some.tolist(), list(columns), use_threads=False)
                else:
                    table = checksums.read_version_1(parquet, some.tolist(), columns)
                batches = table.to_batches() or [pa.RecordBatch.from_pylist([], table.schema)]
                parts += [_from_arrow(batch, layout.shapes) for batch in batches]
            return _rejoined(Part.join(parts), layout.begins[groups].repeat(layout.counts[groups]))


class _Layout(NamedTuple):
    """What the footer of a part says about its contents.

    Attributes:
        counts: The number of rows in each row group.
        begins: For each row group, whether its rows begin replicates, or else continue a large one.
        sizes: The bytes in each row group.
        n_columns: The number of columns in the file.
        names: The index of each column that has one value per replicate.
        shapes: For each column with further axes, the shape of one row or one table entry.
    """

    counts: np.ndarray
    begins: np.ndarray
    sizes: np.ndarray
    n_columns: int
    names: dict[str, int]
    shapes: dict[str, Shape]


@lru_cache(maxsize=4096)
def _layout(stored: StoredPart) -> _Layout:
    with stored.opened() as (_, parquet):
        schema, notes = parquet.schema_arrow, parquet.metadata.metadata
        if stored.checksum:
            shapes = {name: tuple(shape) for name, shape in json.loads(notes[_SHAPES]).items()}
        else:
            checksums.check_schema_of_version_1(parquet)
            shapes = {field.name: _fixed_shape(field.type) for field in schema}
        groups = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
        counts, sizes = np.array([(x.num_rows, x.total_byte_size) for x in groups], np.int64).T
        begins = np.isin(np.arange(len(counts)), json.loads(notes.get(_CONTINUED, b"[]")), invert=True)
        if (found := counts[begins].sum()) != stored.rows:
            raise ValueError(f"it has {found:,} rows and not {stored.rows:,}")
        if stored.ids and not stored.checksum:
            first = parquet.read_row_group(0, ["replicate"], use_threads=False)["replicate"][0].as_py()
            if first != stored.ids[0]:
                raise ValueError(f"it begins with replicate {first:,}")
        names = {
            x.name: at for at, x in enumerate(schema) if not _is_of_table(x.type, shapes.get(x.name, ()))
        }
    return _Layout(counts, begins, sizes, len(schema), names, shapes)


@lru_cache(maxsize=1)
def _read_group(stored: StoredPart, group: int) -> Part:
    """Read one row group. The last is cached, so that a loop over replicates reads each group once."""
    return stored.read_groups(range(group, group + 1))


class Encoded(NamedTuple):
    """A part as the bytes of its file, ready to be written.

    Attributes:
        rows: How many replicates it holds.
        column_types: The dtype and the row shape of each column.
        data: The bytes.
    """

    rows: int
    column_types: ColumnTypes
    data: pa.Buffer


def encoded(part: Part) -> Encoded:
    """Encode a part as a Parquet file in memory."""
    pieces = [_in_rows(piece) for piece in part.pieces(_GROUP_ENTRIES)]
    groups = [_to_arrow(share) for shares in pieces for share in shares]
    continued = np.flatnonzero([index > 0 for shares in pieces for index in range(len(shares))]).tolist()
    entries = {f"{prefix}:{k}": x for prefix, table in part.tables.items() for k, x in table.columns.items()}
    notes = {
        _SHAPES: json.dumps({k: x.shape[1:] for k, x in (part.columns | entries).items() if x.ndim > 1}),
        **({_CONTINUED: json.dumps(continued)} if continued else {}),
        checksums.KEY: checksums.placeholder(len(groups) * groups[0].num_columns),
    }
    # Parquet's options name a column by the path to its values.
    paths = {
        name + ".list.element" * (x.ndim - 1 - _is_bytes(x) + (name in entries)): x
        for name, x in (part.columns | entries).items()
    }
    # Sequences are copied once more than numbers are, which costs less if their pages stay in the cache.
    pages = (
        {"data_page_size": 2**19, "write_batch_size": 256} if any(map(_is_bytes, entries.values())) else {}
    )
    file = pa.BufferOutputStream()
    with pq.ParquetWriter(
        file,
        groups[0].schema,
        compression="zstd",
        # Below level 0, Zstandard looks only for repeats, as suits floats.
        compression_level={path: -1 if x.dtype.kind == "f" else 1 for path, x in paths.items()},
        # This encoding keeps the lengths apart from the bytes, and takes next to no room if they are equal.
        column_encoding={path: "DELTA_LENGTH_BYTE_ARRAY" for path, x in paths.items() if _is_bytes(x)},
        use_dictionary=False,
        write_statistics=["replicate"],
        store_schema=False,
        **pages,
    ) as writer:
        for group in groups:
            writer.write_table(group)
        writer.add_key_value_metadata(notes)
    checksums.fill_in(data := file.getvalue())
    return Encoded(len(part), part.column_types, data)
