"""Tells whether the Parquet file of a part is as it was written.

Parquet's own checksums leave out the footer and the headers of pages, which decide what the values mean. So
we keep a chain of our own. The file's name has a CRC-32 of its footer, and the footer has one of each column
chunk, which is one column of one row group. Every byte is covered, and a reader checks only what it reads.

Parts of format version 1 have Parquet's checksums alone. In those, what the footer says twice must agree.
Every check here raises a ValueError that says what is wrong.
"""

import base64
import zlib
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

KEY = b"checksums"  # in the file's metadata
_MAGIC, _TRAILER = b"PAR1", 8  # a file ends with the length of its footer, in four bytes, and the magic


def _chunks(metadata: pq.FileMetaData) -> Iterator[pq.ColumnChunkMetaData]:
    """The description of each column chunk, by row group and then by column."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    return (group.column(index) for group in groups for index in range(group.num_columns))


def _bytes_of(file: pa.NativeFile, chunk: pq.ColumnChunkMetaData) -> pa.Buffer:
    file.seek(chunk.data_page_offset)
    return file.read_buffer(chunk.total_compressed_size)


def _as_text(checksums: Sequence[int]) -> bytes:
    return base64.b64encode(np.array(checksums, "<u4").tobytes())


def placeholder(chunks: int) -> bytes:
    """The text under `KEY` while a file with so many column chunks is written. It is not valid base64."""
    return b"?" * len(_as_text([0] * chunks))


def fill_in(data: pa.Buffer) -> None:
    """Replace the placeholder in a finished file by the checksums of its column chunks."""
    file = pa.BufferReader(data)
    text = _as_text([zlib.crc32(_bytes_of(file, chunk)) for chunk in _chunks(pq.read_metadata(file))])
    footer = footer_of(file)
    start = data.size - len(footer) + footer.rindex(b"?" * len(text))
    memoryview(data).cast("B")[start : start + len(text)] = text


def footer_of(file: pa.NativeFile) -> bytes:
    """The footer of a Parquet file: all that follows its last column chunk."""
    size = file.size()
    length = _TRAILER + int.from_bytes(file.read_at(4, max(0, size - _TRAILER)), "little")
    if file.read_at(len(_MAGIC), 0) != _MAGIC or length > size:
        raise ValueError("it does not begin and end as a Parquet file does")
    return file.read_at(length, size - length)


def of_footer(file: pa.NativeFile, folder: Path, first: int) -> str:
    """The checksum that goes into a part's file name.

    It covers the footer, and also the part's `folder` and `first` row, so that no other part can stand in.
    """
    return f"{zlib.crc32(footer_of(file), zlib.crc32(f'{folder.name}/{first}'.encode())):08x}"


def check_chunks(
    file: pa.NativeFile, metadata: pq.FileMetaData, groups: range, columns: Sequence[int]
) -> None:
    """Check some columns of some row groups against their checksums. The footer must have been checked."""
    stored = np.frombuffer(base64.b64decode(metadata.metadata[KEY]), "<u4").reshape(-1, metadata.num_columns)
    for group, column in product(groups, columns):
        chunk = metadata.row_group(group).column(column)
        if zlib.crc32(_bytes_of(file, chunk)) != stored[group, column]:
            raise ValueError(f"the checksum of {chunk.path_in_schema.removesuffix('.list.element')} fails")


def check_schema_of_version_1(parquet: pq.ParquetFile) -> None:
    """Make sure that Parquet's list of the columns is the same as Arrow's, which the footer has too."""
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(parquet.metadata.metadata[b"ARROW:schema"])))
    if not schema.equals(parquet.schema_arrow):
        raise ValueError("the two lists of columns in its footer differ")
    # Arrow's list can turn a column of integers into durations, which no run has.
    if odd := [field.name for field in schema if "duration[" in str(field.type)]:
        raise ValueError(f"its footer gives {odd[0]} a wrong type")


def read_version_1(parquet: pq.ParquetFile, groups: list[int], columns: Sequence[int]) -> pa.Table:
    """Read some column chunks, and make sure that each is of its column and lies next to its neighbour.

    The reading must come first. It raises an error for a damaged description of a chunk, whereas pyarrow
    aborts the process if that description is asked for directly.
    """
    metadata = parquet.metadata
    read = sorted({*columns, *(abs(column - 1) for column in columns)} & {*range(metadata.num_columns)})
    table = parquet.reader.read_row_groups(groups, read, use_threads=False)
    if table.num_rows != sum(metadata.row_group(group).num_rows for group in groups):
        raise ValueError("its columns do not have the rows that its footer gives")
    for group in map(metadata.row_group, groups):
        ends: dict[int, int] = {}
        for index in read:
            chunk, column = group.column(index), metadata.schema.column(index)
            found = chunk.path_in_schema, chunk.physical_type, chunk.compression
            if found != (column.path, column.physical_type, "ZSTD"):
                raise ValueError(f"its footer describes {column.path} in two ways")
            if chunk.num_values and chunk.data_page_offset != ends.get(index - 1, chunk.data_page_offset):
                raise ValueError(f"its footer puts {column.path} in a wrong place")
            ends[index] = chunk.data_page_offset + chunk.total_compressed_size
    return table.select([read.index(column) for column in columns])
